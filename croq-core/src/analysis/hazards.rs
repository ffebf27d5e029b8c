//! Accesses to shared and global memory, and what must stand between two of them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::disjointness::{Meeting, Region};
use super::polling::polled_buffers;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{
    AtomicOp, Buffer, Id, Level, MBarrier, Obstacle, Space, Stmt, StmtKind, Sync, Tables, Threads, Variable,
    View, flatten,
};

/// An access remembers this many synchronisations. Forgetting one can only add a barrier.
const MEMORY: usize = 16;
const MAX_ALIKE: usize = 32;

/// A synchronisation with the threads that execute it.
pub(crate) type Passed = (Sync, Threads);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    Atomic(Update),
    /// A `trigger`: other threads may do anything to the buffer next, and the event orders them.
    Release,
}

/// Two atomics of one of these kinds give the same result in either order, except for the last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Update {
    None,
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Any atomic on a flag or a lock. The program orders those by waiting.
    Signal,
    /// It replaces the value, or its result is used.
    Ordered,
}

/// The branch of a warp-specialised kernel that an access is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Partition {
    /// `inthreads.async`, with its threads. Only events order it with other threads.
    Async(Threads),
    /// A branch that waits for a later statement, and so cannot be followed by a barrier until that has run.
    Awaiting {
        threads: Threads,
        /// A run-time condition picks some of those threads.
        is_guarded: bool,
    },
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
pub(crate) struct Access {
    buffer: Id<Buffer>,
    kind: Kind,
    engine: Engine,
    /// `None` is all of the buffer.
    region: Option<Rc<Region>>,
    pub executing: Threads,
    active: Threads,
    pub partition: Option<Partition>,
    /// As in [`crate::ir::ExecInfo`].
    is_awaited: bool,
    /// A run-time condition picks some of the active threads.
    is_guarded: bool,
    pub span: Span,
    /// What lies between it and the edge of the statements that have been summarised.
    pub passed: Vec<Passed>,
}

