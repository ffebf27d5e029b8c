//! Leaves WGMMAs in flight until a statement depends on them.
//!
//! Neighbours on one accumulator form a group. It is waited for before its registers are used, before
//! its operands are written, and before any signal that could let another thread write them.

use std::collections::BTreeSet;

use crate::base::diagnostic::Result;
use crate::ir::{Accumulator, Buffer, Id, Launch, RegisterOperand, Stmt, StmtKind, Tables, flatten};
use crate::transform::Context;

/// The hardware counts no more.
const MAX_IN_FLIGHT: usize = 7;

struct Group {
    accumulators: Vec<Id<Accumulator>>,
    /// Those of them that are operands.
    register_operand: BTreeSet<Id<Accumulator>>,
    operands: BTreeSet<Id<Buffer>>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    place_waits(&mut launch.body, context.tables);
    Ok(())
}

fn place_waits(body: &mut Vec<Stmt>, tables: &Tables) {
    let (mut rest, mut in_flight) = (std::mem::take(body).into_iter().peekable(), Vec::new());
    while let Some(mut stmt) = rest.next() {
        if let Some(sums) = sums_of(&stmt, tables) {
            let (mut group, mut members) = (stmt.sibling(StmtKind::Block(Vec::new())), vec![stmt]);
            let is_alone = !held_by(&members[0], tables).is_disjoint(&sums);
            let joins = |next: &Stmt| -> bool {
                !is_alone
                    && ((sums_of(next, tables).as_ref() == Some(&sums)
                        && held_by(next, tables).is_disjoint(&sums))
                        || is_arithmetic(next))
            };
            members.extend(std::iter::from_fn(|| rest.next_if(joins)));
            let own = Group::of(&members, tables);
            // The hardware orders the sums of one accumulator, but not its use as an operand.
            let is_needed = |earlier: &Group| -> bool {
                earlier.accumulators.iter().any(|id| {
                    own.register_operand.contains(id)
                        || (earlier.register_operand.contains(id) && sums.contains(id))
                })
            };
            let count = in_flight
                .iter()
                .rposition(is_needed)
                .map_or(in_flight.len().saturating_sub(MAX_IN_FLIGHT), |last| last + 1);
            wait(body, &mut in_flight, count);
            group.kind = StmtKind::WgmmaGroup(own.accumulators.clone(), members);
            body.push(group);
            in_flight.push(own);
            continue;
        }
        if !in_flight.is_empty() {
            let parts = flatten(std::slice::from_ref(&stmt));
            let count = in_flight
                .iter()
                .rposition(|group| parts.iter().any(|part| group.holds_up(part, tables)))
                .map_or(0, |last| last + 1);
            wait(body, &mut in_flight, count);
        }
        stmt.bodies_mut().into_iter().for_each(|inner| place_waits(inner, tables));
        body.push(stmt);
    }
    let count = in_flight.len();
    wait(body, &mut in_flight, count);
}

/// Waits for the oldest `count` groups.
fn wait(body: &mut Vec<Stmt>, in_flight: &mut Vec<Group>, count: usize) {
    let Some(last) = body.last().filter(|_| count > 0) else { return };
    let mut freed: BTreeSet<Id<Accumulator>> =
        in_flight.drain(..count).flat_map(|group| group.accumulators).collect();
    freed.retain(|id| in_flight.iter().all(|group| !group.accumulators.contains(id)));
    body.push(last.sibling(StmtKind::WgmmaWait(in_flight.len() as u32, freed.into_iter().collect())));
}

impl Group {
    fn of(members: &[Stmt], tables: &Tables) -> Group {
        let register_operand = members.iter().flat_map(|stmt| held_by(stmt, tables)).collect();
        let members = flatten(members);
        let accumulators: BTreeSet<Id<Accumulator>> =
            members.iter().flat_map(|stmt| stmt.accumulators()).map(|id| tables.root(id)).collect();
        Group {
            accumulators: accumulators.into_iter().collect(),
            register_operand,
            operands: members.iter().flat_map(|stmt| stmt.buffers()).collect(),
        }
    }

    fn holds_up(&self, stmt: &Stmt, tables: &Tables) -> bool {
        use StmtKind::*;
        matches!(
            stmt.kind,
            Trigger(_)
                | Barrier(_)
                | NamedBarrier { .. }
                | ClusterBarrier
                | ClusterExit
                | GridBarrier(_)
                | Fence(_)
                | Atomic { .. }
                | Raw(_)
                | SetRegisterCount(..)
                | Jump(_)
                | Wgmma { .. }
        ) || stmt.accumulators().iter().any(|id| self.accumulators.contains(&tables.root(*id)))
            || stmt.written_buffer().is_some_and(|id| self.operands.contains(&id))
    }
}

/// What it adds to, if it is a WGMMA, or a loop that does nothing else.
fn sums_of(stmt: &Stmt, tables: &Tables) -> Option<BTreeSet<Id<Accumulator>>> {
    match &stmt.kind {
        StmtKind::Wgmma { accumulator, .. } => Some([tables.root(*accumulator)].into()),
        StmtKind::Loop { bound: Some(_), body, .. } => {
            let each: Option<Vec<_>> = body
                .iter()
                .filter(|inner| !is_arithmetic(inner))
                .map(|inner| sums_of(inner, tables))
                .collect();
            let sums: BTreeSet<Id<Accumulator>> = each?.into_iter().flatten().collect();
            (!sums.is_empty() && held_by(stmt, tables).is_disjoint(&sums)).then_some(sums)
        }
        _ => None,
    }
}

/// The tiles that its WGMMAs take as operands.
fn held_by(stmt: &Stmt, tables: &Tables) -> BTreeSet<Id<Accumulator>> {
    let register_operand = |own: &Stmt| -> Option<Id<Accumulator>> {
        if let StmtKind::Wgmma { register_operand: Some(RegisterOperand::Tile(id)), .. } = own.kind {
            Some(tables.root(id))
        } else {
            None
        }
    };
    flatten(std::slice::from_ref(stmt)).into_iter().filter_map(register_operand).collect()
}

pub(crate) fn is_arithmetic(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Let(_, value) if value.as_index().is_some())
}
