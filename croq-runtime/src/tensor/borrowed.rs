//! Making a tensor over memory that something else owns.

use std::marker::PhantomData;

use super::storage::{Ownership, Storage, checked_size};
use super::types::{TensorMut, TensorRef};
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::device::Device;

impl<'a, T: Element, S: Shape> TensorRef<'a, T, S> {
    /// Over `data`, which holds every element in row-major order. `device` must be the CPU.
    pub fn from_host(device: &Device, shape: S, data: &'a [T]) -> Result<TensorRef<'a, T, S>> {
        // SAFETY: it is borrowed for as long, and kernels on the CPU are done when they return.
        unsafe { TensorRef::on_host(device, shape, data) }
    }

    /// Over the elements from `address` on `device`, in row-major order.
    ///
    /// # Safety
    ///
    /// They stay allocated, and nothing writes them, while it lives and until the device's work by then is done.
    pub unsafe fn from_raw(device: &Device, shape: S, address: u64) -> Result<TensorRef<'a, T, S>> {
        // SAFETY: by the caller's promise.
        let storage = unsafe { Storage::borrowed(device, T::TYPE, &shape.extents(), address)? };
        Ok(TensorRef { storage, loan: None, types: PhantomData })
    }

    /// # Safety
    ///
    /// The elements of `data` that the tensor will cover are borrowed for `'a`.
    pub(super) unsafe fn on_host(device: &Device, shape: S, data: *const [T]) -> Result<TensorRef<'a, T, S>> {
        if device.gpu().is_some() {
            return Err(Error::argument(format!(
                "{device} cannot use the host's memory in place; copy it with `Tensor::from_slice`"
            )));
        }
        checked_size(T::TYPE, &shape.extents(), data.len())?;
        // SAFETY: by the caller's promise.
        let mut tensor = unsafe { TensorRef::from_raw(device, shape, data.cast::<T>() as u64)? };
        tensor.storage.exclusive().ownership = Ownership::Lent;
        Ok(tensor)
    }

    /// # Safety
    ///
    /// Its address comes from an exclusive borrow.
    pub(super) unsafe fn into_mut(self) -> TensorMut<'a, T, S> {
        TensorMut { storage: self.storage, _loan: self.loan, types: PhantomData }
    }
}

impl<'a, T: Element, S: Shape> TensorMut<'a, T, S> {
    /// As [`TensorRef::from_host`]. A call that writes it returns its own fault.
    pub fn from_host(device: &Device, shape: S, data: &'a mut [T]) -> Result<TensorMut<'a, T, S>> {
        // SAFETY: it is borrowed exclusively for as long.
        unsafe { Ok(TensorRef::on_host(device, shape, std::ptr::from_mut(data))?.into_mut()) }
    }

    /// As [`TensorRef::from_raw`]. No call waits for it, so look for faults with [`Device::sync`] before you read the
    /// memory by other means.
    ///
    /// # Safety
    ///
    /// The elements stay allocated, and nothing else uses them, while it lives and until the device's work by then is done.
    pub unsafe fn from_raw(device: &Device, shape: S, address: u64) -> Result<TensorMut<'a, T, S>> {
        // SAFETY: by the caller's promise.
        unsafe { Ok(TensorRef::from_raw(device, shape, address)?.into_mut()) }
    }
}

#[cfg(feature = "candle")]
pub(super) fn out_of_range() -> Error {
    Error::argument("the layout reaches past the end of its storage")
}
