//! Describes the accesses to shared and global memory, and says what must stand between two of them.
//!
//! ```text
//! s[t] = 1          then   y[t] = s[t]          nothing, since each thread reads its own element
//! s[t] = 1          then   y[t] = s[63 - t]     barrier block
//! s[t] = 1          then   tma.store s => y     fence.proxy.shared, barrier block
//! tma.store s => y  then   s[t] = 1             tma.store_wait.shared, barrier block
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::counters::Counters;
use super::cpp::DeviceCode;
use super::disjointness::{AccessPair, Region};
use super::index_sources::IndexSources;
use super::polling::polled_buffers;
use super::signalling::{sharing_level, threads_that_order_themselves};
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{
    AsyncUnit, AtomicOp, Buffer, Id, Level, MBarrier, Obstacle, Space, Stmt, StmtKind, Sync, Tables, Threads,
    Variable, View, flatten,
};

/// An access remembers this many synchronisations. Forgetting one can only add a barrier.
const MAX_PASSED: usize = 16;
/// A set keeps this many accesses that differ only in their regions.
const MAX_ALIKE: usize = 32;

/// A synchronisation with the threads that execute it.
pub(crate) type PassedSync = (Sync, Threads);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    Atomic(Update),
    /// An arrival at an mbarrier or a named barrier, after which other threads may do anything to the buffer.
    Release,
    /// A barrier that the program has put between roles, after which each may do anything with what another has used.
    Join,
}

/// What an atomic does. Two of the same kind give the same result in either order, unless that kind is `Ordered`.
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
    /// An `inthreads.async` with these threads. Only the program's signals order it with other roles.
    Async(Threads),
    /// A branch that waits for a later statement, and so cannot be followed by a barrier until that has run.
    Awaiting {
        threads: Threads,
        /// A run-time condition picks some of those threads.
        is_guarded: bool,
    },
}

/// The way by which an access reaches memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proxy {
    /// An ordinary load or store of a thread.
    Generic,
    /// TMA or WGMMA, complete by the time that the next access comes.
    Async,
    /// A TMA store, which runs on until it is waited for.
    InFlight,
}

/// One read or write by one statement.
#[derive(Clone)]
pub(crate) struct Access {
    pub buffer: Id<Buffer>,
    kind: Kind,
    proxy: Proxy,
    /// `None` is all of the buffer.
    region: Option<Rc<Region>>,
    /// The same region with the formula of each counter in place of its value, if a counter places it.
    counted_region: Option<Rc<Region>>,
    pub executing: Threads,
    active: Threads,
    pub partition: Option<Partition>,
    /// It comes between a branch that waits for other threads, and the signal that the branch waits for.
    is_awaited: bool,
    /// It is the later access of a pair, and is in a role that does not hold the earlier one.
    pub is_in_role: bool,
    /// The widest level whose active threads all come to it, whatever run-time conditions say.
    uniform: Level,
    /// The threads of one instance of this level divide the statement's work between them.
    sharing: Level,
    pub span: Span,
    /// The synchronisations between it and the start or the end of the statements that have been summarised.
    pub passed: Vec<PassedSync>,
}

/// A set of accesses, each with the position in its body of the first statement after it.
///
/// It keeps few accesses for each buffer, and visits only the buffers that a change concerns, so that compile time stays
/// linear.
#[derive(Default)]
pub(crate) struct Accesses {
    by_buffer: BTreeMap<Id<Buffer>, Vec<(Access, usize)>>,
    /// The buffers with an access that can remember more synchronisations.
    unsaturated: BTreeSet<Id<Buffer>>,
}

