//! When each shared buffer is in use, so that one that is done with can make room for a later one.
//!
//! Time is counted in steps: the statements that the whole block runs once, in order. A loop is one step.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::ir::{Barrier, Branch, Buffer, Id, Jump, Launch, Space, Stmt, StmtKind, Sync, Tables, flatten};

/// A step, and the bytes that change hands before it.
pub(super) type Handover = (usize, Range<u32>);

#[derive(Default)]
pub(super) struct Lifetimes {
    of: BTreeMap<Id<Buffer>, RangeInclusive<usize>>,
    /// The steps in which threads signal each other. A barrier among those could wait for ever.
    signalling: Option<RangeInclusive<usize>>,
}

fn is_transparent(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. })
        && stmt.crew.workers == stmt.crew.active
}

fn steps(body: &[Stmt]) -> Vec<&Stmt> {
    body.iter()
        .flat_map(|stmt| if is_transparent(stmt) { steps(stmt.bodies()[0]) } else { vec![stmt] })
        .collect()
}

impl Lifetimes {
    pub fn new(launch: &Launch, tables: &Tables) -> Lifetimes {
        let mut all = Lifetimes::default();
        if launch.cluster.is_some()
            || flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Jump(Jump::Exit)))
        {
            return all;
        }
        for (at, step) in steps(&launch.body).into_iter().enumerate() {
            let until_now = |known: Option<&RangeInclusive<usize>>| -> RangeInclusive<usize> {
                known.map_or(at, |known| *known.start())..=at
            };
            for stmt in flatten(std::slice::from_ref(step)) {
                let landed =
                    if let StmtKind::Wait(_, Some(view)) = &stmt.kind { Some(view.buffer) } else { None };
                // C++ may keep a pointer for as long as it likes.
                for id in stmt.buffers().chain(landed).filter(|id| !tables.buffers[*id].is_exposed) {
                    all.of.insert(id, until_now(all.of.get(&id)));
                }
                let is_signal =
                    matches!(
                        stmt.kind,
                        StmtKind::NamedBarrier { .. }
                            | StmtKind::If { kind: Branch::InThreadsAsync, .. }
                            | StmtKind::Raw(_)
                    ) || stmt.event().is_some_and(|event| tables.events[event.event].owner.is_none());
                if is_signal {
                    all.signalling = Some(until_now(all.signalling.as_ref()));
                }
            }
        }
        all
    }

    /// The step before which a barrier would let the two have the same memory, if there is one.
    pub fn handover(&self, pair: [Id<Buffer>; 2]) -> Option<usize> {
        let (a, b) = (self.of.get(&pair[0])?, self.of.get(&pair[1])?);
        let (first, second) = if a.start() < b.start() { (a, b) } else { (b, a) };
        let is_quiet = |step: &usize| -> bool {
            self.signalling.as_ref().is_none_or(|busy| step <= busy.start() || step > busy.end())
        };
        [*second.start(), first.end() + 1].into_iter().filter(|_| first.end() < second.start()).find(is_quiet)
    }
}

/// Before each of these steps, everything that has to do with shared memory comes to rest.
pub(super) fn insert_handovers(body: &mut Vec<Stmt>, before: &[Handover]) {
    fn insert(body: &mut Vec<Stmt>, before: &[Handover], kinds: &[StmtKind], step: &mut usize) {
        for mut stmt in std::mem::take(body) {
            if is_transparent(&stmt) {
                insert(stmt.bodies_mut().remove(0), before, kinds, step);
            } else {
                let renewals: Vec<StmtKind> = before
                    .iter()
                    .filter(|(own, _)| own == step)
                    .map(|(_, bytes)| StmtKind::Renew(bytes.clone()))
                    .collect();
                let all = kinds.iter().filter(|_| !renewals.is_empty()).chain(&renewals);
                body.extend(all.map(|kind| stmt.sibling(kind.clone())));
                *step += 1;
            }
            body.push(stmt);
        }
    }
    let has_engines = flatten(body).iter().any(|stmt| {
        matches!(stmt.kind, StmtKind::TmaLoad { .. } | StmtKind::TmaStore { .. } | StmtKind::Wgmma { .. })
    });
    let engines = [Sync::StoreWait, Sync::ProxyFence].map(|sync| StmtKind::Sync(sync(Space::Shared)));
    let kinds: Vec<StmtKind> =
        engines.into_iter().filter(|_| has_engines).chain([StmtKind::Barrier(Barrier::Block)]).collect();
    insert(body, before, &kinds, &mut 0);
}
