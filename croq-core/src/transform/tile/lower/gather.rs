//! Gives a gather of whole runs of neighbours one access for each run.
//!
//! ```text
//! map(j) {                          for run < 4 { let row = ..; load table[row, j :+ 8] => gathered }
//!   let row = ids            =>     map { y = gathered * 2 }
//!   y = table[row, j] * 2
//! }
//! ```

use super::{Held, Lowering};
use crate::base::sym::{Sym, Var};
use crate::ir::{Branch, Expr, ExprKind, Map, Space, Stmt, StmtKind, Tile, Variable, View};

/// The widest and the narrowest access that moves a run.
const VECTOR_BYTES: u32 = 16;
const WORD_BYTES: u32 = 4;

impl Lowering<'_> {
    /// Loads the runs that the result of `map` is sure to read, and makes it read those as tiles.
    pub(super) fn gather_runs(&mut self, map: &mut Map, over: &Held) {
        let last = over.shape.len() - 1;
        let Some(&(column, _)) = map.coordinates.iter().find(|(_, axis)| *axis == last) else { return };
        let Some((Stmt { kind: StmtKind::SetElement(_, value), .. }, before)) = map.body.split_last_mut()
        else {
            return;
        };
        let is_same_along_rows = |stmt: &Stmt| -> bool {
            matches!(stmt.kind, StmtKind::Let(..))
                && !stmt.inputs(self.tables).contains(&Variable::Index(column))
                && stmt.tile_values().iter().all(|id| self.held[id].shape[last] == 1)
        };
        if before.iter().all(is_same_along_rows) {
            let indices = Map {
                over: map.over,
                is_new: false,
                coordinates: map.coordinates.clone(),
                body: before.to_vec(),
            };
            self.replace_loads(value, &indices, over, column);
        }
    }

    fn replace_loads(&mut self, value: &mut Expr, indices: &Map, over: &Held, column: Var) {
        if let ExprKind::Load(element) = &value.kind
            && let Some(run) = self.run_from(element, over, column)
        {
            let held = self.load_runs(run, indices, over);
            let id = self.tables.tiles.alloc(Tile::new(
                "gathered",
                value.ty,
                over.shape.clone(),
                self.level,
                self.span,
            ));
            self.held.insert(id, held);
            value.kind = ExprKind::Element(id);
        }
        for operand in value.unconditional_operands_mut() {
            self.replace_loads(operand, indices, over, column);
        }
    }

    /// The run that starts at `element`, if the next column reads the next element.
    fn run_from(&self, element: &View, over: &Held, column: Var) -> Option<View> {
        let buffer = &self.tables.buffers[element.buffer];
        let row = over.shape[over.shape.len() - 1];
        let length =
            (VECTOR_BYTES / buffer.element.bytes()).min(1 << (over.layout.run() | row).trailing_zeros());
        let mut run = element.clone();
        let last = run.axes.last_mut()?;
        last.extent = length.into();
        last.start = &last.start - column;
        let is_dense = last.stride.is(1)
            && buffer.space == Space::Global
            && length > 1
            && length * buffer.element.bytes() >= WORD_BYTES;
        if !is_dense
            || run.syms().any(|sym| self.tables.ranges.expand(sym).mentions(&mut |var| var == column))
        {
            return None;
        }
        let last = run.axes.last_mut()?;
        last.start = &last.start + column;
        Some(run)
    }

    fn load_runs(&mut self, run: View, indices: &Map, over: &Held) -> Held {
        let length =
            run.axes[run.axes.len() - 1].extent.constant().expect("a run has a constant length") as u32;
        let operands = self.operands_of(indices, over);
        let gathered = self.declare(
            "gathered",
            self.tables.buffers[run.buffer].element,
            &over.shape,
            over.layout.clone(),
        );
        self.emit(StmtKind::OnTile(gathered.registers));
        self.repeat("run", over.layout.registers() / length, |this, number| {
            let first: Sym = number * length;
            let mut map = indices.clone();
            map.body.push(Stmt::new(StmtKind::LoadRun(gathered.registers, first.clone(), run), this.span));
            let then = this.body_at(&map, over, &operands, None, &first);
            match this.is_inside(over, &(0..over.shape.len()).collect::<Vec<usize>>(), &first) {
                Some(test) => this.emit(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }),
                None => this.body.extend(then),
            }
        });
        gathered
    }
}
