//! Chooses the swizzle of a shared buffer that the program has not given one.

use crate::base::sym::Sym;
use crate::ir::{Buffer, Id, Stmt, StmtKind, Tables, View};

/// The widest swizzle, in bytes, that suits every use of a buffer that an MMA reads or writes. Other buffers get 0.
pub(super) fn choose(id: Id<Buffer>, users: &[&Stmt], tables: &Tables) -> u32 {
    let is_mma = |stmt: &&Stmt| -> bool {
        stmt.is_warpgroup_multiply() || matches!(stmt.kind, StmtKind::MmaLoad(..) | StmtKind::MmaStore(..))
    };
    let buffer = &tables.buffers[id];
    if buffer.is_exposed || !users.iter().any(is_mma) {
        return 0;
    }
    let widest = [128, 64, 32].into_iter().find(|swizzle| suits(*swizzle, id, users, tables));
    widest.filter(|swizzle| pays(*swizzle, buffer, users)).unwrap_or(0)
}

/// Whether TMA and WGMMA can address each view that they take of the buffer, with this swizzle.
fn suits(swizzle: u32, id: Id<Buffer>, users: &[&Stmt], tables: &Tables) -> bool {
    let buffer = &tables.buffers[id];
    let ranges = &tables.ranges;
    let columns = swizzle / buffer.element.bytes();
    let (row_length, outer) = buffer.shape.split_last().expect("a buffer has an axis");
    let starts_a_panel = |view: &View| -> bool {
        let is_start = |(row, column): (Sym, Sym)| -> bool {
            ranges.proves_multiple(&column, columns) && ranges.proves_multiple(&row, 8)
        };
        // That a column is within its row may follow only from the conditions around the statement, which
        // `check_descriptors` knows.
        view.buffer != id
            || is_start(ranges.divide(&view.offset(), row_length))
            || as_written(view, row_length).is_some_and(is_start)
    };
    let can_address = |stmt: &&Stmt| -> bool {
        match &stmt.kind {
            StmtKind::TmaLoad { destination: view, .. } | StmtKind::TmaStore { source: view, .. } => {
                starts_a_panel(view)
                    && ranges.proves_multiple(&view.axes[view.axes.len() - 1].extent, columns)
            }
            StmtKind::Wgmma { operands, transposed, .. } => {
                let mut views = operands.iter().rev().zip(transposed.iter().rev());
                views.all(|(view, is_transposed)| !is_transposed || starts_a_panel(view))
            }
            _ => true,
        }
    };
    ranges.proves_multiple(&Sym::product(outer), 8)
        && ranges.proves_multiple(row_length, columns)
        && users.iter().all(can_address)
}

/// The row and the column at which `view` starts, if its last axis is that of its buffer.
fn as_written(view: &View, row_length: &Sym) -> Option<(Sym, Sym)> {
    let column = &view.axes[view.axes.len() - 1].start;
    let (row, rest) = (view.offset() - column).split(row_length);
    rest.is(0).then(|| (row, column.clone()))
}

/// A narrow swizzle would cut the rows that TMA stores into short pieces, which costs more than bank conflicts do.
fn pays(swizzle: u32, buffer: &Buffer, users: &[&Stmt]) -> bool {
    let only_stages_results = users.iter().any(|stmt| matches!(stmt.kind, StmtKind::TmaStore { .. }))
        && users.iter().all(|stmt| match &stmt.kind {
            StmtKind::TmaStore { source, .. } => source.shape() == buffer.shape,
            kind => matches!(kind, StmtKind::MmaStore(..)),
        });
    let row = buffer.shape.last().and_then(Sym::constant).unwrap_or(0);
    swizzle == 128
        || !only_stages_results
        || row > 256
        || row * i128::from(buffer.element.bytes()) == i128::from(swizzle)
}
