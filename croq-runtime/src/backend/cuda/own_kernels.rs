//! The runtime's own kernels. One makes every byte of a tensor of `bool` 0 or 1, one copies between strided views, and
//! one passes faults on between records.

use std::ffi::{CStr, c_void};

use cudarc::driver::{result, sys};

use super::driver::{Checked, beside_any_capture};
use super::stream::Stream;
use crate::base::error::Result;

const BOOLS_PTX: &str = concat!(include_str!("bools.ptx"), "\0");
const FAULTS_PTX: &str = concat!(include_str!("faults.ptx"), "\0");
const STRIDED_PTX: &str = concat!(include_str!("strided.ptx"), "\0");
const THREADS: usize = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// The most axes that `strided.ptx` takes.
const MAX_COPY_AXES: usize = 8;
/// The most bytes that a thread moves at once.
const MAX_COPY_UNIT: u64 = 16;

/// One axis of a strided copy, as `strided.ptx` reads it. The strides are in bytes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CopyAxis {
    pub extent: u64,
    pub to_stride: u64,
    pub from_stride: u64,
}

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
    /// The grid of a kernel whose threads share `items` in a loop.
    fn grid_for(&self, items: usize) -> (u32, u32, u32) {
        let most_blocks = BLOCKS_PER_MULTIPROCESSOR * self.gpu.multiprocessors.max(1);
        (items.div_ceil(THREADS).min(most_blocks) as u32, 1, 1)
    }

    /// Copies along `axes`, of which the first counts neighbouring bytes and the others come from the innermost out.
    ///
    /// # Safety
    ///
    /// All that the axes reach from each address is allocated on this GPU, and no extent is 0.
    pub unsafe fn copy_strided(&self, mut to: u64, mut from: u64, axes: &[CopyAxis]) -> Result<()> {
        let stream = self.enter()?;
        let kernel = *self.gpu.copy_kernel.get_or_try_init(|| load(STRIDED_PTX, c"copy_strided"))?;
        let stride_bits = axes[1..].iter().fold(0, |bits, axis| bits | axis.to_stride | axis.from_stride);
        let unit: u64 = 1 << (to | from | axes[0].extent | stride_bits | MAX_COPY_UNIT).trailing_zeros();
        let mut in_units = [CopyAxis::default(); MAX_COPY_AXES];
        in_units[..axes.len()].copy_from_slice(axes);
        in_units[0] = CopyAxis { extent: axes[0].extent / unit, to_stride: unit, from_stride: unit };
        let mut count: u64 = in_units[..axes.len()].iter().map(|axis| axis.extent).product();
        let grid = self.grid_for(count as usize);
        let mut unit = unit as u32;
        let mut rank = axes.len() as u32;
        let mut parameters: [*mut c_void; 6] = [
            (&raw mut to).cast(),
            (&raw mut from).cast(),
            (&raw mut count).cast(),
            (&raw mut unit).cast(),
            (&raw mut rank).cast(),
            (&raw mut in_units).cast(),
        ];
        let block = (THREADS as u32, 1, 1);
        // SAFETY: these are its six parameters, and it touches only what the caller's axes reach.
        unsafe { result::launch_kernel(kernel as sys::CUfunction, grid, block, 0, stream, &mut parameters) }
            .checked("cuLaunchKernel")
    }

    /// # Safety
    ///
    /// The range is allocated on this GPU, and is not empty.
    pub unsafe fn normalise_bools(&self, address: u64, bytes: usize) -> Result<()> {
        let stream = self.enter()?;
        let kernel =
            *self.gpu.bool_kernel.get_or_try_init(|| load(BOOLS_PTX, c"normalise_bools"))? as sys::CUfunction;
        let grid = self.grid_for(bytes);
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
