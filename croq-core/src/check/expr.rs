//! Expressions: names, tuples, builtins and the choice of what a postfix form means.

use super::Checker;
use super::value::{Int, Value};
use crate::diagnostic::{Diagnostic, Result, counted};
use crate::ir::{BinaryOp, Expr, ExprKind, Scalar, StmtKind, View};
use crate::source::Span;
use crate::sym::Sym;
use crate::syntax::ast::{self, ExprKind as Syntax};
use crate::types::Type;

impl Checker<'_> {
    pub(super) fn value(&mut self, expr: &ast::Expr) -> Result<Value> {
        let span = expr.span;
        Ok(match &expr.kind {
            Syntax::Int(value, None) => Value::Int(Sym::from(*value).into()),
            Syntax::Int(value, Some(ty)) => Value::Scalar(Expr { kind: ExprKind::Int(*value), ty: *ty }),
            Syntax::Float(value, ty) => Value::Scalar(Expr { kind: ExprKind::Float(*value), ty: *ty }),
            Syntax::Bool(value) => Value::Scalar((*value).into()),
            Syntax::Name(name) if name == "_" => {
                return Err(Diagnostic::new(span, "`_` keeps a whole axis, and only `chunkat` takes it"));
            }
            Syntax::Name(name) => self.lookup(name, span)?,
            Syntax::Bound(name) => match self.lookup(&name.text, name.span)? {
                Value::Int(index) => Value::Int(self.bound(&index, name.span)?),
                Value::Tuple(indices) => Value::Tuple(
                    indices.iter().map(|index| self.bound(index, name.span)).collect::<Result<_>>()?,
                ),
                other => return Err(self.mismatch("an index", &other, name.span)),
            },
            Syntax::Compose(outer, inner) => Value::Int(self.compose(outer, inner, span)?),
            Syntax::Count(shape) => {
                let count = self
                    .syms(std::slice::from_ref(shape))?
                    .iter()
                    .try_fold(1.into(), |count: Sym, extent| self.tame(count * extent, span));
                Value::Int(count?.into())
            }
            Syntax::Tuple(items) => Value::Tuple(self.ints(items)?),
            Syntax::Unary(op, operand) => self.unary(*op, operand)?.into(),
            Syntax::Binary(op, left, right) if op.is_logical() => self.logical(*op, left, right)?.into(),
            Syntax::Binary(op, left, right) => {
                let operands = [self.scalar(left)?, self.scalar(right)?];
                self.binary(*op, operands, right.span, span)?.into()
            }
            Syntax::Select(test, yes, no) => self.select(test, yes, no)?.into(),
            Syntax::Step { target, op, is_postfix } => {
                self.step(target, *op, Some(*is_postfix), span)?.into()
            }
            Syntax::Convert(ty, operand) => Value::Scalar(self.scalar(operand)?.to(*ty)),
            Syntax::Member(receiver, member) => self.member(receiver, member)?,
            Syntax::Call(callee, args) => self.call(callee, args, span)?,
            Syntax::Subscript(array, slot) => self.subscript(array, slot, span)?,
        })
    }

    pub(super) fn bound(&self, index: &Int, span: Span) -> Result<Int> {
        index.bound.as_deref().cloned().ok_or_else(|| {
            Diagnostic::new(span, format!("{} has no bound", self.quote(span)))
                .help("only the index of a `parallel` or `foreach`, and `i # j` of two such, has one")
        })
    }

    fn compose(&mut self, outer: &ast::Expr, inner: &ast::Expr, span: Span) -> Result<Int> {
        let (high, low) = (self.int(outer)?, self.int(inner)?);
        let width = self.bound(&low, inner.span)?.sym;
        let bound = high.bound.map(|bound| self.tame(&bound.sym * &width, span)).transpose()?;
        Ok(Int {
            sym: self.tame(high.sym * width + low.sym, span)?,
            bound: bound.map(|bound| Box::new(bound.into())),
            cdiv: None,
        })
    }

    /// `++` or `--`. `is_postfix` is `None` where the value is not used.
    pub(super) fn step(
        &mut self,
        target: &ast::Expr,
        op: BinaryOp,
        is_postfix: Option<bool>,
        span: Span,
    ) -> Result<Expr> {
        let id = match self.value(target)? {
            Value::Mutable(id) if self.nest.is_some() => id,
            other => return Err(self.mismatch("a mutable scalar", &other, target.span)),
        };
        let mut result = self.read(id);
        if is_postfix == Some(true) {
            let name = format!("{}_before", self.tables.scalars[id].name);
            let before = self.tables.scalars.add(Scalar { name, ty: result.ty, is_mutable: false });
            self.emit(StmtKind::Declare(before, result), span);
            result = self.read(before);
        }
        let next = self.binary(op, [self.read(id), Sym::from(1).into()], span, span)?.to(result.ty);
        self.emit_effect(StmtKind::Assign(id, next), span);
        Ok(result)
    }

    fn member(&mut self, receiver: &ast::Expr, member: &ast::Name) -> Result<Value> {
        match (member.text.as_str(), self.value(receiver)?) {
            ("span", Value::View(view) | Value::Future(view, _)) => {
                Ok(Value::Tuple(view.shape().into_iter().map(Int::from).collect()))
            }
            ("data", future @ Value::Future(..)) => Ok(Value::View(self.to_view(future, receiver.span)?)),
            ("span", other) => Err(self.mismatch("a tensor", &other, receiver.span)),
            ("data", other) => Err(self.mismatch("a future", &other, receiver.span)),
            (other, _) => {
                Err(Diagnostic::unsupported(member.span, format_args!("`.{other}` without arguments")))
            }
        }
    }

    fn call(&mut self, callee: &ast::Expr, args: &[ast::Expr], span: Span) -> Result<Value> {
        match &callee.kind {
            Syntax::Name(name) if self.find(name).is_none() => {
                return self.builtin(name, args, callee.span, span);
            }
            Syntax::Member(receiver, method) if method.text != "span" => {
                return self.method(receiver, method, args, span);
            }
            _ => {}
        }
        let items = match self.value(callee)? {
            Value::Tuple(items) => items,
            other => return Err(self.mismatch("a shape or tuple", &other, callee.span)),
        };
        let [position] = self.exactly(args, span)?;
        let index = self.int(position)?.sym.constant().and_then(|index| usize::try_from(index).ok());
        index.and_then(|index| items.get(index)).cloned().map(Value::Int).ok_or_else(|| {
            let axes = counted(items.len(), "axis", "axes");
            Diagnostic::new(
                position.span,
                format!("{} has {axes}, and this is not the number of one", self.quote(callee.span)),
            )
        })
    }

    pub(super) fn exactly<'e, const N: usize>(
        &self,
        args: &'e [ast::Expr],
        span: Span,
    ) -> Result<&'e [ast::Expr; N]> {
        let wanted = counted(N, "argument", "arguments");
        args.try_into().map_err(|_| Diagnostic::new(span, format!("this takes {wanted}, not {}", args.len())))
    }

    fn builtin(&mut self, name: &str, args: &[ast::Expr], name_span: Span, span: Span) -> Result<Value> {
        match name {
            "cdiv" => {
                let [a, b] = self.exactly(args, span)?;
                let (extent, tile) = (self.int(a)?.sym, self.int(b)?.sym);
                let tile = self.nonzero(&tile, b.span)?;
                let sym = self.tame(self.tables.ranges.cdiv(&extent, &tile), span)?;
                Ok(Value::Int(Int { sym, bound: None, cdiv: Some([extent, tile]) }))
            }
            "__min" | "__max" => {
                let [a, b] = self.exactly(args, span)?;
                let (a, b, is_min) = (self.scalar(a)?, self.scalar(b)?, name == "__min");
                if let (Some(a), Some(b), ranges) = (a.as_index(), b.as_index(), &self.tables.ranges) {
                    return Ok(Value::Int(
                        self.tame(if is_min { ranges.min(a, b) } else { ranges.max(a, b) }, span)?.into(),
                    ));
                }
                let operands = super::operators::unified([a, b]);
                let ty: Type = operands[0].ty;
                Ok(Value::Scalar(Expr {
                    kind: ExprKind::Call(if is_min { "min" } else { "max" }, operands.into()),
                    ty,
                }))
            }
            _ if name.starts_with("__") || name == "select" => {
                Err(Diagnostic::unsupported(name_span, format_args!("`{name}`")))
            }
            _ => Err(Diagnostic::new(name_span, format!("there is no function `{name}`"))),
        }
    }

    fn subscript(&mut self, array: &ast::Expr, slot: &ast::Expr, span: Span) -> Result<Value> {
        match self.value(array)? {
            Value::Array(id) => {
                let (index, buffer) = (self.int(slot)?.sym, &self.tables.buffers[id]);
                let (name, slots, shape) = (buffer.name.clone(), buffer.slots, buffer.shape.clone());
                Ok(Value::View(View::whole(
                    id,
                    self.slot_in_range(&index, slots, &name, slot.span)?,
                    &shape,
                    span,
                )))
            }
            Value::Ring(id) => {
                let index = self.int(slot)?.sym;
                self.ring_slot(id, &index, None, slot.span)
            }
            other => Err(self
                .mismatch("an array of buffers or events", &other, array.span)
                .help("elements are read with `.at(..)`")),
        }
    }
}
