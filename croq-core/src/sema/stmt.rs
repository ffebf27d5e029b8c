//! Statements: assignment and control flow, and the dispatch to the rest.

use super::Checker;
use super::blocks::{Body, Path};
use super::expr::StepValue;
use super::value::Value;

use super::errors::{Error, Result};
use crate::base::source::Span;
use crate::ir::{BinaryOp, Branch, Expr, ExprKind, FenceScope, Level, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, StmtKind as Form};

impl Checker<'_> {
    /// Checks every statement, whatever errors the earlier ones have.
    pub(super) fn stmts(&mut self, body: &[ast::Stmt]) -> Result<()> {
        self.function.blocks_checked += 1;
        for (at, stmt) in body.iter().enumerate() {
            let blocks_checked = self.function.blocks_checked;
            self.bindings.mentions.clear();
            self.note_calls(Some(stmt));
            if let Some(launch) = &mut self.launch {
                launch.pending_copies.begin_statement();
            }
            // For these arguments the host never comes here, so no limit applies.
            if self.path.is_dead && self.is_on_host() && self.is_specialised() {
                break;
            }
            let is_cpp = |stmt: &ast::Stmt| -> bool { matches!(stmt.kind, Form::Cpp(_)) };
            let result = match &stmt.kind {
                Form::Cpp(_) if self.is_in_launch() && body[..at].last().is_some_and(is_cpp) => Ok(()),
                Form::Cpp(_) if self.is_in_launch() => self.inline_cpp(&body[at..]),
                _ => self.stmt(stmt),
            };
            self.report(result);
            let has_skipped_bodies =
                self.function.blocks_checked == blocks_checked && !stmt.bodies().is_empty();
            if has_skipped_bodies && self.diagnostics.has_failed() && self.diagnostics.needed.is_empty() {
                self.recover(stmt);
            }
        }
        Ok(())
    }

    pub(super) fn stmt(&mut self, stmt: &ast::Stmt) -> Result<()> {
        let span = stmt.span;
        let is_on_host = self.is_on_host();
        let controls_launches = is_on_host && stmt.controls_launches();
        let ending = |ends_line: bool| -> &str { if ends_line { "\n" } else { "" } };
        if controls_launches {
            self.start_local_facts();
        }
        match &stmt.kind {
            Form::Broken(names) => {
                self.skip_broken(names);
                Ok(())
            }
            Form::Declare(declaration) => self.declaration(declaration),
            Form::Tuple { name, rank, value } => {
                self.define(name, |checker| checker.declare_tuple(name, rank.as_ref(), value))
            }
            Form::Define { name, value } => self.name_value(name, value, span),
            Form::Assign { target: target @ ast::Expr { kind: Syntax::Name(_), .. }, op, value } => {
                self.assign(target, *op, value, span)
            }
            Form::Effect(ast::Expr { kind: Syntax::Step { target, op, .. }, .. }) => {
                self.step(target, *op, StepValue::New, span).map(drop)
            }
            Form::Parallel(parallel) => self.parallel(parallel, span),
            Form::Print { items, ends_line, is_at_compile_time: true } => {
                self.print_now(items, ending(*ends_line))
            }
            Form::Assert { test, message } => self.assert(test, message, span),
            Form::Effect(ast::Expr { kind: Syntax::Call(callee, args), .. })
                if callee.is_name("__specialise") =>
            {
                self.specialise_for(args, span)
            }
            Form::Return(value) if self.is_in_inline_function() => self.inline_return(value.as_ref(), span),
            Form::Return(value) => self.return_early(value.as_ref(), span),
            Form::Wait(targets) => {
                for target in targets {
                    let waited = self.wait(target).inspect_err(|_| self.forget_pending_copies());
                    self.report(waited);
                }
                Ok(())
            }
            Form::Placeholder(name) => self.placeholder(name),
            // Launches run in order, so each has waited for those before it.
            Form::SyncGlobal if is_on_host => Ok(()),
            Form::SyncGlobal => {
                Err(Error::new(span, "`sync.global` stands between launches, outside `parallel`")
                    .help("for the threads of a block, write `sync.shared`"))
            }
            _ if is_on_host && !controls_launches => self.on_host(stmt),
            Form::Assign { target, op, value } => self.assign(target, *op, value, span),
            Form::Block(body) => {
                self.block(span, |checker| checker.stmts(body));
                Ok(())
            }
            Form::Asm(asm) => self.asm(asm, span),
            Form::Cpp(_) => self.inline_cpp(std::slice::from_ref(stmt)),
            Form::Effect(ast::Expr { kind: Syntax::Raw(call), .. }) => self.call_for_effect(call, span),
            Form::Effect(ast::Expr { kind: Syntax::Inlined(call), .. }) => self.inlined_statement(call, span),
            Form::Effect(call) => {
                if let Some((view, args)) = call.as_method_call("store") {
                    return self.store_method(view, args, span);
                }
                if let Some((name, args)) = super::frag::command_of(call) {
                    return self.frag_command(name, args, span);
                }
                if let Some((waits, args)) = super::barriers::named_barrier_of(call) {
                    return self.named_barrier(waits, args, span);
                }
                if let Some((op, args)) =
                    super::builtins::atomic_of(call).filter(|_| self.position().is_some())
                {
                    return self.atomic(op, args, call.span).map(drop);
                }
                let before = self.launch().body.len();
                self.value(call)?;
                let has_effect = crate::ir::flatten(&self.launch().body[before..])
                    .iter()
                    .any(|stmt| stmt.write().is_some());
                has_effect.then_some(()).ok_or_else(|| {
                    Error::new(span, "the value of this is not used").help("give it a name, as in `v = ..`")
                })
            }
            Form::Frag(ty, items) => items.iter().try_for_each(|item| {
                self.define(&item.name, |checker| checker.declare_frag(ty.as_ref(), item, span))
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
            Form::Copy(copy) => self.copy(copy, span),
            Form::Rotate(futures) => self.rotate(futures, span),
            Form::Mma(mma) => self.mma(mma, span),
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

    /// Checks a `name = source` that defines `name`.
    fn name_value(&mut self, name: &ast::Name, source: &ast::Expr, span: Span) -> Result<()> {
        self.define(name, |checker| match checker.value(source)? {
            Value::Accumulator(id) if source.as_name().is_some() => {
                checker.copy_of_tile(name, id, span).map(Value::Accumulator)
            }
            value => Ok(checker.named(&name.text, value, span)),
        })?;
        let definition = self.definition(name);
        if let Some(hidden) = definition.hides
            && matches!(self.bindings.get(hidden), Some(Value::View(_) | Value::Future(..)))
            && !definition.uses.is_read
            && !self.path.is_dead
        {
            let message = format!(
                "this does not write to the tensor `{0}`: it defines a new `{0}`, which nothing reads",
                name.text
            );
            return Err(Error::new(name.span, message)
                .note(self.resolved.definitions[hidden].span, "the outer one is defined")
                .help(format!("write `dma.copy .. => {0}`, or assign to `{0}.at(..)`", name.text)));
        }
        Ok(())
    }

    /// A scalar from outside `parallel` is copied into each launch, so a launch cannot change it.
    pub(super) fn check_assignable(&self, target: &ast::Expr) -> Result<()> {
        let span = target.span;
        if let (Some(name), Some(nest)) = (target.as_name(), self.nest())
            && self.definition(name).is_on_host
            && !(nest.is_implicit && matches!(self.bindings.find(name), Some(Value::Cell(_))))
        {
            return Err(Error::new(
                span,
                format!("{} is declared outside `parallel`, and a launch cannot change it", self.quote(span)),
            )
            .help("declare it inside, or use a tensor"));
        }
        Ok(())
    }

    fn assign(
        &mut self,
        target: &ast::Expr,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        let place = match self.place_or_scatter(target, op, source, span) {
            // The target's definition has had an error, but the source may have one of its own.
            Err(Error::Reported) if op.is_none() && target.as_name().is_some() => {
                return self.value(source).and(Err(Error::Reported));
            }
            place => place?,
        };
        let Some(place) = place else { return Ok(()) };
        let is_on_values = match place {
            Value::Tile(_) => true,
            Value::Accumulator(_) => self.position().is_none() && self.mentions_tile_values(source),
            _ => false,
        };
        if is_on_values {
            return self.assign_tile_value((place, target.span), op, source, span);
        }
        if let (Value::Accumulator(id), None) = (&place, self.position()) {
            return self.with_calls_made_once(source, |checker| checker.assign_tile(*id, op, source, span));
        }
        let is_element = matches!(
            place,
            Value::Scalar(Expr {
                kind: ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Element(_),
                ..
            })
        );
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
            ExprKind::Element(_) => self.set_element(&old, target.span, value, span)?,
            _ => unreachable!("the target is an element or a mutable scalar"),
        }
        Ok(())
    }

    pub(super) fn will_write(&mut self, view: &View) {
        self.report(self.check_writable(view));
        self.tables.buffers[view.buffer].is_written = true;
    }

    pub(super) fn branch_condition(&mut self, test: &ast::Expr) -> Result<Expr> {
        let value = self.condition(test)?;
        if self.is_on_host() {
            return Ok(self.host_condition(value, test.span));
        }
        // A barrier may be needed between its reads and the writes that they decide.
        Ok(if value.loads().is_empty() {
            value
        } else {
            self.snapshot_condition("condition", value, test.span)
        })
    }

    /// Goes on where `test` is `truth`. The host checks rules where it meets them, so they are as sure
    /// to apply in one of its branches as outside.
    pub(super) fn enter_arm(&mut self, test: &Expr, truth: bool) {
        self.enter_branch(test, truth);
        if self.is_on_host() {
            self.path =
                Path { is_avoidable: true, is_conditional: false, is_optional: false, ..self.path.clone() };
        }
    }

    fn branch(&mut self, test: &ast::Expr, kind: Branch, arms: [&[ast::Stmt]; 2], span: Span) -> Result<()> {
        let test = self.branch_condition(test)?;
        let check_arm = |checker: &mut Self, arm: &[ast::Stmt], truth: bool| -> Body {
            checker.scoped_body(|checker| {
                checker.enter_arm(&test, truth);
                checker.stmts(arm)
            })
        };
        let then = check_arm(self, arms[0], true);
        let otherwise = check_arm(self, arms[1], false);
        // After `if (c) break;`, `c` is false.
        let truth_afterwards =
            (then.ends_in_jump() || otherwise.ends_in_jump()).then_some(!then.ends_in_jump());
        self.emit_branch(test.clone(), kind, [then, otherwise], span);
        if let Some(truth) = truth_afterwards {
            self.enter_arm(&test, truth);
        }
        Ok(())
    }
}
