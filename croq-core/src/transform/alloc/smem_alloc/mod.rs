//! Gives each shared buffer its swizzle and its offset. Buffers that are live one after the other may share memory.
//!
//! ```text
//! shared a: f32[8192]             shared a: f32[8192] at 0
//! shared b: f32[8192]             shared b: f32[8192] at 0
//! copy x => a                     copy x => a
//! copy a => y               =>    copy a => y
//! copy z => b                     barrier block
//!                                 reuse shared bytes 0..32768
//!                                 copy z => b
//! ```

mod reuse;
mod swizzle;

use std::collections::BTreeMap;

use crate::analysis::liveness::Liveness;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Sym;
use crate::ir::{Buffer, Id, Launch, Placement, SharedLayout, Space, Stmt, StmtKind, Tables, flatten};
use crate::target::MAX_SHARED_BYTES;
use crate::transform::Context;
use reuse::{Memory, Miss};

/// Buffers share memory only past this much, below which the barriers would cost more than they gain.
const AMPLE_BYTES: u64 = 48 * 1024;
const MAX_LOCAL_BYTES: u64 = 256 * 1024;

/// A buffer that is to be placed.
struct Request {
    id: Id<Buffer>,
    swizzle: u32,
    alignment: u64,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &*context.tables;
    let limit = u64::from(context.options.target.shared_bytes);
    let mut layout = SharedLayout { local_bytes: local_bytes(launch, tables)?, ..SharedLayout::default() };
    let liveness = Liveness::new(launch, tables);
    // Other blocks of a cluster may load into a buffer at any time, and C++ may keep a pointer for as long as it likes.
    let pins_all = launch.hardware_cluster().is_some() || Liveness::exit(launch).is_some();
    let is_pinned = |id: Id<Buffer>| -> bool { pins_all || tables.buffers[id].is_exposed };
    let mut memory = Memory::new(&liveness, &is_pinned);
    let mut missed_pair = None;
    let mut end: u64 = 0;
    for Request { id, swizzle, alignment } in requests(launch, tables) {
        let buffer = &tables.buffers[id];
        let element = buffer.element.bytes();
        let pitch = (buffer.elements() * u64::from(element)).next_multiple_of(alignment);
        let size = pitch.saturating_mul(u64::from(buffer.slots) * u64::from(copies(buffer, launch)));
        let mut offset = end.checked_next_multiple_of(alignment).unwrap_or(end);
        if end <= limit && size > 0 {
            if offset.saturating_add(size) > AMPLE_BYTES {
                match memory.find_room(id, size, alignment, end) {
                    Ok(reused) => offset = reused,
                    Err(Miss { pair }) => missed_pair = missed_pair.or(pair),
                }
            }
            memory.occupy(id, offset..offset.saturating_add(size));
        }
        if let Some(var) = buffer.declared_in.filter(|_| buffer.is_blank) {
            layout.renewed.entry(var).or_default().push(offset as u32..offset.saturating_add(size) as u32);
        }
        let row = buffer.shape.last().and_then(Sym::constant).unwrap_or(1).max(1) as u32;
        let panel =
            [if swizzle == 0 { row } else { swizzle / element }, (buffer.elements() / u64::from(row)) as u32];
        let pitch = (pitch / u64::from(element)) as u32;
        layout.buffers.insert(id, Placement { offset: offset as u32, swizzle, pitch, panel });
        end = end.max(offset.saturating_add(size));
    }
    if let Some(pair) = missed_pair {
        context.remarks.push(missed_reuse(pair, launch, tables));
    }
    memory.insert_barriers(&mut launch.body);
    launch.layout = SharedLayout { shared_bytes: end as u32, ..layout };
    if end > limit { Err(over_the_limit(launch, end, context)) } else { Ok(()) }
}

/// How many instances of a level have `buffer` to themselves.
fn copies(buffer: &Buffer, launch: &Launch) -> u32 {
    buffer.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()))
}

