//! Copies between memory and a `local` buffer, in accesses of up to 16 bytes.
//!
//! The data passes through whole words, which keeps it packed in registers. Nothing may stand between the loads. So unless
//! each vector is proved to be aligned and never cut, one test decides for the whole copy whether it is.

use super::alignment::Multiples;
use super::copy::{MAX_UNROLLED_LOCAL_STEPS, VECTOR_BYTES};
use super::{Entity, Lowerer};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::unravel;
use crate::ir::{BinaryOp, Expr, Space, View};

/// A copy that goes through an array of vectors.
pub(super) struct VectorCopy<'a> {
    local: &'a View,
    memory: &'a View,
    /// It goes from memory to the `local` buffer.
    is_load: bool,
    /// The elements in one vector.
    length: u32,
    /// How many vectors there are along each axis.
    grid: Vec<u32>,
}

/// What is known of the vector that an access finds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Whole,
    /// It is either all in bounds or all out of them.
    WholeOrAbsent,
    /// Only part of it may be in bounds, and it may be misaligned.
    Clipped,
}

impl Lowerer<'_> {
    /// Plans the copy, if one side is a `local` buffer and an access can move more than one element.
    pub(super) fn vector_copy<'v>(&self, source: &'v View, destination: &'v View) -> Option<VectorCopy<'v>> {
        let is_load = self.space(destination) == Space::Local;
        let (local, memory) = if is_load { (destination, source) } else { (source, destination) };
        let ranges = &self.tables.ranges;
        let last = local.axes.last()?;
        if self.space(local) != Space::Local
            || !local.is_inside(ranges)
            || !last.stride.is(1)
            || self.converts_bools(source, destination)
        {
            return None;
        }
        let positive =
            |extent: &Sym| -> Option<u32> { u32::try_from(extent.constant()?).ok().filter(|&n| n > 0) };
        let mut grid = local.shape().iter().map(positive).collect::<Option<Vec<u32>>>()?;
        let count = Sym::product(&local.shape()).constant()?;
        let suits = |&length: &u32| -> bool {
            length > 1
                && ranges.proves_multiple(&last.extent, length)
                && self.has_vectors(memory, length)
                && (1..=MAX_UNROLLED_LOCAL_STEPS).contains(&(count / i128::from(length)))
        };
        let widest = VECTOR_BYTES / self.element_bytes(memory);
        let length = [widest, widest / 2, widest / 4].into_iter().find(suits)?;
        grid[local.axes.len() - 1] /= length;
        Some(VectorCopy { local, memory, is_load, length, grid })
    }

    pub(super) fn copy_through_vectors(&mut self, copy: &VectorCopy<'_>) {
        self.require(Section::Copies);
        let body = self.scoped(|this| {
            let array = this.names.local("vectors");
            this.lines.push(CStmt::Define {
                ty: format!("croq::Vector<u32, {}>", copy.length * this.element_bytes(copy.memory) / 4),
                name: array.clone(),
                suffix: format!("[{}]", copy.grid.iter().product::<u32>()),
                value: None,
            });
            let in_memory = this.element_type(copy.memory);
            let suffix = match this.element_type(copy.local) == in_memory {
                true => "vector".to_string(),
                false => format!("converting<{}>", this.type_name(in_memory)),
            };
            if copy.is_load {
                this.access_memory(copy, &array, "load");
                this.each_vector(copy, &array, &format!("unpack_{suffix}"), copy.local, Extent::Whole);
            } else {
                this.each_vector(copy, &array, &format!("pack_{suffix}"), copy.local, Extent::Whole);
                this.access_memory(copy, &array, "store");
            }
        });
        self.lines.push(CStmt::Block(body));
    }

    /// What would let `copy` do without its test.
    pub(super) fn multiples_for_vectors(&self, copy: &VectorCopy<'_>) -> Vec<Multiples> {
        vec![self.alignment_of(copy.memory, copy.length), self.edges_of(copy.memory, copy.length)]
    }

    /// Does the `access`, a load or a store, for each vector in memory, in whole accesses if all of them can be.
    fn access_memory(&mut self, copy: &VectorCopy<'_>, array: &str, access: &str) {
        let memory = copy.memory;
        if self.multiples_for_vectors(copy).iter().all(|multiples| multiples.are_proved(&self.tables.ranges))
        {
            return self.each_vector(
                copy,
                array,
                &format!("{access}_aligned"),
                memory,
                Extent::WholeOrAbsent,
            );
        }
        let function = &format!("{access}_vector");
        let mut tests = Vec::new();
        // Only an argument can start anywhere. The runtime aligns the buffers that it allocates.
        if self.inputs.numbering.arguments.contains(&memory.buffer) {
            tests.push(CExpr::prelude("starts_aligned", [self.name(Entity::Buffer(memory.buffer))]));
        }
        for test in self.conditions_for_whole_vectors(memory, copy.length) {
            tests.push(self.expr(&test));
        }
        let Some(test) = CExpr::chain(BinaryOp::And, tests) else {
            return self.each_vector(copy, array, function, memory, Extent::Whole);
        };
        let whole = self.scoped(|this| this.each_vector(copy, array, function, memory, Extent::Whole));
        let clipped = self.scoped(|this| this.each_vector(copy, array, function, memory, Extent::Clipped));
        self.lines.push(CStmt::If(test, whole, clipped));
    }

    /// Calls `function` with each entry of `array` and the place of that vector in `view`.
    fn each_vector(
        &mut self,
        copy: &VectorCopy<'_>,
        array: &str,
        function: &str,
        view: &View,
        extent: Extent,
    ) {
        self.repeat("vector", copy.grid.iter().product(), |this, number| {
            let mut point = unravel(number.clone(), &copy.grid, &this.tables.ranges);
            let last = point.len() - 1;
            point[last] = &point[last] * copy.length;
            let vector = this.vector(view, &point, copy.length);
            let mut args =
                vec![CExpr::Name(array.to_string()).at(this.index(&number)), this.pointer(&vector)];
            match extent {
                Extent::Whole => {}
                Extent::WholeOrAbsent => args.extend(this.exists(vector.all_axes())),
                Extent::Clipped => args.push(this.vector_room(&vector)),
            }
            this.call(function, args);
        });
    }

    /// What is left to test for `view` to be in bounds and its vectors aligned, if its buffer starts on 16 bytes.
    fn conditions_for_whole_vectors(&self, view: &View, length: u32) -> Vec<Expr> {
        let ranges = &self.tables.ranges;
        let mut tests = Vec::new();
        for axis in view.all_axes() {
            for risk in axis.may_exceed(ranges) {
                let [low, high] = risk.bound;
                if risk.may_start_before {
                    tests.push(Expr::test(low.clone(), BinaryOp::LessEqual, axis.start.clone()));
                }
                if risk.may_end_after {
                    tests.push(Expr::test(&axis.start + &axis.extent, BinaryOp::LessEqual, high.clone()));
                }
            }
        }
        for value in &self.alignment_of(view, length).values {
            // Without the terms that cannot matter, the test is often the same in each iteration of a loop.
            let (_, rest) = value.partition(|term| ranges.proves_multiple(&term.clone().into(), length));
            if !rest.is(0) {
                let low_bits =
                    Expr { ty: Type::S32, ..Expr::test(rest, BinaryOp::BitAnd, Sym::from(length - 1)) };
                tests.push(Expr::test(low_bits, BinaryOp::Equal, Sym::default()));
            }
        }
        tests
    }
}
