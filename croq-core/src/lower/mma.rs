//! `mma.sync` and WGMMA.
//!
//! Both keep an accumulator as 16x8 pieces, one warp each: a lane has two neighbouring columns of
//! row `lane / 4`, then the same of the row 8 below. A WGMMA's 64 rows are four warps' pieces.
//! A fragment is one register per block of 8 rows by 16 bytes, ordered by row of M or N, then along K.

use super::{Entity, Lowerer};
use crate::code::{Code, Instruction, Line, Section};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, BinaryOp, Fragment, Id, Level, MmaTile, OperandRole, Space, View};
use crate::sym::Sym;
use crate::types::Type;

/// `[outer, k]` as a view's coordinates, or the reverse.
fn oriented<T>([outer, k]: [T; 2], is_transposed: bool) -> [T; 2] {
    if is_transposed { [k, outer] } else { [outer, k] }
}

impl Lowerer<'_> {
    pub(super) fn accumulator(&self, id: Id<Accumulator>) -> (Type, MmaTile) {
        let accumulator = &self.tables.accumulators[id];
        accumulator.element.zip(accumulator.tile).expect("the checker gave it a type and a shape")
    }

    /// Its extents along M or N and along K, and how it is used.
    fn fragment(&self, id: Id<Fragment>) -> ([u32; 2], OperandRole) {
        let fragment = &self.tables.fragments[id];
        let role = fragment.role.expect("the checker gave it a role");
        (oriented(fragment.shape, role.is_transposed), role)
    }

    pub(super) fn declare_accumulator(&mut self, id: Id<Accumulator>) {
        self.require(Section::NarrowFloats);
        self.require(Section::Mma);
        let (element, tile) = self.accumulator(id);
        let name = self.names.bind(Entity::Accumulator(id), &self.tables.accumulators[id].name);
        let ty = format!("croq::Accumulator<{element}, {}>", tile.per_thread());
        self.lines.push(Line::Define { ty, name, suffix: String::new(), value: None });
    }

    /// The registers of an accumulator from its element `first`.
    fn registers(&mut self, id: Id<Accumulator>, first: &Sym) -> Code {
        Code::Method(self.name(Entity::Accumulator(id)).into(), "from", vec![self.index(first)])
    }

    /// Whether `ldmatrix` and `stmatrix` can reach `view`: they move aligned rows of 16 bytes.
    fn has_matrices(&self, view: &View) -> bool {
        let ranges = &self.tables.ranges;
        self.space(view) == Space::Shared
            && view.is_inside(ranges)
            && view.has_aligned_rows(16 / self.element_bytes(view), ranges)
    }

    /// Declares its registers, and returns how many rows of blocks it has, and blocks in a row.
    fn declare_fragment(&mut self, id: Id<Fragment>) -> (u32, u32) {
        let [outer, depth] = self.fragment(id).0;
        let (rows, pitch) = (outer / 8, depth * self.tables.fragments[id].element.bytes() / 16);
        let name = self.names.bind(Entity::Fragment(id), &self.tables.fragments[id].name);
        self.lines.push(Line::Define {
            ty: "u32".to_string(),
            name,
            suffix: format!("[{}]", rows * pitch),
            value: None,
        });
        (rows, pitch)
    }

    pub(super) fn mma_take(&mut self, id: Id<Fragment>, from: Id<Accumulator>) -> Result<()> {
        let (rows, pitch) = self.declare_fragment(id);
        self.repeat("row", rows, |this, row| {
            this.repeat("k", pitch, |this, k| {
                let (m, lower) = this.tables.ranges.divide(&row, &2.into());
                let source = this.registers(from, &((m * pitch + &k) * 4 + lower * 2)).at(Code::literal(0));
                let line =
                    Line::Assign(this.name(Entity::Fragment(id)).at(this.index(&(row * pitch + k))), source);
                this.lines.push(line);
                Ok(())
            })
        })
    }

    pub(super) fn mma_load(&mut self, id: Id<Fragment>, view: &View) -> Result<()> {
        let ((rows, pitch), role) = (self.declare_fragment(id), self.fragment(id).1);
        let per_register = 4 / self.element_bytes(view);
        let register = |this: &mut Self, row: &Sym, k: &Sym| -> Code {
            this.name(Entity::Fragment(id)).at(this.index(&(row * pitch + k)))
        };
        // `ldmatrix` can transpose 16-bit elements only.
        if !self.has_matrices(view) || (role.is_transposed && per_register != 2) {
            let (group, pair) = self.tables.ranges.divide(&self.lane, &4.into());
            return self.repeat("row", rows, |this, row| {
                this.repeat("k", pitch, |this, k| {
                    let parts: Vec<Code> = (0..per_register)
                        .map(|part| {
                            let at = oriented(
                                [&row * 8 + &group, (&k * 4 + &pair) * per_register + part],
                                role.is_transposed,
                            );
                            this.element_or_zero(&view.element(&at, &this.tables.ranges))
                        })
                        .collect();
                    let line = Line::Assign(register(this, &row, &k), Code::prelude("join", parts));
                    this.lines.push(line);
                    Ok(())
                })
            });
        }
        // One instruction loads two rows of blocks if it can, in the order that the MMA takes them.
        let height: u32 = if rows % 2 == 0 { 2 } else { 1 };
        let place = |this: &Self, block: &Sym| -> (Sym, Sym) {
            let (major, minor) = this.tables.ranges.divide(block, &2.into());
            if role.is_b || height == 1 { (major, minor) } else { (minor, major) }
        };
        let (block, line) =
            self.tables.ranges.divide(&self.tables.ranges.rem(&self.lane, &(16 * height).into()), &8.into());
        self.repeat("row", rows / height, |this, row| {
            this.repeat("k", pitch / 2, |this, k| {
                let (row, k, (own_row, own_k)) = (row * height, k * 2, place(this, &block));
                let [first, second] =
                    oriented([(&row + own_row) * 8, (&k + own_k) * (4 * per_register)], role.is_transposed);
                let mut args =
                    vec![this.pointer(&view.element(&[first + line, second], &this.tables.ranges))];
                for block in 0..2 * height {
                    let (down, along) = place(this, &block.into());
                    args.push(register(this, &(&row + down), &(&k + along)));
                }
                this.call(format_args!("load_matrices<{}>", role.is_transposed), args);
                Ok(())
            })
        })
    }

    fn instruction(&mut self, instruction: Instruction, args: impl Into<Vec<Code>>) {
        self.output.unit.instructions.insert(instruction);
        if matches!(instruction.operand, Type::F8E4M3 | Type::F8E5M2) {
            self.narrow_target(89, false, "an MMA on 8-bit floats");
        }
        self.call(instruction.name(), args);
    }

    pub(super) fn mma_sync(&mut self, id: Id<Accumulator>, [a, b]: [Id<Fragment>; 2]) -> Result<()> {
        let ((sum, tile), ([_, depth], _)) = (self.accumulator(id), self.fragment(a));
        let instruction = Instruction {
            holder: tile.holder,
            columns: 8,
            sum,
            operand: self.tables.fragments[a].element,
            transposed: [false; 2],
            is_a_held: false,
        };
        let steps = depth / instruction.depth();
        self.repeat("k", steps, |this, k| {
            this.repeat("m", tile.rows / 16, |this, m| {
                this.repeat("n", tile.columns / 8, |this, n| {
                    let mut args = vec![this.registers(id, &((&m * (tile.columns / 8) + &n) * 4))];
                    // The eight rows of each operand register, two registers along K from there.
                    for (fragment, row) in [(a, &m * 2), (a, &m * 2 + 1), (b, n)] {
                        args.push(
                            this.name(Entity::Fragment(fragment))
                                .binary(BinaryOp::Add, this.index(&(row * (2 * steps) + &k * 2))),
                        );
                    }
                    this.instruction(instruction, args);
                    Ok(())
                })
            })
        })
    }

    pub(super) fn wgmma(
        &mut self,
        id: Id<Accumulator>,
        held: Option<Id<Accumulator>>,
        operands: &[View],
        transposed: [bool; 2],
    ) -> Result<()> {
        self.require(Section::Wgmma);
        let ((sum, tile), b) = (self.accumulator(id), &operands[operands.len() - 1]);
        let operand = self.tables.buffers[b.buffer].element;
        let instruction = Instruction {
            holder: tile.holder,
            columns: tile.columns,
            sum,
            operand,
            transposed,
            is_a_held: held.is_some(),
        };
        let depth =
            self.tables.ranges.expand(&b.axes[usize::from(!transposed[1])].extent).constant().unwrap_or(0)
                as u32;
        self.repeat("k", depth / instruction.depth(), |this, k| {
            this.repeat("m", tile.rows / 64, |this, m| {
                let along = &k * instruction.depth();
                let a = match held {
                    Some(held) => this.registers(held, &(&m * (depth / 2) + &k * 8)),
                    None => this.descriptor(&operands[0], [&m * 64, along.clone()], transposed[0])?,
                };
                let args = [
                    this.registers(id, &(m * (tile.columns / 2))),
                    a,
                    this.descriptor(b, [0.into(), along], transposed[1])?,
                ];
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

    /// How WGMMA finds the part of `view` that starts at `[outer, k]`.
    fn descriptor(&mut self, view: &View, at: [Sym; 2], is_transposed: bool) -> Result<Code> {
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
        let column_step = if is_transposed { width } else { 32 / self.element_bytes(view) };
        let row_length = self.row_length(view, "WGMMA")?;
        let (row, column) = ranges.divide(&view.offset(), row_length);
        if !ranges.proves_multiple(&row, 8) || !ranges.proves_multiple(&column, column_step) {
            return Err(Diagnostic::new(
                view.span,
                format!(
                    "WGMMA needs this tile to start on a multiple of 8 rows and of {column_step} columns"
                ),
            ));
        }
        let corner = view.element(&oriented(at, is_transposed), ranges);
        // One instruction spans several panels only along M or N, so only when it is transposed.
        let panel_bytes = if is_transposed { rows * placement.swizzle } else { 16 };
        let chunks = ranges.div(&self.unswizzled_offset(&corner), &(16 / self.element_bytes(view)).into());
        let args = [self.name(Entity::Buffer(view.buffer)), self.index(&chunks)];
        Ok(Code::prelude(format_args!("descriptor<{}, {panel_bytes}>", placement.swizzle), args))
    }

    pub(super) fn mma_store(&mut self, id: Id<Accumulator>, view: &View) -> Result<()> {
        let (tile, element) = (self.accumulator(id).1, self.tables.buffers[view.buffer].element);
        let (ranges, height) = (&self.tables.ranges, tile.holder.threads() / 2);
        let warp_row = ranges.rem(&self.warp, &(height / 16).into()) * 16;
        let value = |this: &mut Self, index: Sym| -> Code {
            this.name(Entity::Accumulator(id)).at(this.index(&index))
        };
        // `stmatrix` came with WGMMA.
        if tile.holder == Level::Warpgroup
            && tile.columns % 16 == 0
            && matches!(element, Type::F16 | Type::Bf16)
            && self.accumulator(id).0.is_float()
            && self.has_matrices(view)
        {
            let (half, row) = ranges.divide(&self.lane, &16.into());
            return self.repeat("m", tile.rows / height, |this, m| {
                this.repeat("n", tile.columns / 16, |this, n| {
                    let corner = view
                        .element(&[&m * height + warp_row + row, &n * 16 + half * 8], &this.tables.ranges);
                    let args = [
                        this.pointer(&corner),
                        this.name(Entity::Accumulator(id)),
                        this.index(&(m * (tile.columns / 2) + n * 8)),
                    ];
                    this.call("store_matrices", args);
                    Ok(())
                })
            });
        }
        let ((row, pair), has_pairs) = (ranges.divide(&self.lane, &4.into()), self.has_runs(view, 2));
        self.repeat("m", tile.rows / height, |this, m| {
            this.repeat("n", tile.columns / 8, |this, n| {
                this.repeat("lower", 2, |this, lower| {
                    let (row, column) = (&m * height + warp_row + &lower * 8 + row, &n * 8 + pair * 2);
                    let first = m * (tile.columns / 2) + n * 4 + lower * 2;
                    let values = [0, 1].map(|offset| {
                        let sum = value(this, &first + offset);
                        let read_as = if this.accumulator(id).0.is_float() { Type::F32 } else { Type::S32 };
                        if element == read_as { sum } else { this.convert(sum, read_as, element) }
                    });
                    if has_pairs {
                        let run = this.run(view, &[row, column], 2);
                        let args: Vec<Code> =
                            [this.pointer(&run), this.run_room(&run)].into_iter().chain(values).collect();
                        this.call("store_pair", args);
                        return Ok(());
                    }
                    values.into_iter().zip(0..).try_for_each(|(value, offset): (Code, u32)| {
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
