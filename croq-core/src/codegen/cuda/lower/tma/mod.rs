//! TMA: the tensor map of a copy, and the instructions that cover its tile.

mod store;

use super::Lowerer;
use crate::analysis::descriptors::{TmaTiling, TmaViews, check_tma, clipped_extent};
use crate::base::sym::{Origin, Sym};
use crate::codegen::cuda::tree::{CExpr, KernelParam, Section};
use crate::codegen::plan::{Arg, Formula, TensorMap};
use crate::ir::{Axis, BinaryOp, Eviction, ExecInfo, MBarrierRef, Multicast, View};

/// Which way a copy goes.
enum Direction {
    /// To shared memory. The arguments are a pointer to the mbarrier that counts its bytes, and for a multicast the mask of its blocks.
    Load(Vec<CExpr>),
    Store,
}

impl Lowerer<'_> {
    fn tiling(&self, shared: &View) -> TmaTiling {
        TmaTiling::of(shared, self.layout, self.tables).expect("`check_descriptors` has accepted the tile")
    }

    pub(super) fn tma_load(
        &mut self,
        views: TmaViews<'_>,
        mbarrier: &MBarrierRef,
        eviction: Option<Eviction>,
        multicast: Option<Multicast>,
        exec: &ExecInfo,
    ) {
        let shape = self.tiling(views.shared).shape;
        let pointer = self.mbarrier_pointer(mbarrier);
        let bytes = shape.iter().product::<u32>() * self.element_bytes(views.shared);
        self.call("expect_bytes", [pointer.clone(), CExpr::literal(bytes)]);
        let policy = match eviction {
            Some(Eviction::First) => "<croq::EVICT_FIRST>",
            Some(Eviction::Last) => "<croq::EVICT_LAST>",
            None => "",
        };
        let Some(((rank, _), sets)) = self.launch.cluster.zip(multicast.filter(|sets| sets.blocks > 1))
        else {
            return self.tma_boxes(&format!("tma_load{policy}"), views, Direction::Load(vec![pointer]));
        };
        let first = sets.first(rank, &self.tables.ranges);
        let mut mask = CExpr::literal(sets.mask());
        if !first.is(0) {
            mask = mask.binary(BinaryOp::ShiftLeft, self.index(&first));
        }
        let load = Direction::Load(vec![pointer, mask]);
        let function = format!("tma_multicast{policy}");
        if exec.is_common_to_cluster
            && let Some([global, shared]) = self.share_of_multicast(views, mbarrier, sets, shape[0])
        {
            return self.tma_boxes(&function, TmaViews { global: &global, shared: &shared }, load);
        }
        let place = sets.place(rank, &self.tables.ranges);
        let is_first_block = self.index(&place).binary(BinaryOp::Equal, CExpr::literal(0));
        self.when(Some(is_first_block), |this| this.tma_boxes(&function, views, load));
    }

    /// This block's part of a multicast of `rows`, in global and in shared memory. The blocks of a set share the work only if
    /// they all name the same tile, and it splits evenly into parts that TMA can copy.
    fn share_of_multicast(
        &mut self,
        views: TmaViews<'_>,
        mbarrier: &MBarrierRef,
        sets: Multicast,
        rows: u32,
    ) -> Option<[View; 2]> {
        let cluster @ (rank, _) = self.launch.cluster?;
        let ranges = &self.tables.ranges;
        let is_agreed = |sym: Sym| -> bool {
            !sym.mentions(&mut |var| *ranges.origin(var) == Origin::Opaque) && sets.agrees_on(&sym, cluster)
        };
        let syms = views.global.syms().chain(views.shared.syms()).chain([&mbarrier.slot]);
        if !rows.is_multiple_of(sets.blocks) || !syms.map(|sym| ranges.expand(sym)).all(is_agreed) {
            return None;
        }
        let [global, shared] = [views.global, views.shared].map(|view| {
            let mut offsets = vec![Sym::default(); view.axes.len()];
            let mut extents = view.shape();
            offsets[0] = sets.place(rank, ranges) * (rows / sets.blocks);
            extents[0] = (rows / sets.blocks).into();
            view.window(&offsets, &extents, ranges)
        });
        check_tma(TmaViews { global: &global, shared: &shared }, self.layout, self.tables).ok()?;
        Some([global, shared])
    }

    /// Calls `function` for each box of the tile.
    fn tma_boxes(&mut self, function: &str, TmaViews { global, shared }: TmaViews<'_>, direction: Direction) {
        self.require(Section::MBarriers);
        self.require(Section::Tma);
        let tiling = self.tiling(shared);
        let map = self.tensor_map(TmaViews { global, shared }, &tiling.box_shape, &direction);
        self.repeat("piece", tiling.box_count(), |this, number| {
            let corner = tiling.corner(number, &this.tables.ranges);
            let mut args = vec![map, this.tile_pointer(&shared.element(&corner, &this.tables.ranges))];
            if let Direction::Load(more) = direction {
                args.extend(more);
            }
            // TMA takes the innermost coordinate first, and the squeezed axes as the outermost.
            for (axis, offset) in global.axes.iter().zip(corner).rev() {
                args.push(this.index(&(&axis.start + offset)));
            }
            for axis in &global.squeezed {
                args.push(this.index(&axis.start));
            }
            this.call(function, args);
        });
    }

    /// The kernel parameter that holds the map, which the host encodes.
    fn tensor_map(&mut self, views: TmaViews<'_>, box_shape: &[u32], direction: &Direction) -> CExpr {
        let TmaViews { global, shared } = views;
        let is_store = matches!(direction, Direction::Store);
        let ranges = &self.tables.ranges;
        let numbering = self.inputs.numbering;
        let axes: Vec<&Axis> = global.squeezed.iter().rev().chain(&global.axes).collect();
        let mut extents: Vec<Sym> = axes.iter().map(|axis| clipped_extent(axis, ranges)).collect();
        if is_store && self.may_have_tail(global) {
            extents[axes.len() - 1] = self.in_whole_chunks(&extents[axes.len() - 1], global);
        }
        let formula = |sym: &Sym| -> Formula { numbering.formula(sym, ranges) };
        let map = Arg::TensorMap(TensorMap {
            tensor: numbering.tensor(global.buffer),
            extents: extents.iter().map(formula).collect(),
            strides: axes.iter().map(|axis| formula(&axis.stride)).collect(),
            tile: global.squeezed.iter().map(|_| 1).chain(box_shape.iter().copied()).collect(),
            swizzle: self.swizzle(shared),
            is_store,
            is_optional: self.tables.buffers[shared.buffer].is_staging,
        });
        if let Some((_, param)) = self.params.iter().find(|(arg, _)| *arg == map) {
            return CExpr::Name(param.name.clone());
        }
        let ty = "const __grid_constant__ croq::TensorMap".to_string();
        let name = self.names.fresh(&format!("{}_map", self.tables.buffers[global.buffer].name));
        self.params.push((map, KernelParam { ty, name: name.clone() }));
        CExpr::Name(name)
    }
}
