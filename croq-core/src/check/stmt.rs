//! Statements: assignment and control flow, and the dispatch to the rest.

use super::Checker;
use super::value::{Int, Value};
use crate::diagnostic::{Diagnostic, Result, counted};
use crate::ir::{BinaryOp, Branch, ExprKind, Level, Stmt, StmtKind, Sync, View};
use crate::source::Span;
use crate::sym::{Origin, Sym, Var};
use crate::syntax::ast::{self, ExprKind as Syntax, StmtKind as Form};

impl Checker<'_> {
    /// Checks every statement, whatever errors the earlier ones have.
    pub(super) fn stmts(&mut self, body: &[ast::Stmt]) -> Result<()> {
        for stmt in body {
            let result = self.stmt(stmt);
            self.report(result);
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &ast::Stmt) -> Result<()> {
        let span = stmt.span;
        match &stmt.kind {
            Form::Declare(declaration) => self.declaration(declaration),
            Form::Assign { target, op, value } => self.assign(target, *op, value, span),
            Form::Parallel(parallel) => self.parallel(parallel, span),
            Form::Return(_) => Err(Diagnostic::new(
                span,
                "`return` must be the last statement of the function, outside `parallel`",
            )),
            _ if self.nest.is_none() => {
                Err(Diagnostic::unsupported(span, "outside `parallel`, anything but declarations")
                    .help("move this inside a `parallel`; `parallel by 1` runs it once"))
            }
            Form::Block(body) => {
                let body = self.scoped(|checker| checker.stmts(body));
                self.emit(StmtKind::Block(body), span);
                Ok(())
            }
            Form::Step(ast::Expr { kind: Syntax::Step { target, op, .. }, .. }) => {
                self.step(target, *op, None, span).map(drop)
            }
            Form::Step(other) => self.value(other).map(drop),
            Form::Foreach { indices, body } => self.foreach(indices, body, span),
            Form::If { test, then, otherwise } => self.branch(test, Branch::If, [then, otherwise], span),
            Form::InThreads { test, is_async, body } => self.branch(
                test,
                if *is_async { Branch::InThreadsAsync } else { Branch::InThreads },
                [body, &[]],
                span,
            ),
            Form::Events(events) => events.iter().try_for_each(|event| self.declare_event(event)),
            Form::Wait(targets) => targets.iter().try_for_each(|target| self.wait(target)),
            Form::Trigger { events, after } => self.trigger(events, after),
            Form::Copy(copy) => self.copy(copy, span),
            Form::Mma(mma) => self.mma(mma, span),
            Form::SyncShared => {
                self.emit(StmtKind::Sync(Sync::Barrier(Level::Block)), span);
                Ok(())
            }
        }
    }

    fn assign(
        &mut self,
        target: &ast::Expr,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        if let (Syntax::Name(text), None) = (&target.kind, op)
            && !matches!(self.find(text), Some(Value::Mutable(_)))
        {
            let name = ast::Name { text: text.clone(), span: target.span };
            return self.define(&name, |checker| {
                let value = checker.value(source)?;
                Ok(checker.named(text, value, span))
            });
        }
        let place = self.value(target)?;
        let is_element = matches!(&place, Value::Scalar(expr) if matches!(expr.kind, ExprKind::Load(_)));
        if !(is_element || matches!(place, Value::Mutable(_))) {
            return Err(self.mismatch("an element or a mutable scalar", &place, target.span).help(
                "assign to `x.at(..)` or to a scalar declared `mutable`; `dma.copy` moves whole tiles",
            ));
        }
        let (old, mut value) = (self.to_scalar(place, target.span)?, self.scalar(source)?);
        if let Some(op) = op {
            value = self.binary(op, [old.clone(), value], source.span, span)?;
        }
        match old.kind {
            ExprKind::Scalar(id) => self.emit(StmtKind::Assign(id, value.to(old.ty)), span),
            ExprKind::Load(element) => {
                self.will_write(&element);
                self.emit(StmtKind::Store(*element, value.to(old.ty)), span);
            }
            _ => unreachable!("the target is an element or a mutable scalar"),
        }
        Ok(())
    }

    pub(super) fn will_write(&mut self, view: &View) {
        self.tables.buffers[view.buffer].is_written = true;
    }

    fn branch(&mut self, test: &ast::Expr, kind: Branch, arms: [&[ast::Stmt]; 2], span: Span) -> Result<()> {
        let mut test = self.condition(test)?;
        if !test.loads().is_empty() {
            // A barrier may be needed between these reads and the writes that they decide.
            test = self.snapshot("condition", test, span);
        }
        let [then, otherwise] = [(arms[0], true), (arms[1], false)].map(|(arm, truth)| {
            self.scoped(|checker| {
                checker.enter_branch(&test, truth);
                checker.stmts(arm)
            })
        });
        self.emit(StmtKind::If { test, kind, then, otherwise }, span);
        Ok(())
    }

    pub(super) fn bounds(&mut self, indices: &ast::Indices) -> Result<Vec<Int>> {
        let bounds = self.ints(std::slice::from_ref(&indices.bounds))?;
        if bounds.is_empty() || !(indices.parts.is_empty() || indices.parts.len() == bounds.len()) {
            let (names, bounds) = (
                counted(indices.parts.len().max(1), "index", "indices"),
                counted(bounds.len(), "bound", "bounds"),
            );
            return Err(Diagnostic::new(indices.bounds.span, format!("this has {names} but {bounds}")));
        }
        Ok(bounds)
    }

    /// Declares a variable for each bound, and binds the names of `indices` to them.
    pub(super) fn bind_indices(
        &mut self,
        indices: &ast::Indices,
        bounds: &[Int],
        origin: impl Fn(usize) -> Origin,
    ) -> Result<Vec<Var>> {
        let (mut vars, mut ints) = (Vec::new(), Vec::new());
        for (axis, bound) in bounds.iter().enumerate() {
            let name = match (indices.parts.get(axis), &indices.whole) {
                (Some(part), _) => part.text.clone(),
                (None, Some(whole)) if bounds.len() == 1 => whole.text.clone(),
                (None, whole) => format!("{}{axis}", whole.as_ref().map_or("index", |whole| &whole.text)),
            };
            let var = self.tables.ranges.counter(&name, origin(axis), &bound.sym);
            self.tables.ranges.assume(&(&bound.sym - 1));
            vars.push(var);
            let sym = if bound.sym.is(1) { Sym::default() } else { var.into() };
            ints.push(Int { sym, bound: Some(bound.clone().into()), cdiv: None });
        }
        for (part, int) in indices.parts.iter().zip(&ints) {
            self.bind(part, Value::Int(int.clone()))?;
        }
        if let Some(whole) = &indices.whole {
            let is_single = ints.len() == 1 && indices.parts.is_empty();
            self.bind(whole, if is_single { Value::Int(ints.remove(0)) } else { Value::Tuple(ints) })?;
        }
        Ok(vars)
    }

    fn foreach(&mut self, indices: &ast::Indices, body: &[ast::Stmt], span: Span) -> Result<()> {
        let bounds = self.bounds(indices)?;
        let mut vars = Vec::new();
        let body = self.scoped(|checker| {
            for bound in &bounds {
                let ranges = &checker.tables.ranges;
                checker.path.is_conditional |= !ranges.proves_less(&0.into(), &bound.sym);
                checker.path.is_dead |= ranges.proves_at_most(&bound.sym, &0.into());
            }
            vars = checker.bind_indices(indices, &bounds, |_| Origin::Loop)?;
            checker.stmts(body)
        });
        let nest = |body: Vec<Stmt>, (var, bound): (Var, Int)| -> Vec<Stmt> {
            vec![Stmt::new(StmtKind::Loop { var, bound: bound.sym, body }, span)]
        };
        self.body.extend(vars.into_iter().zip(bounds).rev().fold(body, nest));
        Ok(())
    }
}
