//! Lets the TMA stores of a loop overlap: refilling a buffer waits only for the store that last read it.
//!
//! ```text
//! for i < 4 {                           for i < 4 {
//!   tma.store_wait.shared                 tma.store_wait.shared<1>
//!   store sum => out[i % 2]       =>      store sum => out[i % 2]
//!   tma.store out[i % 2] => c             tma.store out[i % 2] => c
//! }                                     }
//! ```
//!
//! A thread's stores complete in order, and a wait can leave the newest few in flight. For each store that some write
//! may depend on, the pass counts the stores that are sure to be newer at the wait, and takes the least of those counts.
//! Where stores from before the loop could upset that count, one wait before the loop completes them.

use std::collections::BTreeMap;

use crate::analysis::dependence::{Blocker, Dependence};
use crate::base::diagnostic::Result;
use crate::base::sym::{Atom, Op, Origin, Sym, Var};
use crate::ir::{
    Barrier, Buffer, Id, Launch, Level, Space, Stmt, StmtKind, Sync, Tables, Threads, View, flatten, rewrite,
};
use crate::transform::Context;

/// The most stores that a wait leaves in flight.
const MAX_IN_FLIGHT: usize = 7;
/// Each wait is compared with each store of its loop, so this limit keeps compile time linear.
const MAX_STORES: usize = 64;

#[derive(Default)]
struct Uses {
    /// How many statements write each buffer, and the threads that come to any of them.
    writes: BTreeMap<Id<Buffer>, (usize, Threads)>,
    /// How many TMA stores each set of threads issues.
    issuers: BTreeMap<Threads, usize>,
}

impl Uses {
    fn of(body: &[Stmt]) -> Uses {
        let mut uses = Uses::default();
        for stmt in flatten(body) {
            for buffer in stmt.changed_buffers() {
                let (count, writers) = uses.writes.entry(buffer).or_default();
                *count += 1;
                *writers = *writers | stmt.exec.active;
            }
            if source_of(stmt).is_some() {
                *uses.issuers.entry(stmt.exec.executing).or_default() += 1;
            }
        }
        uses
    }
}

/// A TMA store in a loop.
struct Store<'a> {
    stmt: &'a Stmt,
    /// The position in the loop's body of the statement that it is, or is inside.
    at: usize,
    /// The iterations after which its source is overwritten.
    period: usize,
}

/// How one loop is to change.
#[derive(Default)]
struct Plan {
    /// The positions of the waits that can leave stores in flight, each with how many.
    waits: Vec<(usize, usize)>,
    waits_before_loop: bool,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let in_launch = Uses::of(&launch.body);
    if in_launch.issuers.is_empty() {
        return Ok(());
    }
    let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
    rewrite(&mut launch.body, &mut |mut stmt| {
        let StmtKind::Loop { var, bound: Some(bound), body, .. } = &mut stmt.kind else { return vec![stmt] };
        let plan = match plan(body, *var, bound, &in_launch, &dependence) {
            Ok(plan) => plan,
            Err(blocker) => {
                if has_ring(body, *var, dependence.tables) {
                    context.remarks.push(blocker.remark("the TMA stores of this loop do not overlap"));
                }
                return vec![stmt];
            }
        };
        for (at, pending) in plan.waits {
            body[at].kind = StmtKind::EarlierStoresWait(pending as u32);
        }
        match plan.waits_before_loop {
            true => vec![stmt.sibling(StmtKind::Sync(Sync::StoreWait(Space::Shared))), stmt],
            false => vec![stmt],
        }
    });
    Ok(())
}

fn source_of(stmt: &Stmt) -> Option<&View> {
    if let StmtKind::TmaStore { source, .. } = &stmt.kind { Some(source) } else { None }
}

fn is_full_wait(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::Sync(Sync::StoreWait(Space::Shared)))
}

/// Whether the loop stores from the slots of a ring in turn, and so is written for its stores to overlap.
fn has_ring(body: &[Stmt], index: Var, tables: &Tables) -> bool {
    let mut sources = flatten(body).into_iter().filter_map(source_of);
    sources.any(|source| ring_length(&source.slot, index, tables).is_some())
}

