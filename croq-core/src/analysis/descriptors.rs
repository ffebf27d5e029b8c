//! Whether TMA and WGMMA can reach a tile of shared memory, and the boxes in which TMA covers one.
//!
//! Both engines take a descriptor instead of an address for each element. They apply a buffer's swizzle themselves
//! and cannot clip in shared memory, so what they can reach is known only once the buffers are laid out.

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Ranges, Sym};
use crate::ir::{Axis, MayExceed, SharedLayout, Tables, View, unravel};
use crate::target::tma::{CHUNK_BYTES, MAX_BOX, MAX_RANK, shared_alignment};

/// The two sides of a TMA load or store, which have the same shape.
#[derive(Clone, Copy)]
pub(crate) struct TmaViews<'a> {
    pub global: &'a View,
    pub shared: &'a View,
}

/// How TMA covers a tile. One instruction moves one box.
///
/// A `[512, 128]` tile of `f16` with a swizzle of 128 bytes, for example, takes four boxes of `[256, 64]`.
pub(crate) struct TmaTiling {
    pub shape: Vec<u32>,
    pub box_shape: Vec<u32>,
}

impl TmaTiling {
    /// Chooses the largest box that divides the tile and is contiguous in shared memory. It gives `None` unless
    /// every extent is a positive constant.
    pub fn of(shared: &View, layout: &SharedLayout, tables: &Tables) -> Option<TmaTiling> {
        let positive = |axis: &Axis| -> Option<u32> {
            u32::try_from(tables.ranges.expand(&axis.extent).constant()?).ok().filter(|&extent| extent > 0)
        };
        let shape = shared.axes.iter().map(positive).collect::<Option<Vec<u32>>>()?;
        let buffer = &tables.buffers[shared.buffer];
        let placement = layout.buffers[&shared.buffer];
        let alignment = shared_alignment(placement.swizzle);
        let mut box_shape = vec![1; shape.len()];
        let mut inner_bytes = buffer.element.bytes();
        for axis in (0..shape.len()).rev() {
            // Along a swizzled row, a box is one panel wide.
            let is_panelled = axis == shape.len() - 1 && placement.swizzle != 0;
            let suits = |&length: &u32| -> bool {
                let is_aligned = length == shape[axis] || (length * inner_bytes).is_multiple_of(alignment);
                shape[axis].is_multiple_of(length)
                    && if is_panelled { length == placement.panel[0] } else { is_aligned }
            };
            box_shape[axis] = (1..=MAX_BOX).rev().find(suits).unwrap_or(1);
            inner_bytes *= box_shape[axis];
            let covered = if is_panelled {
                buffer.shape[buffer.shape.len() - 1].clone()
            } else {
                &shared.axes[axis].stride * box_shape[axis]
            };
            if axis == 0 || shared.axes[axis - 1].stride != covered {
                break;
            }
        }
        Some(TmaTiling { shape, box_shape })
    }

    /// The elements in a row of the tile.
    pub fn width(&self) -> u32 {
        self.shape[self.shape.len() - 1]
    }

    fn boxes_per_axis(&self) -> Vec<u32> {
        self.shape.iter().zip(&self.box_shape).map(|(extent, length)| extent / length).collect()
    }

    pub fn box_count(&self) -> u32 {
        self.boxes_per_axis().iter().product()
    }

    /// The coordinates in the tile at which box number `index` starts.
    pub fn corner(&self, index: Sym, ranges: &Ranges) -> Vec<Sym> {
        let position = unravel(index, &self.boxes_per_axis(), ranges);
        position.iter().zip(&self.box_shape).map(|(index, length)| index * *length).collect()
    }
}

