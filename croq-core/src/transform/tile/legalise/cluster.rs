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
//! if the signals carry nothing else from one block to another, which is checked here.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::disjointness::{AccessPair, Region};
use crate::base::diagnostic::Result;
use crate::base::sym::{Atom, Sym, Var};
use crate::ir::{
    Buffer, Id, Launch, Level, Space, Stmt, StmtKind, Sync, Tables, Variable, View, flatten, walk_mut,
};
use crate::target::{Feature, Target};
use crate::transform::Context;

pub(super) fn separate_blocks(launch: &mut Launch, context: &Context<'_>) -> Result<()> {
    let target = &context.options.target;
    let tables = &*context.tables;
    let Some((rank, size)) = launch.cluster.filter(|_| !target.has(Feature::Clusters)) else { return Ok(()) };
    launch.has_separate_blocks = true;
    if size > 1 {
        check_independence(&flatten(&launch.body), (rank, size), target, tables)?;
    }
    let in_first_block = |sym: &Sym| -> Sym {
        let expanded = tables.ranges.expand(sym);
        if expanded.mentions(&mut |var| var == rank) { expanded.with(rank, &0.into()) } else { sym.clone() }
    };
    walk_mut(&mut launch.body, &mut |stmt| match &mut stmt.kind {
        StmtKind::ClusterBarrier => stmt.kind = StmtKind::Sync(Sync::Barrier(Level::Block)),
        StmtKind::AsyncCopy(copy) if copy.tma.is_some_and(|tma| tma.is_multicast) => {
            copy.source = copy.source.with_syms(&in_first_block);
            if let Some(tma) = &mut copy.tma {
                tma.is_multicast = false;
            }
            if let Some(mbarrier) = &mut copy.mbarrier {
                mbarrier.is_cluster_wide = true;
            }
        }
        _ => {}
    });
    Ok(())
}

/// Refuses the statements by which one block of a cluster may wait for the work of another.
fn check_independence(stmts: &[&Stmt], cluster: (Var, u32), target: &Target, tables: &Tables) -> Result<()> {
    if let Some(barrier) = stmts.iter().find(|stmt| matches!(stmt.kind, StmtKind::ClusterBarrier)) {
        return Err(target.lacks_clusters("`sync.barrier : cluster`", barrier.span));
    }
    let is_signal = |stmt: &&&Stmt| -> bool { stmt.mbarrier().is_some_and(|event| event.is_cluster_wide) };
    let Some(signal) = stmts.iter().find(is_signal) else { return Ok(()) };
    match read_across_blocks(stmts, cluster, tables) {
        Some(read) => {
            let note =
                format!("another block may have written this part of `{}`", tables.buffers[read.buffer].name);
            let construct = "a `trigger.cluster` that may hand data to another block";
            Err(target.lacks_clusters(construct, signal.span).note(read.span, note))
        }
        None => Ok(()),
    }
}

/// A view of global memory that one block of a cluster reads, and another may write.
fn read_across_blocks<'a>(stmts: &[&'a Stmt], cluster: (Var, u32), tables: &Tables) -> Option<&'a View> {
    let mut written: BTreeMap<Id<Buffer>, Vec<&View>> = BTreeMap::new();
    for view in stmts.iter().flat_map(|stmt| stmt.raw_writes().chain(stmt.write())) {
        if tables.buffers[view.buffer].space == Space::Global {
            written.entry(view.buffer).or_default().push(view);
        }
    }
    let used: BTreeSet<Variable> = stmts.iter().flat_map(|stmt| stmt.inputs(tables)).collect();
    let fetched = |stmt: &'a Stmt| -> Option<&'a View> {
        let StmtKind::Atomic { old, element, .. } = &stmt.kind else { return None };
        used.contains(&Variable::Scalar(*old)).then_some(element)
    };
    let mut reads = stmts.iter().flat_map(|stmt| stmt.reads().into_iter().chain(fetched(stmt)));
    reads.find(|read| {
        let mut writes = written.get(&read.buffer).into_iter().flatten();
        writes.any(|write| !meet_only_within_a_block([read, write], cluster, tables))
    })
}

/// Whether two views of one tensor are proved to share no element where their blocks have different ranks.
fn meet_only_within_a_block(views: [&View; 2], (rank, size): (Var, u32), tables: &Tables) -> bool {
    let ranges = &tables.ranges;
    let [first, second] = views.map(|view| Region::of(view, &tables.buffers[view.buffer], ranges, &[]));
    // The proof takes each quotient or remainder of a block's indices to be the same on both sides.
    let hides_rank =
        |atom: &Atom| -> bool { !matches!(atom, Atom::Var(_)) && atom.mentions(&mut |var| var == rank) };
    let pair = AccessPair { regions: [&first, &second], ranges, loops: &[] };
    !first.indices().chain(second.indices()).flat_map(Sym::atoms).any(hides_rank)
        && pair.is_owned_by([rank, rank], &size.into())
}
