//! Turns the `return`s of an inline function into branches.
//!
//! While the body is checked, a `return` is a marker and a `break`, so that the same facts hold after it as after any
//! jump. Then what follows a branch that returns becomes its other arm. Where that is not enough, a flag skips it.
//!
//! ```text
//! if (i >= n) return 0;             if i >= n { result = 0 } else {
//! foreach k in 4                      for k < 4 {
//!   if (x.at(i, k)) return k;           if x[i, k] { result = k; has_returned = true; break }
//! return 4;                           }
//!                                     if !has_returned { result = 4; has_returned = true }
//!                                   }
//! ```

use std::collections::{BTreeMap, VecDeque};

use super::results::{is_assignable, is_number};
use super::{Callee, Frame, never_returns};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Branch, Expr, ExprKind, Id, Jump, Scalar, Stmt, StmtKind, flatten, rewrite};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::inlined::InlineFunction;

type Returns = BTreeMap<Id<Scalar>, Option<(Value, Span)>>;

struct Structurer<'a> {
    returns: &'a Returns,
    /// The flag that says that the function has returned.
    flag: Id<Scalar>,
    is_flag_read: bool,
}

impl Checker<'_> {
    /// Whether a `return` here leaves an inline function.
    pub(in crate::sema) fn is_in_inline_function(&self) -> bool {
        !self.calls.frames.is_empty()
    }

    /// Checks a `return` of the innermost inline function that returns early.
    pub(in crate::sema) fn inline_return(&mut self, value: Option<&ast::Expr>, span: Span) -> Result<()> {
        let frame = self.calls.frames.last().expect("an inline function is being checked");
        let depth = frame.depth;
        let callee = frame.callee.clone();
        let returned =
            value.map(|expr| Ok::<_, Error>((self.returned_value(expr, &callee)?, expr.span))).transpose()?;
        let number = match &returned {
            Some((value, span)) if is_number(value) => self.scalar_of(value.clone(), *span)?,
            _ => true.into(),
        };
        let marker = self.tables.scalars.alloc(Scalar { name: callee.name, ty: number.ty, is_mutable: true });
        self.drain_futures(depth, span);
        self.emit(StmtKind::Assign(marker, number), span);
        self.emit_jump(Jump::Break, span);
        self.launch_mut().has_jumped = true;
        self.calls.frames.last_mut().expect("its frame is still there").returns.insert(marker, returned);
        Ok(())
    }

    /// Checks a body whose facts, futures and jumps end with it. With `is_block`, so do its declarations.
    pub(super) fn body_in_scope(
        &mut self,
        function: &InlineFunction,
        callee: &Callee,
        is_block: bool,
        span: Span,
    ) -> Result<Option<Value>> {
        let name = &callee.name;
        if self.is_on_host() {
            let help = "call it inside `parallel`, or give it a number type and only definitions and `if (..) return ..;`";
            return Err(
                Error::new(span, format!("`{name}` returns early, which the host cannot do here")).help(help)
            );
        }
        let first_var = self.tables.ranges.next_var();
        let had_jumped = self.launch().has_jumped;
        self.calls.frames.push(Frame {
            callee: callee.clone(),
            depth: self.path.depth + 1,
            returns: Returns::new(),
        });
        let body = self.scoped(|checker| checker.stmts(&function.body));
        let returns = self.calls.frames.pop().expect("its frame is the innermost").returns;
        let may_exit = flatten(&body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Jump(Jump::Exit)));
        self.launch_mut().has_jumped = had_jumped || may_exit;

        let flag = self.tables.scalars.alloc(Scalar {
            name: "has_returned".to_string(),
            ty: Type::Bool,
            is_mutable: true,
        });
        let mut structurer = Structurer { returns: &returns, flag, is_flag_read: false };
        let mut body = structurer.outside_loops(body);
        let markers: Vec<Id<Scalar>> =
            flatten(&body).into_iter().filter_map(|stmt| structurer.marker(stmt)).collect();
        let mut values: Vec<(Value, Span)> =
            markers.iter().filter_map(|marker| returns[marker].clone()).collect();
        let is_unconditional =
            markers.len() == 1 && body.last().is_some_and(|last| structurer.marker(last).is_some());

        let mut variable = None;
        let mut result = None;
        if is_unconditional && !is_block {
            result = values.pop().map(|(value, _)| value);
        } else if let Some((_, other)) = values.iter().find(|(value, _)| !is_assignable(value)) {
            let message =
                "only a number or a tile can be returned from a branch or a loop, or after `__cpp__`";
            return Err(Error::new(*other, message)
                .help("return it once, at the end; `select` chooses between views"));
        } else if !values.is_empty() {
            variable = Some(self.result_variable(name, values, first_var, span)?);
        } else if function.result.is_some() {
            let is_incomplete = self.diagnostics.has_failed() || !self.diagnostics.needed.is_empty();
            return Err(if is_incomplete { Error::Reported } else { never_returns(callee, span) });
        }

        if structurer.is_flag_read {
            self.emit(StmtKind::Declare(flag, false.into()), span);
        }
        let assignments = variable.as_mut().map(|variable| std::mem::take(&mut variable.assignments));
        let mut assignments: BTreeMap<Id<Scalar>, Vec<Stmt>> =
            markers.into_iter().zip(assignments.unwrap_or_default()).collect();
        rewrite(&mut body, &mut |stmt| {
            let Some(marker) = structurer.marker(&stmt) else { return vec![stmt] };
            let mut stmts = assignments.remove(&marker).unwrap_or_default();
            if structurer.is_flag_read {
                stmts.push(Stmt::new(StmtKind::Assign(flag, true.into()), stmt.span));
            }
            stmts
        });
        if is_block {
            body = vec![Stmt::new(StmtKind::Block(body), span)];
        }
        self.launch_mut().body.extend(body);
        Ok(result.or_else(|| Some(self.read_result(name, variable?, span))))
    }
}

