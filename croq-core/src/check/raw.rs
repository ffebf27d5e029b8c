//! `call` and `__cpp__`: C++ that the compiler cannot see into.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Expr, ExprKind, Raw, RawPart, Scalar, Space, StmtKind, View};
use crate::source::Span;
use crate::syntax::ast::{self, RawCall, TemplateArg};
use crate::syntax::passthrough::{Piece, inline_pieces, words};
use crate::types::Type;

/// The calls that move registers between warpgroups, which the prelude defines.
const SETREG: [&str; 2] = ["croq::cuda::setreg_inc", "croq::cuda::setreg_dec"];

/// A scalar for C++. One that it is not to change goes as a temporary, so that C++ enforces that.
pub(super) fn passed(value: Expr, may_be_assigned: bool) -> RawPart {
    let is_shielded = !may_be_assigned && matches!(value.kind, ExprKind::Scalar(_));
    RawPart::Value(if is_shielded {
        Expr { ty: value.ty, kind: ExprKind::Convert(value.into()) }
    } else {
        value
    })
}

impl Checker<'_> {
    pub(super) fn pointer_to(&mut self, view: View, is_written: bool) -> RawPart {
        self.tables.buffers[view.buffer].is_exposed = true;
        if is_written {
            self.will_write(&view);
        }
        RawPart::Pointer { view, is_written }
    }

    pub(super) fn emit_raw(&mut self, raw: Raw, span: Span) -> Result<()> {
        if self.nest.is_none() || self.path.short_circuit.is_some() {
            return Err(Diagnostic::unsupported(
                span,
                "device code outside `parallel`, or under `&&`, `||` or `?:`,",
            ));
        }
        self.is_unsafe |= !raw.moves_registers;
        self.emit(StmtKind::Raw(raw), span);
        Ok(())
    }

    /// `call f(..)` as a value, converted to `wanted` if that is known.
    pub(super) fn call_for_value(
        &mut self,
        call: &RawCall,
        wanted: Option<Type>,
        span: Span,
    ) -> Result<Value> {
        let ty = self.signature(call).result.or(wanted).ok_or_else(|| {
            Diagnostic::new(span, format!("the type that `{}` returns is not known", call.name.text))
                .help("assign the call to a typed scalar: `f32 x = call ..`")
        })?;
        let result = self.tables.scalars.add(Scalar { name: "result".to_string(), ty, is_mutable: false });
        let raw = self.raw_call(call)?;
        self.emit_raw(Raw { result: Some(result), ..raw }, span).map(|()| Value::Scalar(self.read(result)))
    }

    pub(super) fn call_for_effect(&mut self, call: &RawCall, span: Span) -> Result<()> {
        self.raw_call(call).and_then(|raw| self.emit_raw(raw, span))
    }

    fn signature(&self, call: &RawCall) -> crate::syntax::passthrough::Signature {
        let name = call.name.text.rsplit("::").next().unwrap_or_default();
        let mut found = self.items.iter().filter_map(|item| item.signature(name));
        let first = found.next().unwrap_or_default();
        // Only what all its overloads agree on can be relied on.
        found.fold(first, |mut agreed, other| {
            agreed.result = agreed.result.filter(|ty| other.result == Some(*ty));
            agreed.is_read_only =
                agreed.is_read_only.iter().zip(other.is_read_only).map(|(a, b)| *a && b).collect();
            agreed
        })
    }

    fn raw_call(&mut self, call: &RawCall) -> Result<Raw> {
        if SETREG.contains(&call.name.text.as_str()) {
            let [count] = self.exactly(&call.args, call.name.span)?;
            let registers =
                self.int(count)?.sym.constant().filter(|count| (24..=256).contains(count) && count % 8 == 0);
            let registers = registers.ok_or_else(|| {
                Diagnostic::new(count.span, "a register count is a constant multiple of 8, from 24 to 256")
            })?;
            return Ok(Raw {
                parts: vec![RawPart::Text(format!("{}<{registers}>();", call.name.text))],
                result: None,
                moves_registers: true,
            });
        }
        let template_args: Vec<String> =
            call.template_args.iter().map(|arg| self.template_arg(arg)).collect::<Result<_>>()?;
        let template =
            if template_args.is_empty() { String::new() } else { format!("<{}>", template_args.join(", ")) };
        let (mut parts, signature) =
            (vec![RawPart::Text(format!("{}{template}(", call.name.text))], self.signature(call));
        for (position, arg) in call.args.iter().enumerate() {
            parts.extend((position > 0).then(|| RawPart::Text(", ".to_string())));
            let is_written = signature.is_read_only.get(position) != Some(&true);
            let part = match &arg.kind {
                ast::ExprKind::Address(element) => match self.scalar(element)?.kind {
                    ExprKind::Load(view) => self.pointer_to(*view, is_written),
                    _ => return Err(Diagnostic::new(arg.span, "`&` takes an element: `&x.at(..)`")),
                },
                _ => match self.value(arg)? {
                    tensor @ (Value::View(_) | Value::Future(..) | Value::Roaming(_)) => {
                        let view = self.view_of(tensor, arg.span)?;
                        self.pointer_to(view, is_written)
                    }
                    Value::Accumulator(id) => RawPart::Registers(id),
                    other => passed(self.scalar_of(other, arg.span)?.narrowed(), is_written),
                },
            };
            parts.push(part);
        }
        parts.push(RawPart::Text(");".to_string()));
        Ok(Raw { parts, result: None, moves_registers: false })
    }

    fn template_arg(&mut self, arg: &TemplateArg) -> Result<String> {
        let expr = match arg {
            TemplateArg::Text(text) => return Ok(text.clone()),
            TemplateArg::Value(ast::Expr { kind: ast::ExprKind::Name(name), .. })
                if self.find(name).is_none() =>
            {
                return Ok(name.clone());
            }
            TemplateArg::Value(expr) => expr,
        };
        let value = self.scalar(expr)?;
        match value.integer() {
            Some(constant) if value.ty == Type::Bool => Ok((constant != 0).to_string()),
            Some(constant) => Ok(constant.to_string()),
            None => match value.as_index() {
                Some(sym) => {
                    self.known(sym, "a template argument", expr.span).map(|constant| constant.to_string())
                }
                None => Err(Diagnostic::new(
                    expr.span,
                    "a template argument is an integer that is known before the launch",
                )),
            },
        }
    }

    /// The names in `text` stand for what they do in Croqtile at this point.
    pub(super) fn inline_cpp(&mut self, text: &str, span: Span) -> Result<()> {
        for word in words(text).filter(|word| self.macros.contains(*word)) {
            let place = self.sources.place(span);
            self.hints.push(format!(
                "{place}: `{word}` is a macro, and macros do not expand inside the string of `__cpp__`"
            ));
        }
        let mut parts = Vec::new();
        for Piece { text, is_variable, may_be_assigned } in inline_pieces(text, span, self.sources) {
            let value =
                self.find(&text).filter(|_| is_variable).map(|_| self.lookup(&text, span)).transpose()?;
            let view = match value {
                Some(Value::Array(id, _, slot)) => View { slot, ..self.whole(id, span) },
                Some(tensor @ (Value::View(_) | Value::Future(..) | Value::Roaming(_))) => {
                    self.view_of(tensor, span)?
                }
                Some(Value::Accumulator(id)) => {
                    parts.push(RawPart::Registers(id));
                    continue;
                }
                Some(number @ (Value::Int(_) | Value::Scalar(_) | Value::Mutable(_))) => {
                    parts.push(passed(self.scalar_of(number, span)?, may_be_assigned));
                    continue;
                }
                _ => {
                    parts.push(RawPart::Text(text));
                    continue;
                }
            };
            // An argument is constant here unless it is declared `&`, so that its wrapper can take a `&`.
            let buffer = &self.tables.buffers[view.buffer];
            let is_written =
                buffer.space != Space::Global || buffer.is_written || !self.params.contains(&view.buffer);
            parts.push(self.pointer_to(view, is_written));
        }
        self.emit_raw(Raw { parts, result: None, moves_registers: false }, span)
    }
}
