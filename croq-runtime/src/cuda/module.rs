//! A function's kernels, loaded on one GPU.

use std::ffi::CString;

use croq_core::plan::Plan;
use cudarc::driver::{result, sys};

use super::Gpu;
use super::driver::Checked;
use super::nvrtc::{Arch, Nvrtc};
use crate::error::{Error, Result};
use crate::launch::Ready;
use crate::settings;

/// One kernel for each launch of the plan. It stays loaded for the life of the program.
pub(crate) struct Module(Vec<sys::CUfunction>);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn build(
        gpu: &Gpu,
        text: &str,
        plan: &Plan,
        arch: Arch,
        is_wide: bool,
        dump_stem: &str,
    ) -> Result<Module> {
        let nvrtc = Nvrtc::find()?;
        let compiled = nvrtc.compile(text, arch, is_wide)?;
        settings::dump(&format!("{dump_stem}.{arch}.log"), &compiled.log)?;
        gpu.enter()?;
        // SAFETY: the image is NVRTC's own output, and PTX includes its closing NUL.
        let module = unsafe { result::module::load_data(compiled.code.as_ptr().cast()) }.checked("cuModuleLoadData").map_err(|error| {
            let version = &nvrtc.version;
            Error::new(error.kind(), format!("{error}. If the driver is older than NVRTC {version}, update it, or set CROQ_NVRTC to an older NVRTC"))
        })?;
        let mut kernels = Vec::new();
        for launch in &plan.launches {
            let name = CString::new(launch.entry.as_str()).unwrap_or_default();
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the module is loaded in the current context, and the kernel is from it.
            unsafe {
                let kernel = result::module::get_function(module, name).checked("cuModuleGetFunction")?;
                result::function::set_function_attribute(kernel, limit, launch.shared_bytes as i32)
                    .checked("cuFuncSetAttribute")?;
                kernels.push(kernel);
            }
        }
        Ok(Module(kernels))
    }

    /// # Safety
    ///
    /// The module was built on `gpu`, for the plan and index width that `ready` was prepared for,
    /// and the memory that its parameters point to outlives the kernel.
    pub unsafe fn launch(&self, gpu: &Gpu, ready: &Ready<'_>) -> Result<()> {
        let (block, shared_bytes) = ((ready.launch.threads, 1, 1), ready.launch.shared_bytes);
        let (kernel, grid, stream) = (self.0[ready.index], ready.grid.into(), gpu.enter()?);
        let launch = if ready.launch.is_cooperative {
            result::launch_cooperative_kernel
        } else {
            result::launch_kernel
        };
        // SAFETY: by the caller's promise. The driver copies the parameters before it returns.
        match unsafe { launch(kernel, grid, block, shared_bytes, stream, &mut ready.pointers()) } {
            Err(error) if error.0 == sys::CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                Err(ready.too_large_to_cooperate())
            }
            other => other.checked("cuLaunchKernel"),
        }
    }
}
