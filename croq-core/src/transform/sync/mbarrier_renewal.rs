//! Makes an event that is declared in a loop new in each iteration.
//!
//! The threads that come to the declaration meet, so that all are done with the old event. One of them sets
//! it up again, and they meet once more before any uses it.

use std::collections::BTreeSet;

use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{Id, Launch, Level, MBarrier, Stmt, StmtKind, Sync, flatten, walk_mut};
use crate::transform::Context;

/// Drops the renewals of unused events, and marks those of events that other blocks signal.
pub(crate) fn classify(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    let stmts = flatten(&launch.body);
    let is_from_afar = |stmt: &&&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::TmaLoad { is_multicast: true, .. })
            || stmt.mbarrier().is_some_and(|mbarrier| mbarrier.is_cluster_wide)
    };
    let mbarrier = |stmt: &&Stmt| -> Option<Id<MBarrier>> { Some(stmt.mbarrier()?.id) };
    let used: BTreeSet<Id<MBarrier>> = stmts.iter().filter_map(mbarrier).collect();
    let cluster_wide: BTreeSet<Id<MBarrier>> =
        stmts.iter().filter(is_from_afar).filter_map(mbarrier).collect();
    walk_mut(&mut launch.body, &mut |stmt| match &mut stmt.kind {
        StmtKind::RenewMBarrier { mbarrier, .. } if !used.contains(mbarrier) => {
            stmt.kind = StmtKind::Block(Vec::new())
        }
        StmtKind::RenewMBarrier { mbarrier, is_cluster_wide } => {
            *is_cluster_wide = cluster_wide.contains(mbarrier)
        }
        _ => {}
    });
    Ok(())
}

pub(crate) fn run(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    insert_barriers(&mut launch.body)
}

/// Puts barriers around each run of renewals.
fn insert_barriers(body: &mut Vec<Stmt>) -> Result<()> {
    let is_renewal = |stmt: &Stmt| -> bool { matches!(stmt.kind, StmtKind::RenewMBarrier { .. }) };
    let mut rest = std::mem::take(body).into_iter().peekable();
    while let Some(mut stmt) = rest.next() {
        if !is_renewal(&stmt) {
            stmt.bodies_mut().into_iter().try_for_each(insert_barriers)?;
            body.push(stmt);
            continue;
        }
        if stmt.exec.attainable < Level::Block {
            return Err(Diagnostic::new(
                stmt.span,
                "each iteration sets this event up anew, but the threads cannot all meet here to do so",
            )
            .help("declare it outside the loop or branch that differs between threads"));
        }
        let mut run = vec![stmt];
        run.extend(std::iter::from_fn(|| rest.next_if(is_renewal)));
        let mut meeting = vec![run[0].sibling(StmtKind::Sync(Sync::Barrier(Level::Block)))];
        if run.iter().any(|own| matches!(own.kind, StmtKind::RenewMBarrier { is_cluster_wide: true, .. })) {
            meeting = vec![run[0].sibling(StmtKind::ClusterBarrier)];
        }
        body.extend([meeting.clone(), run, meeting].concat());
    }
    Ok(())
}