/// The memory that the `local` buffers of a thread take.
fn local_bytes(launch: &Launch, tables: &Tables) -> Result<u32> {
    let mut total: u64 = 0;
    for stmt in flatten(&launch.body) {
        let StmtKind::DeclareLocal(id) = stmt.kind else { continue };
        let buffer = &tables.buffers[id];
        total = total.saturating_add(
            buffer.elements().saturating_mul(u64::from(buffer.slots * buffer.element.bytes())),
        );
        if total > MAX_LOCAL_BYTES {
            let message = format!(
                "this brings a thread's `local` buffers to {total} bytes, and the limit is {MAX_LOCAL_BYTES}"
            );
            let help = "spread the data over more threads, or keep it in a global buffer";
            return Err(Diagnostic::new(buffer.span, message).help(help));
        }
    }
    Ok(total as u32)
}

/// The shared buffers that the launch uses. The most aligned come first, which leaves no gaps.
fn requests(launch: &Launch, tables: &Tables) -> Vec<Request> {
    let mut users: BTreeMap<Id<Buffer>, Vec<&Stmt>> = BTreeMap::new();
    for stmt in flatten(&launch.body) {
        for id in stmt.buffers().filter(|id| tables.buffers[*id].space == Space::Shared) {
            users.entry(id).or_default().push(stmt);
        }
    }
    let mut requests = Vec::new();
    for (id, users) in users {
        let swizzle = tables.buffers[id].swizzle.unwrap_or_else(|| swizzle::choose(id, &users, tables));
        let least_alignment = if users.iter().any(|stmt| stmt.is_tma()) { 128 } else { 16 };
        requests.push(Request { id, swizzle, alignment: u64::from(8 * swizzle).max(least_alignment) });
    }
    requests.sort_by_key(|request| std::cmp::Reverse(request.alignment));
    requests
}

/// The remark for two buffers that are live one after the other, and yet do not share memory.
fn missed_reuse(pair: [Id<Buffer>; 2], launch: &Launch, tables: &Tables) -> Diagnostic {
    let [first, second] = pair.map(|id| &tables.buffers[id]);
    let stmts = flatten(&launch.body);
    let is_exposing = |stmt: &&&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::Raw(_)) && stmt.buffers().any(|id| pair.contains(&id))
    };
    let (span, reason, help) = if launch.hardware_cluster().is_some() {
        (launch.span, "other blocks of this cluster may still use it", "use one buffer for both")
    } else if let Some(exit) = Liveness::exit(launch) {
        (
            exit.span,
            "the threads that exit here would miss the barrier between them",
            "put the rest under an `if` instead",
        )
    } else if let Some(cpp) = stmts.iter().find(is_exposing) {
        (cpp.span, "this C++ may keep its pointer", "use one buffer for both")
    } else {
        let first_use = stmts.iter().find(|stmt| stmt.buffers().any(|id| id == pair[1]));
        (
            first_use.map_or(second.span, |stmt| stmt.span),
            "threads may still be signalling each other here, so no barrier can stand between them",
            "start to use it after the last `wait`, `trigger` or `call`",
        )
    };
    let message =
        format!("`{}` does not reuse the shared memory of `{}`, because {reason}", second.name, first.name);
    Diagnostic::new(span, message).help(help)
}

/// The error for a block that needs `bytes` of shared memory, with what each of its buffers takes.
pub(super) fn over_the_limit(launch: &Launch, bytes: u64, context: &Context<'_>) -> Diagnostic {
    let target = &context.options.target;
    let limit = match target.shared_bytes {
        MAX_SHARED_BYTES => format!("no GPU has more than {MAX_SHARED_BYTES}"),
        bytes => format!("{target} has {bytes}"),
    };
    let mut error =
        Diagnostic::new(launch.span, format!("a block needs {bytes} bytes of shared memory, and {limit}"));
    for id in launch.layout.buffers.keys() {
        let buffer = &context.tables.buffers[*id];
        let owners = copies(buffer, launch);
        let each = buffer.elements().saturating_mul(buffer.element.bytes().into());
        let bytes = each.saturating_mul(u64::from(buffer.slots) * u64::from(owners));
        let slots = if buffer.slots > 1 { format!(", in {} slots", buffer.slots) } else { String::new() };
        let copies = if owners > 1 { format!(", in {owners} copies") } else { String::new() };
        error = error.note(buffer.span, format!("`{}` takes {bytes} bytes{slots}{copies}", buffer.name));
    }
    error.help("use smaller tiles or fewer stages")
}
