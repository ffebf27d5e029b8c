//! The value of an `#if` line, whose macros are expanded already.

use super::ast::{BinaryOp, Expr, ExprKind, UnaryOp};
use super::lex::Token;
use super::parse;
use crate::diagnostic::{Diagnostic, Result};
use crate::source::Span;

pub(super) fn holds(tokens: Vec<Token>, directive: Span) -> Result<bool> {
    Ok(value(&parse::condition(tokens, directive)?)? != 0)
}

fn value(expr: &Expr) -> Result<i128> {
    let invalid = |message: &str| -> Diagnostic { Diagnostic::new(expr.span, message) };
    Ok(match &expr.kind {
        ExprKind::Int(value, _) | ExprKind::Position(value) => *value,
        ExprKind::Bool(value) => i128::from(*value),
        // As in C, a name that is no macro counts as zero.
        ExprKind::Name(_) => 0,
        ExprKind::Unary(UnaryOp::Negate, operand) => value(operand)?.saturating_neg(),
        ExprKind::Unary(UnaryOp::Not, operand) => i128::from(value(operand)? == 0),
        ExprKind::Unary(UnaryOp::Complement, operand) => !value(operand)?,
        ExprKind::Select(test, yes, no) => value(if value(test)? != 0 { yes } else { no })?,
        ExprKind::Binary(BinaryOp::And, left, right) => i128::from(value(left)? != 0 && value(right)? != 0),
        ExprKind::Binary(BinaryOp::Or, left, right) => i128::from(value(left)? != 0 || value(right)? != 0),
        ExprKind::Binary(op, left, right) => op
            .fold(value(left)?, value(right)?)
            .ok_or_else(|| invalid("this condition overflows or divides by zero"))?,
        _ => return Err(invalid("`#if` takes integers, macros, `defined` and operators only")),
    })
}
