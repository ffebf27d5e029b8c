//! The GPU back end. This file holds what belongs to one context.

mod allocation;
mod bools;
mod capture;
mod driver;
mod event;
mod module;
pub(crate) mod nvrtc;
mod search;
mod stream;
mod suspects;

use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, result};
use once_cell::sync::OnceCell;

pub(crate) use allocation::{Allocation, SharedWithGraphs, free_postponed};
pub(crate) use driver::{Checked, elapsed, replace_address};
pub use driver::{device_count, is_present};
pub(crate) use event::Event;
pub(crate) use module::{Module, Source};
pub(crate) use stream::Stream;

use crate::device::lock;
use crate::error::{Error, Result};
use crate::launch::Parameter;
use crate::tensor_map::Tiling;

/// A context on a GPU. It is never closed, since its kernels stay loaded.
pub(crate) struct Gpu {
    pub ordinal: usize,
    pub name: String,
    /// 90 for 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    pub max_shared_bytes: u32,
    context: Arc<CudaContext>,
    /// For short work that must wait for no other stream.
    side_stream: OnceCell<usize>,
    bool_kernel: OnceCell<usize>,
    /// Stands in for an empty tensor, which no tensor map can describe: zeros to load, then room to store.
    blank: OnceCell<u64>,
}

impl Gpu {
    /// The stream, in its primary context, that all work on a GPU goes to unless the caller brings another.
    pub fn open(ordinal: usize) -> Result<Stream> {
        static OPEN: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(stream) = open.iter().find(|stream| stream.gpu.ordinal == ordinal) {
            return Ok(stream.clone());
        }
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
        let own = unsafe {
            context.disable_event_tracking();
            let own = context.new_stream();
            context.enable_event_tracking();
            own
        };
        let stream = Gpu::adopt(own.checked("cuStreamCreate")?)?;
        open.push(stream.clone());
        Ok(stream)
    }

    pub fn adopt(own: Arc<CudaStream>) -> Result<Stream> {
        static KNOWN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let (mut known, context) = (lock(&KNOWN), own.context());
        if let Some(gpu) = known.iter().find(|gpu| gpu.context.cu_ctx() == context.cu_ctx()) {
            return Ok(Stream { gpu, own });
        }
        driver::probe()?;
        let attribute = |attribute: Attribute| -> Result<u32> {
            Ok(context.attribute(attribute).checked("cuDeviceGetAttribute")? as u32)
        };
        let gpu = Gpu {
            ordinal: context.ordinal(),
            name: context.name().checked("cuDeviceGetName")?,
            capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            max_shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            context: context.clone(),
            side_stream: OnceCell::new(),
            bool_kernel: OnceCell::new(),
            blank: OnceCell::new(),
        };
        gpu.keep_freed_memory()?;
        let gpu = Box::leak(Box::new(gpu));
        known.push(gpu);
        Ok(Stream { gpu, own })
    }

    /// Makes its context current on this thread.
    pub fn enter(&self) -> Result<()> {
        self.context.bind_to_thread().checked("cuCtxSetCurrent")
    }

    /// Queues `work` on the side stream, and waits for it.
    fn aside<T>(&self, work: impl FnOnce(sys::CUstream) -> Result<T>) -> Result<T> {
        self.enter()?;
        let create = || -> Result<usize> {
            result::stream::create(result::stream::StreamKind::NonBlocking)
                .checked("cuStreamCreate")
                .map(|stream| stream as usize)
        };
        driver::beside_any_capture(|| {
            let stream = *self.side_stream.get_or_try_init(create)? as sys::CUstream;
            let value = work(stream)?;
            // SAFETY: the stream is never destroyed.
            unsafe { result::stream::synchronize(stream) }.checked("cuStreamSynchronize").map(|()| value)
        })
    }

    /// Zeroed memory that is never freed, and that no graph owns.
    pub fn allocate_for_good(&self, bytes: usize) -> Result<u64> {
        // SAFETY: the range is new.
        self.aside(|stream| unsafe {
            let address = result::malloc_sync(bytes).checked("cuMemAlloc")?;
            result::memset_d8_async(address, 0, bytes, stream).checked("cuMemsetD8Async").map(|()| address)
        })
    }

    /// Copies to the host at once, whatever any stream is doing.
    ///
    /// # Safety
    ///
    /// The range is allocated on this GPU, and the work that allocates it is complete.
    pub unsafe fn download_aside(&self, address: u64, to: &mut [u8]) -> Result<()> {
        self.aside(|stream| {
            // SAFETY: by the caller's promise, and `to` is borrowed until the copy is waited for.
            unsafe { result::memcpy_dtoh_async(to, address, stream) }.checked("cuMemcpyDtoHAsync")
        })
    }

    /// The hardware's form of a tensor map.
    pub fn encode(&self, mut tiling: Tiling, is_store: bool) -> Result<Parameter> {
        if tiling.extents.contains(&0) {
            let blank = self.blank.get_or_try_init(|| self.allocate_for_good(256))?;
            tiling = Tiling {
                address: blank + 128 * u64::from(is_store),
                extents: [1; 5],
                strides: [16; 5],
                ..tiling
            };
        }
        self.enter()?;
        driver::encode_tiled(&tiling)
    }
}
