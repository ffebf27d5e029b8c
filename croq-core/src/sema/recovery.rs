//! Going on after an error, so that one check finds all the errors that are independent of it.

use super::Checker;
use super::launch::{LaunchContext, Nest};
use super::names::def_of;
use super::pending_copies::PendingCopies;
use super::value::Value;
use crate::ir::{Level, SyncScope};
use crate::syntax::ast;
use crate::syntax::ast::{Name, StmtKind as Form};

impl Checker<'_> {
    /// A statement with a syntax error may have changed the state of any future or accumulator among its `names`.
    pub(super) fn skip_broken(&mut self, names: &[Name]) {
        self.diagnostics.has_syntax_error = true;
        for name in names {
            if let None
            | Some(
                Value::Future(..) | Value::DynamicFuture(_) | Value::Accumulator(_) | Value::Accumulators(..),
            ) = self.bindings.find(name)
            {
                self.bindings.poison(def_of(name));
            }
        }
        self.forget_pending_copies();
    }

    /// After an error, no load is sure to be in flight.
    pub(super) fn forget_pending_copies(&mut self) {
        if let Some(launch) = &mut self.launch {
            launch.pending_copies = PendingCopies::default();
        }
    }

    /// Checks the bodies of a statement whose header has an error. Its indices have no values, so uses add no errors.
    pub(super) fn recover(&mut self, stmt: &ast::Stmt) {
        let outer = self.nest();
        match &stmt.kind {
            // Nothing in these means anything without the tile or the cluster.
            Form::Apply { .. } => return,
            Form::Parallel(parallel) if parallel.sync_scope == Some(SyncScope::Cluster) => return,
            Form::Parallel(parallel) => {
                let level = parallel.effective_level(outer.is_none());
                let nest = &mut self.launch.get_or_insert_with(LaunchContext::default).nest;
                let is_group = matches!(level, Level::Warp | Level::Warpgroup);
                let group = if is_group { Some((level, level.threads())) } else { nest.group };
                *nest = Nest { level, group, width: Level::Warpgroup.threads(), ..*nest };
            }
            Form::Foreach(ast::Foreach {
                domain: ast::Domain::Bound { index: Name { def: Some(def), .. }, .. },
                ..
            }) if matches!(self.bindings.get(*def), Some(Value::Indices(_))) => {
                self.bindings.poison(*def);
            }
            _ => {}
        }
        for body in stmt.bodies() {
            self.scoped_body(|checker| {
                if outer.is_none() && checker.is_in_launch() {
                    checker.declare_host_placeholders(stmt.span);
                }
                checker.path.is_conditional = true;
                checker.forget_pending_copies();
                if matches!(stmt.kind, Form::Foreach(_) | Form::While { .. }) {
                    checker.enter_loop();
                }
                checker.stmts(body)
            });
        }
        match outer {
            Some(nest) => self.launch_mut().nest = nest,
            None => self.launch = None,
        }
    }
}
