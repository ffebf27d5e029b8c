//! Places the waits of a dependent launch for the kernels before it.
//!
//! Each thread waits before its first statement that does more than compute, so it works out its indices while those kernels
//! still run. It also waits before it exits, since a later launch that follows this one must follow those too.
//!
//! ```text
//! for tile < n {                     for tile < n {
//!   let row = tile / columns           let row = tile / columns
//!   for k < steps {           =>       if tile == 0 { wait for earlier launches }
//!     ..                               for k < steps {
//!   }                                    ..
//! }                                    }
//!                                    }
//!                                    wait for earlier launches
//! ```

use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::ir::{BinaryOp, Branch, Effect, Expr, Launch, Stmt, StmtKind, Threads, flatten};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    if launch.is_dependent && !place(&mut launch.body) {
        let mut wait = Stmt::new(StmtKind::FollowEarlierLaunches, launch.span);
        wait.exec.active = Threads::range(0..launch.threads);
        wait.exec.executing = wait.exec.active;
        launch.body.push(wait);
    }
    Ok(())
}

/// Inserts waits into `body`, and returns whether each thread that runs it comes to one.
fn place(body: &mut Vec<Stmt>) -> bool {
    for at in 0..body.len() {
        let stmt = &mut body[at];
        if only_computes(stmt) {
            continue;
        }
        match place_inside(stmt) {
            Some(true) => return true,
            Some(false) => {}
            None => {
                let wait = stmt.sibling(StmtKind::FollowEarlierLaunches);
                body.insert(at, wait);
                return true;
            }
        }
    }
    false
}

/// The same for the bodies of `stmt`, if it may itself come before the wait.
///
/// It must be around a long loop, since a wait inside would keep the loads of an innermost loop from overlapping.
fn place_inside(stmt: &mut Stmt) -> Option<bool> {
    let is_long_loop = |stmt: &Stmt| -> bool {
        matches!(&stmt.kind, StmtKind::Loop { bound, .. } if bound.as_ref().and_then(Sym::constant).is_none())
    };
    if !stmt.bodies().into_iter().flat_map(flatten).any(is_long_loop) || stmt.has_effect(needs_the_wait) {
        return None;
    }
    let is_for_all = stmt.exec.executing == stmt.exec.active;
    match &mut stmt.kind {
        StmtKind::Block(body) | StmtKind::Parallel { body, .. } => Some(place(body) && is_for_all),
        StmtKind::If { then, otherwise, .. } => Some(place(then) & place(otherwise) & is_for_all),
        StmtKind::Loop { var, bound: Some(_), body, .. } => {
            let at = body.iter().position(|stmt| !only_computes(stmt)).filter(|&at| at > 0)?;
            let test = Expr::test(Sym::from(*var), BinaryOp::Equal, Sym::default());
            let then = vec![body[at].sibling(StmtKind::FollowEarlierLaunches)];
            let wait = body[at].sibling(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() });
            body.insert(at, wait);
            Some(false)
        }
        _ => None,
    }
}

fn only_computes(stmt: &Stmt) -> bool {
    let computes = |stmt: &Stmt| -> bool {
        matches!(stmt.kind, StmtKind::SetRegisterCount(..)) || !stmt.has_effect(needs_the_wait)
    };
    flatten(std::slice::from_ref(stmt)).into_iter().all(computes)
}

/// Any access may have a guard, which records its fault in global memory.
fn needs_the_wait(effect: Effect<'_>) -> bool {
    use Effect::*;
    match effect {
        Computes(value) => !value.loads().is_empty(),
        UsesIndex(_) | Defines(_) | Assigns(_) | DefinesTile(_) | UsesTile(_) => false,
        _ => true,
    }
}
