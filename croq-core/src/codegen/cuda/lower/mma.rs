//! Accumulators, `mma.sync` and WGMMA.
//!
//! Both families keep an accumulator as 16x8 pieces, one warp each: a lane has two neighbouring columns of row
//! `lane / 4`, then the same of the row 8 below. A WGMMA's 64 rows are four warps' pieces. A *band* is the rows that
//! the warps of a tile cover at once.

use super::fragments::oriented;
use super::{Entity, Lowerer};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Instruction, Section};
use crate::ir::{Accumulator, BinaryOp, Expr, Fragment, Id, MmaTile, RegisterOperand, Sharing, Space, View};
use crate::target::Feature;
use crate::target::mma::{MmaFamily, instruction_k};

/// The operands of a [`crate::ir::StmtKind::Wgmma`].
#[derive(Clone, Copy)]
pub(super) struct WgmmaOperands<'a> {
    /// A, if it is in registers.
    pub in_registers: Option<RegisterOperand>,
    /// The others. B is the last.
    pub in_memory: &'a [View],
    pub transposed: [bool; 2],
    pub metadata: Option<Id<Fragment>>,
}

/// Some columns of an accumulator, and the view that they are stored to.
struct TileStore<'a> {
    id: Id<Accumulator>,
    tile: MmaTile,
    view: &'a View,
    columns: u32,
    /// The elements that each thread has in one band before the first of those columns.
    skipped: Sym,
}

