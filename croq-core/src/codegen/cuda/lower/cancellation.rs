//! Lets a launch come to an end after a guard has failed, in it or in an earlier launch of the call.
//!
//! A failed guard gives 0 and goes on, so whatever data steers may then never finish:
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
//! same turn. Events and named barriers pair up statements in different loops, where no turn is common to both sides.
//! So a thread that leaves such a loop is cancelled and falls silent, and those that then wait in vain are cancelled too.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entity, Lowerer};
use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{
    BinaryOp, Buffer, Expr, ExprKind, Id, Jump, Launch, Level, Stmt, StmtKind, UnaryOp, flatten,
};

/// A loop with no more turns than this is left to finish.
const MAX_UNPOLLED_TURNS: i128 = 1024;
/// The 64-bit words that hold the state of all 16 named barriers.
const BARRIER_WORDS: u32 = 8;

/// The threads that must leave a loop at the same turn.
#[derive(Clone, Copy)]
enum Scope {
    Thread,
    /// With the position of the word in which they agree on that turn.
    Block(u32),
    Cluster(u32),
    /// With the cell of the grid's barrier.
    Grid(Id<Buffer>),
}

#[derive(Clone, Copy)]
struct Poll {
    scope: Scope,
    /// The loop signals other threads or waits for them, so leaving it cancels the thread.
    cancels: bool,
}

/// What one launch needs. The default is nothing.
#[derive(Default)]
pub(super) struct Cancellation {
    polls: BTreeMap<Var, Poll>,
    /// A wait for an event may never get its signal, and likewise one at a named barrier.
    cancels_events: bool,
    cancels_barriers: bool,
    /// The words that it takes in shared memory: those of the polls, and then those of the named barriers.
    words: u32,
}

impl Cancellation {
    pub fn of(launch: &Launch, ranges: &Ranges) -> Cancellation {
        let stmts = flatten(&launch.body);
        let mut cancellation = Cancellation::default();
        // The statements whose number of runs depends on data.
        let mut steered: Vec<&Stmt> = Vec::new();
        let mut polled: BTreeSet<Var> = BTreeSet::new();
        for stmt in &stmts {
            match &stmt.kind {
                StmtKind::Loop { var, bound, body, .. } => {
                    let is_open = bound.as_ref().is_none_or(|bound| is_data(bound, ranges))
                        || leaves_by_data(body, ranges);
                    let is_long =
                        bound.as_ref().is_none_or(|bound| ranges.interval(bound).1 > MAX_UNPOLLED_TURNS);
                    if is_open || jumps_by_data(body, ranges, Jump::Continue) {
                        steered.extend(flatten(body));
                    }
                    if is_open && is_long {
                        polled.insert(*var);
                    }
                }
                StmtKind::If { test, then, otherwise, .. } if reads_data(test, ranges) => {
                    steered.extend(flatten(then).into_iter().chain(flatten(otherwise)));
                }
                StmtKind::NamedBarrier { id, .. } if is_data(id, ranges) => steered.push(stmt),
                _ => {
                    let mut picks = stmt
                        .mbarrier()
                        .into_iter()
                        .flat_map(|mbarrier| mbarrier.phase.iter().chain([&mbarrier.slot]));
                    steered.extend(picks.any(|pick| is_data(pick, ranges)).then_some(stmt));
                }
            }
        }
        // A pass may have given each role its own copy of a loop, and the threads in all the copies must agree.
        let mut bodies: BTreeMap<Var, Vec<&Stmt>> = BTreeMap::new();
        for stmt in &stmts {
            if let StmtKind::Loop { var, body, .. } = &stmt.kind
                && polled.contains(var)
            {
                bodies.entry(*var).or_default().extend(flatten(body));
            }
        }
        for (var, body) in bodies {
            cancellation.add_poll(var, &body, launch);
            steered.extend(body);
        }
        if jumps_by_data(&launch.body, ranges, Jump::Exit) {
            steered.extend(&stmts);
        }
        cancellation.cancels_events = steered.iter().any(|stmt| stmt.mbarrier().is_some());
        cancellation.cancels_barriers = steered.iter().any(|stmt| is_named_barrier(stmt));
        if cancellation.cancels_barriers {
            cancellation.words += BARRIER_WORDS;
        }
        cancellation
    }

    pub fn is_needed(&self) -> bool {
        !self.polls.is_empty() || self.has_waiter()
    }

    fn has_waiter(&self) -> bool {
        self.cancels_events || self.cancels_barriers
    }

