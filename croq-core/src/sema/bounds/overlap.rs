//! A copy must not write what it reads, nor write one element twice.
//!
//! The threads of a team move the elements in no order, so either would give a result that differs from run
//! to run. The rule is proved, or checked on entry, or guarded.

use std::collections::BTreeSet;

use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Ranges, Sym, gcd};
use crate::ir::{Axis, BinaryOp, CheckKind, Expr, Requirement, StmtKind, View};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// The most elements of a destination with strides that are compared one by one.
const MAX_ENUMERATED: usize = 1 << 14;

const OVERLAP: &str = "the source and the destination of this copy overlap";
const THROUGH_A_BUFFER: &str = "copy through a `shared` or `local` buffer";

/// A condition that holds if, for some inner list, no value in it is negative.
#[derive(Default)]
pub(super) struct Alternatives(Vec<Vec<Sym>>);

impl Alternatives {
    pub fn add(&mut self, nonnegative: impl IntoIterator<Item = Sym>) {
        let values: Vec<Sym> = nonnegative.into_iter().collect();
        if !self.0.contains(&values) {
            self.0.push(values);
        }
    }

    fn add_different(&mut self, a: &Sym, b: &Sym) {
        self.add([a - b - 1]);
        self.add([b - a - 1]);
    }

    /// The test for what is not decided now, or `None` if the condition is proved. Leaving out an alternative
    /// that has outgrown exact arithmetic can only make the test fail.
    pub fn test(&self, ranges: &Ranges) -> Option<Expr> {
        let mut tests = Vec::new();
        for values in self.0.iter().filter(|values| values.iter().all(Sym::is_representable)) {
            let open: Vec<&Sym> = values.iter().filter(|value| !ranges.proves_nonnegative(value)).collect();
            let is_possible = !open.iter().any(|value| ranges.proves_less(value, &0.into()));
            let parts = open
                .into_iter()
                .map(|value| Expr::test(value.clone(), BinaryOp::GreaterEqual, Sym::default()));
            let all = parts.reduce(|all: Expr, part: Expr| Expr::test(all, BinaryOp::And, part))?;
            if is_possible {
                tests.push(all);
            }
        }
        let any = tests.into_iter().reduce(|any: Expr, test: Expr| Expr::test(any, BinaryOp::Or, test));
        Some(any.unwrap_or(false.into()))
    }
}

/// The coordinates that exist along an axis, as a half-open range.
fn existing(axis: &Axis, ranges: &Ranges) -> [Sym; 2] {
    let mut first = axis.start.clone();
    let mut end = &axis.start + &axis.extent;
    for excess in axis.may_exceed(ranges) {
        if excess.may_start_before {
            first = ranges.max(&first, &excess.bound[0]);
        }
        if excess.may_end_after {
            end = ranges.min(&end, &excess.bound[1]);
        }
    }
    [first, end]
}

/// The part of a copy's source that is read, which is that for which the destination has a place.
pub(super) fn part_read(source: &View, destination: &View, ranges: &Ranges) -> View {
    let mut read = source.clone();
    for (from, to) in read.axes.iter_mut().zip(&destination.axes) {
        let shift = &from.start - &to.start;
        from.bounds.extend(
            to.may_exceed(ranges).iter().map(|excess| excess.bound.each_ref().map(|end| end + &shift)),
        );
    }
    for unit in destination.squeezed.iter().filter(|unit| !unit.may_exceed(ranges).is_empty()) {
        let [first, end] = existing(unit, ranges);
        let axis = &mut read.axes[0];
        let count = ranges.max(&(end - first), &0.into());
        axis.bounds.push([axis.start.clone(), &axis.start + count * &axis.extent]);
    }
    read
}

/// The elements of a view that exist: the offset of the first, and a count and a stride for each axis.
struct Lattice {
    offset: Sym,
    axes: Vec<[Sym; 2]>,
}

impl Lattice {
    fn of(view: &View, ranges: &Ranges) -> Lattice {
        let mut lattice = Lattice { offset: view.base.clone(), axes: Vec::new() };
        for axis in view.all_axes() {
            let [first, end] = existing(axis, ranges);
            lattice.offset = &lattice.offset + &first * &axis.stride;
            lattice.axes.push([end - first, axis.stride.clone()]);
        }
        lattice
    }

    /// The elements from its first through its last, if `step` gives the stride to take for each of its own.
    fn reach(&self, step: impl Fn(&Sym) -> Sym) -> Sym {
        self.axes
            .iter()
            .fold(1.into(), |reach: Sym, [count, stride]: &[Sym; 2]| reach + (count - 1) * step(stride))
    }

    fn strides(&self) -> impl Iterator<Item = &Sym> {
        self.axes.iter().filter(|[count, _]| !count.is(1)).map(|[_, stride]| stride)
    }
}

