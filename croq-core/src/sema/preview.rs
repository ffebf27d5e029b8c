//! Works out the shape of an expression that stands further down than the current statement.
//!
//! ```text
//! o = mma.fill 0;
//! foreach k in 8 {
//!   o *= scale;                               needs the shape of `o`, which its first multiply gives
//!   a = mma.load p.chunkat(_, k);
//!   mma.row.row o, a, v.chunkat(_, k);        so the shapes of `a` and of this view are asked for ahead
//! }
//! ```
//!
//! Only the definitions that the expression depends on are looked at, by the initializers that name resolution has
//! recorded. Each gets a stand-in: an index is a new variable, and a buffer or a tile is a view that nothing declares.
//! No statement is checked, and nothing is emitted or reported. The answer is never trusted: when sema reaches the
//! expression, it compares the real value with what has been assumed.

use std::collections::HashSet;

use super::Checker;
use super::errors::{Error, Result};
use super::value::{Int, Value};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{Buffer, MmaTile, Space, View};
use crate::resolve::{Condition, Definition, FirstMultiply, Holder, Initializer};
use crate::syntax::ast::{self, CopyForm, DefId, Destination, ExprKind as Syntax};
use crate::target::mma::check_registers;

/// A step of the depth-first walk over definitions. It has its own stack, since a chain of them has no limit.
enum Visit {
    Enter(DefId),
    Evaluate(DefId),
}

/// The definitions that one preview has come to.
#[derive(Default)]
struct StandIns {
    entered: HashSet<DefId>,
    /// The values that they had before.
    replaced: Vec<(DefId, Option<Value>)>,
}

fn add_names(exprs: &[&ast::Expr], stack: &mut Vec<Visit>) {
    for expr in exprs {
        expr.any(&mut |part| {
            if let Syntax::Name(name) | Syntax::Bound(name) = &part.kind
                && let Some(def) = name.def
            {
                stack.push(Visit::Enter(def));
            }
            if let Some(returned) = part.as_inlined().and_then(|call| call.function.as_ref()?.returned()) {
                add_names(&[returned], stack);
            }
            false
        });
    }
}

fn exprs_of_multiply(multiply: &FirstMultiply) -> Vec<&ast::Expr> {
    let mut exprs: Vec<&ast::Expr> = multiply.operands.iter().collect();
    if let Some(Holder::Threads(bounds)) = &multiply.holder {
        exprs.push(bounds);
    }
    exprs
}

fn exprs_of(initializer: &Initializer) -> Vec<&ast::Expr> {
    match initializer {
        Initializer::Value(expr) | Initializer::Index { bounds: expr, .. } => vec![expr],
        Initializer::Tensor { shape, .. } => shape.iter().collect(),
        Initializer::Copy(copy) => match (&copy.destination, &copy.form) {
            (Destination::View(view), _) => vec![view],
            (_, CopyForm::Plain) => vec![&copy.source],
            (_, CopyForm::Transpose(args)) => args.iter().chain([&copy.source]).collect(),
            (_, CopyForm::Pad(args)) => args.iter().chain([&copy.source]).collect(),
        },
        Initializer::Product { multiply, .. } => {
            multiply.as_deref().map(exprs_of_multiply).unwrap_or_default()
        }
    }
}

