//! Gives each shared buffer its swizzle and its place. Buffers that are used one after the other may share memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::liveness::{Liveness, Reuse, insert_reuse_barriers};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Sym;
use crate::ir::{Buffer, Id, Launch, Placement, SharedLayout, Space, Stmt, StmtKind, Tables, View, flatten};
use crate::target::MAX_SHARED_BYTES;
use crate::transform::Context;

/// Buffers share memory only past this much, below which the barriers would cost more than they gain.
const AMPLE_BYTES: u64 = 48 * 1024;
const MAX_LOCAL_BYTES: u64 = 256 * 1024;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &*context.tables;
    let limit = u64::from(context.options.target.shared_bytes);
    let stmts = flatten(&launch.body);
    let mut users: BTreeMap<Id<Buffer>, Vec<&Stmt>> = BTreeMap::new();
    let mut layout = SharedLayout::default();
    let mut local_bytes: u64 = 0;
    for stmt in &stmts {
        stmt.buffers()
            .filter(|&id| tables.buffers[id].space == Space::Shared)
            .for_each(|id| users.entry(id).or_default().push(stmt));
        if let StmtKind::DeclareLocal(id) = stmt.kind {
            let buffer = &tables.buffers[id];
            local_bytes = local_bytes.saturating_add(
                buffer.elements().saturating_mul(u64::from(buffer.slots * buffer.element.bytes())),
            );
            if local_bytes > MAX_LOCAL_BYTES {
                return Err(Diagnostic::new(
                    buffer.span,
                    format!(
                        "this brings a thread's `local` buffers to {local_bytes} bytes, and the limit is {MAX_LOCAL_BYTES}"
                    ),
                ).help("spread the data over more threads, or keep it in a global buffer"));
            }
        }
    }
    let mut order: Vec<(Id<Buffer>, u32, u64)> = users
        .iter()
        .map(|(&id, users)| {
            let swizzle = tables.buffers[id].swizzle.unwrap_or_else(|| choose_swizzle(id, users, tables));
            let has_tma = users
                .iter()
                .any(|stmt| matches!(stmt.kind, StmtKind::TmaLoad { .. } | StmtKind::TmaStore { .. }));
            (id, swizzle, u64::from(8 * swizzle).max(if has_tma { 128 } else { 16 }))
        })
        .collect();
    // The most aligned go first, which leaves no gaps.
    order.sort_by_key(|(_, _, alignment)| std::cmp::Reverse(*alignment));
    let mut end: u64 = 0;
    let (liveness, mut taken, mut reuses) = (Liveness::new(launch, tables), Vec::new(), Vec::new());
    for (id, swizzle, alignment) in order {
        let buffer = &tables.buffers[id];
        let element = buffer.element.bytes();
        let pitch = (buffer.elements() * u64::from(element)).next_multiple_of(alignment);
        let owners = buffer.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()));
        let bytes = pitch.saturating_mul(u64::from(buffer.slots) * u64::from(owners));
        let row = buffer.shape.last().and_then(Sym::constant).unwrap_or(1).max(1) as u32;
        let panel =
            [if swizzle == 0 { row } else { swizzle / element }, (buffer.elements() / u64::from(row)) as u32];
        let mut offset = end.checked_next_multiple_of(alignment).unwrap_or(end);
        if offset.saturating_add(bytes) > AMPLE_BYTES && end <= limit {
            offset = reuse(id, [bytes, alignment], &taken, &liveness, &mut reuses).unwrap_or(offset);
        }
        taken.push((id, offset..offset.saturating_add(bytes)));
        if let Some(var) = buffer.declared_in.filter(|_| buffer.is_blank) {
            layout.renewed.entry(var).or_default().push(offset as u32..offset.saturating_add(bytes) as u32);
        }
        layout.buffers.insert(
            id,
            Placement { offset: offset as u32, swizzle, pitch: (pitch / u64::from(element)) as u32, panel },
        );
        end = end.max(offset.saturating_add(bytes));
    }
    if !reuses.is_empty() {
        insert_reuse_barriers(&mut launch.body, &reuses);
    }
    launch.layout = SharedLayout { shared_bytes: end as u32, local_bytes: local_bytes as u32, ..layout };
    if end > limit { Err(over_the_limit(launch, end, context)) } else { Ok(()) }
}

