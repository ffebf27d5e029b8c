//! Works out which threads reach each statement, which of them execute it, and where threads or blocks diverge.
//!
//! ```text
//! parallel thread(t < 128) {          parallel thread(t < 128) {
//!   if t < 64 {                         if t < 64 {
//!     if x[t / 32] > 0 {        =>        if x[t / 32] > 0 {  ; threads 0..64; diverges per group
//!       ..                                  ..
//! ```
//!
//! Conditions on thread indices are evaluated thread by thread. Values are followed through assignments, and once a branch
//! has ended, a value that it assigned varies as its condition does. The walk is repeated until what loops carry from one
//! iteration to the next has stopped growing. The passes after this one get the resulting [`Uniformity`].

mod executors;

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::uniformity::{
    Blocks, Changes, Divergence, Uniformity, Variation, WriteVariation, value_in,
};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Var;
use crate::ir::{
    Branch, Buffer, Collective, ExecInfo, Expr, Id, Jump, Launch, Level, Scalar, Space, Stmt, StmtKind,
    Tables, Threads, Variable,
};
use crate::target::Target;
use crate::transform::Context;

/// Each walk follows a value through one more iteration of a loop. After this many, all the values that a loop carries are
/// taken to vary alike, so that a long chain of assignments does not take a walk for each link.
const MAX_PRECISE_WALKS: usize = 32;

/// What surrounds a statement.
#[derive(Clone, Copy)]
struct Position {
    pub active: Threads,
    /// How the run-time conditions around the statement vary.
    pub control: Variation,
    /// How the run-time conditions between the innermost loop and the statement vary.
    pub control_in_loop: Variation,
    /// The innermost parallel level.
    pub instance: Level,
    /// The threads that the innermost level occupies.
    pub occupied: Threads,
}

impl Position {
    fn under(self, active: Threads, condition: Variation) -> Position {
        Position {
            active,
            control: self.control.join(condition),
            control_in_loop: self.control_in_loop.join(condition),
            ..self
        }
    }
}

/// What is known of a loop from the walks so far.
#[derive(Clone, Default, PartialEq)]
struct Iterations {
    /// Where threads leave it at different times.
    leaving: Variation,
    /// Where threads skip different parts of an iteration.
    skipping: Variation,
    /// Where threads diverge at an `exit` in it.
    exiting: Variation,
    /// The values that reach the next iteration, or the end.
    carried: Changes,
}

/// A loop around the current statement.
struct OpenLoop {
    active: Threads,
    is_counted: bool,
    /// The mark of [`Uniformity`] from before the loop.
    mark: usize,
    /// Where threads have diverged at a `continue` before the current statement.
    skipped: Variation,
    /// The variables whose assignments some threads skip by a `continue`.
    skipped_variables: BTreeSet<Variable>,
    iterations: Iterations,
}

struct Analysis<'a> {
    pub tables: &'a mut Tables,
    pub threads: u32,
    /// The rank of a block, and the number of blocks in a cluster.
    pub cluster: Option<(Var, u32)>,
    /// The target, if it runs the several blocks of this launch's cluster separately.
    pub target_without_clusters: Option<Target>,
    pub uniformity: Uniformity,
    /// Where threads may have diverged at an `exit` so far.
    pub exited: Variation,
    /// Buffers of `=> shared` that exist more than once for one source.
    pub replicated: BTreeSet<Id<Buffer>>,
    /// The results of atomics, each with the threads that have it.
    pub results: BTreeMap<Id<Scalar>, Threads>,
    loops: BTreeMap<Var, Iterations>,
    open_loops: Vec<OpenLoop>,
}

/// Fills in the [`ExecInfo`] of every statement, and refuses what its threads cannot do together.
pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &mut *context.tables;
    let position = Position {
        active: Threads::range(0..launch.threads),
        control: Variation::default(),
        control_in_loop: Variation::default(),
        instance: Level::Block,
        occupied: Threads::range(0..launch.threads),
    };
    let is_separated = launch.has_separate_blocks && launch.cluster.is_some_and(|(_, size)| size > 1);
    let uniformity = Uniformity::new(launch, tables);
    let mut analysis = Analysis {
        tables,
        threads: launch.threads,
        cluster: launch.cluster,
        target_without_clusters: is_separated.then_some(context.options.target),
        uniformity,
        exited: Variation::default(),
        replicated: BTreeSet::new(),
        results: BTreeMap::new(),
        loops: BTreeMap::new(),
        open_loops: Vec::new(),
    };
    for walk in 1.. {
        analysis.body(&mut launch.body, position)?;
        if !std::mem::take(&mut analysis.uniformity.has_grown) {
            break;
        }
        if walk >= MAX_PRECISE_WALKS {
            analysis.join_carried();
        }
        analysis.exited = Variation::default();
        analysis.uniformity.undo(0);
        analysis.uniformity.writes.clear();
    }
    analysis.uniformity.forget_position();
    *context.uniformity = Some(analysis.uniformity);
    Ok(())
}

