//! Gathers WGMMAs into commit groups, and leaves each group in flight until a statement depends on it.
//!
//! ```text
//! wgmma s += q * k              wgmma.group(s) { wgmma s += q * k }
//! wgmma o += p * v              wgmma.group(o, p) { wgmma o += p * v }
//! y[0] = 1                =>    y[0] = 1
//! store s => z                  wgmma.wait<1>(s)
//! arrive empty                  store s => z
//!                               wgmma.wait<0>(o, p)
//!                               arrive empty
//! ```
//!
//! No group stays in flight past the end of the body that it is in. The pass `wgmma_pipelining` changes that for loops.

use std::collections::BTreeSet;

use crate::analysis::dependence::{Blocker, Dependence, Footprint};
use crate::base::diagnostic::Result;
use crate::ir::{
    Accumulator, Branch, Effect, Id, Launch, Level, Space, Stmt, StmtKind, Tables, flatten, rewrite,
};
use crate::transform::Context;

/// The most groups that a wait can leave in flight.
const MAX_IN_FLIGHT: usize = 7;

type Tiles = BTreeSet<Id<Accumulator>>;

struct Group {
    /// What its WGMMAs use.
    footprint: Footprint,
    /// The tiles that they read as operands.
    operand_tiles: Tiles,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if flatten(&launch.body).into_iter().any(Stmt::is_wgmma) {
        let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
        rewrite(&mut launch.body, &mut |stmt| without_scope(stmt, &dependence));
        place_waits(&mut launch.body, &dependence);
        if let Some(print) =
            flatten(&launch.body).into_iter().find(|stmt| matches!(stmt.kind, StmtKind::Print(..)))
        {
            let blocker = Blocker::new(
                print,
                "this is a call that cannot be inlined",
                "remove it before you measure the kernel",
            );
            context.remarks.push(blocker.remark("ptxas may serialise the WGMMAs of this launch"));
        }
    }
    Ok(())
}

fn with_inner(stmt: &Stmt) -> Vec<&Stmt> {
    flatten(std::slice::from_ref(stmt))
}

/// Opens a block or an always-taken branch around WGMMAs, whose end would otherwise have to wait for them.
fn without_scope(mut stmt: Stmt, dependence: &Dependence<'_>) -> Vec<Stmt> {
    let is_plain = match &stmt.kind {
        StmtKind::Block(_) => true,
        StmtKind::If { test, kind: Branch::If, otherwise, .. } => {
            otherwise.is_empty() && dependence.always_holds(test)
        }
        _ => false,
    };
    if !is_plain || stmt.exec.executing != stmt.exec.active {
        return vec![stmt];
    }
    let body = stmt.bodies_mut().remove(0);
    // C++ may declare a name, which must stay in its scope.
    let has_cpp = body.iter().any(|inner| matches!(&inner.kind, StmtKind::Raw(raw) if raw.result.is_none()));
    if !has_cpp && body.iter().any(|inner| accumulated(inner, dependence).is_some()) {
        return std::mem::take(body);
    }
    vec![stmt]
}

fn place_waits(body: &mut Vec<Stmt>, dependence: &Dependence<'_>) {
    let mut rest = std::mem::take(body).into_iter();
    let mut in_flight: Vec<Group> = Vec::new();
    while let Some(next) = rest.as_slice().first() {
        if let Some(accumulators) = accumulated(next, dependence) {
            let length = group_length(rest.as_slice(), &accumulators, dependence);
            let members: Vec<Stmt> = rest.by_ref().take(length).collect();
            let group = Group {
                footprint: dependence
                    .shallow_footprint(flatten(&members).into_iter().filter(|stmt| stmt.is_wgmma())),
                operand_tiles: operand_tiles(&members, dependence.tables),
            };
            // The hardware orders the WGMMAs that accumulate into one tile, but not its use as an operand.
            let is_needed = |earlier: &Group| -> bool {
                !earlier.footprint.tiles.is_disjoint(&group.operand_tiles)
                    || !earlier.operand_tiles.is_disjoint(&accumulators)
            };
            let excess = in_flight.len().saturating_sub(MAX_IN_FLIGHT);
            let count = in_flight.iter().rposition(is_needed).map_or(excess, |last| last + 1);
            wait(body, &mut in_flight, count);
            let mut stmt = members[0].sibling(StmtKind::Block(Vec::new()));
            stmt.kind = StmtKind::WgmmaGroup(group.footprint.tiles.iter().copied().collect(), members);
            body.push(stmt);
            in_flight.push(group);
            continue;
        }
        if !in_flight.is_empty() {
            let footprint = dependence.footprint(next);
            // The waits inside it count groups, so they must know of all that are in flight.
            let has_wgmma = with_inner(next).into_iter().any(Stmt::is_wgmma);
            let is_needed = |group: &Group| -> bool {
                has_wgmma || dependence.conflict(&group.footprint, &footprint).is_some()
            };
            let count = in_flight.iter().rposition(is_needed).map_or(0, |last| last + 1);
            wait(body, &mut in_flight, count);
        }
        let mut stmt = rest.next().expect("it has just been looked at");
        for inner in stmt.bodies_mut() {
            place_waits(inner, dependence);
        }
        body.push(stmt);
    }
    let count = in_flight.len();
    wait(body, &mut in_flight, count);
}