impl Accesses {
    /// Adds `access`, which replaces any like it that has passed more synchronisations. Too many that differ only in their
    /// regions become one access to all of the buffer, which can only add a barrier.
    pub fn push(&mut self, mut access: Access, position: usize) {
        self.unsaturated.insert(access.buffer);
        let known = self.by_buffer.entry(access.buffer).or_default();
        known.retain(|(old, _)| {
            !(old.is_like(&access) && old.region == access.region && old.passed.ends_with(&access.passed))
        });
        if known.iter().filter(|(old, _)| old.is_like(&access)).count() >= MAX_ALIKE {
            known.retain(|(old, _)| !old.is_like(&access));
            access.region = None;
            access.counted_region = None;
            access.passed = Vec::new();
        }
        known.push((access, position));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Access> {
        self.by_buffer.values().flatten().map(|(access, _)| access)
    }

    /// The accesses to `buffer`, with their positions.
    pub fn to(&self, buffer: Id<Buffer>) -> &[(Access, usize)] {
        self.by_buffer.get(&buffer).map_or(&[], Vec::as_slice)
    }

    /// Notes that `syncs` come after all the accesses, and drops those that can then conflict with nothing.
    pub fn pass(&mut self, syncs: &[PassedSync], hazards: &Hazards<'_>) {
        if syncs.is_empty() {
            return;
        }
        self.unsaturated.retain(|buffer| {
            let known = self.by_buffer.entry(*buffer).or_default();
            for (access, _) in known.iter_mut() {
                access.pass(syncs);
            }
            known.retain(|(access, _)| !hazards.is_settled(access));
            let has_room = known.iter().any(|(access, _)| access.passed.len() < MAX_PASSED);
            if known.is_empty() {
                self.by_buffer.remove(buffer);
            }
            has_room
        });
    }

    /// Notes that `sync` has been inserted at `place`, which is before some of the accesses.
    pub fn insert_sync(&mut self, sync: PassedSync, place: usize) {
        for (access, position) in self.by_buffer.values_mut().flatten() {
            if *position <= place {
                access.pass(&[sync]);
            } else {
                *position += 1;
            }
        }
    }
}

impl Extend<Access> for Accesses {
    fn extend<I: IntoIterator<Item = Access>>(&mut self, accesses: I) {
        for access in accesses {
            self.push(access, 0);
        }
    }
}

impl Access {
    fn is_like(&self, other: &Access) -> bool {
        (self.buffer, self.kind, self.proxy) == (other.buffer, other.kind, other.proxy)
            && (&self.executing, &self.active, &self.partition)
                == (&other.executing, &other.active, &other.partition)
            && (self.is_awaited, self.is_in_role) == (other.is_awaited, other.is_in_role)
            && (self.uniform, self.sharing) == (other.uniform, other.sharing)
    }

    /// Whether the program's own signals, and no barrier, order this access with a `later` one. The `self_ordered`
    /// threads wait for signals even outside the roles.
    fn is_in_another_partition(&self, later: &Access, self_ordered: Threads) -> bool {
        match self.partition {
            Some(Partition::Async(threads)) => {
                !threads.meets(later.active)
                    && (later.is_in_role || later.is_awaited || later.active.meets(self_ordered))
            }
            Some(Partition::Awaiting { threads, is_guarded }) => {
                let may_be_others = is_guarded && later.uniform < Level::Block;
                later.is_awaited && (!threads.meets(later.active) || may_be_others)
            }
            None => false,
        }
    }

    /// The widest barrier through which the threads of this access rely on other threads to make `release`.
    fn barrier_before(&self, release: &Access) -> Option<Level> {
        let level = |(sync, threads): &PassedSync| -> Option<Level> {
            let joins_them = threads.meets(self.executing - release.active) && threads.meets(release.active);
            if let (Sync::Barrier(level), true) = (sync, joins_them) { Some(*level) } else { None }
        };
        self.passed.iter().chain(&release.passed).filter_map(level).max()
    }

    /// The barrier after which the threads that make `release` know that the threads which share this access with them
    /// have done their parts. A program cannot tell which thread does which, so its signal stands for all of them.
    fn barrier_to_complete(&self, release: &Access) -> Level {
        if self.sharing == Level::Thread || !self.active.meets(release.active) {
            return Level::Thread;
        }
        if release.uniform < self.sharing {
            return self.sharing;
        }
        let instances = self.active.groups(self.sharing).filter(|instance| instance.meets(release.active));
        let sharers = instances.fold(Threads::default(), |all, instance| all | instance);
        let involved = sharers & (self.executing | release.active);
        let is_wide_enough =
            |level: &Level| -> bool { involved.groups(*level).all(|group| group.meets(release.active)) };
        match involved.is_within(release.active) {
            true => Level::Thread,
            false => [Level::Warp, Level::Warpgroup].into_iter().find(is_wide_enough).unwrap_or(self.sharing),
        }
    }

    /// Notes that `syncs` come after it.
    fn pass(&mut self, syncs: &[PassedSync]) {
        let room = MAX_PASSED.saturating_sub(self.passed.len());
        self.passed.extend(syncs.iter().take(room));
    }

