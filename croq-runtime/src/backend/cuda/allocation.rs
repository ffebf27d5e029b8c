//! Allocating and freeing in the order of a stream, also while this or another stream captures a graph.

use std::sync::OnceLock;

use cudarc::driver::result;
use cudarc::driver::sys;
use parking_lot::Mutex;

use super::driver::{Checked, beside_any_capture};
use super::stream::Stream;
use crate::base::error::{Result, out_of_memory};

#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub address: u64,
    /// The capture that made it, if it is a graph's own memory.
    pub capture: Option<u64>,
}

/// The allocations that could not be freed when they were given up, each with its stream.
static POSTPONED: Mutex<Vec<(Stream, Allocation)>> = Mutex::new(Vec::new());

/// What a tensor shares with the graphs that use its memory. The last of them to go has the memory freed.
#[derive(Default)]
pub(crate) struct SharedWithGraphs(OnceLock<(Stream, Allocation)>);

impl SharedWithGraphs {
    /// # Safety
    ///
    /// As for [`Stream::free`], apart from the graphs that hold this.
    pub unsafe fn take_over(&self, stream: &Stream, allocation: Allocation) {
        self.0.get_or_init(|| (stream.clone(), allocation));
    }
}

impl Drop for SharedWithGraphs {
    /// This may run on the driver's own thread, and so leaves the freeing to a later call.
    fn drop(&mut self) {
        if let Some(orphan) = self.0.take() {
            POSTPONED.lock().push(orphan);
        }
    }
}

/// Frees what has been postponed, unless its stream is still capturing.
pub(crate) fn free_postponed() {
    let postponed = std::mem::take(&mut *POSTPONED.lock());
    for (stream, allocation) in postponed {
        // SAFETY: only allocations that no later work uses are postponed.
        unsafe { stream.free_or_postpone(allocation) };
    }
}

impl Stream {
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let is_pooled = self.inner.context().has_async_alloc();
        let capture = self.capture()?.filter(|_| is_pooled).map(|capture| capture.id);
        let stream = self.enter()?;
        let address = beside_any_capture(|| {
            // SAFETY: the stream is live, and the host reads the memory only through copies.
            let outcome = unsafe {
                if is_pooled { result::malloc_async(stream, bytes) } else { result::malloc_sync(bytes) }
            };
            match outcome {
                Err(error) if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    Err(out_of_memory(bytes, &format!("cuda:{}", self.gpu.ordinal)))
                }
                other => other.checked("cuMemAlloc"),
            }
        })?;
        Ok(Allocation { address, capture })
    }

    /// A failure is only logged, since a drop cannot return it.
    ///
    /// # Safety
    ///
    /// The allocation is as [`Stream::allocate`] makes them, and no later work uses it.
    pub unsafe fn free(&self, allocation: Allocation) {
        free_postponed();
        // SAFETY: by the caller's promise.
        unsafe { self.free_or_postpone(allocation) };
    }

    /// A capture can free only what it has allocated itself, so anything else waits for it to end.
    ///
    /// # Safety
    ///
    /// As for [`Stream::free`].
    unsafe fn free_or_postpone(&self, allocation: Allocation) {
        let free = || -> Result<()> {
            if self.capture()?.is_some_and(|capture| allocation.capture != Some(capture.id)) {
                POSTPONED.lock().push((self.clone(), allocation));
                return Ok(());
            }
            let is_pooled = self.inner.context().has_async_alloc();
            if !is_pooled {
                self.sync()?;
            }
            let stream = self.enter()?;
            // SAFETY: either way the memory outlasts the work that is queued.
            beside_any_capture(|| unsafe {
                match is_pooled {
                    true => result::free_async(allocation.address, stream).checked("cuMemFreeAsync"),
                    false => result::free_sync(allocation.address).checked("cuMemFree"),
                }
            })
        };
        free().unwrap_or_else(|error| tracing::warn!("a tensor was not freed: {error}"));
    }
}
