//! The integers of one call that formulas read.

use croq_core::plan::{Formula, Param, Relation, Requirement, Signature, Tensor, Type, Value, fill_in};

use super::arguments::{Argument, Kind};
use crate::base::error::{Error, Result};
use crate::jit::launch_cache::Integers;

/// The extents, strides and `int` arguments that a signature or an executable names.
#[derive(Default)]
pub(super) struct Values<'a> {
    named: &'a [Value],
    /// The named values, followed by the indices of the host program's loops.
    pub numbers: Integers,
}

impl<'a> Values<'a> {
    /// Takes each of `named` from the argument that supplies it, and adds `counters` zeros. It works in place, since moving
    /// the numbers would be a large part of a warm call.
    pub fn read(
        &mut self,
        named: &'a [Value],
        counters: usize,
        signature: &Signature,
        args: &[Argument<'_>],
    ) -> Result<()> {
        self.named = named;
        self.numbers.clear();
        self.numbers.resize(named.len() + counters, 0);
        let numbers = self.numbers.as_mut_slice();
        for (at, value) in self.named.iter().enumerate() {
            numbers[at] = match args[value.param].0 {
                Kind::Tensor { part, .. } if value.is_stride => part.stride(value.axis.unwrap_or(0)) as i64,
                Kind::Tensor { part, .. } => {
                    let extent = part.dims()[value.axis.unwrap_or(0)] as i64;
                    match value
                        .solution
                        .as_ref()
                        .map_or(Some(extent), |solution| solution.for_extent(extent, numbers))
                    {
                        Some(solved) => solved,
                        None => {
                            let earlier =
                                Values { named: &self.named[..at], numbers: Integers::from_slice(numbers) };
                            return Err(earlier.unsolved(value, part.dims(), signature));
                        }
                    }
                }
                Kind::Scalar(ty, bytes) => integer(ty, bytes),
                Kind::Stream(_) => 0,
            };
        }
        Ok(())
    }

    /// Takes the values that `other` has read.
    pub fn copy_from(&mut self, other: &Values<'a>) {
        self.named = other.named;
        self.numbers.clear();
        self.numbers.extend_from_slice(&other.numbers);
    }

    /// The error for an argument of shape `dims`, which gives no `value` that follows these.
    #[cold]
    fn unsolved(&self, value: &Value, dims: &[usize], signature: &Signature) -> Error {
        let Param::Tensor(tensor) = signature.params[value.param] else {
            unreachable!("only a tensor has extents")
        };
        let Tensor { name, shape_text, .. } = &signature.tensors[tensor];
        let has_no_factor =
            value.solution.iter().any(|solution| solution.factor.evaluate(&self.numbers) == Some(0));
        let reason = match has_no_factor {
            true => format!("`{}` does not follow from that, since it is multiplied by 0", value.name),
            false => format!("no whole `{}` of 0 or more gives that", value.name),
        };
        Error::argument(format!(
            "`{name}` has shape {dims:?}, but is declared {shape_text}, and {reason}{}",
            self.listed()
        ))
    }

    #[inline]
    pub fn evaluate(&self, formula: &Formula) -> Result<i64> {
        formula.evaluate(&self.numbers).ok_or_else(|| self.overflow())
    }

    #[cold]
    fn overflow(&self) -> Error {
        Error::argument(format!("its index arithmetic overflows 64 bits{}", self.listed()))
    }

    /// Fails with the message of the first requirement that does not hold.
    pub fn check(&self, requirements: &[Requirement]) -> Result<()> {
        for Requirement { sides, relation, message } in requirements {
            let left = self.evaluate(&sides[0])?;
            let right = self.evaluate(&sides[1])?;
            let holds = match relation {
                Relation::Equal => left == right,
                Relation::Different => left != right,
                Relation::AtMost => left <= right,
            };
            if !holds {
                return Err(Error::argument(fill_in(message, [&left, &right]) + &self.listed()));
            }
        }
        Ok(())
    }

    /// Lists the values for the end of a message, as `, with M = 3, K = 5`.
    pub fn listed(&self) -> String {
        let pairs = self.named.iter().zip(&self.numbers);
        let each: Vec<String> = pairs.map(|(value, number)| format!("{} = {number}", value.name)).collect();
        if each.is_empty() { String::new() } else { format!(", with {}", each.join(", ")) }
    }
}

/// Decodes an integer argument of up to 32 bits.
fn integer(ty: Type, [a, b, c, d, ..]: [u8; 8]) -> i64 {
    match ty {
        Type::Bool | Type::U8 => a.into(),
        Type::S8 => i8::from_ne_bytes([a]).into(),
        Type::U16 => u16::from_ne_bytes([a, b]).into(),
        Type::S16 => i16::from_ne_bytes([a, b]).into(),
        Type::U32 => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => i32::from_ne_bytes([a, b, c, d]).into(),
    }
}
