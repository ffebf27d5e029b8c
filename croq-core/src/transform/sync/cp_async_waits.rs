//! Places the waits for synchronous copies from global to shared memory, which are made with `cp.async`.
//!
//! Each copy stays in flight until a statement depends on it, so that neighbouring copies overlap.
//!
//! ```text
//! copy x => a               copy x => a
//! let n = k + 1             let n = k + 1
//! copy y => b         =>    copy y => b
//! bar.sync 0                cp.async.wait_all
//!                           bar.sync 0
//! ```

use crate::analysis::dependence::{Blocker, Conflict, Dependence, Footprint};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{Effect, Launch, Space, Stmt, StmtKind, Tables, flatten};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if flatten(&launch.body).into_iter().any(|stmt| is_cp_async(stmt, context.tables)) {
        let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
        place_waits(&mut launch.body, &dependence, context.remarks);
    }
    Ok(())
}

fn is_cp_async(stmt: &Stmt, tables: &Tables) -> bool {
    matches!(stmt.kind, StmtKind::Copy { mbarrier: None, padding: None, .. })
        && stmt.buffers().map(|id| tables.buffers[id].space).eq([Space::Global, Space::Shared])
}

/// Copies that have not been waited for.
struct InFlight {
    footprint: Footprint,
    wait: Stmt,
}

fn place_waits(body: &mut Vec<Stmt>, dependence: &Dependence<'_>, remarks: &mut Vec<Diagnostic>) {
    let mut in_flight: Option<InFlight> = None;
    // C++ that has forced the last wait, without being given any buffer.
    let mut blocker: Option<Blocker> = None;
    for mut stmt in std::mem::take(body) {
        if let Some(copies) = &in_flight {
            let footprint = dependence.footprint(&stmt);
            let conflict = dependence.conflict(&copies.footprint, &footprint);
            // A proxy fence orders only the writes that are complete.
            let has_fence = flatten(std::slice::from_ref(&stmt))
                .iter()
                .any(|inner| inner.has_effect(|effect| matches!(effect, Effect::AwaitsHardware)));
            if conflict.is_some() || footprint.blocks || has_fence {
                body.extend(in_flight.take().map(|copies| copies.wait));
            }
            if let (Some(Conflict::Cpp(word)), StmtKind::Raw(_), true) =
                (&conflict, &stmt.kind, footprint.reads.is_empty())
            {
                blocker = Some(Blocker::cpp(&stmt, word));
            }
        } else if blocker.is_some() && stmt.has_effect(|effect| matches!(effect, Effect::Signals)) {
            blocker = None;
        }
        if is_cp_async(&stmt, dependence.tables) {
            if let Some(blocker) = blocker.take() {
                remarks.push(blocker.remark("the copies before and after this do not overlap"));
            }
            let wait = stmt.sibling(StmtKind::CopyWait);
            let copies = in_flight.get_or_insert(InFlight { footprint: Footprint::default(), wait });
            dependence.add(&stmt, &mut copies.footprint);
        }
        for inner in stmt.bodies_mut() {
            place_waits(inner, dependence, remarks);
        }
        body.push(stmt);
    }
    if let Some(copies) = in_flight {
        body.push(copies.wait);
    }
}
