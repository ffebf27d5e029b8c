//! Checks the program's `setreg`s against the rules of `setmaxnreg`.
//!
//! Every thread of a block starts with the same number of registers. `setmaxnreg.dec` gives some to the block's pool, which
//! starts empty, and `setmaxnreg.inc` waits until it can take some from there. Three warpgroups start with 168 each:
//!
//! ```text
//! if g == 0 { setmaxnreg.dec 40 } else { setmaxnreg.inc 232 }    // gives 128, and takes 64 twice
//! if g == 0 { setmaxnreg.dec 40 } else { setmaxnreg.inc 240 }    // an error: the second 72 never come
//! ```
//!
//! `paths` lists what each warpgroup does, for each way that run-time conditions can go. This module simulates those lists
//! together, in every order in which the pool can serve them.

mod paths;

use std::collections::BTreeSet;

use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Launch, Level, MAX_REGISTERS, REGISTER_STEP, RegisterChange, Stmt, StmtKind, Sync, Threads, flatten,
};
use crate::transform::Context;
use paths::{Path, Signal, Step};

fn is_setreg(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::SetRegisterCount(..))
}

/// Checks that whole warpgroups run each `setreg`, and puts a barrier of the warpgroup between one and the next.
pub(crate) fn separate(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    separate_in(&mut launch.body, &mut Threads::default())
}

/// `moved` has the threads that may have run a `setreg` before `body`.
fn separate_in(body: &mut Vec<Stmt>, moved: &mut Threads) -> Result<()> {
    for mut stmt in std::mem::take(body) {
        if let StmtKind::Loop { body, .. } = &stmt.kind {
            for inner in flatten(body).into_iter().filter(|inner| is_setreg(inner)) {
                *moved = *moved | inner.exec.active;
            }
        }
        for inner in stmt.bodies_mut() {
            separate_in(inner, moved)?;
        }
        if is_setreg(&stmt) {
            if !stmt.exec.active.is_whole(Level::Warpgroup) || stmt.exec.uniform < Level::Warpgroup {
                return Err(Diagnostic::new(
                    stmt.span,
                    "all 128 threads of a `group-4` must run `setreg` together",
                )
                .help("put it in a `group-4` level, under no condition on the index of a warp or a thread"));
            }
            if moved.meets(stmt.exec.active) {
                body.push(stmt.sibling(StmtKind::Sync(Sync::Barrier(Level::Warpgroup))));
            }
            *moved = *moved | stmt.exec.active;
        }
        body.push(stmt);
    }
    Ok(())
}

/// Fixes the count that threads start with, and checks each `setreg` against that and against the pool.
pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let tables = &*context.tables;
    if !flatten(&launch.body).into_iter().any(is_setreg) {
        return Ok(());
    }
    let on_entry = fix_count_on_entry(launch);
    paths::for_each_outcome(launch, tables, &mut |paths| {
        let mut block = Block { paths, on_entry, ignores_signals: false };
        block.check_directions()?;
        // If the signals alone would stop the block, the paths describe them too roughly to be used.
        block.ignores_signals = !block.ends_with_a_full_pool();
        block.check_pool(vec![0; paths.len()], &mut BTreeSet::new())
    })
}

/// The assembler ignores `setmaxnreg` unless the kernel has a limit on registers. It then starts each thread with
/// that many, or with the most that any `setmaxnreg.inc` asks for, if that is less.
fn fix_count_on_entry(launch: &mut Launch) -> u32 {
    let raised = |stmt: &Stmt| -> Option<u32> {
        if let StmtKind::SetRegisterCount(RegisterChange::Increase, count) = stmt.kind {
            Some(count)
        } else {
            None
        }
    };
    let most_raised = flatten(&launch.body).into_iter().filter_map(raised).max();
    let limits = &mut launch.limits;
    limits.blocks_per_multiprocessor.get_or_insert(1);
    if let Some(count) = limits.registers.as_mut().filter(|count| **count < MAX_REGISTERS) {
        *count -= *count % REGISTER_STEP;
    }
    let limit = limits.most_registers(launch.threads).next_multiple_of(REGISTER_STEP);
    *limits.registers_on_entry.insert(most_raised.map_or(limit, |count| count.min(limit)))
}

/// For each warpgroup, how many steps of its path it has taken.
type Progress = Vec<usize>;

struct Block<'a> {
    paths: &'a [Path],
    on_entry: u32,
    ignores_signals: bool,
}

