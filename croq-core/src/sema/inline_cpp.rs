//! `__cpp__`: verbatim text, in which names stand for what they do in Croqtile at that point.

use super::Checker;
use super::cpp_calls::passed;
use super::value::Value;
use crate::base::diagnostic::Result;
use crate::base::source::Span;
use crate::ir::{Level, Raw, RawPart, Space, View};
use crate::syntax::ast;
use crate::syntax::ast::StmtKind as Form;
use crate::syntax::cpp::items::{Usage, inline_pieces, words};
use crate::syntax::cpp::scopes::CppScopes;

/// The reference's functions for finishing WGMMAs by hand.
const WGMMA_HELPERS: [&str; 3] = ["warpgroup_arrive", "warpgroup_commit_batch", "warpgroup_wait"];

/// What the reference compiler calls the index of a level along an axis.
pub(super) fn level_index_name(level: Level, axis: usize) -> String {
    format!("__choreo_v{}id_{}", ["t", "g", "g4", "b"][level as usize], ["x", "y", "z"][axis])
}

impl Checker<'_> {
    /// The `__cpp__` statements that `body` starts with. Those that make one C++ statement between them
    /// become one, since no barrier can stand inside it.
    pub(super) fn inline_cpp(&mut self, body: &[ast::Stmt]) -> Result<()> {
        let (mut parts, mut scopes, mut first) = (Vec::new(), CppScopes::default(), body[0].span);
        for stmt in body {
            let Form::Cpp(text) = &stmt.kind else { break };
            if scopes.is_between_statements()
                && !matches!(
                    text.split_whitespace().next().and_then(|start| words(start).next()),
                    Some("else" | "while")
                )
            {
                self.emit_raw(Raw { parts: std::mem::take(&mut parts), result: None }, first)?;
                first = stmt.span;
            }
            if parts.is_empty()
                && let Some(outcome) = self.setreg_in_cpp(text, stmt.span)
            {
                outcome?;
                continue;
            }
            for word in words(text).filter(|word| self.macros.contains(*word)) {
                let place = self.sources.place(stmt.span);
                self.hints.push(format!(
                    "{place}: `{word}` is a macro, and macros do not expand inside the string of `__cpp__`"
                ));
            }
            for piece in inline_pieces(text, stmt.span, self.sources) {
                let part = scopes
                    .outer_usage(&piece)
                    .map(|usage| self.cpp_name(&piece.text, usage, stmt.span))
                    .transpose()?;
                parts.push(part.flatten().unwrap_or(RawPart::Text(piece.text)));
            }
        }
        self.emit_raw(Raw { parts, result: None }, first)
    }

    /// What `name` stands for, if Croqtile knows it.
    fn cpp_name(&mut self, name: &str, usage: Usage, span: Span) -> Result<Option<RawPart>> {
        let value = match self.find(name) {
            Some(_) => self.lookup(name, span)?,
            None => return self.generated_name(name, span),
        };
        let view = match value {
            Value::Array(id, _, slot) => View { slot, ..self.whole(id, span) },
            Value::View(_) | Value::Future(..) | Value::DynamicFuture(_) => self.view_of(value, span)?,
            Value::Accumulator(id) => return Ok(Some(RawPart::Registers(id))),
            Value::Int(_) | Value::Scalar(_) | Value::Mutable(_) => {
                return Ok(Some(passed(self.scalar_of(value, span)?, usage != Usage::Read)));
            }
            _ => return Ok(None),
        };
        // An argument is constant here unless it is known to be written, so that its wrapper can take a `&`.
        let buffer = &self.tables.buffers[view.buffer];
        let is_written = usage == Usage::WrittenThrough
            || buffer.space != Space::Global
            || buffer.is_written
            || !self.params.contains(&view.buffer);
        Ok(Some(self.pointer_to(view, is_written)))
    }

    /// The reference compiler's `__iv_k` and `__iv_k__elem__0` for the index `k`, its name for a
    /// thread's index where no level gives one, and its helpers.
    fn generated_name(&mut self, name: &str, span: Span) -> Result<Option<RawPart>> {
        if name == level_index_name(Level::Thread, 0) {
            let size = self.nest.map_or(1, |nest| nest.level.threads());
            return Ok(Some(RawPart::Text(format!("int(threadIdx.x % {size})"))));
        }
        if WGMMA_HELPERS.contains(&name) && !self.callees.is_on_device(name) {
            return Ok(Some(RawPart::Text("croq::multiplies_are_complete".to_string())));
        }
        let Some(rest) = name.strip_prefix("__iv_") else { return Ok(None) };
        let (index, axis) =
            rest.split_once("__elem__").map_or((rest, Some(0)), |(index, axis)| (index, axis.parse().ok()));
        let value = match self.find(index) {
            Some(Value::Indices(axes)) => {
                axis.and_then(|axis: usize| axes.get(axis)).map(|&axis| self.indices[axis].1.clone())
            }
            _ => None,
        };
        value.map(|value| Ok(passed(self.scalar_of(Value::Int(value), span)?, false))).transpose()
    }
}
