//! Copies and fills that several threads share.

use std::ops::Range;

use super::Lowerer;
use super::address::Access;
use crate::base::sym::{Origin, Sym};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{BinaryOp, Buffer, ExecInfo, Expr, Id, Level, Padding, Space, Unroll, View};

/// The widest access of one thread.
pub(super) const VECTOR_BYTES: u32 = 16;
/// A loop that threads share is unrolled if each has no more steps than this.
const MAX_UNROLLED_STEPS: i128 = 32;
/// The same for a thread on its own. A `local` buffer stays in registers only if every loop over it is unrolled.
pub(super) const MAX_UNROLLED_LOCAL_STEPS: i128 = 128;

impl Lowerer<'_> {
    /// Spreads the points of a grid over the threads that share the statement, neighbours on neighbouring threads.
    fn distribute(&mut self, grid: &[Sym], exec: &ExecInfo, lower: impl FnOnce(&mut Self, Vec<Sym>)) {
        let sharers = exec.executing.groups(exec.scope).next().unwrap_or_default();
        // A guard reports a negative extent, but two of them must not multiply into work.
        let extents: Vec<Sym> = grid.iter().map(|extent| self.tables.ranges.max(extent, &0.into())).collect();
        let total = Sym::product(&extents);
        let mut size = Sym::from(sharers.count());
        let mut position = self.position(exec.scope) - sharers.first() % exec.scope.threads();
        if self.launch.is_spread
            && let Some((block, blocks)) = self.launch.grid.first()
        {
            position = &size * *block + position;
            size = size * blocks;
        }
        let steps = self.tables.ranges.cdiv(&total, &size);
        let step = self.tables.ranges.counter("step", Origin::Loop, &steps);
        let each_step = |this: &mut Self| {
            let is_alone = exec.scope == Level::Thread || size.is(1);
            let rank = if is_alone { Sym::default() } else { this.define_rank(&position, &size) };
            let item = if steps.is(1) { rank } else { &size * step + rank };
            let is_partial = !this.tables.ranges.proves_less(&item, &total);
            let test = is_partial.then(|| this.index(&item).binary(BinaryOp::Less, this.index(&total)));
            this.when(test, |this| {
                this.tables.ranges.assume(&(&total - &item - 1));
                let point = this.define_point(item, &extents);
                lower(this, point);
            });
        };
        if steps.is(1) {
            return each_step(self);
        }
        let most = if exec.scope == Level::Thread { MAX_UNROLLED_LOCAL_STEPS } else { MAX_UNROLLED_STEPS };
        let is_short = steps.constant().is_some_and(|steps| steps <= most);
        self.for_loop(step, Some(&steps), if is_short { Unroll::Fully } else { Unroll::Auto }, each_step);
    }

    /// This thread's `position` among `size` threads, in a form that proofs know to be in range.
    fn define_rank(&mut self, position: &Sym, size: &Sym) -> Sym {
        if self.tables.ranges.proves_nonnegative(position) && self.tables.ranges.proves_less(position, size) {
            return position.clone();
        }
        self.define_counter("rank", position, size)
    }

    /// Defines the coordinates of point number `item` of a row-major grid.
    fn define_point(&mut self, mut item: Sym, extents: &[Sym]) -> Vec<Sym> {
        let mut point = vec![Sym::default(); extents.len()];
        for (axis, extent) in extents.iter().enumerate().rev() {
            let (outer, coordinate) =
                if axis == 0 { (Sym::default(), item) } else { self.tables.ranges.divide(&item, extent) };
            point[axis] = self.define_counter(&format!("i{axis}"), &coordinate, extent);
            item = outer;
        }
        point
    }

    pub(super) fn copy(
        &mut self,
        source: &View,
        destination: &View,
        padding: Option<&Padding>,
        exec: &ExecInfo,
    ) {
        if destination.axes.iter().any(|axis| axis.extent.is(0)) {
            return;
        }
        if padding.is_none()
            && let Some(copy) = self.vector_copy(source, destination)
        {
            return self.copy_through_vectors(&copy);
        }
        let length = if padding.is_none() { self.vector_length(source, destination) } else { 1 };
        let last = destination.axes.len() - 1;
        let mut grid = destination.shape();
        grid[last] = self.tables.ranges.cdiv(&grid[last], &length.into());
        self.require(Section::Copies);
        self.distribute(&grid, exec, |this, mut point| {
            point[last] = &point[last] * length;
            let from = this.vector(source, &point, length);
            let to = this.vector(destination, &point, length);
            if length > 1 {
                return this.copy_vector(&from, &to, length);
            }
            let mut value = this.element_or_zero(&from);
            if let Some(padding) = padding {
                let is_inside = this.is_inside_padding(&point, padding);
                value = value.provided(is_inside, this.expr(&padding.value));
            }
            this.store_if_exists(&to, value);
        });
    }

    /// The most elements that one access can move on both sides of a copy.
    fn vector_length(&self, source: &View, destination: &View) -> u32 {
        let width = destination.axes[destination.axes.len() - 1].extent.constant();
        let suits = |&length: &u32| -> bool {
            length > 1
                && width.is_none_or(|width| width % i128::from(length) == 0)
                && self.has_vectors(source, length)
                && self.has_vectors(destination, length)
        };
        let widest = VECTOR_BYTES / self.element_bytes(source);
        [widest, widest / 2, widest / 4].into_iter().find(suits).unwrap_or(1)
    }

    fn copy_vector(&mut self, from: &View, to: &View, length: u32) {
        let is_async = self.space(from) == Space::Global && self.space(to) == Space::Shared;
        let function = if is_async { "cp_async" } else { "copy" };
        let args = [self.pointer(to), self.vector_room(to), self.pointer(from), self.vector_room(from)];
        self.call(format_args!("{function}<{length}>"), args);
    }

    /// The test that `point` of a padded copy comes from the source.
    fn is_inside_padding(&mut self, point: &[Sym], padding: &Padding) -> Option<CExpr> {
        let mut tests = Vec::new();
        for (at, [start, end]) in point.iter().zip(&padding.inside) {
            tests.push(self.expr(&Expr::test(start.clone(), BinaryOp::LessEqual, at.clone())));
            tests.push(self.expr(&Expr::test(at.clone(), BinaryOp::Less, end.clone())));
        }
        CExpr::chain(BinaryOp::And, tests)
    }

    pub(super) fn store_if_exists(&mut self, element: &View, value: CExpr) {
        let test = self.exists(element.all_axes());
        self.when(test, |this| {
            let target = this.stored_element(element);
            this.lines.push(CStmt::Assign(target, value));
        });
    }

    /// The order of the elements does not matter, so this takes a slot as flat whatever its layout.
    pub(super) fn fill(&mut self, id: Id<Buffer>, slots: &Range<u32>, value: &Expr, exec: &ExecInfo) {
        let pitch = match self.layout.buffers.get(&id) {
            Some(placement) => Sym::from(placement.pitch),
            None => {
                let clamp = |extent: &Sym| -> Sym { self.tables.ranges.max(extent, &0.into()) };
                Sym::product(&self.tables.buffers[id].shape.iter().map(clamp).collect::<Vec<Sym>>())
            }
        };
        self.distribute(&[&pitch * (slots.end - slots.start)], exec, |this, point| {
            let offset = this.index(&(&pitch * slots.start + &point[0]));
            let line = CStmt::Assign(this.element_at(id, offset, Access::Write), this.expr(value));
            this.lines.push(line);
        });
    }
}
