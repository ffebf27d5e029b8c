//! Inserts the barriers, proxy fences and store waits that the program's reads and writes need.
//!
//! Each statement is summarised, innermost first, by the accesses exposed at its two ends. Two
//! accesses are ordered in the innermost block of statements that holds both, and a loop's body is
//! also ordered against itself. Where that puts a barrier in a branch that only some of its threads take,
//! `predication` brings the others there too.

use std::ops::RangeInclusive;

use super::predication::keep_test;
use crate::analysis::disjointness::add_facts;
use crate::analysis::hazards::{Access, Accesses, Hazards, Need, Partition, Passed};
use crate::analysis::uniformity::Divergence;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{
    Branch, ExecInfo, Expr, ExprKind, Jump, Launch, Level, Obstacle, Scalar, Space, Stmt, StmtKind, Sync,
    Tables, Threads, flatten, rewrite,
};
use crate::transform::Context;

#[derive(Default)]
struct Summary {
    /// Accesses that earlier statements may conflict with.
    head: Vec<Access>,
    /// Accesses that later statements may conflict with.
    tail: Vec<Access>,
    /// Synchronisations that are sure to run.
    syncs: Vec<Passed>,
    /// It holds a warp-specialised branch, which may not end until a later one has begun.
    has_partition: bool,
    /// If a jump can leave it, the accesses exposed at that jump.
    escapes: Option<Vec<Access>>,
}

/// How two accesses stand to each other in the innermost block that holds both.
#[derive(Clone, Copy)]
struct Reach<'a> {
    /// The loop, with its bound, of which they are in different iterations.
    carrier: Option<(Var, &'a Sym)>,
    /// No barrier between them can be wider.
    attainable: Level,
    obstacle: Option<Obstacle>,
}

