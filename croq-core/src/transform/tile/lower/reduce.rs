//! Reductions and scans. Each goes through the digits of its axis: those of registers within a thread, those of lanes by
//! shuffles, and those of warps through shared memory. All threads combine in the same order, so replicas stay equal.

use super::{Held, Lowering, binary};
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Combiner, Digit, Expr, ExprKind, Id, LaneOp, Layout, StmtKind, Tile};

/// The value that changes no other. A NaN loses to any number, and adding -0 keeps the sign of a zero.
fn identity(op: Combiner, ty: Type) -> Expr {
    let kind = match op {
        Combiner::Sum if ty.is_float() => ExprKind::Float(-0.0),
        Combiner::Max | Combiner::Min if ty.is_float() => ExprKind::Float(f64::NAN),
        Combiner::Sum => ExprKind::Int(0),
        Combiner::Max => ExprKind::Int(ty.limits().0),
        Combiner::Min => ExprKind::Int(ty.limits().1),
    };
    Expr { kind, ty }
}

fn combined(op: Combiner, a: Expr, b: Expr) -> Expr {
    let ty = a.ty;
    match op {
        Combiner::Sum => binary(a, BinaryOp::Add, b),
        Combiner::Max => Expr::call("max", [a, b], ty),
        Combiner::Min => Expr::call("min", [a, b], ty),
    }
}

