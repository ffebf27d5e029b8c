//! Calls in a statement on whole tiles, whose value is worked out once for each element.
//!
//! ```text
//! t = silu(t) * scale_of(x);      `silu` takes a number, so it runs for each element; `scale_of` runs once, before
//! ```

use crate::base::source::Span;
use crate::ir::{Space, StmtKind, flatten};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, StmtKind as Form};
use crate::syntax::inlined::{InlineParam, InlinedCall, PatternKind};

fn works_on_whole_tiles(stmt: &ast::Stmt) -> bool {
    match &stmt.kind {
        Form::Effect(call) => crate::sema::frag::command_of(call).is_some(),
        kind => matches!(kind, Form::Frag(..) | Form::Apply { .. } | Form::Mma(_)),
    }
}

impl Checker<'_> {
    /// Runs `assign`, which evaluates `source` for each element of a tile, after the calls in it that are made once.
    pub(in crate::sema) fn with_calls_made_once(
        &mut self,
        source: &ast::Expr,
        assign: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let outer = self.calls.made_ahead.len();
        let outcome = self.make_calls(source).and_then(|()| assign(self));
        self.calls.made_ahead.truncate(outer);
        outcome
    }

    fn make_calls(&mut self, expr: &ast::Expr) -> Result<()> {
        match &expr.kind {
            Syntax::Inlined(call) if !self.is_for_each_element(call) => {
                let result = self.inlined_value(call, expr.span)?;
                self.calls.made_ahead.push((expr.span, result));
                Ok(())
            }
            // The other operands are not always evaluated.
            Syntax::Select(first, ..) => self.make_calls(first),
            Syntax::Binary(op, first, _) if op.is_logical() => self.make_calls(first),
            _ => expr.operands().into_iter().try_for_each(|operand| self.make_calls(operand)),
        }
    }

    /// Whether `call` passes a tile to a parameter that takes one of its elements.
    fn is_for_each_element(&self, call: &InlinedCall) -> bool {
        let mut body = call.function.iter().flat_map(|function| &function.body);
        let is_on_numbers = !body.any(|stmt| stmt.any_inlined(&mut works_on_whole_tiles));
        let takes_element = |param: &InlineParam| -> bool {
            match param.pattern.kind {
                PatternKind::Number(_) => !param.is_reference,
                PatternKind::Any => !param.is_reference && is_on_numbers,
                _ => false,
            }
        };
        let mut is_tile = |part: &ast::Expr| -> bool {
            let value = part.as_name().and_then(|name| self.bindings.find(name));
            matches!(value, Some(Value::Accumulator(_) | Value::Accumulators(..)))
        };
        call.arguments().any(|(param, arg)| takes_element(param) && arg.any(&mut is_tile))
    }

    /// Refuses a call that runs for each element of a tile, if its statements from `first_stmt` on have effects.
    pub(super) fn check_call_on_elements(&self, name: &str, first_stmt: usize, span: Span) -> Result<()> {
        if !self.is_tilewise() {
            return Ok(());
        }
        let stmts = flatten(&self.launch().body[first_stmt..]);
        let effect = stmts.into_iter().find(|stmt| {
            matches!(stmt.kind, StmtKind::Print(..) | StmtKind::SetRegister(..))
                || stmt.written_buffer().is_some_and(|id| self.tables.buffers[id].space != Space::Local)
        });
        let Some(effect) = effect else { return Ok(()) };
        Err(Error::new(
            span,
            format!("`{name}` would run once for each element of the tile, and it has an effect"),
        )
        .note(effect.span, "it has that effect")
        .help("call it in a statement of its own, or in an `apply`"))
    }
}
