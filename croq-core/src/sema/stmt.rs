//! Statements: assignment and control flow, and the dispatch to the rest.

use super::lookahead::{Block, RemainingStmts};
use super::value::Value;
use super::{Checker, Path};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::ir::{BinaryOp, Branch, Expr, ExprKind, FenceScope, Level, Stmt, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, StmtKind as Form};

impl Checker<'_> {
    /// Checks every statement, whatever errors the earlier ones have.
    pub(super) fn stmts(&mut self, body: &[ast::Stmt]) -> Result<()> {
        let block = Block::new(body);
        self.blocks += 1;
        for (at, stmt) in body.iter().enumerate() {
            let (later, blocks) = (block.from(at + 1), self.blocks);
            self.early_data.clear();
            self.divert_scaled_products(stmt, later);
            // For these arguments the host never comes here, so no limit applies.
            if self.path.is_dead && self.nest.is_none() && self.is_specialised() {
                break;
            }
            let is_cpp = |stmt: &ast::Stmt| -> bool { matches!(stmt.kind, Form::Cpp(_)) };
            let result = match &stmt.kind {
                Form::Cpp(_) if self.nest.is_some() && body[..at].last().is_some_and(is_cpp) => Ok(()),
                Form::Cpp(_) if self.nest.is_some() => self.inline_cpp(&body[at..]),
                _ => self.stmt(stmt, later),
            };
            self.report(result);
            let has_failed = !self.errors.is_empty() || self.is_incomplete;
            if has_failed && self.blocks == blocks && self.needed.is_empty() {
                self.recover(stmt);
            }
        }
        Ok(())
    }

    /// `later` is the rest of its block.
    pub(super) fn stmt(&mut self, stmt: &ast::Stmt, later: RemainingStmts<'_>) -> Result<()> {
        let (span, is_on_host) = (stmt.span, self.nest.is_none());
        let ending = |ends_line: bool| -> &str { if ends_line { "\n" } else { "" } };
        if is_on_host && super::host_code::steers(stmt) {
            self.start_steering();
        }
        match &stmt.kind {
            Form::Broken(names) => {
                self.skip_broken(names);
                Ok(())
            }
            Form::Declare(declaration) => self.declaration(declaration, later),
            Form::Tuple { name, rank, value } => {
                self.define(name, |checker| checker.declare_tuple(name, rank.as_ref(), value))
            }
            Form::Assign { target: target @ ast::Expr { kind: Syntax::Name(_), .. }, op, value } => {
                self.assign(target, *op, value, span)
            }
            Form::Effect(ast::Expr { kind: Syntax::Step { target, op, .. }, .. }) => {
                self.step(target, *op, None, span).map(drop)
            }
            Form::Parallel(parallel) => self.parallel(parallel, span),
            Form::Print { items, ends_line, is_at_compile_time: true } => {
                self.print_now(items, ending(*ends_line))
            }
            Form::Assert { test, message } => self.assert(test, message, span),
            Form::Return(value) => self.return_early(value.as_ref(), span),
            Form::Wait(targets) => {
                for target in targets {
                    let waited = self.wait(target).inspect_err(|_| self.pending_copies.clear());
                    self.report(waited);
                }
                Ok(())
            }
            Form::Placeholder(name) => self.declare_roaming(name, later).map(drop),
            // Launches run in order, so each has waited for those before it.
            Form::SyncGlobal if is_on_host => Ok(()),
            Form::SyncGlobal => {
                Err(Diagnostic::new(span, "`sync.global` stands between launches, outside `parallel`")
                    .help("for the threads of a block, write `sync.shared`"))
            }
            _ if is_on_host && !super::host_code::steers(stmt) => self.on_host(stmt),
            Form::Assign { target, op, value } => self.assign(target, *op, value, span),
            Form::Block(body) => {
                self.block(span, |checker| checker.stmts(body));
                Ok(())
            }
            Form::Asm(asm) => self.asm(asm, span),
            Form::Cpp(_) => self.inline_cpp(std::slice::from_ref(stmt)),
            Form::Effect(ast::Expr { kind: Syntax::Raw(call), .. }) => self.call_for_effect(call, span),
            Form::Effect(call) => {
                if let Some((name, args)) = super::frag::command_of(call) {
                    return self.frag_command(name, args, span);
                }
                if let Some((waits, args)) = super::barriers::named_barrier_of(call) {
                    return self.named_barrier(waits, args, span);
                }
                let (before, _) = (self.body.len(), self.value(call)?);
                let has_effect = self.body[before..].iter().any(|stmt| stmt.write().is_some());
                has_effect.then_some(()).ok_or_else(|| {
                    Diagnostic::new(span, "the value of this is not used")
                        .help("give it a name, as in `v = ..`")
                })
            }
            Form::Frag(ty, items) => items.iter().try_for_each(|item| {
                self.define(&item.name, |checker| checker.declare_frag(ty.as_ref(), item, later, span))
            }),
            Form::Apply { indices, body } => self.apply(indices, body, span),
            Form::With { indices, body } => self.with(indices, body, span),
            Form::Foreach(foreach) => self.foreach(foreach, span),
            Form::While { test, body } => self.repeat_while(test, body, span),
            Form::Jump(jump) => self.jump(*jump, span),
            Form::If { test, then, otherwise } => self.branch(test, Branch::If, [then, otherwise], span),
            Form::InThreads { test, is_async, body } => self.branch(
                test,
                if *is_async { Branch::InThreadsAsync } else { Branch::InThreads },
                [body, &[]],
                span,
            ),
            Form::Events { space, arrivals, items } => {
                for event in items {
                    let declared = self.declare_event(event, *space, arrivals.as_ref());
                    self.report(declared);
                }
                Ok(())
            }
            Form::Trigger { events, after, is_cluster_wide } => self.trigger(events, after, *is_cluster_wide),
            Form::Copy(copy) => {
                self.copy(copy, later, span)?;
                copy.future.as_ref().map_or(Ok(()), |future| self.note_shadow(future))
            }
            Form::Rotate(futures) => self.rotate(futures, span),
            Form::Mma(mma @ (ast::Mma::Declare { name, .. } | ast::Mma::Load { name, .. })) => {
                self.mma(mma, later, span)?;
                self.note_shadow(name)
            }
            Form::Mma(mma) => self.mma(mma, later, span),
            Form::Print { items, ends_line, .. } => self.print(items, ending(*ends_line), span),
            Form::Barrier(level, sync_scope) => self.barrier(*level, *sync_scope, span),
            Form::Fence(level) => {
                // Blocks are the instances of the `block` level, so a fence among them is for the whole device.
                let scope = if *level == Level::Block { FenceScope::Device } else { FenceScope::Block };
                self.emit(StmtKind::Fence(scope), span);
                Ok(())
            }
        }
    }

    /// A scalar from outside `parallel` is copied into each launch, so a launch cannot change it.
    pub(super) fn check_assignable(&self, target: &ast::Expr) -> Result<()> {
        let (Syntax::Name(name), Some(nest), span) = (&target.kind, self.nest, target.span) else {
            return Ok(());
        };
        let is_from_host = !self.scopes[nest.host_depth..].iter().any(|scope| scope.contains_key(name));
        if is_from_host && !(nest.is_implicit && matches!(self.find(name), Some(Value::Cell(_)))) {
            return Err(Diagnostic::new(
                span,
                format!("{} is declared outside `parallel`, and a launch cannot change it", self.quote(span)),
            )
            .help("declare it inside, or use a tensor"));
        }
        Ok(())
    }

    /// Whether `source` is a number or arithmetic on tiles, rather than a view or a tuple.
    fn is_number(&self, source: &ast::Expr) -> bool {
        match &source.kind {
            _ if self.is_tile_value(source) => true,
            Syntax::Name(name) => matches!(
                self.find(name),
                Some(Value::Int(_) | Value::Scalar(_) | Value::Mutable(_) | Value::Cell(_))
            ),
            Syntax::Unary(..) | Syntax::Convert(..) | Syntax::Select(..) => true,
            Syntax::Binary(_, left, right) => self.is_number(left) && self.is_number(right),
            _ => false,
        }
    }

    fn assign(
        &mut self,
        target: &ast::Expr,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        let is_update = |name: &str| -> bool {
            match self.find(name) {
                Some(Value::Accumulator(_)) => self.position.is_none() && self.is_number(source),
                found => matches!(found, Some(Value::Mutable(_) | Value::Cell(_))),
            }
        };
        if let (Syntax::Name(text), None) = (&target.kind, op)
            && !is_update(text)
        {
            let name = ast::Name { text: text.clone(), span: target.span };
            self.define(&name, |checker| {
                let value = checker.value(source)?;
                Ok(checker.named(text, value, span))
            })?;
            return self.note_shadow(&name);
        }
        let place = self.value(target)?;
        if let (Value::Accumulator(id), None) = (&place, &self.position) {
            return self.assign_tile(*id, op, source, span);
        }
        let is_element = matches!(&place, Value::Scalar(expr) if matches!(expr.kind, ExprKind::Load(_) | ExprKind::Register(..)));
        if !(is_element || matches!(place, Value::Mutable(_))) {
            return Err(self.mismatch("an element or a mutable scalar", &place, target.span).help(
                "assign to `x.at(..)` or to a scalar declared `mutable`; `dma.copy` moves whole tiles",
            ));
        }
        let old = self.scalar_of(place, target.span)?;
        let mut value =
            self.value_for(source, Some(old.ty)).and_then(|value| self.scalar_of(value, source.span))?;
        if let Some(op) = op {
            value = self.binary(op, [old.clone(), value], source.span, span)?;
        }
        self.check_assignable(target)?;
        match old.kind {
            ExprKind::Scalar(id) => self.emit(StmtKind::Assign(id, value.to(old.ty)), span),
            ExprKind::Load(element) => {
                self.will_write(&element);
                self.emit_store(StmtKind::Store(*element, value.to(old.ty)), span);
            }
            ExprKind::Register(id, register) => self.set_register(id, register, value, span)?,
            _ => unreachable!("the target is an element or a mutable scalar"),
        }
        Ok(())
    }

    pub(super) fn will_write(&mut self, view: &View) {
        self.tables.buffers[view.buffer].is_written = true;
    }

    pub(super) fn branch_condition(&mut self, test: &ast::Expr) -> Result<Expr> {
        let value = self.condition(test)?;
        if self.nest.is_none() {
            return Ok(self.host_condition(value, test.span));
        }
        // A barrier may be needed between its reads and the writes that they decide.
        Ok(if value.loads().is_empty() { value } else { self.snapshot("condition", value, test.span) })
    }

    /// Goes on where `test` is `truth`. The host checks rules where it meets them, so they are as sure
    /// to apply in one of its branches as outside.
    pub(super) fn enter_arm(&mut self, test: &Expr, truth: bool) {
        self.enter_branch(test, truth);
        if self.nest.is_none() {
            self.path =
                Path { is_avoidable: true, is_conditional: false, is_optional: false, ..self.path.clone() };
        }
    }

    fn branch(&mut self, test: &ast::Expr, kind: Branch, arms: [&[ast::Stmt]; 2], span: Span) -> Result<()> {
        let test = self.branch_condition(test)?;
        let check_arm = |checker: &mut Self, arm: &[ast::Stmt], truth: bool| -> Vec<Stmt> {
            checker.scoped(|checker| {
                checker.enter_arm(&test, truth);
                checker.stmts(arm)
            })
        };
        let mark = self.shadowing.mark();
        let then = check_arm(self, arms[0], true);
        let shadows = self.shadowing.set_aside(mark, self.scopes.len() - 1);
        let otherwise = check_arm(self, arms[1], false);
        self.shadowing.restore(shadows);
        let branch = Stmt::new(StmtKind::If { test, kind, then, otherwise }, span);
        branch.aftermath().into_iter().for_each(|(test, truth)| self.enter_arm(test, truth));
        self.body.push(branch);
        Ok(())
    }
}