impl Block<'_> {
    /// The registers of each thread of `group`, after this many steps.
    fn count(&self, group: usize, taken: usize) -> u32 {
        let set = |step: &Step| -> Option<u32> {
            if let Step::SetCount { count, .. } = step { Some(*count) } else { None }
        };
        self.paths[group][..taken].iter().rev().find_map(set).unwrap_or(self.on_entry)
    }

    /// Checks that no `setreg.inc` lowers a count, and that no `setreg.dec` raises one.
    fn check_directions(&self) -> Result<()> {
        for (group, path) in self.paths.iter().enumerate() {
            for (at, step) in path.iter().enumerate() {
                let &Step::SetCount { is_raised, count, span } = step else { continue };
                let present = self.count(group, at);
                if count == present || is_raised == (count > present) {
                    continue;
                }
                let [written, meant] = if is_raised { ["inc", "dec"] } else { ["dec", "inc"] };
                let verb = if is_raised { "lower" } else { "raise" };
                return Err(Diagnostic::new(
                    span,
                    format!(
                        "`setreg.{written}` cannot {verb} the count to {count}, and each thread of warpgroup {group} has {present} registers here"
                    ),
                )
                .help(format!("write `setreg.{meant}`; threads start with {} in this launch", self.on_entry)));
            }
        }
        Ok(())
    }

    /// Whether the other warpgroups have sent the `signal` that `waiter` needs.
    fn has_come(&self, signal: Signal, waiter: usize, progress: &Progress) -> bool {
        let mut has_sent = Vec::new();
        for (group, path) in self.paths.iter().enumerate() {
            let first = path.iter().position(|step| *step == Step::Send(signal));
            if let Some(at) = first.filter(|_| group != waiter || signal != Signal::NamedBarrier) {
                has_sent.push(at < progress[group]);
            }
        }
        match signal {
            Signal::Barrier(_) => !has_sent.contains(&false),
            Signal::MBarrier(_) | Signal::NamedBarrier => has_sent.is_empty() || has_sent.contains(&true),
        }
    }

    /// The registers that the next step of `group` takes from the pool.
    fn wanted(&self, group: usize, progress: &Progress) -> u32 {
        match self.paths[group].get(progress[group]) {
            Some(Step::SetCount { count, .. }) => count.saturating_sub(self.count(group, progress[group])),
            _ => 0,
        }
    }

    /// Takes every step that needs nothing from the pool, since none of those can hinder another.
    fn advance(&self, progress: &mut Progress) {
        let can_go = |group: usize, progress: &Progress| -> bool {
            match self.paths[group].get(progress[group]) {
                None => false,
                Some(Step::Await(signal)) => self.ignores_signals || self.has_come(*signal, group, progress),
                Some(_) => self.wanted(group, progress) == 0,
            }
        };
        while let Some(group) = (0..self.paths.len()).find(|&group| can_go(group, progress)) {
            progress[group] += 1;
        }
    }

    /// The warpgroups whose next step takes registers from the pool.
    fn takers(&self, progress: &Progress) -> Vec<usize> {
        (0..self.paths.len()).filter(|&group| self.wanted(group, progress) > 0).collect()
    }

    /// Whether all the paths would end, were there registers for every `setreg.inc`.
    fn ends_with_a_full_pool(&self) -> bool {
        let mut progress = vec![0; self.paths.len()];
        self.advance(&mut progress);
        while let Some(&group) = self.takers(&progress).first() {
            progress[group] += 1;
            self.advance(&mut progress);
        }
        progress.iter().zip(self.paths).all(|(taken, path)| *taken == path.len())
    }

    /// Checks that, from `progress` on, no order of the `setreg.inc`s leaves them all waiting.
    fn check_pool(&self, mut progress: Progress, seen: &mut BTreeSet<Progress>) -> Result<()> {
        self.advance(&mut progress);
        let takers = self.takers(&progress);
        if takers.is_empty() || !seen.insert(progress.clone()) {
            return Ok(());
        }
        let held: u32 = progress.iter().enumerate().map(|(group, &taken)| self.count(group, taken)).sum();
        let free = self.on_entry * self.paths.len() as u32 - held;
        if takers.iter().all(|&group| self.wanted(group, &progress) > free) {
            return Err(self.starvation(takers[0], &progress, free));
        }
        for group in takers.into_iter().filter(|&group| self.wanted(group, &progress) <= free) {
            let mut next = progress.clone();
            next[group] += 1;
            self.check_pool(next, seen)?;
        }
        Ok(())
    }

    fn starvation(&self, group: usize, progress: &Progress, free: u32) -> Diagnostic {
        let Step::SetCount { span, .. } = self.paths[group][progress[group]] else {
            unreachable!("only a `setreg` takes registers")
        };
        let message = format!(
            "this `setreg.inc` can wait for ever: each thread of warpgroup {group} needs {} more registers, and only {free} are free",
            self.wanted(group, progress)
        );
        let error = Diagnostic::new(span, message);
        for (other, path) in self.paths.iter().enumerate() {
            if let [Step::Await(_), rest @ ..] = &path[progress[other]..]
                && let Some(Step::SetCount { is_raised: false, span, .. }) =
                    rest.iter().find(|step| matches!(step, Step::SetCount { .. }))
            {
                return error
                    .note(
                        *span,
                        format!("warpgroup {other} gives some back here, but waits for the others first"),
                    )
                    .help("move that `setreg.dec` above every barrier and `wait`");
            }
        }
        error.help(format!(
            "each warpgroup starts with {}, so whichever way conditions go, `setreg.dec` must give back all that `setreg.inc` takes beyond that",
            self.on_entry
        ))
    }
}
