//! Integers that the host computes for each call, and conditions on them.

use serde::{Deserialize, Serialize};

use crate::base::operators::Relation;
use crate::base::sym::Op;

/// A condition on the arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requirement {
    /// The two sides.
    pub sides: [Formula; 2],
    /// How they must compare.
    pub relation: Relation,
    /// The error otherwise, with `{0}` and `{1}` for the values of the sides.
    pub message: String,
}

/// An integer that the host computes from the values of the signature or the executable that holds the formula.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formula(pub Vec<Step>);

/// One step of a [`Formula`], which runs on a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Step {
    Constant(i64),
    Value(usize),
    Add,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// Division that rounds down.
    FloorDivide,
    And,
    Or,
    Xor,
    /// A negative count moves all the bits out, here and in `ShiftRight`.
    ShiftLeft,
    ShiftRight,
}

impl From<Op> for Step {
    fn from(op: Op) -> Step {
        match op {
            Op::Div => Step::Divide,
            Op::Mod => Step::Remainder,
            Op::Min => Step::Min,
            Op::Max => Step::Max,
            Op::FloorDiv => Step::FloorDivide,
            Op::And => Step::And,
            Op::Or => Step::Or,
            Op::Xor => Step::Xor,
            Op::Shl => Step::ShiftLeft,
            Op::Shr => Step::ShiftRight,
        }
    }
}

impl Formula {
    /// Its value, or `None` on overflow. Dividing by zero gives 0: a requirement or a guard
    /// reports that wherever the result matters.
    #[inline]
    pub fn evaluate(&self, values: &[i64]) -> Option<i64> {
        #[inline(always)]
        fn take(steps: &mut &[Step], values: &[i64]) -> Option<i64> {
            let (step, rest) = steps.split_last()?;
            *steps = rest;
            match *step {
                Step::Constant(constant) => Some(constant),
                Step::Value(index) => values.get(index).copied(),
                _ => apply(step, steps, values),
            }
        }
        fn apply(step: &Step, steps: &mut &[Step], values: &[i64]) -> Option<i64> {
            let b = take(steps, values)?;
            let a = take(steps, values)?;
            match step {
                Step::Add => a.checked_add(b),
                Step::Multiply => a.checked_mul(b),
                Step::Divide | Step::FloorDivide if b == 0 => Some(0),
                Step::Divide => a.checked_div(b),
                Step::Remainder => Some(a.checked_rem(b).unwrap_or(0)),
                Step::Min => Some(a.min(b)),
                Step::Max => Some(a.max(b)),
                Step::FloorDivide => Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0))),
                Step::And => Some(a & b),
                Step::Or => Some(a | b),
                Step::Xor => Some(a ^ b),
                Step::ShiftLeft if b < 0 => Some(0),
                Step::ShiftLeft => i64::try_from(i128::from(a) << b.min(64)).ok(),
                Step::ShiftRight => Some(a >> if b < 0 { 63 } else { b.min(63) }),
                Step::Constant(_) | Step::Value(_) => None,
            }
        }
        take(&mut &self.0[..], values)
    }
}
