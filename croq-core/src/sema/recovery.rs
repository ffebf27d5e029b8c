//! Going on after an error, so that one pass finds all that are independent of it.

use super::Checker;
use super::parallel::Nest;
use super::value::Value;
use crate::base::machine::SyncScope;
use crate::ir::Level;
use crate::syntax::ast;
use crate::syntax::ast::{Domain, Foreach, Indices, Name, Parallel, StmtKind as Form};

impl Checker<'_> {
    /// A statement with a syntax error may have defined any new name in it, or changed the state of an old one.
    pub(super) fn skip_broken(&mut self, names: &[Name]) {
        self.is_incomplete = true;
        for name in names {
            match self.find(&name.text) {
                None => _ = self.bind(name, Value::Poison),
                Some(
                    Value::Future(..)
                    | Value::DynamicFuture(_)
                    | Value::Accumulator(_)
                    | Value::Accumulators(..),
                ) => self.poison(name),
                Some(_) => {}
            }
        }
        self.pending_copies.clear();
    }

    /// Checks the bodies of a statement whose header has an error, with its indices unknown.
    pub(super) fn recover(&mut self, stmt: &ast::Stmt) {
        let names = |indices: &Indices| -> Vec<Name> {
            indices.parts.iter().chain(&indices.whole).cloned().collect()
        };
        let unknown = match &stmt.kind {
            // Nothing in it means anything without its tile.
            Form::Apply { .. } => return,
            Form::With { indices, .. }
            | Form::Parallel(Parallel { indices, .. })
            | Form::Foreach(Foreach { domain: Domain::New(indices), .. }) => names(indices),
            Form::Foreach(Foreach { domain: Domain::Bound { alias, index, .. }, .. }) => {
                alias.iter().chain([index]).cloned().collect()
            }
            _ => Vec::new(),
        };
        let outer = self.nest;
        if let Form::Parallel(parallel) = &stmt.kind {
            if parallel.sync_scope == Some(SyncScope::Cluster) {
                return;
            }
            let (level, nest) =
                (self.level_of(parallel), outer.unwrap_or(Nest::new(false, self.scopes.len())));
            let group = matches!(level, Level::Warp | Level::Warpgroup)
                .then_some((level, level.threads()))
                .or(nest.group);
            self.nest = Some(Nest { level, group, width: Level::Warpgroup.threads(), ..nest });
        }
        for body in stmt.bodies() {
            self.scoped(|checker| {
                checker.path.is_conditional = true;
                checker.pending_copies.clear();
                if matches!(stmt.kind, Form::Foreach(_) | Form::While { .. }) {
                    checker.enter_loop(None);
                }
                unknown.iter().for_each(|name| _ = checker.bind(name, Value::Poison));
                checker.stmts(body)
            });
        }
        self.nest = outer;
    }
}
