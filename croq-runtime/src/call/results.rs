//! The results of a call, which a wrapper takes one by one and gives their types.

use std::sync::Arc;

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::tensor::storage::Storage;
use crate::tensor::types::Tensor;

/// What a call has returned, in the order of its `return`.
pub struct Results(pub(super) std::vec::IntoIter<Arc<Storage>>);

impl Results {
    /// Takes the next result, which is a tensor.
    pub fn tensor<T: Element, S: Shape>(&mut self) -> Result<Tensor<T, S>> {
        let result = self.0.next().filter(|result| result.element == T::TYPE);
        result
            .map(Tensor::from_storage)
            .ok_or_else(|| Error::argument("the function does not return such a tensor"))
    }

    /// Takes the next result, which is a number, and waits for it.
    pub fn number<T: Element>(&mut self) -> Result<T> {
        let values = self.tensor::<T, (usize,)>()?.to_vec()?;
        values.first().copied().ok_or_else(|| Error::argument("the function does not return a number"))
    }
}