/// The axes of two views in pairs, if the views are boxes in the same coordinates.
pub(super) fn paired_axes<'v>(a: &'v View, b: &'v View) -> Option<Vec<[&'v Axis; 2]>> {
    if a.base != b.base || a.all_axes().count() != b.all_axes().count() {
        return None;
    }
    let pair = |one: &'v Axis| -> Option<[&'v Axis; 2]> {
        Some([one, b.all_axes().find(|other| (other.number, &other.stride) == (one.number, &one.stride))?])
    };
    a.all_axes().map(pair).collect()
}

/// The ways in which two views of one buffer can have no element in common, and whether those are all the ways.
pub(super) fn disjointness(a: &View, b: &View, ranges: &Ranges) -> (Alternatives, bool) {
    let mut ways = Alternatives::default();
    ways.add_different(&a.slot, &b.slot);
    let lattices = [a, b].map(|view: &View| Lattice::of(view, ranges));
    for [count, _] in lattices.iter().flat_map(|lattice| &lattice.axes) {
        ways.add([-count]);
    }
    if let Some(pairs) = paired_axes(a, b).filter(|_| !a.has_own_strides && !b.has_own_strides) {
        for [one, other] in pairs.into_iter().flat_map(|[one, other]| [[one, other], [other, one]]) {
            // The ends that no bound has cut are the easier to prove apart.
            let plain = &other.start - &one.start - &one.extent;
            let is_proved = ranges.proves_nonnegative(&plain);
            ways.add([if is_proved {
                plain
            } else {
                &existing(other, ranges)[0] - &existing(one, ranges)[1]
            }]);
        }
        return (ways, true);
    }

    let [first, second] = &lattices;
    let distance = &second.offset - &first.offset;
    ways.add([&distance - first.reach(Sym::clone)]);
    ways.add([-&distance - second.reach(Sym::clone)]);
    // Views that interleave, such as the even and the odd columns, are apart modulo some stride.
    let mut moduli: Vec<Sym> = first.strides().chain(second.strides()).cloned().collect();
    let common =
        moduli.iter().try_fold(0, |common: i128, stride: &Sym| Some(gcd(common, stride.constant()?)));
    if let Some(common) = common {
        moduli.push(common.into());
    }
    moduli.retain(|modulus| !ranges.proves_at_most(modulus, &1.into()));
    let are_runs = moduli.is_empty();
    moduli.sort();
    moduli.dedup();
    for stride in moduli {
        let modulus = ranges.max(&stride, &1.into());
        let residue = |value: &Sym| -> Sym {
            let rest = value.split(&stride).1;
            &rest - ranges.floor_div(&rest, &modulus) * &modulus
        };
        let distance = residue(&distance);
        ways.add([&distance - first.reach(residue), modulus.clone() - &distance - second.reach(residue)]);
    }
    (ways, are_runs)
}

/// Whether two elements of a lattice are in one place. It is `None` unless every count and stride is a constant, or if
/// the answer takes more than [`MAX_ENUMERATED`] elements.
fn has_repeated_element(axes: &[[Sym; 2]]) -> Option<bool> {
    let mut steps: Vec<(i128, i128)> = Vec::new();
    for [count, stride] in axes {
        match count.constant()? {
            ..=0 => return Some(false),
            1 => {}
            count => steps.push((stride.constant()?, count)),
        }
    }
    steps.sort_unstable();
    // An axis that steps over all the smaller ones adds no repeat.
    while let Some(((stride, _), smaller)) = steps.split_last()
        && *stride
            > smaller.iter().fold(0, |reach: i128, (stride, count)| {
                reach.saturating_add(stride.saturating_mul(count - 1))
            })
    {
        steps.pop();
    }
    let mut offsets = BTreeSet::from([0_i128]);
    for (stride, count) in steps {
        let earlier = offsets.clone();
        for step in 1..count {
            for offset in &earlier {
                if !offsets.insert(offset.saturating_add(stride.saturating_mul(step))) {
                    return Some(true);
                }
                if offsets.len() >= MAX_ENUMERATED {
                    return None;
                }
            }
        }
    }
    Some(false)
}

/// Conditions under which three or more axes cannot put two elements in one place, given that no two axes do. Each axis
/// must step over all that two or more axes with smaller strides reach together.
fn nesting_rules(axes: &[[Sym; 2]], ranges: &Ranges) -> Vec<Alternatives> {
    let mut rules = Vec::new();
    for (at, [count, stride]) in axes.iter().enumerate().filter(|(_, [count, _])| !count.is(1)) {
        let may_be_inner = |(other, [count, inner]): &(usize, &[Sym; 2])| -> bool {
            *other != at && !count.is(1) && !ranges.proves_at_most(stride, inner)
        };
        let others: Vec<(usize, &[Sym; 2])> = axes.iter().enumerate().filter(may_be_inner).collect();
        for subset in (0..1_u32 << others.len()).filter(|subset| subset.count_ones() >= 2) {
            let mut ways = Alternatives::default();
            let mut reach = Sym::default();
            for (bit, (_, [inner_count, inner_stride])) in others.iter().enumerate() {
                if subset >> bit & 1 == 1 {
                    ways.add([Sym::from(1) - inner_count]);
                    ways.add([inner_stride - stride]);
                    reach = reach + (inner_count - 1) * inner_stride;
                }
            }
            ways.add([Sym::from(1) - count]);
            ways.add([stride - reach - 1]);
            rules.push(ways);
        }
    }
    rules
}

