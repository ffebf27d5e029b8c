//! Bit casts of tiles, and elements of four bits.

use crate::base::source::Span;
use crate::base::types::{Nibble, Type};
use crate::ir::{Expr, ExprKind, Id, Rearrangement, Tile};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;

/// The prelude's function that gives the `s8` in the low four bits of a byte.
const SIGN_EXTEND: &str = "s4_value";

/// The number that the low four bits of the `u8` in `bits` stand for.
pub(super) fn decoded(bits: Expr, nibble: Nibble) -> Expr {
    match nibble {
        Nibble::U4 => bits,
        Nibble::S4 => Expr::call(SIGN_EXTEND, [bits], Type::S8),
        Nibble::F4E2M1 => Expr::call("f4_to_f32", [bits], Type::F32),
    }
}

fn unsigned(bits: u32) -> Type {
    match bits {
        ..=8 => Type::U8,
        16 => Type::U16,
        32 => Type::U32,
        _ => Type::U64,
    }
}

impl Checker<'_> {
    /// A conversion of a 4-bit integer to a float, without the hardware's slow instruction for that. Any other value stays.
    pub(super) fn with_quick_nibbles(&self, value: Expr) -> Expr {
        let ExprKind::Convert(operand) = &value.kind else { return value };
        let float = match &operand.kind {
            _ if !value.ty.is_float() => return value,
            ExprKind::Element(id) if self.tables.tiles[*id].nibble == Some(Nibble::U4) => {
                Expr::call("u4_to_f32", [(**operand).clone()], Type::F32)
            }
            ExprKind::Call(function, bits) if function == SIGN_EXTEND => {
                Expr::call("s4_to_f32", bits.clone(), Type::F32)
            }
            _ => return value,
        };
        float.to(value.ty)
    }

    /// Checks `__bitcast<ty>(operand)`, for a number or a tile.
    pub(in crate::sema) fn bit_cast_value(
        &mut self,
        operand: &ast::Expr,
        ty: Type,
        span: Span,
    ) -> Result<Value> {
        let source = match self.value(operand)? {
            Value::Accumulator(id) if self.is_tilewise() => {
                return self.bit_cast(self.element_reached(id, operand.span)?, ty, span).map(Value::Scalar);
            }
            tile @ (Value::Tile(_) | Value::Accumulator(_)) => self.tile_from(tile, operand.span)?,
            number => {
                return self.bit_cast(self.scalar_of(number, operand.span)?, ty, span).map(Value::Scalar);
            }
        };
        let bits = self.regrouped(source, 8 * ty.bytes(), ty.name(), span)?;
        self.mapped(&[(bits, span)], span, |checker, elements| {
            checker.bit_cast(elements[0].clone(), ty, span)
        })
        .map(Value::Tile)
    }

    /// Checks `__bitcast<u4>(operand)`, or with `converts`, `__to<u4>(operand)`.
    pub(in crate::sema) fn nibbles(
        &mut self,
        operand: &ast::Expr,
        nibble: Nibble,
        converts: bool,
        span: Span,
    ) -> Result<Value> {
        let source = match self.value(operand)? {
            tile @ (Value::Tile(_) | Value::Accumulator(_)) => self.tile_from(tile, operand.span)?,
            other => {
                let help = format!(
                    "only the elements of a tile can be `{}`; for a number, shift and mask",
                    nibble.name()
                );
                return Err(self.mismatch("a tile", &other, operand.span).help(help));
            }
        };
        let result = if converts {
            self.mapped(&[(source, span)], span, |_, elements| {
                let element = elements[0].clone();
                let function = match (nibble, element.ty.is_float()) {
                    (Nibble::F4E2M1, _) => "round_to_f4",
                    (Nibble::U4, true) => "saturate_to_u4",
                    (Nibble::S4, true) => "saturate_to_s4",
                    (_, false) => "low_nibble",
                };
                Ok(Expr::call(function, [element], Type::U8))
            })?
        } else {
            self.regrouped(source, 4, nibble.name(), span)?
        };
        // The bits of a formula would be repeated without their type.
        self.tile_values_mut().formulas.remove(&result);
        self.tables.tiles[result].nibble = Some(nibble);
        Ok(Value::Tile(result))
    }

    /// A new tile of unsigned integers of `bits` bits each, which has the bits of `source` in the same order.
    fn regrouped(&mut self, source: Id<Tile>, bits: u32, wanted: &str, span: Span) -> Result<Id<Tile>> {
        let Tile { element, nibble, .. } = self.tables.tiles[source];
        let own_bits = if nibble.is_some() { 4 } else { 8 * element.bytes() };
        let words = self.mapped(&[(source, span)], span, |checker, elements| match nibble {
            Some(_) => Ok(Expr { kind: ExprKind::Element(source), ty: Type::U8 }),
            None => checker.bit_cast(elements[0].clone(), unsigned(own_bits), span),
        })?;
        let mut shape = self.tables.tiles[words].shape.clone();
        let last = shape.last_mut().expect("a tile has an axis");
        let how = if own_bits >= bits {
            *last *= own_bits / bits;
            Rearrangement::Split { ratio: own_bits / bits }
        } else if last.is_multiple_of(bits / own_bits) {
            *last /= bits / own_bits;
            Rearrangement::Join { ratio: bits / own_bits }
        } else {
            let ratio = bits / own_bits;
            let message =
                format!("one `{wanted}` takes {ratio} elements of this tile, but its last axis has {last}");
            return Err(Error::new(span, message).help(format!("make that extent a multiple of {ratio}")));
        };
        if own_bits == bits {
            return Ok(words);
        }
        let result = self.rearranged(words, shape, how, span)?;
        self.tables.tiles[result].element = unsigned(bits);
        Ok(result)
    }
}
