//! The builtins that work on the bits of a number: `__bitcast`, `__popc`, `__clz` and `__umulhi`.

use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Expr, ExprKind};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::syntax::ast;

/// A function of the bits of integers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sema) enum BitFunction {
    /// It counts the bits that are set.
    PopulationCount,
    LeadingZeros,
    /// It gives the high half of an unsigned product.
    MultiplyHigh,
}

impl BitFunction {
    pub const ALL: [BitFunction; 3] =
        [BitFunction::PopulationCount, BitFunction::LeadingZeros, BitFunction::MultiplyHigh];

    /// Its name in the prelude, which is also that of its builtin without the leading underscores.
    pub fn name(self) -> &'static str {
        match self {
            BitFunction::PopulationCount => "popc",
            BitFunction::LeadingZeros => "clz",
            BitFunction::MultiplyHigh => "umulhi",
        }
    }

    pub fn argument_count(self) -> usize {
        if self == BitFunction::MultiplyHigh { 2 } else { 1 }
    }

    /// The result for constant operands that have this many bits.
    fn fold(self, operands: &[u128], bits: u32) -> u128 {
        match self {
            BitFunction::PopulationCount => operands[0].count_ones().into(),
            BitFunction::LeadingZeros => (operands[0].leading_zeros() + bits - u128::BITS).into(),
            BitFunction::MultiplyHigh => (operands[0] * operands[1]) >> bits,
        }
    }
}

/// Whether `value` is a signed or an unsigned integer of this many bytes.
fn fits(value: i128, bytes: u32) -> bool {
    let count = 1_i128 << (8 * bytes);
    (-count / 2..count).contains(&value)
}

impl Checker<'_> {
    pub(super) fn call_bit_function(
        &mut self,
        function: BitFunction,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Expr> {
        self.check_argument_count(args, function.argument_count(), span)?;
        let operands: Vec<Expr> = args.iter().map(|arg| self.scalar(arg)).collect::<Result<_>>()?;
        self.bit_function(function, operands, span)
    }

    /// Applies `function` in 64 bits if an operand has that many, and otherwise in 32.
    pub(in crate::sema) fn bit_function(
        &self,
        function: BitFunction,
        operands: Vec<Expr>,
        span: Span,
    ) -> Result<Expr> {
        if let Some(float) = operands.iter().find(|operand| operand.ty.is_float()) {
            let message = format!("`__{}` needs integers, not `{}`", function.name(), float.ty);
            let help = format!("take its bits with `__bitcast<{}>(..)`", float.ty.unsigned());
            return Err(Error::new(span, message).help(help));
        }
        let is_wide = |operand: &Expr| -> bool {
            operand.ty.bytes() == 8 || operand.integer().is_some_and(|value| !fits(value, 4))
        };
        let word = if operands.iter().any(is_wide) { Type::U64 } else { Type::U32 };
        let result = if function == BitFunction::MultiplyHigh { word } else { Type::S32 };
        let operands: Vec<Expr> = operands.into_iter().map(|operand| operand.to(word).narrowed()).collect();
        let constants: Option<Vec<u128>> =
            operands.iter().map(|operand| operand.integer().map(i128::unsigned_abs)).collect();
        Ok(match constants {
            Some(constants) => Expr::int(function.fold(&constants, 8 * word.bytes()) as i128, result),
            None => Expr::call(function.name(), operands, result),
        })
    }

    /// `__bitcast<ty>(value)`. An index or a literal has no width of its own, so it takes that of `ty`.
    pub(in crate::sema) fn bit_cast(&self, value: Expr, ty: Type, span: Span) -> Result<Expr> {
        if ty == Type::Bool {
            return Err(
                Error::new(span, "most patterns of bits are no `bool`").help("compare with 0 instead")
            );
        }
        let value = match (&value.kind, value.integer()) {
            (ExprKind::Index(_), Some(constant)) if !fits(constant, ty.bytes()) => {
                let message = format!("{constant} does not fit the {} bits of `{ty}`", 8 * ty.bytes());
                return Err(Error::new(span, message));
            }
            (ExprKind::Index(_), _) => value.to(ty.unsigned()).narrowed(),
            (ExprKind::Float(_), _) if ty.bytes() == 4 => value.to(Type::F32),
            _ => value,
        };
        if value.ty.bytes() != ty.bytes() {
            let message = format!(
                "`__bitcast` keeps the width of a number, but `{}` has {} bits and `{ty}` has {}",
                value.ty,
                8 * value.ty.bytes(),
                8 * ty.bytes()
            );
            let example = match (value.ty.is_float(), ty.bytes()) {
                (true, 2) => Type::F16,
                (true, 4) => Type::F32,
                (true, 8) => Type::F64,
                _ => ty.unsigned(),
            };
            return Err(
                Error::new(span, message).help(format!("convert it first, as with `__to<{example}>(..)`"))
            );
        }
        if value.ty == ty || !(value.ty.is_float() || ty.is_float()) {
            return Ok(value.cast(ty));
        }
        Ok(Expr { kind: ExprKind::BitCast(value.into()), ty })
    }
}
