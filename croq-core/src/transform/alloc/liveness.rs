//! When each shared buffer is in use, so that one that is done with can make room for a later one.
//!
//! Time is counted in steps: the statements that the whole block runs once, in order. A loop is one step.
//! So is a role, but its own statements are steps again for the buffers that only its threads touch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};

use crate::ir::{
    Branch, Buffer, Effect, Id, Jump, Launch, Level, MBarrier, Space, Stmt, StmtKind, Sync, Tables, flatten,
};

/// Each is compared with all the rest of its launch, so only this many are looked into.
const MAX_PARTITIONS: usize = 32;

/// Before a step of the block, or before a step of the role that is that step.
pub(crate) type Moment = (usize, Option<usize>);
/// With the bytes that change hands then.
pub(crate) type Reuse = (Moment, Range<u32>);

#[derive(Default)]
pub(crate) struct Liveness {
    of: BTreeMap<Id<Buffer>, RangeInclusive<usize>>,
    /// The steps in which threads signal each other. A barrier among those could wait for ever.
    signalling: Option<RangeInclusive<usize>>,
    partitions: Vec<Partition>,
}

/// The same within a role.
struct Partition {
    step: usize,
    /// With whether others load into it. They do so only by TMA, towards events that only this role waits for.
    of: BTreeMap<Id<Buffer>, (RangeInclusive<usize>, bool)>,
    /// From this step on, all its threads run together, and none signals or waits.
    quiet_from: usize,
}

fn used_by(stmt: &Stmt) -> impl Iterator<Item = Id<Buffer>> {
    let completed = stmt
        .find_effect(|effect| if let Effect::Completes(view) = effect { Some(view.buffer) } else { None });
    stmt.buffers().chain(completed)
}

impl Partition {
    fn new(step: usize, partition: &Stmt, all: &[&Stmt], tables: &Tables) -> Option<Partition> {
        let StmtKind::If { kind: Branch::InThreadsAsync, then, .. } = &partition.kind else { return None };
        let (mut own, threads) =
            (Partition { step, of: BTreeMap::new(), quiet_from: 0 }, then.first()?.exec.active);
        for (at, inner) in steps(then).into_iter().enumerate() {
            let stmts = flatten(std::slice::from_ref(inner));
            let is_signal = |stmt: &&Stmt| -> bool {
                stmt.mbarrier().is_some()
                    || matches!(
                        stmt.kind,
                        StmtKind::NamedBarrier { .. }
                            | StmtKind::GridBarrier(_)
                            | StmtKind::Atomic { .. }
                            | StmtKind::Raw(_)
                            | StmtKind::SetRegisterCount(..)
                            | StmtKind::If { kind: Branch::InThreadsAsync, .. }
                    )
            };
            if stmts.iter().any(is_signal)
                || (inner.exec.active, inner.exec.uniform) != (threads, Level::Block)
            {
                own.quiet_from = at + 1;
            }
            for id in stmts.into_iter().flat_map(used_by).filter(|id| !tables.buffers[*id].is_exposed) {
                own.of
                    .entry(id)
                    .and_modify(|(steps, _)| *steps = *steps.start()..=at)
                    .or_insert((at..=at, false));
            }
        }
        let inside: HashSet<*const Stmt> = flatten(then).into_iter().map(std::ptr::from_ref).collect();
        let outside = || -> _ { all.iter().filter(|stmt| !inside.contains(&std::ptr::from_ref(**stmt))) };
        let awaited_outside: BTreeSet<Id<MBarrier>> = outside()
            .filter(|stmt| matches!(stmt.kind, StmtKind::Wait(..)))
            .filter_map(|stmt| Some(stmt.mbarrier()?.id))
            .collect();
        for (stmt, id) in outside().flat_map(|stmt| used_by(stmt).map(move |id| (stmt, id))) {
            match (&stmt.kind, own.of.get_mut(&id)) {
                (StmtKind::TmaLoad { mbarrier, .. }, Some((_, is_fed)))
                    if !awaited_outside.contains(&mbarrier.id) =>
                {
                    *is_fed = true
                }
                _ => _ = own.of.remove(&id),
            }
        }
        Some(own)
    }

    /// Every load is waited for before its block leaves, so once the role waits no more, none is in flight.
    fn handover(&self, pair: [Id<Buffer>; 2]) -> Option<Moment> {
        let (a, b) = (self.of.get(&pair[0])?, self.of.get(&pair[1])?);
        let ((first, _), (second, is_fed)) = if a.0.start() < b.0.start() { (a, b) } else { (b, a) };
        (first.end() < second.start() && self.quiet_from <= *second.start() && !is_fed)
            .then_some((self.step, Some(*second.start())))
    }
}

