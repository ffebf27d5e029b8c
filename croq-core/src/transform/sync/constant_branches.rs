//! Replaces a branch on a constant by the arm that it takes, so that later passes see that those statements always run.
//!
//! Such branches come from macros, and from the arguments that a function is specialised for. Thread assignment has
//! emptied the other arm, since no thread comes to it.
//!
//! ```text
//! if false {
//! } else {            =>      y[0] = 1
//!   y[0] = 1
//! }
//! ```

use crate::base::diagnostic::Result;
use crate::ir::{Branch, Effect, Launch, Stmt, StmtKind, flatten, rewrite};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    rewrite(&mut launch.body, &mut |mut stmt| {
        let is_run_by_all = stmt.exec.executing == stmt.exec.active;
        if let StmtKind::If { test, kind: Branch::If, then, otherwise } = &mut stmt.kind
            && let Some(truth) = test.integer()
        {
            let [taken, skipped] = if truth != 0 { [then, otherwise] } else { [otherwise, then] };
            if skipped.is_empty() && is_run_by_all && !flatten(taken).into_iter().any(needs_its_scope) {
                return std::mem::take(taken);
            }
        }
        vec![stmt]
    });
    Ok(())
}

/// C++ may declare a name, and a jump would leave the statements after it unreachable.
fn needs_its_scope(stmt: &Stmt) -> bool {
    stmt.has_effect(|effect| matches!(effect, Effect::RunsCpp | Effect::Jumps))
}
