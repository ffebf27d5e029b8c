//! TMA stores, and the parts of them that the hardware cannot clip.
//!
//! A store writes whole chunks of 16 bytes, even where a row ends inside one. So its tensor map ends with the last
//! whole chunk, and the thread that issues the store copies the tail of each row itself. For rows of 10 `s32`:
//!
//! ```text
//! tma_store(map, tile, start, 0);        // the map has 8 columns
//! if (start <= 8 && 8 < start + WIDTH) { copy columns 8 and 9 of each row; proxy fences }
//! ```
//!
//! The hardware also refuses a store that starts before its tensor. The thread then copies all that exists of it.

use super::Direction;
use crate::analysis::descriptors::{TmaViews, clipped_extent};
use crate::base::sym::{Origin, Sym};
use crate::codegen::cuda::lower::Lowerer;
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::unravel;
use crate::ir::{BinaryOp, Expr, Unroll, View};
use crate::target::tma::CHUNK_BYTES;

/// The thread has this many of its reads in flight.
const UNROLLED_ROWS: u32 = 4;

/// Some neighbouring columns of a tile.
struct Columns {
    first: Sym,
    count: Sym,
}

impl Lowerer<'_> {
    pub(in crate::codegen::cuda::lower) fn tma_store(&mut self, views: TmaViews<'_>) {
        let mut tests = Vec::new();
        for axis in views.global.all_axes() {
            if !self.tables.ranges.proves_nonnegative(&axis.start) {
                tests.push(self.index(&axis.start).binary(BinaryOp::GreaterEqual, CExpr::literal(0)));
            }
        }
        match CExpr::chain(BinaryOp::And, tests) {
            None => self.store_boxes_and_tail(views),
            Some(starts_inside) => {
                let all = Columns { first: 0.into(), count: self.tiling(views.shared).width().into() };
                let by_tma = self.scoped(|this| this.store_boxes_and_tail(views));
                let by_thread = self.scoped(|this| this.store_columns(views, &all));
                self.lines.push(CStmt::If(starts_inside, by_tma, by_thread));
            }
        }
        self.call("tma_store_commit", []);
    }

    fn store_boxes_and_tail(&mut self, views: TmaViews<'_>) {
        self.tma_boxes("tma_store", views, Direction::Store);
        let global = views.global;
        if !self.may_have_tail(global) {
            return;
        }
        let last = &global.axes[global.axes.len() - 1];
        let end = clipped_extent(last, &self.tables.ranges);
        let tail = Columns {
            first: self.in_whole_chunks(&end, global) - &last.start,
            count: self.tables.ranges.rem(&end, &self.chunk_length(global).into()),
        };
        let conditions = [
            Expr::test(tail.count.clone(), BinaryOp::Greater, Sym::default()),
            Expr::test(tail.first.clone(), BinaryOp::GreaterEqual, Sym::default()),
            Expr::test(tail.first.clone(), BinaryOp::Less, Sym::from(self.tiling(views.shared).width())),
        ];
        let test = CExpr::chain(BinaryOp::And, conditions.iter().map(|condition| self.expr(condition)));
        self.when(test, |this| this.store_columns(views, &tail));
    }

    /// Whether a store to `global` may be clipped inside a chunk.
    pub(super) fn may_have_tail(&self, global: &View) -> bool {
        let ranges = &self.tables.ranges;
        let (last, rows) = global.axes.split_last().expect("a view has an axis");
        // The runtime refuses a tensor map whose strides are not whole chunks.
        let is_a_stride = |end: &Sym| -> bool {
            rows.iter().chain(&global.squeezed).any(|axis| ranges.expand(&axis.stride) == ranges.expand(end))
        };
        let is_whole = |end: &Sym| -> bool {
            ranges.proves_multiple(end, self.chunk_length(global)) || is_a_stride(end)
        };
        !self.inputs.options.omits_store_tails
            && last.may_exceed(ranges).iter().any(|risk| risk.may_end_after && !is_whole(&risk.bound[1]))
    }

    fn chunk_length(&self, view: &View) -> u32 {
        CHUNK_BYTES / self.element_bytes(view)
    }

    /// How many of the first `length` elements of a row of `global` are in whole chunks.
    pub(super) fn in_whole_chunks(&self, length: &Sym, global: &View) -> Sym {
        let chunk = self.chunk_length(global);
        self.tables.ranges.div(length, &chunk.into()) * chunk
    }

    /// Has this thread copy those elements of the columns that exist in global memory.
    fn store_columns(&mut self, TmaViews { global, shared }: TmaViews<'_>, columns: &Columns) {
        let shape = self.tiling(shared).shape;
        let (&width, outer) = shape.split_last().expect("a view has an axis");
        let step = self.tables.ranges.counter("step", Origin::Loop, &columns.count);
        self.for_loop(step, Some(&columns.count), Unroll::By(1), |this| {
            let column = this.define_counter("column", &(&columns.first + step), &width.into());
            let rows = Sym::from(outer.iter().product::<u32>());
            let row = this.tables.ranges.counter("row", Origin::Loop, &rows);
            this.for_loop(row, Some(&rows), Unroll::By(UNROLLED_ROWS), |this| {
                let mut at = unravel(row.into(), outer, &this.tables.ranges);
                at.push(column);
                let from = shared.element(&at, &this.tables.ranges);
                let to = global.element(&at, &this.tables.ranges);
                let value = this.loaded_element(&from);
                this.store_if_exists(&to, value);
            });
        });
        // The barriers around the store count on its accesses being those of the async proxy.
        self.call("fence_shared", []);
        self.call("fence_global", []);
    }
}
