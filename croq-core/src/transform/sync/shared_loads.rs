//! Brings together the threads that share a load in the place of TMA, where the program signals for only some of them.
//!
//! One thread issues a TMA load, so it is enough for that thread to wait before it and to trigger its event after it. When
//! all the threads make the copy, that thread has to stand for the others.
//!
//! ```text
//! if t == 0 { wait empty }                  if t == 0 { wait empty }
//! copy x => s completing full       =>      barrier block
//! if t == 0 { arrive full }                 copy x => s completing full
//!                                           barrier block
//!                                           if t == 0 { arrive full }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::signalling::waits_for_signal;
use crate::ir::{Id, Level, MBarrier, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite};

/// The threads that can reach a statement, and the widest level in which all of those do the same there.
type Participants = (Threads, Level);

/// The event that `stmt` signals, if it is a copy by threads that signals one of the program's.
pub(super) fn event_of(stmt: &Stmt, tables: &Tables) -> Option<Id<MBarrier>> {
    let StmtKind::Copy { mbarrier: Some(mbarrier), .. } = &stmt.kind else { return None };
    tables.mbarriers[mbarrier.id].owner.is_none().then_some(mbarrier.id)
}

pub(super) fn insert_barriers(body: &mut Vec<Stmt>, tables: &Tables) {
    let stmts = flatten(body);
    if stmts.iter().all(|stmt| event_of(stmt, tables).is_none()) {
        return;
    }
    let mut waits: BTreeSet<Participants> = BTreeSet::new();
    let mut triggers: BTreeMap<Id<MBarrier>, BTreeSet<Participants>> = BTreeMap::new();
    for stmt in stmts {
        let exec = &stmt.exec;
        if let StmtKind::Trigger(mbarrier) = &stmt.kind {
            triggers.entry(mbarrier.id).or_default().insert((exec.active, exec.uniform.min(exec.scope)));
        } else if waits_for_signal(stmt, tables) {
            let level = if stmt.mbarrier().is_some() { exec.uniform.min(exec.scope) } else { exec.uniform };
            waits.insert((exec.active, level));
        }
    }
    rewrite(body, &mut |stmt| {
        let Some(event) = event_of(&stmt, tables).filter(|_| stmt.exec.scope > Level::Thread) else {
            return vec![stmt];
        };
        let barrier = |is_needed: bool| -> Option<Stmt> {
            is_needed.then(|| stmt.sibling(StmtKind::Sync(Sync::Barrier(stmt.exec.scope))))
        };
        let before = barrier(waits.iter().any(|wait| leaves_some_out(*wait, &stmt)));
        let after =
            barrier(triggers.get(&event).into_iter().flatten().any(|each| leaves_some_out(*each, &stmt)));
        before.into_iter().chain([stmt]).chain(after).collect()
    });
}

/// Whether the thread that would issue `copy` may be among these participants without all those that share it.
fn leaves_some_out((threads, level): Participants, copy: &Stmt) -> bool {
    copy.exec.active.groups(copy.exec.scope).any(|sharers| {
        let are_alike = level >= copy.exec.scope || sharers.groups(level).count() == 1;
        threads.contains(sharers.first()) && !(sharers.is_within(threads) && are_alike)
    })
}
