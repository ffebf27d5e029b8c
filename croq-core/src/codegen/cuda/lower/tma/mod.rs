//! TMA: the tensor map of a copy, and the instructions that cover its tile.

mod store;

use super::Lowerer;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::codegen::cuda::tree::{CExpr, Section};
use crate::codegen::plan::{Arg, Formula, TensorMap};
use crate::ir::{Axis, BinaryOp, Eviction, MBarrierRef, View};
use crate::target::tma::{CHUNK_BYTES, MAX_BOX, MAX_RANK, shared_alignment};

impl Lowerer<'_> {
    pub(super) fn tma_load(
        &mut self,
        [global, shared]: [&View; 2],
        mbarrier: &MBarrierRef,
        eviction: Option<Eviction>,
        is_multicast: bool,
    ) -> Result<()> {
        let (shape, barrier) = (self.tma_shape(global, shared)?, self.mbarrier(mbarrier));
        let bytes = shape.iter().product::<u32>() * self.element_bytes(shared);
        self.call("expect_bytes", [barrier.clone(), CExpr::literal(bytes)]);
        let hint = eviction.map(|hint| ["croq::EVICT_FIRST", "croq::EVICT_LAST"][hint as usize]);
        let Some((rank, size)) = self.cluster.filter(|(_, size)| is_multicast && *size > 1) else {
            let function = format!("tma_load{}", hint.map(|hint| format!("<{hint}>")).unwrap_or_default());
            return self.tma_boxes(&function, [global, shared], Some(barrier));
        };
        let function =
            format!("tma_multicast<{size}{}>", hint.map(|hint| format!(", {hint}")).unwrap_or_default());
        if let Some([global, shared]) = self.own_share([global, shared], mbarrier, shape[0]) {
            return self.tma_boxes(&function, [&global, &shared], Some(barrier));
        }
        let is_first = self.index(&rank.into()).binary(BinaryOp::Equal, CExpr::literal(0));
        self.when(Some(is_first), |this| this.tma_boxes(&function, [global, shared], Some(barrier)))
    }

    /// This block's part of a multicast of `rows`, if all the blocks name the same tile and it splits evenly.
    fn own_share(&self, views: [&View; 2], mbarrier: &MBarrierRef, rows: u32) -> Option<[View; 2]> {
        let ((rank, size), ranges) = (self.cluster?, &self.tables.ranges);
        let mut may_differ = |var: Var| -> bool { var == rank || *ranges.origin(var) == Origin::Opaque };
        let mut syms = views.iter().flat_map(|view| view.syms()).chain([&mbarrier.slot]);
        if !rows.is_multiple_of(size) || syms.any(|sym| ranges.expand(sym).mentions(&mut may_differ)) {
            return None;
        }
        let [global, shared] = views.map(|view| {
            let (mut offsets, mut extents) = (vec![Sym::default(); view.axes.len()], view.shape());
            (offsets[0], extents[0]) = (Sym::from(rank) * (rows / size), (rows / size).into());
            view.window(&offsets, &extents, ranges)
        });
        let alignment = self.tma_alignment(&shared) / self.element_bytes(&shared);
        let is_aligned = ranges.proves_multiple(&self.unswizzled_offset(&shared), alignment);
        (is_aligned && self.tma_shape(&global, &shared).is_ok()).then_some([global, shared])
    }

    /// Calls `function` for each box of the tile. It is a load if it has an event to signal.
    fn tma_boxes(
        &mut self,
        function: &str,
        [global, shared]: [&View; 2],
        mbarrier: Option<CExpr>,
    ) -> Result<()> {
        self.require(Section::Events);
        self.require(Section::Tma);
        let shape = self.tma_shape(global, shared)?;
        let tile = self.tma_box(shared, &shape)?;
        let map = self.tensor_map(global, &tile, self.swizzle(shared), mbarrier.is_none())?;
        let counts: Vec<u32> = shape.iter().zip(&tile).map(|(extent, tile)| extent / tile).collect();
        self.repeat("piece", counts.iter().product(), |this, piece| {
            let boxes = this.unravel(piece, &counts);
            let at: Vec<Sym> = boxes.iter().zip(&tile).map(|(index, length)| index * *length).collect();
            let mut args = vec![map, this.tma_address(&shared.element(&at, &this.tables.ranges))?];
            args.extend(mbarrier);
            // To TMA, squeezed axes are the outermost.
            let (axes, offsets) = (global.axes.iter().rev().chain(&global.squeezed), at.into_iter().rev());
            let offsets = offsets.chain(std::iter::repeat(Sym::default()));
            args.extend(axes.zip(offsets).map(|(axis, at)| this.index(&(&axis.start + at))));
            this.call(function, args);
            Ok(())
        })
    }

    /// The coordinates of point number `flat` of a row-major grid.
    fn unravel(&self, mut flat: Sym, grid: &[u32]) -> Vec<Sym> {
        let mut point = vec![Sym::default(); grid.len()];
        for axis in (0..grid.len()).rev() {
            (flat, point[axis]) = self.tables.ranges.divide(&flat, &grid[axis].into());
        }
        point
    }

    fn tma_shape(&self, global: &View, shared: &View) -> Result<Vec<u32>> {
        let ranges = &self.tables.ranges;
        let fixed = |extent: &Sym| -> Option<u32> {
            u32::try_from(ranges.expand(extent).constant()?).ok().filter(|&extent| extent > 0)
        };
        let shape = shared.shape().iter().map(fixed).collect::<Option<Vec<u32>>>();
        let Some(shape) = shape.filter(|shape| shape.len() + global.squeezed.len() <= MAX_RANK) else {
            let message = format!(
                "a TMA tile has up to {MAX_RANK} positive extents, known at compile time, but this is {}",
                ranges.show_shape(&shared.shape())
            );
            return Err(Diagnostic::new(shared.span, message).help("use `dma.copy`"));
        };
        self.require_inside(shared, "TMA")?;
        if self.swizzle(shared) != 0 {
            self.row_length(shared, "TMA")?;
        }
        let is_dense = |view: &View| -> bool { view.axes[shape.len() - 1].stride.is(1) };
        if !is_dense(shared)
            || !is_dense(global)
            || !global.base.is(0)
            || !global.slot.is(0)
            || global
                .all_axes()
                .any(|axis| !ranges.is_host(&axis.stride) || !ranges.is_host(&axis.bounds[0][1]))
        {
            return Err(Diagnostic::new(global.span, "TMA needs a tile of a whole tensor, reshaped or not, whose last axis is contiguous on both sides")
                .help("take the tile after any `span_as`, or use `dma.copy`"));
        }
        Ok(shape)
    }

    /// For hardware that cannot clip in shared memory.
    pub(super) fn require_inside(&self, view: &View, engine: &str) -> Result<()> {
        if view.is_inside(&self.tables.ranges) {
            return Ok(());
        }
        let buffer = &self.tables.buffers[view.buffer];
        let shape = self.tables.ranges.show_shape(&buffer.shape);
        Err(Diagnostic::new(view.span, format!("{engine} cannot clip in shared memory, and this tile may stick out of `{}`, of shape {shape}", buffer.name))
            .help("size the buffer for whole tiles, or bound the tile's index with an `if`"))
    }

    /// The largest box that divides the tile and is contiguous in shared memory.
    fn tma_box(&self, shared: &View, shape: &[u32]) -> Result<Vec<u32>> {
        let (buffer, last) = (&self.tables.buffers[shared.buffer], shape.len() - 1);
        let (width, bytes) = (self.layout.buffers[&shared.buffer].panel[0], buffer.element.bytes());
        let is_swizzled = self.swizzle(shared) != 0;
        let mut tile = vec![1; shape.len()];
        let mut inner_bytes = bytes;
        for axis in (0..=last).rev() {
            let suits = |&length: &u32| -> bool {
                let is_aligned =
                    length == shape[axis] || (length * inner_bytes) % self.tma_alignment(shared) == 0;
                shape[axis].is_multiple_of(length)
                    && if axis == last && is_swizzled { length == width } else { is_aligned }
            };
            tile[axis] = (1..=MAX_BOX).rev().find(suits).unwrap_or(1);
            inner_bytes *= tile[axis];
            let covered = if axis == last && is_swizzled {
                buffer.shape[buffer.shape.len() - 1].clone()
            } else {
                &shared.axes[axis].stride * tile[axis]
            };
            if axis == 0 || shared.axes[axis - 1].stride != covered {
                break;
            }
        }
        if !(tile[last] * bytes).is_multiple_of(CHUNK_BYTES) {
            let unit = self.swizzle(shared).max(if shape[last] > MAX_BOX { 128 } else { CHUNK_BYTES });
            return Err(Diagnostic::new(
                shared.span,
                format!(
                    "TMA needs the rows of this tile to be a multiple of {unit} bytes, but they have {}",
                    shape[last] * bytes
                ),
            )
            .help("widen the tile, or use `dma.copy`"));
        }
        Ok(tile)
    }

    fn tma_alignment(&self, shared: &View) -> u32 {
        shared_alignment(self.swizzle(shared))
    }

    fn tma_address(&mut self, corner: &View) -> Result<CExpr> {
        let alignment = self.tma_alignment(corner);
        if !self
            .tables
            .ranges
            .proves_multiple(&self.unswizzled_offset(corner), alignment / self.element_bytes(corner))
        {
            return Err(Diagnostic::new(
                corner.span,
                format!(
                    "TMA needs each contiguous part of this tile to start on a multiple of {alignment} bytes"
                ),
            )
            .help("copy whole rows of the shared buffer, in multiples of 8, or use `dma.copy`"));
        }
        Ok(self.tile_pointer(corner))
    }

    /// Where the coordinates that exist along `axis` end, as the host works it out for a tensor map.
    fn clipped_extent(&self, axis: &Axis, span: Span) -> Result<Sym> {
        let ranges = &self.tables.ranges;
        let mut extent = axis.bounds[0][1].clone();
        for risk in axis.may_exceed(ranges) {
            if (risk.may_start_before && !risk.bound[0].is(0))
                || (risk.may_end_after && !ranges.is_host(&risk.bound[1]))
            {
                return Err(Diagnostic::new(span, "this tile may stick out of a view whose edge the host does not know, so TMA cannot clip it")
                    .help("take the tile from the tensor itself, or use `dma.copy`"));
            }
            if risk.may_end_after && risk.bound[1] != extent {
                extent = ranges.min(&extent, &risk.bound[1]);
            }
        }
        Ok(extent)
    }

    /// The kernel parameter that holds the map, which the host encodes.
    fn tensor_map(&mut self, global: &View, tile: &[u32], swizzle: u32, is_store: bool) -> Result<CExpr> {
        let axes: Vec<&Axis> = global.squeezed.iter().rev().chain(&global.axes).collect();
        let mut extents =
            axes.iter().map(|axis| self.clipped_extent(axis, global.span)).collect::<Result<Vec<Sym>>>()?;
        if is_store && self.may_have_tail(global) {
            extents[axes.len() - 1] = self.in_whole_chunks(&extents[axes.len() - 1], global);
        }
        let formula = |sym: &Sym| -> Formula { self.output.formula(sym, &self.tables.ranges) };
        let map = Arg::TensorMap(TensorMap {
            tensor: self.output.tensors[&global.buffer],
            extents: extents.iter().map(formula).collect(),
            strides: axes.iter().map(|axis| formula(&axis.stride)).collect(),
            tile: global.squeezed.iter().map(|_| 1).chain(tile.iter().copied()).collect(),
            swizzle,
            is_store,
        });
        if let Some((_, _, name)) = self.params.iter().find(|(arg, _, _)| *arg == map) {
            return Ok(CExpr::Name(name.clone()));
        }
        let name = self.names.fresh(&format!("{}_map", self.tables.buffers[global.buffer].name));
        self.params.push((map, "const __grid_constant__ croq::TensorMap".to_string(), name.clone()));
        Ok(CExpr::Name(name))
    }
}