/// Checks that TMA can copy between the two views.
pub(crate) fn check_tma(views: TmaViews<'_>, layout: &SharedLayout, tables: &mut Tables) -> Result<()> {
    let TmaViews { global, shared } = views;
    let rank = shared.axes.len() + global.squeezed.len();
    let Some(tiling) = TmaTiling::of(shared, layout, tables).filter(|_| rank <= MAX_RANK) else {
        let shape = tables.ranges.show_shape(&shared.shape());
        let message = format!(
            "a TMA tile has up to {MAX_RANK} positive extents, known at compile time, but this is {shape}"
        );
        return Err(Diagnostic::new(shared.span, message).help("use `dma.copy`"));
    };
    let swizzle = layout.swizzle(shared.buffer);
    require_inside(shared, "TMA", tables)?;
    if swizzle != 0 {
        require_buffer_rows(shared, "TMA", tables)?;
    }
    require_tensor_map(views, &tables.ranges)?;

    let element_bytes = tables.buffers[shared.buffer].element.bytes();
    if !(tiling.box_shape[shared.axes.len() - 1] * element_bytes).is_multiple_of(CHUNK_BYTES) {
        let unit = swizzle.max(if tiling.width() > MAX_BOX { shared_alignment(0) } else { CHUNK_BYTES });
        let bytes = tiling.width() * element_bytes;
        let message = format!(
            "TMA needs the rows of this tile to be a multiple of {unit} bytes, but they have {bytes}"
        );
        return Err(Diagnostic::new(shared.span, message).help("widen the tile, or use `dma.copy`"));
    }
    require_host_bounds(global, &tables.ranges)?;

    let any_box = match tiling.box_count() {
        1 => Sym::default(),
        count => tables.ranges.counter("box", Origin::Loop, &count.into()).into(),
    };
    let corner = shared.element(&tiling.corner(any_box, &tables.ranges), &tables.ranges);
    let alignment = shared_alignment(swizzle);
    if !tables.ranges.proves_multiple(&layout.unswizzled_offset(&corner, tables), alignment / element_bytes) {
        let message = format!(
            "TMA needs each contiguous part of this tile to start on a multiple of {alignment} bytes"
        );
        return Err(Diagnostic::new(shared.span, message)
            .help("copy whole rows of the shared buffer, in multiples of 8, or use `dma.copy`"));
    }
    Ok(())
}

/// The host encodes the tensor map, so it must know the strides and the extents of the global side.
fn require_tensor_map(TmaViews { global, shared }: TmaViews<'_>, ranges: &Ranges) -> Result<()> {
    let has_dense_rows = |view: &View| -> bool { view.axes[view.axes.len() - 1].stride.is(1) };
    let is_known =
        |axis: &Axis| -> bool { ranges.is_host(&axis.stride) && ranges.is_host(&axis.bounds[0][1]) };
    let is_whole_tensor = global.base.is(0) && global.slot.is(0) && global.all_axes().all(is_known);
    if has_dense_rows(shared) && has_dense_rows(global) && is_whole_tensor {
        return Ok(());
    }
    let message =
        "TMA needs a tile of a whole tensor, reshaped or not, whose last axis is contiguous on both sides";
    Err(Diagnostic::new(global.span, message).help("take the tile after any `span_as`, or use `dma.copy`"))
}

/// A tensor map clips at 0 and at an extent that the host knows, and nowhere else.
fn require_host_bounds(global: &View, ranges: &Ranges) -> Result<()> {
    let can_clip = |risk: MayExceed<'_>| -> bool {
        let [low, high] = risk.bound;
        (!risk.may_start_before || low.is(0)) && (!risk.may_end_after || ranges.is_host(high))
    };
    if global.all_axes().flat_map(|axis| axis.may_exceed(ranges)).all(can_clip) {
        return Ok(());
    }
    let message =
        "this tile may stick out of a view whose edge the host does not know, so TMA cannot clip it";
    Err(Diagnostic::new(global.span, message).help("take the tile from the tensor itself, or use `dma.copy`"))
}

/// The extent that a tensor map has along `axis`, which is where the coordinates that exist end.
pub(crate) fn clipped_extent(axis: &Axis, ranges: &Ranges) -> Sym {
    let mut extent = axis.bounds[0][1].clone();
    for risk in axis.may_exceed(ranges) {
        let high = &risk.bound[1];
        // `check_tma` has proved that the tile stays below the bounds that the host does not know.
        if risk.may_end_after && *high != extent && ranges.is_host(high) {
            extent = ranges.min(&extent, high);
        }
    }
    extent
}

