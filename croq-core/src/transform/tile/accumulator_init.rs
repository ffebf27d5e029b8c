//! Lets the first WGMMA on an accumulator replace its sums, instead of adding to zeros.

use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::ir::{
    Accumulator, BinaryOp, Branch, Expr, ExprKind, Id, Launch, Stmt, StmtKind, Tables, Threads, flatten,
};
use crate::transform::Context;

/// How many statements after a fill are searched for its multiply.
const REACH: usize = 32;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    drop_fills(&mut launch.body, context.tables);
    Ok(())
}

fn drop_fills(body: &mut Vec<Stmt>, tables: &Tables) {
    let mut at = 0;
    while at < body.len() {
        body[at].bodies_mut().into_iter().for_each(|inner| drop_fills(inner, tables));
        at += 1;
        let StmtKind::MmaFill(id, value) = &body[at - 1].kind else { continue };
        let is_zero =
            value.integer() == Some(0) || matches!(value.kind, ExprKind::Float(zero) if zero.to_bits() == 0);
        let (id, exec) = (*id, body[at - 1].exec);
        let Some(user) =
            first_use(&body[at..], id).map(|offset| at + offset).filter(|_| is_zero && tables.root(id) == id)
        else {
            continue;
        };
        if !replace_sums(&mut body[user], id, &0.into(), exec.active, tables, true) {
            continue;
        }
        let fill = body.remove(at - 1);
        at -= 1;
        if let StmtKind::Loop { bound: Some(bound), .. } = &body[user - 1].kind
            && tables.ranges.interval(bound).0 <= 0
        {
            let test = Expr::test(bound.clone(), BinaryOp::LessEqual, Sym::default());
            body.insert(
                user,
                fill.sibling(StmtKind::If {
                    test,
                    kind: Branch::If,
                    then: vec![fill.clone()],
                    otherwise: Vec::new(),
                }),
            );
        }
    }
}

/// The first statement that uses the accumulator, or that may keep those after it from running.
fn first_use(body: &[Stmt], id: Id<Accumulator>) -> Option<usize> {
    body.iter().take(REACH).position(|stmt| {
        flatten(std::slice::from_ref(stmt)).iter().any(|own| {
            own.accumulators().contains(&id) || matches!(own.kind, StmtKind::Jump(_) | StmtKind::Raw(_))
        })
    })
}

/// Succeeds if `stmt` starts with a WGMMA of all the `threads` on the accumulator. `turns` is the sum of the
/// indices of the loops around it. Only the outermost of those may be empty.
fn replace_sums(
    stmt: &mut Stmt,
    id: Id<Accumulator>,
    iterations: &Sym,
    threads: Threads,
    tables: &Tables,
    is_outermost: bool,
) -> bool {
    let (body, iterations) = match &mut stmt.kind {
        StmtKind::Wgmma { accumulator, scale_d, .. }
            if *accumulator == id && stmt.exec.executing == threads =>
        {
            *scale_d = Some(iterations.clone());
            return true;
        }
        StmtKind::Loop { var, bound: Some(bound), body, .. }
            if (is_outermost || tables.ranges.interval(bound).0 > 0) && only_multiplies(body, id) =>
        {
            (body, iterations + *var)
        }
        StmtKind::Block(body) | StmtKind::Parallel { body, .. } => (body, iterations.clone()),
        _ => return false,
    };
    first_use(body, id).is_some_and(|at| replace_sums(&mut body[at], id, &iterations, threads, tables, false))
}

/// Where a loop also computes on the sums, the assembler needs them defined from the start.
fn only_multiplies(body: &[Stmt], id: Id<Accumulator>) -> bool {
    flatten(body)
        .iter()
        .all(|stmt| matches!(stmt.kind, StmtKind::Wgmma { .. }) || !stmt.accumulators().contains(&id))
}
