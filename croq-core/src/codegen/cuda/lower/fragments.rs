//! Operands in registers.
//!
//! A warp has one register for each *block* of 8 rows by 16 bytes. For `mma.sync` the blocks are ordered by row of M
//! or N, then along K. For WGMMA the upper and the lower block of each 16 rows alternate, as its instruction has them.

use super::{Entity, Lowerer};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::{
    Accumulator, BinaryOp, Fragment, Id, OperandRole, RegisterOperand, Side, Stmt, StmtKind, View, flatten,
};
use crate::target::Feature;
use crate::target::mma::MMA_ROW_BYTES;

/// Turns `[M or N, K]` into a view's coordinates, or the reverse.
pub(super) fn oriented<T>([outer, k]: [T; 2], is_transposed: bool) -> [T; 2] {
    if is_transposed { [k, outer] } else { [outer, k] }
}

impl Lowerer<'_> {
    pub(super) fn role(&self, id: Id<Fragment>) -> OperandRole {
        self.tables.fragments[id].role.expect("its multiply gives it a role")
    }

    /// A warp's rows of blocks, and the blocks in a row, rounded up to whole instructions. Sparse metadata has one
    /// register for each instruction instead.
    pub(super) fn blocks(&self, id: Id<Fragment>) -> [u32; 2] {
        let fragment = &self.tables.fragments[id];
        let role = self.role(id);
        let [outer, k] = oriented(fragment.shape, role.is_transposed);
        let bands = outer.div_ceil(16 * fragment.warps);
        let row_bytes = k * fragment.element.bytes();
        match role.side {
            Side::A => [2 * bands, 2 * row_bytes.div_ceil(MMA_ROW_BYTES)],
            Side::B => [outer / 8, 2 * row_bytes.div_ceil(MMA_ROW_BYTES)],
            Side::SparseMetadata(element) => [bands, row_bytes * element.bytes() / 8],
            Side::HalfSparseMetadata => [bands, 1],
        }
    }

    fn declare_fragment(&mut self, id: Id<Fragment>) {
        let [rows, pitch] = self.blocks(id);
        let name = self.names.bind(Entity::Fragment(id), &self.tables.fragments[id].name);
        let suffix = format!("[{}]", rows * pitch);
        self.lines.push(CStmt::Define { ty: "u32".to_string(), name, suffix, value: None });
    }

    fn register_index(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        let [_, pitch] = self.blocks(id);
        if self.tables.fragments[id].warps == 1 || !self.inputs.options.target.has(Feature::Wgmma) {
            return self.index(&(row * pitch + k));
        }
        let (band, lower) = self.tables.ranges.divide(row, &2.into());
        self.index(&((band * pitch + k) * 2 + lower))
    }

    /// The register of one block.
    fn register(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        self.name(Entity::Fragment(id)).at(self.register_index(id, row, k))
    }

    /// A pointer to the register of one block.
    pub(super) fn fragment_from(&mut self, id: Id<Fragment>, row: &Sym, k: &Sym) -> CExpr {
        self.name(Entity::Fragment(id)).binary(BinaryOp::Add, self.register_index(id, row, k))
    }

    /// The register of metadata for one instruction.
    pub(super) fn sparse_metadata_at(&mut self, id: Id<Fragment>, band: &Sym, step: &Sym) -> CExpr {
        let [_, steps] = self.blocks(id);
        self.name(Entity::Fragment(id)).at(self.index(&(band * steps + step)))
    }

    /// Keeps whatever computes the registers that these WGMMAs read before their fence.
    pub(super) fn pin_fragments(&mut self, group: &[Stmt]) {
        for stmt in flatten(group) {
            let StmtKind::Wgmma { register_operand, sparse_metadata, .. } = &stmt.kind else { continue };
            if let Some(RegisterOperand::Fragment(id)) = register_operand {
                self.call("pin", [self.name(Entity::Fragment(*id))]);
            }
            if let Some(id) = sparse_metadata {
                self.call("pin", [self.name(Entity::Fragment(*id))]);
            }
        }
    }

    /// Declares the fragment, and sets each register to what `value` gives for its two coordinates.
    fn set_each(&mut self, id: Id<Fragment>, value: &dyn Fn(&mut Self, &Sym, &Sym) -> CExpr) {
        self.declare_fragment(id);
        let [rows, pitch] = self.blocks(id);
        self.repeat("row", rows, |this, row| {
            this.repeat("k", pitch, |this, k| {
                let target = match this.role(id).side {
                    Side::SparseMetadata(_) | Side::HalfSparseMetadata => {
                        this.sparse_metadata_at(id, &row, &k)
                    }
                    Side::A | Side::B => this.register(id, &row, &k),
                };
                let line = CStmt::Assign(target, value(this, &row, &k));
                this.lines.push(line);
            });
        });
    }

    /// Makes an operand of a tile. One of 16-bit elements has an operand's layout, and any other needs shuffles.
    pub(super) fn mma_take(&mut self, id: Id<Fragment>, from: Id<Accumulator>) {
        let (element, tile) = self.accumulator(from);
        self.set_each(id, &|this, row, k| {
            let (band, lower) = this.tables.ranges.divide(row, &2.into());
            let first = band * (tile.columns / 2) + lower * 2;
            if element.bytes() == 2 {
                return this.registers(from, &(first + k * 4)).at(CExpr::literal(0));
            }
            CExpr::prelude("as_operand", [this.tile(from), this.index(&first), this.index(k)])
        });
    }

    /// The first row, along M or N, of a warp's `row` of blocks.
    fn first_row(&self, id: Id<Fragment>, row: &Sym) -> Sym {
        let warps = self.tables.fragments[id].warps;
        if warps == 1 {
            return row * 8;
        }
        let (band, lower) = self.tables.ranges.divide(row, &2.into());
        band * (16 * warps) + lower * 8 + self.warp_row(warps)
    }

    /// One register, packed from the elements of `view` at these coordinates.
    fn joined(&mut self, view: &View, places: impl IntoIterator<Item = [Sym; 2]>) -> CExpr {
        let mut parts = Vec::new();
        for at in places {
            parts.push(self.element_or_zero(&view.element(&at, &self.tables.ranges)));
        }
        CExpr::prelude("join", parts)
    }

    pub(super) fn mma_load(&mut self, id: Id<Fragment>, view: &View) {
        let role = self.role(id);
        match role.side {
            Side::SparseMetadata(element) => return self.load_sparse_metadata(id, view, element),
            Side::HalfSparseMetadata => return self.load_half_sparse_metadata(id, view),
            Side::A | Side::B => {}
        }
        let fragment = &self.tables.fragments[id];
        let per_register = 4 / self.element_bytes(view);
        let [rows, pitch] = self.blocks(id);
        let covered = [rows * 8 * fragment.warps, pitch * 4 * per_register];
        let is_padded = oriented(fragment.shape, role.is_transposed) != covered;
        // `ldmatrix` can transpose 16-bit elements only.
        if is_padded || !self.has_matrices(view) || (role.is_transposed && per_register != 2) {
            self.load_elements(id, view);
        } else {
            self.load_matrices(id, view);
        }
    }

    /// Cuts `view` into pieces of the fragment's shape, and loads the one at this position along M or N and along K.
    pub(super) fn load_piece(&mut self, id: Id<Fragment>, view: &View, position: [Sym; 2]) {
        let [rows, columns] = self.tables.fragments[id].shape;
        let [down, across] = oriented(position, self.role(id).is_transposed);
        let corner = [down * rows, across * columns];
        self.mma_load(id, &view.window(&corner, &[rows.into(), columns.into()], &self.tables.ranges));
    }

    /// Has each lane load its own elements, with zeros for those that do not exist.
    fn load_elements(&mut self, id: Id<Fragment>, view: &View) {
        let is_transposed = self.role(id).is_transposed;
        let per_register = 4 / self.element_bytes(view);
        let (group, pair) = self.tables.ranges.divide(&self.lane, &4.into());
        self.set_each(id, &|this, row, k| {
            let outer = this.first_row(id, row) + &group;
            let first = (k * 4 + &pair) * per_register;
            this.joined(
                view,
                (0..per_register).map(|part| oriented([outer.clone(), &first + part], is_transposed)),
            )
        });
    }

    /// Loads with `ldmatrix`. One instruction takes two blocks along K, of two rows of blocks if it can.
    fn load_matrices(&mut self, id: Id<Fragment>, view: &View) {
        self.declare_fragment(id);
        let role = self.role(id);
        let per_register = 4 / self.element_bytes(view);
        let [rows, pitch] = self.blocks(id);
        let height: u32 = if rows % 2 == 0 { 2 } else { 1 };
        // The row and the place along K of an instruction's block, in the order that the MMA takes them.
        let place = |this: &Self, block: &Sym| -> (Sym, Sym) {
            let (major, minor) = this.tables.ranges.divide(block, &2.into());
            if role.side == Side::B || height == 1 { (major, minor) } else { (minor, major) }
        };
        // Each eight lanes give the addresses of the eight lines of one block.
        let lane = self.tables.ranges.rem(&self.lane, &(16 * height).into());
        let (lane_block, line) = self.tables.ranges.divide(&lane, &8.into());
        self.repeat("row", rows / height, |this, row| {
            this.repeat("k", pitch / 2, |this, k| {
                let row = row * height;
                let k = k * 2;
                let (lane_row, lane_k) = place(this, &lane_block);
                let at = [this.first_row(id, &row) + lane_row * 8, (&k + lane_k) * (4 * per_register)];
                let [first, second] = oriented(at, role.is_transposed);
                let mut args =
                    vec![this.pointer(&view.element(&[first + line, second], &this.tables.ranges))];
                for block in 0..2 * height {
                    let (down, along) = place(this, &block.into());
                    args.push(this.register(id, &(&row + down), &(&k + along)));
                }
                this.call(format_args!("load_matrices<{}>", role.is_transposed), args);
            });
        });
    }

    /// Loads the metadata of a sparse A of `element`, from bytes or from words.
    ///
    /// With 16-bit elements, a lane has half of an instruction's metadata for two rows, eight apart. With 8-bit ones,
    /// it has half for one of those rows.
    fn load_sparse_metadata(&mut self, id: Id<Fragment>, view: &View, element: Type) {
        let is_bytes = self.element_bytes(view) == 1;
        let (group, pair) = self.tables.ranges.divide(&self.lane, &4.into());
        let (high, odd) = self.tables.ranges.divide(&pair, &2.into());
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
            let word = this.joined(view, places);
            if view.is_inside(&this.tables.ranges) { word } else { CExpr::prelude("valid_metadata", [word]) }
        });
    }

    /// Loads 16 bits for each of a lane's two rows. The lanes that supply the second half of an instruction's metadata load
    /// the same, which places only zeros.
    fn load_half_sparse_metadata(&mut self, id: Id<Fragment>, view: &View) {
        let group = self.tables.ranges.div(&self.lane, &4.into());
        let columns: u32 = if self.element_bytes(view) == 1 { 2 } else { 1 };
        self.set_each(id, &|this, band, _| {
            let upper = this.first_row(id, &(band * 2)) + &group;
            let rows = [upper.clone(), upper + 8]
                .map(|row| this.joined(view, (0..columns).map(|column| [row.clone(), column.into()])));
            CExpr::prelude("valid_metadata", [CExpr::prelude("low_halves", rows)])
        });
    }
}
