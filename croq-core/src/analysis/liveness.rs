//! Finds when each shared buffer is live, so that a buffer that is done with can make room for a later one.
//!
//! Time is counted in *steps*: the statements that the whole block runs once, in order. A loop is one step. So is a
//! partition, but its own statements are steps again for the buffers that only its threads use.
//!
//! ```text
//! copy x => a                 // step 0
//! for i < n { y[i] = a[i] }   // step 1: `a` is live in steps 0 and 1
//! copy z => b                 // step 2: after a barrier here, `b` can take the memory of `a`
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::ir::{
    AsyncUnit, Buffer, Effect, Id, Jump, Launch, Level, MBarrier, Stmt, StmtKind, Tables, flatten,
};

/// The place just before a step of the block, or before a step of the partition that is that step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point {
    pub step: usize,
    pub partition_step: Option<usize>,
}

/// When one buffer is live.
struct LiveRange {
    steps: RangeInclusive<usize>,
    /// It is there if the threads of one partition are all that use the buffer.
    in_partition: Option<PartitionRange>,
}

struct PartitionRange {
    /// The step of the block that the partition is.
    partition: usize,
    steps: RangeInclusive<usize>,
    /// Other threads load into the buffer by TMA, towards mbarriers that only this partition waits for.
    is_loaded_by_others: bool,
}

/// Why two buffers cannot have the same memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interference {
    /// They are live at the same time.
    Overlap,
    /// One is done before the other starts, but a barrier between them could wait for ever.
    NoBarrier,
}

#[derive(Default)]
pub(crate) struct Liveness {
    ranges: BTreeMap<Id<Buffer>, LiveRange>,
    /// The steps in which threads signal each other. A barrier among those could wait for ever.
    signalling: Option<RangeInclusive<usize>>,
    /// For each partition, the step of its own from which its threads run together, and none signals or waits.
    quiet_from: BTreeMap<usize, usize>,
}

/// One statement that uses a buffer.
struct Use {
    point: Point,
    /// The mbarrier, if the statement is a TMA load.
    completes: Option<Id<MBarrier>>,
}

/// Whether all the threads that come to `stmt` run the statements inside it once, so that those are steps.
pub(crate) fn is_transparent(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. })
        && stmt.exec.executing == stmt.exec.active
}

fn steps(body: &[Stmt]) -> Vec<&Stmt> {
    body.iter()
        .flat_map(|stmt| if is_transparent(stmt) { steps(stmt.bodies()[0]) } else { vec![stmt] })
        .collect()
}

/// Whether the program itself orders threads with `stmt`, as opposed to a barrier that the compiler knows the reach of.
fn is_handshake(stmt: &Stmt) -> bool {
    let is_barrier =
        matches!(stmt.kind, StmtKind::Sync(_) | StmtKind::Fence(_) | StmtKind::RenewMBarrier { .. });
    stmt.is_partition()
        || stmt.has_effect(|effect| match effect {
            Effect::RunsCpp | Effect::UsesMBarrier(_) => true,
            Effect::Blocks | Effect::Signals => !is_barrier,
            _ => false,
        })
}

/// Whether some threads of the block may be waiting for others at `stmt`, while those go on to later steps.
fn runs_ahead_of_block(stmt: &Stmt, tables: &Tables) -> bool {
    // A future stays within its threads, all threads come to a barrier of the grid, and `signals` marks the atomics that wait.
    let is_self_contained =
        stmt.mbarrier().is_some_and(|mbarrier| tables.mbarriers[mbarrier.id].owner.is_some())
            || matches!(stmt.kind, StmtKind::GridBarrier(_) | StmtKind::Atomic { .. });
    stmt.exec.awaits_others || (is_handshake(stmt) && !is_self_contained)
}

/// Whether `stmt` is a TMA load, or the copy that stands for one.
fn is_tma_load(stmt: &Stmt, tables: &Tables) -> bool {
    match &stmt.kind {
        StmtKind::Copy { mbarrier: Some(mbarrier), .. } => !tables.mbarriers[mbarrier.id].tracks_dma,
        _ => stmt.async_unit() == Some(AsyncUnit::TmaLoad),
    }
}

fn extended(range: Option<RangeInclusive<usize>>, step: usize) -> RangeInclusive<usize> {
    range.map_or(step, |range| *range.start())..=step
}

impl Liveness {
    /// The statement that keeps all buffers of the launch live to its end, if there is one: threads that have exited come
    /// to no barrier.
    pub fn exit(launch: &Launch) -> Option<&Stmt> {
        flatten(&launch.body).into_iter().find(|stmt| matches!(stmt.kind, StmtKind::Jump(Jump::Exit)))
    }