    fn add_poll(&mut self, var: Var, body: &[&Stmt], launch: &Launch) {
        let grid_cell = body.iter().find_map(|stmt| match stmt.kind {
            StmtKind::GridBarrier(cell) => Some(cell),
            _ => None,
        });
        let may_meet_cluster = launch.cluster.is_some_and(|(_, size)| size > 1)
            && body.iter().any(|stmt| matches!(stmt.kind, StmtKind::ClusterBarrier | StmtKind::Raw(_)));
        let scope = match grid_cell {
            Some(cell) => Scope::Grid(cell),
            None if may_meet_cluster => Scope::Cluster(self.words),
            None if body.iter().all(|stmt| is_independent(stmt)) => Scope::Thread,
            None => Scope::Block(self.words),
        };
        self.words += u32::from(matches!(scope, Scope::Block(_) | Scope::Cluster(_)));
        let cancels = body.iter().any(|stmt| stmt.mbarrier().is_some() || is_named_barrier(stmt));
        self.polls.insert(var, Poll { scope, cancels });
    }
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
                StmtKind::Jump(own) => return is_steered && *own == jump,
                StmtKind::Loop { .. } if jump != Jump::Exit => return false,
                StmtKind::Loop { bound, body, .. } => {
                    is_steered
                        || bound.as_ref().is_none_or(|bound| is_data(bound, ranges))
                        || [Jump::Break, Jump::Continue]
                            .into_iter()
                            .any(|own| visit(body, ranges, own, false))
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

impl Lowerer<'_> {
    /// Defines the state of the polls and of the waiter, at the start of the kernel.
    pub(super) fn define_cancellation(&mut self, launch: &Launch) {
        if !self.cancellation.is_needed() {
            return;
        }
        self.require(Section::Guards);
        self.require(Section::Cancellation);
        for (var, poll) in self.cancellation.polls.clone() {
            let ty = if matches!(poll.scope, Scope::Block(_) | Scope::Cluster(_)) { "u64" } else { "u32" };
            self.define(Entity::Turns(var), "turns", ty, CExpr::literal(0));
        }
        if self.cancellation.has_waiter() {
            let has_loads = self.cancellation.cancels_events
                && flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::TmaLoad { .. }));
            let ty = format!("croq::Waiter<{has_loads}>");
            let waiter = CExpr::Call(ty.clone(), vec![self.name(Entity::Faults)]);
            self.define(Entity::Waiter, "waiter", ty, waiter);
        }
        if self.cancellation.words > 0 {
            self.define_words();
        }
    }

    fn define_words(&mut self) {
        let count = self.cancellation.words;
        let offset = self.layout.shared_bytes.next_multiple_of(8);
        self.layout.shared_bytes = offset + 8 * count;
        let words = CExpr::prelude("shared_at<u64>", [CExpr::literal(offset)]);
        self.define(Entity::CancellationWords, "cancellation", "u64* const", words);

        let is_first = self.index(&self.thread.clone()).binary(BinaryOp::Equal, CExpr::literal(0));
        let clear = CExpr::prelude(format_args!("clear_words<{count}>"), [self.word(0)]);
        self.lines.push(CStmt::If(is_first, vec![CStmt::Do(clear)], Vec::new()));
        if self.cancellation.polls.values().any(|poll| matches!(poll.scope, Scope::Cluster(_))) {
            self.call("sync_cluster", []);
        } else {
            self.lines.push(CStmt::Do(CExpr::Call("__syncthreads".to_string(), Vec::new())));
        }
    }

    fn word(&self, position: u32) -> CExpr {
        let first = self.name(Entity::CancellationWords);
        if position == 0 { first } else { first.binary(BinaryOp::Add, CExpr::literal(position)) }
    }

    fn is_cancelled(&self) -> CExpr {
        CExpr::Field(self.name(Entity::Waiter).into(), "is_cancelled")
    }

    /// Starts a turn of the loop over `var`. With `keeps_first_turn`, it never leaves before the first turn, on which
    /// the passes may have relied.
    pub(super) fn poll_for_faults(&mut self, var: Var, keeps_first_turn: bool) {
        let Some(poll) = self.cancellation.polls.get(&var).copied() else { return };
        let mut args = vec![self.name(Entity::Faults), self.name(Entity::Turns(var))];
        let (function, shared) = match poll.scope {
            Scope::Thread => ("thread_leaves", None),
            Scope::Block(position) => ("threads_leave", Some(self.word(position))),
            Scope::Cluster(position) => {
                ("threads_leave", Some(CExpr::prelude("in_first_block", [self.word(position)])))
            }
            Scope::Grid(cell) => ("grid_leaves", Some(self.name(Entity::Buffer(cell)))),
        };
        args.extend(shared);
        let mut test = CExpr::prelude(function, args);
        if keeps_first_turn {
            test = self
                .name(Entity::Var(var))
                .binary(BinaryOp::Greater, CExpr::literal(0))
                .binary(BinaryOp::And, test);
        }
        let mut leave = Vec::new();
        if poll.cancels {
            leave.push(CStmt::Assign(self.is_cancelled(), CExpr::literal(true)));
        }
        leave.push(CStmt::Do(CExpr::literal("break")));
        self.lines.push(CStmt::If(test, leave, Vec::new()));
    }

    /// `test`, and for a statement that signals an event, that the thread has not been cancelled.
    pub(super) fn unless_cancelled(&self, stmt: &Stmt, test: Option<CExpr>) -> Option<CExpr> {
        let signals = matches!(stmt.kind, StmtKind::Trigger(_) | StmtKind::TmaLoad { .. });
        let is_live = (signals && self.cancellation.cancels_events)
            .then(|| CExpr::Unary(UnaryOp::Not, self.is_cancelled().into()));
        CExpr::chain(BinaryOp::And, test.into_iter().chain(is_live))
    }

    pub(super) fn wait_for_phase(&mut self, mbarrier: CExpr, parity: CExpr) {
        if self.cancellation.cancels_events {
            self.call_waiter("wait", vec![mbarrier, parity]);
        } else {
            self.call("wait", [mbarrier, parity]);
        }
    }

    /// `__bar_sync`, or with `waits` false, `__bar_arrive`.
    pub(super) fn named_barrier(&mut self, id: &Sym, threads: u32, waits: bool) {
        let id = self.index(id);
        if self.cancellation.cancels_barriers {
            let words = self.word(self.cancellation.words - BARRIER_WORDS);
            self.call_waiter("barrier", vec![words, id, CExpr::literal(threads), CExpr::literal(waits)]);
        } else {
            self.call(if waits { "sync_named" } else { "arrive_named" }, [id, CExpr::literal(threads)]);
        }
    }

    fn call_waiter(&mut self, method: &'static str, args: Vec<CExpr>) {
        self.lines.push(CStmt::Do(CExpr::Method(self.name(Entity::Waiter).into(), method, args)));
    }
}
