//! Tensors, calls, streams and events with no types, for the host C++ that the `croqtile` command runs.

use std::sync::Arc;
use std::time::Instant;

use croq_core::plan::Type;
use cudarc::driver::CudaEvent;

use super::arguments::{Argument, Kind};
use super::function::Function;
use crate::backend::cuda::driver::Checked;
use crate::backend::cuda::event;
use crate::backend::cuda::stream::Stream;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::device::faults::taint::Taint;
use crate::tensor::storage::{Contents, Storage, byte_size};

/// A tensor whose element type and rank are values.
pub struct Buffer(Arc<Storage>);

impl Buffer {
    /// The bytes that such a tensor takes.
    pub fn size_of(element: Type, dims: &[usize]) -> Result<usize> {
        byte_size(element, dims)
    }

    /// Allocates a tensor of zeros.
    pub fn zeroed(device: &Device, element: Type, dims: Vec<usize>) -> Result<Buffer> {
        Storage::allocate(device, element, &dims, Contents::Zeros).map(Buffer)
    }

    /// # Safety
    ///
    /// As for [`TensorMut::from_raw`](crate::TensorMut::from_raw), and the memory outlives any graph that uses it.
    pub unsafe fn at(device: &Device, element: Type, dims: Vec<usize>, address: u64) -> Result<Buffer> {
        // SAFETY: by the caller's promise.
        let mut storage = unsafe { Storage::borrowed(device, element, &dims, address)? };
        storage.exclusive().outlives_graphs = true;
        Ok(Buffer(storage))
    }

    /// Where it is on its device.
    pub fn address(&self) -> u64 {
        self.0.memory.address()
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.0.memory.bytes()
    }

    /// Its extents.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// Sets every byte.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        // SAFETY: it is borrowed exclusively.
        unsafe { self.0.whole().fill(byte) }
    }

    /// Replaces its bytes with `from`, which must have its size.
    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        self.0.exclusive().memory.write(from)
    }

    /// Copies its bytes into `to`, which must have its size. This waits, and reports faults.
    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        self.0.device.sync().and_then(|()| self.0.memory.read(to))
    }

    /// # Safety
    ///
    /// `from` has its shape, its type and its device. It may overlap it.
    pub unsafe fn copy_from(&mut self, from: &Buffer) -> Result<()> {
        let overlaps = self.address().abs_diff(from.address()) < self.bytes() as u64;
        let spare = overlaps.then(|| from.0.whole().duplicate()).transpose()?;
        // SAFETY: by the caller's promise, and what is copied does not overlap it.
        unsafe { self.0.whole().overwrite(spare.as_ref().unwrap_or(&from.0).whole()) }
    }

    /// Converts the tensor to an argument of a call.
    pub fn argument(&mut self, is_mutable: bool) -> Argument<'_> {
        Argument(Kind::Tensor { part: self.0.whole(), is_mutable })
    }
}

/// Makes a scalar argument from the first of these bytes.
pub fn scalar_argument(ty: Type, bytes: [u8; 8]) -> Argument<'static> {
    Argument(Kind::Scalar(ty, bytes))
}

/// Calls a function, whatever it returns.
pub fn call_untyped(function: &Function, args: &[Argument<'_>]) -> Result<Vec<Buffer>> {
    Ok(function.run(args)?.into_iter().map(Buffer).collect())
}

/// Another stream on the GPU of `device`, which waits for no other. The CPU has done all its work whenever a call returns,
/// so it is its own other stream.
pub fn new_stream(device: &Device) -> Result<Device> {
    let Some(stream) = device.stream() else { return Ok(device.clone()) };
    Device::from_stream(&stream.inner.context().new_stream().checked("cuStreamCreate")?)
}

/// Whether `device` has done all the work that it has been given.
pub fn is_idle(device: &Device) -> Result<bool> {
    device.stream().map_or(Ok(true), Stream::is_idle)
}

/// Makes the later work of `device` wait for what `source` has been given so far. A wait for `device` then reports the
/// faults in that too.
pub fn wait_stream(device: &Device, source: &Device) -> Result<()> {
    let Some((stream, other)) = device.stream().zip(source.stream()) else { return Ok(()) };
    let calls = Calls::of(source);
    stream.wait_stream(other).map(|()| calls.pass_to(device))
}

/// The calls of a device up to some point, with the faults that they may have.
pub struct Calls(Box<Taint>);

impl Calls {
    /// Those that `device` has been given or has been made to follow so far.
    pub fn of(device: &Device) -> Calls {
        Calls(Box::new(device.ledger().calls()))
    }

    /// Makes a wait for `device` report their faults. They must be complete, or it must have been made to follow them.
    pub fn pass_to(&self, device: &Device) {
        device.ledger().follow(&self.0);
    }
}

/// The moment at which a device comes to a point in its work.
pub enum TimingEvent {
    /// On a GPU.
    Event(CudaEvent),
    /// On the CPU, which has always come there.
    Instant(Instant),
}

impl TimingEvent {
    /// Records an event after the work so far.
    pub fn record(device: &Device) -> Result<TimingEvent> {
        device
            .stream()
            .map_or(Ok(TimingEvent::Instant(Instant::now())), |stream| stream.mark().map(TimingEvent::Event))
    }

    /// Whether its device has come there.
    pub fn is_complete(&self) -> Result<bool> {
        let TimingEvent::Event(event) = self else { return Ok(true) };
        event.context().bind_to_thread().checked("cuCtxSetCurrent")?;
        // SAFETY: the event is live, and its context is current.
        unsafe { event::is_complete(event.cu_event()) }
    }

    /// Waits until its device has come there.
    pub fn wait(&self) -> Result<()> {
        let TimingEvent::Event(event) = self else { return Ok(()) };
        event.synchronize().checked("cuEventSynchronize")
    }

    /// Makes the later work of `device` wait for it.
    pub fn hold_back(&self, device: &Device) -> Result<()> {
        let (TimingEvent::Event(event), Some(stream)) = (self, device.stream()) else { return Ok(()) };
        stream.inner.wait(event).checked("cuStreamWaitEvent")
    }

    /// The time from this event to a later one. The device must have passed both.
    pub fn milliseconds_until(&self, later: &TimingEvent) -> Result<f32> {
        match (self, later) {
            (TimingEvent::Event(start), TimingEvent::Event(end)) => {
                crate::backend::cuda::driver::elapsed([start, end])
            }
            (TimingEvent::Instant(start), TimingEvent::Instant(end)) => {
                Ok(end.duration_since(*start).as_secs_f32() * 1e3)
            }
            _ => Err(Error::argument("the two events are on different devices")),
        }
    }
}