/// How many of `stmts` go in one group with the first, which accumulates into `accumulators`.
fn group_length(stmts: &[Stmt], accumulators: &Tiles, dependence: &Dependence<'_>) -> usize {
    let reads_result = |stmt: &Stmt| -> bool {
        !operand_tiles(std::slice::from_ref(stmt), dependence.tables).is_disjoint(accumulators)
    };
    if reads_result(&stmts[0]) {
        return 1;
    }
    let mut length = 1;
    for (at, stmt) in stmts.iter().enumerate().skip(1) {
        if accumulated(stmt, dependence).as_ref() == Some(accumulators) && !reads_result(stmt) {
            length = at + 1;
        } else if !can_stand_in_group(stmt, dependence) {
            break;
        }
    }
    length
}

/// Waits for the oldest `count` groups.
fn wait(body: &mut Vec<Stmt>, in_flight: &mut Vec<Group>, count: usize) {
    let Some(last) = body.last().filter(|_| count > 0) else { return };
    let mut freed: Tiles = in_flight.drain(..count).flat_map(|group| group.footprint.tiles).collect();
    freed.retain(|id| in_flight.iter().all(|group| !group.footprint.tiles.contains(id)));
    body.push(last.sibling(StmtKind::WgmmaWait(in_flight.len() as u32, freed.into_iter().collect())));
}

/// The tiles that `stmt` accumulates into, if it is a WGMMA, or a loop or a branch whose WGMMAs can all be in one group.
/// If they are skipped, the group is empty, and still counts for the waits.
fn accumulated(stmt: &Stmt, dependence: &Dependence<'_>) -> Option<Tiles> {
    let bodies = stmt.bodies();
    match &stmt.kind {
        StmtKind::Wgmma { accumulator, .. } => return Some([dependence.tables.root(*accumulator)].into()),
        StmtKind::Loop { bound: Some(_), .. } => {}
        // All the threads that come to the branch would commit the group.
        StmtKind::If { kind: Branch::If, .. }
            if stmt.exec.active.is_whole(Level::Warpgroup)
                && bodies.iter().copied().flatten().all(|inner| inner.exec.active == stmt.exec.active) => {}
        _ => return None,
    }
    let mut tiles = Tiles::new();
    for inner in bodies.into_iter().flatten().filter(|inner| !can_stand_in_group(inner, dependence)) {
        tiles.append(&mut accumulated(inner, dependence)?);
    }
    let header = dependence.shallow_footprint([stmt]);
    let reads_result = !header.tiles.is_empty()
        || !operand_tiles(std::slice::from_ref(stmt), dependence.tables).is_disjoint(&tiles);
    (!tiles.is_empty() && !reads_result).then_some(tiles)
}

/// The tiles that the WGMMAs in `stmts` read as operands.
fn operand_tiles(stmts: &[Stmt], tables: &Tables) -> Tiles {
    flatten(stmts).into_iter().filter_map(Stmt::operand_tile).map(|id| tables.root(id)).collect()
}

/// Whether `stmt` is independent of any WGMMA, and orders nothing.
fn can_stand_in_group(stmt: &Stmt, dependence: &Dependence<'_>) -> bool {
    let orders = |inner: &Stmt| -> bool {
        matches!(inner.kind, StmtKind::MmaCommit)
            || inner.has_effect(|effect| {
                matches!(effect, Effect::JoinsWarp | Effect::AwaitsHardware | Effect::UsesMBarrier(_))
            })
    };
    if with_inner(stmt).into_iter().any(orders) {
        return false;
    }
    let footprint = dependence.footprint(stmt);
    let tables = dependence.tables;
    let may_use_pointer = footprint.runs_cpp && dependence.has_exposed_operand;
    footprint.tiles.is_empty()
        && footprint.writes.iter().all(|id| tables.buffers[*id].space != Space::Shared)
        && !(footprint.blocks || footprint.signals || footprint.jumps || may_use_pointer)
}
