//! Keeps the conditions under which the current statement runs, since the shape of a multiply may depend on them.
//!
//! ```text
//! foreach i in n {
//!   if (i >= 4) break;
//!   mma.row.row o, a.view(__min(16, 64 - 16 * i), 16), b;      has 16 rows, since `i >= 4` is false
//! }
//! ```

use std::rc::Rc;

use super::Resolver;
use crate::base::operators::BinaryOp;
use crate::syntax::ast::{Expr, ExprKind, Name, Stmt, StmtKind};

/// A multiply remembers this many of the nearest conditions, which keeps compile time linear.
const MAX_CONDITIONS: usize = 32;

/// A test, with the outcome that it is known to have had.
#[derive(Clone)]
pub(crate) struct Condition {
    pub test: Rc<Expr>,
    pub truth: bool,
}

/// Whether control never comes to the end of `body`.
pub(super) fn ends_in_jump(body: &[Stmt]) -> bool {
    body.last().is_some_and(|last| matches!(last.kind, StmtKind::Jump(_) | StmtKind::Return(_)))
}

impl Resolver<'_> {
    /// Notes that `test` is `truth` in the rest of the current scope.
    pub(super) fn assume(&mut self, test: &Expr, truth: bool) {
        if self.tiles.has_multiply {
            self.conditions.push(Condition { test: test.clone().into(), truth });
        }
    }

    /// Notes the limits of `index` in a `foreach index(start:stop)`.
    pub(super) fn assume_range(&mut self, index: &Name, [start, stop, _]: &[Option<Expr>; 3]) {
        let node = |kind: ExprKind| -> Box<Expr> { Box::new(Expr { kind, span: index.span }) };
        let is_below = |limit: Box<Expr>| -> Box<Expr> {
            node(ExprKind::Binary(BinaryOp::Less, node(ExprKind::Name(index.clone())), limit))
        };
        if let Some(start) = start {
            self.assume(&is_below(start.clone().into()), false);
        }
        if let Some(stop) = stop {
            let end =
                ExprKind::Binary(BinaryOp::Add, node(ExprKind::Bound(index.clone())), stop.clone().into());
            self.assume(&is_below(node(end)), true);
        }
    }

    /// The conditions on the way to the current statement, outermost first.
    pub(super) fn nearest_conditions(&self) -> Vec<Condition> {
        self.conditions[self.conditions.len().saturating_sub(MAX_CONDITIONS)..].to_vec()
    }
}
