//! Rules on where views lie, beyond the guard that each element access has.

mod data;
mod overlap;
mod partners;
mod picks;
mod witness;

use std::collections::HashMap;

use super::Checker;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{Expr, Stmt, StmtKind};

/// A kind of guard that is looked at again, once the whole function is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    /// It is a compile error if it is sure to fail.
    Bounds,
    /// It stays only if its first value comes from data.
    Pick,
}

#[derive(Default)]
pub(super) struct Guards {
    /// Those guards, by their messages.
    kinds: HashMap<String, Guard>,
    /// The value of each index of the program, by the variable that counts its turns.
    indices: HashMap<Var, Sym>,
}

impl Guards {
    pub fn note(&mut self, message: &str, kind: Guard) {
        self.kinds.insert(message.to_string(), kind);
    }

    pub fn note_index(&mut self, counter: Var, value: &Sym) {
        self.indices.insert(counter, value.clone());
    }

    fn kind_of(&self, stmt: &Stmt) -> Option<Guard> {
        let StmtKind::Check { message, .. } = &stmt.kind else { return None };
        self.kinds.get(message).copied()
    }

    fn check(&mut self, kind: Guard, test: Expr, message: String, values: [Sym; 2], span: Span) -> Stmt {
        self.note(&message, kind);
        Stmt::new(StmtKind::Check { test, message, values }, span)
    }
}

impl Checker<'_> {
    /// Applies the rules that need all the statements of a launch.
    pub(super) fn check_bounds(&mut self) {
        for launch in &mut self.launches {
            picks::keep_those_from_data(launch, &self.tables, &self.guards);
            partners::guard_copies(launch, &self.tables, &mut self.guards);
        }
        if !self.constants.is_probe {
            let errors = witness::sure_faults(self);
            self.errors.extend(errors);
        }
    }
}
