//! Says how far a program's own signals reach, and so where the compiler has to add to them.

use super::cpp::DeviceCode;
use super::polling::is_poll;
use crate::ir::{Level, Stmt, StmtKind, Tables, Threads, flatten};

/// The level whose threads divide the work of `stmt` between them, as they do for a copy or for a statement on a tile.
pub(crate) fn sharing_level(stmt: &Stmt, tables: &Tables) -> Level {
    let tiles = stmt.accumulators().into_iter().filter_map(|id| tables.accumulators[id].tile);
    tiles.map(|tile| tile.holder()).fold(stmt.exec.scope, Level::max)
}

/// Whether `stmt` itself waits for an event, a named barrier or a flag.
pub(crate) fn waits_for_signal(stmt: &Stmt, tables: &Tables) -> bool {
    match &stmt.kind {
        StmtKind::Wait(mbarrier, _) => tables.mbarriers[mbarrier.id].owner.is_none(),
        StmtKind::NamedBarrier { waits, .. } => *waits,
        _ => is_poll(stmt),
    }
}

/// The threads that wait for a signal outside every role. C++ that may wait or signal could do so for `everyone`.
pub(crate) fn threads_that_order_themselves(
    body: &[Stmt],
    everyone: Threads,
    cpp: &DeviceCode<'_>,
    tables: &Tables,
) -> Threads {
    let stmts = flatten(body);
    let is_opaque = |stmt: &&Stmt| -> bool {
        matches!(&stmt.kind, StmtKind::Raw(raw) if cpp.behaviour(raw).opaque_word.is_some())
    };
    if !stmts.iter().any(|stmt| stmt.is_partition()) || stmts.iter().any(is_opaque) {
        return everyone;
    }
    waiters_outside_roles(body, tables)
}

fn waiters_outside_roles(body: &[Stmt], tables: &Tables) -> Threads {
    let mut waiters = Threads::default();
    for stmt in body.iter().filter(|stmt| !stmt.is_partition()) {
        if waits_for_signal(stmt, tables) {
            waiters = waiters | stmt.exec.active;
        }
        for inner in stmt.bodies() {
            waiters = waiters | waiters_outside_roles(inner, tables);
        }
    }
    waiters
}
