//! The threads of a launch that has no level inside its blocks.
//!
//! One thread would do for its scalars, but not for its copies. With more, each statement still takes effect once for the
//! block, as it does between two levels.

use std::collections::BTreeSet;

use super::{Effect, Id, Launch, Scalar, Stmt, StmtKind, Tables, Variable, flatten};
use crate::base::sym::Sym;

/// The bytes that a thread moves at once.
const VECTOR_BYTES: i128 = 16;
/// One thread makes a copy of this many vectors as soon as a warp would.
const MAX_VECTORS_FOR_ONE: i128 = 4;
const MAX_THREADS: i128 = 256;
/// The threads for a copy whose size only the call knows.
const THREADS_FOR_ANY_SIZE: i128 = 128;

/// Enough threads for the largest copy or fill of `launch`, unless more than one would change what it does.
pub(crate) fn threads_for_copies(launch: &Launch, tables: &Tables) -> u32 {
    let stmts = flatten(&launch.body);
    let wanted = stmts.iter().map(|stmt| threads_for(stmt, tables)).max().unwrap_or(1);
    // All the blocks of a cooperative launch must fit the GPU at once.
    if wanted == 1 || launch.is_cooperative || stmts.iter().any(|stmt| counts_on_one_thread(stmt, tables)) {
        return 1;
    }
    // Only the thread that does an atomic has its result.
    let result = |stmt: &&Stmt| -> Option<Id<Scalar>> {
        if let StmtKind::Atomic { old, .. } = stmt.kind { Some(old) } else { None }
    };
    let results: BTreeSet<Variable> = stmts.iter().filter_map(result).map(Variable::Scalar).collect();
    let is_result_used =
        stmts.iter().flat_map(|stmt| stmt.inputs(tables)).any(|input| results.contains(&input));
    if is_result_used { 1 } else { wanted }
}

/// The threads that `stmt` has work for.
fn threads_for(stmt: &Stmt, tables: &Tables) -> u32 {
    let elements = match &stmt.kind {
        StmtKind::Copy { destination, .. } => Sym::product(&destination.shape()),
        StmtKind::AsyncCopy(copy) if copy.tma.is_none() => Sym::product(&copy.destination.shape()),
        StmtKind::Fill(id, slots, _) => Sym::product(&tables.buffers[*id].shape) * (slots.end - slots.start),
        _ => return 1,
    };
    let element_bytes = stmt.buffers().map(|id| tables.buffers[id].element.bytes()).max().unwrap_or(1);
    let vectors = tables.ranges.interval(&(&elements * element_bytes)).1 / VECTOR_BYTES;
    if vectors <= MAX_VECTORS_FOR_ONE {
        return 1;
    }
    let most = if elements.constant().is_some() { MAX_THREADS } else { THREADS_FOR_ANY_SIZE };
    (vectors.min(most) as u32).next_multiple_of(32)
}

/// Whether `stmt` names its threads, or would do something else if each of several ran it.
fn counts_on_one_thread(stmt: &Stmt, tables: &Tables) -> bool {
    matches!(
        stmt.kind,
        StmtKind::Parallel { .. }
            | StmtKind::DeclareLocal(_)
            | StmtKind::NamedBarrier { .. }
            | StmtKind::SetRegisterCount(..)
            | StmtKind::Fence(_)
    ) || stmt.has_effect(|effect| match effect {
        Effect::RunsCpp | Effect::DefinesTile(_) | Effect::JoinsWarp => true,
        Effect::UsesMBarrier(used) => tables.mbarriers[used.id].owner.is_none(),
        _ => false,
    })
}
