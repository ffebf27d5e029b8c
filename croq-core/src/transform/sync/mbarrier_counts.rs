//! Counts the arrivals that complete a phase of each mbarrier.
//!
//! A phase is complete when every thread that can arrive at its slot has done so. Where whole warps arrive together, one
//! lane arrives for each, after a barrier of the warp. A count of threads that the program gives then becomes one of warps.
//! Where some lanes of a warp may wait for what others do after that barrier, each lane arrives for itself.
//!
//! ```text
//! mbarrier empty                          mbarrier empty arrivals(4)
//! arrive empty  ; threads 0..128    =>    barrier group
//!                                         arrive empty  ; by 0..97 step 32
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::shared_loads;
use crate::analysis::polling::is_poll;
use crate::analysis::uniformity::value_in;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Ranges, Var};
use crate::ir::{Id, Launch, Level, MBarrier, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite};
use crate::transform::Context;

/// Which threads arrive at one mbarrier.
struct Scheme {
    /// One thread arrives for each instance of this level.
    unit: Level,
    /// The distinct sets of threads that come to its arrivals, leaving out any set that contains another.
    parties: Vec<Threads>,
}

impl Scheme {
    fn new(triggers: &[&Stmt], parted: Threads) -> Result<Scheme> {
        let sets: BTreeSet<Threads> = triggers.iter().map(|stmt| stmt.exec.active).collect();
        let holds_another =
            |set: Threads| -> bool { sets.iter().any(|other| *other != set && other.is_within(set)) };
        let parties: Vec<Threads> = sets.iter().copied().filter(|&set| !holds_another(set)).collect();
        for stmt in triggers {
            let active = stmt.exec.active;
            let is_countable = if parties.contains(&active) {
                parties.iter().all(|&party| party == active || !party.meets(active))
            } else {
                stmt.exec.scope.min(stmt.exec.uniform) == Level::Block
                    && parties.iter().all(|party| party.is_within(active))
            };
            if !is_countable {
                return Err(Diagnostic::new(
                    stmt.span,
                    "only some of the threads that trigger this event here also trigger it elsewhere",
                )
                .help("trigger it from the same threads everywhere, or from separate sets of threads"));
            }
        }
        Ok(Scheme { unit: if is_by_warp(triggers, parted) { Level::Warp } else { Level::Thread }, parties })
    }

    /// The threads that arrive for `trigger`, and the level of the barrier before they do. A statement that several parties
    /// come to, such as one that marks a ring as empty at the start, arrives for all of them.
    fn arrivers(&self, trigger: &Stmt) -> (Threads, Level) {
        if self.parties.contains(&trigger.exec.active) {
            return (trigger.exec.active.leaders(self.unit), self.unit);
        }
        (
            self.parties.iter().fold(Threads::default(), |all, &party| all | party).leaders(self.unit),
            Level::Block,
        )
    }
}

fn is_by_warp(triggers: &[&Stmt], parted: Threads) -> bool {
    triggers.iter().all(|stmt| {
        stmt.exec.scope >= Level::Warp && has_whole_warps(stmt) && !stmt.exec.active.meets(parted)
    })
}

fn has_whole_warps(stmt: &Stmt) -> bool {
    stmt.exec.uniform >= Level::Warp && stmt.exec.active.is_whole(Level::Warp)
}

