//! Shows that kernels can be built for a GPU, by building one.

use cudarc::driver::result;

use super::choice::Request;
use super::driver::{self, Checked};
use super::gpu::Gpu;
use super::nvrtc::{Arch, Nvrtc};
use crate::base::error::Result;

const KERNEL: &str = "extern \"C\" __global__ void trial(int* x) { x[threadIdx.x] = 1; }";

/// How a kernel has been compiled and loaded.
pub struct Trial {
    /// The NVRTC that was chosen.
    pub nvrtc: &'static Nvrtc,
    /// What it compiled for.
    pub arch: Arch,
    /// What makes kernels slower than they could be, with the fix.
    pub drawback: Option<String>,
}

impl Trial {
    /// Compiles a small kernel, without the cache, and has the driver load it.
    pub(crate) fn run(gpu: &Gpu, arch: Arch) -> Result<Trial> {
        let choice = Request { arch, driver: Some(driver::version()?), feature: None }.choose()?;
        let nvrtc = choice.load()?;
        let code = nvrtc.run(KERNEL, &[], choice.arch, false)?.code;
        gpu.enter()?;
        // SAFETY: the image is NVRTC's own output, PTX includes its closing NUL, and the kernel is from that module.
        unsafe {
            let module = result::module::load_data(code.as_ptr().cast()).checked("cuModuleLoadData")?;
            result::module::get_function(module, c"trial".into()).checked("cuModuleGetFunction")?;
        }
        Ok(Trial { nvrtc, arch: choice.arch, drawback: choice.drawback() })
    }
}