    pub fn new(launch: &Launch, tables: &Tables) -> Liveness {
        let mut liveness = Liveness::default();
        let mut uses: BTreeMap<Id<Buffer>, Vec<Use>> = BTreeMap::new();
        // The partitions that wait for each mbarrier. `None` stands for the steps that are not partitions.
        let mut waiters: BTreeMap<Id<MBarrier>, BTreeSet<Option<usize>>> = BTreeMap::new();
        let mut note = |stmt: &Stmt, point: Point| {
            let completed =
                stmt.effects(
                    |effect| if let Effect::Completes(view) = effect { Some(view.buffer) } else { None },
                );
            let mbarrier = stmt.mbarrier().map(|mbarrier| mbarrier.id);
            for buffer in stmt.buffers().chain(completed) {
                let completes = mbarrier.filter(|_| is_tma_load(stmt, tables));
                uses.entry(buffer).or_default().push(Use { point, completes });
            }
            if let StmtKind::Wait(mbarrier, _) = &stmt.kind {
                waiters.entry(mbarrier.id).or_default().insert(point.partition());
            }
        };
        for (step, outer) in steps(&launch.body).into_iter().enumerate() {
            let stmts = flatten(std::slice::from_ref(outer));
            if stmts.iter().any(|stmt| runs_ahead_of_block(stmt, tables)) {
                liveness.signalling = Some(extended(liveness.signalling.take(), step));
            }
            let in_block = Point { step, partition_step: None };
            let (true, StmtKind::If { then, otherwise, .. }) = (outer.is_partition(), &outer.kind) else {
                for stmt in stmts {
                    note(stmt, in_block);
                }
                continue;
            };
            for stmt in [outer].into_iter().chain(flatten(otherwise)) {
                note(stmt, in_block);
            }
            let mut quiet_from = 0;
            for (partition_step, inner) in steps(then).into_iter().enumerate() {
                let stmts = flatten(std::slice::from_ref(inner));
                let is_together =
                    inner.exec.active == then[0].exec.active && inner.exec.uniform == Level::Block;
                if !is_together || stmts.iter().any(|stmt| is_handshake(stmt)) {
                    quiet_from = partition_step + 1;
                }
                for stmt in stmts {
                    note(stmt, Point { step, partition_step: Some(partition_step) });
                }
            }
            liveness.quiet_from.insert(step, quiet_from);
        }
        for (buffer, uses) in uses {
            let steps = uses[0].point.step..=uses[uses.len() - 1].point.step;
            liveness
                .ranges
                .insert(buffer, LiveRange { steps, in_partition: partition_range(&uses, &waiters) });
        }
        liveness
    }

    /// Where `buffer` is first used. Buffers that can share memory are live in this order.
    pub fn start(&self, buffer: Id<Buffer>) -> Point {
        let range = &self.ranges[&buffer];
        let partition_step = range.in_partition.as_ref().map(|range| *range.steps.start());
        Point { step: *range.steps.start(), partition_step }
    }

    /// Where a barrier would let `second` take the memory of `first`, which starts no later.
    pub fn handover(&self, first: Id<Buffer>, second: Id<Buffer>) -> Result<Point, Interference> {
        let [first, second] = [first, second].map(|buffer| &self.ranges[&buffer]);
        if first.steps.end() < second.steps.start() {
            let is_quiet = |step: &usize| -> bool {
                self.signalling.as_ref().is_none_or(|busy| step <= busy.start() || step > busy.end())
            };
            let step = [*second.steps.start(), first.steps.end() + 1].into_iter().find(is_quiet);
            return step.map(|step| Point { step, partition_step: None }).ok_or(Interference::NoBarrier);
        }
        let (Some(first), Some(second)) = (&first.in_partition, &second.in_partition) else {
            return Err(Interference::Overlap);
        };
        if first.partition != second.partition
            || first.steps.end() >= second.steps.start()
            || second.is_loaded_by_others
        {
            return Err(Interference::Overlap);
        }
        // Every load is waited for before its block exits, so once the partition waits no more, none is in flight.
        if *second.steps.start() < self.quiet_from[&second.partition] {
            return Err(Interference::NoBarrier);
        }
        Ok(Point { step: second.partition, partition_step: Some(*second.steps.start()) })
    }
}

impl Point {
    fn partition(self) -> Option<usize> {
        self.partition_step.map(|_| self.step)
    }
}

fn partition_range(
    uses: &[Use],
    waiters: &BTreeMap<Id<MBarrier>, BTreeSet<Option<usize>>>,
) -> Option<PartitionRange> {
    let partition = uses.iter().find(|each| each.completes.is_none())?.point.partition()?;
    let mut steps = None;
    let mut is_loaded_by_others = false;
    for each in uses {
        if let (true, Some(step)) = (each.point.step == partition, each.point.partition_step) {
            steps = Some(extended(steps, step));
        } else if waiters.get(&each.completes?).into_iter().flatten().all(|waiter| *waiter == Some(partition))
        {
            is_loaded_by_others = true;
        } else {
            return None;
        }
    }
    Some(PartitionRange { partition, steps: steps?, is_loaded_by_others })
}
