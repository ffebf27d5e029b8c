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
    /// Futures not yet awaited.
    pending: BTreeSet<Id<Event>>,
    /// Futures that signal another event instead of their own.
    handed_over: BTreeSet<Id<Event>>,
    /// The first `wait`, and whether it names a generation.
    waited: BTreeMap<Id<Event>, (Span, bool)>,
    triggered: BTreeSet<Id<Event>>,
}

impl Uses {
    pub fn is_pending(&self, future: Id<Event>) -> bool {
        self.pending.contains(&future) || self.handed_over.contains(&future)
    }
}

fn only_slot(event: Id<Event>) -> EventRef {
    EventRef { event, slot: 0.into(), lap: None }
}

impl Checker<'_> {
    pub(super) fn declare_event(
        &mut self,
        declarator: &EventDeclarator,
        arrivals: Option<&ast::Expr>,
    ) -> Result<()> {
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
            let count = |count: &ast::Expr| -> Result<Vec<u32>> {
                match checker.int(count)?.sym.constant().and_then(|count| u32::try_from(count).ok()) {
                    Some(count @ 1..1_048_576) => Ok(vec![count; slots as usize]),
                    _ => Err(Diagnostic::new(
                        count.span,
                        "an arrival count is a constant from 1 to below 2^20",
                    )),
                }
            };
            let arrivals = arrivals.map(count).transpose()?.unwrap_or_default();
            let event = Event {
                name: name.text.clone(),
                slots,
                is_ready: *is_ready,
                owner: None,
                is_by_threads: false,
                arrivals,
                span: name.span,
            };
            let id = checker.tables.events.add(event);
            Ok(if length.is_some() { Value::Ring(id) } else { Value::Event(only_slot(id)) })
        })
    }

    pub(super) fn future_event(&mut self, future: &Name, slots: u32, is_by_threads: bool) -> Id<Event> {
        let (name, owner) = (format!("{}_done", future.text), Some(Level::Block));
        self.tables.events.add(Event {
            name,
            slots,
            is_ready: false,
            owner,
            is_by_threads,
            arrivals: Vec::new(),
            span: future.span,
        })
    }

    pub(super) fn start_future(&mut self, event: Id<Event>) -> EventRef {
        self.uses.pending.insert(event);
        only_slot(event)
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
        self.value(target).and_then(|value| self.wait_for(value, target.span))
    }

    pub(super) fn wait_for(&mut self, value: Value, span: Span) -> Result<()> {
        match value {
            Value::Future(landed, Some(event)) if self.uses.is_pending(event) => {
                if self.uses.handed_over.contains(&event) {
                    return Err(Diagnostic::new(span, "this future has been handed to an event")
                        .help("wait for the event"));
                }
                self.await_future(event, landed, span);
            }
            Value::Roaming(future) => self.land(future, span),
            // It is complete already.
            Value::Future(..) | Value::Spent => {}
            Value::Multiplied => self.emit(StmtKind::MmaCommit, span),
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
            Value::Future(_, Some(own))
                if self.uses.pending.remove(&own)
                    && self.body.iter().any(
                        |stmt| matches!(&stmt.kind, StmtKind::TmaLoad { event, .. } if event.event == own),
                    ) =>
            {
                own
            }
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
            if let StmtKind::TmaLoad { source, destination, eviction, .. } = stmt.kind {
                self.emit(StmtKind::TmaLoad { source, destination, event: to.clone(), eviction }, stmt.span);
            }
        }
        Ok(())
    }

    /// Reports what would hang, or end a block with a load in flight.
    pub(super) fn check_events(&mut self) {
        for future in &self.uses.pending {
            let error =
                Diagnostic::new(self.tables.events[*future].span, "nothing waits for this asynchronous load");
            self.errors.push(error.help("name it, then `wait` for it or write `trigger e after` it"));
        }
        for load in self.launches.iter().flat_map(|launch| crate::ir::flatten(&launch.body)) {
            let StmtKind::TmaLoad { event, .. } = &load.kind else { continue };
            if self.tables.events[event.event].owner.is_none() && !self.uses.waited.contains_key(&event.event)
            {
                self.errors
                    .push(Diagnostic::new(load.span, "nothing waits for the event that this load signals"));
            }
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
