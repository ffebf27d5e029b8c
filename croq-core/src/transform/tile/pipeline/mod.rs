//! Starts the copies into the staging buffers of a block's multiplies ahead of their use.
//!
//! ```text
//!                                  partition producer { for k < n { wait empty[k % 4]
//! for k < n {                                                       tma.load a[..] => s[k % 4] completing full[k % 4] } }
//!   copy a[..] => s          =>    partition others   { for k < n { wait full[k % 4]
//!   mma sum += s * ..                                               mma sum += s[k % 4] * ..
//! }                                                                 arrive empty[k % 4] } }
//! ```
//!
//! That is the form for a launch with WGMMAs whose operands TMA can reach. In any other, the threads themselves start
//! `cp.async` copies some iterations ahead. A copy that is the same in each iteration moves before its loop.

mod prefetch;
mod producer;

use std::collections::{BTreeMap, BTreeSet};

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    Buffer, ExprKind, Id, Launch, MmaSource, Space, Stmt, StmtKind, Tables, Variable, View, flatten, rewrite,
    walk_mut,
};
use crate::transform::Context;

/// The most stages that a ring gets by itself. More hide no further latency.
const MAX_STAGES: u64 = 4;
/// The shared memory that is left for mbarriers, and for the alignment of each buffer.
const SPARE_BYTES: u64 = 1024;

/// The number of stages for the copies in each loop.
type Stages = BTreeMap<Var, u32>;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    check_hints(launch, context.tables)?;
    open_blocks(&mut launch.body, context.tables);
    hoist(&mut launch.body, context.tables);
    let stages = choose_stages(launch, context)?;
    if stages.is_empty() {
        return Ok(());
    }
    match producer::check(launch, context) {
        Ok(slice) => producer::add(launch, &slice, &stages, context.tables),
        Err(reason) => {
            context.remarks.extend(reason);
            prefetch::add(&mut launch.body, &stages, context);
        }
    }
    Ok(())
}

/// The source and the destination of `stmt`, if it copies to a block's staging buffer from a tensor that nothing writes.
fn staging_copy<'a>(stmt: &'a Stmt, tables: &Tables) -> Option<[&'a View; 2]> {
    let StmtKind::Copy { source, destination, .. } = &stmt.kind else { return None };
    let [from, to] = [source, destination].map(|view| &tables.buffers[view.buffer]);
    (to.is_staging && to.owner.is_none() && from.space == Space::Global && !from.is_written)
        .then_some([source, destination])
}

/// `view` without the names that `body` defines, if it then depends on nothing else from there.
fn outside(view: &View, body: &[Stmt], tables: &Tables) -> Option<View> {
    let ranges = &tables.ranges;
    let mut view = view.clone();
    let mut inside = BTreeSet::new();
    for stmt in flatten(body).into_iter().rev() {
        inside.extend(stmt.definitions());
        if let StmtKind::Let(var, value) = &stmt.kind
            && let Origin::Named(expanded) = ranges.origin(*var)
        {
            let written = if let ExprKind::Index(written) = &value.kind { written } else { expanded };
            view = view.with_syms(&|sym| sym.with(*var, written));
        }
    }
    let is_inside = |sym: &Sym| -> bool { sym.mentions(&mut |var| inside.contains(&Variable::Index(var))) };
    // Outside the loop, a division is no longer behind the conditions that keep its divisor from being zero.
    let is_safe =
        |divisor: &Sym| -> bool { ranges.is_host(divisor) && ranges.proves_less(&0.into(), divisor) };
    let stays_inside = view.syms().any(|sym| is_inside(sym) || !sym.divides_only_by(&is_safe));
    (!stays_inside).then_some(view)
}

/// Puts the statements of each block that fills a staging buffer in its place, so that they are those of the loop around it.
fn open_blocks(body: &mut Vec<Stmt>, tables: &Tables) {
    // The names of C++ need their scopes.
    if flatten(body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Raw(_))) {
        return;
    }
    rewrite(body, &mut |stmt| match stmt.kind {
        StmtKind::Block(inner) if inner.iter().any(|stmt| staging_copy(stmt, tables).is_some()) => inner,
        _ => vec![stmt],
    });
}

/// Moves each staging copy out of the loops in which it is the same every time.
fn hoist(body: &mut Vec<Stmt>, tables: &Tables) {
    for mut stmt in std::mem::take(body) {
        for inner in stmt.bodies_mut() {
            hoist(inner, tables);
        }
        let whole = std::slice::from_ref(&stmt);
        let mut hoisted = Vec::new();
        if let StmtKind::Loop { body: inner, .. } = &stmt.kind {
            for (position, copy) in inner.iter().enumerate() {
                hoisted.extend(
                    staging_copy(copy, tables)
                        .and_then(|[source, _]| Some((position, outside(source, whole, tables)?))),
                );
            }
        }
        let first = body.len();
        for (position, view) in hoisted.into_iter().rev() {
            let mut copy = stmt.bodies_mut()[0].remove(position);
            if let StmtKind::Copy { source, .. } = &mut copy.kind {
                *source = view;
            }
            body.insert(first, copy);
        }
        body.push(stmt);
    }
}