fn plan(
    body: &[Stmt],
    index: Var,
    bound: &Sym,
    in_launch: &Uses,
    dependence: &Dependence<'_>,
) -> std::result::Result<Plan, Blocker> {
    let in_loop = Uses::of(body);
    let mut stores = Vec::new();
    let mut first_blocker = None;
    for (at, outer) in body.iter().enumerate() {
        for stmt in flatten(std::slice::from_ref(outer)) {
            let Some(source) = source_of(stmt) else { continue };
            if stores.len() > MAX_STORES {
                break;
            }
            let writers = in_launch.writes.get(&source.buffer).map_or(Threads::default(), |writes| writes.1);
            let uses = if others_wait_anew(body, at, writers, dependence) { &in_loop } else { in_launch };
            let period =
                period(stmt, &body[..=at], index, uses, dependence.tables).unwrap_or_else(|blocker| {
                    first_blocker.get_or_insert(blocker);
                    1
                });
            stores.push(Store { stmt, at, period });
        }
    }
    if stores.is_empty() || !flatten(body).into_iter().any(is_full_wait) {
        return Ok(Plan::default());
    }
    if let Some(store) = stores.get(MAX_STORES) {
        return Err(Blocker::new(
            store.stmt,
            format!("it has more than {MAX_STORES} of them"),
            "make an inner loop of them",
        ));
    }
    if let Some(stmt) = body.iter().find(|stmt| dependence.footprint(stmt).jumps) {
        return Err(Blocker::new(
            stmt,
            "this may end an iteration early",
            "fold the condition into the loop's bound",
        ));
    }

    // `issued[at]` counts the stores that each of the threads is sure to issue before position `at`.
    let threads = stores.iter().fold(Threads::default(), |all, store| all | store.stmt.exec.executing);
    let mut issued = vec![0];
    for stmt in body {
        let counts = source_of(stmt).is_some() && stmt.exec.executing == threads;
        issued.push(issued[issued.len() - 1] + usize::from(counts));
    }
    let mut waits = Vec::new();
    for (at, _) in body.iter().enumerate().filter(|(_, stmt)| is_full_wait(stmt)) {
        let newer_than = |store: &Store<'_>| -> usize {
            let iterations_back = store.period - usize::from(store.at < at);
            (iterations_back * issued[body.len()] + issued[at]).saturating_sub(issued[store.at + 1])
        };
        let pending = stores.iter().map(newer_than).fold(MAX_IN_FLIGHT, usize::min);
        if pending > 0 {
            waits.push((at, pending));
        }
    }
    if waits.is_empty() {
        let plain = stores.iter().find(|store| store.period == 1).unwrap_or(&stores[0]);
        let help = "store from a ring of buffers, as in `out[i % 2]`, with the same threads each time";
        return Err(first_blocker.unwrap_or(Blocker::new(
            plain.stmt,
            "this must be complete before the next refill",
            help,
        )));
    }
    let has_outer_stores = in_launch.issuers.iter().any(|(issuers, count)| {
        issuers.meets(body[0].exec.active) && in_loop.issuers.get(issuers) != Some(count)
    });
    let ends_on_last_slot =
        |store: &Store<'_>| -> bool { dependence.tables.ranges.proves_multiple(bound, store.period as u32) };
    Ok(Plan { waits, waits_before_loop: has_outer_stores || !stores.iter().all(ends_on_last_slot) })
}

/// Whether no write outside the loop can rely on a wait inside it, for the store at position `at`. That store is then in flight
/// when the loop ends, so a later write has a wait of its own, and no writer hears from the loop while it runs.
fn others_wait_anew(body: &[Stmt], at: usize, writers: Threads, dependence: &Dependence<'_>) -> bool {
    let is_wait = |stmt: &&Stmt| -> bool { matches!(stmt.kind, StmtKind::Sync(Sync::StoreWait(_))) };
    let may_tell = |stmt: &&Stmt| -> bool {
        match stmt.kind {
            StmtKind::Barrier(Barrier::Warp(_)) => false,
            StmtKind::Barrier(Barrier::Named { level, .. }) => level == Level::Block,
            _ => stmt.bodies().is_empty() && dependence.footprint(stmt).signals,
        }
    };
    writers.is_within(body[at].exec.active)
        && !flatten(&body[at..]).iter().any(is_wait)
        && !flatten(body).iter().any(may_tell)
}

/// The iterations after which the source of `store` is overwritten. `through_store` is the loop's body as far as the
/// statement that holds it, and `uses` counts the writes that may rely on the loop's waits.
fn period(
    store: &Stmt,
    through_store: &[Stmt],
    index: Var,
    uses: &Uses,
    tables: &Tables,
) -> std::result::Result<usize, Blocker> {
    let source = source_of(store).expect("it is a store");
    let buffer = &tables.buffers[source.buffer];
    let Some(length) = ring_length(&source.slot, index, tables) else { return Ok(1) };
    let (last, earlier) = through_store.split_last().expect("the store is among them");
    if !std::ptr::eq(last, store) {
        return Err(Blocker::new(
            last,
            "some iterations may skip the store in this",
            "store in every iteration",
        ));
    }
    let slot = tables.ranges.expand(&source.slot);
    let is_refill = |stmt: &&Stmt| -> bool {
        stmt.write()
            .is_some_and(|view| view.buffer == source.buffer && tables.ranges.expand(&view.slot) == slot)
    };
    let refills = flatten(earlier).into_iter().filter(is_refill).count();
    if buffer.is_exposed || uses.writes.get(&source.buffer).map_or(0, |writes| writes.0) != refills {
        let reason = format!(
            "`{}` may be written elsewhere than in the slot that this is about to store",
            buffer.name
        );
        return Err(Blocker::new(
            store,
            reason,
            "write it only in this loop, before the store, and give C++ no pointer to it",
        ));
    }
    Ok(length as usize)
}

/// The `n` of a slot that is `index % n`, plus a multiple of `n` that only the thread decides.
fn ring_length(slot: &Sym, index: Var, tables: &Tables) -> Option<u32> {
    let ranges = &tables.ranges;
    let mut varies = |var: Var| -> bool { !matches!(ranges.origin(var), Origin::Thread { .. }) };
    let (moving, first) =
        ranges.expand(slot).partition(|term| term.factors.iter().any(|atom| atom.mentions(&mut varies)));
    let length = match moving.as_atom()? {
        Atom::Op(Op::Mod, operands) if (&operands[0] - index).constant().is_some() => {
            operands[1].constant()?
        }
        Atom::Var(var) if *var == index => ranges.interval(&moving).1.saturating_add(1),
        _ => return None,
    };
    u32::try_from(length).ok().filter(|length| *length >= 2 && ranges.proves_multiple(&first, *length))
}
