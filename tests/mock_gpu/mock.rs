//! Builds and loads `mock.cpp`, and steers it.

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use croqtile::Device;
use cudarc::driver::CudaContext;
use libloading::Library;

use crate::Result;

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Makes the mock this process's driver and its NVRTC, with a cache in `folder`.
///
/// # Safety
///
/// No other thread has started.
pub unsafe fn install(folder: &Path) -> Result {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mock_gpu/mock.cpp");
    let library = folder.join("libcuda.so");
    // The loader gives a library that is loaded already to whoever asks for its soname.
    let flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so"];
    assert!(Command::new("c++").args(flags).arg(source).arg("-o").arg(&library).status()?.success());
    // SAFETY: no other thread reads the environment, and the mock's initialisers have no preconditions.
    let loaded = unsafe {
        for variable in ["CROQ_ARCH", "CROQ_DUMP", "CROQ_PRECOMPILED", "CROQ_SYNC"] {
            std::env::remove_var(variable);
        }
        std::env::set_var("CROQ_NVRTC", &library);
        std::env::set_var("CROQ_CACHE_DIR", folder.join("cache"));
        Library::new(&library)?
    };
    LIBRARY.get_or_init(|| loaded);
    Ok(())
}

/// # Safety
///
/// `T` is the type of the function in `mock.cpp`.
unsafe fn function<T: Copy>(name: &str) -> T {
    // SAFETY: by the caller's promise, and the library is never unloaded.
    *unsafe { LIBRARY.get().unwrap().get::<T>(name) }.unwrap()
}

/// Runs `slow` on another thread until it makes `call`, and requires that `quick` finishes while it is held there.
pub fn while_held(
    call: &CStr,
    slow: impl FnOnce() -> Result + Send,
    quick: impl FnOnce() -> Result,
) -> Result {
    // SAFETY: these are their types, and the name is copied.
    unsafe {
        function::<unsafe extern "C" fn(*const c_char)>("mock_hold")(call.as_ptr());
        std::thread::scope(|scope| {
            let held = scope.spawn(slow);
            assert!(function::<extern "C" fn() -> bool>("mock_await_held")(), "nothing has called {call:?}");
            let outcome = quick();
            assert!(function::<extern "C" fn() -> bool>("mock_release")(), "a call has waited for {call:?}");
            held.join().unwrap().and(outcome)
        })
    }
}

/// How many kernels this thread has launched.
pub fn launches() -> u32 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn() -> u32>("mock_launches")() }
}

/// The block size of this thread's latest launch.
pub fn last_threads() -> u32 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn() -> u32>("mock_last_threads")() }
}

/// The shared memory of a block of this thread's latest launch.
pub fn last_shared_bytes() -> u32 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn() -> u32>("mock_last_shared_bytes")() }
}

/// How many texts NVRTC has been given.
pub fn compiles() -> u32 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn() -> u32>("mock_compiles")() }
}

/// A GPU of this compute capability, on which a block can have this much shared memory.
pub fn gpu_of(capability: i32, shared_kibibytes: i32) -> Result<Device> {
    // SAFETY: this is its type.
    let pose_as = unsafe { function::<extern "C" fn(i32, i32)>("mock_pose_as") };
    pose_as(capability, shared_kibibytes * 1024);
    // The mock gives a new context each time, and the runtime asks once about the GPU of each.
    let gpu = Device::from_stream(&CudaContext::new(0)?.new_stream()?);
    pose_as(0, 0);
    Ok(gpu?)
}

/// The first parameter of this thread's latest launch.
pub fn last_address() -> u64 {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn() -> u64>("mock_last_address")() }
}

/// The bits from 64 to 127 that are clear in the tensor map that is the first parameter of the launch of `call`.
pub fn clear_bits_of_map(call: impl FnOnce() -> croqtile::Result<()>) -> Result<Vec<u32>> {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn()>("mock_expect_map")() };
    call()?;
    // SAFETY: this is its type.
    let word = unsafe { function::<extern "C" fn() -> u64>("mock_last_second_word")() };
    Ok((64..128).filter(|bit| word >> (bit - 64) & 1 == 0).collect())
}

/// How often the driver gets `call` while `work` runs.
pub fn count(call: &CStr, work: impl FnOnce() -> Result) -> Result<u32> {
    // SAFETY: this is its type, and the name is copied.
    let so_far =
        || unsafe { function::<unsafe extern "C" fn(*const c_char) -> u32>("mock_count")(call.as_ptr()) };
    let before = so_far();
    work().map(|()| so_far() - before)
}

/// The blocks and the second parameter, which is an integer, of the launch of `call`.
pub fn blocks_and_integer(call: impl FnOnce() -> croqtile::Result<()>) -> Result<[i32; 2]> {
    // SAFETY: this is its type.
    unsafe { function::<extern "C" fn()>("mock_expect_integer")() };
    call()?;
    // SAFETY: this is the type of both.
    Ok(["mock_last_blocks", "mock_last_integer"]
        .map(|name| unsafe { function::<extern "C" fn() -> i32>(name)() }))
}
