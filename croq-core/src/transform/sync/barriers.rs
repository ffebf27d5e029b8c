//! Inserts the barriers, proxy fences and store waits that the program's reads and writes need.
//!
//! ```text
//! for i < n {                   for i < n {
//!   s[t] = x[i, t]                barrier block
//!   y[i, t] = s[63 - t]   =>      s[t] = x[i, t]
//! }                               barrier block
//!                                 y[i, t] = s[63 - t]
//!                               }
//! ```
//!
//! Each statement is summarised, innermost first, by the accesses that are exposed at its two ends. Two accesses are
//! ordered in the innermost body that holds both, and the body of a loop is also ordered against itself. Where that puts a
//! barrier in a branch that only some threads take, the pass `predication` brings the others there too.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use super::predication::keep_test;
use crate::analysis::counters::Counters;
use crate::analysis::disjointness::{AccessPair, Region, add_facts};
use crate::analysis::hazards::{Access, Accesses, Hazards, Need, Partition, PassedSync};
use crate::analysis::uniformity::Divergence;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{
    Branch, ExecInfo, Expr, ExprKind, Jump, Launch, Level, Obstacle, Scalar, Space, Stmt, StmtKind, Sync,
    Tables, Threads, View, flatten, rewrite,
};
use crate::transform::Context;

/// A wait for a TMA store sinks into no statement that nests deeper than this, since each level is summarised again.
const MAX_SINK_DEPTH: usize = 10;

/// What a statement looks like to those before and after it.
#[derive(Default)]
struct Summary {
    /// Accesses that earlier statements may conflict with.
    head: Vec<Access>,
    /// Accesses that later statements may conflict with.
    tail: Vec<Access>,
    /// Synchronisations that are sure to run.
    syncs: Vec<PassedSync>,
    /// It holds a partition, which may not end until a later one has begun.
    has_partition: bool,
    /// If a jump can leave it, the accesses exposed at that jump.
    escapes: Option<Vec<Access>>,
}

/// How two accesses stand to each other in the innermost block that holds both.
#[derive(Clone, Copy)]
struct Reach<'a> {
    /// The loop, with its bound, of which they are in different iterations.
    carrier: Option<(Var, &'a Sym)>,
    /// The widest barrier that can stand between them.
    attainable: Level,
    attainable_without_vote: Level,
    obstacle: Option<Obstacle>,
}

impl<'a> Reach<'a> {
    fn new(carrier: Option<(Var, &'a Sym)>, exec: &ExecInfo) -> Reach<'a> {
        Reach {
            carrier,
            attainable: exec.attainable,
            attainable_without_vote: exec.attainable_without_vote,
            obstacle: exec.obstacle,
        }
    }
}

struct Placer<'a> {
    hazards: Hazards<'a>,
    /// The loops around the current statement.
    loops: Vec<Var>,
    /// The first access that no barrier can order with an earlier one.
    unordered: Option<(Span, Obstacle)>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if context.options.omits_barriers {
        return Ok(());
    }
    let tables = &mut *context.tables;
    let everyone = Threads::range(0..launch.threads);
    split_stores(&mut launch.body, &[], tables);
    let counters = Counters::new(&launch.body, &mut tables.ranges);
    let hazards = Hazards::new(&launch.body, everyone, counters, context.cpp, tables);
    let mut placer = Placer { hazards, loops: Vec::new(), unordered: None };
    placer.body(&mut launch.body, None);
    if let Some((span, obstacle)) = placer.unordered {
        let (reason, help) = match obstacle {
            Obstacle::Wait => (
                "the threads in this branch wait for the others, which therefore cannot come here",
                "end the `if` before this statement and repeat it, so that the barrier can stand between the two",
            ),
            _ => (
                "the loop around it waits for signals, and is longer in some threads than in others",
                "give the loop the same bound in all threads, and skip the extra trips with an `if` inside it",
            ),
        };
        let message = format!(
            "other threads may use these elements just before, so this needs a barrier, but {reason}"
        );
        return Err(Diagnostic::new(span, message).help(help));
    }
    // A block's shared memory is gone once it exits.
    if flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::TmaStore { .. })) {
        let wait = |beside: &Stmt| -> Stmt { beside.sibling(StmtKind::Sync(Sync::StoreWait(Space::Shared))) };
        launch.body.push(wait(&launch.body[0]));
        rewrite(&mut launch.body, &mut |stmt| match stmt.kind {
            StmtKind::Jump(Jump::Exit) => vec![wait(&stmt), stmt],
            _ => vec![stmt],
        });
    }
    Ok(())
}

