//! To and from cudarc's slices.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};

use crate::backend::cuda::driver::Checked;
use crate::backend::cuda::stream::Stream;
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::device::Device;
use crate::device::lender::Lender;
use crate::device::memory::Memory;
#[cfg(feature = "candle-cuda")]
use crate::tensor::borrowed::out_of_range;
use crate::tensor::part::Part;
use crate::tensor::storage::{Ownership, Storage, checked_size};
use crate::tensor::types::{Loan, Tensor, TensorMut, TensorRef};

fn stream_of(device: &Device) -> Result<&Stream> {
    device
        .stream()
        .ok_or_else(|| Error::argument(format!("cudarc's slices are on a GPU, and the device is {device}")))
}

/// Over the slice of `length` elements on `home` whose address `borrow` gives.
fn borrowed<'a, T: Element, S: Shape>(
    device: &Device,
    shape: S,
    (home, length): (Arc<CudaStream>, usize),
    borrow: impl FnOnce(&'a CudaStream) -> (u64, SyncOnDrop<'a>),
) -> Result<TensorRef<'a, T, S>> {
    let stream = stream_of(device)?.clone();
    let home = Stream::adopt(home)?;
    if !std::ptr::eq(stream.gpu, home.gpu) {
        return Err(Error::argument(format!(
            "the slice belongs to another context than {device}; make the device with `Device::from_stream(slice.stream())`"
        )));
    }
    checked_size(T::TYPE, &shape.extents(), length)?;
    // SAFETY: the loan holds the stream, whose place is fixed, until the guard is dropped.
    let (address, mut guard) = borrow(unsafe { &*Arc::as_ptr(&stream.inner) });
    let context = home.inner.context();
    let event = match &mut guard {
        SyncOnDrop::Record(target) if context.is_managing_stream_synchronization() => {
            target.take().map(|(event, _)| event.cu_event())
        }
        _ => None,
    };
    // cudarc keeps order only by its events, and only among the streams of one of its context objects.
    let is_ordered = home == stream || (event.is_some() && Arc::ptr_eq(context, stream.inner.context()));
    if !is_ordered {
        stream.wait_stream(&home)?;
    }
    // SAFETY: the slice is borrowed for as long, and the lender orders its freeing.
    let mut tensor = unsafe { TensorRef::from_raw(device, shape, address)? };
    tensor.storage.exclusive().ownership = Ownership::Lent;
    // SAFETY: the event is borrowed for `'a`, and the loan makes that outlast the tensor's drop.
    if let Some(lender) = unsafe { Lender::new(event, (!is_ordered).then_some(home)) } {
        tensor.storage.exclusive().memory.set_lender(lender);
    }
    tensor.loan = Some(Loan { _guard: guard, _stream: stream });
    Ok(tensor)
}

impl<'a, T: Element, S: Shape> TensorRef<'a, T, S> {
    /// Over a `CudaSlice` or a `CudaView` that holds every element in row-major order.
    pub fn from_cuda(device: &Device, shape: S, slice: &'a impl DevicePtr<T>) -> Result<TensorRef<'a, T, S>> {
        borrowed(device, shape, (slice.stream().clone(), slice.len()), |stream| slice.device_ptr(stream))
    }

    #[cfg(feature = "candle-cuda")]
    pub(super) fn from_part(
        shape: S,
        slice: &'a CudaSlice<T>,
        part: std::ops::Range<usize>,
    ) -> Result<TensorRef<'a, T, S>> {
        let view = slice.try_slice(part).ok_or_else(out_of_range)?;
        borrowed(
            &Device::from_stream(slice.stream())?,
            shape,
            (slice.stream().clone(), view.len()),
            |stream| view.view_ptr(stream),
        )
    }
}

impl<'a, T: Element, S: Shape> TensorMut<'a, T, S> {
    /// Over a `CudaSlice` or a `CudaViewMut` that holds every element in row-major order.
    ///
    /// A call that writes it waits and returns its own fault, if the call has guards or reads what one may have spoiled.
    pub fn from_cuda(
        device: &Device,
        shape: S,
        slice: &'a mut impl DevicePtrMut<T>,
    ) -> Result<TensorMut<'a, T, S>> {
        let tensor = borrowed(device, shape, (slice.stream().clone(), slice.len()), |stream| {
            slice.device_ptr_mut(stream)
        })?;
        // SAFETY: the slice is borrowed exclusively.
        Ok(unsafe { tensor.into_mut() })
    }

    #[cfg(feature = "candle-cuda")]
    pub(super) fn from_part(
        shape: S,
        slice: &'a mut CudaSlice<T>,
        part: std::ops::Range<usize>,
    ) -> Result<TensorMut<'a, T, S>> {
        let home = slice.stream().clone();
        let view = slice.try_slice_mut(part).ok_or_else(out_of_range)?;
        let tensor = borrowed(&Device::from_stream(&home)?, shape, (home, view.len()), |stream| {
            view.view_ptr_mut(stream)
        })?;
        // SAFETY: the slice is borrowed exclusively.
        Ok(unsafe { tensor.into_mut() })
    }
}

