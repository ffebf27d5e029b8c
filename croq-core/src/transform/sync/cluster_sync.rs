//! Adds what blocks need when they wait for each other, in a cluster or in a cooperative launch.
//!
//! Fences around each such signal let the other blocks see this block's writes to global memory.
//!
//! ```text
//! y[block] = 1                  y[block] = 1
//! barrier cluster               fence.device
//! z[block] = y[0]         =>    barrier cluster
//!                               fence.device
//!                               z[block] = y[0]
//! ```

use std::collections::BTreeSet;

use crate::analysis::cluster_independence::shared_view;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Buffer, ExecInfo, FenceScope, Id, Launch, Level, MBarrier, MBarrierRef, Space, Stmt, StmtKind, Sync,
    Tables, Threads, flatten, rewrite,
};
use crate::transform::Context;

fn is_barrier_of_blocks(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::ClusterBarrier | StmtKind::GridBarrier(_))
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &mut *context.tables;
    if launch.hardware_cluster().is_none() && !launch.is_cooperative {
        return Ok(());
    }
    let stmts = flatten(&launch.body);
    let everyone = Threads::range(0..launch.threads);
    for stmt in &stmts {
        if is_barrier_of_blocks(stmt) && stmt.exec.active != everyone {
            return Err(Diagnostic::new(
                stmt.span,
                "this barrier is for all the threads of each block, and only some come here",
            )
            .help("move it out of the condition or level that leaves some out"));
        }
        if matches!(stmt.kind, StmtKind::TmaLoad { multicast: Some(_), .. })
            && stmt.exec.scope != Level::Block
        {
            return Err(Diagnostic::new(
                stmt.span,
                "the threads that come to a multicast must all ask for the same tile",
            )
            .help("move it to the `block` level, or into one role"));
        }
    }
    let (before, after) = fences(launch, tables);
    let cluster_wide: BTreeSet<Id<MBarrier>> = stmts
        .iter()
        .filter_map(|stmt| stmt.mbarrier())
        .filter(|mbarrier| mbarrier.is_cluster_wide)
        .map(|mbarrier| mbarrier.id)
        .collect();
    rewrite(&mut launch.body, &mut |stmt| {
        let (before, after) = match &stmt.kind {
            // The future of a multicast does not say when the other blocks are done with the buffer, so they meet first.
            StmtKind::TmaLoad { multicast: Some(_), mbarrier, .. }
                if tables.mbarriers[mbarrier.id].owner.is_some() =>
            {
                let ready = MBarrierRef::new(
                    tables.mbarriers.alloc(MBarrier::new("all_ready", 1, stmt.span)),
                    0.into(),
                );
                let trigger = StmtKind::Trigger(MBarrierRef { is_cluster_wide: true, ..ready.clone() });
                let exec = ExecInfo { executing: stmt.exec.active, ..stmt.exec };
                let beside = |kind: StmtKind| -> Stmt { Stmt { kind, exec, span: stmt.span } };
                return vec![beside(trigger), beside(StmtKind::Wait(ready, None)), stmt];
            }
            StmtKind::Trigger(mbarrier) if mbarrier.is_cluster_wide => (&before[..], &[][..]),
            StmtKind::Wait(mbarrier, _) if cluster_wide.contains(&mbarrier.id) => (&[][..], &after[..]),
            _ if is_barrier_of_blocks(&stmt) => (&before[..], &after[..]),
            _ => return vec![stmt],
        };
        let around = |kinds: &[StmtKind]| -> Vec<Stmt> {
            kinds.iter().map(|kind| stmt.sibling(kind.clone())).collect()
        };
        [around(before), vec![stmt.clone()], around(after)].concat()
    });
    Ok(())
}

/// The fences that go before a signal to other blocks, and those that go after the wait for it. There are none unless the
/// launch reads what it writes to global memory, or TMA may write where another block or role does.
fn fences(launch: &Launch, tables: &mut Tables) -> (Vec<StmtKind>, Vec<StmtKind>) {
    let stmts = &flatten(&launch.body);
    let written = launch.written_tensors(tables);
    let read_back: BTreeSet<Id<Buffer>> = stmts
        .iter()
        .flat_map(|stmt| stmt.reads())
        .map(|view| view.buffer)
        .filter(|id| written.contains(id))
        .collect();
    let only_stores = read_back.is_empty() && !stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::Raw(_)));
    // The waits are spared only around events. A barrier of a cluster or a grid always has them.
    let only_events = !launch.is_cooperative && !stmts.iter().any(|stmt| is_barrier_of_blocks(stmt));
    let cluster = launch.cluster.filter(|_| only_stores && only_events);
    let has_tma = super::flag_fences::tma_shares_a_tensor(stmts, tables)
        && cluster.is_none_or(|cluster| shared_view(&launch.body, cluster, tables).is_some());
    let fence = (!read_back.is_empty()).then_some(StmtKind::Fence(FenceScope::Device));
    let [wait, proxy] =
        [Sync::StoreWait, Sync::ProxyFence].map(|sync| has_tma.then(|| StmtKind::Sync(sync(Space::Global))));
    (
        [wait, proxy.clone(), fence.clone()].into_iter().flatten().collect(),
        [fence, proxy].into_iter().flatten().collect(),
    )
}
