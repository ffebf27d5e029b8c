//! Hands the registers of a warpgroup that only issues loads to those that hold accumulators.
//!
//! The assembler wants the two to part for good, so from the statement that holds the roles on, each gets
//! its own copy of the code.

use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym};
use crate::ir::{
    Barrier, BinaryOp, Branch, Expr, Jump, Launch, Level, RegisterChange, Stmt, StmtKind, Tables, Threads,
    flatten, rewrite,
};
use crate::transform::Context;

/// What a thread needs besides its accumulators, and all that a producer does.
const SLACK: u32 = 40;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    reallocate(launch, context.tables);
    Ok(())
}

fn reallocate(launch: &mut Launch, tables: &mut Tables) {
    let (stmts, threads) = (flatten(&launch.body), launch.threads);
    let is_manual = launch.limits.most_threads.is_some()
        || launch.limits.registers.is_some()
        || launch.limits.blocks_per_multiprocessor.is_some_and(|blocks| blocks > 1);
    if is_manual
        || threads < 384
        || !threads.is_multiple_of(128)
        || stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::Raw(_) | StmtKind::SetRegisterCount(..)))
    {
        return;
    }
    let own_share = launch.limits.most_registers(threads);
    let size = |stmt: &&Stmt| -> u32 {
        let StmtKind::DeclareAccumulator(id) = stmt.kind else { return 0 };
        let tile = &tables.accumulators[id];
        tile.tile
            .zip(tile.element)
            .map_or(0, |(shape, element)| shape.per_thread() * element.bytes() / 4 * tile.slots.max(1))
    };
    let Some(start) = launch.body.iter().position(has_partition) else { return };
    // A producer that has left gives nothing back.
    let leaves_alone = |stmt: &&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::Jump(Jump::Exit))
            && (stmt.exec.uniform < Level::Block || stmt.exec.active.count() < threads)
    };
    if flatten(&launch.body[..start]).iter().any(leaves_alone) {
        return;
    }
    // The barrier before a cluster's blocks leave stays common.
    let end = launch.body.len() - usize::from(launch.cluster.is_some());
    let parted = flatten(&launch.body[start..end]);
    let holders = parted
        .iter()
        .filter(|stmt| !is_light(stmt))
        .fold(Threads::default(), |all, stmt| all | stmt.exec.executing);
    let spare: Vec<Threads> =
        Threads::range(0..threads).groups(Level::Warpgroup).filter(|group| !group.meets(holders)).collect();
    let is_held_across = flatten(&launch.body[..start])
        .iter()
        .any(|stmt| size(stmt) > 0 || matches!(stmt.kind, StmtKind::DeclareLocal(_)));
    let ([producer], false) = (&spare[..], is_held_across) else { return };
    if stmts.iter().map(size).sum::<u32>() + SLACK < own_share
        || !stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::WgmmaGroup(..)))
    {
        return;
    }
    let (groups, producer) = (threads / 128, *producer);
    let raised = (own_share * groups - (SLACK - 8)) / (groups - 1) / 8 * 8;
    let lowered = (own_share * groups - raised * (groups - 1)).min(own_share);
    let common: Vec<Stmt> = launch.body.drain(start..end).collect();
    let arm = |part: Threads, change: RegisterChange, count: u32| -> Vec<Stmt> {
        let mut own = [&[common[0].sibling(StmtKind::SetRegisterCount(change, count))], &common[..]].concat();
        rewrite(&mut own, &mut |mut stmt| {
            (stmt.exec.active, stmt.exec.executing) = (stmt.exec.active & part, stmt.exec.executing & part);
            let is_idle = stmt.exec.active.is_empty()
                || (!stmt.bodies().is_empty() && stmt.bodies().iter().all(|body| body.is_empty()));
            if is_idle { Vec::new() } else { vec![stmt] }
        });
        own
    };
    let group =
        tables.ranges.counter("warpgroup", Origin::Thread { stride: 128, count: groups }, &groups.into());
    let test = Expr::test(Sym::from(group), BinaryOp::Equal, Sym::from(producer.first() / 128));
    let (then, otherwise) = (
        arm(producer, RegisterChange::Decrease, lowered),
        arm(Threads::range(0..threads) - producer, RegisterChange::Increase, raised),
    );
    let body = vec![common[0].sibling(StmtKind::If { test, kind: Branch::If, then, otherwise })];
    launch.body.insert(
        start,
        common[0].sibling(StmtKind::Parallel { level: Level::Warpgroup, vars: vec![group], threads, body }),
    );
}

fn has_partition(stmt: &Stmt) -> bool {
    flatten(std::slice::from_ref(stmt))
        .iter()
        .any(|own| matches!(own.kind, StmtKind::If { kind: Branch::InThreadsAsync, .. }))
}

/// Whether it needs few registers, and no other warp.
fn is_light(stmt: &Stmt) -> bool {
    use StmtKind::*;
    matches!(
        stmt.kind,
        Block(_)
            | Let(..)
            | Declare(..)
            | Assign(..)
            | Check { .. }
            | If { .. }
            | Loop { .. }
            | Parallel { .. }
            | Wait(..)
            | Trigger(_)
            | TmaLoad { .. }
            | Sync(_)
            | Barrier(self::Barrier::Warp(_))
    ) || matches!(stmt.kind, StmtKind::Jump(jump) if jump != self::Jump::Exit)
}
