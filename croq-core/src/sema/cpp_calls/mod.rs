//! `call`: C++ that the compiler cannot see into.

mod setreg;

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{DenseUse, Expr, ExprKind, Raw, RawPart, RegisterChange, Scalar, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{RawCall, TemplateArg};

/// Passes a scalar to C++. One that C++ is not to change goes as a temporary, so that its compiler enforces that.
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
        let buffer = &mut self.tables.buffers[view.buffer];
        buffer.is_exposed = true;
        buffer.dense_use.get_or_insert(DenseUse::PointerInCpp(view.span));
        if is_written {
            self.will_write(&view);
        }
        RawPart::Pointer { view, is_written }
    }

    pub(super) fn emit_raw(&mut self, raw: Raw, span: Span) -> Result<()> {
        if self.is_on_host() || self.path.short_circuit.is_some() {
            return Err(Error::unsupported(
                span,
                "device code outside `parallel`, or under `&&`, `||` or `?:`,",
            ));
        }
        self.function.is_unsafe = true;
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
        if let Some(refusal) = self.context.callees.refusal(&call.name) {
            return Err(refusal.into());
        }
        if RegisterChange::of_function(&call.name.text).is_some() {
            return Err(Error::new(span, format!("`{}` has no value", call.name.text))
                .help("make the call a statement of its own"));
        }
        let ty = self.signature(call).result.or(wanted).ok_or_else(|| {
            Error::new(span, format!("the type that `{}` returns is not known", call.name.text))
                .help("assign the call to a typed scalar: `f32 x = call ..`")
        })?;
        let result = self.tables.scalars.alloc(Scalar { name: "result".to_string(), ty, is_mutable: false });
        let raw = self.raw_call(call)?;
        self.emit_raw(Raw { result: Some(result), ..raw }, span).map(|()| Value::Scalar(self.read(result)))
    }

    pub(super) fn call_for_effect(&mut self, call: &RawCall, span: Span) -> Result<()> {
        if let Some(direction) = RegisterChange::of_function(&call.name.text) {
            return self.setreg_call(direction, call, span);
        }
        self.raw_call(call).and_then(|raw| self.emit_raw(raw, span))
    }

    fn signature(&self, call: &RawCall) -> crate::syntax::cpp::items::Signature {
        let name = call.name.text.rsplit("::").next().unwrap_or_default();
        let mut found = self.context.callees.signatures(name);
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
        if call.name.text.starts_with("__lib_") && !self.context.callees.is_on_device(&call.name.text) {
            return Err(Error::unsupported(
                call.name.span,
                format_args!("the library call `{}`", call.name.text),
            ));
        }
        if let Some(refusal) = self.context.callees.refusal(&call.name) {
            return Err(refusal.into());
        }
        let template_args: Vec<String> =
            call.template_args.iter().map(|arg| self.template_arg(arg)).collect::<Result<_>>()?;
        let template =
            if template_args.is_empty() { String::new() } else { format!("<{}>", template_args.join(", ")) };
        let mut parts = vec![RawPart::Text(format!(
            "\n{}{}{template}(",
            self.context.sources.line_marker(call.name.span),
            call.name.text
        ))];
        let signature = self.signature(call);
        for (position, arg) in call.args.iter().enumerate() {
            if position > 0 {
                parts.push(RawPart::Text(", ".to_string()));
            }
            let is_written = signature.is_read_only.get(position) != Some(&true);
            self.argument(arg, is_written, &mut parts)?;
        }
        parts.push(RawPart::Text(");".to_string()));
        Ok(Raw { parts, result: None })
    }

    fn argument(&mut self, arg: &ast::Expr, is_written: bool, parts: &mut Vec<RawPart>) -> Result<()> {
        let part = match &arg.kind {
            ast::ExprKind::Address(element) => match self.scalar(element)?.kind {
                ExprKind::Load(view) => self.pointer_to(*view, is_written),
                _ => return Err(Error::new(arg.span, "`&` takes an element: `&x.at(..)`")),
            },
            ast::ExprKind::Cast(ty, operand) => {
                parts.push(RawPart::Text(format!("({ty})")));
                return self.argument(operand, is_written, parts);
            }
            ast::ExprKind::Name(name) if name.text == "nullptr" && name.def.is_none() => {
                RawPart::Text(name.text.clone())
            }
            _ => match self.value(arg)? {
                tensor @ (Value::View(_) | Value::Future(..) | Value::DynamicFuture(_)) => {
                    let view = self.view_of(tensor, arg.span)?;
                    let view = self.guard_picks(view);
                    self.pointer_to(view, is_written)
                }
                Value::Accumulator(id) => RawPart::Registers(id),
                other => {
                    let value = self.scalar_of(other, arg.span)?;
                    passed(self.as_argument(value, arg.span)?, is_written)
                }
            },
        };
        parts.push(part);
        Ok(())
    }

    fn template_arg(&mut self, arg: &TemplateArg) -> Result<String> {
        let expr = match arg {
            TemplateArg::Text(text) => return Ok(text.clone()),
            TemplateArg::Value(ast::Expr { kind: ast::ExprKind::Name(name), .. }) if name.def.is_none() => {
                return Ok(name.text.clone());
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
                None => Err(Error::new(
                    expr.span,
                    "a template argument is an integer or a `bool` that is known before the launch",
                )),
            },
        }
    }
}
