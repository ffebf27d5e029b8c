//! Where checked statements go: scopes, and the blocks, loops and branches of the host and of a launch.

use std::ops::Range;

use super::Checker;
use super::errors::{Error, Result};
use super::host::host_test;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{Branch, Expr, HostStmt, Jump, Stmt, StmtKind, Unroll};

/// What is known about the way to the current statement. It is restored at the end of each scope.
#[derive(Clone, Default)]
pub(super) struct Path {
    /// How many scopes are around the statement.
    pub depth: usize,
    /// The statement is behind a condition, or in a loop that may not run.
    pub is_conditional: bool,
    /// It is in a loop or a branch of the host's, or after a `return` there.
    pub is_avoidable: bool,
    /// The arguments can switch it off for a whole call.
    pub is_optional: bool,
    /// It never runs.
    pub is_dead: bool,
    /// The depth of the body of the innermost loop of the current parallel level, which `break` leaves.
    pub loop_depth: Option<usize>,
    /// The depth of the body of the innermost loop, at whatever level.
    pub any_loop_depth: usize,
    /// The depth of the body of the innermost loop that has a condition between its start and the statement.
    pub conditional_loop_depth: usize,
    /// The variable of the innermost loop.
    pub innermost_loop: Option<Var>,
    /// The innermost loop is inside a launch.
    pub is_in_device_loop: bool,
    /// The tests of the `&&`, `||` and `?:` that the current expression is an operand of.
    pub short_circuit: Option<Expr>,
    /// For each parallel level, its axes among [`super::names::Bindings::indices`].
    pub level_indices: [Range<usize>; 4],
}

/// The statements of one scope.
pub(super) enum Body {
    Host(Vec<HostStmt>),
    Device(Vec<Stmt>),
}

impl Body {
    pub fn ends_in_jump(&self) -> bool {
        match self {
            Body::Host(stmts) => matches!(stmts.last(), Some(HostStmt::Jump(_))),
            Body::Device(stmts) => matches!(stmts.last(), Some(Stmt { kind: StmtKind::Jump(_), .. })),
        }
    }
}

impl Checker<'_> {
    /// Adds a statement that has no body of the source's.
    pub(super) fn emit(&mut self, kind: StmtKind, span: Span) {
        let stmt = Stmt::new(kind, span);
        let Some(launch) = &mut self.launch else { return self.emit_on_host(stmt) };
        // Under a condition in a loop, an earlier iteration may have waited for what started before the loop.
        let early = match self.path.is_dead {
            true => None,
            false => launch.pending_copies.early_access(
                &stmt,
                self.path.conditional_loop_depth,
                &self.tables.ranges,
            ),
        };
        launch.body.push(stmt);
        if let Some(access) = early {
            let message = format!("{} is {} it is in flight", self.quote(access.view), access.how);
            let error = Error::new(access.view, message).note(access.load, "the load starts");
            self.report(Err(error.help("`wait` for its future first")));
        }
    }

    /// Emits an effect of the current expression, which happens only if that is evaluated.
    pub(super) fn emit_effect(&mut self, mut kind: StmtKind, span: Span) {
        if let Some(test) = self.path.short_circuit.clone() {
            let then = vec![Stmt::new(kind, span)];
            kind = StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() };
        }
        self.emit(kind, span);
    }

    pub(super) fn emit_jump(&mut self, jump: Jump, span: Span) {
        match &mut self.launch {
            Some(launch) => launch.body.push(Stmt::new(StmtKind::Jump(jump), span)),
            None => self.host.program.push(HostStmt::Jump(jump)),
        }
    }

    pub(super) fn emit_loop(&mut self, var: Var, bound: Option<Sym>, unroll: Unroll, body: Body, span: Span) {
        match body {
            Body::Host(body) => self.host.program.push(HostStmt::Loop { var, bound, body }),
            Body::Device(body) => self.emit(StmtKind::Loop { var, bound, unroll, body }, span),
        }
    }

    pub(super) fn emit_branch(&mut self, test: Expr, kind: Branch, arms: [Body; 2], span: Span) {
        match arms {
            [Body::Host(then), Body::Host(otherwise)] => {
                self.host.program.push(HostStmt::If {
                    test: host_test(&test, &self.tables),
                    then,
                    otherwise,
                });
            }
            [Body::Device(then), Body::Device(otherwise)] => {
                self.emit(StmtKind::If { test, kind, then, otherwise }, span);
            }
            _ => unreachable!("both arms of a branch run in one place"),
        }
    }

    /// Emits `if (test) break;`.
    pub(super) fn emit_break_if(&mut self, test: Expr, span: Span) {
        let arms = match self.launch {
            Some(_) => [vec![Stmt::new(StmtKind::Jump(Jump::Break), span)], Vec::new()].map(Body::Device),
            None => [vec![HostStmt::Jump(Jump::Break)], Vec::new()].map(Body::Host),
        };
        self.emit_branch(test, Branch::If, arms, span);
    }

    /// Whether a jump may have skipped the current statement, within its launch or else within the host's program.
    pub(super) fn has_jumped(&self) -> bool {
        self.launch.as_ref().map_or(self.host.has_jumped, |launch| launch.has_jumped)
    }

    /// Runs `check` with a path and facts of its own, and reports its error.
    fn with_local_facts(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) {
        let path = self.path.clone();
        let mark = self.tables.ranges.mark();
        self.path.depth += 1;
        let result = check(self);
        self.report(result);
        self.tables.ranges.forget(mark);
        self.path = path;
    }

    /// Runs `check` in a new scope of the current launch, and returns the statements that it emits.
    pub(super) fn scoped(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.launch_mut().body);
        self.with_local_facts(check);
        let depth = self.path.depth + 1;
        if let Some(span) = self.launch().body.last().map(|last| last.span) {
            self.drain_futures(depth, span);
        }
        let launch = self.launch_mut();
        launch.futures.leave_scope(depth);
        launch.pending_copies.leave_scope(depth);
        std::mem::replace(&mut launch.body, outer)
    }

    /// Runs `check` in a new scope, on the host or in a launch.
    pub(super) fn scoped_body(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Body {
        if self.is_in_launch() {
            return Body::Device(self.scoped(check));
        }
        let outer = self.host.enter_scope();
        self.with_local_facts(check);
        Body::Host(self.host.leave_scope(outer))
    }

    /// Checks a block that has names of its own. One that only wraps a loop is left out.
    pub(super) fn block(&mut self, span: Span, check: impl FnOnce(&mut Self) -> Result<()>) {
        match self.scoped_body(check) {
            Body::Host(stmts) => self.host.program.extend(stmts),
            Body::Device(stmts) if matches!(&stmts[..], [only] if !only.bodies().is_empty()) => {
                self.launch_mut().body.extend(stmts);
            }
            Body::Device(stmts) => self.emit(StmtKind::Block(stmts), span),
        }
    }
}
