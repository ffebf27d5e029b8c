//! Untyped memory on a device.

use std::alloc::Layout;

use crate::cuda::Gpu;
use crate::error::{Error, ErrorKind, Result};

/// What vector accesses and TMA need, and no more than `calloc` gives.
const CPU_ALIGNMENT: usize = 16;

/// Zeroed bytes on a GPU, or with `None`, on the host.
pub(crate) struct Memory {
    gpu: Option<&'static Gpu>,
    address: u64,
    bytes: usize,
}

pub(crate) fn out_of_memory(bytes: usize, place: &str) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot allocate {bytes} bytes on {place}"))
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, CPU_ALIGNMENT).ok()
}

impl Memory {
    pub fn zeroed(gpu: Option<&'static Gpu>, bytes: usize) -> Result<Memory> {
        let address = match gpu {
            _ if bytes == 0 => CPU_ALIGNMENT as u64,
            Some(gpu) => gpu.allocate(bytes)?,
            None => {
                // SAFETY: the size is not zero.
                let pointer = layout(bytes).map(|layout| unsafe { std::alloc::alloc_zeroed(layout) });
                pointer
                    .filter(|pointer| !pointer.is_null())
                    .ok_or_else(|| out_of_memory(bytes, "the host"))? as u64
            }
        };
        let memory = Memory { gpu, address, bytes };
        if let Some(gpu) = gpu.filter(|_| bytes > 0) {
            // SAFETY: the range was allocated just now.
            unsafe { gpu.clear(address, bytes)? };
        }
        Ok(memory)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A copy on the same device, after the work queued so far.
    pub fn duplicate(&self) -> Result<Memory> {
        let copy = Memory::zeroed(self.gpu, self.bytes)?;
        // SAFETY: it is new, and like this one.
        unsafe { copy.overwrite(self) }.map(|()| copy)
    }

    /// # Safety
    ///
    /// Nothing else uses it, and `from` is another allocation of its size on its device.
    pub unsafe fn overwrite(&self, from: &Memory) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.gpu.filter(|_| self.bytes > 0) {
                Some(gpu) => gpu.copy(self.address, from.address, self.bytes),
                None => {
                    std::ptr::copy_nonoverlapping(
                        from.address as *const u8,
                        self.address as *mut u8,
                        self.bytes,
                    );
                    Ok(())
                }
            }
        }
    }

    /// Replaces all of it, after the work queued so far.
    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        assert_eq!(from.len(), self.bytes);
        match self.gpu.filter(|_| self.bytes > 0) {
            // SAFETY: the range is this allocation, which is borrowed exclusively.
            Some(gpu) => unsafe { gpu.upload(self.address, from) },
            None => {
                // SAFETY: as above, so `from` cannot overlap it.
                unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), self.address as *mut u8, self.bytes) };
                Ok(())
            }
        }
    }

    /// Copies all of it, after the work queued so far.
    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        assert_eq!(to.len(), self.bytes);
        match self.gpu.filter(|_| self.bytes > 0) {
            // SAFETY: the range is this allocation.
            Some(gpu) => unsafe { gpu.download(self.address, to) },
            None => {
                // SAFETY: as above. A kernel on the CPU writes it only while it is borrowed exclusively.
                unsafe {
                    std::ptr::copy_nonoverlapping(self.address as *const u8, to.as_mut_ptr(), self.bytes)
                };
                Ok(())
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match (self.gpu, layout(self.bytes)) {
            _ if self.bytes == 0 => {}
            // SAFETY: this GPU allocated it, and frees it only after the work that is queued on it.
            (Some(gpu), _) => unsafe { gpu.free(self.address) },
            // SAFETY: it was allocated with this layout, and kernels on the CPU are done when they return.
            (None, Some(layout)) => unsafe { std::alloc::dealloc(self.address as *mut u8, layout) },
            (None, None) => {}
        }
    }
}
