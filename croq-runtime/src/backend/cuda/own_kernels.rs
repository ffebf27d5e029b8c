//! The runtime's own kernels. One makes every byte of a tensor of `bool` 0 or 1, and one passes faults on between records.

use std::ffi::{CStr, c_void};

use cudarc::driver::{result, sys};

use super::driver::{Checked, beside_any_capture};
use super::stream::Stream;
use crate::base::error::Result;

const BOOLS_PTX: &str = concat!(include_str!("bools.ptx"), "\0");
const FAULTS_PTX: &str = concat!(include_str!("faults.ptx"), "\0");
const THREADS: usize = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// Loads a kernel of one of those texts for good, in the current context.
fn load(ptx: &str, name: &CStr) -> Result<usize> {
    // SAFETY: the text is PTX with its closing NUL, and the kernel is one of that module's.
    beside_any_capture(|| unsafe {
        let module = result::module::load_data(ptx.as_ptr().cast()).checked("cuModuleLoadData")?;
        let kernel = result::module::get_function(module, name.into());
        kernel.checked("cuModuleGetFunction").map(|kernel| kernel as usize)
    })
}

impl Stream {
    /// # Safety
    ///
    /// The range is allocated on this GPU, and is not empty.
    pub unsafe fn normalise_bools(&self, address: u64, bytes: usize) -> Result<()> {
        let stream = self.enter()?;
        let kernel =
            *self.gpu.bool_kernel.get_or_try_init(|| load(BOOLS_PTX, c"normalise_bools"))? as sys::CUfunction;
        let most_blocks = BLOCKS_PER_MULTIPROCESSOR * self.gpu.multiprocessors.max(1);
        let grid = (bytes.div_ceil(THREADS).min(most_blocks) as u32, 1, 1);
        let mut values = [address, bytes as u64];
        let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: these are its two parameters, and it touches only the caller's range.
        unsafe { result::launch_kernel(kernel, grid, (THREADS as u32, 1, 1), 0, stream, &mut parameters) }
            .checked("cuLaunchKernel")
    }

    /// Writes `header` to the start of the record at `flag`, if one of the records at `start` that `wanted` has a bit for
    /// holds a fault.
    ///
    /// # Safety
    ///
    /// All those records stay allocated on this GPU until the stream has run this.
    pub unsafe fn pass_on_faults(
        &self,
        mut start: u64,
        mut wanted: [u64; 16],
        mut flag: u64,
        mut header: [u32; 3],
    ) -> Result<()> {
        let stream = self.enter()?;
        let kernel = *self.gpu.fault_kernel.get_or_try_init(|| load(FAULTS_PTX, c"pass_on_faults"))?;
        let block = (u64::BITS * wanted.len() as u32, 1, 1);
        let mut parameters: [*mut c_void; 4] = [
            (&raw mut start).cast(),
            (&raw mut wanted).cast(),
            (&raw mut flag).cast(),
            (&raw mut header).cast(),
        ];
        // SAFETY: these are its four parameters, and it touches only the caller's records.
        unsafe {
            result::launch_kernel(kernel as sys::CUfunction, (1, 1, 1), block, 0, stream, &mut parameters)
        }
        .checked("cuLaunchKernel")
    }
}
