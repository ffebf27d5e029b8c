//! Tiles whose elements follow from their positions, such as `__iota(n)` and the masks that are made of it.
//!
//! Such a tile takes no registers and no layout, since each use works it out anew. Where its arithmetic cannot wrap, it
//! also stays symbolic, so that `x.at(b * 128 + __iota(128))` is proved in bounds like any other index.

use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind, Id, Substitution, Tile};
use crate::sema::Checker;
use crate::sema::errors::Result;
use crate::syntax::ast;

/// The most operations that each use of a tile repeats.
const MAX_FORMULA_SIZE: usize = 32;

/// An integer of the position as data.
fn as_data(sym: Sym, ty: Type) -> Expr {
    Expr { kind: ExprKind::Convert(Expr::from(sym).into()), ty }
}

impl Checker<'_> {
    /// The position along each axis of a tile of this shape.
    pub(super) fn coordinates(&mut self, shape: &[u32]) -> Vec<Sym> {
        let mut coordinates = Vec::new();
        for (axis, &extent) in shape.iter().enumerate() {
            if extent == 1 {
                coordinates.push(Sym::default());
                continue;
            }
            let known = self.tile_values().coordinates.get(&(axis, extent)).copied();
            let var = known.unwrap_or_else(|| {
                self.tables.ranges.counter(["i", "j", "k"][axis], Origin::Opaque, &extent.into())
            });
            self.tile_values_mut().coordinates.insert((axis, extent), var);
            coordinates.push(var.into());
        }
        coordinates
    }

    /// A new tile of `shape`, whose elements `formula` makes from their coordinates.
    pub(super) fn tile_from_position(
        &mut self,
        shape: Vec<u32>,
        span: Span,
        formula: impl FnOnce(&mut Self, Vec<Sym>) -> Expr,
    ) -> Result<Id<Tile>> {
        // This refuses a shape of too many axes before they get coordinates.
        self.new_tile(Type::S32, shape.clone(), span)?;
        let coordinates = self.coordinates(&shape);
        let (element, region) = self.in_region(|checker| formula(checker, coordinates));
        self.close_with_shape(region, element, shape, span)
    }

    /// The `s32` tile of `shape` that counts its elements along `axes`, in row-major order.
    pub(super) fn counting(&mut self, shape: Vec<u32>, axes: &[usize], span: Span) -> Result<Id<Tile>> {
        self.tile_from_position(shape.clone(), span, |_, coordinates| {
            let count =
                axes.iter().fold(Sym::default(), |count, &axis| count * shape[axis] + &coordinates[axis]);
            as_data(count, Type::S32)
        })
    }

    pub(in crate::sema) fn iota(&mut self, args: &[ast::Expr], span: Span) -> Result<Id<Tile>> {
        let [length] = self.exactly(args, span)?;
        let extent = self.int(length)?.sym;
        let shape = self.tile_extents(&[extent], length.span)?;
        self.counting(shape, &[0], span)
    }

    /// Whether `element` has the same value wherever it is repeated, and is cheap enough for that.
    pub(super) fn is_formula(&self, element: &Expr) -> bool {
        let mut size = 0;
        let mut is_steady = true;
        element.walk(&mut |part| {
            size += 1;
            is_steady &= match part.kind {
                ExprKind::Element(_) | ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Call(..) => {
                    false
                }
                ExprKind::Scalar(id) => !self.tables.scalars[id].is_mutable,
                _ => true,
            };
        });
        is_steady && size <= MAX_FORMULA_SIZE
    }

    /// If `source` has a formula, a tile of `shape` whose element at each position is that of `source` at the position
    /// that `place` gives for it.
    pub(super) fn moved_formula(
        &mut self,
        source: Id<Tile>,
        shape: &[u32],
        span: Span,
        place: impl FnOnce(&Self, Vec<Sym>) -> Vec<Sym>,
    ) -> Result<Option<Id<Tile>>> {
        let Some(mut formula) = self.tile_values().formulas.get(&source).cloned() else { return Ok(None) };
        let old = self.coordinates(&self.tables.tiles[source].shape.clone());
        let moved = self.tile_from_position(shape.to_vec(), span, |checker, coordinates| {
            let new = place(checker, coordinates);
            let index = |var| -> Option<Sym> {
                old.iter().position(|own| *own == Sym::from(var)).map(|axis| new[axis].clone())
            };
            Substitution { index: &index, part: &|_| None }.expr(&mut formula);
            formula
        });
        moved.map(Some)
    }

    fn is_of_position(&self, sym: &Sym) -> bool {
        let coordinates = &self.tile_values().coordinates;
        sym.mentions(&mut |var| coordinates.values().any(|own| *own == var))
    }

    /// The exact value of signed data that has been made from an index.
    fn exact_value(&mut self, data: &Expr, span: Span) -> Result<Option<Sym>> {
        if !matches!(data.ty, Type::S32 | Type::S64) {
            return Ok(None);
        }
        match &data.kind {
            ExprKind::Int(value) => Ok(Some((*value).into())),
            ExprKind::Index(sym) => Ok(Some(sym.clone())),
            ExprKind::Convert(operand) => match self.exact_value(operand, span)? {
                Some(sym) if self.has_room_for(data.ty, &sym, span)? => Ok(Some(sym)),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn has_room_for(&mut self, ty: Type, sym: &Sym, span: Span) -> Result<bool> {
        let whole = self.tables.ranges.expand(sym);
        if !whole.is_representable() || whole.is_huge() {
            return Ok(false);
        }
        if ty == Type::S32 {
            return self.fits_s32(sym, span);
        }
        // A product of extents is within 64 bits wherever an index is, which one of `int` arguments need not be.
        Ok(whole.terms().iter().all(|term| term.factors.len() <= 2 && term.coefficient.abs() <= 1 << 20)
            && !whole.mentions(&mut |var| self.tables.ranges.interval(&var.into()).0 < 0))
    }

    fn mentions_position(&self, value: &Expr) -> bool {
        let mut is_found = false;
        value.walk(&mut |part| is_found |= part.as_index().is_some_and(|sym| self.is_of_position(sym)));
        is_found
    }

    /// The index that `data` is, if it is an exact function of the position in a tile.
    pub(in crate::sema) fn index_of_position(&mut self, data: &Expr, span: Span) -> Result<Option<Sym>> {
        if self.is_on_host() || !self.mentions_position(data) {
            return Ok(None);
        }
        self.exact_value(data, span)
    }

    /// A quicker form of an operation on elements, whose operands have theirs already.
    pub(super) fn simplified(&mut self, value: Expr, span: Span) -> Result<Expr> {
        if self.tile_values().region.as_ref().is_none_or(|region| region.operands.is_empty()) {
            return Ok(value);
        }
        let ExprKind::Binary(op, operands) = &value.kind else { return Ok(self.with_quick_nibbles(value)) };
        if !self.mentions_position(&value) {
            return Ok(value);
        }
        let (Some(a), Some(b)) =
            (self.exact_value(&operands[0], span)?, self.exact_value(&operands[1], span)?)
        else {
            return Ok(value);
        };
        if op.is_comparison() {
            return Ok(Expr::test(a, *op, b));
        }
        let divides = b.constant().is_some_and(|divisor| divisor > 0);
        let exact = self.tables.ranges.without_facts(|ranges| match op {
            BinaryOp::Add => Some(&a + &b),
            BinaryOp::Subtract => Some(&a - &b),
            BinaryOp::Multiply => Some(&a * &b),
            BinaryOp::Divide if divides => Some(ranges.div(&a, &b)),
            BinaryOp::Remainder if divides => Some(ranges.rem(&a, &b)),
            _ => None,
        });
        match exact {
            Some(exact) if self.has_room_for(value.ty, &exact, span)? => Ok(as_data(exact, value.ty)),
            _ => Ok(value),
        }
    }
}
