//! `mma.sync` and WGMMA.
//!
//! Both keep an accumulator as 16x8 pieces, one warp each: a lane has two neighbouring columns of
//! row `lane / 4`, then the same of the row 8 below. A WGMMA's 64 rows are four warps' pieces.

use super::fragments::oriented;
use super::{Entity, Lowerer};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Sym, Var};
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Instruction, Section};
use crate::ir::{
    Accumulator, BinaryOp, Expr, Fragment, Id, Level, MmaTile, RegisterOperand, Sharing, Space, View,
};
use crate::target::Feature;

impl Lowerer<'_> {
    pub(super) fn accumulator(&self, id: Id<Accumulator>) -> (Type, MmaTile) {
        let accumulator = &self.tables.accumulators[id];
        accumulator.element.zip(accumulator.tile).expect("the checker gave it a type and a shape")
    }

    pub(super) fn declare_accumulator(&mut self, id: Id<Accumulator>) {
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

    /// Those of an array, or else its own.
    pub(super) fn every_tile(&self, id: Id<Accumulator>) -> Vec<CExpr> {
        let name = self.name(Entity::Accumulator(id));
        match self.tables.accumulators[id].slots {
            0 => vec![name],
            slots => (0..slots).map(|slot| name.clone().at(CExpr::literal(slot))).collect(),
        }
    }

    pub(super) fn mma_fill(&mut self, id: Id<Accumulator>, value: &Expr) {
        let element = self.accumulator(id).0;
        // `fill` rounds an `f32` itself.
        let is_rounded_there =
            element.is_narrow_float() && (value.ty == Type::F32 || value.integer() == Some(0));
        let value = self.expr(&value.clone().to(if is_rounded_there { Type::F32 } else { element }));
        let tile = self.tile(id);
        self.lines.push(CStmt::Do(CExpr::Method(tile.into(), "fill", vec![value])));
    }

    pub(super) fn share_row(&mut self, id: Id<Accumulator>, register: &Sym, sharing: &Sharing) {
        let function = match sharing {
            Sharing::Split => "split_row",
            Sharing::Sum => "combine_row<croq::Sum>",
            Sharing::Max => "combine_row<croq::Max>",
            Sharing::Min => "combine_row<croq::Min>",
            Sharing::From(_) => "broadcast_row",
        };
        for vector in self.every_tile(id) {
            let mut args = vec![vector, self.index(register)];
            if let Sharing::From(lane) = sharing {
                args.push(self.index(lane));
            }
            self.call(function, args);
        }
    }

    /// Whether `var` subscripts an array of accumulators.
    pub(super) fn picks_tiles(&self, var: Var) -> bool {
        let mut slots = self.tables.accumulators.iter().filter_map(|(_, each)| each.part_of.as_ref());
        slots.any(|(_, slot)| self.tables.ranges.expand(slot).mentions(&mut |own| own == var))
    }

    /// The first row of this thread's warp in each band of a tile that `warps` share.
    pub(super) fn warp_row(&self, warps: u32) -> Sym {
        self.tables.ranges.rem(&self.warp, &warps.into()) * 16
    }

    /// The registers of an accumulator from its element `first`.
    pub(super) fn registers(&mut self, id: Id<Accumulator>, first: &Sym) -> CExpr {
        CExpr::Method(self.tile(id).into(), "from", vec![self.index(first)])
    }

    /// Whether `ldmatrix` and `stmatrix` can reach `view`: they move aligned rows of 16 bytes.
    pub(super) fn has_matrices(&self, view: &View) -> bool {
        let ranges = &self.tables.ranges;
        self.space(view) == Space::Shared
            && view.is_inside(ranges)
            && view.has_aligned_rows(16 / self.element_bytes(view), ranges)
    }

    fn instruction(&mut self, instruction: Instruction, args: impl Into<Vec<CExpr>>) {
        self.output.unit.needs.instructions.insert(instruction);
        self.call(instruction.name(), args);
    }

    pub(super) fn mma_sync(
        &mut self,
        id: Id<Accumulator>,
        [a, b]: [Id<Fragment>; 2],
        positions: Option<Id<Fragment>>,
    ) -> Result<()> {
        let ((sum, tile), steps) = (self.accumulator(id), self.blocks(a)[1] / 2);
        let instruction = Instruction {
            holder: Level::Warp,
            columns: 8,
            sum,
            operand: self.tables.fragments[a].element,
            transposed: [false; 2],
            is_a_held: false,
            is_sparse: positions.is_some(),
        };
        let b_blocks = 2 << u32::from(instruction.is_sparse);
        self.repeat("k", steps, |this, k| {
            this.repeat("m", tile.bands(), |this, m| {
                this.repeat("n", tile.columns / 8, |this, n| {
                    let mut args = vec![this.registers(id, &((&m * (tile.columns / 8) + &n) * 4))];
                    // The eight rows of each operand register, and the registers along K from there.
                    for (fragment, row, block) in
                        [(a, &m * 2, &k * 2), (a, &m * 2 + 1, &k * 2), (b, n, &k * b_blocks)]
                    {
                        args.push(this.fragment_from(fragment, &row, &block));
                    }
                    args.extend(positions.map(|id| this.sparse_metadata_at(id, &m, &k)));
                    this.instruction(instruction, args);
                    Ok(())
                })
            })
        })
    }

    pub(super) fn wgmma(
        &mut self,
        id: Id<Accumulator>,
        held: Option<RegisterOperand>,
        positions: Option<Id<Fragment>>,
        operands: &[View],
        transposed: [bool; 2],
        scale_d: Option<&Sym>,
    ) -> Result<()> {
        self.require(Section::Wgmma);
        let ((sum, tile), b) = (self.accumulator(id), &operands[operands.len() - 1]);
        let operand = self.tables.buffers[b.buffer].element;
        let instruction = Instruction {
            holder: Level::Warpgroup,
            columns: tile.columns,
            sum,
            operand,
            transposed,
            is_a_held: held.is_some(),
            is_sparse: positions.is_some(),
        };
        let depth =
            self.tables.ranges.expand(&b.axes[usize::from(!transposed[1])].extent).constant().unwrap_or(0)
                as u32;
        let steps = depth / instruction.depth();
        self.repeat("k", steps, |this, k| {
            this.repeat("m", tile.bands(), |this, m| {
                let step = 32 / operand.bytes();
                let a = match held {
                    Some(RegisterOperand::Tile(held)) => this.registers(held, &((&m * steps + &k) * 8)),
                    Some(RegisterOperand::Fragment(held)) => this.fragment_from(held, &(&m * 2), &(&k * 2)),
                    None => this.descriptor(&operands[0], [&m * 64, &k * step], step, transposed[0])?,
                };
                let b = this.descriptor(
                    b,
                    [0.into(), &k * instruction.depth()],
                    instruction.depth(),
                    transposed[1],
                )?;
                let mut args = vec![this.registers(id, &(&m * (tile.columns / 2))), a, b];
                args.extend(positions.map(|id| this.sparse_metadata_at(id, &m, &k)));
                args.extend(
                    scale_d
                        .map(|turns| this.index(&(turns + &k)).binary(BinaryOp::Greater, CExpr::literal(0))),
                );
                this.instruction(instruction, args);
                Ok(())
            })
        })
    }

    /// The length of its buffer's rows, which must be those of `view` for hardware that swizzles.
    pub(super) fn row_length(&self, view: &View, engine: &str) -> Result<&Sym> {
        let (buffer, ranges) = (&self.tables.buffers[view.buffer], &self.tables.ranges);
        let (row_length, last) = (&buffer.shape[buffer.shape.len() - 1], &view.axes[view.axes.len() - 1]);
        let follows_rows = view.axes.iter().rev().nth(1).is_none_or(|rows| rows.stride == *row_length);
        if last.stride.is(1)
            && follows_rows
            && ranges.proves_at_most(&(ranges.rem(&view.offset(), row_length) + &last.extent), row_length)
        {
            return Ok(row_length);
        }
        Err(Diagnostic::new(
            view.span,
            format!("{engine} needs the rows of this tile to be rows of `{}`", buffer.name),
        )
        .help("declare the buffer with the shape that it is used in"))
    }

    /// How WGMMA finds the part of `view` that starts at `[outer, k]`, and is `depth` long along K.
    fn descriptor(&mut self, view: &View, at: [Sym; 2], depth: u32, is_transposed: bool) -> Result<CExpr> {
        self.require_inside(view, "WGMMA")?;
        let (placement, ranges) = (self.layout.buffers[&view.buffer], &self.tables.ranges);
        let [width, rows] = placement.panel;
        if placement.swizzle == 0 || rows % 8 != 0 {
            return Err(Diagnostic::new(
                view.span,
                format!(
                    "WGMMA reads swizzled tiles, and `{}` cannot be swizzled",
                    self.tables.buffers[view.buffer].name
                ),
            )
            .help("give it a multiple of 8 rows and of 32 bytes in a row, and no `.swiz<0>`"));
        }
        let column_step = if is_transposed { width } else { depth };
        if column_step > width {
            let message = format!(
                "a sparse WGMMA reads 64 bytes of a row at once, but this has a swizzle of {}",
                placement.swizzle
            );
            return Err(Diagnostic::new(view.span, message).help("use `.swiz<64>` or `.swiz<128>`"));
        }
        let row_length = self.row_length(view, "WGMMA")?;
        let (row, column) = ranges.divide(&view.offset(), row_length);
        if !ranges.proves_multiple(&row, 8) || !ranges.proves_multiple(&column, column_step) {
            return Err(Diagnostic::new(
                view.span,
                format!(
                    "WGMMA needs this tile to start on a multiple of 8 rows and of {column_step} columns"
                ),
            )
            .help("move the tile, or give it a buffer of its own"));
        }
        let corner = view.element(&oriented(at, is_transposed), ranges);
        // One instruction spans several panels only along M or N, so only when it is transposed.
        let panel_bytes = if is_transposed { rows * placement.swizzle } else { 16 };
        let chunks = ranges.div(&self.unswizzled_offset(&corner), &(16 / self.element_bytes(view)).into());
        let args = [self.name(Entity::Buffer(view.buffer)), self.index(&chunks)];
        Ok(CExpr::prelude(format_args!("descriptor<{}, {panel_bytes}>", placement.swizzle), args))
    }

    pub(super) fn mma_store(&mut self, id: Id<Accumulator>, view: &View, first_column: &Sym) -> Result<()> {
        let columns = self.tables.ranges.expand(&view.axes[1].extent).constant().unwrap_or(0) as u32;
        let skipped = self.tables.ranges.div(first_column, &2.into());
        let (tile, element) = (self.accumulator(id).1, self.tables.buffers[view.buffer].element);
        let (ranges, height, warp_row) = (&self.tables.ranges, tile.height(), self.warp_row(tile.warps));
        let value = |this: &mut Self, index: Sym| -> CExpr { this.tile(id).at(this.index(&index)) };
        // Every GPU that has WGMMA has `stmatrix`, so a launch that needs the first loses no GPU by the second.
        if self.features.contains(Feature::Wgmma)
            && columns.is_multiple_of(16)
            && matches!(element, Type::F16 | Type::Bf16)
            && self.accumulator(id).0.is_float()
            && self.has_matrices(view)
        {
            let (half, row) = ranges.divide(&self.lane, &16.into());
            return self.repeat("m", tile.bands(), |this, m| {
                this.repeat("n", columns / 16, |this, n| {
                    let corner = view
                        .element(&[&m * height + warp_row + row, &n * 16 + half * 8], &this.tables.ranges);
                    let args = [
                        this.pointer(&corner),
                        this.tile(id),
                        this.index(&(m * (tile.columns / 2) + n * 8 + skipped)),
                    ];
                    this.call("store_matrices", args);
                    Ok(())
                })
            });
        }
        let ((row, pair), has_pairs) = (ranges.divide(&self.lane, &4.into()), self.has_runs(view, 2));
        self.repeat("m", tile.bands(), |this, m| {
            this.repeat("n", columns / 8, |this, n| {
                this.repeat("lower", 2, |this, lower| {
                    let (row, column) = (&m * height + warp_row + &lower * 8 + row, &n * 8 + pair * 2);
                    let first = m * (tile.columns / 2) + n * 4 + lower * 2 + skipped;
                    let values = [0, 1].map(|offset| {
                        let sum = value(this, &first + offset);
                        // A tile of 16-bit floats gives its elements as `f32`.
                        let own = this.accumulator(id).0;
                        let read_as = if matches!(own, Type::F16 | Type::Bf16) { Type::F32 } else { own };
                        if element == read_as { sum } else { this.convert(sum, read_as, element) }
                    });
                    if has_pairs {
                        let run = this.run(view, &[row, column], 2);
                        let args: Vec<CExpr> =
                            [this.pointer(&run), this.run_room(&run)].into_iter().chain(values).collect();
                        this.call("store_pair", args);
                        return Ok(());
                    }
                    values.into_iter().zip(0..).try_for_each(|(value, offset): (CExpr, u32)| {
                        this.store_if_exists(
                            &view.element(&[row.clone(), &column + offset], &this.tables.ranges),
                            value,
                        )
                    })
                })
            })
        })
    }
}
