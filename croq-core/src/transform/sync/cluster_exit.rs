//! Keeps each block of a cluster from exiting while another may still signal it, or load into it.
//!
//! A barrier before each exit does that. A signal that is still on its way to a block that has exited is a fault, so the barrier
//! must order the signals too, which takes a fence. The releases of a ring need none if all the blocks make them alike: each
//! block then knows from its own how many are to come, and *drains* the ring by waiting for them.
//!
//! ```text
//! mbarrier empty[4]                           mbarrier empty[4] drained
//! for k < n {                                 for k < n {
//!   wait full[k % 4]                   =>       wait full[k % 4]
//!   arrive empty[k % 4] in every block          arrive empty[k % 4] in every block
//! }                                           }
//!                                             barrier cluster relaxed
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::uniformity::{Blocks, Uniformity};
use crate::base::diagnostic::Result;
use crate::ir::{Id, Jump, Launch, Level, MBarrier, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let Some(size) = launch.hardware_cluster() else { return Ok(()) };
    let uniformity = context.uniformity.as_ref().expect("threads have been assigned");
    let drained =
        if size > 1 { drainable(&launch.body, uniformity, context.tables) } else { Some(BTreeMap::new()) };
    insert_barriers(&mut launch.body, Threads::range(0..launch.threads), drained.is_none());
    for (id, warp) in drained.into_iter().flatten() {
        context.tables.mbarriers[id].drained_by = Some(warp);
    }
    Ok(())
}

/// The mbarriers that other blocks signal, each with a warp that can drain it, if all of them have one.
fn drainable(body: &[Stmt], uniformity: &Uniformity, tables: &Tables) -> Option<BTreeMap<Id<MBarrier>, u32>> {
    let stmts = flatten(body);
    let mut signalled = BTreeSet::new();
    // For each mbarrier, the statements that do more than wait for it.
    let mut uses: BTreeMap<Id<MBarrier>, usize> = BTreeMap::new();
    let mut warps = BTreeMap::new();
    let mut exits_early = false;
    for stmt in stmts {
        match (&stmt.kind, stmt.mbarrier()) {
            (StmtKind::Wait(..), _) => {}
            (StmtKind::Jump(Jump::Exit), _) => exits_early = true,
            (StmtKind::RenewMBarrier { mbarrier, .. }, _) => *uses.entry(*mbarrier).or_default() += 1,
            (StmtKind::Loop { body, .. }, _) => {
                // After a wait, the signals of one warp cannot pile up over several phases, which a parity would not tell apart.
                let after_a_wait = body.iter().skip_while(|stmt| !matches!(stmt.kind, StmtKind::Wait(..)));
                warps.extend(after_a_wait.filter_map(|stmt| common_release(stmt, uniformity, tables)));
            }
            (_, Some(mbarrier)) => {
                *uses.entry(mbarrier.id).or_default() += 1;
                signalled.extend(mbarrier.is_cluster_wide.then_some(mbarrier.id));
            }
            _ => {}
        }
    }
    let can_be_drained =
        |id: &Id<MBarrier>| -> bool { !exits_early && uses[id] == 1 && warps.contains_key(id) };
    signalled.iter().all(can_be_drained).then_some(warps)
}

/// The mbarrier and the first warp of `stmt`, if it is a signal to the cluster, and completes one phase each time that it runs.
fn common_release(stmt: &Stmt, uniformity: &Uniformity, tables: &Tables) -> Option<(Id<MBarrier>, u32)> {
    let StmtKind::Trigger(mbarrier) = &stmt.kind else { return None };
    let threads = stmt.exec.active;
    let slot = uniformity.variation_of_sym(&mbarrier.slot, &tables.ranges);
    let is_same_in_blocks = stmt.exec.is_common_to_cluster && slot.blocks < Blocks::None;
    let is_same_in_threads = stmt.exec.uniform.min(slot.possible.level(threads)) == Level::Block;
    let declared = &tables.mbarriers[mbarrier.id];
    let is_counted_by_compiler = declared.arrivals.is_empty() && declared.owner.is_none();
    let is_by_warps = threads.is_whole(Level::Warp) && stmt.exec.executing == threads;
    (mbarrier.is_cluster_wide
        && is_same_in_blocks
        && is_same_in_threads
        && is_counted_by_compiler
        && is_by_warps)
        .then(|| (mbarrier.id, threads.first() / Level::Warp.threads()))
}

fn insert_barriers(body: &mut Vec<Stmt>, everyone: Threads, is_ordered: bool) {
    let barrier = |beside: &Stmt| -> Stmt { beside.sibling(StmtKind::ClusterExit { is_ordered }) };
    rewrite(body, &mut |stmt| match stmt.kind {
        StmtKind::Jump(Jump::Exit) => vec![barrier(&stmt), stmt],
        _ => vec![stmt],
    });
    if let Some(mut last) = body.first().map(barrier) {
        last.exec.active = everyone;
        last.exec.executing = everyone;
        // TMA reads the last stores from shared memory meanwhile.
        let is_store_wait =
            |stmt: &&Stmt| -> bool { matches!(stmt.kind, StmtKind::Sync(Sync::StoreWait(_))) };
        body.insert(body.len() - body.iter().rev().take_while(is_store_wait).count(), last);
    }
}
