//! Loads that are sure to be in flight, and the accesses that come too early for them.

use super::Checker;
use super::futures::DynamicFuture;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::ir::{Id, MBarrier, Stmt, View};

/// Older ones are forgotten, which keeps compile time linear in the source.
const MAX_PENDING_COPIES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Future {
    Plain(Id<MBarrier>),
    DynamicFuture(DynamicFuture),
}

#[derive(Clone)]
pub(super) struct PendingCopy {
    future: Future,
    source: Option<View>,
    destination: View,
    start: Span,
    /// That of the scope in which it started.
    depth: usize,
}

impl Checker<'_> {
    /// The load is the last statement so far that writes anything.
    pub(super) fn start_pending_copy(&mut self, future: Future, destination: View, start: Span) {
        self.pending_copies.drain(..self.pending_copies.len().saturating_sub(MAX_PENDING_COPIES));
        let load = self.body.iter().rfind(|stmt| stmt.write().is_some());
        let source = load.and_then(|load| load.reads().pop().cloned());
        self.pending_copies.push(PendingCopy {
            future,
            source,
            destination,
            start,
            depth: self.scopes.len(),
        });
    }

    pub(super) fn end_pending_copy(&mut self, future: Future) {
        self.pending_copies.retain(|flight| flight.future != future);
    }

    /// Those from a scope that ends may never have started.
    pub(super) fn forget_pending_copies_from(&mut self, depth: usize) {
        self.pending_copies.retain(|flight| flight.depth < depth);
    }

    /// Each of `futures` takes the load of the next. In an inner scope that may not happen, or happen often.
    pub(super) fn rotate_pending_copies(&mut self, futures: &[DynamicFuture]) {
        let depth = self.scopes.len();
        for flight in &mut self.pending_copies {
            if let Some(at) = futures.iter().position(|own| flight.future == Future::DynamicFuture(*own)) {
                (flight.future, flight.depth) =
                    (Future::DynamicFuture(futures[(at + futures.len() - 1) % futures.len()]), depth);
            }
        }
    }

    /// Notes that `view` is the data of `future`, as the statement in hand names it.
    pub(super) fn note_data(&mut self, future: DynamicFuture, view: &View) {
        let flight = self.pending_copies.iter().find(|flight| flight.future == Future::DynamicFuture(future));
        self.early_data
            .extend(flight.map(|flight| PendingCopy { destination: view.clone(), ..flight.clone() }));
    }

    pub(super) fn check_reads(&mut self, stmt: &Stmt) {
        if self.pending_copies.is_empty() || self.path.is_dead {
            return;
        }
        // Under a condition in a loop, an earlier turn may have waited for what started before the loop.
        let is_sure = |flight: &&PendingCopy| -> bool { flight.depth >= self.path.turn_depth };
        let ranges = &self.tables.ranges;
        let pending_copies: Vec<&PendingCopy> =
            self.pending_copies.iter().chain(&self.early_data).filter(is_sure).collect();
        let into = |view: &View| -> Option<&PendingCopy> {
            pending_copies.iter().copied().find(|flight| flight.destination.meets(view, ranges))
        };
        let from = |view: &View| -> Option<&PendingCopy> {
            pending_copies
                .iter()
                .copied()
                .find(|flight| flight.source.iter().any(|source| source.meets(view, ranges)))
        };
        let early_read =
            stmt.reads().into_iter().find_map(|read| Some((read, into(read)?, "read while a load into")));
        let clash = early_read.or_else(|| {
            let write = stmt.write()?;
            let overwritten = into(write).map(|flight| (write, flight, "written while a load into"));
            overwritten.or_else(|| Some((write, from(write)?, "written while a load from")))
        });
        if let Some((view, flight, how)) = clash {
            let error =
                Diagnostic::new(view.span, format!("{} is {how} it is in flight", self.quote(view.span)))
                    .note(flight.start, "the load starts")
                    .help("`wait` for its future first");
            self.errors.push(error);
        }
    }
}
