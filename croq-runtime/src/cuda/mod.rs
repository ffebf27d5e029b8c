//! The GPU back end. This file holds one GPU's context, stream and memory.

mod driver;
mod module;
pub(crate) mod nvrtc;
mod search;

use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};
use once_cell::sync::OnceCell;

use driver::Checked;
pub(crate) use driver::{is_present, replace_address};
pub(crate) use module::Module;

use crate::device::lock;
use crate::error::{Error, Result};
use crate::launch::Parameter;
use crate::memory::{Memory, out_of_memory};
use crate::tensor_map::Tiling;

/// A GPU's primary context, with the stream that all work on it goes to. It is never closed.
pub(crate) struct Gpu {
    pub ordinal: usize,
    pub name: String,
    /// 90 for 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    pub max_shared_bytes: u32,
    pub stream: Arc<CudaStream>,
    /// Stands in for an empty tensor, which no tensor map can describe: zeros to load, then room to store.
    blank: OnceCell<Memory>,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<&'static Gpu> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let count = driver::device_count()?;
        if ordinal >= count {
            let message = format!(
                "there is no GPU {ordinal}: the NVIDIA driver shows {count}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or set CROQ_DEVICE=cpu"
            );
            return Err(Error::setup(message));
        }
        let context = CudaContext::new(ordinal).checked("cuDevicePrimaryCtxRetain")?;
        let attribute = |attribute: Attribute| -> Result<u32> {
            Ok(context.attribute(attribute).checked("cuDeviceGetAttribute")? as u32)
        };
        let gpu = Gpu {
            ordinal,
            name: context.name().checked("cuDeviceGetName")?,
            capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            max_shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            stream: context.new_stream().checked("cuStreamCreate")?,
            blank: OnceCell::new(),
        };
        let gpu = Box::leak(Box::new(gpu));
        open.push(gpu);
        Ok(gpu)
    }

    /// Makes its context current on this thread, and returns its stream.
    pub fn enter(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread().checked("cuCtxSetCurrent").map(|()| self.stream.cu_stream())
    }

    pub fn sync(&self) -> Result<()> {
        // SAFETY: the stream lives as long as the program.
        unsafe { result::stream::synchronize(self.enter()?) }.checked("cuStreamSynchronize")
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let (stream, is_pooled) = (self.enter()?, self.stream.context().has_async_alloc());
        // SAFETY: the stream is live, and the caller clears the memory before anything reads it.
        match unsafe {
            if is_pooled { result::malloc_async(stream, bytes) } else { result::malloc_sync(bytes) }
        } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                Err(out_of_memory(bytes, &format!("cuda:{}", self.ordinal)))
            }
            other => other.checked("cuMemAlloc"),
        }
    }

    /// A failure is left with the context, whose next call returns it.
    ///
    /// # Safety
    ///
    /// `address` comes from [`Gpu::allocate`], and no later work uses it.
    pub unsafe fn free(&self, address: u64) {
        let (context, stream) = (self.stream.context(), self.stream.cu_stream());
        // SAFETY: either way the memory outlasts the work that is queued.
        context.record_err(context.bind_to_thread().and_then(|()| unsafe {
            if context.has_async_alloc() {
                result::free_async(address, stream)
            } else {
                result::stream::synchronize(stream).and_then(|()| result::free_sync(address))
            }
        }));
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { result::memset_d8_async(address, 0, bytes, self.enter()?) }.checked("cuMemsetD8Async")
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn upload(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the caller's promise, and `from` is borrowed until the copy is waited for.
        unsafe { result::memcpy_htod_async(address, from, self.enter()?) }.checked("cuMemcpyHtoDAsync")?;
        self.sync()
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU.
    pub unsafe fn download(&self, address: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: by the caller's promise, and `to` is borrowed until the copy is waited for.
        unsafe { result::memcpy_dtoh_async(to, address, self.enter()?) }.checked("cuMemcpyDtoHAsync")?;
        self.sync()
    }

    /// # Safety
    ///
    /// Both ranges are allocated on this GPU.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { result::memcpy_dtod_async(to, from, bytes, self.enter()?) }.checked("cuMemcpyDtoDAsync")
    }

    /// Whether its stream is recording a graph, rather than running work.
    pub fn is_capturing(&self) -> Result<bool> {
        let status = self.stream.capture_status().checked("cuStreamIsCapturing")?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// The seconds that it takes over what `work` queues, which this waits for.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f32> {
        let mark = || -> Result<CudaEvent> {
            self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).checked("cuEventRecord")
        };
        let start = mark()?;
        work()?;
        let end = mark()?;
        self.sync()?;
        Ok(driver::elapsed([&start, &end])? / 1e3)
    }

    /// The hardware's form of a tensor map.
    pub fn encode(&'static self, mut tiling: Tiling, is_store: bool) -> Result<Parameter> {
        if tiling.extents.contains(&0) {
            let blank = self.blank.get_or_try_init(|| Memory::zeroed(Some(self), 256))?;
            tiling = Tiling {
                address: blank.address() + 128 * u64::from(is_store),
                extents: [1; 5],
                strides: [16; 5],
                ..tiling
            };
        }
        self.enter()?;
        driver::encode_tiled(&tiling)
    }
}
