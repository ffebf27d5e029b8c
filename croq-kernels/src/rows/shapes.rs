//! What the functions share: views whose extents the call checks, and the tile that suits a length of row.

use croqtile::{AsView, AsViewMut, Device, Element, Result, Shape, TensorView, TensorViewMut};

pub(super) type Rank1 = (usize,);
pub(super) type Rank2 = (usize, usize);
pub(super) type Rank3 = (usize, usize, usize);
pub(super) type Rank4 = (usize, usize, usize, usize);

/// The elements that a block loads at once.
pub(super) const TILE_ELEMENTS: usize = 4096;

/// The whole of a tensor, with run-time extents.
pub(super) fn dynamic<T: Element, S: Shape>(x: &impl AsView<T, S>) -> Result<TensorView<'_, T, S::Dynamic>> {
    let view = x.as_view();
    view.narrow(0, 0, view.dims()[0])
}

pub(super) fn dynamic_mut<T: Element, S: Shape>(
    x: &mut impl AsViewMut<T, S>,
) -> Result<TensorViewMut<'_, T, S::Dynamic>> {
    let view = x.as_view_mut();
    let length = view.dims()[0];
    view.narrow_mut(0, 0, length)
}

/// The elements in 16 bytes, which is the widest access.
pub(super) fn run_of<T>() -> i32 {
    16 / size_of::<T>() as i32
}

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub rows: i32,
    pub width: i32,
}

impl Tile {
    /// A tile that covers rows of this length, unless they are longer than `widest`. Widths are powers of two, and
    /// from 2,048 on there are three more between those, so that a length that changes from call to call costs few compiles.
    pub fn covering(length: usize, widest: usize) -> Tile {
        let length = length.clamp(8, widest);
        let power = length.next_power_of_two();
        let width = if power <= 2048 { power } else { length.next_multiple_of(power / 8) };
        Tile { rows: TILE_ELEMENTS.div_ceil(width) as i32, width: width as i32 }
    }
}

/// Into how many parts to cut each row so that the device has blocks enough. It is at most `most`, and no part is empty.
pub(super) fn parts_of_a_row(device: &Device, (rows, length): Rank2, most: usize) -> i32 {
    const BLOCKS_PER_MULTIPROCESSOR: usize = 16;
    let tiles = length.div_ceil(TILE_ELEMENTS).max(1);
    let wanted = (BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors()).div_ceil(rows.max(1));
    tiles.div_ceil(tiles.div_ceil(wanted.clamp(1, most))) as i32
}
