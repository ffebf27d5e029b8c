//! Lets the first WGMMA on an accumulator overwrite it, instead of adding to zeros.
//!
//! ```text
//! fill sum with 0                 for k < n {
//! for k < n {                       wgmma sum += a * b scale_d(k != 0)
//!   wgmma sum += a * b      =>    }
//! }                               if n <= 0 { fill sum with 0 }
//! ```

use std::collections::BTreeMap;

use crate::analysis::dependence::{Blocker, Dependence};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Sym;
use crate::ir::{
    Accumulator, BinaryOp, Branch, Expr, ExprKind, Id, Launch, Stmt, StmtKind, Threads, flatten,
};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if flatten(&launch.body).into_iter().any(Stmt::is_wgmma) {
        let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
        drop_fills(&mut launch.body, &dependence, context.remarks);
    }
    Ok(())
}

/// The tile that `stmt` fills with zeros, unless it is part of an array.
fn zeroed_tile(stmt: &Stmt, dependence: &Dependence<'_>) -> Option<Id<Accumulator>> {
    let StmtKind::MmaFill(id, value) = &stmt.kind else { return None };
    let is_zero =
        value.integer() == Some(0) || matches!(value.kind, ExprKind::Float(zero) if zero.to_bits() == 0);
    (is_zero && dependence.tables.root(*id) == *id).then_some(*id)
}

fn drop_fills(body: &mut Vec<Stmt>, dependence: &Dependence<'_>, remarks: &mut Vec<Diagnostic>) {
    // The statements so far. A fill that has been dropped leaves a gap.
    let mut done: Vec<Option<Stmt>> = Vec::new();
    // The positions of the fills whose tiles nothing has used yet, and of the last statement that may jump or run C++.
    let mut fills: BTreeMap<Id<Accumulator>, usize> = BTreeMap::new();
    let mut last_jump = None;
    let mut last_cpp = None;
    for mut stmt in std::mem::take(body) {
        for inner in stmt.bodies_mut() {
            drop_fills(inner, dependence, remarks);
        }
        let mut late_fills = Vec::new();
        if !fills.is_empty() {
            let footprint = dependence.footprint(&stmt);
            for tile in footprint.tiles {
                let Some(at) = fills.remove(&tile) else { continue };
                let threads = done[at].as_ref().expect("the fill is still there").exec.active;
                let Some((path, iteration)) = first_wgmma(&stmt, tile, threads, dependence) else { continue };
                let obstacle = last_jump.max(last_cpp.filter(|_| dependence.is_exposed(tile)));
                if let Some(obstacle) = obstacle
                    .filter(|obstacle| *obstacle > at)
                    .and_then(|obstacle: usize| done[obstacle].as_ref())
                {
                    let name = &dependence.tables.accumulators[tile].name;
                    let blocker = Blocker::new(
                        obstacle,
                        "this may skip that multiply, or read the zeros",
                        "fill it after this",
                    );
                    remarks.push(
                        blocker.remark(&format!(
                            "`{name}` is zeroed, where its first multiply could overwrite it"
                        )),
                    );
                    continue;
                }
                set_scale(&mut stmt, &path, iteration);
                let fill = done[at].take().expect("the fill is still there");
                if let Some(late_fill) = fill_if_empty(fill, &stmt, dependence) {
                    late_fills.push(Some(late_fill));
                }
            }
            if footprint.jumps {
                last_jump = Some(done.len());
            }
            if footprint.runs_cpp {
                last_cpp = Some(done.len());
            }
        }
        if let Some(tile) = zeroed_tile(&stmt, dependence) {
            fills.insert(tile, done.len());
        }
        done.push(Some(stmt));
        done.append(&mut late_fills);
    }
    body.extend(done.into_iter().flatten());
}

/// `fill` for the case that `user` is a loop with no iterations, if it may be.
fn fill_if_empty(fill: Stmt, user: &Stmt, dependence: &Dependence<'_>) -> Option<Stmt> {
    let StmtKind::Loop { bound: Some(bound), .. } = &user.kind else { return None };
    let test = Expr::test(bound.clone(), BinaryOp::LessEqual, Sym::default());
    let may_be_empty = dependence.tables.ranges.interval(bound).0 <= 0;
    may_be_empty.then(|| {
        fill.sibling(StmtKind::If { test, kind: Branch::If, then: vec![fill.clone()], otherwise: Vec::new() })
    })
}

/// Finds a WGMMA of all the `threads` that is sure to be the first use of `tile` in `outermost`.
///
/// It returns the position in each body on the way there, and a value that is 0 only in the first iteration of the loops
/// on the way. Of those loops, only `outermost` itself may be empty.
fn first_wgmma(
    outermost: &Stmt,
    tile: Id<Accumulator>,
    threads: Threads,
    dependence: &Dependence<'_>,
) -> Option<(Vec<usize>, Sym)> {
    let mut path = Vec::new();
    let mut iteration = Sym::default();
    let mut stmt = outermost;
    loop {
        let body = match &stmt.kind {
            StmtKind::Wgmma { accumulator, .. } => {
                let is_first = *accumulator == tile
                    && stmt.operand_tile() != Some(tile)
                    && stmt.exec.executing == threads;
                return is_first.then_some((path, iteration));
            }
            StmtKind::Loop { var, bound: Some(bound), body, .. }
                if (path.is_empty() || dependence.tables.ranges.interval(bound).0 > 0)
                    && only_multiplies(body, tile) =>
            {
                iteration = iteration + *var;
                body
            }
            StmtKind::If { test, then, .. } if dependence.always_holds(test) => then,
            StmtKind::Block(body) | StmtKind::Parallel { body, .. } => body,
            _ => return None,
        };
        let (at, footprint) =
            body.iter().map(|inner| dependence.footprint(inner)).enumerate().find(|(_, footprint)| {
                footprint.tiles.contains(&tile)
                    || footprint.jumps
                    || (footprint.runs_cpp && dependence.is_exposed(tile))
            })?;
        if !footprint.tiles.contains(&tile) {
            return None;
        }
        path.push(at);
        stmt = &body[at];
    }
}

fn set_scale(mut stmt: &mut Stmt, path: &[usize], iteration: Sym) {
    for at in path {
        stmt = &mut stmt.bodies_mut().remove(0)[*at];
    }
    if let StmtKind::Wgmma { scale_d, .. } = &mut stmt.kind {
        *scale_d = Some(iteration);
    }
}

/// Where a loop also computes on the tile, ptxas needs its registers to be defined from the start.
fn only_multiplies(body: &[Stmt], tile: Id<Accumulator>) -> bool {
    flatten(body).iter().all(|stmt| stmt.is_wgmma() || !stmt.accumulators().contains(&tile))
}
