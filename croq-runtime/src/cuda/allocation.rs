//! Allocating and freeing in the order of a stream, also while this or another stream captures a graph.

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUmemPool_attribute, CUmemoryPool};

use super::driver::{Checked, beside_any_capture};
use super::{Gpu, Stream};
use crate::device::lock;
use crate::error::Result;
use crate::memory::out_of_memory;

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
            lock(&POSTPONED).push(orphan);
        }
    }
}

/// Frees what has been postponed, unless its stream is still capturing.
pub(crate) fn free_postponed() {
    let postponed = std::mem::take(&mut *lock(&POSTPONED));
    for (stream, allocation) in postponed {
        // SAFETY: only allocations that no later work uses are postponed.
        unsafe { stream.free_or_postpone(allocation) };
    }
}

impl Gpu {
    fn pool(&self) -> Result<Option<CUmemoryPool>> {
        if !self.context.has_async_alloc() {
            return Ok(None);
        }
        self.enter()?;
        // SAFETY: the device is that of a live context.
        unsafe { result::device::get_mem_pool(self.context.cu_device()) }
            .checked("cuDeviceGetMemPool")
            .map(Some)
    }

    /// By default the pool returns its free memory at each wait, and the next allocation then takes over ten times as
    /// long. A threshold that the program has chosen stays.
    pub(super) fn keep_freed_memory(&self) -> Result<()> {
        const THRESHOLD: CUmemPool_attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let Some(pool) = self.pool()? else { return Ok(()) };
        let mut bytes = 0_u64;
        let mut all = u64::MAX;
        // SAFETY: the pool is live, and this attribute is a 64-bit integer.
        beside_any_capture(|| unsafe {
            result::mem_pool::get_attribute(pool, THRESHOLD, (&raw mut bytes).cast::<c_void>())
                .checked("cuMemPoolGetAttribute")?;
            if bytes != 0 {
                return Ok(());
            }
            result::mem_pool::set_attribute(pool, THRESHOLD, (&raw mut all).cast::<c_void>())
                .checked("cuMemPoolSetAttribute")
        })
    }

    /// Returns the pool's free memory to the system.
    pub fn trim_pool(&self) -> Result<()> {
        let Some(pool) = self.pool()? else { return Ok(()) };
        // SAFETY: the pool is live, and only memory that nothing uses is released.
        beside_any_capture(|| unsafe { result::mem_pool::trim_to(pool, 0) }.checked("cuMemPoolTrimTo"))
    }
}

impl Stream {
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let is_pooled = self.own.context().has_async_alloc();
        let capture = self.capture()?.filter(|_| is_pooled).map(|capture| capture.id);
        let stream = self.enter()?;
        let address = beside_any_capture(|| {
            // SAFETY: the stream is live, and the caller clears the memory before anything reads it.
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
                lock(&POSTPONED).push((self.clone(), allocation));
                return Ok(());
            }
            let is_pooled = self.own.context().has_async_alloc();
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
