//! Arithmetic and logic. Integers stay symbolic for as long as they can.

use super::Checker;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{BinaryOp, Expr, ExprKind, StmtKind, UnaryOp};
use crate::source::Span;
use crate::sym::{MAX_SHIFT, Op, Sym};
use crate::syntax::ast;
use crate::types::Type;

/// Converts both to the type that they compute in. A literal such as `0.5` takes no part in the
/// choice if the other is a float, so that it does not drag `f32` code into `f64`.
pub(super) fn unified([a, b]: [Expr; 2]) -> [Expr; 2] {
    let weight = |this: &Expr, other: &Expr| -> Type {
        let is_literal = |expr: &Expr| -> bool { matches!(expr.kind, ExprKind::Float(_)) };
        if is_literal(this) && !is_literal(other) && other.ty.is_float() { Type::F32 } else { this.ty }
    };
    let ty = weight(&a, &b).common(weight(&b, &a));
    [a.to(ty), b.to(ty)]
}

impl Checker<'_> {
    pub(super) fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let value = self.scalar(expr)?;
        if value.ty == Type::Bool {
            return Ok(value);
        }
        self.binary(BinaryOp::NotEqual, [value, Sym::default().into()], expr.span, expr.span)
    }

    pub(super) fn unary(&mut self, op: UnaryOp, operand: &ast::Expr) -> Result<Expr> {
        if op == UnaryOp::Not {
            let test = self.condition(operand)?;
            return Ok(test.integer().map_or_else(|| test.negated(), |value| (value == 0).into()));
        }
        let value = self.scalar(operand)?;
        if op == UnaryOp::Complement && value.ty.is_float() {
            return Err(Diagnostic::new(operand.span, format!("`~` needs an integer, not `{}`", value.ty))
                .help("convert with `__to<s32>(..)`"));
        }
        let ty = value.ty.common(value.ty);
        Ok(match &value.kind {
            ExprKind::Index(sym) => {
                self.tame(-sym - i32::from(op == UnaryOp::Complement), operand.span)?.into()
            }
            ExprKind::Float(constant) => Expr { kind: ExprKind::Float(-constant), ty },
            _ => Expr { kind: ExprKind::Unary(op, value.to(ty).into()), ty },
        })
    }

    /// Checks an operand that is evaluated only if `test` is `truth`.
    fn only_if(
        &mut self,
        test: &Expr,
        truth: bool,
        check: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let (outer, mark) = (self.path.clone(), self.tables.ranges.mark());
        self.enter_branch(test, truth);
        let own = if truth { test.clone() } else { test.clone().negated() };
        self.path.short_circuit = Some(match outer.short_circuit.clone() {
            Some(outer) => Expr::test(outer, BinaryOp::And, own),
            None => own,
        });
        let operand = check(self);
        self.path = outer;
        self.tables.ranges.forget(mark);
        operand
    }

    pub(super) fn enter_branch(&mut self, test: &Expr, truth: bool) {
        test.assume(truth, &mut self.tables.ranges);
        self.path.turn_depth = self.path.any_loop_depth;
        self.path.is_conditional |= test.integer() != Some(truth.into());
        let (ranges, mut is_from_host) = (&self.tables.ranges, test.integer().is_none());
        test.walk(&mut |part| {
            is_from_host &= !matches!(part.kind, ExprKind::Load(_) | ExprKind::Register(..))
                && part.as_index().is_none_or(|sym| ranges.is_host(sym))
        });
        self.path.is_optional |= is_from_host;
        self.path.is_dead |= test.integer() == Some((!truth).into());
    }

    /// A test that keeps its value whatever the `operands` that it guards assign.
    fn stable_condition(&mut self, test: &ast::Expr, operands: &[&ast::Expr]) -> Result<Expr> {
        let value = self.condition(test)?;
        if value.integer().is_some() || !operands.iter().any(|operand| operand.has_effect()) {
            return Ok(value);
        }
        Ok(self.snapshot("condition", self.if_evaluated(value), test.span))
    }

    pub(super) fn logical(&mut self, op: BinaryOp, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let goes_on = op == BinaryOp::And;
        let left = self.stable_condition(left, &[right])?;
        let right = self.only_if(&left, goes_on, |checker| checker.condition(right))?;
        Ok(match left.integer() {
            Some(value) if (value != 0) == goes_on => right,
            Some(_) => left,
            None => Expr::test(left, op, right),
        })
    }

    pub(super) fn select(&mut self, test: &ast::Expr, yes: &ast::Expr, no: &ast::Expr) -> Result<Expr> {
        let (span, test) = (test.span.to(no.span), self.stable_condition(test, &[yes, no])?);
        let arms = [
            self.only_if(&test, true, |checker| checker.scalar(yes))?,
            self.only_if(&test, false, |checker| checker.scalar(no))?,
        ];
        let [yes, no] = if arms[0].ty == arms[1].ty { arms } else { unified(arms) };
        Ok(match test.integer() {
            Some(0) => no,
            Some(_) => yes,
            None => match (yes.as_index(), no.as_index()) {
                // A choice between indices is an index, and lies between them.
                (Some(a), Some(b)) if self.nest.is_some() => {
                    let bounds = [
                        self.tame(self.tables.ranges.min(a, b), span)?,
                        self.tame(self.tables.ranges.max(a, b), span)?,
                    ];
                    self.opaque("choice", Expr::select(test, yes, no), bounds, span).into()
                }
                _ => match (test.on_host(&self.tables.ranges, &|_| None), yes.as_index(), no.as_index()) {
                    (Some(truth), Some(a), Some(b)) => self.tame(truth * (a - b) + b, span)?.into(),
                    _ => Expr::select(test, yes.narrowed(), no.narrowed()),
                },
            },
        })
    }

    /// Any operator but `&&` and `||`.
    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        operands: [Expr; 2],
        right_span: Span,
        span: Span,
    ) -> Result<Expr> {
        if let (Some(a), Some(b)) = (operands[0].as_index(), operands[1].as_index())
            && let Some(exact) = self.exact(op, a, b, right_span, span)?
        {
            return Ok(exact);
        }
        let needs_integers = op.is_bitwise() || op.is_shift() || op == BinaryOp::Remainder;
        if let Some(float) = operands.iter().find(|operand| needs_integers && operand.ty.is_float()) {
            return Err(Diagnostic::new(
                span,
                format!("`{}` needs integers, not `{}`", op.symbol(), float.ty),
            )
            .help("convert with `__to<s32>(..)`"));
        }
        let [left, right] = operands;
        let promoted = left.ty.common(left.ty);
        let operands = if op.is_shift() { [left.to(promoted), right] } else { unified([left, right]) };
        let ty = if op.is_comparison() { Type::Bool } else { operands[0].ty };
        let divides = matches!(op, BinaryOp::Divide | BinaryOp::Remainder) && !ty.is_float();
        if !divides || operands[1].integer().is_some_and(|divisor| divisor > 0) {
            return Ok(Expr { kind: ExprKind::Binary(op, operands.into()), ty });
        }
        let message = self.division_by_zero(right_span);
        if operands[1].integer() == Some(0) && !self.path.is_dead {
            return Err(Diagnostic::new(right_span, message));
        }
        let test = Expr::test(operands[1].clone(), BinaryOp::NotEqual, Expr::from(Sym::default()).to(ty));
        self.emit_effect(StmtKind::Check { test, message, values: Default::default() }, right_span);
        Ok(Expr {
            kind: ExprKind::Call(
                if op == BinaryOp::Divide { "quotient" } else { "remainder" }.to_string(),
                operands.into(),
            ),
            ty,
        })
    }

    /// The operator on two symbolic integers, unless it has no symbolic form.
    fn exact(
        &mut self,
        op: BinaryOp,
        a: &Sym,
        b: &Sym,
        right_span: Span,
        span: Span,
    ) -> Result<Option<Expr>> {
        if let Some(folded) = a.constant().zip(b.constant()).and_then(|(a, b)| op.fold(a, b)) {
            return Ok(Some(if op.is_comparison() {
                (folded != 0).into()
            } else {
                self.tame(folded.into(), span)?.into()
            }));
        }
        let ranges = &self.tables.ranges;
        let sym = match op {
            BinaryOp::Add => a + b,
            BinaryOp::Subtract => a - b,
            BinaryOp::Multiply => a * b,
            BinaryOp::Divide | BinaryOp::Remainder => {
                let divisor = self.nonzero(b, right_span)?;
                let (quotient, remainder) = self.tables.ranges.divide(a, &divisor);
                if op == BinaryOp::Divide { quotient } else { remainder }
            }
            BinaryOp::ShiftLeft => {
                let most = ranges.interval(b).1;
                let count =
                    if most <= MAX_SHIFT { self.tables.ranges.capped_count(b, most) } else { b.clone() };
                self.tables.ranges.shift(Op::Shl, a, &count)
            }
            BinaryOp::ShiftRight => ranges.shift(Op::Shr, a, b),
            BinaryOp::BitAnd => ranges.bitwise(Op::And, a, b),
            BinaryOp::BitOr => ranges.bitwise(Op::Or, a, b),
            BinaryOp::BitXor => ranges.bitwise(Op::Xor, a, b),
            _ => return Ok(None),
        };
        Ok(Some(self.tame(sym, span)?.into()))
    }
}
