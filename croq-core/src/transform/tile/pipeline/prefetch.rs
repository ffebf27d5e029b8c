//! Pipelines a loop in which the threads that multiply also copy. With three stages:
//!
//! ```text
//! for ahead < 2 { if ahead < n { copy.async a[ahead] => s[ahead] } }
//! for k < n {
//!   wait s[k % 3]
//!   if k + 2 < n { copy.async a[k + 2] => s[(k + 2) % 3] }
//!   mma sum += s[k % 3] * ..
//! }
//! ```

use super::{Stages, outside, read_slot, staging_copy};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    AsyncCopy, BinaryOp, Branch, Expr, Id, Level, MBarrier, MBarrierRef, Stmt, StmtKind, Tables, Unroll,
    View, flatten, rewrite,
};
use crate::target::Feature;
use crate::transform::Context;

/// A copy that runs ahead, with the mbarriers that say which of its stages have arrived.
struct Stream {
    source: View,
    destination: View,
    full: Id<MBarrier>,
    span: Span,
}

pub(super) fn add(body: &mut Vec<Stmt>, stages: &Stages, context: &mut Context<'_>) {
    if !context.options.target.has(Feature::MBarriers) {
        return;
    }
    rewrite(body, &mut |mut stmt| {
        let StmtKind::Loop { var, bound: Some(bound), body, .. } = &mut stmt.kind else { return vec![stmt] };
        let Some(&stages) = stages.get(var).filter(|&&stages| stages > 1) else { return vec![stmt] };
        let streams = take_streams(body, stages, context);
        if streams.is_empty() {
            return vec![stmt];
        }
        let tables = &mut *context.tables;
        let ahead = tables.ranges.counter("ahead", Origin::Loop, &(stages - 1).into());
        let start = |iteration: Sym, tables: &Tables| -> Stmt {
            start(&streams, (*var, bound), iteration, stages, tables)
        };
        let first = vec![start(ahead.into(), tables)];
        let slot = tables.ranges.rem(&(*var).into(), &stages.into());
        let mut top = Vec::new();
        for stream in &streams {
            read_slot(body, stream.destination.buffer, &slot);
            let arrived = View { slot: slot.clone(), ..stream.destination.clone() };
            top.push(Stmt::new(
                StmtKind::Wait(MBarrierRef::new(stream.full, slot.clone()), Some(arrived)),
                stream.span,
            ));
        }
        top.push(start(Sym::from(*var) + (stages - 1), tables));
        body.splice(..0, top);
        let prologue = StmtKind::Loop {
            var: ahead,
            bound: Some((stages - 1).into()),
            unroll: Unroll::Auto,
            body: first,
        };
        vec![Stmt::new(prologue, stmt.span), stmt]
    });
}

/// Removes the staging copies that can run ahead from the body of a loop.
fn take_streams(body: &mut Vec<Stmt>, stages: u32, context: &mut Context<'_>) -> Vec<Stream> {
    let jump =
        flatten(body).into_iter().find(|stmt| matches!(stmt.kind, StmtKind::Jump(_))).map(|jump| jump.span);
    let mut streams = Vec::new();
    let mut taken = Vec::new();
    for (position, stmt) in body.iter().enumerate() {
        let tables = &mut *context.tables;
        let Some([source, destination]) = staging_copy(stmt, tables) else { continue };
        let Some(source) = outside(source, body, tables).filter(|_| jump.is_none()) else {
            let (span, reason) = jump
                .map_or((source.span, "its place is known only inside the iteration"), |jump| {
                    (jump, "this may end the loop early")
                });
            context
                .remarks
                .push(Diagnostic::new(span, format!("an operand is not copied ahead, because {reason}")));
            continue;
        };
        let buffer = &mut tables.buffers[destination.buffer];
        buffer.slots = stages;
        let full = MBarrier {
            owner: Some(Level::Block),
            ..MBarrier::new(&format!("{}_full", buffer.name), stages, stmt.span)
        };
        streams.push(Stream {
            source,
            destination: destination.clone(),
            full: tables.mbarriers.alloc(full),
            span: stmt.span,
        });
        taken.push(position);
    }
    for position in taken.into_iter().rev() {
        body.remove(position);
    }
    streams
}

/// Starts the copies of one iteration of a loop, if the loop has that.
fn start(
    streams: &[Stream],
    (var, bound): (Var, &Sym),
    iteration: Sym,
    stages: u32,
    tables: &Tables,
) -> Stmt {
    let slot = tables.ranges.rem(&iteration, &stages.into());
    let mut then = Vec::new();
    for stream in streams {
        let full = MBarrierRef::new(stream.full, slot.clone());
        let copy = AsyncCopy {
            source: stream.source.with_syms(&|sym| sym.with(var, &iteration)),
            destination: View { slot: slot.clone(), ..stream.destination.clone() },
            padding: None,
            mbarrier: Some(full.clone()),
            tma: None,
        };
        then.extend(
            [StmtKind::AsyncCopy(copy.into()), StmtKind::Trigger(full)]
                .map(|kind| Stmt::new(kind, stream.span)),
        );
    }
    let test = Expr::test(iteration, BinaryOp::Less, bound.clone());
    Stmt::new(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, streams[0].span)
}