impl Lowering<'_> {
    /// Declares a tile of the type of `like` that holds the identity of `op`.
    fn declare_identity(&mut self, name: &str, like: &Held, layout: Layout, op: Combiner) -> Held {
        let element = self.element(like);
        let held = self.declare(name, element, &like.shape, layout);
        self.emit(StmtKind::MmaFill(held.registers, identity(op, element)));
        held
    }

    fn accumulate(&mut self, held: &Held, register: Sym, op: Combiner, value: Expr) {
        self.set(held, register.clone(), combined(op, self.get(held, register), value));
    }

    pub(super) fn reduce(&mut self, result: Id<Tile>, source: &Held, axes: &[usize], op: Combiner) -> Held {
        let Tile { name, shape, .. } = self.tables.tiles[result].clone();
        let mut partial = self.reduce_registers(&name, source, axes, axes, op);
        for digit in
            partial.layout.digits.iter().filter(|digit| digit.is_lane() && axes.contains(&digit.axis))
        {
            self.emit(StmtKind::Lanes(
                partial.registers,
                LaneOp::Reduce { op, stride: digit.stride, count: digit.size },
            ));
        }
        let digits = partial.layout.digits.clone();
        partial.layout = partial
            .layout
            .keeping(|position| !(digits[position].is_lane() && axes.contains(&digits[position].axis)));
        let digits = &partial.layout.digits;
        let of_warps: Vec<usize> =
            (0..digits.len()).filter(|&position| axes.contains(&digits[position].axis)).collect();
        if !of_warps.is_empty() {
            let gathered = self.gather(&partial, &of_warps);
            partial = self.reduce_registers(&name, &gathered, axes, &[], op);
        }
        Held { shape, ..partial }
    }

    /// Reduces along `axes` within each thread, leaving out the padding of the `masked` axes.
    fn reduce_registers(
        &mut self,
        name: &str,
        source: &Held,
        axes: &[usize],
        masked: &[usize],
        op: Combiner,
    ) -> Held {
        let stays = |position: usize| -> bool {
            let digit = source.layout.digits[position];
            !(digit.is_register() && axes.contains(&digit.axis))
        };
        let partial = self.declare_identity(name, source, source.layout.keeping(stays), op);
        self.each_register(source, |this, register| {
            let target = source.layout.register_in(&partial.layout, stays, &register, &this.tables.ranges);
            let earlier = this.get(&partial, target.clone());
            let mut value = combined(op, earlier.clone(), this.get(source, register.clone()));
            if let Some(is_inside) = this.is_inside(source, masked, &register) {
                value = Expr::select(is_inside, value, earlier);
            }
            this.set(&partial, target, value);
        });
        partial
    }

    /// Gives each thread the elements of the warps that differ from its own in the digits at these `positions`. Those
    /// become digits of registers.
    fn gather(&mut self, held: &Held, positions: &[usize]) -> Held {
        let digits = &held.layout.digits;
        let others: Vec<usize> = (0..digits.len()).filter(|position| !positions.contains(position)).collect();
        // The buffer has an axis for each digit. Neighbouring lanes should have neighbouring addresses, and where no
        // lanes are left, one load should take the values of several warps.
        let has_lanes = others.iter().any(|&position| digits[position].is_lane());
        let order = if has_lanes { [positions, &others].concat() } else { [&others, positions].concat() };
        let mut gathered = digits.clone();
        let mut stride = 1;
        for &position in order.iter().rev() {
            let digit = digits[position];
            if digit.is_register() || positions.contains(&position) {
                gathered[position] = Digit::register(digit.axis, stride, digit.size);
                stride *= digit.size;
            }
        }
        let by_digit = |digits: &[Digit]| -> Layout {
            Layout::new(
                order.len(),
                order.iter().enumerate().map(|(axis, &position)| Digit { axis, ..digits[position] }),
            )
        };
        let sizes: Vec<u32> = order.iter().map(|&position| digits[position].size).collect();
        let name = format!("{}_of_warps", self.name(held));
        let view = self.scratch(&format!("{}_exchange", self.name(held)), self.element(held), &sizes);
        self.store(&Held { layout: by_digit(digits), ..held.clone() }, view.clone());
        let all = self.declare(&name, self.element(held), &held.shape, by_digit(&gathered));
        self.load(&all, view, None);
        Held { layout: Layout::new(held.layout.rank, gathered), ..all }
    }

    /// Works from the least significant digit of the axis up. The padding comes after the elements, so it reaches none.
    pub(super) fn scan(&mut self, result: Id<Tile>, source: &Held, axis: usize) -> Held {
        let prefix = self.declare_tile_in(result, source.layout.clone());
        self.assign(&prefix, source);
        let digits = &source.layout.digits;
        let positions: Vec<usize> =
            (0..digits.len()).filter(|&position| digits[position].axis == axis).collect();
        // The sums over the digits that are done, which `totals` lacks. Those digits all come after the next one.
        let mut totals = source.clone();
        for &position in positions.iter().rev() {
            let [earlier, next_totals] = self.scan_digit(&totals, position, position == positions[0]);
            let is_left = |other: usize| -> bool { other <= position || digits[other].axis != axis };
            self.each_register(&prefix, |this, register| {
                let offset =
                    prefix.layout.register_in(&earlier.layout, is_left, &register, &this.tables.ranges);
                this.accumulate(&prefix, register, Combiner::Sum, this.get(&earlier, offset));
            });
            totals = next_totals;
        }
        prefix
    }

    /// Returns for each element the sum of those before it along one digit, and the sums of all along that digit. Those
    /// are not needed for the last digit.
    fn scan_digit(&mut self, values: &Held, position: usize, is_last: bool) -> [Held; 2] {
        let op = Combiner::Sum;
        let digit = values.layout.digits[position];
        let stays = |other: usize| -> bool { other != position };
        let rest = values.layout.keeping(stays);
        if digit.is_lane() {
            let earlier = self.copy_of(values);
            self.emit(StmtKind::Lanes(
                earlier.registers,
                LaneOp::SumOfEarlier { stride: digit.stride, count: digit.size },
            ));
            if is_last {
                return [earlier.clone(), earlier];
            }
            let totals = self.copy_of(values);
            self.emit(StmtKind::Lanes(
                totals.registers,
                LaneOp::Reduce { op, stride: digit.stride, count: digit.size },
            ));
            return [earlier, Held { layout: rest, ..totals }];
        }
        let earlier = self.declare_identity("earlier", values, values.layout.clone(), op);
        let totals = self.declare_identity("totals", values, rest, op);
        let all = if digit.is_register() { values.clone() } else { self.gather(values, &[position]) };
        self.each_register(&all, |this, register| {
            let ranges = &this.tables.ranges;
            let total = all.layout.register_in(&totals.layout, stays, &register, ranges);
            let value = this.get(&all, register.clone());
            if digit.is_register() {
                this.set(&earlier, register, this.get(&totals, total.clone()));
            } else {
                let [other, own] = [all.layout.digits[position], digit]
                    .map(|digit| this.thread.value(&digit, &register, ranges));
                let part = Expr::select(
                    Expr::test(other, BinaryOp::Less, own),
                    value.clone(),
                    identity(op, value.ty),
                );
                this.accumulate(&earlier, total.clone(), op, part);
            }
            this.accumulate(&totals, total, op, value);
        });
        [earlier, totals]
    }
}
