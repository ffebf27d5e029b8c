//! What the callers of a function see.

use serde::{Deserialize, Serialize};

use super::formula::Formula;
use crate::base::types::Type;
use crate::options::Dialect;

/// The interface of a function. One signature serves every target, size and tuning candidate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// The language that it is written in. The signature of a raw source has no parameters.
    pub dialect: Dialect,
    /// The integers that the shapes here depend on: named extents and `int` arguments.
    pub values: Vec<Value>,
    /// The parameters, in source order.
    pub params: Vec<Param>,
    /// The tensors among the parameters, in source order.
    pub tensors: Vec<Tensor>,
    /// What the function returns, in source order.
    pub results: Vec<Returned>,
    /// The function reaches hand-written C++, which nothing keeps in bounds.
    pub is_unsafe: bool,
}

impl Signature {
    /// The name of the parameter at this position.
    pub fn param_name(&self, param: usize) -> &str {
        match &self.params[param] {
            Param::Tensor(tensor) => &self.tensors[*tensor].name,
            Param::Scalar(name, _) | Param::Stream(name) => name,
        }
    }

    /// Asks callers for all that `other` does too. Both come from compilations of the same function.
    pub(crate) fn widen(&mut self, other: &Signature) {
        self.is_unsafe |= other.is_unsafe;
        for (tensor, counterpart) in self.tensors.iter_mut().zip(&other.tensors) {
            tensor.is_mutable |= counterpart.is_mutable;
        }
    }

    /// The parameters and the results with their types and shapes, in a form that can only be compared.
    pub(crate) fn interface(&self) -> Vec<u8> {
        let results = self.results.iter().map(|result| &result.tensor);
        let tensors: Vec<(Type, &[Formula])> =
            self.tensors.iter().chain(results).map(|tensor| (tensor.element, &tensor.shape[..])).collect();
        let scalars: Vec<bool> = self.results.iter().map(|result| result.is_scalar).collect();
        let values: Vec<&Value> = self.values.iter().filter(|value| !value.is_stride).collect();
        postcard::to_allocvec(&(values, &self.params, tensors, scalars)).expect("a signature is plain data")
    }

    /// Whether a caller of this signature has granted all that `other` asks for.
    pub(crate) fn covers(&self, other: &Signature) -> bool {
        let mut pairs = self.tensors.iter().zip(&other.tensors);
        (self.is_unsafe || !other.is_unsafe)
            && pairs.all(|(ours, theirs)| ours.is_mutable || !theirs.is_mutable)
    }
}

/// An integer that the host knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value {
    /// Its name in the source.
    pub name: String,
    /// The argument that supplies it.
    pub param: usize,
    /// Its axis, if that argument is a tensor.
    pub axis: Option<usize>,
    /// It is the stride of that axis, and not its extent. Only an executable for strided views has such values.
    pub is_stride: bool,
    /// How the extent of that axis gives it, unless it is all of that extent.
    pub solution: Option<Solution>,
}

/// The extent of an axis is `factor * value + offset`. Both read only the values before this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Solution {
    pub factor: Formula,
    pub offset: Formula,
}

impl Solution {
    /// The value with which an axis has this `extent`, if there is exactly one, and it is not negative.
    pub fn for_extent(&self, extent: i64, values: &[i64]) -> Option<i64> {
        let factor = self.factor.evaluate(values)?;
        let product = extent.checked_sub(self.offset.evaluate(values)?)?;
        product.checked_div(factor).filter(|&value| value >= 0 && value * factor == product)
    }
}

/// One parameter of the function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Param {
    /// An index into [`Signature::tensors`].
    Tensor(usize),
    /// A name and a type.
    Scalar(String, Type),
    /// The name of a stream.
    Stream(String),
}

/// One result of a function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Returned {
    /// The tensor that each call allocates for it.
    pub tensor: Tensor,
    /// The caller gets that tensor's one element, which the call waits for.
    pub is_scalar: bool,
}

/// A row-major tensor in device memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tensor {
    /// Its name in the source.
    pub name: String,
    /// The type of its elements.
    pub element: Type,
    /// Its extents.
    pub shape: Vec<Formula>,
    /// Its extents as the source spells them.
    pub shape_text: String,
    /// It is written, or declared with `&`.
    pub is_mutable: bool,
}
