//! Accesses to shared and global memory, and what must stand between two of them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::ownership::{Meeting, Region};
use crate::ir::{Buffer, Event, Id, Level, Space, Stmt, StmtKind, Sync, Tables, Threads, View, flatten};
use crate::source::Span;
use crate::sym::{Sym, Var};

/// An access remembers this many synchronisations. Forgetting one can only add a barrier.
const MEMORY: usize = 16;
const MAX_ALIKE: usize = 32;

/// A synchronisation with the threads that execute it.
pub(super) type Passed = (Sync, Threads);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    /// Needs no order among its own kind.
    Atomic,
    /// A `trigger`: other threads may do anything to the buffer next, and the event orders them.
    Release,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Thread,
    /// TMA or WGMMA, complete by the time that the next access comes.
    Async,
    /// A TMA store, which runs on until it is waited for.
    InFlight,
}

#[derive(Clone)]
pub(super) struct Access {
    buffer: Id<Buffer>,
    kind: Kind,
    engine: Engine,
    /// `None` is all of the buffer.
    region: Option<Rc<Region>>,
    pub workers: Threads,
    active: Threads,
    /// The threads of the warp-specialised branch that it is in. Events order it with the others.
    pub role: Option<Threads>,
    pub span: Span,
    /// What lies between it and the edge of the statements that have been summarised.
    pub passed: Vec<Passed>,
}

/// Accesses, each with something else, in a list that stays short so that compile time stays linear.
#[derive(Clone, Default)]
pub(super) struct Accesses<T = ()>(pub Vec<(Access, T)>);

impl<T> Accesses<T> {
    /// An access stands for a like one that has passed more. Too many that differ only in their regions
    /// become one to all of the buffer, which can only add a barrier.
    pub fn push(&mut self, mut access: Access, with: T) {
        let is_covered = |old: &Access, new: &Access| -> bool {
            old.region == new.region && old.passed.ends_with(&new.passed)
        };
        self.0.retain(|(old, _)| !(old.is_like(&access) && is_covered(old, &access)));
        if self.0.iter().filter(|(old, _)| old.is_like(&access)).count() >= MAX_ALIKE {
            self.0.retain(|(old, _)| !old.is_like(&access));
            (access.region, access.passed) = (None, Vec::new());
        }
        self.0.push((access, with));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Access> {
        self.0.iter().map(|(access, _)| access)
    }
}

impl<T: Default> Extend<Access> for Accesses<T> {
    fn extend<I: IntoIterator<Item = Access>>(&mut self, accesses: I) {
        accesses.into_iter().for_each(|access| self.push(access, T::default()));
    }
}

impl Access {
    fn is_like(&self, other: &Access) -> bool {
        (self.buffer, self.kind, self.engine) == (other.buffer, other.kind, other.engine)
            && (&self.workers, &self.active, &self.role) == (&other.workers, &other.active, &other.role)
    }

    /// The widest barrier after which other threads than its own make `release` for it.
    fn barrier_before(&self, release: &Access) -> Option<Level> {
        let level = |(sync, threads): &Passed| -> Option<Level> {
            let joins_them = threads.meets(self.workers - release.active) && threads.meets(release.active);
            if let (Sync::Barrier(level), true) = (sync, joins_them) { Some(*level) } else { None }
        };
        self.passed.iter().chain(&release.passed).filter_map(level).max()
    }

    pub fn pass(&mut self, syncs: &[Passed]) {
        let room = MEMORY.saturating_sub(self.passed.len());
        self.passed.extend(syncs.iter().take(room));
    }

    pub fn pass_earlier(&mut self, syncs: &[Passed]) {
        let room = MEMORY.saturating_sub(self.passed.len());
        self.passed.splice(..0, syncs[syncs.len().saturating_sub(room)..].iter().copied());
    }
}

/// What has to happen between two accesses, in this order.
#[derive(Default)]
pub(super) struct Need(pub Vec<Sync>);

impl Need {
    /// Drops the steps that `passed` takes, for the threads of an earlier and a later access.
    fn after<'a>(
        mut self,
        passed: impl Iterator<Item = &'a Passed>,
        earlier: Threads,
        later: Threads,
    ) -> Need {
        for (sync, threads) in passed {
            let is_met = match (self.0.first(), sync) {
                (Some(Sync::Barrier(wanted)), Sync::Barrier(level)) => {
                    level >= wanted && later.is_within(*threads)
                }
                (Some(Sync::StoreWait(_)), Sync::StoreWait(Space::Global)) => true,
                (wanted, _) => wanted == Some(sync),
            };
            if is_met && earlier.is_within(*threads) {
                self.0.remove(0);
            }
        }
        self
    }
}

#[derive(Default)]
struct Usage {
    is_written: bool,
    /// TMA or WGMMA touches it.
    is_async: bool,
    /// TMA writes it.
    is_written_async: bool,
    /// Other blocks load into it.
    is_multicast: bool,
    threads: Threads,
}

