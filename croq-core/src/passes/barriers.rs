//! Inserts the barriers, proxy fences and store waits that the program's reads and writes need.
//!
//! Each statement is summarised, innermost first, by the accesses exposed at its two ends. Two
//! accesses are ordered in the innermost block of statements that holds both, so a barrier is never
//! placed where only some of its threads come. A loop's body is also ordered against itself.

use super::hazards::{Access, Accesses, Hazards, Need, Passed};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Branch, Crew, Expr, ExprKind, Jump, Launch, Level, Scalar, Space, Stmt, StmtKind, Sync, Tables, Threads,
    flatten, rewrite,
};
use crate::source::Span;
use crate::sym::{Sym, Var};

#[derive(Default)]
struct Summary {
    /// Accesses that earlier statements may conflict with.
    head: Vec<Access>,
    /// Accesses that later statements may conflict with.
    tail: Vec<Access>,
    /// Synchronisations that are sure to run.
    syncs: Vec<Passed>,
    /// It holds a warp-specialised branch, which may not end until a later one has begun.
    has_role: bool,
    /// If a jump can leave it, the accesses exposed at that jump.
    escapes: Option<Vec<Access>>,
}

/// How two accesses stand to each other in the innermost block that holds both.
#[derive(Clone, Copy)]
struct Reach<'a> {
    /// The loop, with its bound, of which they are in different iterations.
    carrier: Option<(Var, &'a Sym)>,
    /// No barrier between them can be wider.
    uniform: Level,
}

struct Placer<'a> {
    hazards: Hazards<'a>,
    /// The loops around the statements in hand.
    loops: Vec<Var>,
    /// The first access that no barrier can order with an earlier one.
    unordered: Option<Span>,
}

pub(super) fn insert(launch: &mut Launch, tables: &mut Tables) -> Result<()> {
    let everyone = Threads::range(0..launch.threads);
    split_stores(&mut launch.body, everyone, &[], tables);
    let mut placer =
        Placer { hazards: Hazards::new(&launch.body, everyone, tables), loops: Vec::new(), unordered: None };
    placer.body(&mut launch.body, None);
    if let Some(span) = placer.unordered {
        return Err(Diagnostic::new(span, "other threads may use these elements just before, so this needs a barrier, but a run-time condition keeps some threads from coming here")
            .help("end the `if` or loop before this statement and repeat it, so that the barrier can stand between the two"));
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
/// `x.at(t) = x.at(63 - t)` does, so that a barrier can stand between them.
fn split_stores(body: &mut Vec<Stmt>, everyone: Threads, loops: &[Var], tables: &mut Tables) {
    for mut stmt in std::mem::take(body) {
        let inner_loops = if let StmtKind::Loop { var, .. } = stmt.kind {
            [loops, &[var]].concat()
        } else {
            loops.to_vec()
        };
        stmt.bodies_mut().into_iter().for_each(|inner| split_stores(inner, everyone, &inner_loops, tables));
        if overwrites_own_reads(&stmt, everyone, loops, tables)
            && let StmtKind::Store(_, value) = &mut stmt.kind
        {
            let id =
                tables.scalars.add(Scalar { name: "value".to_string(), ty: value.ty, is_mutable: false });
            let value = std::mem::replace(value, Expr { kind: ExprKind::Scalar(id), ty: value.ty });
            body.push(stmt.sibling(StmtKind::Declare(id, value)));
        }
        body.push(stmt);
    }
}

fn overwrites_own_reads(store: &Stmt, everyone: Threads, loops: &[Var], tables: &Tables) -> bool {
    let StmtKind::Store(target, _) = &store.kind else { return false };
    // Threads that update one element at once race whatever is done here.
    if store.reads().iter().all(|read| read.buffer != target.buffer || read.syms().eq(target.syms())) {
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

impl Placer<'_> {
    /// Orders the statements of `body`, and if it is a loop's, each iteration with the next.
    fn body(&mut self, body: &mut Vec<Stmt>, of_loop: Option<(Var, &Sym)>) -> Summary {
        self.loops.extend(of_loop.map(|(var, _)| var));
        let mut summaries: Vec<Summary> = body.iter_mut().map(|stmt| self.summarise(stmt)).collect();
        let mut summary = self.order(body, &mut summaries, None);
        if let Some((var, bound)) = of_loop {
            self.loops.pop();
            let length = flatten(body).len();
            if let Some(first) = body.first().filter(|_| !bound.is(1)) {
                let reach = Reach { carrier: Some((var, bound)), uniform: first.crew.uniform };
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
        let active = stmt.crew.active;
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
            StmtKind::If { kind, then, otherwise, .. } => {
                let mut whole = Summary { head, tail, ..Summary::default() };
                for arm in [then, otherwise].into_iter().filter(|arm| !arm.is_empty()) {
                    let mut summary = self.body(arm, None);
                    let threads = arm[0].crew.active;
                    let signals = || -> bool { flatten(arm).iter().any(|stmt| self.hazards.is_signal(stmt)) };
                    if threads != active && (*kind == Branch::InThreadsAsync || signals()) {
                        summary
                            .tail
                            .iter_mut()
                            .for_each(|access| access.role = access.role.or(Some(threads)));
                        summary.has_role = true;
                    }
                    whole.head.extend(summary.head);
                    whole.tail.extend(summary.tail);
                    whole.has_role |= summary.has_role;
                    summary
                        .escapes
                        .into_iter()
                        .for_each(|escapes| whole.escapes.get_or_insert_default().extend(escapes));
                }
                whole
            }
            _ => Summary { head, tail, ..Summary::default() },
        }
    }

    /// What is missing between `pending` and `later` and can be supplied by `crew`, with the first
    /// position that is after all the accesses that need it.
    fn missing(
        &mut self,
        pending: &[(Access, usize)],
        later: &[Access],
        reach: Reach<'_>,
        crew: &Crew,
    ) -> (Vec<Sync>, usize) {
        let (mut missing, mut earliest) = (Vec::new(), 0);
        for (earlier, position) in
            pending.iter().filter(|(earlier, _)| earlier.workers.is_within(crew.active))
        {
            for later in later {
                if self.hazards.is_out_of_reach(earlier, later, &self.loops, reach.carrier, reach.uniform) {
                    self.unordered.get_or_insert(later.span);
                }
                let Need(steps) =
                    self.hazards.need(earlier, later, &self.loops, reach.carrier, reach.uniform);
                if steps
                    .last()
                    .is_some_and(|last| !matches!(last, Sync::Barrier(level) if *level > crew.uniform))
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
            let crew = stmt.crew;
            let reach = outer_reach.unwrap_or(Reach { carrier: None, uniform: crew.uniform });
            let (mut missing, mut earliest) = self.missing(&pending.0, &own.head, reach, &crew);
            let is_entered_once =
                matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Parallel { .. } | StmtKind::If { .. });
            if is_entered_once && missing.iter().any(|sync| matches!(sync, Sync::StoreWait(_))) {
                self.sink(&mut stmt, &pending.0, reach);
                own = self.summarise(&mut stmt);
                (missing, earliest) = self.missing(&pending.0, &own.head, reach, &crew);
            }
            // As late as possible, but not between two roles: the first may wait for the second.
            let place = (earliest..body.len())
                .take_while(|_| !missing.is_empty())
                .find(|&index| summaries[index].has_role)
                .unwrap_or(body.len());
            for (offset, sync) in merged(&missing).into_iter().enumerate() {
                let passed = [(sync, crew.active)];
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
            whole.has_role |= own.has_role;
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