/// Some threads of each warp in which one lane may wait for a signal that another can give without it.
fn parted_warps(launch: &Launch, tables: &Tables) -> Threads {
    let (mut waiters, mut signallers) = (Threads::default(), Threads::default());
    for stmt in flatten(&launch.body) {
        let active = stmt.exec.active;
        match &stmt.kind {
            StmtKind::Wait(..) if !has_whole_warps(stmt) => waiters = waiters | active,
            // A count that the program gives may be reached by a part of the warp.
            StmtKind::Trigger(mbarrier)
                if !has_whole_warps(stmt) || !tables.mbarriers[mbarrier.id].arrivals.is_empty() =>
            {
                signallers = signallers | active;
            }
            // Any store may set a flag.
            _ if is_poll(stmt) && (!has_whole_warps(stmt) || stmt.exec.parting < Level::Warp) => {
                waiters = waiters | active;
                signallers = Threads::range(0..launch.threads);
            }
            _ => {}
        }
    }
    (waiters | signallers)
        .groups(Level::Warp)
        .filter(|lanes| lanes.count() > 1 && lanes.meets(waiters) && lanes.meets(signallers))
        .fold(Threads::default(), |all, lanes| all | lanes)
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &mut *context.tables;
    check_loads(&launch.body, tables)?;
    shared_loads::insert_barriers(&mut launch.body, tables);
    let mut triggers: BTreeMap<Id<MBarrier>, Vec<&Stmt>> = BTreeMap::new();
    for stmt in flatten(&launch.body) {
        if let Some(mbarrier) = stmt.mbarrier() {
            let known = triggers.entry(mbarrier.id).or_default();
            if matches!(stmt.kind, StmtKind::Trigger(_)) {
                known.push(stmt);
            }
        }
    }
    let parted = parted_warps(launch, tables);
    let mut schemes = BTreeMap::new();
    for (id, triggers) in triggers {
        let mbarrier = &tables.mbarriers[id];
        let is_cluster_wide =
            triggers.iter().any(|stmt| stmt.mbarrier().is_some_and(|mbarrier| mbarrier.is_cluster_wide));
        if !mbarrier.arrivals.is_empty() {
            let lanes = Level::Warp.threads();
            let counts_warps = mbarrier.arrivals.iter().all(|count| count.is_multiple_of(lanes));
            if counts_warps && !is_cluster_wide && is_by_warp(&triggers, parted) {
                tables.mbarriers[id].arrivals.iter_mut().for_each(|count| *count /= lanes);
                let parties = triggers.iter().map(|stmt| stmt.exec.active).collect();
                schemes.insert(id, Scheme { unit: Level::Warp, parties });
            }
            continue;
        }
        let weight = launch.hardware_cluster().filter(|_| is_cluster_wide).unwrap_or(1);
        let mut scheme = Scheme::new(&triggers, parted)?;
        scheme.unit = scheme.unit.min(mbarrier.owner.unwrap_or(Level::Block));
        let owners = mbarrier.owner.map_or(1, |owner| launch.threads.div_ceil(owner.threads()));
        let mut slots = vec![Threads::default(); (owners * mbarrier.slots) as usize];
        for stmt in triggers {
            note_arrivals(&mut slots, scheme.arrivers(stmt).0, stmt, mbarrier, &tables.ranges)?;
        }
        tables.mbarriers[id].arrivals = slots.iter().map(|threads| threads.count().max(1) * weight).collect();
        tables.mbarriers[id].weight = weight;
        schemes.insert(id, scheme);
    }
    rewrite(&mut launch.body, &mut |mut stmt| {
        let StmtKind::Trigger(mbarrier) = &stmt.kind else { return vec![stmt] };
        let (arrivers, level) = match schemes.get(&mbarrier.id) {
            Some(scheme) => scheme.arrivers(&stmt),
            // Where the program gives the count, each thread counts once, or across a cluster each warpgroup.
            None if mbarrier.is_cluster_wide && stmt.exec.uniform >= Level::Warpgroup => {
                (stmt.exec.active.leaders(Level::Warpgroup), Level::Warpgroup)
            }
            None => return vec![stmt],
        };
        // Only a count that the program gives includes the arrivals of separate blocks.
        if let StmtKind::Trigger(mbarrier) = &mut stmt.kind {
            mbarrier.is_cluster_wide &= !(launch.has_separate_blocks && schemes.contains_key(&mbarrier.id));
        }
        stmt.exec.executing = arrivers;
        vec![stmt.sibling(StmtKind::Sync(Sync::Barrier(level))), stmt]
    });
    Ok(())
}

