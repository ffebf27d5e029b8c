//! Tensors, calls and clocks with no types, for the host C++ that the `croqtile` command runs.

use std::time::Instant;

use croq_core::plan::Type;
use cudarc::driver::CudaEvent;

use crate::binding::{Argument, Kind};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::function::Function;
use crate::storage::{Storage, byte_size};

/// A tensor whose element type and rank are values.
pub struct Buffer(Storage);

impl Buffer {
    /// The bytes that such a tensor takes.
    pub fn size_of(element: Type, dims: &[usize]) -> Result<usize> {
        byte_size(element, dims)
    }

    /// New zeros.
    pub fn zeroed(device: &Device, element: Type, dims: Vec<usize>) -> Result<Buffer> {
        Storage::zeroed(device, element, dims).map(Buffer)
    }

    /// # Safety
    ///
    /// As for [`TensorMut::from_raw`](crate::TensorMut::from_raw).
    pub unsafe fn at(device: &Device, element: Type, dims: Vec<usize>, address: u64) -> Result<Buffer> {
        // SAFETY: by the caller's promise.
        unsafe { Storage::borrowed(device, element, dims, address) }.map(Buffer)
    }

    /// Where it is on its device.
    pub fn address(&self) -> u64 {
        self.0.memory.address()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.memory.bytes()
    }

    /// Its extents.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// Sets every byte.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        self.0.memory.fill(&[byte])
    }

    /// Replaces its bytes with as many.
    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        self.0.memory.write(from)
    }

    /// Copies its bytes to as many. This waits, and reports faults.
    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        self.0.device.sync().and_then(|()| self.0.memory.read(to))
    }

    /// # Safety
    ///
    /// `from` has its size and its device. It may overlap it.
    pub unsafe fn copy_from(&mut self, from: &Buffer) -> Result<()> {
        let overlaps = self.address().abs_diff(from.address()) < self.bytes() as u64;
        let spare = overlaps.then(|| from.0.memory.duplicate()).transpose()?;
        // SAFETY: by the caller's promise, and what is copied does not overlap it.
        unsafe { self.0.memory.overwrite(spare.as_ref().unwrap_or(&from.0.memory)) }
    }

    /// Converts the tensor to an argument of a call.
    pub fn argument(&mut self, is_mutable: bool) -> Argument<'_> {
        Argument(Kind::Tensor { storage: &self.0, is_mutable })
    }
}

impl<'a> Argument<'a> {
    /// A number, as the first of these bytes hold it.
    pub fn bits(ty: Type, bytes: [u8; 8]) -> Argument<'a> {
        Argument(Kind::Scalar(ty, bytes))
    }
}

impl Function {
    /// Calls a function, whatever it returns.
    pub fn call_untyped(&'static self, args: &[Argument<'_>]) -> Result<Option<Buffer>> {
        self.run(args).map(|result| result.map(Buffer))
    }
}

/// The moment at which a device comes to a point in its work.
pub enum Moment {
    /// On a GPU.
    Event(CudaEvent),
    /// On the CPU, which has always come there.
    Instant(Instant),
}

impl Moment {
    /// After the work so far.
    pub fn next(device: &Device) -> Result<Moment> {
        device.stream().map_or(Ok(Moment::Instant(Instant::now())), |stream| stream.mark().map(Moment::Event))
    }

    /// Both must have passed.
    pub fn milliseconds_until(&self, later: &Moment) -> Result<f32> {
        match (self, later) {
            (Moment::Event(start), Moment::Event(end)) => crate::cuda::elapsed([start, end]),
            (Moment::Instant(start), Moment::Instant(end)) => {
                Ok(end.duration_since(*start).as_secs_f32() * 1e3)
            }
            _ => Err(Error::argument("the two moments are on different devices")),
        }
    }
}
