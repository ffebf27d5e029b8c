//! A function's kernels, compiled for a GPU and loaded in one context.

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::{result, sys};
use parking_lot::Mutex;

use super::build::Build;
use super::driver::{self, Checked, beside_any_capture};
use super::gpu::Gpu;
use super::stream::{PER_THREAD, Stream};
use super::{dependent_launch, nvrtc, pending_launches};
use crate::backend::launch::PreparedLaunch;
use crate::backend::source::ModuleSource;
use crate::base::cache::Compiled;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::settings;

/// A module that has run on more streams than this stays loaded, so that it need not keep them all.
const MAX_STREAMS: usize = 16;

#[derive(Clone, Copy)]
struct LoadedKernel {
    handle: sys::CUfunction,
    /// What errors call it.
    name: &'static str,
    /// It may start before the kernel ahead of it has ended.
    starts_early: bool,
}

/// Dropping it waits for its kernels, and unloads it.
pub(crate) struct Module {
    gpu: &'static Gpu,
    handle: sys::CUmodule,
    /// One for each launch of the executable.
    kernels: Vec<Option<LoadedKernel>>,
    /// The streams that may be running its kernels, unless it is pinned.
    streams: Mutex<Vec<Stream>>,
    /// It stays loaded for the life of the program.
    is_pinned: AtomicBool,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn build(gpu: &'static Gpu, build: Build<'_>, dump_stem: &str) -> Result<Module> {
        let compiled = build.compiled(Some(driver::version()?)).map_err(|error| {
            match settings::path("CROQ_PRECOMPILED") {
                Some(folder) => error.and(&format!(
                    "\nnote: CROQ_PRECOMPILED, `{}`, has no intact build of this kernel for {}",
                    folder.display(),
                    build.arch
                )),
                None => error,
            }
        })?;
        settings::dump(&format!("{dump_stem}.{}.log", build.arch), &compiled.log)?;
        gpu.enter()?;
        beside_any_capture(|| Module::load(gpu, build.source, &compiled))
    }

    fn load(
        gpu: &'static Gpu,
        source: ModuleSource<'_>,
        Compiled { code, log }: &Compiled,
    ) -> Result<Module> {
        use sys::CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as LIMIT,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC,
        };
        const ADVICE: &str = ". If the driver is older than the NVRTC that compiled it, update it, or set CROQ_NVRTC to an older NVRTC";
        // SAFETY: the image is NVRTC's own output, and PTX includes its closing NUL.
        let module = unsafe { result::module::load_data(code.as_ptr().cast()) }.checked("cuModuleLoadData");
        let module =
            module.map_err(|error| if error.is_context_lost() { error } else { error.and(ADVICE) })?;
        let mut kernels = Vec::new();
        for (index, launch) in source.executable.launches.iter().enumerate() {
            let Some(symbol) = nvrtc::symbol(log, &source.entry(index)) else {
                kernels.push(None);
                continue;
            };
            let symbol = CString::new(symbol).unwrap_or_default();
            // SAFETY: the module is loaded in the current context, and the kernel is from it.
            unsafe {
                let kernel = result::module::get_function(module, symbol).checked("cuModuleGetFunction")?;
                let limit = match source.is_raw() {
                    true => {
                        gpu.max_shared_bytes as i32
                            - result::function::get_function_attribute(kernel, STATIC)
                                .checked("cuFuncGetAttribute")?
                    }
                    false => launch.shared_bytes as i32,
                };
                result::function::set_function_attribute(kernel, LIMIT, limit)
                    .checked("cuFuncSetAttribute")?;
                // A raw source is loaded once in each context, for good.
                let name =
                    if source.is_raw() { &*launch.name().to_string().leak() } else { &source.signature.name };
                let starts_early = launch.is_dependent && dependent_launch::is_supported(kernel)?;
                kernels.push(Some(LoadedKernel { handle: kernel, name, starts_early }));
            }
        }
        Ok(Module {
            gpu,
            handle: module,
            kernels,
            streams: Mutex::default(),
            is_pinned: AtomicBool::new(false),
        })
    }

    /// Keeps it loaded for the life of the program.
    pub fn pin(&self) {
        self.is_pinned.store(true, Ordering::Relaxed);
    }

    /// Keeps it loaded until `stream` has run all that it is given while this lives.
    pub fn keep_for(&self, stream: &Stream) {
        if self.is_pinned.load(Ordering::Relaxed) {
            return;
        }
        let mut streams = self.streams.lock();
        if streams.contains(stream) {
            return;
        }
        // No other thread can wait for this thread's own stream.
        if streams.len() == MAX_STREAMS || stream.inner.cu_stream().addr() == PER_THREAD {
            streams.clear();
            return self.pin();
        }
        streams.push(stream.clone());
    }

    /// # Safety
    ///
    /// The module was built in the context of `stream`, which is current, for the executable and index width that `prepared` was
    /// prepared for, and the memory that its parameters point to outlives the kernel.
    pub unsafe fn launch(&self, stream: &Stream, prepared: &PreparedLaunch) -> Result<()> {
        let absent = || -> Error {
            Error::new(
                ErrorKind::Unsupported,
                format!("a condition in its source leaves it out for sm_{}", stream.gpu.capability),
            )
        };
        let LoadedKernel { handle: kernel, name, starts_early } =
            self.kernels[prepared.index].ok_or_else(absent)?;
        let stream = stream.inner.cu_stream();
        if starts_early {
            // SAFETY: by the caller's promise, and the kernel has been compiled with its wait.
            unsafe { dependent_launch::launch(kernel, stream, prepared) }?;
            pending_launches::add(stream as usize, name);
            return Ok(());
        }
        let launch = if prepared.launch().is_cooperative {
            result::launch_cooperative_kernel
        } else {
            result::launch_kernel
        };
        // SAFETY: by the caller's promise. The driver copies the parameters before it returns.
        match unsafe {
            launch(
                kernel,
                prepared.grid.into(),
                prepared.block.into(),
                prepared.shared_bytes,
                stream,
                &mut prepared.pointers(),
            )
        } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                Err(prepared.too_large_to_cooperate())
            }
            other => other.checked("cuLaunchKernel").map(|()| pending_launches::add(stream as usize, name)),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if *self.is_pinned.get_mut() {
            return;
        }
        let mut unload = || -> Result<()> {
            self.streams.get_mut().iter().try_for_each(Stream::sync)?;
            self.gpu.enter()?;
            // SAFETY: its kernels have ended, and no graph that holds one is left.
            beside_any_capture(|| unsafe { result::module::unload(self.handle) }.checked("cuModuleUnload"))
        };
        unload().unwrap_or_else(|error| tracing::warn!("a kernel was not unloaded: {error}"));
    }
}
