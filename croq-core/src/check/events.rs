//! Events, rings of events, and the futures of TMA loads.

use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Event, EventRef, Id, Level, Stmt, StmtKind, View};
use crate::source::Span;
use crate::sym::Sym;
use crate::syntax::ast::{self, EventDeclarator, Name};

/// A waiter keeps the phases of a ring in one 32-bit word.
const MAX_SLOTS: u32 = 32;

/// How the program has used each event so far.
#[derive(Default)]
pub(super) struct Uses {
    /// Futures not yet awaited, each with the depth of the scope that started it.
    pending: BTreeMap<Id<Event>, usize>,
    /// Futures that signal another event instead of their own.
    handed_over: BTreeSet<Id<Event>>,
    /// The first `wait`, and whether it names a generation.
    waited: BTreeMap<Id<Event>, (Span, bool)>,
    triggered: BTreeSet<Id<Event>>,
}

impl Uses {
    pub fn is_pending(&self, future: Id<Event>) -> bool {
        self.pending.contains_key(&future) || self.handed_over.contains(&future)
    }
}

fn only_slot(event: Id<Event>) -> EventRef {
    EventRef { event, slot: 0.into(), lap: None }
}

impl Checker<'_> {
    pub(super) fn declare_event(&mut self, declarator: &EventDeclarator) -> Result<()> {
        let EventDeclarator { name, slots: length, is_ready } = declarator;
        self.define(name, |checker| {
            let mut slots = 1;
            if let Some(length) = length {
                let count = checker.int(length)?.sym;
                slots = checker.fixed(&count, "the length of a ring", length.span)?;
                if slots > MAX_SLOTS {
                    return Err(Diagnostic::new(
                        length.span,
                        format!("a ring has at most {MAX_SLOTS} events, not {slots}"),
                    ));
                }
            }
            let event = Event {
                name: name.text.clone(),
                slots,
                is_ready: *is_ready,
                owner: None,
                arrivals: Vec::new(),
                span: name.span,
            };
            let id = checker.tables.events.add(event);
            Ok(if length.is_some() { Value::Ring(id) } else { Value::Event(only_slot(id)) })
        })
    }

    pub(super) fn future_event(&mut self, future: &Name) -> EventRef {
        let name = format!("{}_done", future.text);
        let event = Event {
            name,
            slots: 1,
            is_ready: false,
            owner: Some(Level::Block),
            arrivals: Vec::new(),
            span: future.span,
        };
        let id = self.tables.events.add(event);
        self.uses.pending.insert(id, self.scopes.len());
        only_slot(id)
    }

    pub(super) fn await_future(&mut self, event: Id<Event>, landed: View, span: Span) {
        self.uses.pending.remove(&event);
        self.emit(StmtKind::Wait(only_slot(event), Some(landed)), span);
    }

    pub(super) fn ring_slot(
        &mut self,
        event: Id<Event>,
        slot: &Sym,
        lap: Option<Sym>,
        span: Span,
    ) -> Result<Value> {
        let (name, slots) = (self.tables.events[event].name.clone(), self.tables.events[event].slots);
        Ok(Value::Event(EventRef { event, slot: self.slot_in_range(slot, slots, &name, span)?, lap }))
    }

    /// `ring.at(n)`.
    pub(super) fn generation(&mut self, event: Id<Event>, args: &[ast::Expr], span: Span) -> Result<Value> {
        let [order] = self.exactly(args, span)?;
        let order = self.int(order)?.sym;
        let (lap, slot) = self.tables.ranges.divide(&order, &self.tables.events[event].slots.into());
        self.ring_slot(event, &slot, Some(lap), span)
    }

    pub(super) fn event(&mut self, expr: &ast::Expr) -> Result<EventRef> {
        match self.value(expr)? {
            Value::Event(event) => Ok(event),
            other => Err(self.mismatch("an event", &other, expr.span)),
        }
    }

    pub(super) fn wait(&mut self, target: &ast::Expr) -> Result<()> {
        let span = target.span;
        match self.value(target)? {
            Value::Future(landed, Some(event)) if self.uses.is_pending(event) => {
                if self.uses.pending.get(&event) != Some(&self.scopes.len()) {
                    self.uses.pending.remove(&event);
                    return Err(Diagnostic::new(
                        span,
                        "a future is awaited in the block that starts it, unless it triggers an event",
                    )
                    .help("to wait elsewhere, write `trigger e after` it and wait for `e`"));
                }
                self.await_future(event, landed, span);
            }
            // It is complete already.
            Value::Future(..) => {}
            Value::Event(event) => {
                let (_, by_generation) =
                    *self.uses.waited.entry(event.event).or_insert((span, event.lap.is_some()));
                if by_generation != event.lap.is_some() {
                    return Err(Diagnostic::new(
                        span,
                        "this event is awaited both with and without `.at(..)`, which count phases apart",
                    )
                    .help("use one form in every `wait`"));
                }
                self.emit(StmtKind::Wait(event, None), span);
            }
            other => return Err(self.mismatch("an event or a future", &other, span)),
        }
        Ok(())
    }

    pub(super) fn trigger(&mut self, targets: &[ast::Expr], after: &[Name]) -> Result<()> {
        if let ([_, second, ..], [_, ..]) = (targets, after) {
            return Err(Diagnostic::new(second.span, "a load can signal only one event"));
        }
        for target in targets {
            let event = self.event(target)?;
            after.iter().try_for_each(|future| self.hand_over(future, &event))?;
            self.uses.triggered.insert(event.event);
            self.emit(StmtKind::Trigger(event), target.span);
        }
        Ok(())
    }

    /// Moves the load behind `future` down to here, where the event that it signals is known.
    /// Nothing can tell, because an asynchronous load may start as late as it likes.
    fn hand_over(&mut self, future: &Name, to: &EventRef) -> Result<()> {
        let own = match self.lookup(&future.text, future.span)? {
            Value::Future(_, Some(own)) if self.uses.pending.remove(&own) == Some(self.scopes.len()) => own,
            _ => {
                return Err(Diagnostic::new(
                    future.span,
                    "`after` takes a `tma.load.async` from this block that nothing has waited for",
                ));
            }
        };
        self.uses.handed_over.insert(own);
        let is_own = |stmt: &mut Stmt| -> bool { stmt.event().is_some_and(|event| event.event == own) };
        let own: Vec<Stmt> = self.body.extract_if(.., is_own).collect();
        for stmt in own {
            if let StmtKind::TmaLoad { source, destination, .. } = stmt.kind {
                self.emit(StmtKind::TmaLoad { source, destination, event: to.clone() }, stmt.span);
            }
        }
        Ok(())
    }

    /// Reports what would hang, or end a block with a load in flight.
    pub(super) fn check_events(&mut self) {
        for future in self.uses.pending.keys() {
            let error =
                Diagnostic::new(self.tables.events[*future].span, "nothing waits for this asynchronous load");
            self.errors.push(error.help("name it, then `wait` for it or write `trigger e after` it"));
        }
        for (id, (span, _)) in self.uses.waited.iter().filter(|(id, _)| !self.uses.triggered.contains(id)) {
            let event = &self.tables.events[*id];
            if !event.is_ready {
                self.errors.push(Diagnostic::new(
                    *span,
                    format!("nothing triggers `{}`, so this waits for ever", event.name),
                ));
            }
        }
    }
}
