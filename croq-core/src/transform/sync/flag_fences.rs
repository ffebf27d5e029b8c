//! Makes `sync.fence` cover what TMA and WGMMA do, as it covers what threads do.
//!
//! A block or a partition hands data to another by a fence and then an atomic flag. That fence neither waits for a TMA
//! store nor reaches the async proxy, so where such data may be handed over, the pass adds both.
//!
//! ```text
//! tma.store s => y              tma.store s => y
//! fence.device            =>    tma.store_wait.global
//!                               fence.proxy.global
//!                               fence.device
//!                               fence.proxy.global
//! ```

use std::collections::BTreeMap;

use crate::base::diagnostic::Result;
use crate::ir::{AsyncUnit, Buffer, Id, Launch, Space, Stmt, StmtKind, Sync, Tables, flatten, rewrite};
use crate::transform::Context;

/// Whether TMA uses a tensor that the launch writes, and that another statement uses too.
pub(crate) fn tma_shares_a_tensor(stmts: &[&Stmt], tables: &Tables) -> bool {
    #[derive(Default)]
    struct Usage {
        statements: u32,
        is_written: bool,
        has_tma: bool,
    }
    let mut usages: BTreeMap<Id<Buffer>, Usage> = BTreeMap::new();
    for stmt in stmts {
        for id in stmt.buffers().filter(|id| tables.buffers[*id].space == Space::Global) {
            let usage = usages.entry(id).or_default();
            usage.statements += 1;
            usage.is_written |= stmt.changed_buffers().any(|buffer| buffer == id);
            usage.has_tma |= stmt.is_tma();
        }
    }
    usages.values().any(|usage| usage.has_tma && usage.is_written && usage.statements > 1)
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if !context.options.omits_barriers {
        cover_async_proxy(launch, context.tables);
    }
    Ok(())
}

fn cover_async_proxy(launch: &mut Launch, tables: &Tables) {
    let stmts = flatten(&launch.body);
    if !stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::Fence(_))) {
        return;
    }
    let has_store = stmts.iter().any(|stmt| stmt.async_unit() == Some(AsyncUnit::TmaStore));
    let wait = has_store.then_some(Sync::StoreWait(Space::Global));
    let mut proxy_fences = Vec::new();
    if tma_shares_a_tensor(&stmts, tables) {
        proxy_fences.push(Sync::ProxyFence(Space::Global));
    }
    if stmts.iter().any(|stmt| stmt.async_unit().is_some()) && stmts.iter().any(|stmt| stmt.is_partition()) {
        proxy_fences.push(Sync::ProxyFence(Space::Shared));
    }
    rewrite(&mut launch.body, &mut |stmt| {
        let beside = |syncs: &[Sync]| -> Vec<Stmt> {
            syncs.iter().map(|sync| stmt.sibling(StmtKind::Sync(*sync))).collect()
        };
        match stmt.kind {
            StmtKind::Fence(_) => {
                let fences = beside(&proxy_fences);
                [beside(wait.as_slice()), fences.clone(), vec![stmt], fences].concat()
            }
            // One thread may go on from a barrier to raise the flag for all.
            StmtKind::Sync(Sync::Barrier(_)) | StmtKind::NamedBarrier { .. } => {
                [beside(wait.as_slice()), vec![stmt]].concat()
            }
            _ => vec![stmt],
        }
    });
}
