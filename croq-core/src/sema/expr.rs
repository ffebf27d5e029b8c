//! Expressions: names, tuples, builtins and the choice of what a postfix form means.

use super::Checker;
use super::errors::{Error, Result};
use super::value::{Int, Value};
use crate::base::diagnostic::counted;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind, MBarrierRef, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::ExprKind as Syntax;

/// Which value of its target `++` or `--` gives.
#[derive(Clone, Copy)]
pub(super) enum StepValue {
    Old,
    New,
}

impl Checker<'_> {
    /// Evaluates an expression by its form. [`Checker::value`] decides whether that is done for each element of a tile.
    pub(super) fn form_value(&mut self, expr: &ast::Expr) -> Result<Value> {
        let span = expr.span;
        Ok(match &expr.kind {
            Syntax::Int(value, None) => literal(*value, span)?,
            Syntax::Int(value, Some(ty)) => Value::Scalar(Expr { kind: ExprKind::Int(*value), ty: *ty }),
            Syntax::Float(value, ty) => Value::Scalar(Expr { kind: ExprKind::Float(*value), ty: *ty }),
            Syntax::Position(position) => match &self.bindings.subscripted_tuple {
                Some(items) => self.item(items, &(*position).into(), span, span)?,
                None => literal(*position, span)?,
            },
            Syntax::Raw(call) => self.call_for_value(call, None, span)?,
            Syntax::Inlined(call) => self.inlined_value(call, span)?,
            Syntax::Results(_) => unreachable!("only the `return` of a `__co__` function has several values"),
            Syntax::Address(_) => return Err(Error::new(span, "only `call` takes an address")),
            Syntax::Cast(..) => return Err(Error::new(span, "only `call` takes a cast to a C++ type")),
            Syntax::Text(_) => {
                return Err(Error::new(span, "a string is only for `print`, `assert`, `asm` and `__cpp__`"));
            }
            Syntax::Anonymous => {
                return Err(Error::new(span, "only a parameter or a result can have an extent with no name"));
            }
            Syntax::Strided(..) => return Err(Error::new(span, "only `.view` takes strides")),
            Syntax::Bool(value) => Value::Scalar((*value).into()),
            Syntax::Name(name) if name.text == "_" => {
                return Err(Error::new(
                    span,
                    "`_` keeps a whole axis, and only `chunkat`, `subspan` and `view` take it",
                ));
            }
            Syntax::Name(name) => self.lookup(name)?,
            Syntax::Bound(name) => match self.lookup(name)? {
                Value::Int(index) => Value::Int(self.bound(&index, name.span)?),
                Value::Tuple(indices) => Value::Tuple(
                    indices.iter().map(|index| self.bound(index, name.span)).collect::<Result<_>>()?,
                ),
                other => return Err(self.mismatch("an index", &other, name.span)),
            },
            Syntax::Compose(outer, inner) => Value::Int(self.compose(outer, inner, span)?),
            Syntax::Count(shape) => {
                if shape
                    .as_name()
                    .is_some_and(|name| name.def.is_none() && Type::from_name(&name.text).is_some())
                {
                    return Err(Error::unsupported(span, "the size of a type"));
                }
                let extents = match self.value(shape)? {
                    Value::Tuple(ints) => ints.into_iter().map(|int| int.sym).collect(),
                    Value::Int(int) => vec![int.sym],
                    other => self.shape_of(other, shape.span)?,
                };
                Value::Int(self.element_count(&extents, span)?.into())
            }
            Syntax::Tuple(items) => Value::Tuple(self.ints(items)?),
            Syntax::Unary(op, operand) => self.unary(*op, operand)?.into(),
            Syntax::Binary(op, left, right) if op.is_logical() => self.logical(*op, left, right)?.into(),
            Syntax::Binary(op, left, right) => {
                let operands = [self.value(left)?, self.value(right)?];
                self.elementwise(operands, [left.span, right.span], &mut |checker, [a, b]| {
                    // An index keeps its bound when a number is added.
                    let bound = match (&a, &b, op) {
                        (
                            Value::Int(a),
                            Value::Int(Int { bound: None, .. }),
                            BinaryOp::Add | BinaryOp::Subtract,
                        ) => a.bound.clone(),
                        _ => None,
                    };
                    let operands = [checker.scalar_of(a, left.span)?, checker.scalar_of(b, right.span)?];
                    Ok(match checker.binary(*op, operands, right.span, span)?.into() {
                        Value::Int(int) => Value::Int(Int { bound, ..int }),
                        other => other,
                    })
                })?
            }
            Syntax::Select(test, yes, no) => self.select(test, yes, no)?.into(),
            Syntax::Step { target, op, is_postfix } => self
                .step(target, *op, if *is_postfix { StepValue::Old } else { StepValue::New }, span)?
                .into(),
            Syntax::Convert(ty, operand) => Value::Scalar(self.scalar(operand)?.cast(*ty)),
            Syntax::BitCast(ty, operand) => self.bit_cast_value(operand, *ty, span)?,
            Syntax::Nibbles { nibble, converts, operand } => {
                self.nibbles(operand, *nibble, *converts, span)?
            }
            Syntax::Collective(name, level, operand) => {
                Value::Scalar(self.level_collective(name, *level, operand, span)?)
            }
            Syntax::Member(receiver, member) => self.member(receiver, member)?,
            Syntax::Call(callee, args) => self.call(callee, args, span)?,
            Syntax::Subscript(array, slot) => self.subscript(array, slot, span)?,
        })
    }

    /// A value that is about to be converted to `wanted`, if that is known.
    pub(super) fn value_for(&mut self, expr: &ast::Expr, wanted: Option<Type>) -> Result<Value> {
        if let Syntax::Raw(call) = &expr.kind {
            self.call_for_value(call, wanted, expr.span)
        } else {
            self.value(expr)
        }
    }

    /// Applies `each` to two numbers, or along a tuple.
    pub(super) fn elementwise(
        &mut self,
        operands: [Value; 2],
        spans: [Span; 2],
        each: &mut dyn FnMut(&mut Self, [Value; 2]) -> Result<Value>,
    ) -> Result<Value> {
        let lengths = operands
            .each_ref()
            .map(|operand| if let Value::Tuple(ints) = operand { Some(ints.len()) } else { None });
        let length = match lengths {
            [None, None] => return each(self, operands),
            [Some(a), Some(b)] if a != b => {
                let message = format!(
                    "{} has {a} elements, but {} has {b}",
                    self.quote(spans[0]),
                    self.quote(spans[1])
                );
                return Err(Error::new(spans[1], message).about(spans[0]).about(spans[1]));
            }
            [Some(length), _] | [_, Some(length)] => length,
        };
        let mut results = Vec::new();
        for at in 0..length {
            let result = each(
                self,
                operands.each_ref().map(|operand| {
                    if let Value::Tuple(ints) = operand {
                        Value::Int(ints[at].clone())
                    } else {
                        operand.clone()
                    }
                }),
            )?;
            if length == 1 && !matches!(result, Value::Int(_)) {
                return Ok(result);
            }
            results.push(self.int_of(result, spans[0].to(spans[1]))?);
        }
        Ok(Value::Tuple(results))
    }

    fn shape_of(&mut self, value: Value, span: Span) -> Result<Vec<Sym>> {
        match value {
            Value::Future(view, _) => Ok(view.shape()),
            Value::DynamicFuture(future) => Ok(self.used_destination(future, span)?.first().shape()),
            Value::Tile(id) => self.tile_span(id, span),
            Value::Accumulator(id) => self.frag_span(id, span),
            Value::Array(id, ..) => Ok(self.tables.buffers[id].shape.clone()),
            other => Ok(self.view_of(other, span)?.shape()),
        }
    }

    /// The element of a tuple at `position`. `of` is where the tuple is named.
    fn item(&self, items: &[Int], position: &Sym, of: Span, span: Span) -> Result<Value> {
        let found = position.constant().and_then(|index| items.get(usize::try_from(index).ok()?));
        found.cloned().map(Value::Int).ok_or_else(|| {
            Error::new(
                span,
                format!(
                    "{} has {}, and this is not the number of one",
                    self.quote(of),
                    counted(items.len(), "axis", "axes")
                ),
            )
            .about(of)
            .help("axes count from 0, and the number is a constant")
        })
    }

    pub(super) fn bound(&self, index: &Int, span: Span) -> Result<Int> {
        index.bound.as_deref().cloned().ok_or_else(|| {
            Error::new(span, format!("{} has no bound", self.quote(span)))
                .about(span)
                .help("only the index of a `parallel` or `foreach`, and `i # j` of two such, has one")
        })
    }

    fn compose(&mut self, outer: &ast::Expr, inner: &ast::Expr, span: Span) -> Result<Int> {
        let high = self.int(outer)?;
        let low = self.int(inner)?;
        let width = self.bound(&low, inner.span)?.sym;
        let bound = high.bound.map(|bound| self.representable(&bound.sym * &width, span)).transpose()?;
        let start = self.binary(BinaryOp::Multiply, [high.sym.into(), width.into()], span, span)?;
        let sum = self.binary(BinaryOp::Add, [start, low.sym.into()], span, span)?;
        Ok(Int {
            sym: self.int_of(sum.into(), span)?.sym,
            bound: bound.map(|bound| Box::new(bound.into())),
            cdiv: None,
        })
    }

    /// Checks `++` or `--`, and returns the old or the new value.
    pub(super) fn step(
        &mut self,
        target: &ast::Expr,
        op: BinaryOp,
        wanted: StepValue,
        span: Span,
    ) -> Result<Expr> {
        // Seen from further up, the target may have any value, both before and after the step.
        if self.calls.is_previewing {
            return self.scalar(target);
        }
        let is_cell =
            matches!(target.as_name().and_then(|name| self.bindings.find(name)), Some(Value::Cell(_)));
        let now = match self.value(target)? {
            Value::Mutable(id) => self.read(id),
            Value::Scalar(element) if is_cell => element,
            other => return Err(self.mismatch("a mutable scalar", &other, target.span)),
        };
        self.check_assignable(target)?;
        let result = match wanted {
            StepValue::Old => self.snapshot("before", now.clone(), span),
            StepValue::New => now.clone(),
        };
        let next = self.binary(op, [now.clone(), Sym::from(1).into()], span, span)?.to(now.ty);
        let write = match now.kind {
            ExprKind::Scalar(id) => StmtKind::Assign(id, next),
            ExprKind::Load(cell) => StmtKind::Store(*cell, next),
            _ => unreachable!("it is a mutable scalar or a cell"),
        };
        self.emit_effect(write, span);
        Ok(result)
    }

    fn member(&mut self, receiver: &ast::Expr, member: &ast::Name) -> Result<Value> {
        match (member.text.as_str(), self.value(receiver)?) {
            ("span", value) => {
                Ok(Value::Tuple(self.shape_of(value, receiver.span)?.into_iter().map(Int::from).collect()))
            }
            (
                "data",
                tensor @ (Value::Future(..) | Value::DynamicFuture(_) | Value::Spent | Value::View(_)),
            ) => Ok(Value::View(self.view_of(tensor, receiver.span)?)),
            ("data", other) => Err(self.mismatch("a future", &other, receiver.span)),
            ("mdata", _) => Err(Error::unsupported(member.span, "`.mdata`")),
            (other, _) => {
                Err(Error::new(member.span, format!("{} has no `.{other}`", self.quote(receiver.span)))
                    .about(receiver.span)
                    .offer(other, &["span", "data"]))
            }
        }
    }

    fn call(&mut self, callee: &ast::Expr, args: &[ast::Expr], span: Span) -> Result<Value> {
        match &callee.kind {
            Syntax::Name(name) if name.def.is_none() => {
                return self.builtin(&name.text, args, callee.span, span);
            }
            Syntax::Member(receiver, method) if method.text != "span" => {
                return self.method(receiver, method, args, span);
            }
            _ => {}
        }
        let [position] = self.exactly(args, span)?;
        let indexed = self.value(callee)?;
        let at = self.int(position)?.sym;
        match indexed {
            Value::Tuple(items) => self.item(&items, &at, callee.span, position.span),
            // `i(2)` is the index at 2, and `i(-1)` at its last value.
            Value::Int(index) => {
                let from_end = if at.constant().is_some_and(|at| at < 0) {
                    self.bound(&index, callee.span)?.sym
                } else {
                    0.into()
                };
                Ok(Value::Int(Int {
                    sym: at + from_end,
                    bound: Some(self.bound(&index, callee.span)?.into()),
                    cdiv: None,
                }))
            }
            other => Err(self.mismatch("a shape, a tuple or an index", &other, callee.span)),
        }
    }

    pub(super) fn check_argument_count(&self, args: &[ast::Expr], count: usize, span: Span) -> Result<()> {
        let error = || -> Error {
            Error::new(
                span,
                format!("this takes {}, not {}", counted(count, "argument", "arguments"), args.len()),
            )
        };
        (args.len() == count).then_some(()).ok_or_else(error)
    }

    pub(super) fn exactly<'e, const N: usize>(
        &self,
        args: &'e [ast::Expr],
        span: Span,
    ) -> Result<[&'e ast::Expr; N]> {
        self.check_argument_count(args, N, span).map(|()| std::array::from_fn(|at| &args[at]))
    }

    /// The slots before entry `index` of an array of these `lengths`.
    fn first_slot(&mut self, index: &Sym, lengths: &[u32], array: &str, span: Span) -> Result<Sym> {
        Ok(self.slot_in_range(index, lengths[0], array, span)? * lengths[1..].iter().product::<u32>())
    }

    fn subscript(&mut self, array: &ast::Expr, items: &[ast::Expr], span: Span) -> Result<Value> {
        let indexed = self.value(array)?;
        if let Value::Tuple(source) = indexed {
            let outer = self.bindings.subscripted_tuple.replace(source);
            let derived = self.ints(items);
            self.bindings.subscripted_tuple = outer;
            return derived.map(Value::Tuple);
        }
        let [slot] = self.exactly(items, span)?;
        let index = self.int(slot)?.sym;
        match indexed {
            Value::Accumulators(id, lengths, first) => {
                let name = self.tables.accumulators[id].name.clone();
                let slot = self
                    .first_slot(&index, &lengths, &name, slot.span)
                    .map_err(|error| error.about(array.span))?
                    + first;
                Ok(match &lengths[1..] {
                    [] => Value::Accumulator(self.part(id, slot)),
                    inner => Value::Accumulators(id, inner.to_vec(), slot),
                })
            }
            Value::Array(id, lengths, first) => {
                let name = self.tables.buffers[id].name.clone();
                let slot = self
                    .first_slot(&index, &lengths, &name, slot.span)
                    .map_err(|error| error.about(array.span))?
                    + first;
                Ok(match &lengths[1..] {
                    [] => Value::View(View::whole(id, slot, &self.tables.buffers[id].shape, span)),
                    inner => Value::Array(id, inner.to_vec(), slot),
                })
            }
            Value::Ring(id, lengths, first) => {
                let name = self.tables.mbarriers[id].name.clone();
                let slot = self
                    .first_slot(&index, &lengths, &name, slot.span)
                    .map_err(|error| error.about(array.span))?
                    + first;
                Ok(match &lengths[1..] {
                    [] => Value::Event(MBarrierRef::new(id, slot)),
                    inner => Value::Ring(id, inner.to_vec(), slot),
                })
            }
            other => Err(self
                .mismatch("an array of buffers, accumulators or events", &other, array.span)
                .help("elements are read with `.at(..)`")),
        }
    }
}

fn literal(value: i128, span: Span) -> Result<Value> {
    Expr::literal(value).map(Value::from).ok_or_else(|| super::operators::overflow(span))
}
