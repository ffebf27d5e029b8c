//! The `mma` statements on tile values. The compiler divides such a multiply between warps, and stages its operands.

use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    Buffer, Id, MmaSource, MmaTile, OperandRole, OperandSource, Side, Space, Tile, TileMultiply, TileOp,
    TileOperand,
};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::{Mma, Multiply, Name};
use crate::target::mma::{MMA_ROW_BYTES, check_registers};

/// An operand with the type of its elements, and its shape.
struct Matrix {
    operand: TileOperand,
    element: Type,
    shape: [u32; 2],
}

impl Checker<'_> {
    /// The tile value that `expr` names, or takes a chunk of.
    fn named_tile_value(&self, expr: &ast::Expr) -> Option<Id<Tile>> {
        let whole = expr.as_method_call("chunkat").map_or(expr, |(whole, _)| whole);
        match whole.as_name().and_then(|name| self.bindings.find(name)) {
            Some(Value::Tile(id)) => Some(*id),
            _ => None,
        }
    }

    /// Checks `mma` if it is about tile values, and says whether it is.
    pub(in crate::sema) fn mma_on_values(&mut self, mma: &Mma, span: Span) -> Result<bool> {
        match mma {
            Mma::Declare { name, element, value } if self.is_of_block(name) => {
                self.define(name, |checker| {
                    let value = checker.scalar(value)?;
                    checker.declare_sum(name, *element, value, span)
                })?
            }
            Mma::Refill { accumulator, value } if self.named_tile_value(accumulator).is_some() => {
                let target = self.value(accumulator)?;
                self.assign_tile_value((target, accumulator.span), None, value, span)?;
            }
            Mma::Load { name, swizzle, view, .. } if self.is_of_block(name) => {
                self.define(name, |checker| checker.load_matrix(name, swizzle.as_ref(), view, span))?;
            }
            Mma::LoadInto { view, tile } if self.named_tile_value(tile).is_some() => {
                let view = self.view(view)?;
                let target = self.value(tile)?;
                let rank =
                    self.tile_from(target.clone(), tile.span).map(|id| self.tables.tiles[id].shape.len())?;
                let named = view.span;
                let loaded =
                    self.load_tile(if view.axes.len() > rank { view.squeeze() } else { view }, None, span)?;
                self.assign_with((target, tile.span), span, |checker, _| {
                    Ok(checker.element_of((loaded, named)))
                })?;
            }
            Mma::Multiply(multiply) if self.named_tile_value(&multiply.accumulator).is_some() => {
                let id = self.named_tile_value(&multiply.accumulator).expect("it has just been found");
                self.multiply_values(id, multiply, span).inspect_err(|_| {
                    if let Some(def) = multiply
                        .accumulator
                        .as_name()
                        .and_then(|name| name.def)
                        .filter(|_| self.is_unshaped(id))
                    {
                        self.bindings.poison(def);
                    }
                })?;
            }
            // The `mma.scale` that follows has the error.
            Mma::BeginScale { accumulator } if self.named_tile_value(accumulator).is_some() => {}
            Mma::Scale { accumulator, .. } if self.named_tile_value(accumulator).is_some() => {
                return Err(cannot_scale(span));
            }
            Mma::Store { accumulator, view, is_transposed, mask }
                if self.mentions_tile_values(accumulator) =>
            {
                self.store_sums(accumulator, view, *is_transposed, mask, span)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Checks `name = mma.load view` for a whole block.
    fn load_matrix(
        &mut self,
        name: &Name,
        swizzle: Option<&ast::Expr>,
        view: &ast::Expr,
        span: Span,
    ) -> Result<Value> {
        let view = self.view(view)?;
        swizzle.iter().try_for_each(|width| self.request_swizzle(&view, width))?;
        let (view, _) = self.matrix(view)?;
        let loaded = self.load_tile(view, None, span)?;
        if !self.definition(name).uses.is_accumulator {
            return self.named_tile(&name.text, loaded, span).map(Value::Tile);
        }
        let Tile { element, shape, .. } = self.tables.tiles[loaded].clone();
        let sum_type = if element.is_float() { Type::F32 } else { Type::S32 };
        let sums = Value::Tile(self.declare_mutable(name, sum_type, shape, Sym::default().into(), span)?);
        self.assign_with((sums.clone(), name.span), span, |checker, _| {
            Ok(checker.element_of((loaded, span)))
        })?;
        Ok(sums)
    }

    /// A tile of two axes. Those of extent 1 are dropped from one that has three.
    fn tile_matrix(&mut self, value: Value, span: Span) -> Result<(Id<Tile>, [u32; 2])> {
        let mut id = self.tile_from(value, span)?;
        let Tile { mut shape, nibble, .. } = self.tables.tiles[id].clone();
        if let Some(nibble) = nibble {
            return Err(Error::new(span, format!("no instruction multiplies `{}`", nibble.name()))
                .help("convert it first, as with `__to<bf16>(..)`"));
        }
        if let Some(unit) = shape.iter().position(|&extent| extent == 1).filter(|_| shape.len() == 3) {
            shape.remove(unit);
            id = self.reshaped(id, shape.clone(), span)?;
        }
        let [rows, columns] = shape[..] else {
            let message =
                format!("an MMA operand has two axes, but {} has shape {shape:?}", self.quote(span));
            return Err(Error::new(span, message).about(span).help("reshape it with `span_as`"));
        };
        Ok((id, [rows, columns]))
    }

    /// The type and the shape of a tile as an operand.
    pub(in crate::sema) fn tile_operand_shape(
        &mut self,
        tile: Value,
        span: Span,
    ) -> Result<(Type, [u32; 2])> {
        self.tile_matrix(tile, span).map(|(id, shape)| (self.tables.tiles[id].element, shape))
    }

    fn value_operand(&mut self, expr: &ast::Expr, is_transposed: bool) -> Result<Matrix> {
        let span = expr.span;
        let (source, element, shape) = match self.value(expr)? {
            tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                let (id, shape) = self.tile_matrix(tile, span)?;
                (OperandSource::Tile(id), self.tables.tiles[id].element, shape)
            }
            other => {
                let view = self.view_of(other, span)?;
                let (view, shape) = self.matrix_in_memory(view)?;
                let element = self.tables.buffers[view.buffer].element;
                (OperandSource::Memory(view), element, shape)
            }
        };
        Ok(Matrix { operand: TileOperand { source, is_transposed, span }, element, shape })
    }

    fn multiply_values(&mut self, accumulator: Id<Tile>, multiply: &Multiply, span: Span) -> Result<()> {
        let Multiply { future, operands, transposed, sparse_metadata, scale, order, .. } = multiply;
        future.iter().try_for_each(|future| self.bind(future, Value::Multiplied))?;
        self.tile_level(span)?;
        if let Some(expr) = sparse_metadata.iter().chain(order).next() {
            return Err(Error::new(
                expr.span,
                "a sparse or a scheduled multiply needs an accumulator of the explicit style",
            )
            .help("put it inside `parallel .. : group` or `parallel .. : group-4`"));
        }
        if scale.is_some() {
            return Err(cannot_scale(span));
        }
        let named = multiply.accumulator.span;
        if multiply.accumulator.as_name().is_none() {
            return Err(Error::new(named, "a multiply adds to a whole tile"));
        }
        self.value(&multiply.accumulator)?;
        self.check_held_here(self.tables.tiles[accumulator].level, named)?;
        self.check_mutable(accumulator, named)?;
        let a = self.value_operand(&operands[0], transposed[0]);
        let b = self.value_operand(&operands[1], transposed[1]);
        let (a, b) = (a?, b?);
        let [a_text, b_text] = [&a, &b].map(|matrix| self.quote(matrix.operand.span));
        let error = |message: String| -> Error {
            Error::new(b.operand.span, message).about(a.operand.span).about(b.operand.span)
        };
        if a.element != b.element {
            let message = format!("{a_text} holds `{}`, but {b_text} holds `{}`", a.element, b.element);
            return Err(error(message).help(format!(
                "convert one of them, as with `__to<{}>(..)` on its tile",
                a.element.min(b.element)
            )));
        }
        let [[rows, k], [columns, b_k]] = [&a, &b].map(|matrix| {
            let [first, second] = matrix.shape;
            if matrix.operand.is_transposed { [second, first] } else { [first, second] }
        });
        if k != b_k {
            let message = format!(
                "the operands disagree on K, {k} against {b_k}: {a_text} has shape {:?}, and {b_text} has shape {:?}",
                a.shape, b.shape
            );
            return Err(error(message)
                .help("K is the last axis of a `row` operand, and the first of a `col` operand"));
        }
        let element = a.element;
        self.give_shape(
            accumulator,
            if element.is_float() { Type::F32 } else { Type::S32 },
            [rows, columns],
            span,
        )?;
        self.emit_tile_op(
            TileOp::Multiply(TileMultiply { accumulator, operands: [a.operand, b.operand], element, k }),
            span,
        );
        Ok(())
    }

    /// Checks an `mma.store` of a tile value.
    fn store_sums(
        &mut self,
        sums: &ast::Expr,
        view: &ast::Expr,
        is_transposed: bool,
        mask: &[ast::Expr],
        span: Span,
    ) -> Result<()> {
        let value = self.value(sums)?;
        let (mut tile, [rows, columns]) = self.tile_matrix(value, sums.span)?;
        let view = self.view(view)?;
        let view = self.view_for_tile(view)?;
        let mut view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let message = format!(
            "the shapes of this store differ: {} has shape [{rows}, {columns}], and {}",
            self.quote(sums.span),
            self.with_shape(&view)
        );
        let mut shape = [rows.into(), columns.into()];
        let mut kept = self.syms(mask)?;
        if kept.len() > 2 {
            return Err(Error::new(
                mask[mask.len() - 1].span,
                "a mask is a number of rows, and perhaps of columns",
            ));
        }
        kept.extend_from_slice(&shape[kept.len()..]);
        if is_transposed {
            tile = self.transposed(tile, span)?;
            shape.reverse();
            kept.reverse();
        }
        self.require_room(&view, &shape, &message).map_err(|error| {
            error
                .about(sums.span)
                .help("take a tile of the right shape with `subspan`; what sticks out is not stored")
        })?;
        view = view.window(&[0.into(), 0.into()], &kept, &self.tables.ranges);
        self.store_tile(view, tile, span)
    }

    /// Puts a tile value where a multiply of the explicit style can read it.
    pub(in crate::sema) fn explicit_operand(
        &mut self,
        tile: Value,
        role: OperandRole,
        span: Span,
    ) -> Result<(MmaSource, (Type, [u32; 2]))> {
        let (id, shape) = self.tile_matrix(tile, span)?;
        let Tile { element, name, level, .. } = self.tables.tiles[id].clone();
        let [rows, columns] = shape;
        if role.side == Side::A
            && !role.is_transposed
            && (columns * element.bytes()).is_multiple_of(MMA_ROW_BYTES)
            && element.bytes() <= 4
        {
            let layout = MmaTile { rows, columns, warps: self.holding_warps(span)? };
            check_registers(shape, layout.warps, span)?;
            let operand =
                self.declare_accumulator(&Name::new(name, span), Some(element), Some(layout), 0, span);
            self.emit_tile_op(TileOp::Write(operand, id), span);
            return Ok((MmaSource::Tile(operand), (element, shape)));
        }
        let buffer = Buffer::new(
            &format!("{name}_staged"),
            element,
            shape.map(Sym::from).to_vec(),
            Space::Shared,
            span,
        );
        let buffer = self.tables.buffers.alloc(Buffer { owner: Some(level), ..buffer });
        let view = self.whole(buffer, span);
        self.store_tile(view.clone(), id, span)?;
        Ok((MmaSource::Memory(view), (element, shape)))
    }
}

fn cannot_scale(span: Span) -> Error {
    Error::new(span, "a tile value is scaled by arithmetic, not by `mma.scale`")
        .help("multiply into an accumulator of its own, and then write `sum += products * scales`")
}
