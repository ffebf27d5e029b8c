//! Runs the blocks of a cluster separately, on a target that has no clusters.
//!
//! Each block keeps its rank. It loads the tile of a multicast for itself, so it needs no signal from the others:
//!
//! ```text
//! wait empty                                        wait empty
//! copy.tma.multicast w[rank] => s      becomes      copy w[0] => s
//! ..                                                ..
//! arrive empty in every block                       arrive empty
//! ```
//!
//! That is the same program only if all the blocks come to these statements alike, which `thread_assignment` checks, and
//! if the signals carry nothing else from one block to another, which `cluster_independence` checks.

use crate::analysis::cluster_independence::shared_view;
use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::ir::{Launch, Level, Stmt, StmtKind, Sync, flatten, walk_mut};
use crate::target::Feature;
use crate::transform::Context;

pub(super) fn separate_blocks(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let target = &context.options.target;
    let tables = &mut *context.tables;
    let Some((rank, size)) = launch.cluster.filter(|_| !target.has(Feature::Clusters)) else { return Ok(()) };
    launch.has_separate_blocks = true;
    let stmts = flatten(&launch.body);
    if let Some(barrier) = stmts.iter().find(|stmt| size > 1 && matches!(stmt.kind, StmtKind::ClusterBarrier))
    {
        return Err(target.lacks_clusters("`sync.barrier : cluster`", barrier.span));
    }
    let in_block = |sym: &Sym, other: &Sym| -> Sym {
        let expanded = tables.ranges.expand(sym);
        if expanded.mentions(&mut |var| var == rank) { expanded.with(rank, other) } else { sym.clone() }
    };
    walk_mut(&mut launch.body, &mut |stmt| match &mut stmt.kind {
        StmtKind::ClusterBarrier => stmt.kind = StmtKind::Sync(Sync::Barrier(Level::Block)),
        StmtKind::AsyncCopy(copy) => {
            let Some(sets) = copy.tma.as_mut().and_then(|tma| tma.multicast.take()) else { return };
            let first = sets.first(rank, &tables.ranges);
            copy.source = copy.source.with_syms(&|sym| in_block(sym, &first));
            if let Some(mbarrier) = &mut copy.mbarrier {
                mbarrier.is_cluster_wide = true;
            }
        }
        _ => {}
    });
    let is_signal = |stmt: &&Stmt| -> bool { stmt.mbarrier().is_some_and(|event| event.is_cluster_wide) };
    let Some(signal) = flatten(&launch.body).into_iter().find(is_signal).filter(|_| size > 1) else {
        return Ok(());
    };
    let Some(view) = shared_view(&launch.body, (rank, size), tables) else { return Ok(()) };
    let construct = match signal.kind {
        StmtKind::AsyncCopy(_) => "a `.multicast` in a launch that may hand data to another block",
        _ => "a `trigger.cluster` that may hand data to another block",
    };
    let note = format!("another block may write this part of `{}`", tables.buffers[view.buffer].name);
    Err(target.lacks_clusters(construct, signal.span).note(view.span, note))
}