/// Makes two statements of a store that overwrites what other threads read in it, as
/// `x.at(t) = x.at(63 - t)` does, so that a barrier can stand between them. It also lets the test of a
/// branch be repeated, so that one can stand between its arms.
fn split_stores(body: &mut Vec<Stmt>, loops: &[Var], tables: &mut Tables) {
    for mut stmt in std::mem::take(body) {
        let inner_loops = if let StmtKind::Loop { var, .. } = stmt.kind {
            [loops, &[var]].concat()
        } else {
            loops.to_vec()
        };
        for inner in stmt.bodies_mut() {
            split_stores(inner, &inner_loops, tables);
        }
        let mut values: Vec<&mut Expr> = Vec::new();
        let is_exchange = overwrites_own_reads(&stmt, loops, tables);
        let beside = stmt.sibling(StmtKind::Block(Vec::new()));
        let touches_memory =
            |arm: &&[Stmt]| -> bool { flatten(arm).iter().any(|inner| inner.buffers().next().is_some()) };
        if stmt.bodies().iter().filter(|arm| touches_memory(arm)).count() == 2
            && separation(&stmt) < Level::Block
        {
            body.extend(keep_test(&mut stmt, tables));
        }
        match &mut stmt.kind {
            StmtKind::Store(_, value) if is_exchange => values.push(value),
            StmtKind::Atomic { operands, .. } if is_exchange => values.extend(operands),
            _ => {}
        }
        for value in values {
            let id =
                tables.scalars.alloc(Scalar { name: "value".to_string(), ty: value.ty, is_mutable: false });
            let value = std::mem::replace(value, Expr { kind: ExprKind::Scalar(id), ty: value.ty });
            body.push(beside.sibling(StmtKind::Declare(id, value)));
        }
        body.push(stmt);
    }
}

/// Whether `store` writes an element that another thread reads in the same statement.
fn overwrites_own_reads(store: &Stmt, loops: &[Var], tables: &Tables) -> bool {
    let (StmtKind::Store(target, _) | StmtKind::Atomic { element: target, .. }) = &store.kind else {
        return false;
    };
    let buffer = &tables.buffers[target.buffer];
    if buffer.space == Space::Local || buffer.owner == Some(Level::Thread) {
        return false;
    }
    let is_plain_store = matches!(store.kind, StmtKind::Store(..));
    let region = |view: &View| -> Region { Region::of(view, buffer, &tables.ranges, &[]) };
    store.reads().into_iter().filter(|read| read.buffer == target.buffer).any(|read| {
        // Threads that update one element at once race whatever is done here.
        if is_plain_store && read.syms().eq(target.syms()) {
            return false;
        }
        let pair = AccessPair { regions: [&region(read), &region(target)], ranges: &tables.ranges, loops };
        !pair.is_apart() && pair.scope(store.exec.executing) > Level::Thread
    })
}

/// The widest level whose threads all take the same arm of a branch that has two.
fn separation(branch: &Stmt) -> Level {
    let first = branch.bodies().first().and_then(|arm| arm.first()).map(|first| first.exec.active);
    let active = branch.exec.active;
    let known = first
        .filter(|first| *first != active)
        .map_or(Level::Block, |first| Divergence::around(first).level(active));
    known.min(branch.exec.parting)
}

