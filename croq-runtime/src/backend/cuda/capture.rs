//! The graph that a stream is capturing, and values that live as long as such a graph does.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraph, CUresult, CUstream, CUstreamCaptureStatus, CUuserObject};

use super::driver;
use super::driver::Checked;
use super::stream::Stream;
use crate::base::error::Result;

/// A capture that is in progress.
#[derive(Clone, Copy)]
pub(crate) struct Capture {
    /// No other capture of the process has it.
    pub id: u64,
    graph: CUgraph,
}

impl Stream {
    /// The capture that it is part of, if any.
    pub fn capture(&self) -> Result<Option<Capture>> {
        // cudarc has a different form of this for each release of CUDA, and every driver has this one.
        const NAME: &str = "cuStreamGetCaptureInfo_v2";
        type GetInfo = unsafe extern "C" fn(
            CUstream,
            *mut CUstreamCaptureStatus,
            *mut u64,
            *mut CUgraph,
            *mut c_void,
            *mut usize,
        ) -> CUresult;
        if !self.is_capturing()? {
            return Ok(None);
        }
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut capture = Capture { id: 0, graph: null_mut() };
        // SAFETY: this is its signature in `cuda.h`, the stream is live, and the last two outputs are optional.
        let outcome = unsafe {
            let get_info = driver::symbol::<GetInfo>(NAME)?;
            get_info(self.enter()?, &mut status, &mut capture.id, &mut capture.graph, null_mut(), null_mut())
        };
        outcome.result().checked(NAME)?;
        Ok((status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE).then_some(capture))
    }
}

impl Capture {
    /// Keeps `value` until the graph and all its instances are destroyed, and their replays are complete. The driver then
    /// drops it on a thread of its own, where nothing may call CUDA.
    pub fn retain<T: Send + 'static>(self, value: T) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: u32 = 1;
        const MOVE_REFERENCE: u32 = 1;
        unsafe extern "C" fn destroy<T>(boxed: *mut c_void) {
            // SAFETY: the driver passes back the box that is made below, once.
            drop(unsafe { Box::from_raw(boxed.cast::<T>()) });
        }
        // A capture that has been spoiled has no graph, and will never run.
        if self.graph.is_null() {
            return Ok(());
        }
        let boxed = Box::into_raw(Box::new(value)).cast::<c_void>();
        let mut object: CUuserObject = null_mut();
        // SAFETY: the graph is live while it is captured, and takes over the one reference. A failure leaks the box.
        unsafe {
            sys::cuUserObjectCreate(&mut object, boxed, Some(destroy::<T>), 1, NO_DESTRUCTOR_SYNC)
                .result()
                .checked("cuUserObjectCreate")?;
            sys::cuGraphRetainUserObject(self.graph, object, 1, MOVE_REFERENCE)
                .result()
                .checked("cuGraphRetainUserObject")
        }
    }
}
