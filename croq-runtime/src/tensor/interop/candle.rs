//! To and from the storages that a custom op of candle gets and returns.

use std::any::Any;
use std::ops::Range;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, Layout};

use super::strides::{exclusive_window_of, window_of};
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::device::Device;
use crate::tensor::borrowed::out_of_range;
use crate::tensor::types::{Tensor, TensorMut, TensorRef};
use crate::tensor::window::Window;

const CURE: &str = ".contiguous()";

mod sealed {
    pub trait Sealed {}
    impl Sealed for candle_core::CpuStorage {}
    impl Sealed for candle_core::CudaStorage {}
}

/// candle's `CpuStorage` and `CudaStorage`, so that one function can serve a custom op on both.
///
/// A `CudaStorage` needs the feature `candle-cuda`. Its tensors are on candle's own stream.
pub trait CandleStorage: sealed::Sealed + Sized {
    /// Borrows the tensor that `layout` describes, which must hold `T`, suit `S` and have a contiguous last axis.
    fn tensor<T: Element, S: Shape>(&self, layout: &Layout) -> Result<TensorRef<'_, T, S>>;

    /// As [`CandleStorage::tensor`], for an op that works in place.
    fn tensor_mut<T: Element, S: Shape>(&mut self, layout: &Layout) -> Result<TensorMut<'_, T, S>>;

    /// Hands a kernel's result to candle, on the device of this storage.
    fn wrap<T: Element, S: Shape>(&self, result: Tensor<T, S>) -> Result<(Self, candle_core::Shape)>;
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> candle_core::Error {
        candle_core::Error::wrap(error)
    }
}

/// Calls `$then!` with the variants that both libraries have.
macro_rules! with_variants {
    ($then:ident!($($first:tt)*)) => { $then!($($first)*; U8, U32, I16, I32, I64, BF16, F16, F32, F64, F8E4M3) };
}

/// What a storage holds, as `$any`.
macro_rules! contents {
    ($kind:ident, $storage:expr, $any:ty; $($variant:ident),*) => {
        match $storage {
            $($kind::$variant(values) => Some(values as $any),)*
            _ => None,
        }
    };
}

/// The storage that holds `$values`, if any can.
macro_rules! holding {
    ($kind:ident, $values:expr; $($variant:ident),*) => {
        Err(Box::new($values) as Box<dyn Any>)$(.or_else(|any| any.downcast().map(|values| $kind::$variant(*values))))*.ok()
    };
}

/// The elements of its storage from the first of a tensor through its last.
fn reached(layout: &Layout, window: &Window) -> Range<usize> {
    match window.reach() {
        0 => 0..0,
        reach => layout.start_offset()..layout.start_offset().saturating_add(reach),
    }
}

fn wrong_type<T: Element>(dtype: candle_core::DType) -> Error {
    Error::argument(format!(
        "the tensor holds `{}`, but the kernel takes `{}`; convert it with `.to_dtype(..)`",
        dtype.as_str(),
        T::TYPE
    ))
}

fn unknown_type<T: Element>() -> Error {
    Error::argument(format!("candle has no tensors of `{}`", T::TYPE))
}