impl<'a> Reach<'a> {
    fn new(carrier: Option<(Var, &'a Sym)>, exec: &ExecInfo) -> Reach<'a> {
        Reach { carrier, attainable: exec.attainable, obstacle: exec.obstacle }
    }
}

struct Placer<'a> {
    hazards: Hazards<'a>,
    /// The loops around the statements in hand.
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
    split_stores(&mut launch.body, everyone, &[], tables);
    let mut placer =
        Placer { hazards: Hazards::new(&launch.body, everyone, tables), loops: Vec::new(), unordered: None };
    placer.body(&mut launch.body, None);
    if let Some((span, obstacle)) = placer.unordered {
        let (reason, help) = match obstacle {
            Obstacle::Wait => (
                "the threads in this branch wait for the others, which therefore cannot come here",
                "end the `if` before this statement and repeat it, so that the barrier can stand between the two",
            ),
            _ => (
                "threads make different numbers of trips through the loop around it",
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
        rewrite(&mut launch.body, &mut |stmt| {
            matches!(stmt.kind, StmtKind::Jump(Jump::Exit))
                .then(|| wait(&stmt))
                .into_iter()
                .chain([stmt])
                .collect()
        });
    }
    Ok(())
}

/// Makes two statements of a store that overwrites what other threads read in it, as
/// `x.at(t) = x.at(63 - t)` does, so that a barrier can stand between them. It also lets the test of a
/// branch be repeated, so that one can stand between its arms.
fn split_stores(body: &mut Vec<Stmt>, everyone: Threads, loops: &[Var], tables: &mut Tables) {
    for mut stmt in std::mem::take(body) {
        let inner_loops = if let StmtKind::Loop { var, .. } = stmt.kind {
            [loops, &[var]].concat()
        } else {
            loops.to_vec()
        };
        stmt.bodies_mut().into_iter().for_each(|inner| split_stores(inner, everyone, &inner_loops, tables));
        let mut values: Vec<&mut Expr> = Vec::new();
        let (is_exchange, beside) =
            (overwrites_own_reads(&stmt, everyone, loops, tables), stmt.sibling(StmtKind::Block(Vec::new())));
        let touches_memory =
            |arm: &&[Stmt]| -> bool { flatten(arm).iter().any(|own| own.buffers().next().is_some()) };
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
                tables.scalars.add(Scalar { name: "value".to_string(), ty: value.ty, is_mutable: false });
            let value = std::mem::replace(value, Expr { kind: ExprKind::Scalar(id), ty: value.ty });
            body.push(beside.sibling(StmtKind::Declare(id, value)));
        }
        body.push(stmt);
    }
}

fn overwrites_own_reads(store: &Stmt, everyone: Threads, loops: &[Var], tables: &Tables) -> bool {
    let (StmtKind::Store(target, _) | StmtKind::Atomic { element: target, .. }) = &store.kind else {
        return false;
    };
    let is_update = matches!(store.kind, StmtKind::Store(..));
    // Threads that update one element at once race whatever is done here.
    if store
        .reads()
        .iter()
        .all(|read| read.buffer != target.buffer || (is_update && read.syms().eq(target.syms())))
    {
        return false;
    }
    let hazards = Hazards::new(std::slice::from_ref(store), everyone, tables);
    hazards.write(store).is_some_and(|write| {
        hazards
            .reads(store)
            .iter()
            .any(|read| !hazards.need(read, &write, loops, None, Level::Block).0.is_empty())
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
        self.loops.extend(of_loop.map(|(var, _)| var));
        let (outer_facts, mut summaries) = (self.hazards.facts.len(), Vec::new());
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
                self.order(
                    body,
                    &mut summaries,
                    Some((
                        summary.tail.iter().chain(summary.escapes.iter().flatten()).cloned().collect(),
                        reach,
                    )),
                );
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
            StmtKind::Sync(sync) => Summary { syncs: vec![(*sync, active)], ..Summary::default() },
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

    /// `whole` has the accesses of its test.
    fn branch(&mut self, stmt: &mut Stmt, mut whole: Summary) -> Summary {
        let (exec, separation) = (stmt.exec, separation(stmt));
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
            summary.tail.iter_mut().for_each(|access| access.partition = access.partition.or(partition));
            summary.has_partition |= partition.is_some();
            // Not all threads run them.
            summary.syncs.clear();
            arms.push(summary);
        }
        if let [first, second] = &arms[..]
            && separation < exec.attainable
            && !exec.awaits_others
            && self.must_meet_between(first, second, separation..=exec.attainable)
        {
            return self.arms_in_turn(stmt, arms);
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
    fn must_meet_between(&self, first: &Summary, second: &Summary, levels: RangeInclusive<Level>) -> bool {
        let is_wide =
            |sync: &Sync| -> bool { matches!(sync, Sync::Barrier(level) if level > levels.start()) };
        let mut earlier = first.tail.iter().chain(first.escapes.iter().flatten());
        earlier.any(|earlier| {
            let mut needs = second
                .head
                .iter()
                .map(|later| self.hazards.need(earlier, later, &self.loops, None, *levels.end()));
            needs.any(|need| need.0.iter().any(is_wide))
        })
    }

    /// Makes a branch of each arm of `stmt`, and orders the second after the first.
    fn arms_in_turn(&mut self, stmt: &mut Stmt, mut arms: Vec<Summary>) -> Summary {
        let StmtKind::If { test, kind, then, otherwise } =
            std::mem::replace(&mut stmt.kind, StmtKind::Block(Vec::new()))
        else {
            unreachable!("it is a branch")
        };
        let branch = |test: Expr, then: Vec<Stmt>| -> Stmt {
            stmt.sibling(StmtKind::If { test, kind, then, otherwise: Vec::new() })
        };
        let may_yield = flatten(&then).iter().any(|own| matches!(own.kind, StmtKind::Jump(Jump::Exit)));
        let mut body = vec![branch(test.clone(), then), branch(test.negated(), otherwise)];
        if may_yield {
            body[1].exec.uniform = Level::Thread;
        }
        let summary = self.order(&mut body, &mut arms, None);
        stmt.kind = StmtKind::Block(body);
        summary
    }

    /// What is missing between `pending` and `later` and can be supplied by `crew`, with the first
    /// position that is after all the accesses that need it.
    fn missing(
        &mut self,
        pending: &[(Access, usize)],
        later: &[Access],
        reach: Reach<'_>,
        exec: &ExecInfo,
    ) -> (Vec<Sync>, usize) {
        let (mut missing, mut earliest) = (Vec::new(), 0);
        for (earlier, position) in
            pending.iter().filter(|(earlier, _)| earlier.executing.is_within(exec.active))
        {
            for later in later {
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
                let Need(steps) =
                    self.hazards.need(earlier, later, &self.loops, reach.carrier, reach.attainable);
                if steps
                    .last()
                    .is_some_and(|last| !matches!(last, Sync::Barrier(level) if *level > exec.attainable))
                {
                    earliest = earliest.max(*position);
                    missing.extend(steps);
                }
            }
        }
        (missing, earliest)
    }

    /// Orders the inside of `stmt` against `pending`, as far as its own threads can. A TMA store
    /// then overlaps with everything before the access that has to wait for it.
    fn sink(&mut self, stmt: &mut Stmt, pending: &[(Access, usize)], reach: Reach<'_>) {
        for body in stmt.bodies_mut().into_iter().filter(|body| !body.is_empty()) {
            let mut summaries: Vec<Summary> = body.iter_mut().map(|stmt| self.summarise(stmt)).collect();
            self.order(
                body,
                &mut summaries,
                Some((pending.iter().map(|(access, _)| access.clone()).collect(), reach)),
            );
        }
    }

    /// Inserts what is missing between the statements of `body`, or, given accesses from before it,
    /// between those and them.
    fn order(
        &mut self,
        body: &mut Vec<Stmt>,
        summaries: &mut Vec<Summary>,
        incoming: Option<(Vec<Access>, Reach<'_>)>,
    ) -> Summary {
        let (incoming, outer_reach) = incoming.unzip();
        // Each with the first position that is after it.
        let mut pending = Accesses::<usize>::default();
        pending.extend(incoming.into_iter().flatten());
        let (mut whole, mut head, mut escaping) =
            (Summary::default(), Accesses::<()>::default(), None::<Accesses>);
        for (mut stmt, mut own) in std::mem::take(body).into_iter().zip(std::mem::take(summaries)) {
            let exec = stmt.exec;
            let reach = outer_reach.unwrap_or(Reach::new(None, &exec));
            let (mut missing, mut earliest) = self.missing(&pending.0, &own.head, reach, &exec);
            let is_entered_once =
                matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. } | StmtKind::If { .. });
            if is_entered_once && missing.iter().any(|sync| matches!(sync, Sync::StoreWait(_))) {
                self.sink(&mut stmt, &pending.0, reach);
                own = self.summarise(&mut stmt);
                (missing, earliest) = self.missing(&pending.0, &own.head, reach, &exec);
            }
            // As late as possible, but not between two roles: the first may wait for the second.
            let place = (earliest..body.len())
                .take_while(|_| !missing.is_empty())
                .find(|&index| summaries[index].has_partition)
                .unwrap_or(body.len());
            for (offset, sync) in merged(&missing).into_iter().enumerate() {
                let passed = [(sync, exec.active)];
                body.insert(place + offset, stmt.sibling(StmtKind::Sync(sync)));
                summaries.insert(place + offset, Summary { syncs: passed.to_vec(), ..Summary::default() });
                for (access, position) in &mut pending.0 {
                    if *position <= place { access.pass(&passed) } else { *position += 1 }
                }
                whole.syncs.extend(passed);
            }
            for mut access in own.head.iter().cloned() {
                access.pass_earlier(&whole.syncs);
                head.extend(Some(access).filter(|access| !self.hazards.is_settled(access)));
            }
            if let Some(escapes) = &own.escapes {
                escaping.get_or_insert_default().extend(pending.iter().chain(escapes).cloned());
            }
            pending.0.iter_mut().for_each(|(access, _)| access.pass(&own.syncs));
            pending.0.retain(|(access, _)| !self.hazards.is_settled(access));
            body.push(stmt);
            own.tail
                .iter()
                .filter(|_| outer_reach.is_none())
                .for_each(|access| pending.push(access.clone(), body.len()));
            whole.syncs.extend(&own.syncs);
            whole.has_partition |= own.has_partition;
            summaries.push(own);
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
