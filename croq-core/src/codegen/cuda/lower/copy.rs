//! Copies and fills that a team of threads shares.

use std::ops::Range;

use super::Lowerer;
use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{BinaryOp, Buffer, ExecInfo, Expr, Id, Level, Padding, Space, Unroll, View};

/// The widest access of one thread.
pub(super) const VECTOR_BYTES: u32 = 16;
const MAX_UNROLLED_STEPS: i128 = 32;
/// A `local` buffer stays in registers only if every loop over it is unrolled.
pub(super) const MAX_UNROLLED_OWN_STEPS: i128 = 128;

impl Lowerer<'_> {
    /// Spreads the points of a grid over the team, neighbours on neighbouring threads.
    fn variation(
        &mut self,
        grid: &[Sym],
        exec: &ExecInfo,
        lower: impl FnOnce(&mut Self, Vec<Sym>) -> Result<()>,
    ) -> Result<()> {
        let scope = exec.executing.groups(exec.scope).next().unwrap_or_default();
        // A guard reports a negative extent, but two of them must not multiply into work.
        let clamped: Vec<Sym> = grid.iter().map(|extent| self.tables.ranges.max(extent, &0.into())).collect();
        let (mut size, total) = (Sym::from(scope.count()), Sym::product(&clamped));
        let mut position = self.position(exec.scope) - scope.first() % exec.scope.threads();
        if let Some((block, blocks)) = &self.sharers {
            (position, size) = (&size * *block + position, size * blocks);
        }
        let steps = self.tables.ranges.cdiv(&total, &size);
        let step = self.tables.ranges.counter("step", Origin::Loop, &steps);
        let each_step = |this: &mut Self| -> Result<()> {
            let is_alone = exec.scope == Level::Thread || size.is(1);
            let rank = if is_alone { Sym::default() } else { this.define_rank(&position, &size) };
            let mut item = if steps.is(1) { rank } else { &size * step + rank };
            let is_partial = !this.tables.ranges.proves_less(&item, &total);
            let test = is_partial.then(|| this.index(&item).binary(BinaryOp::Less, this.index(&total)));
            this.when(test, |this| {
                this.tables.ranges.assume(&(&total - &item - 1));
                let mut point = vec![Sym::default(); grid.len()];
                for (axis, extent) in clamped.iter().enumerate().rev() {
                    let (outer, own) = if axis == 0 {
                        (Sym::default(), item)
                    } else {
                        this.tables.ranges.divide(&item, extent)
                    };
                    point[axis] = this.define_counter(&format!("i{axis}"), &own, extent);
                    item = outer;
                }
                lower(this, point)
            })
        };
        let most = if exec.scope == Level::Thread { MAX_UNROLLED_OWN_STEPS } else { MAX_UNROLLED_STEPS };
        let unroll =
            if steps.constant().is_some_and(|steps| steps <= most) { Unroll::Fully } else { Unroll::Auto };
        if steps.is(1) { each_step(self) } else { self.count(step, Some(&steps), unroll, each_step) }
    }

    fn define_rank(&mut self, position: &Sym, size: &Sym) -> Sym {
        if self.tables.ranges.proves_nonnegative(position) && self.tables.ranges.proves_less(position, size) {
            return position.clone();
        }
        self.define_counter("rank", position, size)
    }

    pub(super) fn copy(
        &mut self,
        source: &View,
        destination: &View,
        padding: Option<&Padding>,
        exec: &ExecInfo,
    ) -> Result<()> {
        if destination.axes.iter().any(|axis| axis.extent.is(0)) {
            return Ok(());
        }
        if padding.is_none()
            && let Some(length) = self.register_run(source, destination)
        {
            return self.copy_registers([source, destination], length);
        }
        self.copy_in_runs(source, destination, padding, exec)
    }

    fn copy_in_runs(
        &mut self,
        source: &View,
        destination: &View,
        padding: Option<&Padding>,
        exec: &ExecInfo,
    ) -> Result<()> {
        let (mut grid, last) = (destination.shape(), destination.axes.len() - 1);
        let suits = |length: &u32| -> bool {
            padding.is_none()
                && grid[last].constant().is_none_or(|row| row % i128::from(*length) == 0)
                && self.has_runs(source, *length)
                && self.has_runs(destination, *length)
        };
        let widest = VECTOR_BYTES / self.element_bytes(source);
        let length = [widest, widest / 2, widest / 4]
            .into_iter()
            .filter(|&length| length > 1)
            .find(suits)
            .unwrap_or(1);
        grid[last] = self.tables.ranges.cdiv(&grid[last], &length.into());
        self.require(Section::Copies);
        self.variation(&grid, exec, |this, mut point| {
            point[last] = &point[last] * length;
            let (from, to) = (this.run(source, &point, length), this.run(destination, &point, length));
            if length == 1 {
                let mut value = this.element_or_zero(&from);
                if let Some(padding) = padding {
                    let inside = point.iter().zip(&padding.inside).flat_map(|(at, [start, end])| {
                        [
                            Expr::test(start.clone(), BinaryOp::LessEqual, at.clone()),
                            Expr::test(at.clone(), BinaryOp::Less, end.clone()),
                        ]
                    });
                    let inside = CExpr::chain(BinaryOp::And, inside.map(|test| this.expr(&test)));
                    value = value.provided(inside, this.expr(&padding.value));
                }
                return this.store_if_exists(&to, value);
            }
            let is_fetch = [this.space(&from), this.space(&to)] == [Space::Global, Space::Shared];
            let args = [this.pointer(&to), this.run_room(&to), this.pointer(&from), this.run_room(&from)];
            this.call(format_args!("{}<{length}>", if is_fetch { "fetch" } else { "copy" }), args);
            Ok(())
        })
    }

    pub(super) fn store_if_exists(&mut self, element: &View, value: CExpr) -> Result<()> {
        let test = self.exists(element.all_axes());
        self.when(test, |this| {
            let target = this.element(element, true);
            this.lines.push(CStmt::Assign(target, value));
            Ok(())
        })
    }

    /// The order of the elements does not matter, so this takes a slot as flat whatever its layout.
    pub(super) fn fill(
        &mut self,
        id: Id<Buffer>,
        slots: &Range<u32>,
        value: &Expr,
        exec: &ExecInfo,
    ) -> Result<()> {
        let buffer = &self.tables.buffers[id];
        let count = || -> Sym {
            buffer
                .shape
                .iter()
                .fold(1.into(), |count: Sym, extent| count * self.tables.ranges.max(extent, &0.into()))
        };
        let pitch = self.layout.buffers.get(&id).map_or_else(count, |placement| placement.pitch.into());
        self.variation(&[&pitch * (slots.end - slots.start)], exec, |this, point| {
            let offset = this.index(&(&pitch * slots.start + &point[0]));
            let line = CStmt::Assign(this.element_at(id, offset, true), this.expr(value));
            this.lines.push(line);
            Ok(())
        })
    }
}
