//! Lays out shared memory: each buffer's swizzle, and where buffers and events lie.
//!
//! A swizzled buffer is cut into panels as wide as the swizzle. A panel holds its columns of every
//! row, and within each eight rows the hardware permutes 16-byte chunks. TMA writes that layout,
//! WGMMA reads it, and it spares `ldmatrix` and `stmatrix` their bank conflicts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::liveness::{Liveness, Reuse, insert_reuse_barriers};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::{Buffer, Id, Launch, MBarrier, Space, Stmt, StmtKind, Tables, View, flatten};
use crate::target::MAX_SHARED_BYTES;

/// Buffers share memory only past this much, below which the barriers would cost more than they gain.
const AMPLE_BYTES: u64 = 48 * 1024;
const MAX_LOCAL_BYTES: u64 = 256 * 1024;

#[derive(Default)]
pub(crate) struct SharedLayout {
    pub buffers: BTreeMap<Id<Buffer>, Placement>,
    /// The byte at which each event's slots start.
    pub mbarriers: BTreeMap<Id<MBarrier>, u32>,
    /// For each loop, the bytes of the buffers that are declared in it with no fill.
    pub renewed: BTreeMap<Var, Vec<Range<u32>>>,
    pub shared_bytes: u32,
    pub local_bytes: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Placement {
    /// In bytes, from the start of shared memory.
    pub offset: u32,
    /// In bytes; 0 is none.
    pub swizzle: u32,
    /// The elements from one slot to the next.
    pub pitch: u32,
    /// The elements in a row of one panel, and the rows in a slot.
    pub panel: [u32; 2],
}

impl Buffer {
    /// The elements in one slot of a `shared` or `local` buffer.
    pub fn elements(&self) -> u64 {
        Sym::product(&self.shape).constant().map_or(u64::MAX, |count| count as u64)
    }
}

pub(crate) fn place(launch: &mut Launch, tables: &mut Tables) -> Result<SharedLayout> {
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
    let (mut end, mut sizes): (u64, Vec<(Span, String)>) = (0, Vec::new());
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
        if offset.saturating_add(bytes) > AMPLE_BYTES && end <= MAX_SHARED_BYTES.into() {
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
        let slots = if buffer.slots > 1 { format!(", in {} slots", buffer.slots) } else { String::new() };
        let copies = if owners > 1 { format!(", in {owners} copies") } else { String::new() };
        sizes.push((buffer.span, format!("`{}` takes {bytes} bytes{slots}{copies}", buffer.name)));
        end = end.max(offset.saturating_add(bytes));
    }
    if !reuses.is_empty() {
        insert_reuse_barriers(&mut launch.body, &reuses);
    }
    // A barrier may become an event, which needs its place too.
    super::barrier_ids::choose(launch, tables);
    for event in flatten(&launch.body)
        .iter()
        .filter_map(|stmt| stmt.event())
        .map(|event| event.event)
        .collect::<BTreeSet<Id<MBarrier>>>()
    {
        layout.mbarriers.insert(event, end as u32);
        end = end.saturating_add(8 * tables.mbarriers[event].arrivals.len() as u64);
    }
    if end > MAX_SHARED_BYTES.into() {
        let message = format!(
            "a block needs {end} bytes of shared memory, and no GPU has more than {MAX_SHARED_BYTES}"
        );
        return Err(Diagnostic { notes: sizes, ..Diagnostic::new(launch.span, message) }
            .help("use smaller tiles or fewer stages"));
    }

    Ok(SharedLayout { shared_bytes: end as u32, local_bytes: local_bytes as u32, ..layout })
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
