//! A function's kernels, compiled for a GPU and loaded in one context.

use std::ffi::CString;
use std::path::Path;

use croq_core::plan::{Dialect, Plan};
use cudarc::driver::{result, sys};

use super::driver::{Checked, beside_any_capture};
use super::nvrtc::{self, Arch};
use super::{Gpu, Stream, suspects};
use crate::cache::{self, Compiled};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Ready;
use crate::settings;

/// One build of a function.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub text: &'static str,
    pub plan: &'static Plan,
    pub arch: Arch,
    pub is_wide: bool,
}

impl Source {
    /// Neither the compiler nor the lines of the source count, so that a deployment need match only the code.
    fn precompiled_key(self) -> cache::Key {
        let code: String =
            self.text.split_inclusive('\n').filter(|line| !line.starts_with("#line ")).collect();
        cache::Key::new(&[&self.arch.to_string(), if self.is_wide { "wide" } else { "" }, &code])
    }

    fn precompiled(self) -> Option<Compiled> {
        settings::path("CROQ_PRECOMPILED")
            .and_then(|folder| cache::precompiled(&folder, &self.plan.name, self.precompiled_key()))
    }

    /// From `CROQ_PRECOMPILED`, the cache or NVRTC.
    pub fn compiled(self) -> Result<Compiled> {
        let compiled = self.precompiled().map_or_else(|| self.compile(), Ok)?;
        nvrtc::warnings(&compiled.log).for_each(|line| tracing::warn!("{line}"));
        Ok(compiled)
    }

    fn compile(self) -> Result<Compiled> {
        let mangled = (0..self.plan.launches.len())
            .filter(|_| self.plan.dialect == Dialect::RawCuda)
            .map(|launch| self.plan.entry(launch));
        nvrtc::compile(
            &self.plan.with_lines(self.text),
            &mangled.collect::<Vec<String>>(),
            self.arch,
            self.is_wide,
        )
    }

    pub fn precompile(self, folder: &Path) -> Result<()> {
        cache::write_precompiled(folder, &self.plan.name, self.precompiled_key(), &self.compile()?)
    }
}

/// One kernel for each launch of the plan, with its name for errors. It stays loaded for the life of the program.
pub(crate) struct Module(Vec<Option<(sys::CUfunction, &'static str)>>);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn build(gpu: &Gpu, source: Source, dump_stem: &str) -> Result<Module> {
        let compiled = source.compiled().map_err(|error| match settings::path("CROQ_PRECOMPILED") {
            Some(folder) => error.and(&format!(
                "\nnote: CROQ_PRECOMPILED, `{}`, has no intact build of this kernel for {}",
                folder.display(),
                source.arch
            )),
            None => error,
        })?;
        settings::dump(&format!("{dump_stem}.{}.log", source.arch), &compiled.log)?;
        gpu.enter()?;
        beside_any_capture(|| Module::load(gpu, source.plan, &compiled))
    }

    fn load(gpu: &Gpu, plan: &'static Plan, Compiled { code, log }: &Compiled) -> Result<Module> {
        use sys::CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as LIMIT,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC,
        };
        const ADVICE: &str = ". If the driver is older than the NVRTC that compiled it, update it, or set CROQ_NVRTC to an older NVRTC";
        // SAFETY: the image is NVRTC's own output, and PTX includes its closing NUL.
        let module = unsafe { result::module::load_data(code.as_ptr().cast()) }.checked("cuModuleLoadData");
        let (module, mut kernels) = (
            module.map_err(|error| if error.is_context_lost() { error } else { error.and(ADVICE) })?,
            Vec::new(),
        );
        for (index, launch) in plan.launches.iter().enumerate() {
            let Some(symbol) = nvrtc::symbol(log, &plan.entry(index)) else {
                kernels.push(None);
                continue;
            };
            let (symbol, is_raw) =
                (CString::new(symbol).unwrap_or_default(), plan.dialect != Dialect::Croqtile);
            // SAFETY: the module is loaded in the current context, and the kernel is from it.
            unsafe {
                let kernel = result::module::get_function(module, symbol).checked("cuModuleGetFunction")?;
                let limit = match is_raw {
                    true => {
                        gpu.max_shared_bytes as i32
                            - result::function::get_function_attribute(kernel, STATIC)
                                .checked("cuFuncGetAttribute")?
                    }
                    false => launch.shared_bytes as i32,
                };
                result::function::set_function_attribute(kernel, LIMIT, limit)
                    .checked("cuFuncSetAttribute")?;
                kernels.push(Some((kernel, if is_raw { launch.name() } else { &plan.name })));
            }
        }
        Ok(Module(kernels))
    }

    /// # Safety
    ///
    /// The module was built in the context of `stream`, which is current, for the plan and index width that `ready` was
    /// prepared for, and the memory that its parameters point to outlives the kernel.
    pub unsafe fn launch(&self, stream: &Stream, ready: &Ready<'_>) -> Result<()> {
        let absent = || -> Error {
            Error::new(
                ErrorKind::Unsupported,
                format!("a condition in its source leaves it out for sm_{}", stream.gpu.capability),
            )
        };
        let (kernel, name) = self.0[ready.index].ok_or_else(absent)?;
        let stream = stream.own.cu_stream();
        let launch = if ready.launch.is_cooperative {
            result::launch_cooperative_kernel
        } else {
            result::launch_kernel
        };
        // SAFETY: by the caller's promise. The driver copies the parameters before it returns.
        match unsafe {
            launch(
                kernel,
                ready.grid.into(),
                ready.block.into(),
                ready.shared_bytes,
                stream,
                &mut ready.pointers(),
            )
        } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                Err(ready.too_large_to_cooperate())
            }
            other => other.checked("cuLaunchKernel").map(|()| suspects::add(stream as usize, name)),
        }
    }
}
