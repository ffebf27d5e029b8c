//! The registers of tile values: their loads and stores, and what the lanes of a warp do with them.
//!
//! A thread moves its elements in *runs* of neighbours, with one access of up to 16 bytes for each. The host tests whether
//! the runs are aligned, and only the wide build has code for those that are not. Nothing stands between the loads of a tile.

use super::copy::VECTOR_BYTES;
use super::{Entity, Lowerer};
use crate::base::sym::Sym;
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{
    Accumulator, BinaryOp, Expr, ExprKind, Id, LaneOp, Registers, Space, ThreadIndices, TileAccess, View,
};

/// The narrowest access that moves a run.
const WORD_BYTES: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Load,
    Store,
}

impl Lowerer<'_> {
    pub(super) fn declare_registers(&mut self, id: Id<Accumulator>, registers: Registers) {
        for section in
            [Section::NarrowFloats, Section::Shuffles, Section::Copies, Section::Mma, Section::Tiles]
        {
            self.require(section);
        }
        let accumulator = &self.tables.accumulators[id];
        let ty = format!(
            "croq::Registers<{}, {}>",
            accumulator.element.expect("a tile has a type"),
            registers.count
        );
        let name = self.names.bind(Entity::Accumulator(id), &accumulator.name);
        self.lines.push(CStmt::Define { ty, name, suffix: String::new(), value: None });
    }

    pub(super) fn lanes(&mut self, id: Id<Accumulator>, op: LaneOp) {
        let function = match op {
            LaneOp::Reduce { op, stride, count } => {
                format!("reduce_across_lanes<croq::{op:?}, {stride}, {count}>")
            }
            LaneOp::SumOfEarlier { stride, count } => format!("sum_of_earlier_lanes<{stride}, {count}>"),
            LaneOp::Widen => "widen_runs".to_string(),
        };
        let tile = self.tile(id);
        self.call(function, [tile]);
    }

    fn thread_indices(&self) -> ThreadIndices {
        let index = |number: usize| -> Sym { self.launch.thread_indices[number].into() };
        ThreadIndices { lane: index(0), warp: index(1), warpgroup: index(2) }
    }

    pub(super) fn access_tile(&mut self, access: &TileAccess, direction: Direction) {
        let view = &access.view;
        let bytes = self.element_bytes(view);
        let is_global = self.space(view) == Space::Global;
        let longest = (VECTOR_BYTES / bytes).min(1 << access.layout.run().trailing_zeros());
        let mut lengths =
            (1..=longest.ilog2()).rev().map(|power| 1 << power).filter(|length| length * bytes >= WORD_BYTES);
        // Only the widest runs of global memory have a quick way that needs no alignment.
        let can_realign = |length: u32| -> bool { is_global && length * bytes == VECTOR_BYTES };
        let suits = |length: &u32| -> bool {
            self.has_vectors(view, *length)
                && (can_realign(*length) || self.tests_for_whole_vectors(view, *length).is_some())
        };
        let Some(length) = lengths.find(suits) else { return self.access_elements(access, direction) };
        let otherwise = |this: &mut Self| match can_realign(length) {
            true => this.access_unaligned_runs(access, direction, length),
            false => this.access_elements(access, direction),
        };
        let Some(conditions) = self.tests_for_whole_vectors(view, length) else { return otherwise(self) };
        let mut tests = Vec::new();
        // Only an argument can start anywhere. The runtime aligns the buffers that it allocates.
        if self.inputs.numbering.arguments.contains(&view.buffer) {
            tests.push(CExpr::prelude("starts_aligned", [self.name(Entity::Buffer(view.buffer))]));
        }
        for condition in conditions {
            tests.push(self.tested_by_host(&condition));
        }
        let Some(test) = CExpr::chain(BinaryOp::And, tests) else {
            return self.access_runs(access, direction, length);
        };
        let aligned = self.scoped(|this| this.access_runs(access, direction, length));
        let unaligned = self.scoped(otherwise);
        self.lines.push(CStmt::If(test, aligned, unaligned));
    }

    /// Loads a run in one access if all of it exists and is aligned, and otherwise each element under its guard.
    pub(super) fn gather_run(&mut self, id: Id<Accumulator>, first: &Sym, run: &View) {
        let last = run.axes.len() - 1;
        let length = run.axes[last].extent.constant().expect("a run has a constant length") as u32;
        let ty = self.tables.buffers[run.buffer].element;
        let element_at = |offset: Sym| -> View {
            let mut element = run.clone();
            element.axes[last].start = &run.axes[last].start + offset;
            element.axes[last].extent = 1.into();
            element
        };
        let [head, tail] = [0, length - 1].map(|offset| element_at(offset.into()));
        let exists = self.exists(head.all_axes().chain([&tail.axes[last]]));
        let is_aligned =
            CExpr::prelude(format_args!("is_aligned<croq::Vector<{ty}, {length}>>"), [self.pointer(&head)]);
        let test =
            CExpr::chain(BinaryOp::And, exists.into_iter().chain([is_aligned])).expect("there is a test");
        let tile = self.tile(id);
        let whole = self.scoped(|this| {
            let args = [tile.clone(), this.index(first), this.pointer(&head)];
            this.call(format_args!("load_run<{length}>"), args);
        });
        let each = self.scoped(|this| {
            this.repeat("i", length, |this, offset| {
                let value = this.expr(&Expr { kind: ExprKind::Load(element_at(offset.clone()).into()), ty });
                let register = this.index(&(first + offset));
                this.lines.push(CStmt::Do(tile.method("set", vec![register, value])));
            });
        });
        self.lines.push(CStmt::If(test, whole, each));
    }

    /// The test that this thread is the first of those that hold its elements, if others hold them too.
    fn is_first_replica(&mut self, access: &TileAccess) -> Option<CExpr> {
        let threads = self.tables.accumulators[access.registers].holders().1;
        let pairs = access.layout.first_replica(threads, &self.thread_indices(), &self.tables.ranges);
        let tests: Vec<CExpr> =
            pairs.iter().map(|[a, b]| self.index(a).binary(BinaryOp::Equal, self.index(b))).collect();
        CExpr::chain(BinaryOp::And, tests)
    }

    /// Calls `lower` with the first register of each run of `length` elements, and with its place in the view.
    fn each_run(&mut self, access: &TileAccess, length: u32, lower: impl FnOnce(&mut Self, CExpr, View)) {
        self.repeat(
            if length == 1 { "r" } else { "run" },
            access.layout.registers() / length,
            |this, number| {
                let first = number * length;
                let at = access.layout.coordinates(&first, &this.thread_indices(), &this.tables.ranges);
                let run = this.vector(&access.view, &at, length);
                let first = this.index(&first);
                lower(this, first, run);
            },
        );
    }

    fn access_elements(&mut self, access: &TileAccess, direction: Direction) {
        let is_chosen = (direction == Direction::Store).then(|| self.is_first_replica(access)).flatten();
        let tile = self.tile(access.registers);
        self.when(is_chosen, |this| {
            this.each_run(access, 1, |this, register, element| match direction {
                Direction::Store => this.store_if_exists(&element, tile.at(register)),
                Direction::Load => {
                    let exists = this.exists(element.all_axes());
                    this.when(exists, |this| {
                        let value = this.loaded_element(&element);
                        this.lines.push(CStmt::Do(tile.method("set", vec![register, value])));
                    });
                }
            });
        });
    }

    /// The runs of an input whose rows end in padding, with each run of padding moved back to the last one of the tile. They
    /// then need no guards but those of their rows. A guard is a branch, past which NVRTC moves the arithmetic before it, and that
    /// keeps two tiles in registers at once.
    fn runs_without_padding(&self, access: &TileAccess, length: u32) -> Option<Vec<View>> {
        let TileAccess { view, layout, .. } = access;
        let ranges = &self.tables.ranges;
        let extents = view.axes.iter().map(|axis| ranges.expand(&axis.extent).constant());
        let mut limits: Vec<i128> = extents.collect::<Option<_>>()?;
        let last = limits.len() - 1;
        let ends_in_padding =
            limits[last] < layout.extent(last).into() && limits[last] % i128::from(length) == 0;
        // Reading an element twice must not race with a write.
        let is_input = self.space(view) == Space::Global && !self.tables.buffers[view.buffer].is_written;
        if !ends_in_padding || !is_input || !view.axes[last].may_exceed(ranges).is_empty() {
            return None;
        }
        limits[last] -= i128::from(length - 1);
        let run = |first: u32| -> View {
            let at = layout.coordinates(&first.into(), &self.thread_indices(), ranges);
            let inside = at.iter().zip(&limits).map(|(at, &limit)| ranges.min(at, &(limit - 1).into()));
            self.vector(view, &inside.collect::<Vec<Sym>>(), length)
        };
        Some((0..layout.registers()).step_by(length as usize).map(run).collect())
    }

    fn access_runs(&mut self, access: &TileAccess, direction: Direction, length: u32) {
        let function = if direction == Direction::Load { "load_run" } else { "store_run" };
        let tile = self.tile(access.registers);
        let access_if_exists = |this: &mut Self, first: CExpr, run: View| {
            let exists = this.exists(run.all_axes());
            this.when(exists, |this| {
                let args = [tile.clone(), first, this.pointer(&run)];
                this.call(format_args!("{function}<{length}>"), args);
            });
        };
        if direction == Direction::Load
            && let Some(runs) = self.runs_without_padding(access, length)
        {
            for (number, run) in (0..).zip(runs) {
                access_if_exists(self, CExpr::literal(number * length), run);
            }
            return;
        }
        let is_chosen = (direction == Direction::Store).then(|| self.is_first_replica(access)).flatten();
        self.when(is_chosen, |this| this.each_run(access, length, access_if_exists));
    }

    fn access_unaligned_runs(&mut self, access: &TileAccess, direction: Direction, length: u32) {
        let tile = self.tile(access.registers);
        if direction == Direction::Store {
            let is_chosen = self.is_first_replica(access);
            return self.each_run(access, length, |this, first, run| {
                let room = this.vector_room(&run).provided(is_chosen, CExpr::literal(0));
                let args = [tile, first, this.pointer(&run), room];
                this.call("store_unaligned_run", args);
            });
        }
        let id = access.view.buffer;
        let buffer = &self.tables.buffers[id];
        let count = View::of_buffer(id, buffer, access.view.span).reach() * buffer.slots;
        for function in ["load_unaligned_run", "load_edge_run"] {
            self.each_run(access, length, |this, first, run| {
                let args = [
                    tile.clone(),
                    first,
                    this.pointer(&run),
                    this.vector_room(&run),
                    this.name(Entity::Buffer(id)),
                    this.index(&count),
                ];
                this.call(function, args);
            });
        }
    }
}
