//! Leaves a producer to one thread.
//!
//! One thread issues a TMA load. Where a branch does nothing else but compute scalars, wait and
//! trigger, its other threads would only spin on the same events, so they skip it.

use crate::base::diagnostic::Result;
use crate::ir::{
    Branch, ExecInfo, Id, Launch, Level, MBarrier, Stmt, StmtKind, Sync, Tables, Threads, flatten, walk_mut,
};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    narrow(launch, context.tables);
    Ok(())
}

fn narrow(launch: &mut Launch, tables: &Tables) {
    let all = event_uses(&launch.body);
    walk_mut(&mut launch.body, &mut |stmt| {
        let StmtKind::If { kind: Branch::InThreadsAsync, then, .. } = &mut stmt.kind else { return };
        // An event whose count the program gives needs all its threads.
        let is_counted = |stmt: &&Stmt| -> bool {
            matches!(&stmt.kind, StmtKind::Trigger(mbarrier) if !tables.mbarriers[mbarrier.id].arrivals.is_empty())
        };
        if !is_producer(then, &all) || flatten(then).iter().any(is_counted) {
            return;
        }
        let (exec, span) = (then[0].exec, stmt.span);
        let leader = exec.active.leaders(Level::Block);
        walk_mut(then, &mut |inner| {
            inner.exec = ExecInfo { active: leader, executing: leader, ..inner.exec }
        });
        let solo = Stmt {
            kind: StmtKind::Block(std::mem::take(then)),
            exec: ExecInfo { executing: leader, ..exec },
            span,
        };
        // Until the warp is known to be whole again, ptxas treats all later code as divergent.
        let rejoin = solo.sibling(StmtKind::Sync(Sync::Barrier(Level::Warp)));
        *then = vec![solo, rejoin];
    });
}

fn event_uses(body: &[Stmt]) -> Vec<(Id<MBarrier>, Threads)> {
    flatten(body).into_iter().filter_map(|stmt| Some((stmt.mbarrier()?.id, stmt.exec.active))).collect()
}

fn is_producer(body: &[Stmt], all_uses: &[(Id<MBarrier>, Threads)]) -> bool {
    let stmts = flatten(body);
    let Some(active) = body.first().map(|first| first.exec.active) else { return false };
    let is_solo = |stmt: &&Stmt| -> bool {
        let has_no_other_effect = match &stmt.kind {
            StmtKind::Let(..)
            | StmtKind::Declare(..)
            | StmtKind::Block(_)
            | StmtKind::If { .. }
            | StmtKind::Loop { .. } => true,
            StmtKind::Assign(scalar, _) => {
                stmts.iter().any(|other| matches!(other.kind, StmtKind::Declare(own, _) if own == *scalar))
            }
            StmtKind::TmaLoad { .. } | StmtKind::Wait(..) | StmtKind::Trigger(_) => {
                stmt.exec.scope == Level::Block
            }
            StmtKind::Check { test, .. } => test.loads().is_empty(),
            _ => false,
        };
        has_no_other_effect && stmt.exec.active == active && stmt.exec.uniform == Level::Block
    };
    // The threads that drop out stop counting phases, so they must not use these events elsewhere.
    let own_uses = event_uses(body);
    let is_shared = |(mbarrier, threads): &&(Id<MBarrier>, Threads)| -> bool {
        threads.meets(active) && own_uses.iter().any(|(own, _)| own == mbarrier)
    };
    stmts.iter().all(is_solo)
        && stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::TmaLoad { .. }))
        && all_uses.iter().filter(is_shared).count() == own_uses.len()
}
