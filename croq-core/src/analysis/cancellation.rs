//! Finds what a launch needs to come to an end after a guard has failed, in it or in an earlier launch of the call.
//!
//! A failed guard gives 0 and goes on, so whatever data steers may then never finish. Code generation changes such
//! statements like this:
//!
//! ```text
//! while (i >= 0)                   for (;;) {
//!   i = next.at(i);          =>      if (croq::thread_leaves(faults, turns)) break;
//!                                    ..
//! wait full;                 =>    waiter.wait(full, parity);
//! trigger empty;             =>    if (!waiter.is_cancelled) croq::arrive(empty);
//! ```
//!
//! No thread exits early. Each leaves such loops and runs the rest of the kernel, so barriers, collective instructions
//! and `setreg` still find all their threads. For the same reason, threads that work together in a loop leave it at the
//! same iteration. Mbarriers and named barriers pair up statements in different loops, where no iteration is common to
//! both sides. So a thread that leaves such a loop is cancelled and signals no more, and those that then wait in vain
//! are cancelled too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::ir::{
    Buffer, DataFlow, Expr, ExprKind, Id, Jump, Launch, Level, SharedLayout, Stmt, StmtKind, Tables, flatten,
};
use crate::target::Target;

/// A loop with no more iterations than this is left to finish.
const MAX_UNPOLLED_ITERATIONS: i128 = 1024;
const WORD_BYTES: u32 = 8;
/// The words that hold the state of all 16 named barriers.
const BARRIER_WORDS: u32 = 8;

/// The threads that must leave a loop at the same iteration.
#[derive(Clone, Copy)]
pub(crate) enum PollScope {
    Thread,
    /// The threads of a block, which agree on that iteration in this word of shared memory.
    Block {
        word: u32,
    },
    /// The threads of a cluster, which agree in this word of its first block.
    Cluster {
        word: u32,
    },
    /// The threads of a cooperative launch, whose barrier counts in this cell.
    Grid {
        cell: Id<Buffer>,
    },
}

/// The test for a fault at the start of each iteration of a loop.
#[derive(Clone, Copy)]
pub(crate) struct Poll {
    pub scope: PollScope,
    /// The loop signals other threads or waits for them, so leaving it cancels the thread.
    pub cancels: bool,
}

/// What one launch needs. The default is nothing.
#[derive(Default)]
pub(crate) struct Cancellation {
    /// The loops that poll, by their index.
    pub polls: BTreeMap<Var, Poll>,
    /// A wait for an mbarrier may never get its signal.
    pub cancels_mbarriers: bool,
    /// A named barrier may never get all its threads, so those barriers are kept in software, from this word on.
    pub named_barriers: Option<u32>,
    /// How many words of shared memory it takes.
    pub words: u32,
}

impl Cancellation {
    pub fn of(launch: &Launch, ranges: &Ranges) -> Cancellation {
        let stmts = flatten(&launch.body);
        // The statements whose number of runs depends on data.
        let mut steered: Vec<&Stmt> = Vec::new();
        let mut polled: BTreeSet<Var> = BTreeSet::new();
        for stmt in &stmts {
            match &stmt.kind {
                StmtKind::Loop { var, bound, body, .. } => {
                    let is_open = bound.as_ref().is_none_or(|bound| is_data(bound, ranges))
                        || leaves_by_data(body, ranges);
                    let is_long =
                        bound.as_ref().is_none_or(|bound| ranges.interval(bound).1 > MAX_UNPOLLED_ITERATIONS);
                    if is_open || jumps_by_data(body, ranges, Jump::Continue) {
                        steered.extend(flatten(body));
                    }
                    if is_open && is_long {
                        polled.insert(*var);
                    }
                }
                StmtKind::If { test, then, otherwise, .. } if reads_data(test, ranges) => {
                    steered.extend(flatten(then));
                    steered.extend(flatten(otherwise));
                }
                _ if picks_barrier_by_data(stmt, ranges) => steered.push(stmt),
                _ => {}
            }
        }
        // A pass may have given each partition its own copy of a loop, and the threads in all the copies must agree.
        let mut bodies: BTreeMap<Var, Vec<&Stmt>> = BTreeMap::new();
        for stmt in &stmts {
            if let StmtKind::Loop { var, body, .. } = &stmt.kind
                && polled.contains(var)
            {
                bodies.entry(*var).or_default().extend(flatten(body));
            }
        }
        let mut cancellation = Cancellation::default();
        for (var, body) in bodies {
            cancellation.add_poll(var, &body, launch);
            steered.extend(body);
        }
        if jumps_by_data(&launch.body, ranges, Jump::Exit) {
            steered.extend(&stmts);
        }
        cancellation.cancels_mbarriers = steered.iter().any(|stmt| stmt.mbarrier().is_some());
        if steered.iter().any(|stmt| is_named_barrier(stmt)) {
            cancellation.named_barriers = Some(cancellation.take_words(BARRIER_WORDS));
        }
        cancellation
    }

    pub fn is_needed(&self) -> bool {
        !self.polls.is_empty() || self.cancels_waits()
    }

    /// Whether some wait must be able to give up.
    pub fn cancels_waits(&self) -> bool {
        self.cancels_mbarriers || self.named_barriers.is_some()
    }

    /// The bytes of its words, which come after all else in shared memory.
    pub fn shared_bytes(&self, layout: &SharedLayout) -> Range<u32> {
        if self.words == 0 {
            return layout.shared_bytes..layout.shared_bytes;
        }
        let start = layout.shared_bytes.next_multiple_of(WORD_BYTES);
        start..start + WORD_BYTES * self.words
    }

