//! Picks the cheapest hardware for each barrier.

use std::collections::BTreeMap;

use crate::ir::{Barrier, Event, EventRef, Launch, Level, Stmt, StmtKind, Sync, Tables, Threads, rewrite};

/// Barrier 0 is `__syncthreads`.
const NAMED_BARRIERS: std::ops::Range<u32> = 1..16;

struct Chooser<'a> {
    tables: &'a mut Tables,
    threads: u32,
    next_id: u32,
}

pub(super) fn choose(launch: &mut Launch, tables: &mut Tables) {
    let mut chooser = Chooser { tables, threads: launch.threads, next_id: NAMED_BARRIERS.start };
    let mut chosen: BTreeMap<(Level, Threads), Vec<StmtKind>> = BTreeMap::new();
    rewrite(&mut launch.body, &mut |stmt| {
        let StmtKind::Sync(Sync::Barrier(level)) = stmt.kind else { return vec![stmt] };
        let kinds = chosen.entry((level, stmt.crew.active)).or_insert_with(|| chooser.choose(level, &stmt));
        kinds.iter().map(|kind| stmt.sibling(kind.clone())).collect()
    });
}

impl Chooser<'_> {
    fn choose(&mut self, level: Level, stmt: &Stmt) -> Vec<StmtKind> {
        let active = stmt.crew.active;
        if active.leaders(level) == active {
            return Vec::new();
        }
        let groups: Vec<Threads> = active.groups(level).collect();
        let (size, mask) = (groups[0].count(), active.masks().next().unwrap_or_default());
        let instances = active.first() / level.threads()..active.end().div_ceil(level.threads());
        let barrier = if groups.len() == active.masks().count() && active.masks().all(|other| other == mask) {
            Barrier::Warp(mask)
        } else if size == self.threads {
            Barrier::Block
        } else if active.is_whole(Level::Warp)
            && groups.iter().all(|group| group.count() == size)
            && self.next_id + instances.len() as u32 <= NAMED_BARRIERS.end
        {
            let base = self.next_id as i32 - instances.start as i32;
            self.next_id += instances.len() as u32;
            Barrier::Named { level, base, threads: size }
        } else {
            return self.through_event(level, stmt);
        };
        vec![StmtKind::Barrier(barrier)]
    }

    /// An event serves any set of threads, where hardware barriers count whole warps.
    fn through_event(&mut self, level: Level, stmt: &Stmt) -> Vec<StmtKind> {
        let size = level.threads();
        let count = |instance: u32| -> u32 {
            (stmt.crew.active & Threads::range(instance * size..(instance + 1) * size)).count().max(1)
        };
        let arrivals = (0..self.threads.div_ceil(size)).map(count).collect();
        let event = Event {
            name: "meeting".to_string(),
            slots: 1,
            is_ready: false,
            owner: Some(level),
            is_by_threads: true,
            arrivals,
            span: stmt.span,
        };
        let event = EventRef { event: self.tables.events.add(event), slot: 0.into(), lap: None };
        vec![StmtKind::Trigger(event.clone()), StmtKind::Wait(event, None)]
    }
}