impl Lowerer<'_> {
    /// The type and the layout of an accumulator.
    pub(super) fn accumulator(&self, id: Id<Accumulator>) -> (Type, MmaTile) {
        let accumulator = &self.tables.accumulators[id];
        accumulator.element.zip(accumulator.tile).expect("sema gives it a type and a shape")
    }

    pub(super) fn declare_accumulator(&mut self, id: Id<Accumulator>) {
        if let Some(registers) = self.tables.accumulators[id].registers {
            return self.declare_registers(id, registers);
        }
        self.require(Section::NarrowFloats);
        self.require(Section::Mma);
        let (element, tile) = self.accumulator(id);
        let name = self.names.bind(Entity::Accumulator(id), &self.tables.accumulators[id].name);
        let ty = format!("croq::Accumulator<{element}, {}>", tile.per_thread());
        let slots = self.tables.accumulators[id].slots;
        let suffix = if slots > 0 { format!("[{slots}]") } else { String::new() };
        self.lines.push(CStmt::Define { ty, name, suffix, value: None });
    }

    /// The object that holds this thread's part of an accumulator.
    pub(super) fn tile(&mut self, id: Id<Accumulator>) -> CExpr {
        match self.tables.accumulators[id].part_of.clone() {
            Some((array, slot)) => self.name(Entity::Accumulator(array)).at(self.index(&slot)),
            None => self.name(Entity::Accumulator(id)),
        }
    }

    /// The objects of these accumulators, with one for each slot of an array.
    pub(super) fn every_tile(&self, ids: &[Id<Accumulator>]) -> Vec<CExpr> {
        let mut tiles = Vec::new();
        for &id in ids {
            let name = self.name(Entity::Accumulator(id));
            match self.tables.accumulators[id].slots {
                0 => tiles.push(name),
                slots => tiles.extend((0..slots).map(|slot| name.clone().at(CExpr::literal(slot)))),
            }
        }
        tiles
    }

    pub(super) fn mma_fill(&mut self, id: Id<Accumulator>, value: &Expr) {
        let element = self.tables.accumulators[id].element.expect("sema gives it a type");
        // `fill` rounds an `f32` itself.
        let passes_f32 = element.is_narrow_float() && (value.ty == Type::F32 || value.integer() == Some(0));
        let value = self.expr(&value.clone().to(if passes_f32 { Type::F32 } else { element }));
        let call = self.tile(id).method("fill", vec![value]);
        self.lines.push(CStmt::Do(call));
    }

    pub(super) fn share_row(&mut self, id: Id<Accumulator>, register: &Sym, sharing: &Sharing) {
        let function = match sharing {
            Sharing::Split => "split_row",
            Sharing::Sum => "combine_row<croq::Sum>",
            Sharing::Max => "combine_row<croq::Max>",
            Sharing::Min => "combine_row<croq::Min>",
            Sharing::From(_) => "broadcast_row",
        };
        for vector in self.every_tile(&[id]) {
            let mut args = vec![vector, self.index(register)];
            if let Sharing::From(lane) = sharing {
                args.push(self.index(lane));
            }
            self.call(function, args);
        }
    }

    /// The first row of this thread's warp in each band of a tile that `warps` share.
    pub(super) fn warp_row(&self, warps: u32) -> Sym {
        self.tables.ranges.rem(&self.warp, &warps.into()) * 16
    }

    /// A pointer to the registers of an accumulator, from this thread's element `first`.
    pub(super) fn registers(&mut self, id: Id<Accumulator>, first: &Sym) -> CExpr {
        self.tile(id).method("from", vec![self.index(first)])
    }

    /// Whether `ldmatrix` and `stmatrix` can reach `view`: they move aligned rows of 16 bytes.
    pub(super) fn has_matrices(&self, view: &View) -> bool {
        let ranges = &self.tables.ranges;
        self.space(view) == Space::Shared
            && view.is_inside(ranges)
            && view.has_aligned_rows(16 / self.element_bytes(view), ranges)
    }

    fn instruction(&mut self, instruction: Instruction, args: Vec<CExpr>) {
        self.output.unit.needs.instructions.insert(instruction);
        self.call(instruction.name(), args);
    }

    /// The extent of an axis of an operand or a store, which sema has made sure is a constant.
    fn fixed_extent(&self, view: &View, axis: usize) -> u32 {
        let extent = self.tables.ranges.expand(&view.axes[axis].extent);
        extent.constant().expect("a tile has a constant shape") as u32
    }

    fn sync_instruction(
        &self,
        id: Id<Accumulator>,
        a: Id<Fragment>,
        metadata: Option<Id<Fragment>>,
    ) -> Instruction {
        Instruction {
            family: MmaFamily::Sync,
            n: 8,
            accumulator: self.accumulator(id).0,
            operand: self.tables.fragments[a].element,
            transposed: [false; 2],
            has_a_in_registers: true,
            is_sparse: metadata.is_some(),
        }
    }

    pub(super) fn mma_sync(
        &mut self,
        id: Id<Accumulator>,
        [a, b]: [Id<Fragment>; 2],
        metadata: Option<Id<Fragment>>,
    ) {
        let (_, tile) = self.accumulator(id);
        let instruction = self.sync_instruction(id, a, metadata);
        let [_, a_blocks_along_k] = self.blocks(a);
        let b_blocks: u32 = if instruction.is_sparse { 4 } else { 2 };
        let is_b_short = self.blocks(b)[1] < b_blocks;
        let pieces = tile.columns / 8;
        self.repeat("k", a_blocks_along_k / 2, |this, k| {
            this.repeat("m", tile.bands(), |this, m| {
                this.repeat("n", pieces, |this, n| {
                    let b = this.fragment_from(b, &n, &(&k * b_blocks));
                    let mut args = vec![
                        this.registers(id, &((&m * pieces + &n) * 4)),
                        this.fragment_from(a, &(&m * 2), &(&k * 2)),
                        this.fragment_from(a, &(&m * 2 + 1), &(&k * 2)),
                        if is_b_short { CExpr::prelude("with_zeros", [b]) } else { b },
                    ];
                    if let Some(metadata) = metadata {
                        args.push(this.sparse_metadata_at(metadata, &m, &k));
                    }
                    this.instruction(instruction, args);
                });
            });
        });
    }

    /// For each step along K, loads that much of A. It then loads each piece of B, and multiplies it at once.
    pub(super) fn mma_in_steps(
        &mut self,
        id: Id<Accumulator>,
        [a, b]: [Id<Fragment>; 2],
        operands: &[View],
        metadata: Option<Id<Fragment>>,
    ) {
        let (_, tile) = self.accumulator(id);
        let instruction = self.sync_instruction(id, a, metadata);
        let (b_view, a_view) = operands.split_last().expect("B is in shared memory");
        let steps =
            self.fixed_extent(b_view, if self.role(b).is_transposed { 0 } else { 1 }) / instruction.k();
        let [blocks_in_piece, _] = self.blocks(b);
        self.repeat("k", steps, |this, k| {
            let mut a_block = &k * 2;
            if let [a_view] = a_view {
                this.load_piece(a, a_view, [0.into(), k.clone()]);
                a_block = 0.into();
            }
            this.repeat("piece", tile.columns / 8 / blocks_in_piece, |this, piece| {
                this.load_piece(b, b_view, [piece.clone(), k.clone()]);
                this.repeat("m", tile.bands(), |this, m| {
                    this.repeat("n", blocks_in_piece, |this, n| {
                        let first = &m * (tile.columns / 2) + (&piece * blocks_in_piece + &n) * 4;
                        let mut args = vec![
                            this.registers(id, &first),
                            this.fragment_from(a, &(&m * 2), &a_block),
                            this.fragment_from(a, &(&m * 2 + 1), &a_block),
                            this.fragment_from(b, &n, &0.into()),
                        ];
                        if let Some(metadata) = metadata {
                            args.push(this.sparse_metadata_at(metadata, &m, &k));
                        }
                        this.instruction(instruction, args);
                    });
                });
            });
        });
    }

    /// Where `scale_d` is 0, the first instruction along K replaces the sums instead of adding to them.
    pub(super) fn wgmma(&mut self, id: Id<Accumulator>, operands: WgmmaOperands<'_>, scale_d: Option<&Sym>) {
        self.require(Section::Wgmma);
        let WgmmaOperands { in_registers, in_memory, transposed, metadata } = operands;
        let (sum, tile) = self.accumulator(id);
        let b = &in_memory[in_memory.len() - 1];
        let instruction = Instruction {
            family: MmaFamily::Wgmma,
            n: tile.columns,
            accumulator: sum,
            operand: self.tables.buffers[b.buffer].element,
            transposed,
            has_a_in_registers: in_registers.is_some(),
            is_sparse: metadata.is_some(),
        };
        let steps = self.fixed_extent(b, if transposed[1] { 0 } else { 1 }) / instruction.k();
        // A sparse A is stored packed, so an instruction reads as much of it as of a dense one.
        let a_step = instruction_k(instruction.operand, false);
        self.repeat("k", steps, |this, k| {
            this.repeat("m", tile.bands(), |this, m| {
                let a = match in_registers {
                    Some(RegisterOperand::Tile(a)) => this.registers(a, &((&m * steps + &k) * 8)),
                    Some(RegisterOperand::Fragment(a)) => this.fragment_from(a, &(&m * 2), &(&k * 2)),
                    None => this.descriptor(&in_memory[0], [&m * tile.height(), &k * a_step], transposed[0]),
                };
                let b = this.descriptor(b, [0.into(), &k * instruction.k()], transposed[1]);
                let mut args = vec![this.registers(id, &(&m * (tile.columns / 2))), a, b];
                if let Some(metadata) = metadata {
                    args.push(this.sparse_metadata_at(metadata, &m, &k));
                }
                if let Some(scale_d) = scale_d {
                    args.push(this.index(&(scale_d + &k)).binary(BinaryOp::Greater, CExpr::literal(0)));
                }
                this.instruction(instruction, args);
            });
        });
    }

    /// The matrix descriptor for the part of `view` that starts at `[M or N, K]`.
    fn descriptor(&mut self, view: &View, at: [Sym; 2], is_transposed: bool) -> CExpr {
        let placement = self.layout.buffers[&view.buffer];
        let ranges = &self.tables.ranges;
        let corner = view.element(&oriented(at, is_transposed), ranges);
        // One instruction spans several panels only along M or N, so only when it is transposed.
        let [_, rows] = placement.panel;
        let panel_bytes = if is_transposed { rows * placement.swizzle } else { 16 };
        let chunks = ranges.div(&self.unswizzled_offset(&corner), &(16 / self.element_bytes(view)).into());
        let args = [self.name(Entity::Buffer(view.buffer)), self.index(&chunks)];
        CExpr::prelude(format_args!("descriptor<{}, {panel_bytes}>", placement.swizzle), args)
    }

    pub(super) fn mma_store(&mut self, id: Id<Accumulator>, view: &View, first_column: &Sym) {
        let (sum, tile) = self.accumulator(id);
        let columns = self.fixed_extent(view, 1);
        let store =
            TileStore { id, tile, view, columns, skipped: self.tables.ranges.div(first_column, &2.into()) };
        // Every GPU that has WGMMA has `stmatrix`, so a launch that needs the first loses no GPU by the second.
        let has_stmatrix = self.features.contains(Feature::Wgmma)
            && matches!(self.tables.buffers[view.buffer].element, Type::F16 | Type::Bf16)
            && sum.is_float();
        let mut transposed = view.clone();
        transposed.axes.reverse();
        let mut pieces = if has_stmatrix { columns / 16 } else { 0 };
        if pieces > 0 && self.has_matrices(view) {
            self.store_matrices(&store, pieces, false);
        } else if pieces > 0 && self.has_matrices(&transposed) {
            self.store_matrices(&store, pieces, true);
        } else {
            pieces = 0;
        }
        if pieces * 16 < columns {
            self.store_pairs(&store, pieces * 16);
        }
    }

    /// Stores with one `stmatrix` for each of the first 16x16 `pieces` of a band. Each lane gives the address of 8 elements
    /// that are neighbours in memory: part of a row, or of a column if the view `is_transposed`.
    fn store_matrices(&mut self, store: &TileStore<'_>, pieces: u32, is_transposed: bool) {
        let tile = store.tile;
        let ranges = &self.tables.ranges;
        let (half, row) = ranges.divide(&self.lane, &16.into());
        let (lower, line) = ranges.divide(&row, &8.into());
        let [row, column] = if is_transposed { [lower * 8, half * 8 + line] } else { [row, half * 8] };
        let row = self.warp_row(tile.warps) + row;
        self.repeat("m", tile.bands(), |this, m| {
            this.repeat("n", pieces, |this, n| {
                let at = [&m * tile.height() + row, &n * 16 + column];
                let corner = store.view.element(&at, &this.tables.ranges);
                let first = m * (tile.columns / 2) + n * 8 + &store.skipped;
                let args = [this.pointer(&corner), this.tile(store.id), this.index(&first)];
                this.call(format_args!("store_matrices<{is_transposed}>"), args);
            });
        });
    }

    /// Has each lane store its own pairs of neighbouring elements, in the columns from `start` on.
    fn store_pairs(&mut self, store: &TileStore<'_>, start: u32) {
        let TileStore { id, tile, view, .. } = *store;
        let (row, pair) = self.tables.ranges.divide(&self.lane, &4.into());
        let row = self.warp_row(tile.warps) + row;
        let has_pairs = self.has_vectors(view, 2);
        // A test of each address would keep them all in registers at once.
        let spares_tests = self.has_scarce_registers && self.has_matrices(view);
        let function = if spares_tests { "store_pair<true>" } else { "store_pair" };
        let element = self.tables.buffers[view.buffer].element;
        self.repeat("m", tile.bands(), |this, m| {
            this.repeat("n", (store.columns - start) / 8, |this, n| {
                let n = n + start / 8;
                this.repeat("lower", 2, |this, lower| {
                    let row = &m * tile.height() + &lower * 8 + row;
                    let column = &n * 8 + pair * 2;
                    let first = m * (tile.columns / 2) + n * 4 + lower * 2 + &store.skipped;
                    let values = [0, 1].map(|offset: u32| this.tile_element(id, &(&first + offset), element));
                    if has_pairs {
                        let vector = this.vector(view, &[row, column], 2);
                        let [left, right] = values;
                        let args = [this.pointer(&vector), this.vector_room(&vector), left, right];
                        return this.call(function, args);
                    }
                    for (offset, value) in (0_u32..).zip(values) {
                        let target = view.element(&[row.clone(), &column + offset], &this.tables.ranges);
                        this.store_if_exists(&target, value);
                    }
                });
            });
        });
    }

    /// This thread's element `index` of an accumulator, converted to `ty`.
    fn tile_element(&mut self, id: Id<Accumulator>, index: &Sym, ty: Type) -> CExpr {
        let value = self.tile(id).at(self.index(index));
        // A tile of 16-bit floats gives its elements as `f32`.
        let read_as = match self.accumulator(id) {
            (Type::F16 | Type::Bf16, _) => Type::F32,
            (other, _) => other,
        };
        if ty == read_as { value } else { self.convert(value, read_as, ty) }
    }
}
