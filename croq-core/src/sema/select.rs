//! `select`: a choice at run time between tensors or between futures.
//!
//! Buffers that are chosen between become the slots of one buffer, so a choice is an ordinary view.

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{BinaryOp, Branch, Expr, StmtKind, View};
use crate::syntax::ast;

impl Checker<'_> {
    pub(super) fn select_one(&mut self, args: &[ast::Expr], span: Span) -> Result<Value> {
        let [selector, choices @ ..] = args else { return Err(too_few(span)) };
        if choices.len() < 2 {
            return Err(too_few(span));
        }
        let index = self.int(selector)?.sym;
        let index = self.slot_in_range(&index, choices.len() as u32, "select", selector.span)?;
        let values: Vec<Value> = choices.iter().map(|choice| self.value(choice)).collect::<Result<_>>()?;
        let are_futures =
            values.iter().all(|value| matches!(value, Value::Future(..) | Value::DynamicFuture(_)));
        let mut views = Vec::new();
        for ((value, choice), position) in values.into_iter().zip(choices).zip(0_u32..) {
            // The result is a future that is complete, so it has no state of its own to keep.
            if let Value::DynamicFuture(future) = value {
                if self.is_in_launch() {
                    let then = self.scoped(|checker| {
                        checker.wait_for_dynamic(future, span);
                        Ok(())
                    });
                    let test = Expr::test(index.clone(), BinaryOp::Equal, Sym::from(position));
                    self.emit(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span);
                }
                if are_futures && !self.has_data(future) {
                    continue;
                }
            }
            views.push(self.view_of(value, choice.span)?);
        }
        if views.len() < choices.len() {
            return Ok(Value::Spent);
        }
        let view = View { span, ..self.choose(&index, &views)? };
        Ok(if are_futures { Value::Future(view, None) } else { Value::View(view) })
    }

    fn choose(&mut self, index: &Sym, views: &[View]) -> Result<View> {
        let first = &views[0];
        let known = index.constant().and_then(|index| views.get(usize::try_from(index).ok()?));
        for other in &views[1..] {
            let elements = [first, other].map(|view| self.tables.buffers[view.buffer].element);
            if elements[0] != elements[1] || first.shape() != other.shape() {
                let message = format!(
                    "`select` chooses between tensors of one type and shape, but {} of `{}`, and {} of `{}`",
                    self.with_shape(first),
                    elements[0],
                    self.with_shape(other),
                    elements[1]
                );
                return Err(Error::new(other.span, message).about(first.span).about(other.span));
            }
            if known.is_none() && !(first.has_frame_of(other) && first.buffer == other.buffer) {
                if self.calls.is_previewing {
                    return Ok(self.placed_anywhere(first));
                }
                let message = format!(
                    "`select` cannot choose between {} and {} at run time",
                    self.quote(first.span),
                    self.quote(other.span)
                );
                return Err(Error::new(other.span, message).about(first.span).about(other.span).help(
                    "choose between like parts of one tensor, or of buffers that are declared alike; \
                     otherwise use `if`",
                ));
            }
        }
        if let Some(view) = known {
            return Ok(view.clone());
        }
        let ranges = &self.tables.ranges;
        let mut chosen = first.clone();
        for (pair, position) in views.windows(2).zip(1_u32..) {
            let is_reached = ranges.min(index, &position.into()) - ranges.min(index, &(position - 1).into());
            let steps = pair[1].coordinates().zip(pair[0].coordinates()).map(|(next, last)| next - last);
            for (coordinate, step) in chosen.coordinates_mut().zip(steps) {
                *coordinate = &*coordinate + step * &is_reached;
            }
        }
        chosen.picks.clear();
        for (view, position) in views.iter().zip(0_u32..) {
            for mut pick in view.picks.iter().cloned() {
                pick.unless.push(Expr::test(index.clone(), BinaryOp::NotEqual, Sym::from(position)));
                chosen.picks.push(pick);
            }
        }
        chosen.has_own_strides = views.iter().any(|view| view.has_own_strides);
        self.representable(chosen.offset(), first.span).map(|_| chosen)
    }
}

fn too_few(span: Span) -> Error {
    Error::new(span, "`select` takes an index, and two or more tensors or futures")
}