/// Checks that WGMMA can read `view` in steps of `k` elements. K is its first axis if it `is_transposed`.
pub(crate) fn check_wgmma(
    view: &View,
    k: u32,
    is_transposed: bool,
    layout: &SharedLayout,
    tables: &Tables,
) -> Result<()> {
    require_inside(view, "WGMMA", tables)?;
    let buffer = &tables.buffers[view.buffer];
    let placement = layout.buffers[&view.buffer];
    let [width, rows] = placement.panel;
    if placement.swizzle == 0 || rows % 8 != 0 {
        let message = format!("WGMMA reads swizzled tiles, and `{}` cannot be swizzled", buffer.name);
        return Err(Diagnostic::new(view.span, message)
            .help("give it a multiple of 8 rows and of 32 bytes in a row, and no `.swiz<0>`"));
    }
    let column_step = if is_transposed { width } else { k };
    if column_step > width {
        let swizzle = placement.swizzle;
        let message =
            format!("a sparse WGMMA reads 64 bytes of a row at once, but this has a swizzle of {swizzle}");
        return Err(Diagnostic::new(view.span, message).help("use `.swiz<64>` or `.swiz<128>`"));
    }
    require_buffer_rows(view, "WGMMA", tables)?;
    let ranges = &tables.ranges;
    let (row, column) = ranges.divide(&view.offset(), &buffer.shape[buffer.shape.len() - 1]);
    if !ranges.proves_multiple(&row, 8) || !ranges.proves_multiple(&column, column_step) {
        let message =
            format!("WGMMA needs this tile to start on a multiple of 8 rows and of {column_step} columns");
        return Err(Diagnostic::new(view.span, message).help("move the tile, or give it a buffer of its own"));
    }
    Ok(())
}

/// Neither engine can clip in shared memory.
fn require_inside(view: &View, engine: &str, tables: &Tables) -> Result<()> {
    if view.is_inside(&tables.ranges) {
        return Ok(());
    }
    let buffer = &tables.buffers[view.buffer];
    let shape = tables.ranges.show_shape(&buffer.shape);
    let message = format!(
        "{engine} cannot clip in shared memory, and this tile may stick out of `{}`, of shape {shape}",
        buffer.name
    );
    Err(Diagnostic::new(view.span, message)
        .help("size the buffer for whole tiles, or bound the tile's index with an `if`"))
}

/// A swizzle permutes the rows of a buffer, so each row of the view must lie in one of those.
fn require_buffer_rows(view: &View, engine: &str, tables: &Tables) -> Result<()> {
    let buffer = &tables.buffers[view.buffer];
    let ranges = &tables.ranges;
    let row_length = &buffer.shape[buffer.shape.len() - 1];
    let (last, outer) = view.axes.split_last().expect("a view has an axis");
    let follows_rows = outer.last().is_none_or(|rows| rows.stride == *row_length);
    let end = ranges.rem(&view.offset(), row_length) + &last.extent;
    if last.stride.is(1) && follows_rows && ranges.proves_at_most(&end, row_length) {
        return Ok(());
    }
    let message = format!("{engine} needs the rows of this tile to be rows of `{}`", buffer.name);
    Err(Diagnostic::new(view.span, message).help("declare the buffer with the shape that it is used in"))
}

/// Checks the rules of TMA that do not depend on the layout of shared memory.
pub(crate) fn check_tensor_side(views: TmaViews<'_>, ranges: &Ranges) -> Result<()> {
    if views.global.all_axes().count() > MAX_RANK {
        return Err(Diagnostic::new(
            views.global.span,
            format!("TMA takes a tensor of up to {MAX_RANK} axes"),
        ));
    }
    require_tensor_map(views, ranges)?;
    require_host_bounds(views.global, ranges)
}
