//! Events, rings of events, and the futures of TMA loads.

use crate::base::diagnostic::Diagnostic;
use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::errors::{Error, Result};
use super::pending_copies::Future;
use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::ir::{Id, Level, MBarrier, MBarrierRef, Space, Stmt, StmtKind, Tables, View, flatten};
use crate::syntax::ast;
use crate::syntax::ast::{EventDeclarator, Name};

/// A waiter keeps the phases of a ring in one 32-bit word.
const MAX_SLOTS: u32 = 32;

/// How the program has used each event so far.
#[derive(Default)]
pub(super) struct EventUses {
    /// Futures not yet awaited.
    pending: BTreeSet<Id<MBarrier>>,
    /// Futures that signal another event instead of their own.
    handed_over: BTreeSet<Id<MBarrier>>,
    /// The first `wait` for each event, and whether it names a generation.
    waited: BTreeMap<Id<MBarrier>, (Span, bool)>,
    triggered: BTreeSet<Id<MBarrier>>,
}

impl EventUses {
    /// The errors for what would hang the launch with this `body`, or end a block with a load in flight.
    pub fn unmatched(&self, body: &[Stmt], tables: &Tables) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for future in &self.pending {
            let error =
                Diagnostic::new(tables.mbarriers[*future].span, "nothing waits for this asynchronous load");
            errors
                .push(error.help("`wait` for its future, or hand that to an event with `trigger e after f`"));
        }
        for load in flatten(body) {
            let Some(event) = tma_load_signal(load) else { continue };
            if tables.mbarriers[event.id].owner.is_none() && !self.waited.contains_key(&event.id) {
                errors.push(
                    Diagnostic::new(load.span, "nothing waits for the event that this load signals")
                        .help("`wait` for it before its data is read"),
                );
            }
        }
        for (id, (span, _)) in self.waited.iter().filter(|(id, _)| !self.triggered.contains(id)) {
            let event = &tables.mbarriers[*id];
            if !event.is_ready {
                errors.push(
                    Diagnostic::new(
                        *span,
                        format!("nothing triggers `{}`, so this waits for ever", event.name),
                    )
                    .help(format!("add `trigger {}` where its data is ready", event.name)),
                );
            }
        }
        errors
    }

    pub fn is_pending(&self, future: Id<MBarrier>) -> bool {
        self.pending.contains(&future) || self.handed_over.contains(&future)
    }
}

fn only_slot(event: Id<MBarrier>) -> MBarrierRef {
    MBarrierRef::new(event, 0.into())
}

fn every_slot(event: Id<MBarrier>, lengths: &[u32], first: &Sym) -> impl Iterator<Item = MBarrierRef> {
    (0..lengths.iter().product()).map(move |slot: u32| MBarrierRef::new(event, first + slot))
}

