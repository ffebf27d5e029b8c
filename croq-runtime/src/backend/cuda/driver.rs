//! Finds the NVIDIA driver and checks its results.
//!
//! cudarc panics on a missing library or symbol, so nothing calls it until the probe here passes.

use std::ffi::c_void;
use std::ops::Range;
use std::path::Path;

use croq_core::CudaVersion;
use cudarc::driver::sys::{self, CUevent, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, DriverError};
use libloading::Library;
use once_cell::sync::Lazy;

use crate::backend::launch::Parameter;
use crate::backend::tensor_map::TensorMapDesc;
use crate::base::error::{Error, ErrorKind, Result};

/// In the order that cudarc tries them, so that both find the same one.
const NAMES: [&str; 3] = ["libcuda.so", "libcuda.so.1", "nvcuda.dll"];

/// Everything that this crate reaches through cudarc.
const SYMBOLS: &str = "cuInit cuGetErrorName cuGetErrorString cuDeviceGetCount cuDeviceGet cuDeviceGetName \
    cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxSetCurrent \
    cuCtxSynchronize cuStreamCreate cuStreamSynchronize cuMemAlloc_v2 cuMemAllocAsync cuMemFree_v2 cuMemFreeAsync \
    cuMemsetD8Async cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuModuleLoadData cuModuleGetFunction \
    cuFuncSetAttribute cuLaunchKernel cuLaunchCooperativeKernel cuMemcpyDtoDAsync_v2 cuStreamIsCapturing \
    cuEventCreate cuEventRecord cuEventDestroy_v2 cuStreamWaitEvent cuThreadExchangeStreamCaptureMode cuFuncGetAttribute \
    cuEventQuery cuDeviceGetMemPool cuMemPoolGetAttribute cuMemPoolSetAttribute cuMemPoolTrimTo cuUserObjectCreate \
    cuGraphRetainUserObject cuDriverGetVersion cuModuleUnload cuStreamDestroy_v2 cuStreamBeginCapture_v2 cuStreamEndCapture \
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphDestroy cuGraphExecDestroy";

/// The errors after which CUDA refuses all work: those of a kernel's addresses, instructions, assertions and
/// time, of failing hardware, and of an MPS server that has ended its client. 911 is an external device's, and has a
/// harmless form only in calls on such a device, of which this crate makes none. They are numbers because cudarc's
/// list depends on its build.
const STICKY: [u32; 15] = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

static LIBRARY: Lazy<Result<Library>> = Lazy::new(|| {
    // SAFETY: the driver's initialisers have no preconditions.
    let library = NAMES.iter().find_map(|name| unsafe { Library::new(*name) }.ok()).ok_or_else(|| {
        Error::setup("the NVIDIA driver was not found (libcuda.so.1); install it, or set CROQ_DEVICE=cpu to run without a GPU")
    })?;
    // SAFETY: the symbols are only looked up.
    match SYMBOLS.split_whitespace().find(|symbol| unsafe { library.get::<*const c_void>(*symbol) }.is_err())
    {
        Some(symbol) => Err(too_old(symbol)),
        None => Ok(library),
    }
});

fn too_old(symbol: &str) -> Error {
    Error::setup(format!(
        "the NVIDIA driver is too old: it lacks `{symbol}`; update it to release 525 or newer, or set CROQ_DEVICE=cpu"
    ))
}

pub(crate) trait Checked<T> {
    /// Turns a failure of `call` into an error with CUDA's own name and text for it.
    fn checked(self, call: &str) -> Result<T>;
}

impl<T> Checked<T> for std::result::Result<T, DriverError> {
    fn checked(self, call: &str) -> Result<T> {
        self.map_err(|error| {
            let [name, text] = [error.error_name(), error.error_string()]
                .map(|text| text.map_or("unknown".into(), |text| text.to_string_lossy()));
            let failure = Error::new(ErrorKind::Driver, format!("{call} failed with {name}: {text}"));
            if STICKY.contains(&(error.0 as u32)) {
                failure.losing_the_context().and(&super::pending_launches::listed())
            } else {
                failure
            }
        })
    }
}

pub(super) fn probe() -> Result<()> {
    LIBRARY.as_ref().map(drop).map_err(Error::clone)
}

