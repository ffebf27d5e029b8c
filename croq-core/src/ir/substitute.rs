//! Copies of scalar code in which some variables and elements stand for something else.

use super::{Expr, ExprKind, Stmt, StmtKind, View};
use crate::base::sym::{Sym, Var};

/// What to replace.
pub(crate) struct Substitution<'a> {
    /// The value of an index, if it is to be replaced.
    pub index: &'a dyn Fn(Var) -> Option<Sym>,
    /// The replacement of a part of an expression, if it has one. Nothing inside that is replaced.
    pub part: &'a dyn Fn(&Expr) -> Option<Expr>,
}

impl Substitution<'_> {
    pub fn sym(&self, sym: &Sym) -> Sym {
        sym.substituted(self.index)
    }

    pub fn view(&self, view: &View) -> View {
        view.with_syms(&|sym| self.sym(sym))
    }

    pub fn expr(&self, expr: &mut Expr) {
        if let Some(replacement) = (self.part)(expr) {
            *expr = replacement;
            return;
        }
        match &mut expr.kind {
            ExprKind::Index(sym) | ExprKind::Register(_, sym) => *sym = self.sym(sym),
            ExprKind::Load(view) => **view = self.view(view),
            _ => {}
        }
        for operand in expr.operands_mut() {
            self.expr(operand);
        }
    }

    /// Replaces the operands of a fill, or of a statement of which [`Stmt::is_scalar`] holds, but not of those inside it.
    pub fn stmt(&self, stmt: &mut Stmt) {
        let values: &mut [Expr] = match &mut stmt.kind {
            StmtKind::Let(_, value)
            | StmtKind::Declare(_, value)
            | StmtKind::Assign(_, value)
            | StmtKind::SetElement(_, value)
            | StmtKind::Fill(_, _, value)
            | StmtKind::If { test: value, .. } => std::slice::from_mut(value),
            StmtKind::Check { test, values, .. } => {
                *values = values.each_ref().map(|value| self.sym(value));
                std::slice::from_mut(test)
            }
            StmtKind::Store(element, value) => {
                *element = self.view(element);
                std::slice::from_mut(value)
            }
            StmtKind::Atomic { element, operands, .. } => {
                *element = self.view(element);
                operands
            }
            StmtKind::Print(_, values) => values,
            StmtKind::Loop { bound, .. } => {
                *bound = bound.as_ref().map(|bound| self.sym(bound));
                &mut []
            }
            _ => &mut [],
        };
        for value in values {
            self.expr(value);
        }
    }
}

impl Stmt {
    /// Whether one thread runs it alone, on numbers and single elements.
    pub fn is_scalar(&self) -> bool {
        use StmtKind::*;
        matches!(
            self.kind,
            Block(_)
                | Let(..)
                | Declare(..)
                | Assign(..)
                | SetElement(..)
                | Check { .. }
                | Store(..)
                | Atomic { .. }
                | Print(..)
                | If { .. }
                | Loop { .. }
                | Jump(_)
        )
    }
}