pub(super) struct Hazards<'a> {
    pub tables: &'a Tables,
    usage: BTreeMap<Id<Buffer>, Usage>,
    everyone: Threads,
    /// What the loads behind each future read.
    sources: BTreeMap<Id<Event>, Vec<View>>,
}

fn engine(stmt: &Stmt) -> Engine {
    match stmt.kind {
        StmtKind::TmaStore { .. } => Engine::InFlight,
        StmtKind::TmaLoad { .. } | StmtKind::Wgmma { .. } => Engine::Async,
        _ => Engine::Thread,
    }
}

impl<'a> Hazards<'a> {
    pub fn new(body: &[Stmt], everyone: Threads, tables: &'a Tables) -> Hazards<'a> {
        let mut usage: BTreeMap<Id<Buffer>, Usage> = BTreeMap::new();
        let mut sources: BTreeMap<Id<Event>, Vec<View>> = BTreeMap::new();
        for stmt in flatten(body) {
            if let StmtKind::TmaLoad { source, event, .. }
            | StmtKind::Copy { source, event: Some(event), .. } = &stmt.kind
            {
                sources.entry(event.event).or_default().push(source.clone());
            }
            for buffer in stmt.buffers() {
                let usage = usage.entry(buffer).or_default();
                usage.is_written |= stmt.written_buffer() == Some(buffer)
                    || stmt.raw_writes().any(|view| view.buffer == buffer);
                usage.is_async |= engine(stmt) != Engine::Thread;
                usage.is_written_async |=
                    engine(stmt) != Engine::Thread && stmt.written_buffer() == Some(buffer);
                usage.is_multicast |= matches!(stmt.kind, StmtKind::TmaLoad { is_multicast: true, .. })
                    && stmt.written_buffer() == Some(buffer);
                usage.threads = usage.threads | stmt.crew.workers;
            }
        }
        usage.retain(|buffer, usage| usage.is_written && tables.buffers[*buffer].space != Space::Local);
        Hazards { tables, usage, everyone, sources }
    }

    fn access(&self, stmt: &Stmt, buffer: Id<Buffer>, view: Option<&View>, kind: Kind) -> Option<Access> {
        self.usage.contains_key(&buffer).then(|| Access {
            buffer,
            kind,
            engine: engine(stmt),
            region: view.map(|view| {
                Rc::new(Region::of(view, &self.tables.buffers[buffer].shape, &self.tables.ranges))
            }),
            workers: stmt.crew.workers,
            active: stmt.crew.active,
            role: None,
            span: view.map_or(stmt.span, |view| view.span),
            passed: Vec::new(),
        })
    }

    pub fn reads(&self, stmt: &Stmt) -> Vec<Access> {
        stmt.reads()
            .into_iter()
            .filter_map(|view| self.access(stmt, view.buffer, Some(view), Kind::Read))
            .collect()
    }

    pub fn write(&self, stmt: &Stmt) -> Option<Access> {
        let kind = if matches!(stmt.kind, StmtKind::Atomic { .. }) { Kind::Atomic } else { Kind::Write };
        self.access(stmt, stmt.written_buffer()?, stmt.write(), kind)
    }

    /// Whether the program orders threads with it: by a named barrier, or an event that is no future's.
    pub fn is_signal(&self, stmt: &Stmt) -> bool {
        matches!(stmt.kind, StmtKind::NamedBarrier { .. })
            || stmt.event().is_some_and(|event| self.tables.events[event.event].owner.is_none())
    }

    /// The accesses of `stmt` itself that must follow earlier ones, and those that later ones must follow.
    pub fn ends(&self, stmt: &Stmt) -> [Vec<Access>; 2] {
        let raw =
            stmt.raw_writes().filter_map(|view| self.access(stmt, view.buffer, Some(view), Kind::Write));
        let own: Vec<Access> = self.reads(stmt).into_iter().chain(self.write(stmt)).chain(raw).collect();
        match &stmt.kind {
            // Its event orders it with whatever comes later.
            StmtKind::TmaLoad { .. } | StmtKind::Copy { event: Some(_), .. } => [own, Vec::new()],
            StmtKind::Wait(event, Some(landed)) => {
                let sources = self.sources.get(&event.event).map_or(&[][..], Vec::as_slice);
                let event = &self.tables.events[event.event];
                // A future that is bound again or swapped may stand for a load of another iteration.
                let is_plain = sources.len() == 1 && event.slots == 1;
                let reads = sources
                    .iter()
                    .filter_map(|view| self.access(stmt, view.buffer, is_plain.then_some(view), Kind::Read));
                let write = self.access(stmt, landed.buffer, Some(landed), Kind::Write);
                let landing = reads.chain(write).map(|access| Access {
                    engine: if event.is_by_threads { Engine::Thread } else { Engine::Async },
                    passed: vec![(Sync::Barrier(event.owner.unwrap_or(Level::Block)), stmt.crew.active)],
                    ..access
                });
                [Vec::new(), landing.collect()]
            }
            StmtKind::Trigger(_) | StmtKind::NamedBarrier { .. } if self.is_signal(stmt) => {
                [self.releases(stmt, |usage| usage.is_async), Vec::new()]
            }
            StmtKind::ClusterBarrier => [self.releases(stmt, |usage| usage.is_multicast), Vec::new()],
            _ => [own.clone(), own],
        }
    }

    fn releases(&self, stmt: &Stmt, is_released: fn(&Usage) -> bool) -> Vec<Access> {
        let buffers = self.usage.iter().filter(|(_, usage)| is_released(usage));
        buffers.filter_map(|(buffer, _)| self.access(stmt, *buffer, None, Kind::Release)).collect()
    }

    /// Whether a block barrier has left nothing for `access` to conflict with on its far side.
    pub fn is_settled(&self, access: &Access) -> bool {
        !self.usage[&access.buffer].is_async
            && access.passed.contains(&(Sync::Barrier(Level::Block), self.everyone))
    }

    /// Whether one access reads what other threads write in the other, with nothing between them,
    /// and ordering them takes a barrier wider than `uniform`.
    pub fn is_out_of_reach(
        &self,
        earlier: &Access,
        later: &Access,
        loops: &[Var],
        carrier: Option<(Var, &Sym)>,
        uniform: Level,
    ) -> bool {
        let (Some(first), Some(second)) = (&earlier.region, &later.region) else { return false };
        let is_too_wide = |sync: &Sync| -> bool { matches!(sync, Sync::Barrier(level) if *level > uniform) };
        uniform < Level::Block
            && (earlier.kind == Kind::Read) != (later.kind == Kind::Read)
            && self.need(earlier, later, loops, carrier, Level::Block).0.iter().any(is_too_wide)
            && Meeting { regions: [first, second], ranges: &self.tables.ranges, loops }.crosses_threads()
            // Where data picks the elements, the program knows better whether they meet.
            && ![first, second].iter().any(|region| region.depends_on_data(&self.tables.ranges))
    }

    /// What is still missing between two accesses.
    ///
    /// `loops` have the same index in both, and `carrier` is a loop, with its bound, of which
    /// `later` is in a later iteration. No barrier can be wider than `uniform`.
    pub fn need(
        &self,
        earlier: &Access,
        later: &Access,
        loops: &[Var],
        carrier: Option<(Var, &Sym)>,
        uniform: Level,
    ) -> Need {
        let is_other_role = earlier.role.is_some_and(|role| !role.meets(later.active));
        if earlier.buffer != later.buffer
            || (earlier.kind == later.kind && earlier.kind != Kind::Write)
            || is_other_role
        {
            return Need::default();
        }
        let (buffer, usage) = (&self.tables.buffers[earlier.buffer], &self.usage[&earlier.buffer]);
        let threads = earlier.workers | later.workers;
        let is_release = later.kind == Kind::Release;
        let relay = if is_release { earlier.barrier_before(later) } else { None };
        let is_private = usage.threads.is_within(later.active) && !usage.is_multicast;
        if is_release && (is_private || !(earlier.workers.meets(later.active) || relay.is_some())) {
            return Need::default();
        }
        let scope = match (&earlier.region, &later.region) {
            // Only the thread that issued a store can wait for it, and the one that releases must know that it has.
            _ if is_release && earlier.engine == Engine::InFlight => relay.unwrap_or(Level::Thread),
            _ if is_release || threads.count() == 1 => Level::Thread,
            (Some(first), Some(second)) => {
                let meeting = Meeting { regions: [first, second], ranges: &self.tables.ranges, loops };
                if meeting.is_apart()
                    || carrier.is_some_and(|(var, bound)| meeting.is_owned_by([var, var], bound))
                {
                    return Need::default();
                }
                meeting.scope(threads)
            }
            _ => Level::Block,
        };
        let scope = scope.min(uniform).min(buffer.owner.unwrap_or(Level::Block));
        // TMA and WGMMA go through the async proxy. Only a fence lets them see a thread's writes, and only a
        // fence keeps their own writes from overtaking a thread's reads.
        let crosses_proxies = earlier.engine == Engine::Thread
            && match later.kind {
                Kind::Release => earlier.kind != Kind::Read || usage.is_written_async,
                _ => later.engine != Engine::Thread,
            };
        let steps = [
            (earlier.engine == Engine::InFlight).then_some(Sync::StoreWait(buffer.space)),
            crosses_proxies.then_some(Sync::ProxyFence(buffer.space)),
            (scope > Level::Thread).then_some(Sync::Barrier(scope)),
        ];
        Need(steps.into_iter().flatten().collect()).after(
            earlier.passed.iter().chain(&later.passed),
            earlier.workers,
            later.workers,
        )
    }
}
