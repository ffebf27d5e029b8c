//! Finds where a program orders its threads itself, so that no inserted barrier makes them wait for ever.
//!
//! ```text
//! if (t == 0) { while (__atomic_add(flag.at(0), 0) == 0) {}  y.at(0) = d.at(0); }   // awaits others
//! if (t == 32) { d.at(0) = 1;  __atomic_exch(flag.at(0), 1); }                       // is awaited
//! ```
//!
//! Thread 0 cannot come to a barrier between these two until thread 32 has passed it. The same goes for events
//! and named barriers, and for the threads that wait for a lock while one holds it. The pass then works out,
//! for each statement, the widest barrier that can stand before it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::analysis::polling::polling_atomics;
use crate::base::diagnostic::Result;
use crate::ir::{
    AtomicOp, Branch, Buffer, Id, Launch, Level, MBarrier, Obstacle, Space, Stmt, StmtKind, Tables, Threads,
    flatten, walk_mut,
};
use crate::transform::Context;

/// What threads signal each other through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Event(Id<MBarrier>),
    NamedBarrier,
    Flag(Id<Buffer>),
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    mark_handshakes(&mut launch.body, context.tables);
    wrap_critical_sections(&mut launch.body);
    limit_barriers(&mut launch.body, Level::Block, None);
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

