//! The statements of a block that follow the one in hand, for what depends on how a name is used later.

use std::cell::OnceCell;
use std::collections::HashMap;

use crate::syntax::ast::{Expr, ExprKind, Mma, Stmt, StmtKind};

/// A block, with the positions of the statements that do something to each name.
pub(super) struct Block<'a> {
    stmts: &'a [Stmt],
    uses: OnceCell<HashMap<String, Vec<usize>>>,
}

#[derive(Clone, Copy)]
pub(super) struct RemainingStmts<'a> {
    block: &'a Block<'a>,
    from: usize,
}

/// Stands in for a name where a statement is `mma.scale`, or holds a `parallel`. Neither can be one.
pub(super) const SCALE: &str = "mma.scale";
pub(super) const LEVEL: &str = "parallel ..";

impl<'a> Block<'a> {
    pub fn new(stmts: &'a [Stmt]) -> Block<'a> {
        Block { stmts, uses: OnceCell::new() }
    }

    pub fn from(&'a self, from: usize) -> RemainingStmts<'a> {
        RemainingStmts { block: self, from }
    }

    fn index(&self) -> HashMap<String, Vec<usize>> {
        let mut uses: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, stmt) in self.stmts.iter().enumerate() {
            stmt.any(&mut |inner| {
                each_use(inner, &mut |name| {
                    let positions = uses.entry(name.to_string()).or_default();
                    positions.extend((positions.last() != Some(&at)).then_some(at));
                });
                false
            });
        }
        uses
    }
}

impl<'a> RemainingStmts<'a> {
    pub fn all(self) -> &'a [Stmt] {
        &self.block.stmts[self.from..]
    }

    /// Those that wait for, swap, bind, multiply with or assign to `name`, and perhaps others.
    pub fn using(self, name: &str) -> impl Iterator<Item = &'a Stmt> + use<'a> {
        let positions =
            self.block.uses.get_or_init(|| self.block.index()).get(name).map_or(&[][..], Vec::as_slice);
        positions[positions.partition_point(|&at| at < self.from)..].iter().map(|&at| &self.block.stmts[at])
    }
}

fn each_use(stmt: &Stmt, visit: &mut dyn FnMut(&str)) {
    let mut exprs = stmt.exprs();
    match &stmt.kind {
        StmtKind::Rotate(futures) => futures.iter().for_each(|future| visit(&future.text)),
        StmtKind::Copy(copy) => copy.future.iter().for_each(|future| visit(&future.text)),
        StmtKind::Mma(Mma::Multiply(multiply)) => {
            exprs.extend(multiply.positions.iter().chain([&multiply.accumulator]))
        }
        StmtKind::Mma(Mma::Scale { .. }) => visit(SCALE),
        StmtKind::Parallel(_) => visit(LEVEL),
        _ => {}
    }
    let mut visit_name = |part: &Expr| -> bool {
        if let ExprKind::Name(name) = &part.kind {
            visit(name);
        }
        false
    };
    exprs.into_iter().for_each(|expr| _ = expr.any(&mut visit_name));
}
