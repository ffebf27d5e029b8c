//! A multiply of tile values becomes one of each warp's or warpgroup's part, on operands that its instruction can read.
//!
//! An operand that they cannot read where it is goes to a *staging* buffer in shared memory, with zeros around it. The
//! pass `pipeline` then starts the copies from global memory ahead.

use std::collections::BTreeMap;

use super::{Held, Lowering};
use crate::base::sym::Sym;
use crate::ir::{
    Buffer, Expr, ExprKind, Id, Layout, Mma, MmaOperand, MmaSource, MmaSplit, MmaTile, OperandSource,
    Rearrangement, Space, Stmt, StmtKind, Tables, Tile, TileMultiply, TileOp, View, flatten,
};
use crate::target::mma::{MMA_ROW_BYTES, MmaFamily, instruction_k};
use crate::transform::tile::layouts::{operand_layout, padded_k};

/// Where the instructions read an operand.
enum Readable {
    Registers(Held),
    Memory(View),
}

/// Turns `[M or N, K]` into an operand's own order of axes.
fn oriented<T>([outer, k]: [T; 2], is_transposed: bool) -> [T; 2] {
    if is_transposed { [k, outer] } else { [outer, k] }
}

fn split_of(multiply: &TileMultiply, tables: &Tables) -> MmaSplit {
    tables.tiles[multiply.accumulator].split.expect("each multiply has been split")
}

/// The shape of A or B with the padding that all the parts together read.
fn padded_shape(multiply: &TileMultiply, side: usize, tables: &Tables) -> [u32; 2] {
    let split = split_of(multiply, tables);
    oriented(
        [split.parts[side] * split.part_shape[side], padded_k(multiply)],
        multiply.operands[side].is_transposed,
    )
}

/// A shape of two axes, or of three without the first that has an extent of 1.
fn as_matrix(shape: &[u32]) -> Vec<u32> {
    let unit = shape.iter().position(|&extent| extent == 1).filter(|_| shape.len() == 3);
    (0..shape.len()).filter(|axis| Some(*axis) != unit).map(|axis| shape[axis]).collect()
}

/// The tiles that are loaded from global memory only to be multiplied, each with its padded shape.
pub(super) fn loads_to_stage(body: &[Stmt], tables: &Tables) -> BTreeMap<Id<Tile>, [u32; 2]> {
    // What the statements so far, from the last, want of each tile. It is `None` for a tile that they need in registers.
    let mut wanted: BTreeMap<Id<Tile>, Option<[u32; 2]>> = BTreeMap::new();
    let mut to_stage = BTreeMap::new();
    for stmt in flatten(body).into_iter().rev() {
        let mut uses: Vec<(Id<Tile>, Option<[u32; 2]>)> =
            stmt.tile_values().into_iter().map(|id| (id, None)).collect();
        match stmt.tile_op() {
            Some(TileOp::Multiply(multiply)) => {
                uses = vec![(multiply.accumulator, None)];
                for (side, operand) in multiply.operands.iter().enumerate() {
                    if let OperandSource::Tile(id) = operand.source {
                        uses.push((id, Some(padded_shape(multiply, side, tables))));
                    }
                }
            }
            Some(TileOp::Rearrange { result, source, how: Rearrangement::Reshape })
                if as_matrix(&tables.tiles[*source].shape) == tables.tiles[*result].shape =>
            {
                uses = vec![(*source, wanted.get(result).copied().flatten())];
            }
            Some(TileOp::Load { result, view, fill })
                if is_zero(fill) && tables.buffers[view.buffer].space == Space::Global =>
            {
                to_stage.extend(wanted.get(result).copied().flatten().map(|shape| (*result, shape)));
            }
            _ => {}
        }
        for (id, shape) in uses {
            let known = wanted.entry(id).or_insert(shape);
            *known = shape.filter(|_| *known == shape);
        }
    }
    to_stage
}

fn is_zero(value: &Expr) -> bool {
    match &value.kind {
        ExprKind::Convert(operand) => is_zero(operand),
        ExprKind::Float(constant) => constant.to_bits() == 0,
        _ => value.integer() == Some(0),
    }
}

