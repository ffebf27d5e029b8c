//! A CUDA graph that is ready to launch.

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUgraphExec, CUstreamCaptureMode};

use super::driver::{Checked, beside_any_capture};
use super::gpu::Gpu;
use super::pending_launches;
use super::stream::Stream;
use crate::base::error::Result;

pub(crate) struct GraphExec {
    gpu: &'static Gpu,
    handle: CUgraphExec,
}

// SAFETY: the driver's handles may be used from any thread, one at a time.
unsafe impl Send for GraphExec {}

impl GraphExec {
    /// The graph of the work that `queue` gives to a new stream in the context of `beside`. Nothing else has that stream, so
    /// no other work is held up or captured.
    pub fn capture(beside: &Stream, queue: impl FnOnce(&Stream) -> Result<()>) -> Result<GraphExec> {
        const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        beside_any_capture(|| {
            let inner = beside.inner.context().new_stream().checked("cuStreamCreate")?;
            let stream = Stream { gpu: beside.gpu, inner };
            // SAFETY: the stream is live.
            unsafe { result::stream::begin_capture(stream.enter()?, MODE) }
                .checked("cuStreamBeginCapture")?;
            let queued = queue(&stream);
            pending_launches::clear(stream.inner.cu_stream() as usize, u64::MAX);
            // SAFETY: as above.
            let ended = unsafe { result::stream::end_capture(stream.enter()?) }.checked("cuStreamEndCapture");
            let graph = ended.map_err(|error| queued.clone().err().unwrap_or(error))?;
            let instance = queued.and_then(|()| {
                let mut handle = std::ptr::null_mut();
                // SAFETY: the graph is live, and this only writes the handle.
                let outcome = unsafe { sys::cuGraphInstantiateWithFlags(&mut handle, graph, 0) };
                outcome.result().checked("cuGraphInstantiate").map(|()| GraphExec { gpu: stream.gpu, handle })
            });
            // SAFETY: the graph is live, and an instance does not need it.
            unsafe { result::graph::destroy(graph) }.checked("cuGraphDestroy").and(instance)
        })
    }

    /// # Safety
    ///
    /// The stream is in its context, and its kernels and the memory that they use outlive the work.
    pub unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        let stream = stream.enter()?;
        beside_any_capture(|| {
            // SAFETY: by the caller's promise.
            unsafe { result::graph::launch(self.handle, stream) }.checked("cuGraphLaunch")
        })?;
        pending_launches::add(stream as usize, "Graph::launch");
        Ok(())
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        let destroy = || -> Result<()> {
            // SAFETY: it is live, and the driver frees it only after the launches that are in flight.
            unsafe { result::graph::exec_destroy(self.handle) }.checked("cuGraphExecDestroy")
        };
        let outcome = self.gpu.enter().and_then(|()| beside_any_capture(destroy));
        outcome.unwrap_or_else(|error| tracing::warn!("a graph was not freed: {error}"));
    }
}
