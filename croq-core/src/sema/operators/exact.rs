//! Operators on two indices, whose results are indices again.
//!
//! The host bounds a launch's index arithmetic before it starts, and refuses the call if that overflows.
//! Some bounds are far above any likely value, such as that of `j * j * j` in a loop whose length is
//! data. Such a result is tested on the device instead, where it is computed.

use crate::base::source::Span;
use crate::base::sym::{IndexBound, MAX_SHIFT, Op, Sym};
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// Stands for the size of each extent and argument, where the choice is made between the host's test and the device's.
const TYPICAL_HOST_VALUE: i128 = 1 << 12;

/// A part of a position that may be past this is clamped, so that a few can be added.
const MAX_POSITION_TERM: i128 = 1 << 60;

impl Checker<'_> {
    /// An operator on two literals, either of which may be past `s64`. A division by zero gives `None`.
    pub(super) fn fold(&self, op: BinaryOp, a: i128, b: i128, span: Span) -> Result<Option<Expr>> {
        let value = match op {
            BinaryOp::Divide | BinaryOp::Remainder if b == 0 => return Ok(None),
            BinaryOp::ShiftLeft => Op::Shl.apply(a, b),
            BinaryOp::ShiftRight => Op::Shr.apply(a, b),
            _ => op.fold(a, b),
        };
        if op.is_comparison() {
            return Ok(Some((value != Some(0)).into()));
        }
        // A mask such as `1 << 63` may be past `s64`, but arithmetic stays within it unless an operand is past it.
        let is_signed = |number: i128| -> bool { i64::try_from(number).is_ok() };
        let may_be_unsigned = op == BinaryOp::ShiftLeft || !is_signed(a) || !is_signed(b);
        match value.filter(|&value| may_be_unsigned || is_signed(value)).and_then(Expr::literal) {
            // A specialised function may hold such a constant where its arguments never lead.
            None if self.path.is_dead => Ok(Expr::literal(0)),
            None => Err(overflow(span)),
            literal => Ok(literal),
        }
    }

    pub(super) fn exact(
        &mut self,
        op: BinaryOp,
        [a, b]: [&Sym; 2],
        right_span: Span,
        span: Span,
    ) -> Result<Expr> {
        let ranges = &self.tables.ranges;
        let sym = match op {
            BinaryOp::Add => a + b,
            BinaryOp::Subtract => a - b,
            BinaryOp::Multiply => a * b,
            BinaryOp::Divide | BinaryOp::Remainder => {
                let divisor = self.nonzero(b, right_span)?;
                let (quotient, remainder) = self.tables.ranges.divide(a, &divisor);
                return Ok(self
                    .representable(if op == BinaryOp::Divide { quotient } else { remainder }, span)?
                    .into());
            }
            BinaryOp::ShiftLeft => {
                let count = self.shift_count(a, b, span);
                self.tables.ranges.shift(Op::Shl, a, &count)
            }
            BinaryOp::ShiftRight => return Ok(self.representable(ranges.shift(Op::Shr, a, b), span)?.into()),
            BinaryOp::BitAnd => ranges.bitwise(Op::And, a, b),
            BinaryOp::BitOr => ranges.bitwise(Op::Or, a, b),
            BinaryOp::BitXor => ranges.bitwise(Op::Xor, a, b),
            _ => return Ok(Expr::test(a.clone(), op, b.clone())),
        };
        let is_representable = self.representable(sym.clone(), span).is_ok();
        if self.is_in_launch() && (!is_representable || self.may_outgrow(&sym, i64::MAX.into())) {
            let operands = [a, b].map(|operand| Expr::from(operand.clone()).to(Type::S64));
            let value = self.checked(op, operands, span);
            let most = Sym::from(i128::from(i64::MAX));
            return Ok(self.opaque("checked", value, [-&most, most], span).into());
        }
        Ok(self.representable(sym, span)?.into())
    }

    /// `count`, with the limit that it keeps to wherever `value << count` is evaluated and fits.
    fn shift_count(&mut self, value: &Sym, count: &Sym, span: Span) -> Sym {
        let most = self.tables.ranges.interval(count).1;
        if most > MAX_SHIFT {
            if self.tables.ranges.is_host(count) {
                return count.clone();
            }
            let is_short = Expr::test(count.clone(), BinaryOp::LessEqual, Sym::from(MAX_SHIFT));
            let is_zero = Expr::test(value.clone(), BinaryOp::Equal, Sym::default());
            self.guard_overflow(Expr::test(is_short, BinaryOp::Or, is_zero), span);
        }
        self.tables.ranges.capped_count(count, most.min(MAX_SHIFT))
    }

    /// Whether the host cannot know `sym`, and its bound is past `limit` even for small extents and arguments.
    pub(in crate::sema) fn may_outgrow(&mut self, sym: &Sym, limit: i128) -> bool {
        let ranges = &mut self.tables.ranges;
        let (low, high) = ranges.without_facts(|ranges| ranges.interval(sym));
        if (-limit / 16 < low && high < limit / 16) || ranges.is_host(sym) {
            return false;
        }
        let bound = IndexBound::of(ranges, sym);
        [TYPICAL_HOST_VALUE, -TYPICAL_HOST_VALUE].into_iter().any(|value| {
            let typical = bound.evaluate(&|var| {
                let (least, greatest) = ranges.interval(&var.into());
                Some(value.max(least).min(greatest))
            });
            typical.map_or(!bound.may_divide_by_zero(), |typical| typical > limit)
        })
    }

    /// An operator on two `s64`s that is a fault, and gives 0, where the size of its result needs 64 bits.
    pub(super) fn checked(&mut self, op: BinaryOp, operands: [Expr; 2], span: Span) -> Expr {
        let value = Expr { kind: ExprKind::Binary(op, operands.clone().into()), ty: Type::S64 };
        let fits = match op {
            BinaryOp::Add => Expr::call("sum_fits", operands, Type::Bool),
            BinaryOp::Subtract => Expr::call("difference_fits", operands, Type::Bool),
            BinaryOp::Multiply => Expr::call("product_fits", operands, Type::Bool),
            BinaryOp::ShiftLeft => Expr::call("shift_fits", operands, Type::Bool),
            _ => Expr::test(value.clone(), BinaryOp::NotEqual, Expr::int(i64::MIN.into(), Type::S64)),
        };
        self.guard_overflow(fits.clone(), span);
        Expr::select(fits, value, Expr::int(0, Type::S64))
    }

    pub(in crate::sema) fn guard_overflow(&mut self, fits: Expr, span: Span) {
        let message = format!("{} overflows 64 bits", self.quote(span).replace('{', "{{"));
        self.guard_rule(fits, message, span);
    }

    /// The start of a window, with each product of data clamped to a size that no tensor reaches.
    pub(in crate::sema) fn clamped_position(&mut self, position: &Sym, span: Span) -> Sym {
        let mut clamped = Sym::default();
        for term in position.terms() {
            let whole = Sym::from(term.clone());
            if self.is_on_host() || !whole.is_representable() || !self.may_outgrow(&whole, MAX_POSITION_TERM)
            {
                clamped = clamped + whole;
                continue;
            }
            let mut product = Expr::int(term.coefficient, Type::S64);
            for factor in term.factors.iter() {
                let factor = Expr::from(Sym::from(factor.clone())).to(Type::S64);
                product = Expr::call("clamped_product", [product, factor], Type::S64);
            }
            let most = Sym::from(i128::from(crate::base::sym::INDEX_LIMIT));
            let least = if self.tables.ranges.proves_nonnegative(&whole) { Sym::default() } else { -&most };
            clamped = clamped + self.opaque("start", product, [least, most], span);
        }
        clamped
    }
}

pub(in crate::sema) fn overflow(span: Span) -> Error {
    Error::new(span, "this integer overflows 64 bits, or has too many terms")
        .help("for arithmetic that wraps, convert first: `__to<u64>(..)`")
}
