//! Finds the `while` loops that may be waiting for another thread, and the flags or locks that they poll.

use std::collections::BTreeSet;

use crate::ir::{AtomicOp, Buffer, Id, Stmt, StmtKind, flatten};

/// The atomics with which a `while` loop may be waiting for another thread. Counting is no wait.
pub(crate) fn polling_atomics(stmt: &Stmt) -> Vec<&Stmt> {
    let StmtKind::Loop { bound: None, body, .. } = &stmt.kind else { return Vec::new() };
    let polls = |own: &&Stmt| -> bool {
        own.only_reads_atomically()
            || own.atomic().is_some_and(|(op, _)| !matches!(op, AtomicOp::Add | AtomicOp::Sub))
    };
    flatten(body).into_iter().filter(polls).collect()
}

pub(crate) fn is_poll(stmt: &Stmt) -> bool {
    !polling_atomics(stmt).is_empty()
}

/// The buffers that hold flags or locks.
pub(crate) fn polled_buffers(body: &[Stmt]) -> BTreeSet<Id<Buffer>> {
    flatten(body).into_iter().flat_map(polling_atomics).filter_map(Stmt::written_buffer).collect()
}
