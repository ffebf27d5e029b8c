//! The type in which two numbers meet, above all when one is an index and the other is data.
//!
//! Data meets data by C's rules. An index takes the type of 32-bit data if it fits that, and otherwise
//! both become `s64`. With `s32 x` and `int n`, `x + n` wraps as an `s32`, and `x + n * n` is an `s64`.

use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{IndexBound, Sym};
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind, Requirement};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// An extent has no limit, but counts as this where a type is chosen, so that `i` below `N` is a 32-bit number.
const LARGE_EXTENT: i128 = 1 << 30;

/// What an operation makes of a negative index beside unsigned data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sema) enum Signs {
    /// The low bits of the result are the same if the index wraps, as with `+` and `&`.
    Wrap,
    /// The result depends on its true value, as with `/` and `__min`.
    Matter,
}

/// Converts both to the type that they compute in. A literal such as `0.5`, or maths on integers, takes no
/// part in the choice if the other is a float, so that it does not drag `f32` code into `f64`.
pub(in crate::sema) fn unified([a, b]: [Expr; 2]) -> [Expr; 2] {
    let weight = |this: &Expr, other: &Expr| -> Type {
        if is_weak(this) && !is_weak(other) && other.ty.is_float() { Type::F32 } else { this.ty }
    };
    let ty = weight(&a, &b).common(weight(&b, &a));
    [a.to(ty), b.to(ty)]
}

fn is_weak(expr: &Expr) -> bool {
    match expr.kind {
        // One that an `f32` would turn into zero or infinity keeps its type.
        ExprKind::Float(value) => {
            let narrow = value as f32;
            narrow.is_finite() == value.is_finite() && (narrow == 0.0) == (value == 0.0)
        }
        _ => expr.is_integer_maths(),
    }
}

impl Checker<'_> {
    /// `value` as data. An index becomes an `s32`, or an `s64` if it may not fit that.
    pub(in crate::sema) fn as_data(&mut self, value: Expr, span: Span) -> Result<Expr> {
        let is_wide = match value.as_index() {
            Some(sym) => !self.fits_s32(sym, span)?,
            None => false,
        };
        Ok(if is_wide { value.to(Type::S64) } else { value.narrowed() })
    }

    /// `value` as an argument of C++. An index that may not fit an `s32` goes as the launch's `index_t`.
    pub(in crate::sema) fn as_argument(&mut self, value: Expr, span: Span) -> Result<Expr> {
        let data = self.as_data(value.clone(), span)?;
        Ok(if data.ty == value.ty || value.integer().is_some() { data } else { value })
    }

    fn always_fits(&mut self, sym: &Sym, ty: Type) -> bool {
        let (low, high) = self.tables.ranges.without_facts(|ranges| ranges.interval(sym));
        let (least, greatest) = ty.limits();
        least <= low && high <= greatest
    }

    /// Whether `sym` fits an `s32`. One that only a huge extent could push out of it does, and the call checks that.
    pub(in crate::sema) fn fits_s32(&mut self, sym: &Sym, span: Span) -> Result<bool> {
        if self.always_fits(sym, Type::S32) {
            return Ok(true);
        }
        let bound = IndexBound::of(&mut self.tables.ranges, sym);
        let large = self.tables.ranges.without_facts(|ranges| {
            bound.evaluate(&|var| (ranges.interval(&var.into()).1 > u32::MAX.into()).then_some(LARGE_EXTENT))
        });
        if large.is_none_or(|large| large > i32::MAX.into()) {
            return Ok(false);
        }
        let message = format!(
            "an index in {} may reach {{0}}, which needs more than 32 bits; convert it with `__to<s64>(..)`",
            self.quote(span).replace('{', "{{")
        );
        self.require(Requirement::new(bound, Relation::AtMost, i32::MAX, message, span))?;
        Ok(true)
    }

    /// Converts both to the type that they compute in, which is wide enough for an index among them.
    pub(in crate::sema) fn unify(
        &mut self,
        operands: [Expr; 2],
        signs: Signs,
        span: Span,
    ) -> Result<[Expr; 2]> {
        let (index, data) = match operands.each_ref().map(Expr::as_index) {
            [Some(index), None] => (index, operands[1].ty),
            [None, Some(index)] => (index, operands[0].ty),
            _ => return Ok(unified(operands.map(Expr::without_wide_literal))),
        };
        let data_type = data.common(Type::S32);
        let fits = match data_type {
            Type::S32 => self.fits_s32(index, span)?,
            Type::U32 => {
                let may_wrap = signs == Signs::Wrap || self.tables.ranges.proves_nonnegative(index);
                self.always_fits(index, data_type) || (may_wrap && self.fits_s32(index, span)?)
            }
            _ => return Ok(unified(operands.map(Expr::without_wide_literal))),
        };
        Ok(operands.map(|operand| operand.to(if fits { data_type } else { Type::S64 }).narrowed()))
    }

    /// Whether `value` is an integer that may be below zero.
    fn may_be_negative(&self, value: &Expr) -> bool {
        match (value.integer(), value.as_index()) {
            (Some(constant), _) => constant < 0,
            (_, Some(sym)) => !self.tables.ranges.proves_nonnegative(sym),
            _ => !value.ty.is_float() && value.ty.limits().0 < 0,
        }
    }

    /// The position of an operand that may be negative, if the other is a `u64`. No type holds both.
    pub(in crate::sema) fn signed_beside_u64(&self, operands: &[Expr; 2]) -> Option<usize> {
        (0..2).find(|&at| operands[1 - at].ty == Type::U64 && self.may_be_negative(&operands[at]))
    }

    /// Before a division in `u64`, refuses a negative operand.
    pub(in crate::sema) fn require_unsigned(&mut self, operands: &[Expr; 2], span: Span) -> Result<()> {
        let Some(at) = self.signed_beside_u64(operands) else { return Ok(()) };
        let message =
            format!("{} has a negative number beside a `u64`; convert one of the two", self.quote(span));
        if operands[at].integer().is_some() && !self.path.is_dead && !self.constants.is_probe {
            return Err(Error::new(span, message));
        }
        let test =
            Expr::test(operands[at].clone().to(Type::S64), BinaryOp::GreaterEqual, Expr::int(0, Type::S64));
        let message = message.replace('{', "{{");
        self.guard_rule(test, message, span);
        Ok(())
    }

    /// A comparison in which at most one operand is an index. That is compared by its true value.
    pub(super) fn compare(&mut self, op: BinaryOp, operands: [Expr; 2]) -> Expr {
        let signed = self.signed_beside_u64(&operands).filter(|_| operands.iter().any(Expr::is_exact));
        let is_u32 = operands.iter().any(|operand| operand.ty == Type::U32);
        let index = operands.iter().find_map(Expr::as_index).cloned();
        let widens = is_u32 && index.is_some_and(|index| !self.always_fits(&index, Type::U32));
        let converted = if widens {
            operands.clone().map(|operand| operand.to(Type::S64))
        } else {
            unified(operands.clone().map(Expr::without_wide_literal))
        };
        if let Some(test) = Expr::compare_whole_numbers(op, &converted) {
            return test;
        }
        let [left, right] = converted;
        let test = Expr::test(left, op, right);
        let Some(at) = signed else { return test };
        let if_negative = if at == 0 { op.fold(-1, 0) } else { op.fold(0, -1) };
        let is_negative =
            Expr::test(operands[at].clone().to(Type::S64), BinaryOp::Less, Expr::int(0, Type::S64));
        Expr::select(is_negative, (if_negative == Some(1)).into(), test)
    }
}
