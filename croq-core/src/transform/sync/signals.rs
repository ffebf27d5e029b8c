//! Finds where a program orders its threads itself, so that no inserted barrier makes them wait for ever.
//!
//! ```text
//! if t == 0 {  ; awaits others
//!   wait ready
//!   y[0] = s[0]
//! }
//! if t == 32 {
//!   s[0] = 1
//!   arrive ready
//! }
//! ```
//!
//! Thread 0 cannot come to a barrier between these two branches until thread 32 has passed it, so the pass marks the first
//! as above. The same goes for named barriers and atomic flags, and for the threads that wait for a lock while another holds
//! it. The pass then works out, for each statement, the widest barrier that can stand before it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::analysis::polling::polling_atomics;
use crate::analysis::signalling::waits_for_signal;
use crate::base::diagnostic::Result;
use crate::ir::{
    AtomicOp, Branch, Buffer, Id, Launch, Level, MBarrier, Obstacle, Space, Stmt, StmtKind, Tables, Threads,
    View, flatten, walk_mut,
};
use crate::transform::Context;

/// What threads signal each other through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    MBarrier(Id<MBarrier>),
    NamedBarrier,
    Flag(Id<Buffer>),
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    mark_handshakes(&mut launch.body, context.tables);
    wrap_critical_sections(&mut launch.body);
    limit_barriers(&mut launch.body, [Level::Block; 2], None, context.tables);
    Ok(())
}

/// A statement with its place in the order of [`flatten`].
struct Node<'a> {
    stmt: &'a Stmt,
    /// Its own position, and those of the statements inside it.
    span: Range<usize>,
    /// The positions of the body that it is in.
    body: Range<usize>,
    parent: Option<usize>,
}

/// Adds a node for each statement of `body`, and of the bodies inside it.
fn number<'a>(body: &'a [Stmt], parent: Option<usize>, nodes: &mut Vec<Node<'a>>) {
    let start = nodes.len();
    let mut positions = Vec::new();
    for stmt in body {
        let at = nodes.len();
        positions.push(at);
        nodes.push(Node { stmt, span: at..at, body: start..start, parent });
        for inner in stmt.bodies() {
            number(inner, Some(at), nodes);
        }
        nodes[at].span.end = nodes.len();
    }
    let end = nodes.len();
    for at in positions {
        nodes[at].body.end = end;
    }
}

/// An arm of a branch in which some threads, and not all, wait on a channel.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WaitingArm {
    branch: usize,
    /// The positions of its first statement, and of the one after its last.
    arm: [usize; 2],
    channel: Channel,
}

struct Handshakes<'a> {
    nodes: Vec<Node<'a>>,
    /// The positions of the statements that signal each channel.
    signals: BTreeMap<Channel, Vec<usize>>,
    /// The positions of the branches that wait for a later signal.
    awaiting: BTreeSet<usize>,
    /// The positions from each such branch to the end of the statement that gives the signal.
    awaited: Vec<Range<usize>>,
}

fn mark_handshakes(body: &mut [Stmt], tables: &Tables) {
    let mut all = Handshakes {
        nodes: Vec::new(),
        signals: BTreeMap::new(),
        awaiting: BTreeSet::new(),
        awaited: Vec::new(),
    };
    number(body, None, &mut all.nodes);
    for (at, node) in all.nodes.iter().enumerate() {
        let channel = match &node.stmt.kind {
            StmtKind::Trigger(mbarrier) => Some(Channel::MBarrier(mbarrier.id)),
            StmtKind::NamedBarrier { .. } => Some(Channel::NamedBarrier),
            _ if node.stmt.only_reads_atomically() => None,
            _ => node.stmt.written_buffer().map(Channel::Flag),
        };
        if let Some(channel) = channel {
            all.signals.entry(channel).or_default().push(at);
        }
    }
    let arms = all.waiting_arms(tables);
    for arm in &arms {
        all.pair_with_later_signal(arm);
    }
    for arm in &arms {
        all.pair_with_next_iteration(arm);
    }

    // For each position, the furthest end of the awaited ranges that start there.
    let mut awaited_until = vec![0; all.nodes.len()];
    for range in &all.awaited {
        awaited_until[range.start] = awaited_until[range.start].max(range.end);
    }
    let mut awaited_end = 0;
    let awaiting = all.awaiting;
    let mut at = 0;
    walk_mut(body, &mut |stmt| {
        stmt.exec.awaits_others = awaiting.contains(&at);
        stmt.exec.is_inside_handshake = at < awaited_end;
        awaited_end = awaited_end.max(awaited_until[at]);
        stmt.exec.is_awaited = at < awaited_end;
        at += 1;
    });
}