    /// Notes that `syncs` come before it.
    pub fn pass_earlier(&mut self, syncs: &[PassedSync]) {
        let room = MAX_PASSED.saturating_sub(self.passed.len());
        self.passed.splice(..0, syncs[syncs.len().saturating_sub(room)..].iter().copied());
    }
}

/// What has to happen between two accesses, in this order.
#[derive(Default)]
pub(crate) struct Need {
    pub steps: Vec<Sync>,
    /// The steps before those, which have happened already.
    pub done: Vec<Sync>,
}

impl Need {
    /// What is left of `steps` between two accesses.
    fn between(mut steps: Vec<Sync>, earlier: &Access, later: &Access) -> Need {
        let meets = |count: usize, (sync, threads): &PassedSync| -> usize {
            let is_met = match (steps.get(count), sync) {
                (Some(Sync::Barrier(wanted)), Sync::Barrier(level)) => {
                    level >= wanted && later.executing.is_within(*threads)
                }
                (Some(Sync::StoreWait(_)), Sync::StoreWait(Space::Global)) => true,
                (wanted, _) => wanted == Some(sync),
            };
            count + usize::from(is_met && earlier.executing.is_within(*threads))
        };
        let count = earlier.passed.iter().fold(0, meets);
        // New steps go before those that `later` has passed, so those help only if they leave nothing to add.
        if later.passed.iter().fold(count, meets) == steps.len() {
            return Need::default();
        }
        let done = steps.drain(..count).collect();
        Need { steps, done }
    }
}

/// How a whole launch uses one buffer.
#[derive(Default)]
struct Usage {
    is_written: bool,
    /// An access to it may need a fence or a wait before an arrival: it is a thread's own, or a TMA store.
    needs_release: bool,
    /// The threads that all the statements have in common which divide an access to it between their threads.
    sharers: Option<Threads>,
    /// TMA or WGMMA touches it.
    is_async: bool,
    /// TMA writes it.
    is_written_async: bool,
    /// Other blocks load into it.
    is_multicast: bool,
    threads: Threads,
}

impl Usage {
    /// Whether a signal from `threads` can let any other thread at the buffer.
    fn is_open_beyond(&self, threads: Threads) -> bool {
        self.is_multicast || !self.threads.is_within(threads)
    }

    /// Whether an arrival may need a fence, a wait or a barrier before it, for the sake of this buffer.
    fn is_released(&self) -> bool {
        (self.is_async && self.needs_release)
            || self.sharers.is_some_and(|threads| self.is_open_beyond(threads))
    }
}

pub(crate) struct Hazards<'a> {
    pub tables: &'a Tables,
    usage: BTreeMap<Id<Buffer>, Usage>,
    everyone: Threads,
    /// The threads that the program's own signals order with the roles, even where they are in none.
    self_ordered: Threads,
    /// The buffers that may need a fence, a wait or a barrier before an arrival.
    released: Vec<Id<Buffer>>,
    /// What the loads that complete on each mbarrier read.
    sources: BTreeMap<Id<MBarrier>, Vec<View>>,
    /// The buffers that hold flags or locks.
    polled: BTreeSet<Id<Buffer>>,
    index_sources: IndexSources,
    counters: Counters,
    /// The variables that some statement reads.
    used: BTreeSet<Variable>,
    /// Values that the conditions around the statement in hand keep from being negative.
    pub facts: Vec<Sym>,
}

fn proxy(stmt: &Stmt) -> Proxy {
    match stmt.async_unit() {
        Some(AsyncUnit::TmaStore) => Proxy::InFlight,
        Some(AsyncUnit::TmaLoad | AsyncUnit::Wgmma) => Proxy::Async,
        None => Proxy::Generic,
    }
}