    /// Refuses a launch whose buffers leave no room for the words.
    pub fn check_room(&self, launch: &Launch, target: &Target) -> Result<()> {
        let needed = self.shared_bytes(&launch.layout).end;
        let limit = target.shared_bytes;
        if needed <= limit {
            return Ok(());
        }
        let extra = needed - launch.layout.shared_bytes;
        let message = format!(
            "a block needs {needed} bytes of shared memory, and {target} has {limit}; {extra} of them let its loops \
             and waits end after a failed guard"
        );
        Err(Diagnostic::new(launch.span, message)
            .help(format!("make the shared buffers at least {} bytes smaller", needed - limit)))
    }

    /// Returns the first of `count` new words.
    fn take_words(&mut self, count: u32) -> u32 {
        self.words += count;
        self.words - count
    }

    fn add_poll(&mut self, var: Var, body: &[&Stmt], launch: &Launch) {
        let grid_cell = body.iter().find_map(|stmt| match stmt.kind {
            StmtKind::GridBarrier(cell) => Some(cell),
            _ => None,
        });
        let may_meet_cluster = launch.hardware_cluster().is_some_and(|size| size > 1)
            && body.iter().any(|stmt| matches!(stmt.kind, StmtKind::ClusterBarrier | StmtKind::Raw(_)));
        let scope = match grid_cell {
            Some(cell) => PollScope::Grid { cell },
            None if may_meet_cluster => PollScope::Cluster { word: self.take_words(1) },
            None if body.iter().all(|stmt| is_independent(stmt)) => PollScope::Thread,
            None => PollScope::Block { word: self.take_words(1) },
        };
        let cancels = body.iter().any(|stmt| stmt.mbarrier().is_some() || is_named_barrier(stmt));
        self.polls.insert(var, Poll { scope, cancels });
    }
}

/// Whether `launch` has a `while` loop that data steers. It must then not start on data that a fault in an earlier
/// call has spoiled, since it polls only for the faults of its own call.
pub(crate) fn may_loop_for_ever(launch: &Launch, tables: &Tables) -> bool {
    let mut flow: Option<DataFlow> = None;
    flatten(&launch.body).into_iter().any(|stmt| {
        let StmtKind::Loop { var, bound: None, body, .. } = &stmt.kind else { return false };
        let flow = flow.get_or_insert_with(|| DataFlow::of(&launch.body, tables));
        let is_exit = |inner: &Stmt| -> bool { matches!(inner.kind, StmtKind::Jump(Jump::Exit)) };
        flow.steers_loop(*var) || (flow.steers_an_exit() && flatten(body).into_iter().any(is_exit))
    })
}

/// Whether data says which named barrier, or which slot or phase of an mbarrier, the statement uses.
fn picks_barrier_by_data(stmt: &Stmt, ranges: &Ranges) -> bool {
    if let StmtKind::NamedBarrier { id, .. } = &stmt.kind {
        return is_data(id, ranges);
    }
    stmt.mbarrier().is_some_and(|mbarrier| {
        is_data(&mbarrier.slot, ranges) || mbarrier.phase.as_ref().is_some_and(|phase| is_data(phase, ranges))
    })
}

fn is_data(sym: &Sym, ranges: &Ranges) -> bool {
    ranges.expand(sym).mentions(&mut |var: Var| *ranges.origin(var) == Origin::Opaque)
}

fn reads_data(test: &Expr, ranges: &Ranges) -> bool {
    let mut found = false;
    test.walk(&mut |part: &Expr| {
        found |= match &part.kind {
            ExprKind::Load(_) | ExprKind::Scalar(_) | ExprKind::Register(..) => true,
            ExprKind::Index(sym) => is_data(sym, ranges),
            _ => false,
        }
    });
    found
}

/// Whether data decides on a jump that ends the loop with this body.
fn leaves_by_data(body: &[Stmt], ranges: &Ranges) -> bool {
    jumps_by_data(body, ranges, Jump::Break) || jumps_by_data(body, ranges, Jump::Exit)
}

/// Whether data decides on a `jump` that goes out of `body`.
fn jumps_by_data(body: &[Stmt], ranges: &Ranges, jump: Jump) -> bool {
    fn visit(body: &[Stmt], ranges: &Ranges, jump: Jump, is_steered: bool) -> bool {
        body.iter().any(|stmt: &Stmt| {
            let is_steered = match &stmt.kind {
                StmtKind::Jump(taken) => return is_steered && *taken == jump,
                StmtKind::Loop { .. } if jump != Jump::Exit => return false,
                StmtKind::Loop { bound, body, .. } => {
                    is_steered
                        || bound.as_ref().is_none_or(|bound| is_data(bound, ranges))
                        || [Jump::Break, Jump::Continue]
                            .into_iter()
                            .any(|inner| visit(body, ranges, inner, false))
                }
                StmtKind::If { test, .. } => is_steered || reads_data(test, ranges),
                _ => is_steered,
            };
            stmt.bodies().into_iter().any(|inner| visit(inner, ranges, jump, is_steered))
        })
    }
    visit(body, ranges, jump, false)
}

fn is_named_barrier(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::NamedBarrier { .. })
}

/// Whether a thread can run it whatever the other threads do.
fn is_independent(stmt: &Stmt) -> bool {
    use StmtKind::*;
    match stmt.kind {
        Block(_) | If { .. } | Loop { .. } | Parallel { .. } | Jump(_) => true,
        Let(..) | Declare(..) | Assign(..) | Check { .. } | Print(..) => true,
        Store(..) | Atomic { .. } | Fence(_) | DeclareLocal(_) | Fill(..) => true,
        Copy { mbarrier: None, .. } => stmt.exec.scope == Level::Thread,
        _ => false,
    }
}
