//! Places the waits for synchronous copies from global to shared memory, which are made with `cp.async`.
//!
//! Each copy stays in flight until a statement depends on it, so that neighbouring copies overlap. So do those of a loop,
//! if each iteration writes other elements.
//!
//! ```text
//! copy x => a                         copy x => a
//! for r < 16 {                        for r < 16 {
//!   copy y[ids[r]] => b[r]      =>      copy y[ids[r]] => b[r]
//! }                                   }
//! bar.sync 0                          cp.async.wait_all
//!                                     bar.sync 0
//! ```

use std::collections::BTreeMap;

use crate::analysis::dependence::{Blocker, Conflict, Dependence, Footprint};
use crate::analysis::disjointness::{AccessPair, Region};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Var;
use crate::ir::{Buffer, Effect, Id, Launch, Space, Stmt, StmtKind, Tables, flatten};
use crate::transform::Context;

/// At most this many copies to one buffer are compared with each other, which keeps compile time linear.
const MAX_COPIES_TO_A_BUFFER: usize = 32;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if flatten(&launch.body).into_iter().any(|stmt| is_cp_async(stmt, context.tables)) {
        let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
        Placer { dependence, loops: Vec::new(), remarks: context.remarks }.body(&mut launch.body);
    }
    Ok(())
}

fn is_cp_async(stmt: &Stmt, tables: &Tables) -> bool {
    let StmtKind::Copy { source, destination, mbarrier: None, padding: None } = &stmt.kind else {
        return false;
    };
    let [from, to] = [source, destination].map(|view| &tables.buffers[view.buffer]);
    [from.space, to.space] == [Space::Global, Space::Shared]
        && from.element == to.element
        && !to.is_prefetched
}

/// The parts of each buffer that some copies write.
type Written = BTreeMap<Id<Buffer>, Vec<Region>>;

/// Copies that have not been waited for.
struct InFlight {
    footprint: Footprint,
    written: Written,
    wait: Stmt,
}

struct Placer<'a> {
    dependence: Dependence<'a>,
    /// The loops around the statement in hand.
    loops: Vec<Var>,
    remarks: &'a mut Vec<Diagnostic>,
}

impl Placer<'_> {
    fn body(&mut self, body: &mut Vec<Stmt>) {
        let mut in_flight: Option<InFlight> = None;
        // C++ that has forced the last wait, without being given any buffer.
        let mut blocker: Option<Blocker> = None;
        for mut stmt in std::mem::take(body) {
            let started = self.left_in_flight(&stmt);
            if let Some(copies) = &in_flight {
                let mut footprint = self.dependence.footprint(&stmt);
                // Its own copies are the only users of the buffers that they write.
                if let Some(started) = &started
                    && self.are_apart(&copies.written, &started.written)
                {
                    footprint.writes.retain(|id| !started.written.contains_key(id));
                }
                let conflict = self.dependence.conflict(&copies.footprint, &footprint);
                if conflict.is_some() || footprint.blocks || has_fence(&stmt) {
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
            match started {
                Some(started) => {
                    if let Some(blocker) = blocker.take() {
                        self.remarks.push(blocker.remark("the copies before and after this do not overlap"));
                    }
                    in_flight = Some(match in_flight {
                        Some(earlier) => earlier.joined(started),
                        None => started,
                    });
                }
                None => self.inside(&mut stmt),
            }
            body.push(stmt);
        }
        body.extend(in_flight.map(|copies| copies.wait));
    }

    fn inside(&mut self, stmt: &mut Stmt) {
        let outer = self.loops.len();
        if let StmtKind::Loop { var, .. } = stmt.kind {
            self.loops.push(var);
        }
        for inner in stmt.bodies_mut() {
            self.body(inner);
        }
        self.loops.truncate(outer);
    }

    /// The copies that `stmt` is or holds, if it has any, and nothing in it depends on one of them.
    fn left_in_flight(&mut self, stmt: &Stmt) -> Option<InFlight> {
        let tables = self.dependence.tables;
        let (copies, others): (Vec<&Stmt>, Vec<&Stmt>) =
            flatten(std::slice::from_ref(stmt)).into_iter().partition(|inner| is_cp_async(inner, tables));
        if copies.is_empty() {
            return None;
        }
        let footprint = self.dependence.shallow_footprint(copies);
        // A jump matters only if it leaves the statement.
        let jumps = self.dependence.footprint(stmt).jumps;
        let rest = Footprint { jumps, ..self.dependence.shallow_footprint(others) };
        if self.dependence.conflict(&footprint, &rest).is_some() || rest.blocks || has_fence(stmt) {
            return None;
        }
        Some(InFlight {
            footprint,
            written: self.written_once(stmt)?,
            wait: stmt.sibling(StmtKind::CopyWait),
        })
    }

    /// What the copies in `stmt` write, if they are proved to write no element twice.
    fn written_once(&mut self, stmt: &Stmt) -> Option<Written> {
        let tables = self.dependence.tables;
        let mut written = Written::new();
        if let Some(view) = stmt.write().filter(|_| is_cp_async(stmt, tables)) {
            let region = Region::of(view, &tables.buffers[view.buffer], &tables.ranges, &[]);
            written.insert(view.buffer, vec![region]);
        }
        let outer = self.loops.len();
        if let StmtKind::Loop { var, .. } = stmt.kind {
            self.loops.push(var);
        }
        let are_apart = stmt.bodies().into_iter().flatten().all(|inner| {
            let Some(more) = self.written_once(inner).filter(|more| self.are_apart(&written, more)) else {
                return false;
            };
            add(&mut written, more);
            true
        });
        self.loops.truncate(outer);
        let are_iterations_apart = || -> bool {
            let StmtKind::Loop { var, .. } = stmt.kind else { return true };
            let count = &tables.ranges.bounds(var)[1] + 1;
            self.holds_for_pairs(&written, &written, &|pair| pair.is_owned_by([var, var], &count))
        };
        (are_apart && are_iterations_apart()).then_some(written)
    }

    fn are_apart(&self, earlier: &Written, later: &Written) -> bool {
        self.holds_for_pairs(earlier, later, &|pair| pair.is_apart())
    }

    /// Whether each part of a buffer in `earlier` passes `test` with each in `later`.
    fn holds_for_pairs(
        &self,
        earlier: &Written,
        later: &Written,
        test: &dyn Fn(AccessPair<'_>) -> bool,
    ) -> bool {
        let ranges = &self.dependence.tables.ranges;
        later.iter().all(|(id, seconds)| {
            let firsts = earlier.get(id).map_or(&[][..], Vec::as_slice);
            let suits = |first: &Region| -> bool {
                seconds
                    .iter()
                    .all(|second| test(AccessPair { regions: [first, second], ranges, loops: &self.loops }))
            };
            firsts.len() < MAX_COPIES_TO_A_BUFFER && firsts.iter().all(suits)
        })
    }
}

impl InFlight {
    fn joined(mut self, later: InFlight) -> InFlight {
        self.footprint.reads.extend(later.footprint.reads);
        self.footprint.writes.extend(later.footprint.writes);
        add(&mut self.written, later.written);
        self
    }
}

fn add(written: &mut Written, more: Written) {
    for (id, mut regions) in more {
        written.entry(id).or_default().append(&mut regions);
    }
}

/// Whether `stmt` holds a wait for hardware or a proxy fence, which orders only the writes that are complete.
fn has_fence(stmt: &Stmt) -> bool {
    let inner = flatten(std::slice::from_ref(stmt));
    inner.iter().any(|inner| inner.has_effect(|effect| matches!(effect, Effect::AwaitsHardware)))
}
