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
//! What the program asks for and the target lacks gets its nearest equivalent:
//!
//! | The program has | A target without that gets |
//! |---|---|
//! | A multiply in a `group-4` | `mma.sync`, with a quarter of the rows for each warp |
//! | A TMA load or store | A copy that the threads share, which signals the same mbarrier |
//! | A cluster | Separate blocks, each of which loads a multicast tile itself |
//! | `setreg` | Nothing |
//!
//! It runs before threads are assigned, because the instruction decides who executes it: one thread issues a TMA
//! load, where all of them share a `cp.async` copy.

mod cluster;
mod copy;
mod mma;

use crate::base::diagnostic::Result;
use crate::ir::{Launch, Stmt, StmtKind, flatten, rewrite, threads_for_copies};
use crate::target::Feature;
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let target = context.options.target;
    cluster::separate_blocks(launch, context)?;
    let mut replaces_tma = false;
    rewrite(&mut launch.body, &mut |stmt: Stmt| -> Vec<Stmt> {
        let selected = match stmt.kind {
            StmtKind::Mma(multiply) => mma::select(*multiply, stmt.span, context),
            StmtKind::AsyncCopy(request) => {
                replaces_tma |= request.tma.is_some() && !target.has(Feature::Tma);
                Ok(vec![copy::select(*request, context)])
            }
            StmtKind::SetRegisterCount(..) if !target.has(Feature::SetMaxNReg) => Ok(Vec::new()),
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
    // One thread was enough to issue the TMA copies.
    if replaces_tma && launch.threads == 1 {
        launch.threads =
            threads_for_copies(launch, context.tables).min(launch.limits.most_threads.unwrap_or(u32::MAX));
        launch.limits = launch.limits.for_block_of(launch.threads);
    }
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
