//! An event that only says whether a stream has come to a point. Unlike cudarc's, it holds no reference to a context.

use cudarc::driver::{DriverError, result, sys};

use super::driver::{Checked, beside_any_capture};
use super::gpu::Gpu;
use super::stream::Stream;
use crate::base::error::Result;

pub(crate) struct Event {
    gpu: &'static Gpu,
    handle: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    /// An event after the work that `stream` has been given so far. The stream must not be capturing.
    pub fn after(stream: &Stream) -> Result<Event> {
        let raw_stream = stream.enter()?;
        let handle =
            result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).checked("cuEventCreate")?;
        let event = Event { gpu: stream.gpu, handle };
        // SAFETY: both are live, and in one context.
        unsafe { result::event::record(handle, raw_stream) }.checked("cuEventRecord")?;
        Ok(event)
    }

    pub fn is_complete(&self) -> Result<bool> {
        self.gpu.enter()?;
        // SAFETY: the event is live, and its context is current.
        unsafe { is_complete(self.handle) }
    }
}

/// # Safety
///
/// The event is live, and its context is current.
pub(crate) unsafe fn is_complete(event: sys::CUevent) -> Result<bool> {
    // SAFETY: by the caller's promise.
    beside_any_capture(|| match unsafe { result::event::query(event) } {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
        other => other.checked("cuEventQuery").map(|()| true),
    })
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.gpu.enter().is_ok() {
            // SAFETY: it is live, and the driver releases it only when it is complete. A failure loses only the event.
            _ = unsafe { result::event::destroy(self.handle) };
        }
    }
}