impl Lowering<'_> {
    pub(super) fn stage_load(&mut self, result: Id<Tile>, mut view: View) {
        if let Some(unit) = view
            .axes
            .iter()
            .position(|axis| self.tables.ranges.expand(&axis.extent).is(1))
            .filter(|_| view.axes.len() == 3)
        {
            let axis = view.axes.remove(unit);
            view.squeezed.push(axis);
        }
        let staged = self.stage_view(view, self.to_stage[&result]);
        self.staged.insert(result, staged);
    }

    fn stage_view(&mut self, view: View, padded: [u32; 2]) -> View {
        let Buffer { name, element, .. } = self.tables.buffers[view.buffer].clone();
        let destination = self.scratch(&format!("{name}_stages"), element, &padded);
        self.tables.buffers[destination.buffer].is_staging = true;
        let source = view.window(&[0.into(), 0.into()], &padded.map(Sym::from), &self.tables.ranges);
        self.emit(StmtKind::Copy { source, destination: destination.clone(), padding: None, mbarrier: None });
        destination
    }

    fn stage_tile(&mut self, held: &Held, padded: [u32; 2]) -> View {
        let element = self.element(held);
        let whole = self.scratch(&format!("{}_staged", self.name(held)), element, &padded);
        if held.shape != padded {
            self.emit(StmtKind::Fill(whole.buffer, 0..1, Expr::from(Sym::default()).to(element).narrowed()));
        }
        let shape = [held.shape[0], held.shape[1]].map(Sym::from);
        self.store(held, whole.window(&[0.into(), 0.into()], &shape, &self.tables.ranges));
        whole
    }

    /// Whether the instructions of `family` can read `view`, which must have the `padded` shape, where it is.
    fn is_readable(&self, view: &View, padded: [u32; 2], family: MmaFamily) -> bool {
        let ranges = &self.tables.ranges;
        let buffer = &self.tables.buffers[view.buffer];
        let has_shape =
            view.axes.iter().zip(padded).all(|(axis, extent)| ranges.expand(&axis.extent).is(extent.into()));
        if buffer.space != Space::Shared || !has_shape {
            return false;
        }
        let row = &buffer.shape[buffer.shape.len() - 1];
        let has_whole_rows =
            row.is(padded[1].into()) && view.axes[0].stride == *row && view.axes[1].stride.is(1);
        let can_be_swizzled = !buffer.is_exposed
            && buffer.swizzle.is_none()
            && (padded[1] * buffer.element.bytes()).is_multiple_of(MMA_ROW_BYTES)
            && buffer.elements().is_multiple_of((8 * padded[1]).into());
        family == MmaFamily::Sync
            || (has_whole_rows
                && can_be_swizzled
                && view.is_inside(ranges)
                && ranges.proves_multiple(&view.offset(), 8 * padded[1]))
    }

    /// Brings A or B to where the instructions can read it.
    fn readable(&mut self, multiply: &TileMultiply, side: usize) -> Readable {
        let split = split_of(multiply, self.tables);
        let padded = padded_shape(multiply, side, self.tables);
        let id = match &multiply.operands[side].source {
            OperandSource::Memory(view) if self.is_readable(view, padded, split.family) => {
                return Readable::Memory(view.clone());
            }
            OperandSource::Memory(view) => return Readable::Memory(self.stage_view(view.clone(), padded)),
            OperandSource::Tile(id) => *id,
        };
        if let Some(view) = self.staged.get(&id) {
            return Readable::Memory(view.clone());
        }
        let held = self.held[&id].clone();
        let Some(layout) = operand_layout(multiply, self.tables).filter(|_| side == 0) else {
            return Readable::Memory(self.stage_tile(&held, padded));
        };
        let mut operand = self.in_exact_layout(&held, &layout);
        // An accumulator changes while it is multiplied into, and has a shape of its own for the instructions.
        if self.tables.tiles[id].split.is_some() {
            operand = self.copy_of(&operand);
        }
        self.tables.accumulators[operand.registers].tile =
            Some(MmaTile { columns: multiply.k, ..split.part() });
        Readable::Registers(operand)
    }

    pub(super) fn multiply(&mut self, multiply: &TileMultiply) {
        let operands = [0, 1].map(|side| self.readable(multiply, side));
        let k = padded_k(multiply);
        let step = instruction_k(multiply.element, false);
        if split_of(multiply, self.tables).family == MmaFamily::Wgmma || k == step {
            return self.multiply_part(multiply, &operands, Sym::default(), k);
        }
        // `mma.sync` takes its operands from registers, which have room for one step along K at a time.
        self.repeat("k", k / step, |this, number| {
            this.multiply_part(multiply, &operands, number * step, step)
        });
    }

    /// Multiplies this thread's part of the product, for `k` elements from `first` along K.
    fn multiply_part(&mut self, multiply: &TileMultiply, operands: &[Readable; 2], first: Sym, k: u32) {
        let split = split_of(multiply, self.tables);
        let [a, b] = [0, 1].map(|side| {
            let is_transposed = multiply.operands[side].is_transposed;
            let shape = oriented([split.part_shape[side], k], is_transposed);
            let source = match &operands[side] {
                Readable::Registers(held) if k == multiply.k => MmaSource::Tile(held.registers),
                Readable::Registers(held) => {
                    MmaSource::Tile(self.columns_of(held, split, &first, k).registers)
                }
                Readable::Memory(view) => {
                    let ranges = &self.tables.ranges;
                    let part = self.thread.value(&split.digits()[side], &Sym::default(), ranges);
                    let corner = oriented([part * split.part_shape[side], first.clone()], is_transposed);
                    MmaSource::Memory(view.window(&corner, &shape.map(Sym::from), ranges))
                }
            };
            MmaOperand { source, shape, is_transposed, span: multiply.operands[side].span }
        });
        let accumulator = self.held[&multiply.accumulator].registers;
        self.emit(StmtKind::Mma(
            Mma { accumulator, a, b, element: multiply.element, k, sparse_metadata: None, schedule: None }
                .into(),
        ));
    }

    /// A copy of `count` columns of an A in registers, from column `first`.
    fn columns_of(&mut self, held: &Held, split: MmaSplit, first: &Sym, count: u32) -> Held {
        let tile = MmaTile { columns: count, ..split.part() };
        let part = self.declare_like(held, Layout::of_accumulator(tile.bands(), tile.warps, count));
        self.tables.accumulators[part.registers].tile = Some(tile);
        self.each_register(&part, |this, register| {
            let ranges = &this.tables.ranges;
            let (band, within) = ranges.divide(&register, &(count / 2).into());
            let source = band * (held.shape[1] / 2) + ranges.div(first, &2.into()) + within;
            this.set(&part, register, this.get(held, source));
        });
        part
    }
}