impl CandleStorage for CpuStorage {
    fn tensor<T: Element, S: Shape>(&self, layout: &Layout) -> Result<TensorRef<'_, T, S>> {
        let window = window_of::<T, S>(layout.dims(), layout.stride(), CURE)?;
        let any = with_variants!(contents!(CpuStorage, self, &dyn Any));
        let values: &Vec<T> =
            any.and_then(<dyn Any>::downcast_ref).ok_or_else(|| wrong_type::<T>(self.dtype()))?;
        let values = values.get(reached(layout, &window)).ok_or_else(out_of_range)?;
        Ok(TensorRef::from_host(&Device::host()?, (values.len(),), values)?.through(window))
    }

    fn tensor_mut<T: Element, S: Shape>(&mut self, layout: &Layout) -> Result<TensorMut<'_, T, S>> {
        let window = exclusive_window_of::<T, S>(layout.dims(), layout.stride(), CURE)?;
        let dtype = self.dtype();
        let any = with_variants!(contents!(CpuStorage, self, &mut dyn Any));
        let values: &mut Vec<T> =
            any.and_then(<dyn Any>::downcast_mut).ok_or_else(|| wrong_type::<T>(dtype))?;
        let values = values.get_mut(reached(layout, &window)).ok_or_else(out_of_range)?;
        Ok(TensorMut::from_host(&Device::host()?, (values.len(),), values)?.through(window))
    }

    fn wrap<T: Element, S: Shape>(&self, result: Tensor<T, S>) -> Result<(CpuStorage, candle_core::Shape)> {
        let shape = result.dims().into();
        Ok((with_variants!(holding!(CpuStorage, result.into_vec()?)).ok_or_else(unknown_type::<T>)?, shape))
    }
}

#[cfg(feature = "candle-cuda")]
impl CandleStorage for CudaStorage {
    fn tensor<T: Element, S: Shape>(&self, layout: &Layout) -> Result<TensorRef<'_, T, S>> {
        use candle_core::cuda::CudaStorageSlice as Slice;
        let window = window_of::<T, S>(layout.dims(), layout.stride(), CURE)?;
        let any = with_variants!(contents!(Slice, &self.slice, &dyn Any));
        let slice = any.and_then(<dyn Any>::downcast_ref).ok_or_else(|| wrong_type::<T>(self.dtype()))?;
        Ok(TensorRef::<T, _>::from_part((window.reach(),), slice, reached(layout, &window))?.through(window))
    }

    fn tensor_mut<T: Element, S: Shape>(&mut self, layout: &Layout) -> Result<TensorMut<'_, T, S>> {
        use candle_core::cuda::CudaStorageSlice as Slice;
        let window = exclusive_window_of::<T, S>(layout.dims(), layout.stride(), CURE)?;
        let dtype = self.dtype();
        let any = with_variants!(contents!(Slice, &mut self.slice, &mut dyn Any));
        let slice = any.and_then(<dyn Any>::downcast_mut).ok_or_else(|| wrong_type::<T>(dtype))?;
        Ok(TensorMut::<T, _>::from_part((window.reach(),), slice, reached(layout, &window))?.through(window))
    }

    fn wrap<T: Element, S: Shape>(&self, result: Tensor<T, S>) -> Result<(CudaStorage, candle_core::Shape)> {
        use candle_core::cuda::CudaStorageSlice as Slice;
        let shape = result.dims().into();
        let device = Device::from_stream(&self.device.cuda_stream())?;
        Device::require_together([("result", result.device()), ("self", &device)])?;
        if let (Some(stream), Some(producer)) = (device.stream(), result.device().stream()) {
            stream.wait_stream(producer)?;
        }
        let slice =
            with_variants!(holding!(Slice, result.into_cuda_slice()?)).ok_or_else(unknown_type::<T>)?;
        Ok((CudaStorage { slice, device: self.device.clone() }, shape))
    }
}

#[cfg(not(feature = "candle-cuda"))]
fn lacks_cuda<T>() -> Result<T> {
    Err(Error::setup(
        "candle's tensors on a GPU need croqtile's feature `candle-cuda`; turn it on in Cargo.toml",
    ))
}

#[cfg(not(feature = "candle-cuda"))]
impl CandleStorage for CudaStorage {
    fn tensor<T: Element, S: Shape>(&self, _: &Layout) -> Result<TensorRef<'_, T, S>> {
        lacks_cuda()
    }

    fn tensor_mut<T: Element, S: Shape>(&mut self, _: &Layout) -> Result<TensorMut<'_, T, S>> {
        lacks_cuda()
    }

    fn wrap<T: Element, S: Shape>(&self, _: Tensor<T, S>) -> Result<(CudaStorage, candle_core::Shape)> {
        lacks_cuda()
    }
}
