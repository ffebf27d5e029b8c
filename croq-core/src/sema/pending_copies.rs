//! Loads that are sure to be in flight, and the accesses that come too early for them.

use super::futures::DynamicFuture;
use crate::base::source::Span;
use crate::base::sym::Ranges;
use crate::ir::{Id, MBarrier, Stmt, View};

/// Older loads are forgotten, which keeps compile time linear in the source.
const MAX_PENDING_COPIES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Future {
    Static(Id<MBarrier>),
    Dynamic(DynamicFuture),
}

#[derive(Clone)]
pub(super) struct PendingCopy {
    pub future: Future,
    pub source: View,
    pub destination: View,
    pub start: Span,
    /// The depth of the scope in which it started.
    pub depth: usize,
}

#[derive(Default)]
pub(super) struct PendingCopies {
    copies: Vec<PendingCopy>,
    /// The loads whose data the current statement names through a dynamic future, with the views that it got for them.
    named_by_statement: Vec<PendingCopy>,
}

/// An access to a view that a load in flight reads or writes.
pub(super) struct EarlyAccess {
    pub view: Span,
    /// Completes "the view is .. it is in flight".
    pub how: &'static str,
    pub load: Span,
}

impl PendingCopies {
    pub fn start(&mut self, copy: PendingCopy) {
        self.copies.drain(..self.copies.len().saturating_sub(MAX_PENDING_COPIES));
        self.copies.push(copy);
    }

    pub fn end(&mut self, future: Future) {
        self.copies.retain(|copy| copy.future != future);
    }

    /// The loads of a scope that ends may never have started, so they are no longer sure to be in flight.
    pub fn leave_scope(&mut self, depth: usize) {
        self.copies.retain(|copy| copy.depth < depth);
    }

    pub fn begin_statement(&mut self) {
        self.named_by_statement.clear();
    }

    /// Each of `futures` takes the load of the next. In an inner scope that may not happen, or may happen often, so
    /// the loads count as started at its `depth`.
    pub fn rotate(&mut self, futures: &[DynamicFuture], depth: usize) {
        for copy in &mut self.copies {
            if let Some(at) = futures.iter().position(|future| copy.future == Future::Dynamic(*future)) {
                copy.future = Future::Dynamic(futures[(at + futures.len() - 1) % futures.len()]);
                copy.depth = depth;
            }
        }
    }

    /// Notes that `view` is the data of `future`, as the current statement names it.
    pub fn note_data(&mut self, future: DynamicFuture, view: &View) {
        if let Some(copy) = self.copies.iter().find(|copy| copy.future == Future::Dynamic(future)) {
            self.named_by_statement.push(PendingCopy { destination: view.clone(), ..copy.clone() });
        }
    }

    /// The first access of `stmt` that clashes with a load that started at `least_depth` or further in.
    pub fn early_access(&self, stmt: &Stmt, least_depth: usize, ranges: &Ranges) -> Option<EarlyAccess> {
        if self.copies.is_empty() {
            return None;
        }
        let clash =
            |view: &View, side: fn(&PendingCopy) -> &View, how: &'static str| -> Option<EarlyAccess> {
                let mut copies = self.copies.iter().chain(&self.named_by_statement);
                let copy = copies.find(|copy| copy.depth >= least_depth && side(copy).meets(view, ranges))?;
                Some(EarlyAccess { view: view.span, how, load: copy.start })
            };
        let early_read = stmt
            .reads()
            .into_iter()
            .find_map(|read| clash(read, |copy| &copy.destination, "read while a load into"));
        early_read.or_else(|| {
            let write = stmt.write()?;
            clash(write, |copy| &copy.destination, "written while a load into")
                .or_else(|| clash(write, |copy| &copy.source, "written while a load from"))
        })
    }
}
