//! Decides who runs each statement.
//!
//! Conditions on thread indices are evaluated here, thread by thread, so every statement knows the
//! exact set that can reach it. A copy is shared by the widest team that agrees on its operands,
//! and a store between two levels is done by one thread for each instance of the outer one.

use std::collections::{BTreeMap, BTreeSet};

use super::variance::{Cuts, Variance, value_in};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Branch, Buffer, Crew, Expr, ExprKind, Id, Jump, Launch, Level, RawPart, Scalar, Space, Stmt, StmtKind,
    Sync, Tables, Threads,
};

#[derive(Clone, Copy)]
struct Context {
    active: Threads,
    /// Where the active threads may part ways, by conditions that are not known now.
    control: Cuts,
    /// The innermost parallel level.
    instance: Level,
}

struct Crews<'a> {
    tables: &'a mut Tables,
    threads: u32,
    variance: Variance,
    /// Where threads may have parted ways at a `break` or `continue` of the loop in hand.
    jumped: Cuts,
    /// The same for a `yield` anywhere so far.
    exited: Cuts,
    /// Buffers of `=> shared` that exist more than once for one source.
    replicated: BTreeSet<Id<Buffer>>,
    /// The results of atomics, each with the threads that have it.
    results: BTreeMap<Id<Scalar>, Threads>,
}

pub(super) fn assign(launch: &mut Launch, tables: &mut Tables) -> Result<()> {
    let context = Context {
        active: Threads::range(0..launch.threads),
        control: Cuts::default(),
        instance: Level::Block,
    };
    let mut crews = Crews {
        tables,
        threads: launch.threads,
        variance: Variance::default(),
        jumped: Cuts::default(),
        exited: Cuts::default(),
        replicated: BTreeSet::new(),
        results: BTreeMap::new(),
    };
    // An assignment late in a loop can make an earlier read of the scalar vary.
    loop {
        crews.exited = Cuts::default();
        crews.body(&mut launch.body, context)?;
        if !std::mem::take(&mut crews.variance.has_grown) {
            return super::tiles::check(launch, crews.tables, &crews.variance);
        }
    }
}

/// Whether each instance of `level` has the same run of threads, so one formula ranks them all.
fn is_regular(active: Threads, level: Level) -> bool {
    let shape = |group: Threads| -> (u32, u32) { (group.first() % level.threads(), group.count()) };
    let first = active.groups(level).next().map(shape);
    level == Level::Thread
        || active.groups(level).all(|group| group.is_contiguous() && Some(shape(group)) == first)
}