impl Checker<'_> {
    pub(super) fn declare_event(
        &mut self,
        declarator: &EventDeclarator,
        space: Option<Space>,
        arrivals: Option<&ast::Expr>,
    ) -> Result<()> {
        let EventDeclarator { name, slots: length, is_ready } = declarator;
        self.define(name, |checker| {
            if space != Some(Space::Shared) {
                return Err(
                    Error::new(name.span, "an event lives in shared memory").help("write `shared event`")
                );
            }
            let (lengths, slots) = checker.array_lengths(length)?;
            if slots > MAX_SLOTS {
                return Err(Error::new(
                    length[0].span,
                    format!("a ring has at most {MAX_SLOTS} events, not {slots}"),
                )
                .help("use two rings"));
            }
            let count = |count: &ast::Expr| -> Result<Vec<u32>> {
                match checker.int(count)?.sym.constant().and_then(|count| u32::try_from(count).ok()) {
                    Some(count @ 1..1_048_576) => Ok(vec![count; slots as usize]),
                    _ => Err(Error::new(count.span, "an arrival count is a constant from 1 to below 2^20")),
                }
            };
            let arrivals = arrivals.map(count).transpose()?.unwrap_or_default();
            let event =
                MBarrier { is_ready: *is_ready, arrivals, ..MBarrier::new(&name.text, slots, name.span) };
            let id = checker.tables.mbarriers.alloc(event);
            if checker.path.is_in_device_loop {
                checker.emit(StmtKind::RenewMBarrier { mbarrier: id, is_cluster_wide: false }, name.span);
            }
            Ok(if lengths.is_empty() {
                Value::Event(only_slot(id))
            } else {
                Value::Ring(id, lengths, 0.into())
            })
        })
    }

    pub(super) fn future_event(&mut self, future: &Name, slots: u32) -> Id<MBarrier> {
        let event = MBarrier::new(&format!("{}_done", future.text), slots, future.span);
        self.tables.mbarriers.alloc(MBarrier { owner: Some(Level::Block), ..event })
    }

    pub(super) fn start_future(&mut self, event: Id<MBarrier>) -> MBarrierRef {
        self.launch_mut().events.pending.insert(event);
        only_slot(event)
    }

    pub(super) fn await_future(&mut self, event: Id<MBarrier>, written: View, span: Span) {
        self.launch_mut().events.pending.remove(&event);
        self.launch_mut().pending_copies.end(Future::Static(event));
        self.emit(StmtKind::Wait(only_slot(event), Some(written)), span);
    }

    /// Checks `ring.at(n)`, the event of generation `n`.
    pub(super) fn generation(
        &mut self,
        event: Id<MBarrier>,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        let [order] = self.exactly(args, span)?;
        let order = self.int(order)?.sym;
        let (phase, slot) = self.tables.ranges.divide(&order, &self.tables.mbarriers[event].slots.into());
        let name = self.tables.mbarriers[event].name.clone();
        let slots = self.tables.mbarriers[event].slots;
        let slot = self.slot_in_range(&slot, slots, &name, span)?;
        Ok(Value::Event(MBarrierRef { phase: Some(phase), ..MBarrierRef::new(event, slot) }))
    }

    pub(super) fn event(&mut self, expr: &ast::Expr) -> Result<MBarrierRef> {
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
            Value::Future(written, Some(event)) if self.launch().events.is_pending(event) => {
                if self.launch_mut().events.handed_over.contains(&event) {
                    return Err(Error::new(span, "this future has been handed to an event")
                        .help("wait for the event"));
                }
                self.await_future(event, written, span);
            }
            Value::DynamicFuture(future) => self.wait_for_dynamic(future, span),
            Value::Ring(event, lengths, first) => every_slot(event, &lengths, &first)
                .try_for_each(|event| self.wait_for(Value::Event(event), span))?,
            // It is complete already.
            Value::Future(..) | Value::Spent => {}
            Value::Multiplied => self.emit(StmtKind::MmaCommit, span),
            Value::Event(event) => {
                let (_, by_generation) =
                    *self.launch_mut().events.waited.entry(event.id).or_insert((span, event.phase.is_some()));
                if by_generation != event.phase.is_some() {
                    return Err(Error::new(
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

    pub(super) fn trigger(
        &mut self,
        targets: &[ast::Expr],
        after: &[Name],
        is_cluster_wide: bool,
    ) -> Result<()> {
        if let ([_, second, ..], [_, ..]) = (targets, after) {
            return Err(Error::new(second.span, "a load can signal only one event")
                .help("`wait` for it, then trigger both"));
        }
        for target in targets {
            if is_cluster_wide {
                self.require_cluster("`trigger.cluster`", target.span)?;
            }
            let events = match self.value(target)? {
                Value::Event(event) => vec![event],
                Value::Ring(event, lengths, first) if after.is_empty() => {
                    every_slot(event, &lengths, &first).collect()
                }
                other => return Err(self.mismatch("an event", &other, target.span)),
            };
            for event in events {
                after.iter().try_for_each(|future| self.hand_over(future, &event))?;
                self.launch_mut().events.triggered.insert(event.id);
                self.emit(StmtKind::Trigger(MBarrierRef { is_cluster_wide, ..event }), target.span);
            }
        }
        Ok(())
    }

    /// Moves the load behind `future` down to here, where the event that it signals is known.
    /// Nothing can tell, because an asynchronous load may start as late as it likes.
    fn hand_over(&mut self, future: &Name, to: &MBarrierRef) -> Result<()> {
        let signalled = match self.lookup(future)? {
            Value::Future(_, Some(signalled))
                if self.launch_mut().events.pending.remove(&signalled)
                    && self
                        .launch()
                        .body
                        .iter()
                        .any(|stmt| tma_load_signal(stmt).is_some_and(|event| event.id == signalled)) =>
            {
                signalled
            }
            _ => {
                return Err(Error::new(
                    future.span,
                    "`after` takes a `tma.load.async` from this block that nothing has waited for",
                )
                .help("`wait` for anything else, then `trigger` without `after`"));
            }
        };
        self.launch_mut().events.handed_over.insert(signalled);
        self.launch_mut().pending_copies.end(Future::Static(signalled));
        let uses_it =
            |stmt: &mut Stmt| -> bool { stmt.mbarrier().is_some_and(|event| event.id == signalled) };
        let moved: Vec<Stmt> = self.launch_mut().body.extract_if(.., uses_it).collect();
        for mut stmt in moved {
            if let StmtKind::AsyncCopy(load) = &mut stmt.kind {
                load.mbarrier = Some(to.clone());
                self.launch_mut().body.push(stmt);
            }
        }
        Ok(())
    }
}

/// The event that `stmt` signals, if it is a load for which the program asks for TMA.
fn tma_load_signal(stmt: &Stmt) -> Option<&MBarrierRef> {
    match &stmt.kind {
        StmtKind::AsyncCopy(copy) if copy.tma.is_some() => copy.mbarrier.as_ref(),
        _ => None,
    }
}