impl Structurer<'_> {
    /// The marker that `stmt` is, if it stands for a `return`.
    fn marker(&self, stmt: &Stmt) -> Option<Id<Scalar>> {
        let StmtKind::Assign(id, _) = stmt.kind else { return None };
        self.returns.contains_key(&id).then_some(id)
    }

    fn may_return(&self, stmt: &Stmt) -> bool {
        self.marker(stmt).is_some() || stmt.bodies().into_iter().flatten().any(|inner| self.may_return(inner))
    }

    fn always_returns(&self, body: &[Stmt]) -> bool {
        body.iter().any(|stmt| match &stmt.kind {
            StmtKind::If { then, otherwise, .. } => {
                self.always_returns(then) && self.always_returns(otherwise)
            }
            _ => self.marker(stmt).is_some(),
        })
    }

    /// A branch that runs `then` if the flag is `truth`.
    fn if_flag(&mut self, truth: bool, then: Vec<Stmt>, span: Span) -> Stmt {
        self.is_flag_read = true;
        let flag = Expr { kind: ExprKind::Scalar(self.flag), ty: Type::Bool };
        let test = if truth { flag } else { flag.negated() };
        Stmt::new(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span)
    }

    /// Rewrites `body` so that nothing in it runs after a marker. It drops the `break`s of the markers.
    fn outside_loops(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let mut done = Vec::new();
        let mut rest = VecDeque::from(body);
        while let Some(mut stmt) = rest.pop_front() {
            if !self.may_return(&stmt) {
                done.push(stmt);
                continue;
            }
            if self.marker(&stmt).is_some() {
                done.push(stmt);
                break;
            }
            if let StmtKind::If { test, kind: Branch::If, then, otherwise } = &mut stmt.kind {
                if let Some(truth) = test.integer() {
                    for taken in std::mem::take(if truth != 0 { then } else { otherwise }).into_iter().rev() {
                        rest.push_front(taken);
                    }
                    continue;
                }
                if self.always_returns(then) {
                    otherwise.extend(rest.drain(..));
                } else if self.always_returns(otherwise) {
                    then.extend(rest.drain(..));
                }
            }
            let is_loop = matches!(stmt.kind, StmtKind::Loop { .. });
            for inner in stmt.bodies_mut() {
                let old = std::mem::take(inner);
                *inner = if is_loop { self.inside_loop(old) } else { self.outside_loops(old) };
            }
            let span = stmt.span;
            let may_have_returned = self.may_return(&stmt);
            done.push(stmt);
            if may_have_returned && !rest.is_empty() {
                let skipped = self.outside_loops(rest.drain(..).collect());
                done.push(self.if_flag(false, skipped, span));
            }
        }
        done
    }

    /// Makes a marker in an inner loop of `body` leave the loop around `body` too.
    fn inside_loop(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let mut done = Vec::new();
        for mut stmt in body {
            let span = stmt.span;
            let leaves_inner_loop = matches!(stmt.kind, StmtKind::Loop { .. }) && self.may_return(&stmt);
            for inner in stmt.bodies_mut() {
                *inner = self.inside_loop(std::mem::take(inner));
            }
            done.push(stmt);
            if leaves_inner_loop {
                done.push(self.if_flag(true, vec![Stmt::new(StmtKind::Jump(Jump::Break), span)], span));
            }
        }
        done
    }
}
