//! Operands in registers.
//!
//! A warp has one register for each block of 8 rows by 16 bytes. For `mma.sync` they are ordered by row
//! of M or N, then along K. For WGMMA the two blocks of each 16 rows take turns, as its instruction has them.

use super::{Entity, Lowerer};
use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::{
    Accumulator, BinaryOp, Fragment, Id, OperandRole, RegisterOperand, Side, Stmt, StmtKind, View, flatten,
};

/// `[outer, k]` as a view's coordinates, or the reverse.
pub(super) fn oriented<T>([outer, k]: [T; 2], is_transposed: bool) -> [T; 2] {
    if is_transposed { [k, outer] } else { [outer, k] }
}

impl Lowerer<'_> {
    fn role(&self, id: Id<Fragment>) -> OperandRole {
        self.tables.fragments[id].role.expect("the checker gave it a role")
    }

    /// A warp's rows of blocks, and the blocks in a row, rounded up to whole instructions.
    /// Positions have one register for each instruction instead.
    pub(super) fn blocks(&self, id: Id<Fragment>) -> [u32; 2] {
        let (fragment, role) = (&self.tables.fragments[id], self.role(id));
        let [outer, depth] = oriented(fragment.shape, role.is_transposed);
        let (bands, bytes) = (outer.div_ceil(16 * fragment.warps), depth * fragment.element.bytes());
        match role.side {
            Side::A => [2 * bands, 2 * bytes.div_ceil(32)],
            Side::B => [outer / 8, 2 * bytes.div_ceil(32)],
            Side::SparseMetadata(element) => [bands, bytes * element.bytes() / 8],
        }
    }

    fn declare_fragment(&mut self, id: Id<Fragment>) -> [u32; 2] {
        let [rows, pitch] = self.blocks(id);
        let name = self.names.bind(Entity::Fragment(id), &self.tables.fragments[id].name);
        self.lines.push(CStmt::Define {
            ty: "u32".to_string(),
            name,
            suffix: format!("[{}]", rows * pitch),
            value: None,
        });
        [rows, pitch]
    }

    fn register_index(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        let (pitch, (band, lower)) = (self.blocks(id)[1], self.tables.ranges.divide(row, &2.into()));
        let is_for_wgmma = self.tables.fragments[id].warps > 1;
        self.index(&if is_for_wgmma { (band * pitch + k) * 2 + lower } else { row * pitch + k })
    }

    fn register(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        self.name(Entity::Fragment(id)).at(self.register_index(id, row, k))
    }

    /// A pointer to the register of a block.
    pub(super) fn fragment_from(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        self.name(Entity::Fragment(id)).binary(BinaryOp::Add, self.register_index(id, row, k))
    }

    pub(super) fn sparse_metadata_at(&mut self, id: Id<Fragment>, band: &Sym, step: &Sym) -> CExpr {
        self.name(Entity::Fragment(id)).at(self.index(&(band * self.blocks(id)[1] + step)))
    }

    /// Whatever computes the registers that these WGMMAs read must stay before their fence.
    pub(super) fn pin_fragments(&mut self, group: &[Stmt]) {
        for stmt in flatten(group) {
            let StmtKind::Wgmma { register_operand, sparse_metadata, .. } = &stmt.kind else { continue };
            let register_operand =
                if let Some(RegisterOperand::Fragment(id)) = register_operand { Some(id) } else { None };
            register_operand
                .into_iter()
                .chain(sparse_metadata)
                .for_each(|id| self.call("pin", [self.name(Entity::Fragment(*id))]));
        }
    }

    /// Sets each register from its two coordinates.
    fn set_each(&mut self, id: Id<Fragment>, value: &dyn Fn(&mut Self, &Sym, &Sym) -> CExpr) -> Result<()> {
        let ([rows, pitch], side) = (self.declare_fragment(id), self.role(id).side);
        self.repeat("row", rows, |this, row| {
            this.repeat("k", pitch, |this, k| {
                let is_positions = matches!(side, Side::SparseMetadata(_));
                let target = if is_positions {
                    this.sparse_metadata_at(id, &row, &k)
                } else {
                    this.register(id, &row, &k)
                };
                let line = CStmt::Assign(target, value(this, &row, &k));
                this.lines.push(line);
                Ok(())
            })
        })
    }

    pub(super) fn mma_take(&mut self, id: Id<Fragment>, from: Id<Accumulator>) -> Result<()> {
        let (element, tile) = self.accumulator(from);
        self.set_each(id, &|this, row, k| {
            let (band, lower) = this.tables.ranges.divide(row, &2.into());
            let first = band * (tile.columns / 2) + lower * 2;
            if element.bytes() == 2 {
                return this.registers(from, &(first + k * 4)).at(CExpr::literal(0));
            }
            CExpr::prelude("as_operand", [this.tile(from), this.index(&first), this.index(k)])
        })
    }

    /// The first row, along M or N, of a warp's `row` of blocks.
    fn first_row(&self, id: Id<Fragment>, row: &Sym) -> Sym {
        let (warps, (band, lower)) =
            (self.tables.fragments[id].warps, self.tables.ranges.divide(row, &2.into()));
        if warps == 1 { row * 8 } else { band * (16 * warps) + lower * 8 + self.warp_row(warps) }
    }

    /// One register from the elements of `view` at these coordinates.
    fn joined(&mut self, view: &View, places: impl Iterator<Item = [Sym; 2]>) -> CExpr {
        let parts = places.map(|at| self.element_or_zero(&view.element(&at, &self.tables.ranges)));
        CExpr::prelude("join", parts.collect::<Vec<CExpr>>())
    }

    pub(super) fn mma_load(&mut self, id: Id<Fragment>, view: &View) -> Result<()> {
        let (role, per_register, [rows, pitch]) =
            (self.role(id), 4 / self.element_bytes(view), self.blocks(id));
        if let Side::SparseMetadata(element) = role.side {
            return self.load_positions(id, view, element);
        }
        let fragment = &self.tables.fragments[id];
        let is_padded = oriented(fragment.shape, role.is_transposed)
            != [rows * 8 * fragment.warps, pitch * 4 * per_register];
        // `ldmatrix` can transpose 16-bit elements only.
        if is_padded || !self.has_matrices(view) || (role.is_transposed && per_register != 2) {
            let (group, pair) = self.tables.ranges.divide(&self.lane, &4.into());
            return self.set_each(id, &|this, row, k| {
                let (outer, first) = (this.first_row(id, row) + &group, (k * 4 + &pair) * per_register);
                this.joined(
                    view,
                    (0..per_register)
                        .map(|part| oriented([outer.clone(), &first + part], role.is_transposed)),
                )
            });
        }
        self.declare_fragment(id);
        // One instruction loads two rows of blocks if it can, in the order that the MMA takes them.
        let height: u32 = if rows % 2 == 0 { 2 } else { 1 };
        let place = |this: &Self, block: &Sym| -> (Sym, Sym) {
            let (major, minor) = this.tables.ranges.divide(block, &2.into());
            if role.side == Side::B || height == 1 { (major, minor) } else { (minor, major) }
        };
        let (block, line) =
            self.tables.ranges.divide(&self.tables.ranges.rem(&self.lane, &(16 * height).into()), &8.into());
        self.repeat("row", rows / height, |this, row| {
            this.repeat("k", pitch / 2, |this, k| {
                let (row, k, (own_row, own_k)) = (row * height, k * 2, place(this, &block));
                let at = [this.first_row(id, &row) + own_row * 8, (&k + own_k) * (4 * per_register)];
                let [first, second] = oriented(at, role.is_transposed);
                let mut args =
                    vec![this.pointer(&view.element(&[first + line, second], &this.tables.ranges))];
                for block in 0..2 * height {
                    let (down, along) = place(this, &block.into());
                    args.push(this.register(id, &(&row + down), &(&k + along)));
                }
                this.call(format_args!("load_matrices<{}>", role.is_transposed), args);
                Ok(())
            })
        })
    }

    /// With 16-bit elements, a lane has half an instruction's positions for two rows, eight apart.
    /// With 8-bit ones, it has half for one of those rows.
    fn load_positions(&mut self, id: Id<Fragment>, view: &View, element: Type) -> Result<()> {
        let (ranges, is_bytes) = (&self.tables.ranges, self.element_bytes(view) == 1);
        let (group, pair) = ranges.divide(&self.lane, &4.into());
        let (high, odd) = ranges.divide(&pair, &2.into());
        self.set_each(id, &|this, band, step| {
            let first = this.first_row(id, &(band * 2));
            let places: Vec<[Sym; 2]> = match (element.bytes(), is_bytes) {
                (2, true) => (0..4_u32)
                    .map(|byte| [&first + &group + byte / 2 * 8, step * 4 + &odd * 2 + byte % 2])
                    .collect(),
                (2, false) => vec![[&first + &group * 2 + &odd, step.clone()]],
                (_, true) => {
                    (0..4_u32).map(|byte| [&first + &group + &odd * 8, step * 8 + &high * 4 + byte]).collect()
                }
                (_, false) => vec![[&first + &group + &odd * 8, step * 2 + &high]],
            };
            let word = this.joined(view, places.into_iter());
            if view.is_inside(&this.tables.ranges) { word } else { CExpr::prelude("valid_positions", [word]) }
        })
    }
}
