//! Refuses an `x = e` that defines a new name where a reader would take it for an assignment.
//!
//! ```text
//! float most = 0;
//! foreach i in 4 if (x.at(i) > most) most = x.at(i);   // defines another `most`, for this branch only
//! y.at(0) = most;                                      // so this would store 0
//! ```
//!
//! The two readings differ exactly where the outer name is read after the inner one has been defined:
//! further down, or in the next iteration of a loop.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::Checker;
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::syntax::ast::Name;

/// A name, with the position of the scope that defines it.
type Binding = (usize, String);

#[derive(Default)]
pub(super) struct Shadowing {
    /// Counts the reads of names.
    clock: Cell<usize>,
    last_reads: RefCell<HashMap<Binding, Read>>,
    /// The loops around the statement in hand, outermost first.
    loops: Vec<Loop>,
    shadows: HashMap<Binding, Shadow>,
    /// The keys that have been added to `shadows`, oldest first.
    history: Vec<Binding>,
}

#[derive(Clone, Copy)]
struct Read {
    time: usize,
    span: Span,
}

#[derive(Clone, Copy)]
struct Loop {
    /// The position of its body's scope.
    scope: usize,
    start: usize,
    /// The index of a `foreach`.
    axis: Option<usize>,
}

impl Loop {
    fn runs_over(&self, axes: &[usize]) -> bool {
        self.axis.is_some_and(|axis| axes.contains(&axis))
    }
}

/// An `x = e` that hides an outer `x`.
#[derive(Clone, Copy)]
pub(super) struct Shadow {
    span: Span,
    /// The scope of the outermost loop that lies between the two.
    loop_scope: Option<usize>,
}

impl Shadowing {
    pub fn enter_loop(&mut self, scope: usize, axis: Option<usize>) {
        self.loops.push(Loop { scope, start: self.clock.get(), axis });
    }

    pub fn leave_scope<'a>(&mut self, scope: usize, names: impl Iterator<Item = &'a String>) {
        self.loops.retain(|own| own.scope < scope);
        for name in names {
            let binding = (scope, name.clone());
            self.last_reads.get_mut().remove(&binding);
            self.shadows.remove(&binding);
        }
    }

    /// Pass the result to [`Shadowing::set_aside`].
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    /// Takes out the shadows since `mark`, which come from one arm of a branch and so do not reach the
    /// other. Those in a loop around the branch do reach it. The branch stands in `scope`.
    pub fn set_aside(&mut self, mark: usize, scope: usize) -> Vec<(Binding, Shadow)> {
        let mut aside = Vec::new();
        for binding in &self.history[mark..] {
            let is_in_one_arm = |shadow: &Shadow| -> bool { shadow.loop_scope.is_none_or(|own| own > scope) };
            if self.shadows.get(binding).is_some_and(is_in_one_arm) {
                aside.extend(self.shadows.remove_entry(binding));
            }
        }
        aside
    }

    pub fn restore(&mut self, aside: Vec<(Binding, Shadow)>) {
        self.shadows.extend(aside);
    }
}

impl Checker<'_> {
    /// Notes a read of the `name` that `scope` defines.
    pub(super) fn note_read(&self, scope: usize, name: &str, span: Span) -> Result<()> {
        let shadowing = &self.shadowing;
        let binding = (scope, name.to_string());
        if let Some(shadow) = shadowing.shadows.get(&binding) {
            return Err(self.lost_assignment(&binding, shadow.span).note(span, "its old value is read"));
        }
        let time = shadowing.clock.get() + 1;
        shadowing.clock.set(time);
        shadowing.last_reads.borrow_mut().insert(binding, Read { time, span });
        Ok(())
    }

    /// Notes that `name = ..` has just defined `name` in the innermost scope.
    pub(super) fn note_shadow(&mut self, name: &Name) -> Result<()> {
        let (innermost, outer) = self.scopes.split_last().expect("the function's scope is always there");
        let hidden = outer.iter().rposition(|scope| scope.contains_key(&name.text));
        let Some(scope) = hidden.filter(|_| innermost.contains_key(&name.text) && !self.path.is_dead) else {
            return Ok(());
        };
        let binding = (scope, name.text.clone());
        let outermost_loop = self.shadowing.loops.iter().find(|own| own.scope > scope).copied();
        match &outer[scope][&name.text].0 {
            Value::Poison | Value::PerElement => return Ok(()),
            Value::Indices(axes) if self.shadowing.loops.iter().any(|own| own.runs_over(axes)) => {
                let message = format!("`{}` is the index of a loop, so it cannot be assigned to", name.text);
                return Err(Diagnostic::new(name.span, message)
                    .help("give the new value another name, or count with a `mutable` scalar in a `while`"));
            }
            _ => {}
        }
        let last_read = self.shadowing.last_reads.borrow().get(&binding).copied();
        if let (Some(around), Some(read)) = (outermost_loop, last_read)
            && read.time > around.start
        {
            let error = self.lost_assignment(&binding, name.span);
            return Err(error.note(read.span, "the next iteration reads its old value"));
        }
        if !self.shadowing.shadows.contains_key(&binding) {
            let shadow = Shadow { span: name.span, loop_scope: outermost_loop.map(|own| own.scope) };
            self.shadowing.shadows.insert(binding.clone(), shadow);
            self.shadowing.history.push(binding);
        }
        Ok(())
    }

    fn lost_assignment(&self, (scope, name): &Binding, assignment: Span) -> Diagnostic {
        let (value, defined) = &self.scopes[*scope][name];
        let help = match value {
            Value::Int(_) | Value::Scalar(_) | Value::Indices(_) => format!(
                "declare it `mutable`, or copy an argument or an index, as in `mutable own = {name};`; for a new value, choose another name"
            ),
            Value::Accumulator(_) => {
                format!("refill it with `mma.fill {name}, ..` or `mma.load .., {name}`, or else choose another name")
            }
            _ => "only a `mutable` scalar can be assigned to; choose between views with `select`, or else choose another name".to_string(),
        };
        let message = format!(
            "`{name}` is not `mutable`, so this would define a new `{name}` and leave the outer one as it is"
        );
        Diagnostic::new(assignment, message).note(*defined, "the outer one is defined").help(help)
    }
}
