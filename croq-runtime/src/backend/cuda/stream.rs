//! A stream, and the work on memory that can be queued on it.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result, sys};

use super::driver::{Checked, beside_any_capture};
use super::gpu::Gpu;
use super::{driver, pending_launches};
use crate::base::error::{Error, Result};
use crate::base::once_map::OnceMap;

/// The handles up to this one name the streams that every context has. This one is another stream in each thread.
pub(crate) const PER_THREAD: usize = 2;

#[derive(Clone)]
pub(crate) struct Stream {
    pub gpu: &'static Gpu,
    pub inner: Arc<CudaStream>,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Stream) -> bool {
        self.inner.cu_stream() == other.inner.cu_stream() && std::ptr::eq(self.gpu, other.gpu)
    }
}

impl Stream {
    /// The stream, in the primary context of a GPU, that all work there goes to unless the caller brings another.
    pub fn primary(ordinal: usize) -> Result<Stream> {
        static PRIMARY: OnceMap<usize, Stream> = OnceMap::new();
        PRIMARY.get_or_try_init(&ordinal, || Stream::open(ordinal))
    }

    fn open(ordinal: usize) -> Result<Stream> {
        let count = driver::device_count()?;
        if ordinal >= count {
            let message = format!(
                "there is no GPU {ordinal}: the NVIDIA driver shows {count}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or set CROQ_DEVICE=cpu"
            );
            return Err(Error::setup(message));
        }
        let context = CudaContext::new(ordinal).checked("cuDevicePrimaryCtxRetain")?;
        // While it tracks slices, cudarc waits for the whole context before its first stream, which spoils any capture.
        // SAFETY: this object has no slices yet, and tracks them again before it can have any.
        let stream = unsafe {
            context.disable_event_tracking();
            let stream = context.new_stream();
            context.enable_event_tracking();
            stream
        };
        Stream::adopt(stream.checked("cuStreamCreate")?)
    }

    /// Wraps a stream of cudarc's.
    pub fn adopt(inner: Arc<CudaStream>) -> Result<Stream> {
        Ok(Stream { gpu: Gpu::of(inner.context())?, inner })
    }

    /// Makes its context current on this thread, and returns its handle.
    pub fn enter(&self) -> Result<sys::CUstream> {
        self.gpu.enter().map(|()| self.inner.cu_stream())
    }

    /// Fails if the stream is capturing, since a wait would make CUDA spoil the graph.
    fn refuse_in_a_capture(&self) -> Result<()> {
        match self.is_capturing()? {
            true => Err(Error::argument(
                "the host cannot wait for a stream that is capturing a graph; read and write tensors before or after the capture",
            )),
            false => Ok(()),
        }
    }

    pub fn sync(&self) -> Result<()> {
        self.refuse_in_a_capture()?;
        let stream = self.enter()?;
        let latest = pending_launches::latest();
        // SAFETY: the stream is live.
        beside_any_capture(|| unsafe { result::stream::synchronize(stream) }.checked("cuStreamSynchronize"))?;
        pending_launches::clear(stream as usize, latest);
        Ok(())
    }

    /// Whether it has done all its work. It must not be capturing.
    pub fn is_idle(&self) -> Result<bool> {
        let stream = self.enter()?;
        // SAFETY: the stream is live.
        beside_any_capture(|| match unsafe { sys::cuStreamQuery(stream) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            other => other.result().checked("cuStreamQuery").map(|()| true),
        })
    }

    /// Makes its later work wait for what `source` has been given so far. No edge can cross the bounds of a graph, so
    /// in a capture the host waits instead. For a source that is capturing, nothing can.
    pub fn wait_stream(&self, source: &Stream) -> Result<()> {
        if self == source {
            return Ok(());
        }
        match (self.is_capturing()?, source.is_capturing()?) {
            (true, false) => source.sync(),
            (false, true) => Err(Error::argument(
                "a tensor is in use on another stream that is capturing a graph, and nothing can wait for that; use it on one stream, or end the capture first",
            )),
            _ => self.inner.join(&source.inner).checked("cuStreamWaitEvent"),
        }
    }

    /// As [`Stream::wait_stream`], for the work that `source` has just been given. If that was captured, its replays are the caller's to order.
    pub fn wait_for_latest(&self, source: &Stream) -> Result<()> {
        if self == source || (source.is_capturing()? && !self.is_capturing()?) {
            Ok(())
        } else {
            self.wait_stream(source)
        }
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn set(&self, address: u64, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { result::memset_d8_async(address, byte, bytes, self.enter()?) }.checked("cuMemsetD8Async")
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn upload(&self, address: u64, from: &[u8]) -> Result<()> {
        self.refuse_in_a_capture()?;
        let stream = self.enter()?;
        beside_any_capture(|| {
            // SAFETY: by the caller's promise, and `from` is borrowed until the copy is waited for.
            unsafe { result::memcpy_htod_async(address, from, stream) }.checked("cuMemcpyHtoDAsync")
        })?;
        self.sync()
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn download(&self, address: u64, to: &mut [u8]) -> Result<()> {
        self.refuse_in_a_capture()?;
        let stream = self.enter()?;
        beside_any_capture(|| {
            // SAFETY: by the caller's promise, and `to` is borrowed until the copy is waited for.
            unsafe { result::memcpy_dtoh_async(to, address, stream) }.checked("cuMemcpyDtoHAsync")
        })?;
        self.sync()
    }

    /// # Safety
    ///
    /// Both ranges are allocated on this GPU.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { result::memcpy_dtod_async(to, from, bytes, self.enter()?) }.checked("cuMemcpyDtoDAsync")
    }

    /// Whether it is recording a graph, rather than running work. This makes its context current too.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        let status = unsafe { result::stream::is_capturing(self.enter()?) }.checked("cuStreamIsCapturing")?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// An event that can be timed, after the work so far.
    pub fn mark(&self) -> Result<CudaEvent> {
        self.inner.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).checked("cuEventRecord")
    }

    /// The seconds that it takes over what `work` queues, which this waits for.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f32> {
        let start = self.mark()?;
        work()?;
        let end = self.mark()?;
        self.sync()?;
        Ok(beside_any_capture(|| driver::elapsed([&start, &end]))? / 1e3)
    }
}
