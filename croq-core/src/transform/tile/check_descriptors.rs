//! Refuses each TMA copy and each WGMMA whose tile the hardware cannot reach in the layout that its buffer has got.
//!
//! It changes nothing. After it, code generation can describe every such tile.

use crate::analysis::descriptors::{TmaViews, check_tma, check_wgmma};
use crate::base::diagnostic::Result;
use crate::ir::{Launch, SharedLayout, Stmt, StmtKind, Tables};
use crate::target::mma::instruction_k;
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    launch.assume_on_device(&mut context.tables.ranges);
    check_body(&launch.body, &launch.layout, context);
    Ok(())
}

/// Checks each statement with what the branches, loops and jumps on the way to it say about the indices.
fn check_body(body: &[Stmt], layout: &SharedLayout, context: &mut Context<'_>) {
    for stmt in body {
        if let Err(error) = check(stmt, layout, context.tables) {
            context.errors.push(error);
        }
        for (arm, inner) in stmt.bodies().into_iter().enumerate() {
            let ranges = &mut context.tables.ranges;
            let mark = ranges.mark();
            match &stmt.kind {
                StmtKind::If { test, .. } => test.assume(arm == 0, ranges),
                StmtKind::Loop { bound: Some(bound), .. } => ranges.assume(&(bound - 1)),
                _ => {}
            }
            check_body(inner, layout, context);
            context.tables.ranges.forget(mark);
        }
        if let Some((test, truth)) = stmt.aftermath() {
            test.assume(truth, &mut context.tables.ranges);
        }
    }
}

fn check(stmt: &Stmt, layout: &SharedLayout, tables: &mut Tables) -> Result<()> {
    match &stmt.kind {
        StmtKind::TmaLoad { source: global, destination: shared, .. }
        | StmtKind::TmaStore { source: shared, destination: global } => {
            check_tma(TmaViews { global, shared }, layout, tables)
        }
        StmtKind::Wgmma { operands, transposed, sparse_metadata, .. } => {
            let (b, a) = operands.split_last().expect("B is in shared memory");
            let element = tables.buffers[b.buffer].element;
            // A sparse A is stored packed, so an instruction reads as much of it as of a dense one.
            if let [a] = a {
                check_wgmma(a, instruction_k(element, false), transposed[0], layout, tables)?;
            }
            check_wgmma(b, instruction_k(element, sparse_metadata.is_some()), transposed[1], layout, tables)
        }
        _ => Ok(()),
    }
}
