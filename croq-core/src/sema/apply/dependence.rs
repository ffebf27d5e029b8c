//! Which values of an `apply` differ from row to row, and which from column to column.

use std::collections::BTreeMap;

use super::layout::Row;
use super::order::Part;
use crate::ir::{Expr, Space, Stmt, StmtKind, Tables, Variable};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Varies {
    pub by_row: bool,
    pub by_column: bool,
}

impl Varies {
    pub const FULLY: Varies = Varies { by_row: true, by_column: true };

    pub fn join(self, other: Varies) -> Varies {
        Varies { by_row: self.by_row || other.by_row, by_column: self.by_column || other.by_column }
    }

    pub fn at_all(self) -> bool {
        self.by_row || self.by_column
    }
}

pub(super) struct Dependence<'a> {
    pub tables: &'a Tables,
    variables: BTreeMap<Variable, Varies>,
    has_grown: bool,
}

impl<'a> Dependence<'a> {
    pub fn new(row: &Row, parts: &[Part], tables: &'a Tables) -> Dependence<'a> {
        let layout = &row.layout;
        let mut dependence = Dependence { tables, variables: BTreeMap::new(), has_grown: false };
        for var in [layout.m, layout.band, layout.lower, layout.quad] {
            dependence.widen(Variable::Index(var), Varies { by_row: true, by_column: false });
        }
        for var in [layout.pair, layout.n] {
            dependence.widen(Variable::Index(var), Varies { by_row: false, by_column: true });
        }
        // An assignment late in a loop can make an earlier read vary.
        while std::mem::take(&mut dependence.has_grown) {
            for part in parts {
                dependence.follow(&part.body, Varies::default());
            }
        }
        dependence
    }

    fn follow(&mut self, body: &[Stmt], mut control: Varies) {
        for stmt in body {
            // Each element finds another old value.
            let varies = if stmt.atomic().is_some() { Varies::FULLY } else { self.of_stmt(stmt) };
            for variable in stmt.definitions() {
                self.widen(variable, varies);
            }
            let is_private = |target: &Variable| -> bool {
                !matches!(target, Variable::Buffer(id) if self.tables.buffers[*id].space != Space::Local)
            };
            if let Some(target) = stmt.target().filter(is_private) {
                self.widen(target, varies.join(control));
            }
            for inner in stmt.bodies() {
                self.follow(inner, varies.join(control));
            }
            control = control.join(self.of_jumps(stmt));
        }
    }

    /// How the jumps in `stmt` vary. They decide whether what follows them runs, and how often.
    pub fn of_jumps(&self, stmt: &Stmt) -> Varies {
        let mut varies = Varies::default();
        for inner in stmt.bodies().into_iter().flatten() {
            let inner_jumps = self.of_jumps(inner);
            if inner_jumps.at_all() || matches!(inner.kind, StmtKind::Jump(_)) {
                varies = varies.join(inner_jumps).join(self.of_stmt(stmt));
            }
        }
        varies
    }

    fn widen(&mut self, variable: Variable, varies: Varies) {
        let known = self.variables.entry(variable).or_default();
        self.has_grown |= known.join(varies) != *known;
        *known = known.join(varies);
    }

    pub fn of_variable(&self, variable: Variable) -> Varies {
        let mut varies = self.variables.get(&variable).copied().unwrap_or_default();
        if let Variable::Index(var) = variable {
            self.tables.ranges.expand(&var.into()).each_var(|part| {
                varies = varies.join(self.variables.get(&Variable::Index(part)).copied().unwrap_or_default());
            });
        }
        varies
    }

    fn of_all(&self, variables: Vec<Variable>) -> Varies {
        variables.into_iter().map(|variable| self.of_variable(variable)).fold(Varies::default(), Varies::join)
    }

    pub fn of_expr(&self, expr: &Expr) -> Varies {
        self.of_all(expr.variables(self.tables))
    }

    /// How the inputs of `stmt` vary, not counting its bodies.
    pub fn of_stmt(&self, stmt: &Stmt) -> Varies {
        self.of_all(stmt.inputs(self.tables))
    }
}
