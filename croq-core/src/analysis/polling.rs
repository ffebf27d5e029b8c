//! Finds the `while` loops that may be waiting for another thread, and the flags or locks that they poll.

use std::collections::BTreeSet;

use crate::ir::{AtomicOp, Buffer, Id, Stmt, StmtKind, flatten};

/// The atomics with which `stmt`, if it is a `while` loop, may be waiting for another thread. Adding to a counter is not one.
pub(crate) fn polling_atomics(stmt: &Stmt) -> Vec<&Stmt> {
    let StmtKind::Loop { bound: None, body, .. } = &stmt.kind else { return Vec::new() };
    let polls = |inner: &&Stmt| -> bool {
        inner.only_reads_atomically()
            || inner.atomic().is_some_and(|(op, _)| !matches!(op, AtomicOp::Add | AtomicOp::Sub))
    };
    flatten(body).into_iter().filter(polls).collect()
}

/// Whether `stmt` is a loop that may be waiting for another thread.
pub(crate) fn is_poll(stmt: &Stmt) -> bool {
    !polling_atomics(stmt).is_empty()
}

/// The buffers that hold flags or locks.
pub(crate) fn polled_buffers(body: &[Stmt]) -> BTreeSet<Id<Buffer>> {
    flatten(body).into_iter().flat_map(polling_atomics).filter_map(Stmt::written_buffer).collect()
}
