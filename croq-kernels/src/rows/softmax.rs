//! Softmax, which has a kernel for short rows, one for many long rows, and one for few.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::shapes::{Rank2, Tile, dynamic, dynamic_mut, parts_of_a_row, run_of};
use super::{RowElement, kernels};

/// The longest row that a block holds in its registers.
const LONGEST_IN_REGISTERS: usize = 16384;
/// The chunks of 16 KiB that a block keeps in shared memory. Every card has room for them, and Hopper for two such blocks.
const KEPT_CHUNKS: i32 = 6;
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
    if length <= LONGEST_IN_REGISTERS {
        let tile = Tile::covering(length, LONGEST_IN_REGISTERS);
        kernels::softmax(&x, &mut y, tile.rows, tile.width)
    } else if rows >= x.device().multiprocessors() && x.is_dense() && y.is_dense() {
        kernels::softmax_of_long_rows(&x, &mut y, run_of::<T>(), KEPT_CHUNKS)
    } else {
        kernels::softmax_of_few_rows(&x, &mut y, parts_of_a_row(x.device(), x.shape(), MOST_PARTS))
    }
}
