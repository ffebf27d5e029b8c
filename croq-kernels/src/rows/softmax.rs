//! Softmax, whose kernel depends on the length of the rows, on their alignment, and on whether they fill the device.

use croqtile::{AsView, AsViewMut, Const, Device, Result, Shape, Tensor};

use super::shapes::{Rank2, Tile, dynamic, dynamic_mut, parts_of_a_row, run_of};
use super::{RowElement, kernels};
use crate::card::has_clusters;

/// The longest row that a block holds in its registers.
const LONGEST_IN_REGISTERS: usize = 16384;
/// A misaligned row of up to this length is too little work for a block of its own.
const LONGEST_SHORT: usize = 512;
/// The runs that a block keeps in shared memory. Every card has room for their 96 KiB, and Hopper for two such blocks.
const MOST_KEPT_RUNS: usize = 6144;
const MOST_PARTS: usize = 256;

/// The softmax of each row. `x` and `y` are `[rows, length]`, for any length.
///
/// An element of `-inf` gives 0. As in PyTorch, a row gives NaN if it holds a NaN or `inf`, or nothing but `-inf`.
pub fn softmax<T, X, Y>(x: &impl AsView<T, X>, y: &mut impl AsViewMut<T, Y>) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Y: Shape<Dynamic = Rank2>,
{
    let x = dynamic(x)?;
    let mut y = dynamic_mut(y)?;
    let (rows, length) = x.shape();
    let device = x.device();
    let run = run_of::<T>();
    let is_many_and_dense = rows >= device.multiprocessors() && x.is_dense() && y.is_dense();
    let is_aligned = length.is_multiple_of(run as usize);
    let tile = Tile::covering(length, LONGEST_IN_REGISTERS);
    if is_many_and_dense && length > (if is_aligned { LONGEST_IN_REGISTERS } else { LONGEST_SHORT }) {
        let Staging { parts, chunk, kept } = Staging::new(device, length / run as usize);
        let mut partial = Tensor::scratch(device, (if parts > 1 { rows * parts } else { 0 }, Const::<2>))?;
        kernels::softmax_of_long_rows(&x, &mut y, &mut partial, run, parts as i32, chunk as i32, kept as i32)
    } else if is_many_and_dense && !is_aligned && length.is_multiple_of(run as usize / 2) {
        kernels::softmax_of_short_rows(&x, &mut y, tile.rows, tile.width, run / 2)
    } else if length <= LONGEST_IN_REGISTERS {
        kernels::softmax(&x, &mut y, tile.rows, tile.width)
    } else {
        kernels::softmax_of_few_rows(&x, &mut y, parts_of_a_row(device, x.shape(), MOST_PARTS))
    }
}

/// How `softmax_of_long_rows` divides a row.
struct Staging {
    parts: usize,
    chunk: usize,
    kept: usize,
}

impl Staging {
    /// Small blocks overlap best, so a row that one block cannot hold is cut into parts of about 32 KiB.
    fn new(device: &Device, runs: usize) -> Staging {
        const RUNS_OF_A_PART: usize = 2048;
        const FEWEST_CHUNKS: usize = 6;
        const LARGEST_CHUNK: usize = 1024;
        let is_shared = runs > MOST_KEPT_RUNS + LARGEST_CHUNK && has_clusters(device);
        let parts = if is_shared { runs.div_ceil(RUNS_OF_A_PART).next_power_of_two().min(8) } else { 1 };
        let own = runs.div_ceil(parts);
        let chunk = 1 << (own / FEWEST_CHUNKS).clamp(64, LARGEST_CHUNK).ilog2();
        Staging { parts, chunk, kept: own.min(MOST_KEPT_RUNS) / chunk }
    }
}
