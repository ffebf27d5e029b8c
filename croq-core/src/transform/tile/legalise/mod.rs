//! Selects the target's instructions for each multiply and each asynchronous copy.
//!
//! Sema says what is multiplied or copied. This pass decides how, and puts each operand where its instruction reads
//! it. In a `group`, for example:
//!
//! ```text
//!                                                fragment a_fragment = a[..]
//! mma.row.row c += a[..] * b[..]     becomes     fragment b_fragment = b[..]
//!                                                mma.sync c += a_fragment * b_fragment
//! ```
//!
//! It runs before threads are assigned, because the instruction decides who executes it: one thread issues a TMA
//! load, where all of them share a `cp.async` copy.

mod copy;
mod mma;

use crate::base::diagnostic::Result;
use crate::ir::{Launch, Stmt, StmtKind, flatten, rewrite};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    rewrite(&mut launch.body, &mut |stmt: Stmt| -> Vec<Stmt> {
        let selected = match stmt.kind {
            StmtKind::Mma(multiply) => mma::select(*multiply, stmt.span, context),
            StmtKind::AsyncCopy(request) => Ok(vec![copy::select(*request, context)]),
            _ => return vec![stmt],
        };
        match selected {
            Ok(kinds) => kinds.into_iter().map(|kind| Stmt::new(kind, stmt.span)).collect(),
            Err(error) => {
                context.errors.push(error);
                Vec::new()
            }
        }
    });
    check_features(launch, context)
}

/// Refuses what the target has no instructions for. The error names the missing feature that the fewest GPUs have, at
/// the first statement that needs it.
fn check_features(launch: &Launch, context: &Context<'_>) -> Result<()> {
    let target = &context.options.target;
    let needed = launch.features(context.tables);
    let Some(missing) = needed.iter().filter(|feature| !target.has(*feature)).last() else {
        return Ok(());
    };
    let culprit =
        flatten(&launch.body).into_iter().find(|stmt| stmt.features(context.tables).contains(missing));
    Err(target.lacks(missing, culprit.map_or(launch.span, |stmt| stmt.span)))
}
