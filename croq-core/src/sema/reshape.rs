//! `.span_as` and views with strides: new axes over the elements of another view.
//!
//! The new axes cannot express the old view's bounds. So the new view must lie wholly inside them,
//! and where only the device can tell, it is empty if it does not.

use super::Checker;

use super::errors::{Error, Result};
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Ranges, Sym};
use crate::ir::{Axis, CheckKind, DenseUse, Requirement, View};

const COPY_FIRST: &str = "copy it to a buffer first";
const PASS_DENSE: &str = "copy the argument to a tensor of its own, or reshape it before the call";

/// Elements at equal distances.
struct Run {
    extent: Sym,
    stride: Sym,
}

/// The axes of `view` from the largest stride down, with neighbours joined where one carries on from the other.
fn contiguous_runs(view: &View, ranges: &Ranges) -> Vec<Run> {
    let mut axes: Vec<&Axis> = Vec::new();
    for axis in view.axes.iter().filter(|axis| !axis.extent.is(1)) {
        let smaller = axes.iter().position(|other| ranges.proves_less(&other.stride, &axis.stride));
        axes.insert(smaller.unwrap_or(axes.len()), axis);
    }
    let mut runs: Vec<Run> = Vec::new();
    for Axis { extent, stride, .. } in axes {
        let outer = runs.pop_if(|outer| ranges.proves_equal(&outer.stride, &(extent * stride)));
        let extent = outer.map_or(extent.clone(), |outer| outer.extent * extent);
        runs.push(Run { extent, stride: stride.clone() });
    }
    runs
}

/// The coordinates of the last element of `runs` that is not past `offset`, and how far short of it that is.
fn coordinates(offset: &Sym, runs: &[Run], ranges: &Ranges) -> (Vec<Sym>, Sym) {
    let mut rest = offset.clone();
    let mut all = Vec::new();
    for Run { extent, stride } in runs {
        let coordinate = ranges.min(&ranges.div(&rest, &ranges.max(stride, &1.into())), &(extent - 1));
        rest = rest - &coordinate * stride;
        all.push(coordinate);
    }
    (all, rest)
}

