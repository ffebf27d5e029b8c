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
use crate::base::sym::{Sym, Var};
use crate::ir::{
    Id, Jump, Launch, Level, MBarrier, MBarrierRef, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite,
};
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
    let mut signals: BTreeMap<Id<MBarrier>, Vec<&Stmt>> = BTreeMap::new();
    let mut causes = BTreeMap::new();
    let mut is_irregular = false;
    for stmt in stmts {
        match (&stmt.kind, stmt.mbarrier()) {
            (StmtKind::Wait(..), _) => {}
            (StmtKind::Jump(Jump::Exit) | StmtKind::RenewMBarrier { .. }, _) => is_irregular = true,
            (StmtKind::Loop { var, body, .. }, _) => note_causes(body, *var, &[], tables, &mut causes),
            (_, Some(mbarrier)) => {
                signals.entry(mbarrier.id).or_default().push(stmt);
                signalled.extend(mbarrier.is_cluster_wide.then_some(mbarrier.id));
            }
            _ => {}
        }
    }
    let only_cause = |id: Id<MBarrier>| -> Option<Id<MBarrier>> {
        let triggers = signals.get(&id)?.iter().filter(|stmt| matches!(stmt.kind, StmtKind::Trigger(_)));
        causes.get(&id).copied().filter(|_| triggers.count() == 1)
    };
    let with_warp = |id: Id<MBarrier>| -> Option<(Id<MBarrier>, u32)> {
        let [release] = signals[&id][..] else { return None };
        // Each release then follows the end of the phase before. A parity would not tell several phases apart.
        let cause = only_cause(id)?;
        let has_head_start = cause != id && [cause, id].iter().all(|id| tables.mbarriers[*id].is_ready);
        let is_ring = only_cause(cause)? == id && !has_head_start;
        let warp = release.exec.active.first() / Level::Warp.threads();
        (is_ring && !is_irregular && is_common_release(release, uniformity, tables)).then_some((id, warp))
    };
    signalled.into_iter().map(with_warp).collect()
}

/// For each trigger that an iteration of `var` runs at most once, notes an mbarrier whose same turn it has `awaited` before.
fn note_causes(
    body: &[Stmt],
    var: Var,
    awaited: &[&MBarrierRef],
    tables: &Tables,
    causes: &mut BTreeMap<Id<MBarrier>, Id<MBarrier>>,
) {
    let turn = |own: &MBarrierRef| -> (u32, Sym, Option<Sym>) {
        (tables.mbarriers[own.id].slots, own.slot.clone(), own.phase.clone())
    };
    let moves_on = |phase: &Sym| -> bool { tables.ranges.expand(phase).mentions(&mut |other| other == var) };
    let mut awaited = awaited.to_vec();
    for stmt in body {
        match (&stmt.kind, stmt.mbarrier()) {
            (StmtKind::Wait(..), Some(own)) if own.phase.as_ref().is_none_or(moves_on) => awaited.push(own),
            (StmtKind::Trigger(own), _) => {
                let cause = awaited.iter().rfind(|cause| turn(cause) == turn(own));
                causes.extend(cause.map(|cause| (own.id, cause.id)));
            }
            (StmtKind::Loop { .. }, _) => {}
            _ => stmt.bodies().into_iter().for_each(|body| note_causes(body, var, &awaited, tables, causes)),
        }
    }
}

/// Whether `stmt` is a signal to the cluster, and completes one phase each time that it runs.
fn is_common_release(stmt: &Stmt, uniformity: &Uniformity, tables: &Tables) -> bool {
    let StmtKind::Trigger(mbarrier) = &stmt.kind else { return false };
    let threads = stmt.exec.active;
    let slot = uniformity.variation_of_sym(&mbarrier.slot, &tables.ranges);
    let is_same_in_blocks = stmt.exec.is_common_to_cluster && slot.blocks <= Blocks::Cluster;
    let is_same_in_threads = stmt.exec.uniform.min(slot.possible.level(threads)) == Level::Block;
    let declared = &tables.mbarriers[mbarrier.id];
    let is_counted_by_compiler = declared.arrivals.is_empty() && declared.owner.is_none();
    let is_by_warps = threads.is_whole(Level::Warp) && stmt.exec.executing == threads;
    is_same_in_blocks && is_same_in_threads && is_counted_by_compiler && is_by_warps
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