impl Handshakes<'_> {
    /// The position `at`, and then those of the statements around it.
    fn outwards(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |at| self.nodes[*at].parent)
    }

    /// The channels on which the statement at `at` waits for other threads of its block.
    fn waits(&self, at: usize, tables: &Tables) -> Vec<Channel> {
        let stmt = self.nodes[at].stmt;
        match &stmt.kind {
            StmtKind::Wait(mbarrier, _) if tables.mbarriers[mbarrier.id].owner.is_none() => {
                vec![Channel::MBarrier(mbarrier.id)]
            }
            StmtKind::NamedBarrier { waits: true, .. } => vec![Channel::NamedBarrier],
            _ => {
                let flags = polling_atomics(stmt).into_iter().filter_map(Stmt::write);
                // In global memory, any other element may be another block's flag.
                let is_set_here = |flag: &&View| -> bool {
                    let mut signals = self.signals.get(&Channel::Flag(flag.buffer)).into_iter().flatten();
                    tables.buffers[flag.buffer].space == Space::Shared
                        || signals.any(|signal| {
                            !self.nodes[at].span.contains(signal)
                                && self.nodes[*signal]
                                    .stmt
                                    .write()
                                    .is_some_and(|written| written.syms().eq(flag.syms()))
                        })
                };
                flags.filter(is_set_here).map(|flag| Channel::Flag(flag.buffer)).collect()
            }
        }
    }

    fn waiting_arms(&self, tables: &Tables) -> BTreeSet<WaitingArm> {
        let mut arms = BTreeSet::new();
        for at in 0..self.nodes.len() {
            for channel in self.waits(at, tables) {
                for inner in self.outwards(at).map(|inner| &self.nodes[inner]) {
                    let Some(branch) = inner.parent else { continue };
                    let stmt = self.nodes[branch].stmt;
                    let is_partial =
                        inner.stmt.exec.active != stmt.exec.active || stmt.exec.parting < Level::Block;
                    if matches!(stmt.kind, StmtKind::If { .. }) && is_partial {
                        arms.insert(WaitingArm { branch, arm: [inner.body.start, inner.body.end], channel });
                    }
                }
            }
        }
        arms
    }

    /// The positions of the signals from outside `arm` by threads that also come to its branch, from the last to the first.
    fn signals_for(&self, arm: &WaitingArm) -> impl Iterator<Item = usize> {
        let threads = self.nodes[arm.branch].stmt.exec.active;
        let inside = arm.arm[0]..arm.arm[1];
        let all = self.signals.get(&arm.channel).into_iter().flatten().rev().copied();
        all.filter(move |at| !inside.contains(at) && self.nodes[*at].stmt.exec.active.meets(threads))
    }

    /// Marks `arm` if a statement after it signals what it waits for.
    fn pair_with_later_signal(&mut self, arm: &WaitingArm) {
        let Some(signal) = self.signals_for(arm).next().filter(|signal| *signal > arm.arm[0]) else { return };
        let around_signal =
            self.outwards(signal).take_while(|at| !self.nodes[*at].span.contains(&arm.branch));
        let end = self.nodes[around_signal.last().unwrap_or(signal)].span.end;
        self.awaiting.insert(arm.branch);
        self.awaited.push(arm.branch..end.max(self.nodes[arm.branch].span.end));
    }

    /// Marks `arm` if, in the next iteration of a loop, it is signalled from a branch that runs apart from the other threads.
    fn pair_with_next_iteration(&mut self, arm: &WaitingArm) {
        let is_loop = |at: &usize| -> bool { matches!(self.nodes[*at].stmt.kind, StmtKind::Loop { .. }) };
        let Some(outermost) = self.outwards(arm.branch).filter(is_loop).last() else { return };
        let span = self.nodes[outermost].span.clone();
        let runs_apart =
            |at: usize| -> bool { self.awaiting.contains(&at) || self.nodes[at].stmt.is_partition() };
        if self.signals_for(arm).any(|signal| span.contains(&signal) && self.outwards(signal).any(runs_apart))
        {
            self.awaiting.insert(arm.branch);
            self.awaited.push(span);
        }
    }
}