impl Analysis<'_> {
    fn join_carried(&mut self) {
        for iterations in self.loops.values_mut() {
            let widest = iterations.carried.values().copied().fold(Variation::default(), Variation::join);
            for variation in iterations.carried.values_mut() {
                *variation = widest;
            }
        }
        self.uniformity.join_shared();
    }

    fn body(&mut self, body: &mut Vec<Stmt>, position: Position) -> Result<()> {
        if position.active.is_empty() {
            body.clear();
        }
        for stmt in body {
            let position = Position { control: position.control.join(self.exited), ..position };
            stmt.exec = ExecInfo::new(position.active, position.control.possible.level(position.active));
            stmt.exec.is_common_to_cluster = position.control.blocks <= Blocks::Cluster;
            self.assign_executors(stmt, position)?;
            self.note_values(stmt, position);
            self.descend(stmt, position)?;
        }
        Ok(())
    }

    /// How what `stmt` writes or prints varies.
    pub fn variation_of_value(&self, stmt: &Stmt) -> Variation {
        let values =
            stmt.exprs().into_iter().map(|expr| self.uniformity.variation_of_expr(expr, self.tables));
        let sources =
            stmt.reads().into_iter().map(|view| self.uniformity.variation_of_contents(view, self.tables));
        values.chain(sources).fold(Variation::default(), Variation::join)
    }

    /// Records the values that `stmt` gives to variables and buffers.
    fn note_values(&mut self, stmt: &Stmt, position: Position) {
        for open_loop in
            self.open_loops.iter_mut().filter(|open_loop| open_loop.skipped != Variation::default())
        {
            if let Some(variable) = stmt.target() {
                open_loop.skipped_variables.insert(variable);
            }
        }
        match &stmt.kind {
            StmtKind::Let(var, _) => {
                self.uniformity.set(Variable::Index(*var), self.variation_of_value(stmt))
            }
            StmtKind::Declare(id, _) | StmtKind::Assign(id, _) => {
                self.uniformity.set(Variable::Scalar(*id), self.variation_of_value(stmt))
            }
            StmtKind::DeclareLocal(id) => self.uniformity.set(Variable::Buffer(*id), Variation::default()),
            StmtKind::Raw(raw) => {
                // C++ may take a scalar by reference, and may put anything in it.
                let scalars = raw.scalars().filter(|id| self.tables.scalars[*id].is_mutable);
                let buffers = stmt.raw_writes().map(|view| view.buffer);
                let locals = buffers.filter(|id| self.tables.buffers[*id].space == Space::Local);
                for variable in
                    scalars.chain(raw.result).map(Variable::Scalar).chain(locals.map(Variable::Buffer))
                {
                    self.uniformity.set(variable, Variation::unknown());
                }
                for view in stmt.raw_writes() {
                    if self.tables.buffers[view.buffer].space == Space::Shared {
                        self.uniformity.widen_shared(view.buffer, Blocks::Unknown);
                    }
                }
            }
            StmtKind::Collective { result, op, level, operands } => {
                let varies_by_thread = Variation::proved(Divergence::everywhere());
                let within = match op {
                    Collective::Reduce(_) | Collective::Ballot => Variation::default(),
                    Collective::Shuffle => self.uniformity.variation_of_expr(&operands[1], self.tables),
                    Collective::Scan | Collective::ShuffleXor => varies_by_thread,
                };
                let blocks = self.variation_of_value(stmt).blocks;
                let between = Variation { blocks, ..Variation::proved(Divergence::every(level.threads())) };
                self.uniformity.set(Variable::Scalar(*result), between.join(within));
            }
            StmtKind::TakeNumber(result, tile) => {
                let (level, _) = self.tables.accumulators[*tile].holders();
                let between = if level == Level::Block {
                    Divergence::default()
                } else {
                    Divergence::every(level.threads())
                };
                self.uniformity.set(
                    Variable::Scalar(*result),
                    Variation { blocks: Blocks::None, ..Variation::possible(between) },
                );
            }
            StmtKind::Atomic { old, element, .. } => {
                let result = if stmt.only_reads_atomically() {
                    self.uniformity.variation_of_contents(element, self.tables)
                } else {
                    Variation {
                        blocks: Blocks::None,
                        ..Variation::proved(Divergence::every(position.instance.threads()))
                    }
                };
                self.uniformity.set(Variable::Scalar(*old), result.join(Variation::unknown()));
            }
            _ => {}
        }
        if let Some(buffer) = stmt.written_buffer() {
            self.note_write(stmt, buffer, position);
        }
    }

    fn note_write(&mut self, stmt: &Stmt, id: Id<Buffer>, position: Position) {
        let value = self.variation_of_value(stmt);
        let place = stmt.write().map(|view| self.uniformity.variation_of_place(view, self.tables));
        if let Some(place) = place {
            self.uniformity.writes.push(WriteVariation { place, value });
        }
        let written = value.join(place.unwrap_or_default());
        let buffer = &self.tables.buffers[id];
        let is_replaced = buffer.slots == 1
            && stmt.write().is_none_or(|view| {
                view.shape() == buffer.shape && view.coordinates().all(|start| start.is(0))
            });
        match (buffer.space, &stmt.kind) {
            (Space::Local, _) if is_replaced => self.uniformity.set(Variable::Buffer(id), written),
            (Space::Local, _) => self.uniformity.widen(Variable::Buffer(id), written),
            (Space::Shared, StmtKind::TmaLoad { multicast: Some(sets), .. })
                if self.cluster.is_some_and(|(_, size)| size == sets.blocks) =>
            {
                self.uniformity.widen_shared(id, written.blocks.min(Blocks::Cluster))
            }
            (Space::Shared, StmtKind::MmaStore(..) | StmtKind::StoreTile(_)) => {
                self.uniformity.widen_shared(id, Blocks::None)
            }
            (Space::Shared, _) => self.uniformity.widen_shared(id, written.join(position.control).blocks),
            (Space::Global, _) => {}
        }
    }

    fn descend(&mut self, stmt: &mut Stmt, position: Position) -> Result<()> {
        match &mut stmt.kind {
            StmtKind::Block(body) => self.body(body, position),
            StmtKind::Jump(jump) => {
                self.jump(*jump, position);
                Ok(())
            }
            StmtKind::Loop { .. } => self.walk_loop(stmt, position),
            StmtKind::If { .. } => self.branch(stmt, position),
            StmtKind::Parallel { level, threads, body, .. } => {
                let active = position.active & Threads::range(0..*threads);
                stmt.exec.executing = active;
                let occupied = Threads::range(0..*threads);
                let changes = self.arm(body, Position { active, instance: *level, occupied, ..position })?;
                self.merge(
                    [changes, Changes::new()],
                    variation_between(active, position.active),
                    active == position.active,
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Walks `body` and returns its changes, which it leaves undone.
    fn arm(&mut self, body: &mut Vec<Stmt>, position: Position) -> Result<Changes> {
        let mark = self.uniformity.mark();
        self.body(body, position)?;
        let changes = self.uniformity.changes_since(mark);
        self.uniformity.undo(mark);
        Ok(changes)
    }

    /// Applies the changes of two arms, between which `choice` decides, unless the first is sure to run.
    fn merge(&mut self, [first, second]: [Changes; 2], choice: Variation, is_first_sure: bool) {
        let changed: BTreeSet<Variable> = first.keys().chain(second.keys()).copied().collect();
        for variable in changed {
            let after = |arm: &Changes| -> Variation {
                arm.get(&variable).copied().unwrap_or_else(|| self.uniformity.get(variable))
            };
            let variation =
                if is_first_sure { after(&first) } else { after(&first).join(after(&second)).join(choice) };
            self.uniformity.set(variable, variation);
        }
    }

    fn branch(&mut self, stmt: &mut Stmt, position: Position) -> Result<()> {
        let StmtKind::If { test, kind, then, otherwise } = &mut stmt.kind else { return Ok(()) };
        let (passing, unknown) = self.split(test, position.active);
        let condition = unknown.unwrap_or_default();
        stmt.exec.parting = condition.possible.level(passing);
        if *kind == Branch::InThreadsAsync && passing == position.active && stmt.exec.parting != Level::Block
        {
            return Err(Diagnostic::new(
                stmt.span,
                "the threads of an `inthreads.async` must be known at compile time",
            )
            .help("compare the indices of inner levels with constants"));
        }
        let choice = condition.join(variation_between(passing, position.active));
        let failing = match unknown {
            None => position.under(position.active - passing, Variation::default()),
            Some(_) => position.under(position.active, choice),
        };
        if unknown.is_some() && !otherwise.is_empty() {
            stmt.exec.parting = choice.possible.level(position.active);
        }
        let changes = [self.arm(then, position.under(passing, condition))?, self.arm(otherwise, failing)?];
        self.merge(changes, choice, unknown.is_none() && passing == position.active);
        Ok(())
    }

    /// The threads that pass the conjuncts of `test` that are known at compile time, and how any other conjuncts vary.
    fn split(&self, test: &Expr, mut passing: Threads) -> (Threads, Option<Variation>) {
        let mut unknown: Option<Variation> = None;
        for part in test.conjuncts() {
            let verdict = |thread: u32| -> Option<Option<u32>> {
                part.evaluate(&|var| value_in(thread, var, &self.tables.ranges))
                    .map(|value| (value != 0).then_some(thread))
            };
            match passing.iter().map(verdict).collect::<Option<Vec<Option<u32>>>>() {
                Some(verdicts) => passing = verdicts.into_iter().flatten().collect(),
                None => {
                    let variation = self.uniformity.variation_of_expr(part, self.tables);
                    unknown = Some(unknown.unwrap_or_default().join(variation));
                }
            }
        }
        (passing, unknown)
    }

    fn walk_loop(&mut self, stmt: &mut Stmt, position: Position) -> Result<()> {
        let StmtKind::Loop { var, bound, body, .. } = &mut stmt.kind else { return Ok(()) };
        let known = self.loops.get(var).cloned().unwrap_or_default();
        let mut iterations = known.clone();
        if let Some(bound) = bound {
            iterations.leaving =
                known.leaving.join(self.uniformity.variation_of_sym(bound, &self.tables.ranges));
        }
        let control = position.control.join(iterations.leaving).join(known.skipping);
        let assumed = Iterations { leaving: iterations.leaving, ..known };
        let mark = self.uniformity.mark();
        for (variable, variation) in &assumed.carried {
            self.uniformity.widen(*variable, *variation);
        }
        self.exited = self.exited.join(assumed.exiting);
        self.open_loops.push(OpenLoop {
            active: position.active,
            is_counted: bound.is_some(),
            mark,
            skipped: Variation::default(),
            skipped_variables: BTreeSet::new(),
            iterations,
        });
        self.body(body, Position { control, control_in_loop: Variation::default(), ..position })?;
        self.carry();
        let OpenLoop { mut iterations, skipped_variables, .. } =
            self.open_loops.pop().expect("it has just been pushed");
        for variable in skipped_variables {
            if let Some(variation) = iterations.carried.get_mut(&variable) {
                *variation = variation.join(iterations.skipping);
            }
        }
        self.uniformity.undo(mark);
        for (variable, variation) in &iterations.carried {
            self.uniformity.widen(*variable, variation.join(iterations.leaving));
        }
        stmt.exec.parting = iterations.leaving.possible.level(position.active);
        self.uniformity.has_grown |= iterations != assumed;
        self.loops.insert(*var, iterations);
        Ok(())
    }

    /// Notes that the present values reach the next iteration of the innermost loop, or its end.
    fn carry(&mut self) {
        let Some(innermost) = self.open_loops.last_mut() else { return };
        for (variable, variation) in self.uniformity.changes_since(innermost.mark) {
            let carried = innermost.iterations.carried.entry(variable).or_default();
            *carried = carried.join(variation);
        }
    }

    fn jump(&mut self, jump: Jump, position: Position) {
        if jump == Jump::Exit {
            let diverged =
                position.control.join(variation_between(position.active, Threads::range(0..self.threads)));
            // The threads that stay still agree with each other, so it proves nothing about their values.
            let diverged = Variation { proved: Divergence::default(), ..diverged };
            self.exited = self.exited.join(diverged);
            let mut inside = Variation { proved: Divergence::default(), ..position.control_in_loop };
            for open_loop in self.open_loops.iter_mut().rev() {
                open_loop.iterations.exiting = open_loop.iterations.exiting.join(diverged);
                // A counted loop can run to its end with some of its threads idle.
                if !open_loop.is_counted {
                    open_loop.iterations.leaving = open_loop.iterations.leaving.join(inside);
                }
                inside = Variation::default();
            }
            return;
        }
        self.carry();
        let Some(innermost) = self.open_loops.last_mut() else { return };
        let diverged = position.control_in_loop.join(variation_between(position.active, innermost.active));
        let iterations = &mut innermost.iterations;
        if jump == Jump::Break {
            iterations.leaving = iterations.leaving.join(diverged).join(innermost.skipped);
        } else {
            iterations.skipping = iterations.skipping.join(diverged);
            innermost.skipped = innermost.skipped.join(diverged);
        }
    }
}

/// How a value varies if only `some` of `all` the threads are given it.
fn variation_between(some: Threads, all: Threads) -> Variation {
    if some == all { Variation::default() } else { Variation::proved(Divergence::around(some)) }
}
