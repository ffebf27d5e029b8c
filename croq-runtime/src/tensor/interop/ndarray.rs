//! To and from ndarray's arrays, on the CPU.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::strides::{exclusive_window_of, window_of};
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::device::Device;
use crate::tensor::types::{Tensor, TensorMut, TensorRef};

const CURE: &str = ".as_standard_layout()";

impl<'a, T: Element, S: Shape> TensorRef<'a, T, S> {
    /// Over an array whose extents suit `S`, whose last axis is contiguous, and whose strides are not negative. It is on
    /// the CPU.
    pub fn from_ndarray<D: Dimension>(array: &'a ArrayRef<T, D>) -> Result<TensorRef<'a, T, S>> {
        let window = window_of::<T, S>(array.shape(), array.strides(), CURE)?;
        let reached = std::ptr::slice_from_raw_parts(array.as_ptr(), window.reach());
        // SAFETY: the window covers just the array's elements, which are borrowed for as long.
        let flat = unsafe { TensorRef::on_host(&Device::host()?, (window.reach(),), reached)? };
        Ok(flat.through(window))
    }
}

impl<'a, T: Element, S: Shape> TensorMut<'a, T, S> {
    /// As [`TensorRef::from_ndarray`].
    pub fn from_ndarray<D: Dimension>(array: &'a mut ArrayRef<T, D>) -> Result<TensorMut<'a, T, S>> {
        let window = exclusive_window_of::<T, S>(array.shape(), array.strides(), CURE)?;
        let reached = std::ptr::slice_from_raw_parts_mut(array.as_mut_ptr(), window.reach());
        // SAFETY: the window covers just the array's elements, which are borrowed exclusively for as long.
        let flat = unsafe { TensorRef::on_host(&Device::host()?, (window.reach(),), reached)?.into_mut() };
        Ok(flat.through(window))
    }
}

impl<T: Element, S: Shape> Tensor<T, S> {
    /// Its elements, as [`Tensor::into_vec`] gives them.
    pub fn into_ndarray(self) -> Result<ArrayD<T>> {
        let dims = self.dims().to_vec();
        ArrayD::from_shape_vec(dims, self.into_vec()?).map_err(|error| Error::argument(error.to_string()))
    }
}
