//! One context on a GPU.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUmemPool_attribute, CUmemoryPool};
use cudarc::driver::{CudaContext, result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::driver::{self, Checked, beside_any_capture};
use super::nvrtc::Arch;
use crate::backend::launch::Parameter;
use crate::backend::tensor_map::TensorMapDesc;
use crate::base::error::Result;

/// A context on a GPU. It is never closed, since its kernels stay loaded.
pub(crate) struct Gpu {
    pub ordinal: usize,
    pub name: String,
    /// 90 for 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    pub max_shared_bytes: u32,
    /// Held while tuning candidates are timed, so that two tunings do not disturb each other. No other work takes it.
    pub timing: Mutex<()>,
    context: Arc<CudaContext>,
    /// For short work that must wait for no other stream.
    side_stream: OnceCell<usize>,
    pub(super) bool_kernel: OnceCell<usize>,
    pub(super) copy_kernel: OnceCell<usize>,
    pub(super) fault_kernel: OnceCell<usize>,
    /// Stands in for an empty tensor, which no tensor map can describe: zeros to load, then room to store.
    blank: OnceCell<u64>,
}

impl Gpu {
    /// The one `Gpu` for this context.
    pub(super) fn of(context: &Arc<CudaContext>) -> Result<&'static Gpu> {
        static KNOWN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        if let Some(gpu) = known.iter().find(|gpu| gpu.context.cu_ctx() == context.cu_ctx()) {
            return Ok(gpu);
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
            timing: Mutex::new(()),
            context: context.clone(),
            side_stream: OnceCell::new(),
            bool_kernel: OnceCell::new(),
            copy_kernel: OnceCell::new(),
            fault_kernel: OnceCell::new(),
            blank: OnceCell::new(),
        };
        gpu.keep_freed_memory()?;
        let gpu = Box::leak(Box::new(gpu));
        known.push(gpu);
        Ok(gpu)
    }

    /// What to compile for, so that it acts as a GPU of this compute capability. By default that is its own.
    pub fn arch_as(&self, capability: Option<u32>) -> Arch {
        let capability = capability.unwrap_or(self.capability);
        Arch { capability, is_virtual: capability != self.capability }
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
        beside_any_capture(|| {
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
    pub fn encode(&self, mut desc: TensorMapDesc, is_store: bool) -> Result<Parameter> {
        if desc.is_empty() {
            let blank = self.blank.get_or_try_init(|| self.allocate_for_good(256))?;
            desc = TensorMapDesc {
                address: blank + 128 * u64::from(is_store),
                extents: [1; 5],
                strides: [16; 5],
                ..desc
            };
        }
        self.enter()?;
        driver::encode_tiled(&desc, self.capability)
    }
}

/// The memory pool.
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
    fn keep_freed_memory(&self) -> Result<()> {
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