fn number<'a>(body: &'a [Stmt], parent: Option<usize>, nodes: &mut Vec<Node<'a>>) {
    let start = nodes.len();
    let mut own = Vec::new();
    for stmt in body {
        let at = nodes.len();
        own.push(at);
        nodes.push(Node { stmt, span: at..at, body: start..start, parent });
        stmt.bodies().into_iter().for_each(|inner| number(inner, Some(at), nodes));
        nodes[at].span.end = nodes.len();
    }
    let end = nodes.len();
    own.into_iter().for_each(|at| nodes[at].body.end = end);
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
    awaiting: BTreeSet<usize>,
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
            StmtKind::Trigger(mbarrier) => Some(Channel::Event(mbarrier.id)),
            StmtKind::NamedBarrier { .. } => Some(Channel::NamedBarrier),
            _ if node.stmt.only_reads_atomically() => None,
            _ => node.stmt.written_buffer().map(Channel::Flag),
        };
        if let Some(channel) = channel {
            all.signals.entry(channel).or_default().push(at);
        }
    }
    let arms = all.waiting_arms(tables);
    arms.iter().for_each(|arm| all.pair_with_later_signal(arm));
    arms.iter().for_each(|arm| all.pair_with_next_iteration(arm));

    let mut is_awaited = vec![false; all.nodes.len()];
    all.awaited.iter().for_each(|range| is_awaited[range.clone()].fill(true));
    let awaiting = all.awaiting;
    let mut at = 0;
    walk_mut(body, &mut |stmt| {
        stmt.exec.awaits_others = awaiting.contains(&at);
        stmt.exec.is_awaited = is_awaited[at];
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
                vec![Channel::Event(mbarrier.id)]
            }
            StmtKind::NamedBarrier { waits: true, .. } => vec![Channel::NamedBarrier],
            _ => {
                let flags = polling_atomics(stmt).into_iter().filter_map(Stmt::write);
                // In global memory, any other element may be another block's flag.
                let is_set_here = |flag: &&crate::ir::View| -> bool {
                    let mut signals = self.signals.get(&Channel::Flag(flag.buffer)).into_iter().flatten();
                    tables.buffers[flag.buffer].space == Space::Shared
                        || signals.any(|signal| {
                            !self.nodes[at].span.contains(signal)
                                && self.nodes[*signal]
                                    .stmt
                                    .write()
                                    .is_some_and(|own| own.syms().eq(flag.syms()))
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

    /// The signals from outside `arm` by threads that also come to its branch, the last first.
    fn signals_for(&self, arm: &WaitingArm) -> impl Iterator<Item = usize> {
        let threads = self.nodes[arm.branch].stmt.exec.active;
        let inside = arm.arm[0]..arm.arm[1];
        let all = self.signals.get(&arm.channel).into_iter().flatten().rev().copied();
        all.filter(move |at| !inside.contains(at) && self.nodes[*at].stmt.exec.active.meets(threads))
    }

    fn pair_with_later_signal(&mut self, arm: &WaitingArm) {
        let Some(signal) = self.signals_for(arm).next().filter(|signal| *signal > arm.arm[0]) else { return };
        let around_signal =
            self.outwards(signal).take_while(|at| !self.nodes[*at].span.contains(&arm.branch));
        let end = self.nodes[around_signal.last().unwrap_or(signal)].span.end;
        self.awaiting.insert(arm.branch);
        self.awaited.push(arm.branch..end.max(self.nodes[arm.branch].span.end));
    }

    /// In a loop, the partner of a branch that awaits others runs apart from them too.
    fn pair_with_next_iteration(&mut self, arm: &WaitingArm) {
        let is_loop = |at: &usize| -> bool { matches!(self.nodes[*at].stmt.kind, StmtKind::Loop { .. }) };
        let Some(outermost) = self.outwards(arm.branch).filter(is_loop).last() else { return };
        let span = self.nodes[outermost].span.clone();
        let runs_apart = |at: usize| -> bool {
            self.awaiting.contains(&at)
                || matches!(self.nodes[at].stmt.kind, StmtKind::If { kind: Branch::InThreadsAsync, .. })
        };
        if self.signals_for(arm).any(|signal| span.contains(&signal) && self.outwards(signal).any(runs_apart))
        {
            self.awaiting.insert(arm.branch);
            self.awaited.push(span);
        }
    }
}

/// The threads that take the lock which `stmt` spins for, and its buffer.
fn acquired_lock(stmt: &Stmt) -> Option<(Threads, Id<Buffer>)> {
    let mut atomics = flatten(std::slice::from_ref(stmt)).into_iter().flat_map(polling_atomics);
    let attempt = atomics.find(|own| matches!(own.atomic(), Some((AtomicOp::Cas | AtomicOp::Exch, _))))?;
    Some((attempt.exec.executing, attempt.written_buffer()?))
}

/// Makes one statement of all from a lock's acquisition to its release, so that barriers go around it.
fn wrap_critical_sections(body: &mut Vec<Stmt>) {
    let mut at = 0;
    while at < body.len() {
        body[at].bodies_mut().into_iter().for_each(wrap_critical_sections);
        let releases = |stmt: &Stmt, (takers, lock): (Threads, Id<Buffer>)| -> bool {
            let mut inner = flatten(std::slice::from_ref(stmt)).into_iter();
            inner.any(|own| own.written_buffer() == Some(lock) && own.exec.executing == takers)
        };
        let is_wrapped = flatten(&body[at..=at]).iter().any(|own| own.exec.obstacle.is_some());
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

fn limit_barriers(body: &mut [Stmt], limit: Level, obstacle: Option<Obstacle>) {
    for stmt in body {
        let own = match stmt.kind {
            StmtKind::Loop { .. } => Some(Obstacle::Loop),
            _ if stmt.exec.awaits_others => Some(Obstacle::Wait),
            _ => stmt.exec.obstacle,
        };
        let own = own.filter(|_| stmt.exec.parting < Level::Block);
        if obstacle == Some(Obstacle::Lock) {
            stmt.exec.uniform = stmt.exec.uniform.min(limit);
        }
        stmt.exec.attainable = limit.max(stmt.exec.uniform);
        stmt.exec.obstacle = obstacle;
        let inner_limit = if own.is_some() { limit.min(stmt.exec.parting) } else { limit };
        stmt.bodies_mut().into_iter().for_each(|inner| limit_barriers(inner, inner_limit, own.max(obstacle)));
    }
}
