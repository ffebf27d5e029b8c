//! Programmatic dependent launch, by which a kernel starts before the one ahead of it on its stream has ended.

use std::ffi::c_void;

use croq_core::CudaVersion;
use cudarc::driver::result;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUresult, CUstream};
use once_cell::sync::Lazy;

use super::driver::{self, Checked};
use crate::backend::launch::PreparedLaunch;
use crate::base::error::{Error, Result};

/// Older drivers cannot capture such a launch in a graph.
const FIRST_DRIVER: CudaVersion = CudaVersion::new(12, 3);
/// Code for an older architecture lacks the instruction that waits, also where a newer card runs it.
const FIRST_CAPABILITY: i32 = 90;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUlaunchAttribute`, which cudarc has only in some builds.
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// Whether the kernel of a `[[dependent_launch]]` may be started early.
///
/// # Safety
///
/// The kernel is loaded.
pub(super) unsafe fn is_supported(kernel: CUfunction) -> Result<bool> {
    const COMPILED_FOR: CUfunction_attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
    if driver::version()? < FIRST_DRIVER {
        return Ok(false);
    }
    // SAFETY: by the caller's promise.
    let capability = unsafe { result::function::get_function_attribute(kernel, COMPILED_FOR) };
    Ok(capability.checked("cuFuncGetAttribute")? >= FIRST_CAPABILITY)
}

/// # Safety
///
/// As for any launch, and the kernel waits for the earlier ones before it touches global memory.
pub(super) unsafe fn launch(kernel: CUfunction, stream: CUstream, prepared: &PreparedLaunch) -> Result<()> {
    type Launch = unsafe extern "C" fn(*const Config, CUfunction, *mut *mut c_void, *mut c_void) -> CUresult;
    const NAME: &str = "cuLaunchKernelEx";
    // SAFETY: this is its signature in `cuda.h`.
    static LAUNCH: Lazy<Result<Launch>> = Lazy::new(|| unsafe { driver::symbol(NAME) });
    let launch = LAUNCH.as_ref().map_err(Error::clone)?;
    let attribute = Attribute { id: PROGRAMMATIC_STREAM_SERIALIZATION, value: [1, 0, 0, 0, 0, 0, 0, 0] };
    let config = Config {
        grid: prepared.grid,
        block: prepared.block,
        shared_bytes: prepared.shared_bytes,
        stream,
        attributes: &attribute,
        attribute_count: 1,
    };
    // SAFETY: by the caller's promise. The driver copies all of these before it returns.
    let status = unsafe { launch(&config, kernel, prepared.pointers().as_mut_ptr(), std::ptr::null_mut()) };
    status.result().checked(NAME)
}