/// A function of the driver that cudarc lacks in some builds.
///
/// # Safety
///
/// `T` is its type in `cuda.h`.
pub(super) unsafe fn symbol<T: Copy>(name: &str) -> Result<T> {
    let library = LIBRARY.as_ref().map_err(Error::clone)?;
    // SAFETY: by the caller's promise, and the library is never unloaded.
    unsafe { library.get::<T>(name) }.map(|symbol| *symbol).map_err(|_| too_old(name))
}

/// Runs `work`, which allocates, frees or waits. While any thread captures a graph in the global mode, CUDA would
/// otherwise refuse that and spoil the capture, even on a stream that has nothing to do with it.
pub(super) fn beside_any_capture<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let mut swap = || -> Result<()> {
        // SAFETY: it only swaps the mode with the thread's own.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }
            .result()
            .checked("cuThreadExchangeStreamCaptureMode")
    };
    swap()?;
    let outcome = work();
    swap().and(outcome)
}

/// The newest release of CUDA that the driver supports.
pub fn version() -> Result<CudaVersion> {
    probe()?;
    let mut number = 0;
    // SAFETY: it only writes the number, which is 12040 for 12.4.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result().checked("cuDriverGetVersion")?;
    Ok(CudaVersion::new(number as u32 / 1000, number as u32 % 1000 / 10))
}

/// The GPUs that the driver shows.
pub fn device_count() -> Result<usize> {
    probe()?;
    match CudaContext::device_count() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        other => other.checked("cuInit").map(|count| count as usize).map_err(|error| {
            Error::setup(format!("the NVIDIA driver does not start ({error}); check it with `nvidia-smi`, or set CROQ_DEVICE=cpu"))
        }),
    }
}

/// Whether there is a GPU to use. One that the driver cannot reach is an error.
pub fn is_present() -> Result<bool> {
    match device_count() {
        Ok(count) => Ok(count > 0),
        Err(error) if has_hardware(Path::new("/")) => {
            Err(Error::setup(format!("this machine has an NVIDIA GPU, but {error}")))
        }
        Err(_) => Ok(false),
    }
}