/// Accesses, each with something else, in a list that stays short so that compile time stays linear.
#[derive(Clone, Default)]
pub(crate) struct Accesses<T = ()>(pub Vec<(Access, T)>);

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
            && (&self.executing, &self.active, &self.partition)
                == (&other.executing, &other.active, &other.partition)
            && (self.is_awaited, self.is_guarded) == (other.is_awaited, other.is_guarded)
    }

    /// Whether the program's own signals, and no barrier, order this access with a `later` one.
    fn is_in_another_partition(&self, later: &Access) -> bool {
        match self.partition {
            Some(Partition::Async(threads)) => !threads.meets(later.active),
            Some(Partition::Awaiting { threads, is_guarded }) => {
                later.is_awaited && (!threads.meets(later.active) || (is_guarded && later.is_guarded))
            }
            None => false,
        }
    }

    /// The widest barrier after which other threads than its own make `release` for it.
    fn barrier_before(&self, release: &Access) -> Option<Level> {
        let level = |(sync, threads): &Passed| -> Option<Level> {
            let joins_them = threads.meets(self.executing - release.active) && threads.meets(release.active);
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
pub(crate) struct Need(pub Vec<Sync>);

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

pub(crate) struct Hazards<'a> {
    pub tables: &'a Tables,
    usage: BTreeMap<Id<Buffer>, Usage>,
    everyone: Threads,
    /// What the loads behind each future read.
    sources: BTreeMap<Id<MBarrier>, Vec<View>>,
    /// The buffers that hold flags or locks.
    polled: BTreeSet<Id<Buffer>>,
    /// The variables that some statement reads.
    used: BTreeSet<Variable>,
    /// Values that the conditions around the statement in hand keep from being negative.
    pub facts: Vec<Sym>,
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
        let mut sources: BTreeMap<Id<MBarrier>, Vec<View>> = BTreeMap::new();
        for stmt in flatten(body) {
            if let StmtKind::TmaLoad { source, mbarrier, .. }
            | StmtKind::Copy { source, mbarrier: Some(mbarrier), .. } = &stmt.kind
            {
                sources.entry(mbarrier.id).or_default().push(source.clone());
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
                usage.threads = usage.threads | stmt.exec.executing;
            }
        }
        usage.retain(|buffer, usage| usage.is_written && tables.buffers[*buffer].space != Space::Local);
        let used = flatten(body).into_iter().flat_map(|stmt| stmt.inputs(tables)).collect();
        Hazards { tables, usage, everyone, sources, polled: polled_buffers(body), used, facts: Vec::new() }
    }

    fn access(&self, stmt: &Stmt, buffer: Id<Buffer>, view: Option<&View>, kind: Kind) -> Option<Access> {
        self.usage.contains_key(&buffer).then(|| Access {
            buffer,
            kind,
            engine: engine(stmt),
            region: view.map(|view| {
                Rc::new(Region::of(
                    view,
                    &self.tables.buffers[buffer].shape,
                    &self.tables.ranges,
                    &self.facts,
                ))
            }),
            executing: stmt.exec.executing,
            active: stmt.exec.active,
            partition: None,
            is_awaited: stmt.exec.is_awaited,
            is_guarded: stmt.exec.uniform < Level::Block,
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
        let kind = self.update(stmt).map_or(Kind::Write, Kind::Atomic);
        self.access(stmt, stmt.written_buffer()?, stmt.write(), kind)
    }

    fn update(&self, stmt: &Stmt) -> Option<Update> {
        let StmtKind::Atomic { old, element, .. } = &stmt.kind else { return None };
        Some(match stmt.atomic()?.0 {
            _ if self.polled.contains(&element.buffer) => Update::Signal,
            _ if stmt.only_reads_atomically() => Update::None,
            _ if self.used.contains(&Variable::Scalar(*old)) => Update::Ordered,
            AtomicOp::Add | AtomicOp::Sub => Update::Add,
            AtomicOp::Min => Update::Min,
            AtomicOp::Max => Update::Max,
            AtomicOp::And => Update::And,
            AtomicOp::Or => Update::Or,
            AtomicOp::Xor => Update::Xor,
            _ => Update::Ordered,
        })
    }

    /// Whether the program orders threads with it: by a named barrier, or an event that is no future's.
    fn is_signal(&self, stmt: &Stmt) -> bool {
        matches!(stmt.kind, StmtKind::NamedBarrier { .. })
            || stmt.mbarrier().is_some_and(|mbarrier| self.tables.mbarriers[mbarrier.id].owner.is_none())
    }

    /// The accesses of `stmt` itself that must follow earlier ones, and those that later ones must follow.
    pub fn ends(&self, stmt: &Stmt) -> [Vec<Access>; 2] {
        let raw =
            stmt.raw_writes().filter_map(|view| self.access(stmt, view.buffer, Some(view), Kind::Write));
        let own: Vec<Access> = self.reads(stmt).into_iter().chain(self.write(stmt)).chain(raw).collect();
        match &stmt.kind {
            // Its event orders it with whatever comes later.
            StmtKind::TmaLoad { .. } | StmtKind::Copy { mbarrier: Some(_), .. } => [own, Vec::new()],
            StmtKind::Wait(mbarrier, Some(landed)) => {
                let sources = self.sources.get(&mbarrier.id).map_or(&[][..], Vec::as_slice);
                let mbarrier = &self.tables.mbarriers[mbarrier.id];
                // A future that is bound again or swapped may stand for a load of another iteration.
                let is_plain = sources.len() == 1 && mbarrier.slots == 1;
                let reads = sources
                    .iter()
                    .filter_map(|view| self.access(stmt, view.buffer, is_plain.then_some(view), Kind::Read));
                let write = self.access(stmt, landed.buffer, Some(landed), Kind::Write);
                let landing = reads.chain(write).map(|access| Access {
                    engine: if mbarrier.is_by_threads { Engine::Thread } else { Engine::Async },
                    passed: vec![(Sync::Barrier(mbarrier.owner.unwrap_or(Level::Block)), stmt.exec.active)],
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

    /// Whether two accesses need a barrier that `obstacle` keeps narrower than they need, and the program
    /// cannot be taken to know better.
    pub fn is_out_of_reach(
        &self,
        [earlier, later]: [&Access; 2],
        loops: &[Var],
        carrier: Option<(Var, &Sym)>,
        (obstacle, attainable): (Obstacle, Level),
    ) -> bool {
        let (Some(first), Some(second)) = (&earlier.region, &later.region) else { return false };
        let ranges = &self.tables.ranges;
        let is_exchange = (earlier.kind == Kind::Read) != (later.kind == Kind::Read);
        let is_suspect = match obstacle {
            Obstacle::Wait => is_exchange || (earlier.kind, later.kind) == (Kind::Write, Kind::Write),
            Obstacle::Loop => {
                is_exchange && Meeting { regions: [first, second], ranges, loops }.crosses_threads()
            }
            Obstacle::Lock => false,
        };
        let is_too_wide =
            |sync: &Sync| -> bool { matches!(sync, Sync::Barrier(level) if *level > attainable) };
        // Where data picks the elements, the program knows better whether they meet.
        is_suspect
            && ![first, second].iter().any(|region| region.depends_on_data(ranges))
            && self.need(earlier, later, loops, carrier, Level::Block).0.iter().any(is_too_wide)
    }

    /// What is still missing between two accesses.
    ///
    /// `loops` have the same index in both, and `carrier` is a loop, with its bound, of which
    /// `later` is in a later iteration. No barrier can be wider than `attainable`.
    pub fn need(
        &self,
        earlier: &Access,
        later: &Access,
        loops: &[Var],
        carrier: Option<(Var, &Sym)>,
        attainable: Level,
    ) -> Need {
        let commutes = earlier.kind == later.kind
            && !matches!(earlier.kind, Kind::Write | Kind::Atomic(Update::Ordered));
        if earlier.buffer != later.buffer || commutes || earlier.is_in_another_partition(later) {
            return Need::default();
        }
        let (buffer, usage) = (&self.tables.buffers[earlier.buffer], &self.usage[&earlier.buffer]);
        let threads = earlier.executing | later.executing;
        let is_release = later.kind == Kind::Release;
        let relay = if is_release { earlier.barrier_before(later) } else { None };
        let is_private = usage.threads.is_within(later.active) && !usage.is_multicast;
        if is_release && (is_private || !(earlier.executing.meets(later.active) || relay.is_some())) {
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
        let scope = scope.min(attainable).min(buffer.owner.unwrap_or(Level::Block));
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
            earlier.executing,
            later.executing,
        )
    }
}