impl Checker<'_> {
    pub(super) fn reshape(&mut self, parent: &View, shape: &[Sym], span: Span) -> Result<View> {
        let shown = self.tables.ranges.show_shape(shape);
        let count = self.element_count(shape, span)?;
        let message = format!(
            "{}, with {{0}} elements, so it cannot become {shown}, with {{1}}",
            self.with_shape(parent)
        );
        let mut rules =
            vec![Requirement::new(Sym::product(&parent.shape()), Relation::Equal, count, message, span)];
        let buffer = &self.tables.buffers[parent.buffer];
        let (cause, help) = match buffer.is_strided() {
            true => (format!("the argument `{}` is a strided view, and ", buffer.name), PASS_DENSE),
            false => (String::new(), COPY_FIRST),
        };
        let mut dense = Sym::from(1);
        for axis in parent.axes.iter().rev() {
            let message = format!(
                "{cause}{} is not contiguous, so it cannot be reshaped: it has a stride of {{0}}, not {{1}}",
                self.quote(parent.span)
            );
            if !axis.extent.is(1) {
                rules.push(Requirement::new(&axis.stride, Relation::Equal, &dense, message, span).help(help));
            }
            dense = dense * &axis.extent;
        }
        self.reframe(
            parent,
            View { base: parent.offset(), ..View::whole(parent.buffer, parent.slot.clone(), shape, span) },
            rules,
        )
    }

    /// `.view(extents : strides).from(offsets)`, whose strides count elements of the buffer.
    pub(super) fn strided(
        &mut self,
        parent: &View,
        [extents, strides, offsets]: [&[Sym]; 3],
        span: Span,
    ) -> Result<View> {
        let mut view = View::whole(parent.buffer, parent.slot.clone(), extents, span);
        view.has_own_strides = true;
        self.tables.buffers[parent.buffer].dense_use.get_or_insert(DenseUse::OwnStrides(span));
        view.base = parent.element(offsets, &self.tables.ranges).offset();
        for (axis, stride) in view.axes.iter_mut().zip(strides) {
            axis.stride = stride.clone();
        }
        let rule = |least: Sym, most: Sym, what: &str| -> Requirement {
            Requirement::new(
                least,
                Relation::AtMost,
                most,
                format!("{} {what} ({{0}} against {{1}})", self.quote(span)),
                span,
            )
        };
        let mut rules: Vec<Requirement> =
            strides.iter().map(|stride| rule(0.into(), stride.clone(), "has a negative stride")).collect();
        rules.push(rule(parent.offset(), view.base.clone(), "starts before its parent"));
        rules.push(rule(
            self.representable(&view.base + view.reach(), span)?,
            parent.offset() + parent.reach(),
            "ends after its parent",
        ));
        rules.extend(self.rules_for_gaps(parent, &view)?);
        self.reframe(parent, view, rules)
    }

    /// A parent that is not contiguous has gaps between its first element and its last, which a view with
    /// strides must keep out of. Each of its strides is some number of steps along each axis of the parent,
    /// so it stays inside if its corners do.
    fn rules_for_gaps(&self, parent: &View, view: &View) -> Result<Vec<Requirement>> {
        let ranges = &self.tables.ranges;
        let size = |value: &Sym| -> Sym { ranges.max(value, &-value) };
        let runs = contiguous_runs(parent, ranges);
        let mut dense = Sym::from(1);
        let mut gaps = Sym::default();
        for run in runs.iter().rev() {
            gaps = gaps + size(&(&run.stride - &dense));
            dense = dense * &run.extent;
        }
        if ranges.proves_equal(&gaps, &0.into()) {
            return Ok(Vec::new());
        }

        let start = &view.base - parent.offset();
        let (corner, missed) = coordinates(&start, &runs, ranges);
        let mut least = corner.clone();
        let mut most = corner.clone();
        let mut excesses = vec![missed];
        for axis in &view.axes {
            let steps = ranges.max(&(&axis.extent - 1), &0.into());
            let (next, missed) = coordinates(&(&start + &axis.stride), &runs, ranges);
            excesses.push(missed * ranges.min(&steps, &1.into()));
            for (at, (next, first)) in next.iter().zip(&corner).enumerate() {
                let step = next - first;
                least[at] = &least[at] + ranges.min(&step, &0.into()) * &steps;
                most[at] = &most[at] + ranges.max(&step, &0.into()) * &steps;
            }
        }
        excesses.extend(least.iter().map(|least| -least));
        excesses.extend(most.iter().zip(&runs).map(|(most, run)| most + 1 - &run.extent));

        // The rules lapse if the view is empty, or if the parent turns out to be contiguous.
        let applies = view.axes.iter().fold(gaps, |least: Sym, axis: &Axis| ranges.min(&least, &axis.extent));
        let quoted = self.quote(view.span).replace('{', "{{");
        let message = format!("{quoted} sticks out of its parent, into the gaps between that one's elements");
        let mut rules = Vec::new();
        for excess in excesses {
            let excess = ranges.min(&excess, &applies);
            if !ranges.expand(&excess).is_representable() {
                let message = format!("the compiler cannot tell whether {quoted} stays inside its parent");
                return Err(
                    Error::new(view.span, message).help("take the strided view from a contiguous one")
                );
            }
            rules.push(Requirement::new(excess, Relation::AtMost, 0, message.clone(), view.span));
        }
        Ok(rules)
    }

    fn reframe(&mut self, parent: &View, mut view: View, rules_of_caller: Vec<Requirement>) -> Result<View> {
        let span = view.span;
        let inside = |least: &Sym, most: &Sym| -> Requirement {
            let message = format!(
                "{} sticks out of its tensor ({{0}} against {{1}}), so it cannot be given new axes",
                self.quote(parent.span)
            );
            Requirement::new(least, Relation::AtMost, most, message, span).help(COPY_FIRST)
        };
        let mut rules = Vec::new();
        for axis in parent.all_axes() {
            let end = &axis.start + &axis.extent;
            rules.extend(
                axis.bounds.iter().flat_map(|[low, high]| [inside(low, &axis.start), inside(&end, high)]),
            );
        }
        let negative = format!("an extent cannot be negative, but {} has one of {{1}}", self.quote(span));
        rules.extend(
            view.axes
                .iter()
                .chain(&parent.axes)
                .map(|axis| Requirement::new(0, Relation::AtMost, &axis.extent, negative.clone(), span)),
        );
        let exists = self.require_all(rules_of_caller.into_iter().chain(rules), CheckKind::Bounds, span)?;
        let first = &mut view.axes[0];
        first.bounds[0][1] = &first.extent * exists;
        self.representable(view.offset(), span).map(|_| view)
    }
}