impl Placer<'_> {
    /// Orders the statements of `body`, and if it is a loop's, each iteration with the next.
    fn body(&mut self, body: &mut Vec<Stmt>, of_loop: Option<(Var, &Sym)>) -> Summary {
        if let Some((var, _)) = of_loop {
            self.loops.push(var);
        }
        let outer_facts = self.hazards.facts.len();
        let mut summaries = Vec::new();
        for stmt in body.iter_mut() {
            summaries.push(self.summarise(stmt));
            if let Some((test, truth)) = stmt.aftermath() {
                self.assume(test, truth);
            }
        }
        self.hazards.facts.truncate(outer_facts);
        let mut summary = self.order(body, &mut summaries, None);
        if let Some((var, bound)) = of_loop {
            self.loops.pop();
            let length = flatten(body).len();
            if let Some(first) = body.first().filter(|_| !bound.is(1)) {
                let reach = Reach::new(Some((var, bound)), &first.exec);
                let carried = summary.tail.iter().chain(summary.escapes.iter().flatten()).cloned().collect();
                self.order(body, &mut summaries, Some((carried, reach)));
            }
            if flatten(body).len() > length {
                self.loops.push(var);
                summary = self.order(body, &mut summaries, None);
                self.loops.pop();
            }
        }
        summary
    }

    fn summarise(&mut self, stmt: &mut Stmt) -> Summary {
        let [head, tail] = self.hazards.ends(stmt);
        let active = stmt.exec.active;
        match &mut stmt.kind {
            StmtKind::Sync(sync) => Summary { head, syncs: vec![(*sync, active)], ..Summary::default() },
            StmtKind::Block(body) | StmtKind::Parallel { body, .. } => self.body(body, None),
            StmtKind::Jump(_) => Summary { escapes: Some(Vec::new()), ..Summary::default() },
            StmtKind::Loop { var, bound, body, .. } => {
                let ranges = &self.hazards.tables.ranges;
                let always_runs = bound.as_ref().is_some_and(|bound| ranges.interval(bound).0 > 0);
                let bound = ranges.expand(bound.as_ref().unwrap_or(&(&ranges.bounds(*var)[1] + 1)));
                let mut summary = self.body(body, Some((*var, &bound)));
                if !always_runs || summary.escapes.is_some() {
                    summary.syncs.clear();
                }
                summary.tail.extend(summary.escapes.take().into_iter().flatten());
                summary
            }
            StmtKind::If { .. } => self.branch(stmt, Summary { head, tail, ..Summary::default() }),
            _ => Summary { head, tail, ..Summary::default() },
        }
    }

    fn assume(&mut self, test: &Expr, truth: bool) {
        add_facts(test, truth, &self.hazards.tables.ranges, &mut self.hazards.facts);
    }

    /// Summarises a branch. `whole` has the accesses of its test.
    fn branch(&mut self, stmt: &mut Stmt, mut whole: Summary) -> Summary {
        let exec = stmt.exec;
        let separation = separation(stmt);
        let StmtKind::If { test, kind, then, otherwise } = &mut stmt.kind else { return whole };
        let mut arms = Vec::new();
        for (arm, truth) in [(then, true), (otherwise, false)].into_iter().filter(|(arm, _)| !arm.is_empty())
        {
            let outer_facts = self.hazards.facts.len();
            self.assume(test, truth);
            let mut summary = self.body(arm, None);
            self.hazards.facts.truncate(outer_facts);
            let threads = arm[0].exec.active;
            let partition = match kind {
                Branch::InThreadsAsync if threads != exec.active => Some(Partition::Async(threads)),
                _ if exec.awaits_others => {
                    Some(Partition::Awaiting { threads, is_guarded: exec.parting < Level::Block })
                }
                _ => None,
            };
            for access in &mut summary.tail {
                access.partition = access.partition.or(partition);
            }
            for access in &mut summary.head {
                access.is_in_role |= matches!(partition, Some(Partition::Async(_)));
            }
            summary.has_partition |= partition.is_some();
            // Not all threads run the synchronisations of an arm.
            summary.syncs.clear();
            arms.push(summary);
        }
        if let [first, second] = &arms[..]
            && separation < exec.attainable
            && !exec.awaits_others
            && self.needs_barrier_between(first, second, separation..=exec.attainable)
        {
            return self.split_arms(stmt, arms);
        }
        for summary in arms {
            whole.head.extend(summary.head);
            whole.tail.extend(summary.tail);
            whole.has_partition |= summary.has_partition;
            if let Some(escapes) = summary.escapes {
                whole.escapes.get_or_insert_default().extend(escapes);
            }
        }
        whole
    }

    /// Whether the arms of a branch need a barrier that is wider than the first of `levels`, up to the last.
    fn needs_barrier_between(
        &self,
        first: &Summary,
        second: &Summary,
        levels: RangeInclusive<Level>,
    ) -> bool {
        let is_wide =
            |sync: &Sync| -> bool { matches!(sync, Sync::Barrier(level) if level > levels.start()) };
        let mut earlier = Accesses::default();
        earlier.extend(first.tail.iter().chain(first.escapes.iter().flatten()).cloned());
        second.head.iter().any(|later| {
            earlier.to(later.buffer).iter().any(|(earlier, _)| {
                self.hazards.need(earlier, later, &self.loops, None, *levels.end()).steps.iter().any(is_wide)
            })
        })
    }

    /// Makes a branch of each arm of `stmt`, and orders the second after the first.
    fn split_arms(&mut self, stmt: &mut Stmt, mut arms: Vec<Summary>) -> Summary {
        let StmtKind::If { test, kind, then, otherwise } =
            std::mem::replace(&mut stmt.kind, StmtKind::Block(Vec::new()))
        else {
            unreachable!("it is a branch")
        };
        let branch = |test: Expr, then: Vec<Stmt>| -> Stmt {
            stmt.sibling(StmtKind::If { test, kind, then, otherwise: Vec::new() })
        };
        let may_exit = flatten(&then).iter().any(|inner| matches!(inner.kind, StmtKind::Jump(Jump::Exit)));
        let mut body = vec![branch(test.clone(), then), branch(test.negated(), otherwise)];
        if may_exit {
            body[1].exec.uniform = Level::Thread;
        }
        let summary = self.order(&mut body, &mut arms, None);
        stmt.kind = StmtKind::Block(body);
        summary
    }

    /// The synchronisations that are missing between `pending` and `later`, of those that the threads of `exec` can supply.
    /// It also returns the first position that is after all the accesses that need them.
    fn missing(
        &mut self,
        pending: &Accesses,
        later: &[Access],
        reach: Reach<'_>,
        exec: &ExecInfo,
    ) -> (Need, usize) {
        let mut missing = Need::default();
        let mut earliest = 0;
        for later in later {
            for (earlier, position) in pending.to(later.buffer) {
                if !earlier.executing.is_within(exec.active) {
                    continue;
                }
                if let Some(obstacle) = reach.obstacle
                    && self.hazards.is_out_of_reach(
                        [earlier, later],
                        &self.loops,
                        reach.carrier,
                        (obstacle, reach.attainable),
                    )
                {
                    self.unordered.get_or_insert((later.span, obstacle));
                }
                let is_vote_spared = reach.attainable_without_vote < reach.attainable
                    && self.hazards.is_left_to_the_program([earlier, later]);
                let widest = if is_vote_spared { reach.attainable_without_vote } else { reach.attainable };
                let Need { steps, done } =
                    self.hazards.need(earlier, later, &self.loops, reach.carrier, widest);
                if steps
                    .last()
                    .is_some_and(|last| !matches!(last, Sync::Barrier(level) if *level > exec.attainable))
                {
                    earliest = earliest.max(*position);
                    missing.steps.extend(steps);
                    missing.done.extend(done);
                }
            }
        }
        (missing, earliest)
    }

    /// Orders the inside of `stmt`, whose first accesses are `head`, against `pending`, as far as its own threads can. A TMA
    /// store then overlaps with everything before the access that has to wait for it.
    fn sink(&mut self, stmt: &mut Stmt, head: &[Access], pending: &Accesses, reach: Reach<'_>) {
        let buffers: BTreeSet<_> = head.iter().map(|access| access.buffer).collect();
        let incoming: Vec<Access> = buffers
            .into_iter()
            .flat_map(|buffer| pending.to(buffer))
            .map(|(access, _)| access.clone())
            .collect();
        for body in stmt.bodies_mut().into_iter().filter(|body| !body.is_empty()) {
            let mut summaries: Vec<Summary> = body.iter_mut().map(|stmt| self.summarise(stmt)).collect();
            self.order(body, &mut summaries, Some((incoming.clone(), reach)));
        }
    }

    /// Inserts what is missing between the statements of `body`. Given accesses from before it, it instead inserts what is
    /// missing between those and the statements.
    fn order(
        &mut self,
        body: &mut Vec<Stmt>,
        summaries: &mut Vec<Summary>,
        incoming: Option<(Vec<Access>, Reach<'_>)>,
    ) -> Summary {
        let (incoming, outer_reach) = incoming.unzip();
        let mut pending = Accesses::default();
        pending.extend(incoming.into_iter().flatten());
        let mut whole = Summary::default();
        let mut head = Accesses::default();
        let mut escaping: Option<Accesses> = None;
        // No statement from this position on holds a partition.
        let mut partitions_end = 0;
        for (mut stmt, mut summary) in std::mem::take(body).into_iter().zip(std::mem::take(summaries)) {
            let exec = stmt.exec;
            let reach = outer_reach.unwrap_or(Reach::new(None, &exec));
            let (mut missing, mut earliest) = self.missing(&pending, &summary.head, reach, &exec);
            let is_entered_once =
                matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. } | StmtKind::If { .. });
            if is_entered_once
                && missing.steps.iter().any(|sync| matches!(sync, Sync::StoreWait(_)))
                && depth(&stmt) <= MAX_SINK_DEPTH
            {
                self.sink(&mut stmt, &summary.head, &pending, reach);
                summary = self.summarise(&mut stmt);
                (missing, earliest) = self.missing(&pending, &summary.head, reach, &exec);
            }
            let before_partition = match missing.steps.is_empty() {
                true => None,
                false => earlier_place(body, summaries, earliest..partitions_end, (&exec, &summary)),
            };
            let place = before_partition.unwrap_or(body.len());
            if before_partition.is_some() {
                // What has happened already may have done so after that place.
                missing.steps.append(&mut missing.done);
            }
            for (offset, sync) in merged(&missing.steps).into_iter().enumerate() {
                let passed = (sync, exec.active);
                body.insert(place + offset, stmt.sibling(StmtKind::Sync(sync)));
                summaries.insert(place + offset, Summary { syncs: vec![passed], ..Summary::default() });
                if before_partition.is_some() {
                    pending.insert_sync(passed, place);
                    partitions_end += 1;
                } else {
                    pending.pass(&[passed], &self.hazards);
                }
                whole.syncs.push(passed);
            }
            for mut access in summary.head.iter().cloned() {
                access.pass_earlier(&whole.syncs);
                if !self.hazards.is_settled(&access) {
                    head.push(access, 0);
                }
            }
            if let Some(escapes) = &summary.escapes {
                escaping.get_or_insert_default().extend(pending.iter().chain(escapes).cloned());
            }
            pending.pass(&summary.syncs, &self.hazards);
            body.push(stmt);
            if outer_reach.is_none() {
                for access in &summary.tail {
                    pending.push(access.clone(), body.len());
                }
            }
            whole.syncs.extend(&summary.syncs);
            if summary.has_partition {
                whole.has_partition = true;
                partitions_end = body.len();
            }
            summaries.push(summary);
        }
        let escapes = escaping.map(|accesses| accesses.iter().cloned().collect());
        Summary {
            head: head.iter().cloned().collect(),
            tail: pending.iter().cloned().collect(),
            escapes,
            ..whole
        }
    }
}