/// The staging buffers that each iteration of `body` fills, apart from those of the loops inside it.
fn filled_each_time(body: &[Stmt], tables: &Tables, filled: &mut Vec<Id<Buffer>>) {
    for stmt in body.iter().filter(|stmt| !matches!(stmt.kind, StmtKind::Loop { .. })) {
        filled.extend(staging_copy(stmt, tables).map(|[_, destination]| destination.buffer));
        for inner in stmt.bodies() {
            filled_each_time(inner, tables, filled);
        }
    }
}

/// Refuses a `[[stages(n)]]` before a loop that fills no staging buffer.
fn check_hints(launch: &Launch, tables: &Tables) -> Result<()> {
    let mut unused = launch.hints.stages.clone();
    for stmt in flatten(&launch.body) {
        let StmtKind::Loop { var, body, .. } = &stmt.kind else { continue };
        let mut filled = Vec::new();
        if unused.contains_key(var) {
            filled_each_time(body, tables, &mut filled);
        }
        if !filled.is_empty() {
            unused.remove(var);
        }
    }
    let Some((_, span)) = unused.into_values().next() else { return Ok(()) };
    let message =
        "`stages` is for a loop in which a block multiplies tiles of global memory, and this has none";
    Err(Diagnostic::new(span, message).help("put it before the loop along K, or remove it"))
}

/// Gives each loop that fills staging buffers the stages that it asks for, or else as many as shared memory has room for.
fn choose_stages(launch: &Launch, context: &Context<'_>) -> Result<Stages> {
    let tables = &*context.tables;
    let bytes = |id: &Id<Buffer>| -> u64 {
        let buffer = &tables.buffers[*id];
        let copies = buffer.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()));
        buffer
            .elements()
            .saturating_mul((buffer.element.bytes() * buffer.slots * copies).into())
            .min(u32::MAX.into())
    };
    let stmts = flatten(&launch.body);
    let mut loops: BTreeMap<Var, (u64, u64)> = BTreeMap::new();
    for stmt in &stmts {
        let StmtKind::Loop { var, bound, body, .. } = &stmt.kind else { continue };
        let mut filled = Vec::new();
        filled_each_time(body, tables, &mut filled);
        if !filled.is_empty() {
            let most_trips =
                bound.as_ref().map_or(1, |bound| tables.ranges.interval(bound).1.clamp(1, MAX_STAGES.into()));
            loops.insert(*var, (filled.iter().map(bytes).sum(), most_trips as u64));
        }
    }
    if loops.is_empty() {
        return Ok(Stages::new());
    }
    let shared: BTreeSet<Id<Buffer>> = stmts
        .iter()
        .flat_map(|stmt| stmt.buffers())
        .filter(|id| tables.buffers[*id].space == Space::Shared)
        .collect();
    let asked = |var: &Var| -> Option<u32> { launch.hints.stages.get(var).map(|(stages, _)| *stages) };
    let further: u64 =
        loops.iter().filter_map(|(var, (bytes, _))| Some(bytes * u64::from(asked(var)? - 1))).sum();
    let taken =
        shared.iter().map(|id| bytes(id).next_multiple_of(SPARE_BYTES)).sum::<u64>() + further + SPARE_BYTES;
    let each_stage: u64 = loops
        .iter()
        .filter(|(var, _)| asked(var).is_none())
        .map(|(_, (bytes, _))| bytes.next_multiple_of(SPARE_BYTES))
        .sum();
    let fitting =
        1 + u64::from(context.options.target.shared_bytes).saturating_sub(taken) / each_stage.max(1);
    Ok(loops.iter().map(|(var, (_, most))| (*var, asked(var).unwrap_or(fitting.min(*most) as u32))).collect())
}

/// Makes the multiplies in `body` read `slot` of a staging buffer.
fn read_slot(body: &mut [Stmt], buffer: Id<Buffer>, slot: &Sym) {
    walk_mut(body, &mut |stmt| {
        let StmtKind::Mma(mma) = &mut stmt.kind else { return };
        for operand in [&mut mma.a, &mut mma.b] {
            if let MmaSource::Memory(view) = &mut operand.source
                && view.buffer == buffer
            {
                view.slot = slot.clone();
            }
        }
    });
}
