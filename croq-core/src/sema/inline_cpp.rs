//! `__cpp__`: verbatim text, in which names stand for what they do in Croqtile at that point.

use super::Checker;
use super::cpp_calls::passed;
use super::errors::Result;
use super::value::Value;
use crate::base::dialect;
use crate::base::source::Span;
use crate::ir::{Raw, RawPart, Space, View};
use crate::syntax::ast;
use crate::syntax::ast::{CppPiece, Name, StmtKind as Form};
use crate::syntax::cpp::items::{Usage, words};

impl Checker<'_> {
    /// Checks the `__cpp__` statements that `body` starts with. Those that make one C++ statement between them
    /// become one, since no barrier can stand inside it.
    pub(super) fn inline_cpp(&mut self, body: &[ast::Stmt]) -> Result<()> {
        let mut parts = Vec::new();
        let mut first = body[0].span;
        for stmt in body {
            let Form::Cpp(cpp) = &stmt.kind else { break };
            if cpp.starts_statement {
                self.emit_cpp(std::mem::take(&mut parts), first)?;
                first = stmt.span;
            }
            if parts.is_empty()
                && let Some(outcome) = self.setreg_in_cpp(&cpp.text, stmt.span)
            {
                outcome?;
                continue;
            }
            for word in words(&cpp.text).filter(|word| self.context.macros.contains(*word)) {
                let place = self.context.sources.place(stmt.span);
                self.function.hints.push(format!(
                    "{place}: `{word}` is a macro, and macros do not expand inside the string of `__cpp__`"
                ));
            }
            for piece in &cpp.pieces {
                parts.push(self.cpp_piece(piece, stmt.span)?);
            }
        }
        self.emit_cpp(parts, first)
    }

    fn emit_cpp(&mut self, parts: Vec<RawPart>, span: Span) -> Result<()> {
        self.function.is_unsafe = true;
        if parts.is_empty() { Ok(()) } else { self.emit_raw(Raw { parts, result: None }, span) }
    }

    fn cpp_piece(&mut self, piece: &CppPiece, span: Span) -> Result<RawPart> {
        match piece {
            CppPiece::Text(text) => Ok(RawPart::Text(text.clone())),
            CppPiece::Name(name, usage) => self.cpp_name(name, *usage),
            CppPiece::InductionVariable { text, index, axis } => match self.bindings.get(*index) {
                Some(Value::Indices(axes)) if *axis < axes.len() => {
                    let value = self.bindings.indices[axes[*axis]].value.clone();
                    Ok(passed(self.scalar_of(Value::Int(value), span)?, false))
                }
                _ => Ok(RawPart::Text(text.clone())),
            },
        }
    }

    /// What a name in the text stands for. One that Croqtile does not know is left to C++.
    fn cpp_name(&mut self, name: &Name, usage: Usage) -> Result<RawPart> {
        let span = name.span;
        let value = match (name.def, self.level_index(&name.text)) {
            (Some(_), _) => self.lookup(name)?,
            (None, Some(index)) => index,
            (None, None) => {
                let generated = dialect::generated_cpp(&name.text, self.launch().nest.level)
                    .filter(|_| !self.context.callees.is_on_device(&name.text));
                return Ok(RawPart::Text(generated.unwrap_or_else(|| name.text.clone())));
            }
        };
        let view = match value {
            Value::Array(id, _, slot) => View { slot, ..self.whole(id, span) },
            Value::View(_) | Value::Future(..) | Value::DynamicFuture(_) => self.view_of(value, span)?,
            Value::Accumulator(id) => return Ok(RawPart::Registers(id)),
            Value::Int(_) | Value::Scalar(_) | Value::Mutable(_) => {
                return Ok(passed(self.scalar_of(value, span)?, usage != Usage::Read));
            }
            _ => return Ok(RawPart::Text(name.text.clone())),
        };
        // An argument is constant here unless it is known to be written, so that its wrapper can take a `&`.
        let buffer = &self.tables.buffers[view.buffer];
        let is_written = usage == Usage::WrittenThrough
            || buffer.space != Space::Global
            || buffer.is_written
            || !(buffer.is_table() || self.function.params.contains(&view.buffer));
        Ok(self.pointer_to(view, is_written))
    }
}