/// A container sees its host's cards on the bus without being given one. So a card counts if it has
/// a device node, or if nothing that could serve someone else has claimed it.
fn has_hardware(root: &Path) -> bool {
    let entries = |folder: &str| -> Vec<std::fs::DirEntry> {
        std::fs::read_dir(root.join(folder)).into_iter().flatten().flatten().collect()
    };
    let is_node = |entry: &std::fs::DirEntry| -> bool {
        entry
            .file_name()
            .to_string_lossy()
            .strip_prefix("nvidia")
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let is_unclaimed_card = |entry: &std::fs::DirEntry| -> bool {
        let reads = |file: &str, start: &str| -> bool {
            std::fs::read_to_string(entry.path().join(file)).is_ok_and(|text| text.starts_with(start))
        };
        let driver = std::fs::read_link(entry.path().join("driver")).ok();
        reads("vendor", "0x10de")
            && reads("class", "0x03")
            && driver.is_none_or(|driver| driver.ends_with("nouveau"))
    };
    entries("dev").iter().any(is_node) || entries("sys/bus/pci/devices").iter().any(is_unclaimed_card)
}

/// Bit 85 of a tensor map, as a byte and a mask. On Blackwell it must be clear for a tensor of under 128 KiB, or accesses
/// fault now and then. Some drivers set it all the same: see "Known Issues" in the notes of release 595.71.05.
const LARGE_TENSOR_BIT: (usize, u8) = (85 / 8, 1 << (85 % 8));
const LARGE_TENSOR_BYTES: u64 = 128 * 1024;
/// The compute capabilities whose tensor maps have that bit.
const BLACKWELL: Range<u32> = 100..130;

/// cudarc has this only when it is built for CUDA 12 or later, so it is looked up here.
pub(super) fn encode_tiled(desc: &TensorMapDesc, capability: u32) -> Result<Parameter> {
    type Encode = unsafe extern "C" fn(
        *mut Parameter,
        u32,
        u32,
        u64,
        *const u64,
        *const u64,
        *const u32,
        *const u32,
        u32,
        u32,
        u32,
        u32,
    ) -> CUresult;
    const NAME: &str = "cuTensorMapEncodeTiled";
    // SAFETY: this is its signature in `cuda.h`, and the library is never unloaded.
    static ENCODE: Lazy<Option<Encode>> =
        Lazy::new(|| unsafe { LIBRARY.as_ref().ok()?.get::<Encode>(NAME) }.ok().map(|symbol| *symbol));
    const NO_INTERLEAVE: u32 = 0;
    const PROMOTE_128_BYTES: u32 = 2;
    const PROMOTE_256_BYTES: u32 = 3;
    const FILL_WITH_ZERO: u32 = 0;
    let encode = ENCODE.ok_or_else(|| too_old(NAME))?;
    // TMA only moves bits, so the unsigned type of each size serves.
    let element = if desc.element_bytes == 8 { 4 } else { desc.element_bytes.ilog2() };
    let swizzle = (desc.swizzle / 16).max(1).ilog2();
    // Fetching ahead pays for long rows that stream from memory, unless they straddle the pieces fetched. Where neighbouring
    // boxes cover a short row at once, it costs 7% of the bandwidth.
    let has_long_rows = desc.extents[0] * u64::from(desc.element_bytes) > 512;
    let promotion = if has_long_rows && desc.strides[1].is_multiple_of(256) {
        PROMOTE_256_BYTES
    } else {
        PROMOTE_128_BYTES
    };
    let mut map = Parameter([0; 128]);
    let steps = [1_u32; 5];
    // SAFETY: `map` has the size and alignment of a `CUtensorMap`, and each array is as long as any rank needs.
    let status = unsafe {
        let extents = desc.extents.as_ptr();
        let strides = desc.strides[1..].as_ptr();
        encode(
            &mut map,
            element,
            desc.rank,
            desc.address,
            extents,
            strides,
            desc.tile.as_ptr(),
            steps.as_ptr(),
            NO_INTERLEAVE,
            swizzle,
            promotion,
            FILL_WITH_ZERO,
        )
    };
    status.result().checked(NAME)?;
    if BLACKWELL.contains(&capability) && desc.span_bytes() < LARGE_TENSOR_BYTES {
        let (byte, mask) = LARGE_TENSOR_BIT;
        map.0[byte] &= !mask;
    }
    Ok(map)
}

/// The milliseconds between two events that are complete. cudarc may ask for a form that only new drivers have.
pub(crate) fn elapsed([start, end]: [&CudaEvent; 2]) -> Result<f32> {
    type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
    const NAME: &str = "cuEventElapsedTime";
    let mut milliseconds = 0.0;
    // SAFETY: this is its signature in `cuda.h`, and the events are live.
    let status = unsafe { symbol::<Elapsed>(NAME)?(&mut milliseconds, start.cu_event(), end.cu_event()) };
    status.result().checked(NAME).map(|()| milliseconds)
}

/// Points a tensor map at another tensor of the same shape, which is quicker than encoding it anew.
pub(crate) fn replace_address(map: &mut Parameter, address: u64) -> Result<()> {
    type Replace = unsafe extern "C" fn(*mut Parameter, u64) -> CUresult;
    const NAME: &str = "cuTensorMapReplaceAddress";
    // SAFETY: this is its signature in `cuda.h`, and the library is never unloaded.
    static REPLACE: Lazy<Option<Replace>> =
        Lazy::new(|| unsafe { LIBRARY.as_ref().ok()?.get::<Replace>(NAME) }.ok().map(|symbol| *symbol));
    let (byte, mask) = LARGE_TENSOR_BIT;
    let before = map.0[byte];
    // SAFETY: `map` has the size and alignment of a `CUtensorMap`, and the address is only recorded.
    unsafe { REPLACE.ok_or_else(|| too_old(NAME))?(map, address) }.result().checked(NAME)?;
    // The shape is the same, so a bit that was clear for it stays clear.
    map.0[byte] &= before | !mask;
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_card_counts_unless_it_belongs_to_someone_else() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        let (root, card) = (root.path(), root.path().join("sys/bus/pci/devices/0"));
        assert!(!has_hardware(root));
        std::fs::create_dir_all(&card)?;
        std::fs::write(card.join("vendor"), "0x10de\n")?;
        std::fs::write(card.join("class"), "0x030200\n")?;
        assert!(has_hardware(root), "no driver is installed");
        std::os::unix::fs::symlink("drivers/nvidia", card.join("driver"))?;
        assert!(!has_hardware(root), "a container without the card");
        std::fs::create_dir(root.join("dev"))?;
        std::fs::write(root.join("dev/nvidia3"), "")?;
        assert!(has_hardware(root), "a container with the card");
        Ok(())
    }
}