/// Adds each of `arrivers` to the slots that it may arrive at.
fn note_arrivals(
    slots: &mut [Threads],
    arrivers: Threads,
    trigger: &Stmt,
    mbarrier: &MBarrier,
    ranges: &Ranges,
) -> Result<()> {
    let mut add = |slot: i128, threads: Threads| {
        if let Some(known) = usize::try_from(slot).ok().and_then(|slot| slots.get_mut(slot)) {
            *known = *known | threads;
        }
    };
    if let Some(owner) = mbarrier.owner {
        for group in arrivers.groups(owner) {
            let first_slot = group.first() / owner.threads() * mbarrier.slots;
            for slot in first_slot..first_slot + mbarrier.slots {
                add(slot.into(), group);
            }
        }
        return Ok(());
    }
    let uncountable = |message: &str| -> Diagnostic {
        Diagnostic::new(trigger.span, message)
            .help(format!("declare how many threads complete a phase: `shared event<32> {}`", mbarrier.name))
    };
    if trigger.exec.uniform < trigger.exec.scope {
        return Err(uncountable(
            "a run-time condition decides which threads trigger this, so they cannot be counted",
        ));
    }
    // The slot is a part that the thread decides, plus a part that all threads must agree on.
    let slot = ranges.expand(&trigger.mbarrier().expect("a trigger has an event").slot);
    let is_thread = |var: Var| -> bool { matches!(ranges.origin(var), Origin::Thread { .. }) };
    let (by_thread, common) =
        slot.partition(|term| !term.factors.iter().any(|atom| atom.mentions(&mut |var| !is_thread(var))));
    let mut groups: BTreeMap<Option<i128>, Threads> = BTreeMap::new();
    for thread in arrivers.iter() {
        let group = groups.entry(by_thread.evaluate(&|var| value_in(thread, var, ranges))).or_default();
        *group = *group | Threads::range(thread..thread + 1);
    }
    let first = groups.values().next().copied().unwrap_or_default();
    let may_differ = common.mentions(&mut |var| is_thread(var) || *ranges.origin(var) == Origin::Opaque)
        && trigger.exec.scope < Level::Block;
    if common.is(0) {
        for (slot, group) in groups {
            add(slot.unwrap_or(-1), group);
        }
    } else if may_differ || groups.values().any(|group| group.count() != first.count()) {
        return Err(uncountable(
            "threads pick their slots at run time, so those that share one cannot be counted",
        ));
    } else {
        for slot in 0..mbarrier.slots {
            add(slot.into(), first);
        }
    }
    Ok(())
}

/// Checks that the thread which starts a TMA load also arrives at its mbarrier. Otherwise the phase could complete before
/// the mbarrier expects the load's bytes.
fn check_loads(body: &[Stmt], tables: &Tables) -> Result<()> {
    let stmts = flatten(body);
    let mut arrivers: BTreeMap<Id<MBarrier>, Threads> = BTreeMap::new();
    for stmt in &stmts {
        if let StmtKind::Trigger(mbarrier) = &stmt.kind {
            let known = arrivers.entry(mbarrier.id).or_default();
            *known = *known | stmt.exec.active;
        }
    }
    for load in &stmts {
        let event = match &load.kind {
            StmtKind::TmaLoad { mbarrier, .. } => Some(mbarrier.id),
            _ => shared_loads::event_of(load, tables),
        };
        let Some(event) = event else { continue };
        let starters = load.exec.executing.leaders(load.exec.scope);
        if !starters.is_within(arrivers.get(&event).copied().unwrap_or_default()) {
            return Err(Diagnostic::new(
                load.span,
                "the threads that start this load must also trigger its event",
            )
            .help("put a `trigger` after it"));
        }
    }
    Ok(())
}
