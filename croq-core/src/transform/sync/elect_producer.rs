//! Leaves a producer to one of its threads.
//!
//! One thread issues a TMA load. Where the other threads of its partition have no effect of their own, they would only
//! spin on the same mbarriers, so they skip it.
//!
//! ```text
//! partition role == 0 {               partition role == 0 {
//!   wait empty                          {  ; by 0
//!   tma.load ..  ; by 0        =>         wait empty
//!   arrive full                           tma.load ..
//! }                                       arrive full
//!                                       }
//!                                       barrier group
//!                                     }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::dependence::{Blocker, Dependence};
use crate::base::diagnostic::Result;
use crate::ir::{
    AsyncUnit, Branch, Effect, ExecInfo, Id, Launch, Level, MBarrier, Space, Stmt, StmtKind, Sync, Threads,
    Variable, flatten, walk_mut,
};
use crate::transform::Context;

/// For each mbarrier, how many statements use it with each set of threads.
type Uses = BTreeMap<Id<MBarrier>, BTreeMap<Threads, usize>>;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if !flatten(&launch.body).into_iter().any(is_tma_load) {
        return Ok(());
    }
    let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
    let in_launch = mbarrier_uses(&launch.body);
    walk_mut(&mut launch.body, &mut |stmt| {
        let StmtKind::If { kind: Branch::InThreadsAsync, then, .. } = &mut stmt.kind else { return };
        if !is_producer(then) {
            return;
        }
        if let Err(blocker) = check(then, &in_launch, &dependence) {
            if then[0].exec.active.count() > 1 {
                context
                    .remarks
                    .push(blocker.remark("all the threads of this producer run it, where one would do"));
            }
            return;
        }
        let exec = then[0].exec;
        let leader = exec.active.leaders(Level::Block);
        walk_mut(then, &mut |inner| {
            inner.exec = ExecInfo { active: leader, executing: leader, ..inner.exec }
        });
        let elected = Stmt {
            kind: StmtKind::Block(std::mem::take(then)),
            exec: ExecInfo { executing: leader, ..exec },
            span: stmt.span,
        };
        // Until the warp is known to be whole again, ptxas treats all later code as divergent.
        let rejoin = elected.sibling(StmtKind::Sync(Sync::Barrier(Level::Warp)));
        *then = vec![elected, rejoin];
    });
    Ok(())
}

fn is_tma_load(stmt: &Stmt) -> bool {
    stmt.async_unit() == Some(AsyncUnit::TmaLoad)
}

fn mbarrier_uses(body: &[Stmt]) -> Uses {
    let mut uses = Uses::new();
    for stmt in flatten(body) {
        if let Some(mbarrier) = stmt.mbarrier() {
            *uses.entry(mbarrier.id).or_default().entry(stmt.exec.active).or_default() += 1;
        }
    }
    uses
}

/// Whether `body` loads by TMA, and has no work that its threads share.
fn is_producer(body: &[Stmt]) -> bool {
    let is_shared_work = |effect: Effect<'_>| -> bool {
        matches!(
            effect,
            Effect::SharesWork | Effect::DefinesTile(_) | Effect::UsesTile(_) | Effect::DefinesFragment(_)
        )
    };
    let stmts = flatten(body);
    stmts.iter().any(|stmt| is_tma_load(stmt)) && !stmts.iter().any(|stmt| stmt.has_effect(is_shared_work))
}

/// Checks that nothing changes if only the first thread runs `body`.
fn check(body: &[Stmt], in_launch: &Uses, dependence: &Dependence<'_>) -> std::result::Result<(), Blocker> {
    const MOVE_IT: &str = "move it out of the producer's `inthreads.async`";
    let tables = dependence.tables;
    let threads = body[0].exec.active;
    let stmts = flatten(body);
    let declared: BTreeSet<Variable> = stmts.iter().flat_map(|stmt| stmt.definitions()).collect();
    let in_body = mbarrier_uses(body);
    if let Some(stmt) = body.iter().find(|stmt| dependence.footprint(stmt).jumps) {
        return Err(Blocker::new(stmt, "they must all take this jump", MOVE_IT));
    }
    for stmt in stmts {
        if stmt.exec.active != threads || stmt.exec.uniform < Level::Block {
            return Err(Blocker::new(stmt, "only some of them may come here", MOVE_IT));
        }
        if !is_same_for_one(stmt, &declared, dependence) {
            return Err(Blocker::new(stmt, "each of them takes part in this", MOVE_IT));
        }
        let Some(mbarrier) = stmt.mbarrier() else { continue };
        let MBarrier { name, arrivals, .. } = &tables.mbarriers[mbarrier.id];
        if matches!(stmt.kind, StmtKind::Trigger(_)) && !arrivals.is_empty() {
            let reason = format!("the declaration of `{name}` counts their arrivals");
            return Err(Blocker::new(stmt, reason, "leave the count out, so that the compiler works it out"));
        }
        // The threads that drop out stop counting its phases.
        let inside = &in_body[&mbarrier.id];
        if in_launch[&mbarrier.id]
            .iter()
            .any(|(users, count)| users.meets(threads) && inside.get(users) != Some(count))
        {
            let reason = format!("they also use `{name}` outside this `inthreads.async`");
            return Err(Blocker::new(
                stmt,
                reason,
                "keep all of a producer's waits and triggers in one `inthreads.async`",
            ));
        }
    }
    Ok(())
}

/// Whether `stmt` has the same effect when only the first of its threads runs it. The producer declares `declared`.
fn is_same_for_one(stmt: &Stmt, declared: &BTreeSet<Variable>, dependence: &Dependence<'_>) -> bool {
    let tables = dependence.tables;
    let is_by_first =
        stmt.exec.executing == stmt.exec.active.leaders(Level::Block) && stmt.exec.election.is_none();
    if let (Some(behaviour), StmtKind::Raw(raw)) = (dependence.cpp_behaviour(stmt), &stmt.kind) {
        let mut assignable = raw.scalars().filter(|id| tables.scalars[*id].is_mutable);
        return behaviour.opaque_word.is_none()
            && !behaviour.is_observable
            && stmt.raw_writes().next().is_none()
            && assignable.all(|id| declared.contains(&Variable::Scalar(id)));
    }
    if stmt.mbarrier().is_some() {
        return stmt.exec.scope == Level::Block;
    }
    if let StmtKind::Check { test, .. } = &stmt.kind {
        return test.loads().iter().all(|view| tables.buffers[view.buffer].space != Space::Local);
    }
    !stmt.has_effect(|effect| match effect {
        Effect::Assigns(id) => !declared.contains(&Variable::Scalar(id)),
        Effect::Writes(view) => !is_by_first && !declared.contains(&Variable::Buffer(view.buffer)),
        Effect::Reports => !is_by_first,
        Effect::Signals => stmt.atomic().is_none(),
        Effect::Blocks | Effect::JoinsWarp | Effect::AwaitsHardware | Effect::Starts(_) => true,
        _ => false,
    })
}