/// The error for a block that needs `bytes` of shared memory, with what each of its buffers takes.
pub(super) fn over_the_limit(launch: &Launch, bytes: u64, context: &Context<'_>) -> Diagnostic {
    let target = &context.options.target;
    let limit = match target.shared_bytes {
        MAX_SHARED_BYTES => format!("no GPU has more than {MAX_SHARED_BYTES}"),
        own => format!("{target} has {own}"),
    };
    let mut error =
        Diagnostic::new(launch.span, format!("a block needs {bytes} bytes of shared memory, and {limit}"));
    for id in launch.layout.buffers.keys() {
        let buffer = &context.tables.buffers[*id];
        let owners = buffer.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()));
        let each = buffer.elements().saturating_mul(buffer.element.bytes().into());
        let bytes = each.saturating_mul(u64::from(buffer.slots) * u64::from(owners));
        let slots = if buffer.slots > 1 { format!(", in {} slots", buffer.slots) } else { String::new() };
        let copies = if owners > 1 { format!(", in {owners} copies") } else { String::new() };
        error = error.note(buffer.span, format!("`{}` takes {bytes} bytes{slots}{copies}", buffer.name));
    }
    error.help("use smaller tiles or fewer stages")
}

/// The first place for a buffer among those that are `taken` at other times, with the barriers that this needs.
fn reuse(
    id: Id<Buffer>,
    [bytes, alignment]: [u64; 2],
    taken: &[(Id<Buffer>, Range<u64>)],
    liveness: &Liveness,
    reuses: &mut Vec<Reuse>,
) -> Option<u64> {
    taken
        .iter()
        .flat_map(|(_, range)| [range.start, range.end])
        .map(|start| start.next_multiple_of(alignment))
        .find(|&start| {
            let covered = taken
                .iter()
                .filter(|(_, range)| range.start < start.saturating_add(bytes) && start < range.end);
            let handover = |(other, range): &(Id<Buffer>, Range<u64>)| -> Option<Reuse> {
                let common = start.max(range.start) as u32..start.saturating_add(bytes).min(range.end) as u32;
                liveness.handover([id, *other]).map(|step| (step, common))
            };
            let needed: Option<Vec<Reuse>> = covered.map(handover).collect();
            needed.map(|steps| reuses.extend(steps)).is_some()
        })
}

/// The widest swizzle that suits every use of a buffer that feeds or drains an MMA.
fn choose_swizzle(id: Id<Buffer>, users: &[&Stmt], tables: &Tables) -> u32 {
    let (buffer, ranges) = (&tables.buffers[id], &tables.ranges);
    let is_mma = |stmt: &&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::Wgmma { .. } | StmtKind::MmaLoad(..) | StmtKind::MmaStore(..))
    };
    if buffer.is_exposed || !users.iter().any(is_mma) {
        return 0;
    }
    let suits = |swizzle: &u32| -> bool {
        let columns = swizzle / buffer.element.bytes();
        let (row_length, outer) = buffer.shape.split_last().expect("a buffer has an axis");
        let starts_a_panel = |view: &View| -> bool {
            let (row, column) = ranges.divide(&view.offset(), row_length);
            view.buffer != id || (ranges.proves_multiple(&column, columns) && ranges.proves_multiple(&row, 8))
        };
        ranges.proves_multiple(&Sym::product(outer), 8)
            && ranges.proves_multiple(row_length, columns)
            && users.iter().all(|stmt| match &stmt.kind {
                StmtKind::TmaLoad { destination: view, .. } | StmtKind::TmaStore { source: view, .. } => {
                    starts_a_panel(view)
                        && ranges.proves_multiple(&view.axes[view.axes.len() - 1].extent, columns)
                }
                StmtKind::Wgmma { operands, transposed, .. } => operands
                    .iter()
                    .rev()
                    .zip(transposed.iter().rev())
                    .all(|(view, is_transposed)| !is_transposed || starts_a_panel(view)),
                _ => true,
            })
    };
    // A narrow swizzle would cut the rows that TMA stores into short pieces, which costs more than bank conflicts.
    let only_drains = users.iter().any(|stmt| matches!(stmt.kind, StmtKind::TmaStore { .. }))
        && users.iter().all(|stmt| match &stmt.kind {
            StmtKind::TmaStore { source, .. } => source.shape() == buffer.shape,
            kind => matches!(kind, StmtKind::MmaStore(..)),
        });
    let row = buffer.shape.last().and_then(Sym::constant).unwrap_or(0);
    let pays = |swizzle: &u32| -> bool {
        *swizzle == 128
            || !only_drains
            || row > 256
            || row * i128::from(buffer.element.bytes()) == i128::from(*swizzle)
    };
    [128, 64, 32].into_iter().find(suits).filter(pays).unwrap_or(0)
}
