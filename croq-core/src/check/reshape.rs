//! `.span_as` and views with strides: new axes over the elements of another view.
//!
//! The new axes cannot express the old view's edges. So the new view must lie wholly inside them,
//! and where only the device can tell, it is empty if it does not.

use super::Checker;
use crate::diagnostic::Result;
use crate::ir::{Requirement, View};
use crate::plan::Relation;
use crate::source::Span;
use crate::sym::Sym;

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
        let mut dense = Sym::from(1);
        for axis in parent.axes.iter().rev() {
            let message = format!(
                "{} is not contiguous, so it cannot be reshaped: it has a stride of {{0}}, not {{1}}; copy it to a buffer first",
                self.quote(parent.span)
            );
            rules.extend(
                (!axis.extent.is(1))
                    .then(|| Requirement::new(&axis.stride, Relation::Equal, &dense, message, span)),
            );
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
        view.base = parent.element(offsets, &self.tables.ranges).offset();
        view.axes.iter_mut().zip(strides).for_each(|(axis, stride)| axis.stride = stride.clone());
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
            self.tame(&view.base + view.reach(), span)?,
            parent.offset() + parent.reach(),
            "ends after its parent",
        ));
        self.reframe(parent, view, rules)
    }

    fn reframe(&mut self, parent: &View, mut view: View, own_rules: Vec<Requirement>) -> Result<View> {
        let span = view.span;
        let inside = |least: &Sym, most: &Sym| -> Requirement {
            let message = format!(
                "{} sticks out of its tensor ({{0}} against {{1}}), so it cannot be given new axes; copy it to a buffer first",
                self.quote(parent.span)
            );
            Requirement::new(least, Relation::AtMost, most, message, span)
        };
        let mut rules = Vec::new();
        for axis in parent.all_axes() {
            let end = &axis.start + &axis.extent;
            rules.extend(
                axis.edges.iter().flat_map(|[low, high]| [inside(low, &axis.start), inside(&end, high)]),
            );
        }
        let negative = format!("an extent cannot be negative, but {} has one of {{1}}", self.quote(span));
        rules.extend(
            view.axes
                .iter()
                .chain(&parent.axes)
                .map(|axis| Requirement::new(0, Relation::AtMost, &axis.extent, negative.clone(), span)),
        );
        let exists = self.require_all(own_rules.into_iter().chain(rules), span)?;
        let first = &mut view.axes[0];
        first.edges[0][1] = &first.extent * exists;
        self.tame(view.offset(), span).map(|_| view)
    }
}