fn is_transparent(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. })
        && stmt.exec.executing == stmt.exec.active
}

fn steps(body: &[Stmt]) -> Vec<&Stmt> {
    body.iter()
        .flat_map(|stmt| if is_transparent(stmt) { steps(stmt.bodies()[0]) } else { vec![stmt] })
        .collect()
}

impl Liveness {
    pub fn new(launch: &Launch, tables: &Tables) -> Liveness {
        let mut all = Liveness::default();
        if launch.cluster.is_some()
            || flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Jump(Jump::Exit)))
        {
            return all;
        }
        let stmts = flatten(&launch.body);
        for (at, step) in steps(&launch.body).into_iter().enumerate() {
            all.partitions.extend(
                (all.partitions.len() < MAX_PARTITIONS)
                    .then(|| Partition::new(at, step, &stmts, tables))
                    .flatten(),
            );
            let until_now = |known: Option<&RangeInclusive<usize>>| -> RangeInclusive<usize> {
                known.map_or(at, |known| *known.start())..=at
            };
            for stmt in flatten(std::slice::from_ref(step)) {
                // C++ may keep a pointer for as long as it likes.
                for id in used_by(stmt).filter(|id| !tables.buffers[*id].is_exposed) {
                    all.of.insert(id, until_now(all.of.get(&id)));
                }
                let is_signal = matches!(
                    stmt.kind,
                    StmtKind::NamedBarrier { .. }
                        | StmtKind::If { kind: Branch::InThreadsAsync, .. }
                        | StmtKind::Raw(_)
                        | StmtKind::SetRegisterCount(..)
                ) || stmt
                    .mbarrier()
                    .is_some_and(|mbarrier| tables.mbarriers[mbarrier.id].owner.is_none());
                if is_signal || stmt.exec.awaits_others {
                    all.signalling = Some(until_now(all.signalling.as_ref()));
                }
            }
        }
        all
    }

    /// When a barrier would let the two have the same memory, if ever.
    pub fn handover(&self, pair: [Id<Buffer>; 2]) -> Option<Moment> {
        let (a, b) = (self.of.get(&pair[0])?, self.of.get(&pair[1])?);
        let (first, second) = if a.start() < b.start() { (a, b) } else { (b, a) };
        let is_quiet = |step: &usize| -> bool {
            self.signalling.as_ref().is_none_or(|busy| step <= busy.start() || step > busy.end())
        };
        let step = [*second.start(), first.end() + 1]
            .into_iter()
            .filter(|_| first.end() < second.start())
            .find(is_quiet);
        step.map(|step| (step, None))
            .or_else(|| self.partitions.iter().find_map(|partition| partition.handover(pair)))
    }
}

/// Before each of these steps, everything that has to do with shared memory comes to rest.
pub(crate) fn insert_reuse_barriers(body: &mut Vec<Stmt>, before: &[Reuse]) {
    fn insert(body: &mut Vec<Stmt>, before: &[Reuse], kinds: &[StmtKind], now: &mut Moment) {
        for mut stmt in std::mem::take(body) {
            if is_transparent(&stmt) {
                insert(stmt.bodies_mut().remove(0), before, kinds, now);
            } else {
                let renewals: Vec<StmtKind> = before
                    .iter()
                    .filter(|(own, _)| own == now)
                    .map(|(_, bytes)| StmtKind::Renew(bytes.clone()))
                    .collect();
                let all = kinds.iter().filter(|_| !renewals.is_empty()).chain(&renewals);
                body.extend(all.map(|kind| stmt.sibling(kind.clone())));
                if let (StmtKind::If { kind: Branch::InThreadsAsync, then, .. }, None) =
                    (&mut stmt.kind, now.1)
                {
                    insert(then, before, kinds, &mut (now.0, Some(0)));
                }
                *now.1.as_mut().unwrap_or(&mut now.0) += 1;
            }
            body.push(stmt);
        }
    }
    let has_engines = flatten(body).iter().any(|stmt| {
        matches!(stmt.kind, StmtKind::TmaLoad { .. } | StmtKind::TmaStore { .. } | StmtKind::Wgmma { .. })
    });
    let engines = [Sync::StoreWait, Sync::ProxyFence].map(|sync| StmtKind::Sync(sync(Space::Shared)));
    let kinds: Vec<StmtKind> = engines
        .into_iter()
        .filter(|_| has_engines)
        .chain([StmtKind::Sync(Sync::Barrier(Level::Block))])
        .collect();
    insert(body, before, &kinds, &mut (0, None));
}