impl<'a> Hazards<'a> {
    pub fn new(
        body: &[Stmt],
        everyone: Threads,
        counters: Counters,
        cpp: &DeviceCode<'_>,
        tables: &'a Tables,
    ) -> Hazards<'a> {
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
                usage.needs_release |= proxy(stmt) != Proxy::Async;
                usage.is_async |= proxy(stmt) != Proxy::Generic;
                usage.is_written_async |=
                    proxy(stmt) != Proxy::Generic && stmt.written_buffer() == Some(buffer);
                usage.is_multicast |= matches!(stmt.kind, StmtKind::TmaLoad { multicast: Some(_), .. })
                    && stmt.written_buffer() == Some(buffer);
                usage.threads = usage.threads | stmt.exec.executing;
                if sharing_level(stmt, tables) > Level::Thread {
                    usage.sharers = Some(usage.sharers.unwrap_or(everyone) & stmt.exec.active);
                }
            }
        }
        usage.retain(|buffer, usage| usage.is_written && tables.buffers[*buffer].space != Space::Local);
        let used = flatten(body).into_iter().flat_map(|stmt| stmt.inputs(tables)).collect();
        let released = usage.iter().filter(|(_, usage)| usage.is_released()).map(|(id, _)| *id).collect();
        Hazards {
            tables,
            usage,
            everyone,
            self_ordered: threads_that_order_themselves(body, everyone, cpp, tables),
            released,
            sources,
            polled: polled_buffers(body),
            index_sources: IndexSources::new(body, tables),
            counters,
            used,
            facts: Vec::new(),
        }
    }

    fn access(&self, stmt: &Stmt, buffer: Id<Buffer>, view: Option<&View>, kind: Kind) -> Option<Access> {
        let ranges = &self.tables.ranges;
        let region = |view: &View| -> Rc<Region> {
            Rc::new(Region::of(view, &self.tables.buffers[buffer], ranges, &self.facts))
        };
        self.usage.contains_key(&buffer).then(|| Access {
            buffer,
            kind,
            proxy: proxy(stmt),
            region: view.map(region),
            counted_region: view.and_then(|view| self.counters.substitute(view, ranges)).as_ref().map(region),
            executing: stmt.exec.executing,
            active: stmt.exec.active,
            partition: None,
            is_awaited: stmt.exec.is_awaited,
            is_in_role: false,
            uniform: stmt.exec.uniform,
            sharing: sharing_level(stmt, self.tables),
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

    /// Whether the program orders threads with `stmt`: it uses a named barrier, or an mbarrier that is not a future's.
    fn is_signal(&self, stmt: &Stmt) -> bool {
        matches!(stmt.kind, StmtKind::NamedBarrier { .. })
            || stmt.mbarrier().is_some_and(|mbarrier| self.tables.mbarriers[mbarrier.id].owner.is_none())
    }

    /// The accesses of `stmt` itself that must follow earlier ones, and those that later ones must follow.
    pub fn ends(&self, stmt: &Stmt) -> [Vec<Access>; 2] {
        let raw =
            stmt.raw_writes().filter_map(|view| self.access(stmt, view.buffer, Some(view), Kind::Write));
        let accesses: Vec<Access> = self.reads(stmt).into_iter().chain(self.write(stmt)).chain(raw).collect();
        match &stmt.kind {
            // Its mbarrier orders it with whatever comes later.
            StmtKind::TmaLoad { .. } | StmtKind::Copy { mbarrier: Some(_), .. } => [accesses, Vec::new()],
            StmtKind::Copy { destination, .. } if self.tables.buffers[destination.buffer].is_prefetched => {
                [accesses, Vec::new()]
            }
            StmtKind::CopyGroupWait(_, arrived) => {
                let writes =
                    arrived.iter().filter_map(|view| self.access(stmt, view.buffer, Some(view), Kind::Write));
                [Vec::new(), writes.collect()]
            }
            StmtKind::Wait(mbarrier, Some(destination)) => {
                let sources = self.sources.get(&mbarrier.id).map_or(&[][..], Vec::as_slice);
                let mbarrier = &self.tables.mbarriers[mbarrier.id];
                // A future that is bound again or swapped may stand for a load of another iteration.
                let is_plain = sources.len() == 1 && mbarrier.slots == 1;
                let reads = sources
                    .iter()
                    .filter_map(|view| self.access(stmt, view.buffer, is_plain.then_some(view), Kind::Read));
                let write = self.access(stmt, destination.buffer, Some(destination), Kind::Write);
                let completed = reads.chain(write).map(|access| Access {
                    proxy: if mbarrier.is_by_threads { Proxy::Generic } else { Proxy::Async },
                    passed: vec![(Sync::Barrier(mbarrier.owner.unwrap_or(Level::Block)), stmt.exec.active)],
                    ..access
                });
                [Vec::new(), completed.collect()]
            }
            StmtKind::Trigger(_) | StmtKind::NamedBarrier { .. } if self.is_signal(stmt) => {
                [self.releases(stmt, |_| true), Vec::new()]
            }
            StmtKind::ClusterBarrier => {
                [[self.releases(stmt, |usage| usage.is_multicast), self.joins(stmt)].concat(), Vec::new()]
            }
            StmtKind::Sync(Sync::Barrier(_)) | StmtKind::GridBarrier(_) => [self.joins(stmt), Vec::new()],
            _ => [accesses.clone(), accesses],
        }
    }

    fn releases(&self, stmt: &Stmt, is_released: fn(&Usage) -> bool) -> Vec<Access> {
        let buffers = self.released.iter().filter(|buffer| is_released(&self.usage[buffer]));
        buffers.filter_map(|buffer| self.access(stmt, *buffer, None, Kind::Release)).collect()
    }

    fn joins(&self, barrier: &Stmt) -> Vec<Access> {
        let releases = self.releases(barrier, |usage| usage.is_async);
        releases.into_iter().map(|release| Access { kind: Kind::Join, ..release }).collect()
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
        let is_exchange = (earlier.kind == Kind::Read) != (later.kind == Kind::Read);
        let is_likely_race = obstacle != Obstacle::Lock
            && (is_exchange || (earlier.kind, later.kind) == (Kind::Write, Kind::Write))
            && [earlier, later]
                .iter()
                .all(|access| access.region.is_some() && !self.polled.contains(&access.buffer));
        let is_too_wide =
            |sync: &Sync| -> bool { matches!(sync, Sync::Barrier(level) if *level > attainable) };
        is_likely_race
            && !self.is_left_to_the_program([earlier, later])
            && self.need(earlier, later, loops, carrier, Level::Block).steps.iter().any(is_too_wide)
    }

    /// Whether data picks the elements of one of two accesses. The program then knows better than any proof if they meet,
    /// so where a barrier is dear or cannot stand, it is taken at its word.
    pub fn is_left_to_the_program(&self, [earlier, later]: [&Access; 2]) -> bool {
        let (Some(first), Some(second)) = (&earlier.region, &later.region) else { return false };
        first.indices().chain(second.indices()).any(|index| self.index_sources.is_read_from_data(index))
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
        if earlier.buffer != later.buffer
            || commutes
            || earlier.is_in_another_partition(later, self.self_ordered)
        {
            return Need::default();
        }
        let buffer = &self.tables.buffers[earlier.buffer];
        let usage = &self.usage[&earlier.buffer];
        let threads = earlier.executing | later.executing;
        let is_release = later.kind == Kind::Release;
        let relay = if is_release { earlier.barrier_before(later) } else { None };
        let whole = match is_release && usage.is_open_beyond(earlier.active) {
            true => earlier.barrier_to_complete(later),
            false => Level::Thread,
        };
        let is_passed_on = earlier.executing.meets(later.active) || relay.is_some() || whole > Level::Thread;
        if is_release && !(is_passed_on && usage.is_open_beyond(later.active)) {
            return Need::default();
        }
        let is_join = later.kind == Kind::Join;
        let ends_role =
            matches!(earlier.partition, Some(Partition::Async(role)) if usage.is_open_beyond(role));
        if is_join && (later.is_in_role || !ends_role) {
            return Need::default();
        }
        let is_by_threads = (earlier.proxy, later.proxy) == (Proxy::Generic, Proxy::Generic);
        let scope = match (&earlier.region, &later.region) {
            _ if is_join => Level::Thread,
            // Only the thread that issued a store can wait for it, and the one that releases must know that it has.
            _ if is_release && earlier.proxy == Proxy::InFlight => {
                relay.map_or(whole, |relay| relay.max(whole))
            }
            _ if is_release => whole,
            _ if threads.count() == 1 && is_by_threads => Level::Thread,
            (Some(first), Some(second)) => {
                let pair = AccessPair { regions: [first, second], ranges: &self.tables.ranges, loops };
                // Where there are facts to try, this test is much cheaper than the next.
                if is_by_threads && pair.has_facts() && pair.scope(threads) == Level::Thread {
                    return Need::default();
                }
                if pair.is_apart() || carrier.is_some_and(|(var, bound)| pair.is_owned_by([var, var], bound))
                {
                    return Need::default();
                }
                let scope = pair.scope(threads);
                match [&earlier.counted_region, &later.counted_region].map(Option::as_deref) {
                    [None, None] => scope,
                    [first_counted, second_counted] => {
                        let regions = [first_counted.unwrap_or(first), second_counted.unwrap_or(second)];
                        scope.min(AccessPair { regions, ..pair }.scope(threads))
                    }
                }
            }
            _ => Level::Block,
        };
        let widest = if threads.count() == 1 && !is_release { Level::Thread } else { attainable };
        let scope = scope.min(widest).min(buffer.owner.unwrap_or(Level::Block));
        // TMA and WGMMA go through the async proxy. Only a fence lets them see a thread's writes, and only a
        // fence keeps their own writes from overtaking a thread's reads.
        let crosses_proxies = earlier.proxy == Proxy::Generic
            && match later.kind {
                Kind::Release | Kind::Join => {
                    (usage.is_async && earlier.kind != Kind::Read) || usage.is_written_async
                }
                _ => later.proxy != Proxy::Generic,
            };
        let steps = [
            (earlier.proxy == Proxy::InFlight).then_some(Sync::StoreWait(buffer.space)),
            crosses_proxies.then_some(Sync::ProxyFence(buffer.space)),
            (scope > Level::Thread).then_some(Sync::Barrier(scope)),
        ];
        Need::between(steps.into_iter().flatten().collect(), earlier, later)
    }
}
