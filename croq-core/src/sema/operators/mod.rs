//! Arithmetic and logic. Integers stay symbolic for as long as they can.

mod exact;
mod mixed;

pub(super) use exact::overflow;
pub(super) use mixed::{Signs, unified};

use std::collections::BTreeSet;

use super::Checker;
use super::errors::{Error, Result};
use crate::base::source::Span;
use crate::base::sym::{Op, Sym};
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind, UnaryOp};
use crate::syntax::ast;

impl Checker<'_> {
    pub(in crate::sema) fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.scalar(expr)?;
        if value.ty == Type::Bool {
            return Ok(value);
        }
        self.binary(BinaryOp::NotEqual, [value, Sym::default().into()], expr.span, expr.span)
    }

    pub(in crate::sema) fn unary(&mut self, op: UnaryOp, operand: &ast::Expr) -> Result<Expr> {
        if op == UnaryOp::Not {
            let test = self.condition(operand)?;
            return Ok(test.integer().map_or_else(|| test.negated(), |value| (value == 0).into()));
        }
        let value = self.scalar(operand)?;
        if op == UnaryOp::Complement && value.ty.is_float() {
            return Err(Error::new(operand.span, format!("`~` needs an integer, not `{}`", value.ty))
                .help("convert with `__to<s32>(..)`"));
        }
        let value = self.truth_as_index(value, operand.span);
        if value.is_exact() {
            let minuend = Sym::from(if op == UnaryOp::Complement { -1 } else { 0 });
            return self.binary(BinaryOp::Subtract, [minuend.into(), value], operand.span, operand.span);
        }
        let ty = value.ty.common(value.ty);
        Ok(match &value.kind {
            ExprKind::Int(constant) => {
                Expr::int(ty.wrap(-constant - i128::from(op == UnaryOp::Complement)), ty)
            }
            ExprKind::Float(constant) => Expr { kind: ExprKind::Float(-constant), ty },
            _ => Expr { kind: ExprKind::Unary(op, value.to(ty).into()), ty },
        })
    }

    /// Checks an operand that is evaluated only if `test` is `truth`.
    pub(in crate::sema) fn only_if(
        &mut self,
        test: &Expr,
        truth: bool,
        check: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let outer = self.path.clone();
        let mark = self.tables.ranges.mark();
        self.enter_branch(test, truth);
        let is_evaluated = if truth { test.clone() } else { test.clone().negated() };
        self.path.short_circuit = Some(match outer.short_circuit.clone() {
            Some(outer) => Expr::test(outer, BinaryOp::And, is_evaluated),
            None => is_evaluated,
        });
        let operand = check(self);
        self.path = outer;
        self.tables.ranges.forget(mark);
        operand
    }

    pub(in crate::sema) fn enter_branch(&mut self, test: &Expr, truth: bool) {
        test.assume(truth, &mut self.tables.ranges);
        self.path.conditional_loop_depth = self.path.any_loop_depth;
        self.path.is_conditional |= test.integer() != Some(truth.into());
        let ranges = &self.tables.ranges;
        let mut is_from_host = test.integer().is_none();
        test.walk(&mut |part| {
            is_from_host &= !matches!(part.kind, ExprKind::Load(_) | ExprKind::Register(..))
                && part.as_index().is_none_or(|sym| ranges.is_host(sym))
        });
        self.path.is_optional |= is_from_host;
        self.path.is_dead |= test.integer() == Some((!truth).into());
    }

    /// A test that keeps its value whatever the `operands` that it guards, or the calls of its statement, assign.
    fn stable_condition(&mut self, test: &ast::Expr, operands: &[&ast::Expr]) -> Result<Expr> {
        let value = self.condition(test)?;
        let may_change = self.calls.may_have_effects || operands.iter().any(|operand| operand.has_effect());
        if value.integer().is_some() || !may_change {
            return Ok(value);
        }
        Ok(self.pinned_condition(value, test.span))
    }

    pub(in crate::sema) fn logical(
        &mut self,
        op: BinaryOp,
        left: &ast::Expr,
        right: &ast::Expr,
    ) -> Result<Expr> {
        let goes_on = op == BinaryOp::And;
        let left = self.stable_condition(left, &[right])?;
        let right = self.only_if(&left, goes_on, |checker| checker.condition(right))?;
        Ok(match left.integer() {
            Some(value) if (value != 0) == goes_on => right,
            Some(_) => left,
            None => Expr::test(left, op, right),
        })
    }

    pub(in crate::sema) fn select(
        &mut self,
        test: &ast::Expr,
        yes: &ast::Expr,
        no: &ast::Expr,
    ) -> Result<Expr> {
        let span = test.span.to(no.span);
        let test = self.stable_condition(test, &[yes, no])?;
        let arms = [
            self.only_if(&test, true, |checker| checker.scalar(yes))?,
            self.only_if(&test, false, |checker| checker.scalar(no))?,
        ];
        if let Some(truth) = test.integer()
            && arms.iter().all(Expr::is_exact)
        {
            let [yes, no] = arms;
            return Ok(if truth == 0 { no } else { yes });
        }
        let arms = match self.indices_of(arms, span) {
            [yes, no] if yes.as_index().is_some() && no.as_index().is_some() => {
                if let Some(choice) = self.choose_index(&test, &yes, &no, span)? {
                    return Ok(choice.into());
                }
                unified([self.as_data(yes, span)?, self.as_data(no, span)?])
            }
            [yes, no] if yes.ty == no.ty && !yes.is_exact() && !no.is_exact() => [yes, no],
            arms => self.unify(arms, Signs::Matter, span)?,
        };
        let [yes, no] = arms;
        Ok(match test.integer() {
            Some(0) => no,
            Some(_) => yes,
            None => Expr::select(test, yes, no),
        })
    }

    /// A choice between indices is an index, unless it is outside `parallel` and the host cannot make it.
    pub(in crate::sema) fn choose_index(
        &mut self,
        test: &Expr,
        yes: &Expr,
        no: &Expr,
        span: Span,
    ) -> Result<Option<Sym>> {
        let (Some(a), Some(b)) = (yes.as_index(), no.as_index()) else { return Ok(None) };
        let ranges = &self.tables.ranges;
        if let Some(truth) = test.integer() {
            return Ok(Some(if truth == 0 { b.clone() } else { a.clone() }));
        }
        if self.is_in_launch() {
            let mut bounds =
                [self.representable(ranges.min(a, b), span)?, self.representable(ranges.max(a, b), span)?];
            let [least_yes, greatest_yes] = self.bounds_under(test, true, a);
            let [least_no, greatest_no] = self.bounds_under(test, false, b);
            let ranges = &self.tables.ranges;
            let tighter = [
                ranges.max(&bounds[0], &ranges.min(&least_yes, &least_no)),
                ranges.min(&bounds[1], &ranges.max(&greatest_yes, &greatest_no)),
            ];
            let is_new = [[&least_yes, &least_no] != [a, b], [&greatest_yes, &greatest_no] != [a, b]];
            for ((bound, tighter), is_new) in bounds.iter_mut().zip(tighter).zip(is_new) {
                if is_new && ranges.expand(&tighter).is_representable() {
                    *bound = tighter;
                }
            }
            return Ok(Some(self.opaque(
                "choice",
                Expr::select(test.clone(), yes.clone(), no.clone()),
                bounds,
                span,
            )));
        }
        let Some(truth) = test.on_host(ranges, &|_| None) else { return Ok(None) };
        let choice = if ranges.expand(a).is_huge() || ranges.expand(b).is_huge() {
            // Proofs see less through masks, but no sum of their terms is larger than the result.
            ranges.bitwise(Op::And, a, &-&truth) + ranges.bitwise(Op::And, b, &(&truth - 1))
        } else {
            &truth * a + (Sym::from(1) - &truth) * b
        };
        // Both arms are evaluated, so neither may divide by zero.
        Ok(self.representable(choice.with_safe_divisors(), span).ok())
    }

    /// The least and the greatest that `value` can be where `test` is `truth`. Each is `value` itself, unless a comparison
    /// in the test bounds all the terms of it that the host cannot know, as `i < N` does for `i + 1`.
    fn bounds_under(&mut self, test: &Expr, truth: bool, value: &Sym) -> [Sym; 2] {
        let ranges = &mut self.tables.ranges;
        let mark = ranges.mark();
        test.assume(truth, ranges);
        let facts = ranges.facts_since(mark).to_vec();
        ranges.forget(mark);
        let whole = ranges.expand(value);
        let mut on_device = BTreeSet::new();
        whole.each_var(|var| on_device.extend((!ranges.is_host(&var.into())).then_some(var)));
        let is_simpler = |bound: &Sym| -> bool {
            !on_device.is_empty()
                && !bound.mentions(&mut |var| on_device.contains(&var))
                && !bound.may_divide_by_zero()
        };
        [-1, 1].map(|sign| {
            facts.iter().map(|fact| &whole + fact * sign).find(is_simpler).unwrap_or_else(|| value.clone())
        })
    }

    /// A condition on indices as the index 0 or 1, and anything else as it is.
    fn truth_as_index(&mut self, value: Expr, span: Span) -> Expr {
        let ranges = &self.tables.ranges;
        let truth = (value.ty == Type::Bool).then(|| value.symbolic(ranges, &|_| None)).flatten();
        let Some(truth) = truth.map(|truth| truth.with_safe_divisors()) else { return value };
        // The symbolic form subtracts the two sides, which can overflow where comparing them cannot.
        let whole = ranges.expand(&truth);
        let is_wide = whole.is_huge()
            || whole.mentions(&mut |var| ranges.bounds(var)[1].is_huge() && !ranges.is_host(&var.into()));
        if self.is_in_launch() && (is_wide || !whole.is_representable()) {
            return self.opaque("truth", value.to(Type::S32), [0.into(), 1.into()], span).into();
        }
        if whole.is_representable() { truth.into() } else { value }
    }

    /// Turns a condition on indices into an index, if the other operand is one.
    fn indices_of(&mut self, operands: [Expr; 2], span: Span) -> [Expr; 2] {
        if operands.iter().any(Expr::is_exact) {
            operands.map(|operand| self.truth_as_index(operand, span))
        } else {
            operands
        }
    }

    /// Applies any binary operator but `&&` and `||`.
    pub(in crate::sema) fn binary(
        &mut self,
        op: BinaryOp,
        mut operands: [Expr; 2],
        right_span: Span,
        span: Span,
    ) -> Result<Expr> {
        let needs_integers = op.is_bitwise() || op.is_shift() || op == BinaryOp::Remainder;
        if let Some(float) = operands.iter().find(|operand| needs_integers && operand.ty.is_float()) {
            return Err(Error::new(span, format!("`{}` needs integers, not `{}`", op.symbol(), float.ty))
                .help("convert with `__to<s32>(..)`"));
        }
        if !op.is_comparison() {
            let truths = operands.clone().map(|operand| self.truth_as_index(operand, span));
            if truths.iter().all(Expr::is_exact) {
                operands = truths;
            }
        }
        if operands.iter().all(Expr::is_exact)
            && let [Some(a), Some(b)] = operands.each_ref().map(Expr::integer)
            && let Some(folded) = self.fold(op, a, b, span)?
        {
            return Ok(folded);
        }
        if let [Some(a), Some(b)] = operands.each_ref().map(Expr::as_index) {
            return self.exact(op, [a, b], right_span, span);
        }
        let result = match op {
            _ if op.is_comparison() => return Ok(self.compare(op, operands)),
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => self.shift_data(op, operands, span)?,
            BinaryOp::Divide | BinaryOp::Remainder => self.divide_data(op, operands, right_span, span)?,
            _ => {
                let operands = self.unify(operands, Signs::Wrap, span)?;
                Expr { ty: operands[0].ty, kind: ExprKind::Binary(op, operands.into()) }
            }
        };
        // Constant data folds, so that it can be an extent.
        let is_constant = matches!(result.kind, ExprKind::Binary(..))
            && result.operands().iter().all(|operand| operand.integer().is_some());
        Ok(match is_constant.then(|| result.evaluate(&|_| None)).flatten() {
            Some(constant) => Expr::int(constant, result.ty),
            None => result,
        })
    }

    /// A shift whose value or count is data.
    fn shift_data(&mut self, op: BinaryOp, [value, count]: [Expr; 2], span: Span) -> Result<Expr> {
        let count = count.without_wide_literal();
        if op == BinaryOp::ShiftLeft && value.as_index().is_some() {
            let count =
                if count.ty == Type::U64 { Expr::call("clamp_index", [count], Type::S64) } else { count };
            return Ok(self.checked(op, [value.to(Type::S64), count.to(Type::S64)], span));
        }
        let value = self.as_data(value, span)?;
        let ty = value.ty.common(value.ty);
        Ok(Expr { kind: ExprKind::Binary(op, [value.to(ty), count].into()), ty })
    }

    /// A quotient or a remainder in which an operand is data.
    fn divide_data(
        &mut self,
        op: BinaryOp,
        mut operands: [Expr; 2],
        right_span: Span,
        span: Span,
    ) -> Result<Expr> {
        if operands.iter().any(Expr::is_exact) {
            self.require_unsigned(&operands, span)?;
        }
        // The least `s32` over -1 needs another bit.
        let may_be_least = |sym: &Sym| -> bool { self.tables.ranges.interval(sym).0 <= i32::MIN.into() };
        if op == BinaryOp::Divide
            && operands[1].ty <= Type::S32
            && operands[0].as_index().is_some_and(may_be_least)
        {
            operands[0] = operands[0].clone().to(Type::S64);
        }
        // A remainder is no further from zero than its dividend, so data keeps its type there.
        let kept_type =
            (op == BinaryOp::Remainder && operands[0].ty == Type::U32 && operands[1].as_index().is_some())
                .then_some(Type::U32);
        let operands = self.unify(operands, Signs::Matter, span)?;
        let ty = operands[0].ty;
        let result = if ty.is_float() || operands[1].integer().is_some_and(|divisor| divisor > 0) {
            Expr { kind: ExprKind::Binary(op, operands.into()), ty }
        } else {
            self.require_divisor(&operands[1], right_span)?;
            Expr::call(if op == BinaryOp::Divide { "quotient" } else { "remainder" }, operands, ty)
        };
        Ok(result.to(kept_type.unwrap_or(ty)))
    }

    /// Refuses a divisor of integer data that is zero, now or on the device.
    pub(in crate::sema) fn require_divisor(&mut self, divisor: &Expr, span: Span) -> Result<()> {
        let message = self.division_by_zero(span);
        match divisor.integer() {
            Some(0) if !self.path.is_dead && !self.constants.is_probe => {
                return Err(Error::new(span, message));
            }
            Some(0) | None => {
                let test = Expr::test(divisor.clone(), BinaryOp::NotEqual, Expr::int(0, divisor.ty));
                self.guard_rule(test, message, span);
            }
            Some(_) => {}
        }
        Ok(())
    }
}