impl<T: Element, S: Shape> Tensor<T, S> {
    /// Takes over a slice that holds every element in row-major order. Its device is the slice's stream.
    pub fn from_cuda_slice(shape: S, slice: CudaSlice<T>) -> Result<Tensor<T, S>> {
        let device = Device::from_stream(slice.stream())?;
        let dims = shape.extents();
        let bytes = checked_size(T::TYPE, &dims, slice.len())?;
        if bytes == 0 {
            return Tensor::zeros(&device, shape);
        }
        // SAFETY: cudarc allocates as this crate does, and has given it up.
        let memory = unsafe { Memory::adopted(stream_of(&device)?, slice.leak(), bytes) };
        Ok(Tensor::from_storage(Arc::new(Storage::new(&device, T::TYPE, &dims, memory))))
    }

    /// Gives its memory to a slice on its device's stream. It must be on a GPU. If a guard may have spoiled it, this
    /// waits and fails as `to_vec` does.
    pub fn into_cuda_slice(self) -> Result<CudaSlice<T>> {
        let stream = stream_of(&self.storage.device)?.inner.clone();
        let length = self.storage.whole().len();
        self.storage.export()?;
        if length == 0 {
            return stream.null().checked("cuMemAlloc");
        }
        // cudarc panics if it cannot make its events.
        if stream.context().is_event_tracking() {
            stream.context().new_event(None).checked("cuEventCreate")?;
        }
        // SAFETY: it is one whole allocation of this many elements, made as cudarc makes them.
        let mut slice = unsafe { stream.upgrade_device_ptr(self.storage.into_raw()?, length) };
        // This tells cudarc that the stream may still be writing it.
        drop(slice.device_ptr_mut(&stream));
        Ok(slice)
    }
}

/// A tensor, as cudarc's libraries read one. On any stream but its device's, each use makes the host wait.
pub struct CudaRef<'a, T> {
    part: Part<'a>,
    stream: &'a Stream,
    element: PhantomData<T>,
}

/// A tensor, as cudarc's libraries write one. On any stream but its device's, each use makes the host wait.
pub struct CudaMut<'a, T>(CudaRef<'a, T>);

impl<'a, T> CudaRef<'a, T> {
    pub(crate) fn new(part: Part<'a>) -> Result<CudaRef<'a, T>> {
        let stream = stream_of(&part.storage.device)?;
        if !part.is_dense() {
            return Err(part.not_dense("the tensor", "cudarc's slices are dense"));
        }
        part.storage.export()?;
        Ok(CudaRef { part, stream, element: PhantomData })
    }
}

impl<'a, T> CudaMut<'a, T> {
    /// The elements must be borrowed exclusively.
    pub(crate) fn new(part: Part<'a>) -> Result<CudaMut<'a, T>> {
        if part.is_whole() && part.is_dense() && !part.storage.device.is_recording() {
            part.storage.taint.forget_reported();
        }
        part.storage.memory.join_readers().and_then(|()| CudaRef::new(part)).map(CudaMut)
    }
}

impl<T> DeviceSlice<T> for CudaRef<'_, T> {
    fn len(&self) -> usize {
        self.part.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream.inner
    }
}

impl<T> DevicePtr<T> for CudaRef<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        let other = Some(stream).filter(|stream| **stream != *self.stream.inner);
        if let Some(other) = other {
            other.context().record_err(other.join(&self.stream.inner));
        }
        // Nothing here sees this use, so it cannot be passed on to a slice that the tensor has borrowed.
        let must_wait = other.is_some()
            || (self.part.storage.memory.has_lender() && self.stream.is_capturing() != Ok(true));
        (self.part.address(), SyncOnDrop::Sync(must_wait.then_some(stream)))
    }
}

impl<T> DeviceSlice<T> for CudaMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }
}

impl<T> DevicePtr<T> for CudaMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for CudaMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}