impl Checker<'_> {
    /// The type that `multiply` sums in unless its accumulator names one, and the tile that it gives.
    pub(super) fn preview_product(&mut self, multiply: &FirstMultiply) -> Result<(Type, MmaTile)> {
        self.preview_multiply(multiply, Self::product)
    }

    /// The same for a multiply of tile values, whose tile has only a shape.
    pub(super) fn preview_product_shape(&mut self, multiply: &FirstMultiply) -> Result<(Type, [u32; 2])> {
        self.preview_multiply(multiply, Self::product_shape)
    }

    pub(super) fn preview_view(&mut self, expr: &ast::Expr) -> Result<View> {
        self.preview(&[], &[expr], |checker| checker.view(expr))
    }

    /// Evaluates `multiply` by the facts that hold here. If those do not decide its shape, the conditions on the way
    /// to it take their place.
    fn preview_multiply<T>(
        &mut self,
        multiply: &FirstMultiply,
        evaluate: fn(&mut Self, &FirstMultiply) -> Result<T>,
    ) -> Result<T> {
        // A preview has a stand-in for each accumulator without a shape, except one whose shape depends on itself.
        if self.calls.is_previewing {
            return Err(Error::Reported);
        }
        let exprs = exprs_of_multiply(multiply);
        let from_here = self.preview(&[], &exprs, |checker| evaluate(checker, multiply));
        if !matches!(from_here, Err(Error::Invalid(..) | Error::Reported)) {
            return from_here;
        }
        let first_fact = self.launch().first_fact;
        let local_facts = self.tables.ranges.set_aside(first_fact);
        let result = self.preview(&multiply.conditions, &exprs, |checker| evaluate(checker, multiply));
        self.tables.ranges.restore(local_facts);
        result
    }

    /// Runs `evaluate` under `conditions`, with stand-ins for the definitions that `exprs` depend on, and then takes
    /// those back.
    fn preview<T>(
        &mut self,
        conditions: &[Condition],
        exprs: &[&ast::Expr],
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let path = self.path.clone();
        let mark = self.tables.ranges.mark();
        let launch = self.launch_mut();
        let body = std::mem::take(&mut launch.body);
        let position = launch.tiles.position.take();
        // Code that never runs breaks no rule and asks the host for no check.
        self.path.is_dead = true;
        self.path.short_circuit = None;
        let was_previewing = std::mem::replace(&mut self.calls.is_previewing, true);

        let mut stand_ins = StandIns::default();
        for Condition { test, truth } in conditions {
            self.add_stand_ins(&[test], &mut stand_ins);
            if let Ok(test) = self.condition(test) {
                test.assume(*truth, &mut self.tables.ranges);
            }
        }
        self.add_stand_ins(exprs, &mut stand_ins);
        let result = evaluate(self);

        for (def, value) in stand_ins.replaced {
            self.bindings.replace(def, value);
        }
        let launch = self.launch_mut();
        launch.body = body;
        launch.tiles.position = position;
        self.tables.ranges.forget(mark);
        self.path = path;
        self.calls.is_previewing = was_previewing;
        result
    }

    /// Binds the definitions that `exprs` depend on to their stand-ins.
    fn add_stand_ins(&mut self, exprs: &[&ast::Expr], StandIns { entered, replaced }: &mut StandIns) {
        let mut stack = Vec::new();
        add_names(exprs, &mut stack);
        while let Some(visit) = stack.pop() {
            let (def, stand_in) = match visit {
                Visit::Enter(def) if !entered.insert(def) => continue,
                Visit::Enter(def) if self.lacks_shape(def) => {
                    stack.push(Visit::Evaluate(def));
                    if let Some(initializer) = &self.resolved.definitions[def].initializer {
                        add_names(&exprs_of(initializer), &mut stack);
                    }
                    continue;
                }
                Visit::Enter(def) => (def, self.value_later(def)),
                Visit::Evaluate(def) => {
                    let definition = &self.resolved.definitions[def];
                    (def, self.stand_in(definition).ok())
                }
            };
            replaced.push((def, self.bindings.replace(def, stand_in)));
        }
    }

    fn lacks_shape(&self, def: DefId) -> bool {
        match self.bindings.get(def) {
            None => true,
            Some(Value::Accumulator(id) | Value::Accumulators(id, ..)) => {
                self.tables.accumulators[*id].tile.is_none()
            }
            Some(Value::Tile(id)) => self.is_unshaped(*id),
            Some(Value::DynamicFuture(future)) => !self.has_data(*future),
            Some(_) => false,
        }
    }

    /// What a definition that has a value may stand for further down.
    fn value_later(&mut self, def: DefId) -> Option<Value> {
        Some(match self.bindings.get(def)?.clone() {
            // It may have been awaited by then.
            Value::Future(view, _) => Value::Future(view, None),
            // A loop may run over the index of a `with` by then.
            Value::Indices(axes) if !axes.iter().all(|axis| self.bindings.running.contains(axis)) => {
                let bound = |axis: &usize| -> Option<Int> {
                    self.bindings.indices[*axis].value.bound.as_deref().cloned()
                };
                let bounds: Vec<Int> = axes.iter().filter_map(bound).collect();
                self.any_index(bounds)
            }
            other => other,
        })
    }

    fn any_index(&mut self, bounds: Vec<Int>) -> Value {
        let mut axes = Vec::new();
        for bound in bounds {
            let var = self.tables.ranges.counter("index", Origin::Loop, &bound.sym);
            axes.push(Int { sym: var.into(), bound: Some(bound.into()), cdiv: None });
        }
        Value::from_axes(axes)
    }

    fn any_integer(&mut self, name: &str) -> Sym {
        let [least, greatest] = [i32::MIN, i32::MAX].map(Sym::from);
        self.tables.ranges.declare(name, Origin::Opaque, &least, &greatest).into()
    }

    /// A view like `view` that may be anywhere. It stands for a choice between stand-ins, which share no buffer.
    pub(super) fn placed_anywhere(&mut self, view: &View) -> View {
        let mut view = view.clone();
        for coordinate in view.coordinates_mut() {
            *coordinate = self.any_integer("at");
        }
        view
    }

    fn stand_in(&mut self, definition: &Definition) -> Result<Value> {
        let Definition { name, span, initializer, .. } = definition;
        let Some(initializer) = initializer else { return Ok(Value::Int(self.any_integer(name).into())) };
        let (element, shape, array_rank) = match initializer {
            Initializer::Value(expr) => return self.value(expr).map(|value| self.named(name, value, *span)),
            Initializer::Index { bounds, axis } => {
                let mut bounds = self.ints(std::slice::from_ref(bounds))?;
                if let Some(axis) = axis {
                    bounds = vec![bounds.get(*axis).ok_or(Error::Reported)?.clone()];
                }
                return Ok(self.any_index(bounds));
            }
            Initializer::Copy(copy) => {
                if let Destination::View(view) = &copy.destination {
                    return self.view(view).map(|view| Value::Future(view, None));
                }
                let source = self.view(&copy.source)?;
                let (source, _) = self.transform(source, &copy.form)?;
                (self.tables.buffers[source.buffer].element, source.shape(), 0)
            }
            Initializer::Tensor { element, shape, array_rank } => (*element, self.syms(shape)?, *array_rank),
            Initializer::Product { element, array_rank, multiply } => {
                let (default, shape) = self.product_shape(multiply.as_deref().ok_or(Error::Reported)?)?;
                (element.unwrap_or(default), shape.map(Sym::from).to_vec(), *array_rank)
            }
        };
        if definition.is_tile() && array_rank == 0 && self.resolved.has_tile_values {
            return self.undeclared_tile(element, &shape, *span);
        }
        self.undeclared_buffer(element, shape, array_rank, *span)
    }

    fn undeclared_buffer(
        &mut self,
        element: Type,
        shape: Vec<Sym>,
        array_rank: usize,
        span: Span,
    ) -> Result<Value> {
        if shape.is_empty() {
            return Err(Error::Reported);
        }
        self.element_count(&shape, span)?;
        let id = self.tables.buffers.alloc(Buffer::new("stand_in", element, shape, Space::Local, span));
        Ok(match array_rank {
            0 => Value::View(self.whole(id, span)),
            _ => Value::Array(id, vec![1; array_rank], Sym::default()),
        })
    }

    fn product(&mut self, multiply: &FirstMultiply) -> Result<(Type, MmaTile)> {
        let span = multiply.operands[0].span;
        let threads = match multiply.holder.as_ref().ok_or(Error::Reported)? {
            Holder::Group(level) => level.threads(),
            Holder::Threads(bounds) => {
                let bounds = self.syms(std::slice::from_ref(bounds))?;
                let count = self.element_count(&bounds, span)?;
                self.fixed(&count, "the bound of a `thread` level", span)?
            }
        };
        if !matches!(threads, 32 | 128) {
            return Err(Error::Reported);
        }
        let (sum_type, [rows, columns]) = self.product_shape(multiply)?;
        check_registers([rows, columns], threads / 32, span)?;
        Ok((sum_type, MmaTile { rows, columns, warps: threads / 32 }))
    }

    fn product_shape(&mut self, multiply: &FirstMultiply) -> Result<(Type, [u32; 2])> {
        let (element, a) = self.operand_shape(&multiply.operands[0])?;
        let (_, b) = self.operand_shape(&multiply.operands[1])?;
        let rows = a[usize::from(multiply.transposed[0])];
        let columns = b[usize::from(multiply.transposed[1])];
        let sum_type = if element.is_float() || multiply.is_scaled { Type::F32 } else { Type::S32 };
        Ok((sum_type, [rows, columns]))
    }

    fn operand_shape(&mut self, operand: &ast::Expr) -> Result<(Type, [u32; 2])> {
        match self.value(operand)? {
            Value::Fragment(id) => Ok((self.tables.fragments[id].element, self.tables.fragments[id].shape)),
            tile @ Value::Tile(_) => self.tile_operand_shape(tile, operand.span),
            Value::Accumulator(id) => {
                let accumulator = &self.tables.accumulators[id];
                let (element, tile) = accumulator.element.zip(accumulator.tile).ok_or(Error::Reported)?;
                Ok((element, [tile.rows, tile.columns]))
            }
            other => {
                let view = self.view_of(other, operand.span)?;
                let (view, shape) = self.matrix(view)?;
                Ok((self.tables.buffers[view.buffer].element, shape))
            }
        }
    }
}