/// If `stmt` spins for a lock, the threads that take the lock and the buffer that holds it.
fn acquired_lock(stmt: &Stmt) -> Option<(Threads, Id<Buffer>)> {
    let mut atomics = flatten(std::slice::from_ref(stmt)).into_iter().flat_map(polling_atomics);
    let attempt =
        atomics.find(|atomic| matches!(atomic.atomic(), Some((AtomicOp::Cas | AtomicOp::Exch, _))))?;
    Some((attempt.exec.executing, attempt.written_buffer()?))
}

/// Wraps everything from a lock's acquisition to its release in one statement, so that barriers go around it.
fn wrap_critical_sections(body: &mut Vec<Stmt>) {
    let mut at = 0;
    while at < body.len() {
        for inner in body[at].bodies_mut() {
            wrap_critical_sections(inner);
        }
        let releases = |stmt: &Stmt, (takers, lock): (Threads, Id<Buffer>)| -> bool {
            let mut inner = flatten(std::slice::from_ref(stmt)).into_iter();
            inner.any(|part| part.written_buffer() == Some(lock) && part.exec.executing == takers)
        };
        let is_wrapped = flatten(&body[at..=at]).iter().any(|part| part.exec.obstacle.is_some());
        if let Some(lock) = acquired_lock(&body[at]).filter(|(takers, _)| takers.count() > 1 && !is_wrapped)
            && let Some(length) = body[at + 1..].iter().position(|stmt| releases(stmt, lock))
        {
            let then: Vec<Stmt> = body.drain(at..=at + 1 + length).collect();
            let mut section = then[0].sibling(StmtKind::Block(Vec::new()));
            section.kind =
                StmtKind::If { test: true.into(), kind: Branch::Predicated, then, otherwise: Vec::new() };
            let has_one_taker = |level: &Level| -> bool { lock.0.leaders(*level) == lock.0 };
            section.exec.parting = Level::ALL.into_iter().rfind(has_one_taker).unwrap_or(Level::Thread);
            section.exec.obstacle = Some(Obstacle::Lock);
            body.insert(at, section);
        }
        at += 1;
    }
}

/// Records the widest barrier that can stand before each statement. The statements around `body` allow `limit`.
fn limit_barriers(
    body: &mut [Stmt],
    [limit, limit_without_vote]: [Level; 2],
    obstacle: Option<Obstacle>,
    tables: &Tables,
) {
    for stmt in body {
        let diverges = stmt.exec.parting < Level::Block;
        let is_loop = matches!(stmt.kind, StmtKind::Loop { .. });
        let added = match stmt.kind {
            _ if !diverges => None,
            StmtKind::Loop { .. } => waits_for_signals(stmt, tables).then_some(Obstacle::Loop),
            _ if stmt.exec.awaits_others => Some(Obstacle::Wait),
            _ => stmt.exec.obstacle,
        };
        if obstacle == Some(Obstacle::Lock) {
            stmt.exec.uniform = stmt.exec.uniform.min(limit);
        }
        stmt.exec.attainable = limit.max(stmt.exec.uniform);
        stmt.exec.attainable_without_vote = limit_without_vote.max(stmt.exec.uniform);
        stmt.exec.obstacle = obstacle;
        let narrowed = |limit: Level, is_narrowed: bool| -> Level {
            if is_narrowed { limit.min(stmt.exec.parting) } else { limit }
        };
        let limits =
            [narrowed(limit, added.is_some()), narrowed(limit_without_vote, added.is_some() || is_loop)];
        for inner in stmt.bodies_mut() {
            limit_barriers(inner, limits, added.max(obstacle), tables);
        }
    }
}

/// Whether threads may wait inside `stmt` for a signal, which those that have left it could be the ones to give.
fn waits_for_signals(stmt: &Stmt, tables: &Tables) -> bool {
    flatten(std::slice::from_ref(stmt)).into_iter().any(|inner| waits_for_signal(inner, tables))
}
