//! Keeps a group of WGMMAs in flight from one turn of a loop to the next.
//!
//! A consumer waits for a stage, multiplies, and releases the stage. Here it releases that only after it
//! has issued the next group. That cannot hang if the next stage never waits for this one's release.

use std::collections::BTreeMap;

use super::wgmma_waits::is_arithmetic;
use crate::base::diagnostic::Result;
use crate::base::sym::{Atom, Op, Ranges, Sym, Var};
use crate::ir::{
    Barrier, BinaryOp, Branch, Expr, Id, Launch, MBarrier, MBarrierRef, Stmt, StmtKind, Tables, flatten,
    rewrite,
};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    overlap_iterations(launch, context.tables);
    Ok(())
}

fn overlap_iterations(launch: &mut Launch, tables: &Tables) {
    let refills = refills(&launch.body, tables);
    rewrite(&mut launch.body, &mut |mut stmt| {
        let StmtKind::Loop { var, bound: Some(bound), body, .. } = &mut stmt.kind else { return vec![stmt] };
        let Some(at) = consumer(body, *var, &refills, tables) else { return vec![stmt] };
        let (releases, wait) = (body.split_off(at + 1), body[at].clone());
        let release = |iteration: Sym, next: Sym| -> Stmt {
            let mut then = releases.clone();
            for own in &mut then {
                if let StmtKind::Trigger(mbarrier) = &mut own.kind {
                    mbarrier.slot = tables.ranges.expand(&mbarrier.slot).with(*var, &iteration);
                    mbarrier.phase = None;
                }
            }
            let test = Expr::test(next, BinaryOp::Greater, Sym::default());
            wait.sibling(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() })
        };
        body[at].kind = StmtKind::WgmmaWait(1, Vec::new());
        body.push(release(Sym::from(*var) - 1, (*var).into()));
        let last = release(&*bound - 1, bound.clone());
        // Sums that are computed before the loop must be in their registers by then, or the assembler moves them inside it.
        let is_replaced =
            flatten(body).iter().any(|own| matches!(own.kind, StmtKind::Wgmma { scale_d: Some(_), .. }));
        (!is_replaced).then(|| wait.clone()).into_iter().chain([stmt, wait, last]).collect()
    });
}

/// Whether the slot goes round its whole ring, by one for each turn.
fn cycles(mbarrier: &MBarrierRef, var: Var, tables: &Tables) -> bool {
    let slot = tables.ranges.expand(&mbarrier.slot);
    let Some(Atom::Op(Op::Mod, operands)) = slot.as_atom() else { return false };
    operands[1].is(tables.mbarriers[mbarrier.id].slots.into())
        && !(&operands[0] - var).mentions(&mut |own| own == var)
}

fn has_slot_of(mbarrier: &MBarrierRef, other: &MBarrierRef, ranges: &Ranges) -> bool {
    ranges.expand(&mbarrier.slot) == ranges.expand(&other.slot)
}

/// For each ring, the one that its producers wait on before they fill the same slot, if they wait for nothing else.
fn refills(body: &[Stmt], tables: &Tables) -> BTreeMap<Id<MBarrier>, Id<MBarrier>> {
    let (mut found, mut triggers) = (BTreeMap::new(), BTreeMap::<Id<MBarrier>, i32>::new());
    let blocks = |stmt: &&Stmt| -> bool {
        use StmtKind::*;
        matches!(
            stmt.kind,
            Wait(..)
                | Barrier(self::Barrier::Block | self::Barrier::Named { .. })
                | NamedBarrier { .. }
                | ClusterBarrier
                | GridBarrier(_)
                | Raw(_)
                | SetRegisterCount(..)
        )
    };
    let mut in_loops: Vec<&Stmt> = flatten(body)
        .into_iter()
        .filter(|stmt| matches!(stmt.kind, StmtKind::Loop { .. }))
        .flat_map(|stmt| flatten(stmt.bodies()[0]))
        .filter(blocks)
        .collect();
    in_loops.sort_by_key(|stmt| std::ptr::from_ref(*stmt));
    in_loops.dedup_by(|a, b| std::ptr::eq(*a, *b));
    for stmt in flatten(body) {
        match &stmt.kind {
            StmtKind::Trigger(mbarrier) => *triggers.entry(mbarrier.id).or_default() += 1,
            StmtKind::Loop { var, body, .. } => {
                let is_signal = |own: &&Stmt| -> bool {
                    use StmtKind::*;
                    matches!(
                        own.kind,
                        Wait(..)
                            | Trigger(_)
                            | Barrier(_)
                            | NamedBarrier { .. }
                            | ClusterBarrier
                            | GridBarrier(_)
                            | Raw(_)
                            | SetRegisterCount(..)
                            | Jump(_)
                            | Loop { .. }
                            | If { .. }
                    )
                };
                let signals: Vec<&StmtKind> =
                    flatten(body).into_iter().filter(is_signal).map(|own| &own.kind).collect();
                if let [StmtKind::Wait(empty, _), StmtKind::Trigger(full)] = signals[..]
                    && cycles(full, *var, tables)
                    && has_slot_of(empty, full, &tables.ranges)
                    && in_loops.iter().filter(|own| own.exec.active.meets(stmt.exec.active)).take(2).count()
                        == 1
                {
                    found.insert(full.id, empty.id);
                }
            }
            _ => {}
        }
    }
    found.retain(|full, _| triggers[full] == 1);
    found
}

/// The position of the wait for its WGMMAs, if `body` is a consumer's.
fn consumer(
    body: &[Stmt],
    var: Var,
    refills: &BTreeMap<Id<MBarrier>, Id<MBarrier>>,
    tables: &Tables,
) -> Option<usize> {
    let at = body.iter().position(|stmt| matches!(stmt.kind, StmtKind::WgmmaWait(..)))?;
    let rest = body.iter().enumerate().filter(|(own, stmt)| {
        (*own > at || !is_arithmetic(stmt))
            && !matches!(stmt.kind, StmtKind::MmaCommit | StmtKind::Barrier(Barrier::Warp(_)))
    });
    let kinds: Vec<&StmtKind> = rest.map(|(_, stmt)| &stmt.kind).collect();
    let [
        StmtKind::Wait(full, _),
        StmtKind::WgmmaGroup(_, members),
        StmtKind::WgmmaWait(..),
        StmtKind::Trigger(empty),
    ] = kinds[..]
    else {
        return None;
    };
    let is_from_shared = flatten(members).iter().all(|own| {
        !matches!(
            own.kind,
            StmtKind::Wgmma { register_operand: Some(_), .. }
                | StmtKind::Wgmma { sparse_metadata: Some(_), .. }
        )
    });
    (is_from_shared
        && refills.get(&full.id) == Some(&empty.id)
        && cycles(full, var, tables)
        && has_slot_of(full, empty, &tables.ranges))
    .then_some(at)
}
