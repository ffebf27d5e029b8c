//! Pipelines a loop in which the threads that multiply also copy. With three stages:
//!
//! ```text
//! for ahead < 2 { copy a[ahead] => s[ahead]; cp.async.commit_group }
//! for k < n {
//!   cp.async.wait_group 1
//!   copy a[k + 2] => s[(k + 2) % 3]; cp.async.commit_group
//!   mma sum += s[k % 3] * ..
//! }
//! cp.async.wait_group 0
//! ```
//!
//! The copies for iterations past the last read nothing and write zeros. That keeps branches out of the loop.

use std::collections::BTreeSet;

use super::{Stages, filled_each_time, outside, read_slot, staging_copy};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Axis, Stmt, StmtKind, Tables, Unroll, Variable, View, flatten, rewrite};
use crate::transform::Context;

/// A copy that runs ahead.
struct Stream {
    source: View,
    destination: View,
    span: Span,
}

impl Stream {
    fn stage(&self, slot: Sym) -> View {
        View { slot, ..self.destination.clone() }
    }
}

pub(super) fn add(body: &mut Vec<Stmt>, stages: &Stages, context: &mut Context<'_>) {
    rewrite(body, &mut |mut stmt| {
        let span = stmt.span;
        let StmtKind::Loop { var, bound: Some(bound), body, .. } = &mut stmt.kind else { return vec![stmt] };
        let Some(&stages) = stages.get(var).filter(|&&stages| stages > 1) else { return vec![stmt] };
        let streams = take_streams(body, stages, context);
        if streams.is_empty() {
            return vec![stmt];
        }
        let tables = &mut *context.tables;
        remove_unused_names(body, tables);
        let ahead = tables.ranges.counter("ahead", Origin::Loop, &(stages - 1).into());
        let start =
            |iteration: Sym| -> Vec<Stmt> { start(&streams, (*var, bound), iteration, stages, tables) };
        let prologue = StmtKind::Loop {
            var: ahead,
            bound: Some((stages - 1).into()),
            unroll: Unroll::Auto,
            body: start(ahead.into()),
        };

        let slot = tables.ranges.rem(&(*var).into(), &stages.into());
        for stream in &streams {
            read_slot(body, stream.destination.buffer, &slot);
        }
        let arrived = streams.iter().map(|stream| stream.stage(slot.clone())).collect();
        let wait = Stmt::new(StmtKind::CopyGroupWait(stages - 2, arrived), span);
        body.splice(..0, [wait].into_iter().chain(start(Sym::from(*var) + (stages - 1))));

        let all_stages = streams.iter().flat_map(|stream| (0..stages).map(|slot| stream.stage(slot.into())));
        let last_wait = StmtKind::CopyGroupWait(0, all_stages.collect());
        vec![Stmt::new(prologue, span), stmt, Stmt::new(last_wait, span)]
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
        let Some([source, destination]) = staging_copy(stmt, tables) else {
            let mut filled = Vec::new();
            filled_each_time(std::slice::from_ref(stmt), tables, &mut filled);
            if !filled.is_empty() {
                let message = "an operand is not copied ahead, because its multiply is inside this";
                context.remarks.push(Diagnostic::new(stmt.span, message));
            }
            continue;
        };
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
        buffer.is_prefetched = true;
        streams.push(Stream { source, destination: destination.clone(), span: stmt.span });
        taken.push(position);
    }
    for position in taken.into_iter().rev() {
        body.remove(position);
    }
    streams
}

/// Removes the names that only the copies needed, which leaves a plain loop to `mma_pipelining`.
fn remove_unused_names(body: &mut Vec<Stmt>, tables: &Tables) {
    let mut used = BTreeSet::new();
    for position in (0..body.len()).rev() {
        if let StmtKind::Let(var, _) = body[position].kind
            && matches!(tables.ranges.origin(var), Origin::Named(_))
            && !used.contains(&Variable::Index(var))
        {
            body.remove(position);
        } else {
            used.extend(flatten(&body[position..=position]).into_iter().flat_map(|stmt| stmt.inputs(tables)));
        }
    }
}

/// Starts the copies of one iteration of a loop, as one group.
fn start(
    streams: &[Stream],
    (var, bound): (Var, &Sym),
    iteration: Sym,
    stages: u32,
    tables: &Tables,
) -> Vec<Stmt> {
    let slot = tables.ranges.rem(&iteration, &stages.into());
    let copy = |stream: &Stream| -> Stmt {
        let mut source = stream.source.with_syms(&|sym| sym.with(var, &iteration));
        // The source exists only as far as the loop goes.
        source.squeezed.push(Axis {
            number: source.all_axes().count(),
            start: iteration.clone(),
            extent: 1.into(),
            stride: 0.into(),
            bounds: vec![[0.into(), bound.clone()]],
        });
        let destination = stream.stage(slot.clone());
        Stmt::new(StmtKind::Copy { source, destination, padding: None, mbarrier: None }, stream.span)
    };
    streams.iter().map(copy).chain([Stmt::new(StmtKind::CopyCommit, streams[0].span)]).collect()
}
