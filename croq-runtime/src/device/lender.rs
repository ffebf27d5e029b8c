//! Keeps the owner of borrowed GPU memory behind the work that uses it.
//!
//! A borrow can end without a drop, through `mem::forget`, so this follows each use as soon as that is queued.

use cudarc::driver::{result, sys};

use crate::backend::cuda::driver::Checked;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// What the later uses of a slice of cudarc's, and its freeing, wait for.
pub(crate) struct Lender {
    event: Option<sys::CUevent>,
    stream: Option<Stream>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Lender {}
// SAFETY: as above.
unsafe impl Sync for Lender {}

impl Lender {
    /// `event` is the one that cudarc makes the slice's uses wait for, and `stream` is the slice's own, if the event does
    /// not put it in order. With neither, nothing needs doing.
    ///
    /// # Safety
    ///
    /// The event is live whenever this is used.
    pub unsafe fn new(event: Option<sys::CUevent>, stream: Option<Stream>) -> Option<Lender> {
        (event.is_some() || stream.is_some()).then_some(Lender { event, stream })
    }

    /// Puts the slice behind the work that `borrower` has been given so far.
    pub fn wait_stream(&self, borrower: &Stream) -> Result<()> {
        if let Some(event) = self.event {
            // SAFETY: the event is live by the promise made to `new`, and is in the borrower's context.
            unsafe { result::event::record(event, borrower.enter()?) }.checked("cuEventRecord")?;
        }
        self.stream.as_ref().map_or(Ok(()), |stream| stream.wait_for_latest(borrower))
    }
}