/// Where to put what the `next` statement needs, if not at the end of `body`. Any partitions that it may go before are
/// at `positions`.
///
/// A partition may wait for a later one, so the best place is before all of them. Where the access to be ordered is in
/// the first of them itself, it is after all of them.
fn earlier_place(
    body: &[Stmt],
    summaries: &[Summary],
    positions: Range<usize>,
    next: (&ExecInfo, &Summary),
) -> Option<usize> {
    let (exec, summary) = next;
    let mut partitions = positions.filter(|&index| summaries[index].has_partition).peekable();
    let first = *partitions.peek()?;
    let follows_partition = first > 0 && summaries[first - 1].has_partition;
    if follows_partition && !summary.has_partition && !exec.is_inside_handshake {
        return None;
    }
    let is_free = |index: &usize| -> bool { !body[*index].exec.is_inside_handshake };
    partitions.find(is_free).or(exec.is_inside_handshake.then_some(first))
}

/// How many levels of statements are inside `stmt`.
fn depth(stmt: &Stmt) -> usize {
    stmt.bodies().into_iter().flatten().map(|inner| depth(inner) + 1).max().unwrap_or(0)
}

/// The fewest steps that meet all of `missing`: waits, then fences, then one barrier.
fn merged(missing: &[Sync]) -> Vec<Sync> {
    let first_of = |choices: &[Sync]| -> Option<Sync> {
        choices.iter().copied().find(|choice| missing.contains(choice))
    };
    let barrier = missing
        .iter()
        .filter_map(|sync| if let Sync::Barrier(level) = sync { Some(*level) } else { None })
        .max();
    let steps = [
        first_of(&[Sync::StoreWait(Space::Global), Sync::StoreWait(Space::Shared)]),
        first_of(&[Sync::ProxyFence(Space::Global)]),
        first_of(&[Sync::ProxyFence(Space::Shared)]),
        barrier.map(Sync::Barrier),
    ];
    steps.into_iter().flatten().collect()
}
