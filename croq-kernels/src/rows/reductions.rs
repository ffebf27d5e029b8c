//! Sums, prefix sums and argmax along rows. A vector is a matrix of one row.

use croqtile::{AsView, AsViewMut, Device, Result, Shape};

use super::shapes::{Rank1, Rank2, TILE_ELEMENTS, Tile, dynamic, dynamic_mut, parts_of_a_row, run_of};
use super::{RowElement, kernels};

const MOST_PARTS: usize = 1024;
/// One block goes along a row of up to this length sooner than several could, since they must combine their results.
const LONGEST_UNSHARED: usize = 4 * TILE_ELEMENTS;
/// The `TILE` of `prefix_sum_of_few_rows`, and the children of a node in its tree.
const SCAN_TILE: usize = 8192;
const SCAN_RADIX: usize = 32;

/// The tile of a reduction, and the blocks that share each row.
fn configuration(device: &Device, shape @ (_, length): Rank2) -> (Tile, i32) {
    let parts = if length <= LONGEST_UNSHARED { 1 } else { parts_of_a_row(device, shape, MOST_PARTS) };
    (Tile::covering(length, TILE_ELEMENTS), parts)
}

/// The sum of each row. `x` is `[rows, length]`, and `sums` is `[rows]`.
pub fn sum<T, X, Sums>(x: &impl AsView<T, X>, sums: &mut impl AsViewMut<f32, Sums>) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Sums: Shape<Dynamic = Rank1>,
{
    let x = dynamic(x)?;
    let (tile, parts) = configuration(x.device(), x.shape());
    kernels::sum(&x, &mut dynamic_mut(sums)?, tile.rows, tile.width, parts)
}

/// The index of the greatest element of each row. `x` is `[rows, length]`, and `indices` is `[rows]`.
///
/// The lowest index wins among equals, and a NaN counts as `-inf`. A row has 1 to 2³⁰ elements.
pub fn argmax<T, X, Indices>(x: &impl AsView<T, X>, indices: &mut impl AsViewMut<i32, Indices>) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Indices: Shape<Dynamic = Rank1>,
{
    let x = dynamic(x)?;
    let (tile, parts) = configuration(x.device(), x.shape());
    kernels::argmax(&x, &mut dynamic_mut(indices)?, tile.rows, tile.width, parts)
}

/// The inclusive prefix sums of each row. `x` and `y` are `[rows, length]`.
///
/// The order of the additions is fixed, so each run gives the same bits.
pub fn prefix_sum<T, X, Y>(x: &impl AsView<T, X>, y: &mut impl AsViewMut<T, Y>) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Y: Shape<Dynamic = Rank2>,
{
    let x = dynamic(x)?;
    let mut y = dynamic_mut(y)?;
    let (rows, length) = x.shape();
    if length <= LONGEST_UNSHARED || rows >= 8 * x.device().multiprocessors() {
        let tile = Tile::covering(length, TILE_ELEMENTS);
        kernels::prefix_sum(&x, &mut y, tile.rows, tile.width)
    } else {
        let last_tile = (length - 1) / SCAN_TILE;
        let run = if rows == 1 { run_of::<T>() } else { 1 };
        kernels::prefix_sum_of_few_rows(&x, &mut y, last_tile.ilog(SCAN_RADIX) as i32 + 1, run)
    }
}
