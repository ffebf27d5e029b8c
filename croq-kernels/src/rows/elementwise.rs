//! The functions that combine nothing along a row.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::shapes::{Rank1, Rank2, Tile, dynamic, dynamic_mut, run_of};
use super::{RowElement, kernels};

/// Narrow tiles give even a single row several blocks.
const WIDEST: usize = 1024;

/// `y = silu(gate) * up`, where all three are `[rows, length]`.
///
/// If one multiply has computed both inputs, pass two views of its result.
pub fn swiglu<T, Gate, Up, Y>(
    gate: &impl AsView<T, Gate>,
    up: &impl AsView<T, Up>,
    y: &mut impl AsViewMut<T, Y>,
) -> Result<()>
where
    T: RowElement,
    Gate: Shape<Dynamic = Rank2>,
    Up: Shape<Dynamic = Rank2>,
    Y: Shape<Dynamic = Rank2>,
{
    let gate = dynamic(gate)?;
    let tile = Tile::covering(gate.shape().1, WIDEST);
    // There are two inputs, so half a tile of each is enough.
    kernels::swiglu(&gate, &dynamic(up)?, &mut dynamic_mut(y)?, tile.rows / 2, tile.width)
}

/// Copies row `ids[i]` of `table` to row `i` of `y`.
///
/// `table` is `[vocabulary, length]`, `ids` is `[tokens]`, and `y` is `[tokens, length]`. An id that has no row is a
/// fault, which makes reading `y` an `Err`.
pub fn embedding<T, Table, Ids, Y>(
    table: &impl AsView<T, Table>,
    ids: &impl AsView<i32, Ids>,
    y: &mut impl AsViewMut<T, Y>,
) -> Result<()>
where
    T: RowElement,
    Table: Shape<Dynamic = Rank2>,
    Ids: Shape<Dynamic = Rank1>,
    Y: Shape<Dynamic = Rank2>,
{
    let table = dynamic(table)?;
    let tile = Tile::covering(table.shape().1, 2 * WIDEST);
    kernels::embedding(&table, &dynamic(ids)?, &mut dynamic_mut(y)?, tile.width)
}

/// `y = xᵀ`. `x` is `[rows, columns]`, and `y` is `[columns, rows]`.
pub fn transpose<T, X, Y>(x: &impl AsView<T, X>, y: &mut impl AsViewMut<T, Y>) -> Result<()>
where
    T: RowElement,
    X: Shape<Dynamic = Rank2>,
    Y: Shape<Dynamic = Rank2>,
{
    kernels::transpose(&dynamic(x)?, &mut dynamic_mut(y)?, run_of::<T>())
}
