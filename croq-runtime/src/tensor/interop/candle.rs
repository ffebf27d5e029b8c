//! To and from the storages that a custom op of candle gets and returns.

use std::any::Any;
use std::ops::Range;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, Layout};

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape;
use crate::base::shape::Shape;
use crate::device::Device;
use crate::tensor::borrowed::{out_of_range, strided};
use crate::tensor::types::{Tensor, TensorMut, TensorRef};

mod sealed {
    pub trait Sealed {}
    impl Sealed for candle_core::CpuStorage {}
    impl Sealed for candle_core::CudaStorage {}
}

/// candle's `CpuStorage` and `CudaStorage`, so that one function can serve a custom op on both.
///
/// A `CudaStorage` needs the feature `candle-cuda`. Its tensors are on candle's own stream.
pub trait CandleStorage: sealed::Sealed + Sized {
    /// Borrows the tensor that `layout` describes, which must be contiguous, hold `T` and suit `S`.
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

/// The shape of a tensor, and its elements in its storage.
fn place<S: Shape>(layout: &Layout) -> Result<(S, Range<usize>)> {
    let shape = shape::checked(layout.dims())?;
    if layout.dims().contains(&0) {
        return Ok((shape, 0..0));
    }
    let (start, end) = layout
        .contiguous_offsets()
        .ok_or_else(|| strided(layout.dims(), &layout.stride(), ".contiguous()"))?;
    Ok((shape, start..end))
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
        let (shape, part) = place(layout)?;
        let any = with_variants!(contents!(CpuStorage, self, &dyn Any));
        let values: &Vec<T> =
            any.and_then(<dyn Any>::downcast_ref).ok_or_else(|| wrong_type::<T>(self.dtype()))?;
        TensorRef::from_host(&Device::host()?, shape, values.get(part).ok_or_else(out_of_range)?)
    }

    fn tensor_mut<T: Element, S: Shape>(&mut self, layout: &Layout) -> Result<TensorMut<'_, T, S>> {
        let (shape, part) = place(layout)?;
        let dtype = self.dtype();
        let any = with_variants!(contents!(CpuStorage, self, &mut dyn Any));
        let values: &mut Vec<T> =
            any.and_then(<dyn Any>::downcast_mut).ok_or_else(|| wrong_type::<T>(dtype))?;
        TensorMut::from_host(&Device::host()?, shape, values.get_mut(part).ok_or_else(out_of_range)?)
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
        let (shape, part) = place(layout)?;
        let any = with_variants!(contents!(Slice, &self.slice, &dyn Any));
        TensorRef::from_part(
            shape,
            any.and_then(<dyn Any>::downcast_ref).ok_or_else(|| wrong_type::<T>(self.dtype()))?,
            part,
        )
    }

    fn tensor_mut<T: Element, S: Shape>(&mut self, layout: &Layout) -> Result<TensorMut<'_, T, S>> {
        use candle_core::cuda::CudaStorageSlice as Slice;
        let (shape, part) = place(layout)?;
        let dtype = self.dtype();
        let any = with_variants!(contents!(Slice, &mut self.slice, &mut dyn Any));
        TensorMut::from_part(
            shape,
            any.and_then(<dyn Any>::downcast_mut).ok_or_else(|| wrong_type::<T>(dtype))?,
            part,
        )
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
