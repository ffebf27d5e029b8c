//! Counts the arrivals that complete a phase of each event.
//!
//! A phase is complete when every thread that can trigger its slot has done so. Where whole warps
//! trigger together, one lane arrives for each, after the warp has met.

use std::collections::BTreeMap;

use crate::analysis::uniformity::value_in;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Ranges, Var};
use crate::ir::{Id, Launch, Level, MBarrier, Stmt, StmtKind, Sync, Threads, flatten, rewrite};
use crate::transform::Context;

/// How the triggers of one event arrive.
struct Scheme {
    /// One thread arrives for each instance of this level.
    unit: Level,
    /// The distinct sets of threads that trigger it, leaving out those that hold smaller ones.
    parties: Vec<Threads>,
}

impl Scheme {
    fn new(triggers: &[&Stmt]) -> Result<Scheme> {
        let holds_another = |set: Threads| -> bool {
            triggers.iter().any(|other| other.exec.active != set && other.exec.active.is_within(set))
        };
        let mut parties: Vec<Threads> =
            triggers.iter().map(|stmt| stmt.exec.active).filter(|&set| !holds_another(set)).collect();
        parties.sort();
        parties.dedup();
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
        let is_by_warp = triggers.iter().all(|stmt| {
            stmt.exec.scope.min(stmt.exec.uniform) >= Level::Warp && stmt.exec.active.is_whole(Level::Warp)
        });
        Ok(Scheme { unit: if is_by_warp { Level::Warp } else { Level::Thread }, parties })
    }

    /// The threads that arrive for `trigger`, and the level that meets before they do. A trigger
    /// by more than one party, such as the first credit of a ring, stands in for them all.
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

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &mut *context.tables;
    check_loads(&launch.body)?;
    let mut triggers: BTreeMap<Id<MBarrier>, Vec<&Stmt>> = BTreeMap::new();
    for stmt in flatten(&launch.body) {
        if let Some(mbarrier) = stmt.mbarrier() {
            triggers
                .entry(mbarrier.id)
                .or_default()
                .extend(Some(stmt).filter(|stmt| matches!(stmt.kind, StmtKind::Trigger(_))));
        }
    }
    let mut schemes = BTreeMap::new();
    for (id, triggers) in triggers {
        let mbarrier = &tables.mbarriers[id];
        if !mbarrier.arrivals.is_empty() {
            continue;
        }
        let is_cluster_wide =
            triggers.iter().any(|stmt| stmt.mbarrier().is_some_and(|mbarrier| mbarrier.is_cluster_wide));
        let weight = launch.cluster.filter(|_| is_cluster_wide).map_or(1, |(_, size)| size);
        let mut scheme = Scheme::new(&triggers)?;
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
        let meeting;
        (stmt.exec.executing, meeting) = match schemes.get(&mbarrier.id) {
            Some(scheme) => scheme.arrivers(&stmt),
            // Where the program gives the count, each thread counts once, or across a cluster each warpgroup.
            None if mbarrier.is_cluster_wide && stmt.exec.uniform >= Level::Warpgroup => {
                (stmt.exec.active.leaders(Level::Warpgroup), Level::Warpgroup)
            }
            None => return vec![stmt],
        };
        vec![stmt.sibling(StmtKind::Sync(Sync::Barrier(meeting))), stmt]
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
        usize::try_from(slot)
            .ok()
            .and_then(|slot| slots.get_mut(slot))
            .into_iter()
            .for_each(|known| *known = *known | threads);
    };
    if let Some(owner) = mbarrier.owner {
        for group in arrivers.groups(owner) {
            (0..mbarrier.slots).for_each(|slot| {
                add((group.first() / owner.threads() * mbarrier.slots + slot).into(), group)
            });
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
    let (own, common) =
        slot.partition(|term| !term.factors.iter().any(|atom| atom.mentions(&mut |var| !is_thread(var))));
    let mut groups: BTreeMap<Option<i128>, Threads> = BTreeMap::new();
    for thread in arrivers.iter() {
        let group = groups.entry(own.evaluate(&|var| value_in(thread, var, ranges))).or_default();
        *group = *group | Threads::range(thread..thread + 1);
    }
    let first = groups.values().next().copied().unwrap_or_default();
    let may_differ = common.mentions(&mut |var| is_thread(var) || *ranges.origin(var) == Origin::Opaque)
        && trigger.exec.scope < Level::Block;
    if common.is(0) {
        groups.into_iter().for_each(|(slot, group)| add(slot.unwrap_or(-1), group));
    } else if may_differ || groups.values().any(|group| group.count() != first.count()) {
        return Err(uncountable(
            "threads pick their slots at run time, so those that share one cannot be counted",
        ));
    } else {
        (0..mbarrier.slots).for_each(|slot| add(slot.into(), first));
    }
    Ok(())
}

/// A load's bytes must be expected before the phase can complete, which its own trigger ensures.
fn check_loads(body: &[Stmt]) -> Result<()> {
    let stmts = flatten(body);
    for load in &stmts {
        let StmtKind::TmaLoad { mbarrier, .. } = &load.kind else { continue };
        let triggers =
            stmts.iter().filter(|stmt| matches!(&stmt.kind, StmtKind::Trigger(own) if own.id == mbarrier.id));
        if !load
            .exec
            .executing
            .is_within(triggers.fold(Threads::default(), |all, stmt| all | stmt.exec.active))
        {
            return Err(Diagnostic::new(
                load.span,
                "the threads that start this load must also trigger its event",
            )
            .help("put a `trigger` after it"));
        }
    }
    Ok(())
}
