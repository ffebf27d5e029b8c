//! Making a tensor that owns its memory, and giving it up.

use std::ops::Range;

use croq_core::plan::Type;

use super::random;
use super::storage::{Contents, Storage, byte_size, checked_size, zeroed_vec};
use super::types::Tensor;
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::{self, Shape};
use crate::device::Device;

impl<T: Element, S: Shape> Tensor<T, S> {
    fn allocate(device: &Device, shape: S, contents: Contents) -> Result<Tensor<T, S>> {
        Storage::allocate(device, T::TYPE, &shape.extents(), contents).map(Tensor::from_storage)
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, shape: S) -> Result<Tensor<T, S>> {
        Tensor::allocate(device, shape, Contents::Zeros)
    }

    /// A copy of `data`, which holds every element in row-major order.
    pub fn from_slice(device: &Device, shape: S, data: &[T]) -> Result<Tensor<T, S>> {
        checked_size(T::TYPE, &shape.extents(), data.len())?;
        let mut tensor = Tensor::allocate(device, shape, Contents::Overwritten)?;
        tensor.copy_from_slice(data).map(|()| tensor)
    }

    /// A copy of `bytes`, which hold every element in row-major and little-endian order, as a file of weights does. They
    /// may have any alignment. A `bool` must be 0 or 1.
    pub fn from_bytes(device: &Device, shape: S, bytes: &[u8]) -> Result<Tensor<T, S>> {
        let dims = shape.extents();
        let size = byte_size(T::TYPE, &dims)?;
        if size != bytes.len() {
            return Err(Error::argument(format!(
                "a tensor of `{}` of shape {dims:?} has {size} bytes, but the data has {}",
                T::TYPE,
                bytes.len()
            )));
        }
        if T::TYPE == Type::Bool
            && let Some(at) = bytes.iter().position(|&byte| byte > 1)
        {
            return Err(Error::argument(format!(
                "byte {at} of the data is {}, but a `bool` is 0 or 1",
                bytes[at]
            )));
        }
        let tensor = Tensor::allocate(device, shape, Contents::Overwritten)?;
        // SAFETY: it is new, and the bytes have been checked.
        unsafe { tensor.storage.whole().write_bytes(bytes) }.map(|()| tensor)
    }

    /// A tensor with `value` in every element.
    pub fn full(device: &Device, shape: S, value: T) -> Result<Tensor<T, S>> {
        let mut tensor = Tensor::allocate(device, shape, Contents::Overwritten)?;
        tensor.fill(value).map(|()| tensor)
    }

    /// Uniform values in `range`, such as `-1.0..1.0` or `0..10`. A seed gives the same values on
    /// every device.
    pub fn random(device: &Device, shape: S, range: Range<impl Element>, seed: u64) -> Result<Tensor<T, S>> {
        let mut tensor = Tensor::allocate(device, shape, Contents::Overwritten)?;
        let mut values = zeroed_vec::<T>(tensor.storage.whole().len())?;
        random::fill(&mut values, range.start.widened()..range.end.widened(), seed)?;
        tensor.copy_from_slice(&values).map(|()| tensor)
    }

    /// The same tensor with another type for its shape, such as `(usize, Const<8>)`, if its extents suit that.
    /// Otherwise it is dropped; [`Tensor::view_as`] only borrows it.
    pub fn into_shape<Other: Shape>(self) -> Result<Tensor<T, Other>> {
        shape::checked::<Other>(self.dims()).map(|_| Tensor::from_storage(self.storage))
    }

    /// As [`Tensor::to_vec`], but on the CPU the memory usually just changes hands.
    pub fn into_vec(self) -> Result<Vec<T>> {
        self.storage.into_vec()
    }
}

impl<S: Shape> Tensor<f32, S> {
    /// A tensor that holds any values, for a kernel to write before they are read. A GPU is spared filling it.
    pub fn scratch(device: &Device, shape: S) -> Result<Tensor<f32, S>> {
        Tensor::allocate(device, shape, Contents::Overwritten)
    }
}
