//! Initialises an mbarrier again in each iteration of the loop that it is declared in.
//!
//! A barrier before that makes sure that all threads are done with the old mbarrier, and one after it that none uses the
//! new one too early.
//!
//! ```text
//! for i < n {               for i < n {
//!   renew full        =>      barrier block
//!   ..                        renew full
//! }                           barrier block
//!                             ..
//!                           }
//! ```

use std::collections::BTreeSet;

use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{Id, Launch, Level, MBarrier, Stmt, StmtKind, Sync, flatten, walk_mut};
use crate::transform::Context;

/// Drops the renewals of unused mbarriers, and marks those of mbarriers that other blocks arrive at.
pub(crate) fn classify(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    let stmts = flatten(&launch.body);
    let has_cluster = launch.hardware_cluster().is_some();
    let reaches_other_blocks = |stmt: &&&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::TmaLoad { multicast: Some(_), .. })
            || stmt.mbarrier().is_some_and(|mbarrier| mbarrier.is_cluster_wide)
    };
    let mbarrier = |stmt: &&Stmt| -> Option<Id<MBarrier>> { Some(stmt.mbarrier()?.id) };
    let used: BTreeSet<Id<MBarrier>> = stmts.iter().filter_map(mbarrier).collect();
    let cluster_wide: BTreeSet<Id<MBarrier>> =
        stmts.iter().filter(reaches_other_blocks).filter_map(mbarrier).collect();
    walk_mut(&mut launch.body, &mut |stmt| match &mut stmt.kind {
        StmtKind::RenewMBarrier { mbarrier, .. } if !used.contains(mbarrier) => {
            stmt.kind = StmtKind::Block(Vec::new())
        }
        StmtKind::RenewMBarrier { mbarrier, is_cluster_wide } => {
            *is_cluster_wide = has_cluster && cluster_wide.contains(mbarrier)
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
            for inner in stmt.bodies_mut() {
                insert_barriers(inner)?;
            }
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
        let mut barrier = vec![run[0].sibling(StmtKind::Sync(Sync::Barrier(Level::Block)))];
        if run
            .iter()
            .any(|renewal| matches!(renewal.kind, StmtKind::RenewMBarrier { is_cluster_wide: true, .. }))
        {
            barrier = vec![run[0].sibling(StmtKind::ClusterBarrier)];
        }
        body.extend([barrier.clone(), run, barrier].concat());
    }
    Ok(())
}
