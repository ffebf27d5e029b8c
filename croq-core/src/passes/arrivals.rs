//! Counts the arrivals that complete a phase of each event.
//!
//! A phase is complete when every thread that can trigger its slot has done so. Where whole warps
//! trigger together, one lane arrives for each, after the warp has met.

use std::collections::BTreeMap;

use super::variance::value_in;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Event, EventRef, Id, Launch, Level, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite,
};
use crate::sym::Ranges;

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
            triggers.iter().any(|other| other.crew.active != set && other.crew.active.is_within(set))
        };
        let mut parties: Vec<Threads> =
            triggers.iter().map(|stmt| stmt.crew.active).filter(|&set| !holds_another(set)).collect();
        parties.sort();
        parties.dedup();
        for stmt in triggers {
            let active = stmt.crew.active;
            let is_countable = if parties.contains(&active) {
                parties.iter().all(|&party| party == active || !party.meets(active))
            } else {
                stmt.crew.team.min(stmt.crew.uniform) == Level::Block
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
            stmt.crew.team.min(stmt.crew.uniform) >= Level::Warp && stmt.crew.active.is_whole(Level::Warp)
        });
        Ok(Scheme { unit: if is_by_warp { Level::Warp } else { Level::Thread }, parties })
    }

    /// The threads that arrive for `trigger`, and the level that meets before they do. A trigger
    /// by more than one party, such as the first credit of a ring, stands in for them all.
    fn arrivers(&self, trigger: &Stmt) -> (Threads, Level) {
        if self.parties.contains(&trigger.crew.active) {
            return (trigger.crew.active.leaders(self.unit), self.unit);
        }
        (
            self.parties.iter().fold(Threads::default(), |all, &party| all | party).leaders(self.unit),
            Level::Block,
        )
    }
}

pub(super) fn count(launch: &mut Launch, tables: &mut Tables) -> Result<()> {
    let mut triggers: BTreeMap<Id<Event>, Vec<&Stmt>> = BTreeMap::new();
    for stmt in flatten(&launch.body) {
        if let Some(event) = stmt.event() {
            triggers
                .entry(event.event)
                .or_default()
                .extend(Some(stmt).filter(|stmt| matches!(stmt.kind, StmtKind::Trigger(_))));
        }
    }
    let mut schemes = BTreeMap::new();
    for (id, triggers) in triggers {
        let (mut scheme, event) = (Scheme::new(&triggers)?, &tables.events[id]);
        scheme.unit = scheme.unit.min(event.owner.unwrap_or(Level::Block));
        let mut slots = vec![
            Threads::default();
            event.owner.map_or(event.slots, |owner| launch.threads.div_ceil(owner.threads()))
                as usize
        ];
        for stmt in triggers {
            let reference = stmt.event().expect("a trigger has an event");
            note_arrivals(
                &mut slots,
                scheme.arrivers(stmt).0,
                stmt.crew.team,
                reference,
                event,
                &tables.ranges,
            );
        }
        tables.events[id].arrivals = slots.iter().map(|threads| threads.count().max(1)).collect();
        schemes.insert(id, scheme);
    }
    rewrite(&mut launch.body, &mut |mut stmt| {
        let StmtKind::Trigger(event) = &stmt.kind else { return vec![stmt] };
        let meeting;
        (stmt.crew.workers, meeting) = schemes[&event.event].arrivers(&stmt);
        vec![stmt.sibling(StmtKind::Sync(Sync::Barrier(meeting))), stmt]
    });
    Ok(())
}

/// Adds each of `arrivers` to the slots that it may arrive at.
fn note_arrivals(
    slots: &mut [Threads],
    arrivers: Threads,
    team: Level,
    reference: &EventRef,
    event: &Event,
    ranges: &Ranges,
) {
    let slot_of = |thread: u32| -> Option<(usize, u32)> {
        let slot = match event.owner {
            Some(owner) => (thread / owner.threads()).into(),
            None => reference.slot.evaluate(&|var| value_in(thread, var, ranges))?,
        };
        Some((usize::try_from(slot).ok()?, thread))
    };
    match arrivers.iter().map(slot_of).collect::<Option<Vec<(usize, u32)>>>() {
        Some(known) => known
            .into_iter()
            .for_each(|(slot, thread)| slots[slot] = slots[slot] | Threads::range(thread..thread + 1)),
        None => {
            // Threads that pick a slot apart at run time pick different ones, so one team counts.
            let counted = arrivers.groups(team).next().unwrap_or_default();
            slots.iter_mut().for_each(|slot| *slot = *slot | counted);
        }
    }
}
