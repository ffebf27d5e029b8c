//! Picks the cheapest hardware for each barrier: none, `bar.warp.sync`, `__syncthreads`, a named barrier, or an mbarrier.
//!
//! ```text
//! barrier group                           bar.warp.sync 0xffffffff
//! barrier block                     =>    bar.sync 0
//! barrier block  ; threads 0..128         bar.sync 1 + block, 128
//! ```

use std::collections::BTreeMap;

use crate::base::diagnostic::Result;
use crate::ir::{
    Barrier, Launch, Level, MBarrier, MBarrierRef, Stmt, StmtKind, Sync, Tables, Threads, flatten, rewrite,
};
use crate::transform::Context;

/// Barrier 0 is `__syncthreads`, unless the program names it.
const NAMED_BARRIERS: std::ops::Range<u32> = 1..16;

/// A mask with a bit for each of `ids`.
fn bits(ids: std::ops::Range<u32>) -> u32 {
    (1 << ids.end) - (1 << ids.start)
}

struct Chooser<'a> {
    tables: &'a mut Tables,
    threads: u32,
    /// A bit for each named barrier that is in use.
    taken: u32,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    choose(launch, context.tables);
    Ok(())
}

fn choose(launch: &mut Launch, tables: &mut Tables) {
    let mut taken = 0;
    for stmt in flatten(&launch.body) {
        if let StmtKind::NamedBarrier { id, .. } = &stmt.kind {
            let (low, high) = tables.ranges.interval(id);
            taken |= bits(low.clamp(0, 15) as u32..high.clamp(0, 15) as u32 + 1);
        }
    }
    let mut chooser = Chooser { tables, threads: launch.threads, taken };
    let mut chosen: BTreeMap<(Level, Threads), Vec<StmtKind>> = BTreeMap::new();
    rewrite(&mut launch.body, &mut |stmt| {
        let StmtKind::Sync(Sync::Barrier(level)) = stmt.kind else { return vec![stmt] };
        let kinds = chosen.entry((level, stmt.exec.active)).or_insert_with(|| chooser.choose(level, &stmt));
        kinds.iter().map(|kind| stmt.sibling(kind.clone())).collect()
    });
}

impl Chooser<'_> {
    fn choose(&mut self, level: Level, stmt: &Stmt) -> Vec<StmtKind> {
        let active = stmt.exec.active;
        if active.leaders(level) == active {
            return Vec::new();
        }
        let groups: Vec<Threads> = active.groups(level).collect();
        let size = groups[0].count();
        let mask = active.masks().next().unwrap_or_default();
        let instances = active.first() / level.threads()..active.end().div_ceil(level.threads());
        let barrier = if groups.len() == active.masks().count() && active.masks().all(|other| other == mask) {
            Barrier::Warp(mask)
        } else if size == self.threads && self.taken & bits(0..1) == 0 {
            Barrier::Block
        } else if active.is_whole(Level::Warp)
            && groups.iter().all(|group| group.count() == size)
            && let Some(first) = self.take(instances.len() as u32)
        {
            Barrier::Named { level, base: first as i32 - instances.start as i32, threads: size }
        } else {
            return self.with_mbarrier(level, stmt);
        };
        vec![StmtKind::Barrier(barrier)]
    }

    /// Reserves `count` consecutive named barriers, and returns the first.
    fn take(&mut self, count: u32) -> Option<u32> {
        let mut firsts = NAMED_BARRIERS.filter(|first| first + count <= NAMED_BARRIERS.end);
        let first = firsts.find(|&first| self.taken & bits(first..first + count) == 0)?;
        self.taken |= bits(first..first + count);
        Some(first)
    }

    /// Makes a barrier of an mbarrier, which serves any set of threads. Hardware barriers count only whole warps.
    fn with_mbarrier(&mut self, level: Level, stmt: &Stmt) -> Vec<StmtKind> {
        let size = level.threads();
        let count = |instance: u32| -> u32 {
            (stmt.exec.active & Threads::range(instance * size..(instance + 1) * size)).count().max(1)
        };
        let arrivals = (0..self.threads.div_ceil(size)).map(count).collect();
        let mbarrier = MBarrier {
            owner: Some(level),
            is_by_threads: true,
            arrivals,
            ..MBarrier::new("meeting", 1, stmt.span)
        };
        let mbarrier = MBarrierRef::new(self.tables.mbarriers.alloc(mbarrier), 0.into());
        vec![StmtKind::Trigger(mbarrier.clone()), StmtKind::Wait(mbarrier, None)]
    }
}
