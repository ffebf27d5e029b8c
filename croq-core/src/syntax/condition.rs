//! The value of an `#if` line, whose macros are expanded already.
//!
//! As in C, every number has 64 bits, and is unsigned if its literal is or if it meets one that is.

use super::ast::{Expr, ExprKind};
use super::lex::Token;
use super::parse;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::operators::{BinaryOp, UnaryOp};
use crate::base::source::Span;
use crate::base::types::Type;

pub(super) fn holds(tokens: Vec<Token>, directive: Span) -> Result<bool> {
    Ok(value(&parse::condition(tokens, directive)?)? != 0)
}

/// `s64` or `u64`. Even an operand that is not evaluated has a say in it.
fn type_of(expr: &Expr) -> Type {
    match &expr.kind {
        ExprKind::Int(_, Some(Type::U32 | Type::U64)) => Type::U64,
        ExprKind::Int(value, _) | ExprKind::Position(value) if *value > i64::MAX.into() => Type::U64,
        ExprKind::Unary(UnaryOp::Negate | UnaryOp::Complement, operand) => type_of(operand),
        ExprKind::Select(_, yes, no) => type_of(yes).common(type_of(no)),
        ExprKind::Binary(op, ..) if op.is_logical() || op.is_comparison() => Type::S64,
        ExprKind::Binary(op, left, _) if op.is_shift() => type_of(left),
        ExprKind::Binary(_, left, right) => type_of(left).common(type_of(right)),
        _ => Type::S64,
    }
}

fn value(expr: &Expr) -> Result<i128> {
    let invalid = |message: &str| -> Diagnostic { Diagnostic::new(expr.span, message) };
    let exact = match &expr.kind {
        ExprKind::Int(value, _) | ExprKind::Position(value) => Some(*value),
        ExprKind::Bool(value) => Some(i128::from(*value)),
        // As in C, a name that is no macro counts as zero.
        ExprKind::Name(_) => Some(0),
        ExprKind::Unary(UnaryOp::Negate, operand) => Some(-value(operand)?),
        ExprKind::Unary(UnaryOp::Not, operand) => Some(i128::from(value(operand)? == 0)),
        ExprKind::Unary(UnaryOp::Complement, operand) => Some(!value(operand)?),
        ExprKind::Select(test, yes, no) => Some(value(if value(test)? != 0 { yes } else { no })?),
        ExprKind::Binary(BinaryOp::And, left, right) => {
            Some(i128::from(value(left)? != 0 && value(right)? != 0))
        }
        ExprKind::Binary(BinaryOp::Or, left, right) => {
            Some(i128::from(value(left)? != 0 || value(right)? != 0))
        }
        ExprKind::Binary(op, left, right) if op.is_shift() => op.fold(value(left)?, value(right)?),
        ExprKind::Binary(op, left, right) => {
            let ty = type_of(left).common(type_of(right));
            let a = ty.wrap(value(left)?);
            let b = ty.wrap(value(right)?);
            // Only the low bits of a product of two `u64`s count, and it may not fit an `i128`.
            if *op == BinaryOp::Multiply && ty == Type::U64 { Some(a.wrapping_mul(b)) } else { op.fold(a, b) }
        }
        _ => return Err(invalid("`#if` takes integers, macros, `defined` and operators only")),
    };
    let ty = type_of(expr);
    match exact {
        Some(exact) if ty == Type::U64 || ty.wrap(exact) == exact => Ok(ty.wrap(exact)),
        _ => Err(invalid("this condition overflows or divides by zero")),
    }
}