/// Adds the case of a copy that puts each element back where it was.
pub(super) fn allow_identity(ways: &mut Alternatives, source: &View, destination: &View) {
    let stride_gaps = source.axes.iter().zip(&destination.axes).filter(|(from, _)| !from.extent.is(1));
    let gaps = stride_gaps.map(|(from, to)| &from.stride - &to.stride);
    let gaps = gaps.chain([source.offset() - destination.offset(), &source.slot - &destination.slot]);
    ways.add(gaps.flat_map(|gap: Sym| [-&gap, gap]));
}

impl Checker<'_> {
    /// Requires that a copy does not write what it reads. The two views have the same extents.
    pub(in crate::sema) fn require_disjoint(&mut self, source: &View, destination: &View) -> Result<()> {
        if source.buffer != destination.buffer {
            return Ok(());
        }
        let ranges = &self.tables.ranges;
        if source.overlaps(destination, ranges) && !self.path.is_dead && !self.constants.is_probe {
            self.diagnostics.disproved.push(destination.span);
            return Err(Error::new(destination.span, OVERLAP).help(THROUGH_A_BUFFER));
        }
        let (mut ways, is_exact) = disjointness(&part_read(source, destination, ranges), destination, ranges);
        allow_identity(&mut ways, source, destination);
        let fault =
            if is_exact { OVERLAP } else { "the source and the destination of this copy may overlap" };
        self.require_one_of(&ways, fault.to_string(), Some(THROUGH_A_BUFFER), destination.span)
    }

    /// Strides that the program gives may put two elements of a destination in one place.
    pub(in crate::sema) fn require_distinct_elements(&mut self, destination: &View) -> Result<()> {
        if !destination.has_own_strides {
            return Ok(());
        }
        let message = format!(
            "the strides of {} may put two of its elements in one place, so it cannot be a destination",
            self.quote(destination.span).replace('{', "{{")
        );
        let axes = Lattice::of(destination, &self.tables.ranges).axes;
        for (at, [count, stride]) in axes.iter().enumerate() {
            let mut moves = Alternatives::default();
            moves.add([Sym::from(1) - count]);
            moves.add([stride - 1]);
            self.require_one_of(&moves, message.clone(), None, destination.span)?;
            for [other_count, other_stride] in &axes[..at] {
                // Two axes first meet after these many steps along each, or more if their strides are not known.
                let common = stride.constant().zip(other_stride.constant()).map(|(a, b)| gcd(a, b).max(1));
                let mut ways = Alternatives::default();
                for [count, stride, other] in
                    [[count, stride, other_stride], [other_count, other_stride, stride]]
                {
                    ways.add([Sym::from(1) - count]);
                    ways.add([other - (count - 1) * stride - 1]);
                    if let Some(common) = common {
                        ways.add([other - count * common]);
                    }
                }
                self.require_one_of(&ways, message.clone(), None, destination.span)?;
            }
        }
        // Three axes can meet where no two do.
        let unclipped: Vec<[Sym; 2]> =
            destination.axes.iter().map(|axis| [axis.extent.clone(), axis.stride.clone()]).collect();
        let rules = match (has_repeated_element(&axes), has_repeated_element(&unclipped)) {
            (Some(true), _) => vec![Alternatives::default()],
            (Some(false), _) | (None, Some(false)) => Vec::new(),
            (None, _) => nesting_rules(&axes, &self.tables.ranges),
        };
        for ways in &rules {
            self.require_one_of(ways, message.clone(), None, destination.span)?;
        }
        Ok(())
    }

    fn require_one_of(
        &mut self,
        ways: &Alternatives,
        message: String,
        help: Option<&'static str>,
        span: Span,
    ) -> Result<()> {
        let Some(test) = ways.test(&self.tables.ranges) else { return Ok(()) };
        let is_sure_to_run = !self.path.is_conditional && !self.has_jumped();
        match self.tables.on_host(&test).filter(|holds| is_sure_to_run || holds.is(0)) {
            Some(holds) => self
                .require(Requirement { help, ..Requirement::new(1, Relation::AtMost, holds, message, span) }),
            None => {
                self.emit(
                    StmtKind::Check {
                        kind: CheckKind::Bounds,
                        test,
                        message,
                        values: Default::default(),
                        help,
                    },
                    span,
                );
                Ok(())
            }
        }
    }
}
