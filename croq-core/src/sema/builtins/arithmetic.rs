//! The builtins that compute a number: maths, minima and maxima, and rounded division.

use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind};
use crate::sema::Checker;
use crate::sema::errors::Result;
use crate::sema::operators::{Signs, unified};
use crate::sema::value::{Int, Value};
use crate::syntax::ast;

/// Rounding to a step that only the device knows gives an index if the step stays within this, and otherwise data.
const MAX_VARYING_STEP: i128 = 1 << 16;

/// What `cdiv`, `__alignup` and `__aligndown` give, in that order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    Count,
    Up,
    Down,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extreme {
    Min,
    Max,
}

impl Checker<'_> {
    pub(super) fn maths(&mut self, name: &str, args: &[ast::Expr], count: usize, span: Span) -> Result<Expr> {
        self.check_argument_count(args, count, span)?;
        let values: Vec<Expr> = args.iter().map(|arg| self.scalar(arg)).collect::<Result<_>>()?;
        let function = format!("maths::{name}");
        let result = |ty: Type| -> Type { if name == "isfinite" { Type::Bool } else { ty } };
        if values.iter().all(|value| !value.ty.is_float()) {
            let widen = |value: Expr| -> Expr {
                if value.ty == Type::U64 { value.narrowed() } else { value.to(Type::S64) }
            };
            let integers: Vec<Expr> = values.into_iter().map(widen).collect();
            return Ok(Expr::call(&function, integers, result(Type::F64)));
        }
        let mut common = values[0].clone();
        for value in &values[1..] {
            [common, _] = unified([common, value.clone()]);
        }
        let ty = common.ty.max(Type::F32);
        if name == "fmaf" && common.ty < Type::F32 {
            return Ok(Expr::call("fused", values, common.ty));
        }
        let operands: Vec<Expr> = values.into_iter().map(|value| value.to(ty)).collect();
        Ok(Expr::call(&function, operands, result(ty)).to(result(common.ty)))
    }

    /// `__min` and `__max`, which go by true values whatever the signs of the types.
    pub(super) fn extreme(&mut self, extreme: Extreme, mut operands: [Expr; 2], span: Span) -> Result<Expr> {
        let is_min = extreme == Extreme::Min;
        let call = |name: &str, operands: [Expr; 2]| -> Expr {
            let ty = operands[0].ty;
            Expr::call(name, operands, ty)
        };
        if let [Some(a), Some(b)] = operands.each_ref().map(Expr::as_index) {
            let ranges = &self.tables.ranges;
            return Ok(self
                .representable(if is_min { ranges.min(a, b) } else { ranges.max(a, b) }, span)?
                .into());
        }
        if let Some(signed) = self.signed_beside_u64(&operands) {
            let number = operands[signed].clone().to(Type::S64);
            let unsigned = operands[1 - signed].clone().narrowed();
            operands = if is_min {
                [number, call("min", [unsigned, Expr::int(i64::MAX.into(), Type::U64)]).to(Type::S64)]
            } else {
                [call("max", [number, Expr::int(0, Type::S64)]).to(Type::U64), unsigned]
            };
        }
        let operands = self.unify(with_true_signs(operands), Signs::Matter, span)?;
        Ok(call(if is_min { "min" } else { "max" }, operands))
    }

    pub(super) fn rounded(
        &mut self,
        rounding: Rounding,
        operands: [Value; 2],
        spans: [Span; 2],
    ) -> Result<Value> {
        let span = spans[0].to(spans[1]);
        let [number, step] = operands;
        let number = self.scalar_of(number, spans[0])?;
        let step = self.scalar_of(step, spans[1])?;
        // Narrow data becomes an index, which `chunkat` can use. A float gets its error on the same way.
        let is_data = |value: &Expr| -> bool {
            match (value.integer(), value.as_index()) {
                (Some(constant), _) => i64::try_from(constant).is_err(),
                (_, Some(_)) => false,
                _ => value.ty.bytes() == 8 || self.is_on_host(),
            }
        };
        if (is_data(&number) || is_data(&step)) && !number.ty.is_float() && !step.ty.is_float() {
            return self.rounded_data(rounding, [number, step], spans).map(Value::Scalar);
        }
        let number = self.int_of(number.into(), spans[0])?.sym;
        let step = self.int_of(step.into(), spans[1])?.sym;
        let step = self.nonzero(&step, spans[1])?;
        let ranges = &self.tables.ranges;
        let size = ranges.max(&step, &-&step);
        let (count, factor) = match rounding {
            Rounding::Count => (ranges.ceil_div(&number, &step), 1.into()),
            Rounding::Up => (ranges.ceil_div(&number, &size), size),
            Rounding::Down => (ranges.floor_div(&number, &size), size),
        };
        // The host would bound the count and the factor apart, though one falls as the other grows.
        let is_loose = !ranges.is_host(&factor) && ranges.interval(&factor).1 > MAX_VARYING_STEP;
        let sym = self.representable(count * factor, span)?;
        if is_loose
            || [&sym, &(&number + &step)].into_iter().any(|part| self.may_outgrow(part, i64::MAX.into()))
        {
            return self.rounded_data(rounding, [number.into(), step.into()], spans).map(Value::Scalar);
        }
        Ok(Value::Int(Int {
            sym,
            bound: None,
            cdiv: (rounding == Rounding::Count).then_some([number, step]),
        }))
    }

    /// Rounds data. The result is a `u64` if either operand is, and an `s64` otherwise.
    fn rounded_data(&mut self, rounding: Rounding, operands: [Expr; 2], spans: [Span; 2]) -> Result<Expr> {
        let span = spans[0].to(spans[1]);
        self.require_unsigned(&operands, span)?;
        let ty = Type::S64.common(operands[0].ty).common(operands[1].ty);
        let [number, step] = operands.map(|operand| operand.to(ty).narrowed());
        self.require_divisor(&step, spans[1])?;
        let function = match rounding {
            Rounding::Count => "ceil_quotient",
            Rounding::Up => "align_up",
            Rounding::Down => "align_down",
        };
        let result = Expr::call(function, [number.clone(), step], ty);
        // A result that has wrapped lies on the wrong side of the number.
        match rounding {
            Rounding::Count => {}
            Rounding::Up => {
                self.guard_overflow(Expr::test(result.clone(), BinaryOp::GreaterEqual, number), span)
            }
            Rounding::Down => {
                self.guard_overflow(Expr::test(result.clone(), BinaryOp::LessEqual, number), span)
            }
        }
        Ok(result)
    }
}

/// Widens signed data and `u32` data that meet, which C would compare as unsigned.
fn with_true_signs(operands: [Expr; 2]) -> [Expr; 2] {
    let is_signed = |value: &Expr| -> bool {
        matches!(value.ty, Type::S8 | Type::S16 | Type::S32) && !matches!(value.kind, ExprKind::Index(_))
    };
    if operands.iter().any(is_signed) && operands.iter().any(|value| value.ty == Type::U32) {
        return operands.map(|value| value.to(Type::S64));
    }
    operands
}