impl Crews<'_> {
    fn body(&mut self, body: &mut Vec<Stmt>, context: Context) -> Result<()> {
        if context.active.is_empty() {
            body.clear();
        }
        for stmt in body {
            let context = Context { control: context.control.join(self.exited), ..context };
            let Context { active, control, .. } = context;
            stmt.crew = Crew { active, uniform: control.level(active), workers: active, team: Level::Thread };
            self.staff(stmt, context)?;
            self.check_results(stmt)?;
            self.descend(stmt, context)?;
        }
        Ok(())
    }

    /// The widest level whose active threads run `stmt` together and with the same operands.
    fn agreement(&self, stmt: &Stmt, context: Context) -> Level {
        let views = stmt.reads().into_iter().chain(stmt.write());
        let cuts =
            views.fold(context.control, |cuts, view| cuts.join(self.variance.of_view(view, self.tables)));
        let slot = stmt.event().map(|event| self.variance.of_sym(&event.slot, &self.tables.ranges));
        cuts.join(slot.unwrap_or_default()).level(context.active)
    }

    /// Sets the workers and the team of a statement that has effects.
    fn staff(&mut self, stmt: &mut Stmt, context: Context) -> Result<()> {
        let active = context.active;
        if stmt.written_buffer().is_some_and(|buffer| self.tables.buffers[buffer].space == Space::Local) {
            return Ok(());
        }
        if matches!(stmt.kind, StmtKind::Store(..) | StmtKind::Atomic { .. })
            && stmt.written_buffer().is_some_and(|id| self.replicated.contains(&id))
        {
            return Err(Diagnostic::new(stmt.span, "threads with the same source have separate copies of this buffer, so they would not see this write")
                .help("declare a `shared` buffer, and copy into a part of that"));
        }
        let reads_local =
            stmt.reads().iter().any(|view| self.tables.buffers[view.buffer].space == Space::Local);
        let (workers, team) = match &stmt.kind {
            StmtKind::Store(..) | StmtKind::Atomic { .. } | StmtKind::Print(..) => {
                (active.leaders(context.instance), Level::Thread)
            }
            StmtKind::Copy { .. } if reads_local => (active.leaders(context.instance), Level::Thread),
            StmtKind::Copy { .. } | StmtKind::Fill(..) => {
                let agreed = self.agreement(stmt, context);
                let regular =
                    Level::ALL.into_iter().rfind(|&level| level <= agreed && is_regular(active, level));
                (active, regular.unwrap_or(Level::Thread))
            }
            StmtKind::TmaLoad { .. } | StmtKind::TmaStore { .. } => {
                let team = self.agreement(stmt, context);
                (active.leaders(team), team)
            }
            StmtKind::Trigger(event) | StmtKind::Wait(event, _) => {
                (active, self.variance.of_sym(&event.slot, &self.tables.ranges).level(active))
            }
            StmtKind::MmaLoad(..) | StmtKind::MmaTake(..) | StmtKind::MmaSync { .. } => {
                self.collective(stmt, Level::Warp, active, context)?
            }
            StmtKind::NamedBarrier { id, threads, .. } => {
                if *threads > self.threads {
                    let message =
                        format!("this barrier waits for {threads} threads, and a block has {}", self.threads);
                    return Err(
                        Diagnostic::new(stmt.span, message).help("count only the threads that come to it")
                    );
                }
                let control = context.control.join(self.variance.of_sym(id, &self.tables.ranges));
                self.collective(stmt, Level::Warp, active, Context { control, ..context })?
            }
            StmtKind::Reduce { .. } => self.collective(stmt, Level::Warp, active, context)?,
            StmtKind::Wgmma { .. } => self.collective(stmt, Level::Warpgroup, active, context)?,
            StmtKind::MmaStore(accumulator, ..) => {
                let holder = self.tables.accumulators[*accumulator]
                    .tile
                    .expect("the checker gave it a shape")
                    .holder();
                let first = active.groups(holder).next().filter(|_| context.instance > holder);
                self.collective(stmt, holder, first.unwrap_or(active), context)?
            }
            StmtKind::Sync(Sync::Barrier(level)) if stmt.crew.uniform < *level => {
                return Err(Diagnostic::new(stmt.span, "some threads may not reach this barrier")
                    .help("move it out of the condition or loop that differs between threads"));
            }
            _ => return Ok(()),
        };
        (stmt.crew.workers, stmt.crew.team) = (workers, team);
        // The buffer and the event that a copy brings with it exist once for each of its teams.
        if let StmtKind::Copy { source, destination, .. } | StmtKind::TmaLoad { source, destination, .. } =
            &stmt.kind
        {
            if self.tables.buffers[destination.buffer].owner.is_some()
                && !self.variance.of_view(source, self.tables).separates(active, team)
            {
                self.replicated.insert(destination.buffer);
            }
            let buffer = &mut self.tables.buffers[destination.buffer];
            let fills_it = destination.shape() == buffer.shape;
            let event = stmt.event().map(|event| &mut self.tables.events[event.event].owner);
            for owner in [fills_it.then_some(&mut buffer.owner), event].into_iter().flatten().flatten() {
                self.variance.has_grown |= team < *owner;
                *owner = team.min(*owner);
            }
        }
        Ok(())
    }

    /// Between levels, one thread does an atomic for the others, and only that thread has its result.
    fn check_results(&mut self, stmt: &Stmt) -> Result<()> {
        let mut is_missing = false;
        stmt.expr().into_iter().for_each(|expr| expr.walk(&mut |part| {
            is_missing |= matches!(&part.kind, ExprKind::Scalar(id) if self.results.get(id).is_some_and(|have| !stmt.crew.workers.is_within(*have)));
        }));
        if is_missing {
            return Err(Diagnostic::new(
                stmt.span,
                "one thread does this atomic for its whole level, so the others do not have its result",
            )
            .help("assign it to an element of a `shared` buffer, and read that"));
        }
        if let StmtKind::Atomic { old, .. } = stmt.kind {
            self.results.insert(old, stmt.crew.workers);
        }
        Ok(())
    }

    /// An MMA statement, which all the threads of a warp or warpgroup execute as one.
    fn collective(
        &self,
        stmt: &Stmt,
        holder: Level,
        workers: Threads,
        context: Context,
    ) -> Result<(Threads, Level)> {
        if workers.is_whole(holder) && self.agreement(stmt, context) >= holder {
            return Ok((workers, holder));
        }
        Err(Diagnostic::new(
            stmt.span,
            format!(
                "all {} threads of a `{}` must run this together, on the same tiles",
                holder.threads(),
                holder.name()
            ),
        )
        .help("neither its operands nor the conditions around it may depend on a `thread` index"))
    }

    fn descend(&mut self, stmt: &mut Stmt, context: Context) -> Result<()> {
        let value = stmt.expr().map(|expr| self.variance.of_expr(expr, self.tables)).unwrap_or_default();
        match &mut stmt.kind {
            StmtKind::Let(var, _) => self.variance.set_var(*var, value),
            StmtKind::Declare(scalar, _) => self.variance.widen_scalar(*scalar, value),
            StmtKind::Assign(scalar, _) => self
                .variance
                .widen_scalar(*scalar, value.join(context.control).join(Cuts::around(context.active))),
            StmtKind::Block(body) => self.body(body, context)?,
            StmtKind::Raw(raw) => {
                // C++ may take a scalar by reference, and may put anything in it.
                let passed = raw.parts.iter().filter_map(|part| match part {
                    RawPart::Value(Expr { kind: ExprKind::Scalar(id), .. })
                        if self.tables.scalars[*id].is_mutable =>
                    {
                        Some(*id)
                    }
                    _ => None,
                });
                passed.chain(raw.result).for_each(|id| self.variance.widen_scalar(id, Cuts::everywhere()));
            }
            StmtKind::Atomic { old, .. } => self.variance.widen_scalar(*old, Cuts::everywhere()),
            StmtKind::Jump(jump) => {
                let parted = if *jump == Jump::Exit { &mut self.exited } else { &mut self.jumped };
                *parted = parted.join(context.control).join(Cuts::around(context.active));
            }
            StmtKind::Loop { var, bound, body, .. } => {
                let ends = bound
                    .as_ref()
                    .map(|bound| self.variance.of_sym(bound, &self.tables.ranges))
                    .unwrap_or_default();
                let outer = std::mem::take(&mut self.jumped);
                self.body(
                    body,
                    Context {
                        control: context.control.join(ends).join(self.variance.of_loop(*var)),
                        ..context
                    },
                )?;
                self.variance.widen_loop(*var, std::mem::replace(&mut self.jumped, outer).join(self.exited));
            }
            StmtKind::Parallel { level, threads, body, .. } => {
                stmt.crew.workers = context.active & Threads::range(0..*threads);
                self.body(body, Context { active: stmt.crew.workers, instance: *level, ..context })?;
            }
            StmtKind::If { test, kind, then, otherwise } => {
                let (passing, unknown) = self.split(test, context.active);
                let cuts = unknown.unwrap_or_default();
                if *kind == Branch::InThreadsAsync
                    && passing == context.active
                    && cuts.level(passing) != Level::Block
                {
                    return Err(Diagnostic::new(
                        stmt.span,
                        "the threads of an `inthreads.async` must be known at compile time",
                    )
                    .help("compare the indices of inner levels with constants"));
                }
                self.body(then, Context { active: passing, control: context.control.join(cuts), ..context })?;
                let failing = match unknown {
                    None => Context { active: context.active - passing, ..context },
                    Some(_) => Context { control: context.control.join(value), ..context },
                };
                self.body(otherwise, failing)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The threads that pass the parts of `test` known now, and how the other parts vary, if any.
    fn split(&self, test: &Expr, mut passing: Threads) -> (Threads, Option<Cuts>) {
        let mut unknown: Option<Cuts> = None;
        for part in test.conjuncts() {
            let verdict = |thread: u32| -> Option<Option<u32>> {
                part.evaluate(&|var| value_in(thread, var, &self.tables.ranges))
                    .map(|value| (value != 0).then_some(thread))
            };
            match passing.iter().map(verdict).collect::<Option<Vec<Option<u32>>>>() {
                Some(verdicts) => passing = verdicts.into_iter().flatten().collect(),
                None => {
                    unknown = Some(unknown.unwrap_or_default().join(self.variance.of_expr(part, self.tables)))
                }
            }
        }
        (passing, unknown)
    }
}
