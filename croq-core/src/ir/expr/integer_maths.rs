//! Maths builtins whose arguments are all integers.
//!
//! As in C, such a call is an `f64`, so `__fabs(n) / 2` keeps its fraction. It differs from other
//! doubles in two ways. Like a literal, it does not widen an `f32` that it meets. And where it is a whole
//! number, it keeps all 64 bits: `s64 y = __fabs(x) + 1` is worked out as a double, which tells whether
//! it fits, and again in wrapping integers, which give the digits.

use super::{Expr, ExprKind};
use crate::base::types::Type;
use crate::ir::{BinaryOp, UnaryOp};

/// A double holds every integer below this.
pub(super) const EXACT_IN_F64: i128 = 1 << 53;

impl Expr {
    /// Whether it is an `f64` that calls a maths builtin on integers, and uses no other float but literals.
    pub fn is_integer_maths(&self) -> bool {
        fn count_calls(expr: &Expr) -> Option<usize> {
            match &expr.kind {
                _ if !expr.ty.is_float() => Some(0),
                ExprKind::Float(_) => Some(0),
                ExprKind::Convert(operand) if operand.ty == Type::F64 => None,
                ExprKind::BitCast(_) => None,
                ExprKind::Call(_, args) if !args[0].ty.is_float() => Some(1),
                _ if expr.operands().is_empty() => None,
                _ => expr.operands().iter().map(count_calls).sum(),
            }
        }
        self.ty == Type::F64 && count_calls(self).is_some_and(|calls| calls > 0)
    }

    /// With `replace` applied to each integer in it, for an expression that [`Expr::is_integer_maths`].
    pub fn with_integers(mut self, replace: &mut dyn FnMut(Expr) -> Expr) -> Expr {
        if !self.ty.is_float() {
            return replace(self);
        }
        for operand in self.operands_mut() {
            *operand = operand.clone().with_integers(replace);
        }
        self
    }

    /// Its conversion to `s64` or `u64`, if it is integer maths whose every digit can be had.
    pub(super) fn whole_number(&self, ty: Type) -> Option<Expr> {
        let function = if ty == Type::S64 { "maths::to_s64" } else { "maths::to_u64" };
        let digits = match &self.kind {
            _ if !self.is_integer_maths() => return None,
            ExprKind::Call(name, args) if name == "maths::pow" && !args[0].ty.is_float() => {
                Expr::call("maths::power", args.clone(), Type::U64)
            }
            _ => self.digits()?,
        };
        Some(Expr::call(function, [self.clone(), digits], ty))
    }

    /// The comparison of two doubles, decided by all their digits if they are whole numbers of integer maths.
    pub fn compare_whole_numbers(op: BinaryOp, [left, right]: &[Expr; 2]) -> Option<Expr> {
        if !left.is_integer_maths() && !right.is_integer_maths() {
            return None;
        }
        let args = [left.clone(), right.clone(), left.digits()?, right.digits()?];
        let order = Expr::call("maths::order", args, Type::S32);
        Some(Expr::test(order, op, Expr::int(0, Type::S32)))
    }

    /// Its value modulo 2^64, if it is sure to be a whole number.
    fn digits(&self) -> Option<Expr> {
        let combined = |op: BinaryOp, left: Expr, right: Expr| -> Expr {
            Expr { kind: ExprKind::Binary(op, [left, right].into()), ty: Type::U64 }
        };
        Some(match &self.kind {
            _ if !self.ty.is_float() => self.clone().to(Type::U64),
            _ if self.ty != Type::F64 => return None,
            ExprKind::Float(value) if value.fract() == 0.0 && value.abs() < EXACT_IN_F64 as f64 => {
                Expr::int(*value as i128, Type::S64).to(Type::U64)
            }
            ExprKind::Convert(operand) if !operand.ty.is_float() => operand.digits()?,
            ExprKind::Unary(UnaryOp::Negate, operand) => {
                combined(BinaryOp::Subtract, Expr::int(0, Type::U64), operand.digits()?)
            }
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply), operands) => {
                combined(*op, operands[0].digits()?, operands[1].digits()?)
            }
            ExprKind::Select(operands) => {
                Expr::select(operands[0].clone(), operands[1].digits()?, operands[2].digits()?)
            }
            ExprKind::Call(name, args) => match (name.as_str(), &args[..]) {
                ("maths::floor" | "maths::ceil" | "maths::round", [value]) => value.digits()?,
                ("maths::fabs", [value]) if !value.ty.is_float() => {
                    Expr::call("magnitude", [value.clone()], Type::U64)
                }
                ("maths::sign", [value]) if !value.ty.is_float() => {
                    Expr { kind: ExprKind::Convert(self.clone().into()), ty: Type::S32 }.to(Type::U64)
                }
                ("maths::fmaf", [a, b, c]) => combined(
                    BinaryOp::Add,
                    combined(BinaryOp::Multiply, a.digits()?, b.digits()?),
                    c.digits()?,
                ),
                ("maths::pow", [base, exponent]) if !base.ty.is_float() && exponent.integer() >= Some(0) => {
                    Expr::call("maths::power", args.clone(), Type::U64)
                }
                ("min" | "max", [a, b]) => {
                    let args = [a.clone(), b.clone(), a.digits()?, b.digits()?];
                    Expr::call(&format!("maths::{name}_digits"), args, Type::U64)
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}
