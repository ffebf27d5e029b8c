//! To and from ndarray's arrays, on the CPU.

use ndarray::{ArrayD, ArrayRef, Dimension};

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape;
use crate::base::shape::Shape;
use crate::device::Device;
use crate::tensor::borrowed::strided;
use crate::tensor::types::{Tensor, TensorMut, TensorRef};

fn refusal<T, D: Dimension>(array: &ArrayRef<T, D>) -> Error {
    strided(array.shape(), &array.strides(), ".as_standard_layout()")
}

impl<'a, T: Element, S: Shape> TensorRef<'a, T, S> {
    /// Over an array in standard layout, whose extents must suit `S`. It is on the CPU.
    pub fn from_ndarray<D: Dimension>(array: &'a ArrayRef<T, D>) -> Result<TensorRef<'a, T, S>> {
        TensorRef::from_host(
            &Device::host()?,
            shape::checked(array.shape())?,
            array.as_slice().ok_or_else(|| refusal(array))?,
        )
    }
}

impl<'a, T: Element, S: Shape> TensorMut<'a, T, S> {
    /// As [`TensorRef::from_ndarray`].
    pub fn from_ndarray<D: Dimension>(array: &'a mut ArrayRef<T, D>) -> Result<TensorMut<'a, T, S>> {
        if !array.is_standard_layout() {
            return Err(refusal(array));
        }
        TensorMut::from_host(
            &Device::host()?,
            shape::checked(array.shape())?,
            array.as_slice_mut().unwrap_or_default(),
        )
    }
}

impl<T: Element, S: Shape> Tensor<T, S> {
    /// Its elements, as [`Tensor::into_vec`] gives them.
    pub fn into_ndarray(self) -> Result<ArrayD<T>> {
        let dims = self.dims().to_vec();
        ArrayD::from_shape_vec(dims, self.into_vec()?).map_err(|error| Error::argument(error.to_string()))
    }
}
