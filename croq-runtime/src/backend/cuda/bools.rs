//! The runtime's own kernel, which makes every byte of a tensor of `bool` 0 or 1.

use std::ffi::c_void;

use cudarc::driver::{result, sys};

use super::driver::{Checked, beside_any_capture};
use super::stream::Stream;
use crate::base::error::Result;

const PTX: &str = concat!(include_str!("bools.ptx"), "\0");
const THREADS: usize = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// Loads it for good in the current context.
fn load() -> Result<usize> {
    // SAFETY: the text is PTX with its closing NUL, and the kernel is one of that module's.
    beside_any_capture(|| unsafe {
        let module = result::module::load_data(PTX.as_ptr().cast()).checked("cuModuleLoadData")?;
        let kernel = result::module::get_function(module, c"normalise_bools".into());
        kernel.checked("cuModuleGetFunction").map(|kernel| kernel as usize)
    })
}

impl Stream {
    /// # Safety
    ///
    /// The range is allocated on this GPU, and is not empty.
    pub unsafe fn normalise_bools(&self, address: u64, bytes: usize) -> Result<()> {
        let stream = self.enter()?;
        let kernel = *self.gpu.bool_kernel.get_or_try_init(load)? as sys::CUfunction;
        let most_blocks = BLOCKS_PER_MULTIPROCESSOR * self.gpu.multiprocessors.max(1);
        let grid = (bytes.div_ceil(THREADS).min(most_blocks) as u32, 1, 1);
        let mut values = [address, bytes as u64];
        let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: these are its two parameters, and it touches only the caller's range.
        unsafe { result::launch_kernel(kernel, grid, (THREADS as u32, 1, 1), 0, stream, &mut parameters) }
            .checked("cuLaunchKernel")
    }
}
