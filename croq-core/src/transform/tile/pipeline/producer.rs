//! Gives the staging copies of a launch to one more warpgroup, which makes them with TMA.
//!
//! The producer runs a *slice* of the kernel: the copies, with the loops, branches and scalars that they depend on. So it
//! fills the stages in just the order in which the others use them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Stages, read_slot, staging_copy};
use crate::analysis::descriptors::{TmaViews, check_tensor_side};
use crate::base::diagnostic::Diagnostic;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    AsyncCopy, BinaryOp, Branch, Buffer, Expr, ExprKind, Id, Jump, Launch, MAX_THREADS, MBarrier,
    MBarrierRef, Scalar, Space, Stmt, StmtKind, Substitution, Tables, TmaRequest, Variable, View, flatten,
};
use crate::target::Feature;
use crate::target::tma::CHUNK_BYTES;
use crate::transform::Context;

const WARPGROUP: u32 = 128;

/// The variables that the producer has to work out.
pub(super) struct Slice(BTreeSet<Variable>);

/// Why there is no producer. It is `None` where nobody would expect one.
type Reason = Option<Diagnostic>;

fn because(stmt: &Stmt, reason: &str) -> Reason {
    Some(Diagnostic::new(
        stmt.span,
        format!("the operands are copied with `cp.async` instead of TMA, because {reason}"),
    ))
}

/// Checks that a producer can make all the staging copies of `launch`.
pub(super) fn check(launch: &Launch, context: &Context<'_>) -> Result<Slice, Reason> {
    let tables = &*context.tables;
    let stmts = flatten(&launch.body);
    let is_wgmma = |stmt: &&Stmt| -> bool {
        matches!(&stmt.kind, StmtKind::Mma(mma) if tables.accumulators[mma.accumulator].tile.is_some_and(|tile| tile.warps == 4))
    };
    let may_use_tma = context.options.target.has(Feature::Tma) && !context.options.avoids_tma;
    let Some(multiply) = stmts.iter().copied().find(is_wgmma).filter(|_| may_use_tma) else {
        return Err(None);
    };
    let limits = launch.limits;
    let has_limits = limits.most_threads.or(limits.registers).or(limits.blocks_per_multiprocessor).is_some();
    if has_limits
        || launch.cluster.is_some()
        || launch.is_cooperative
        || launch.threads + WARPGROUP > MAX_THREADS
    {
        return Err(because(multiply, "this launch has no room for the threads of a producer"));
    }
    for stmt in &stmts {
        let names_threads = match &stmt.kind {
            StmtKind::Parallel { vars, .. } => !vars.is_empty(),
            StmtKind::Raw(_)
            | StmtKind::NamedBarrier { .. }
            | StmtKind::SetRegisterCount(..)
            | StmtKind::Collective { .. } => true,
            _ => stmt.mbarrier().is_some(),
        };
        if names_threads {
            return Err(because(stmt, "this says itself what the threads of the block do"));
        }
        if staging_copy(stmt, tables)
            .is_some_and(|[source, destination]| !suits_tma(source, destination, tables))
        {
            return Err(because(stmt, "TMA cannot reach or clip this tile"));
        }
    }
    check_releases(&launch.body, tables)?;
    slice(&launch.body, tables)
}

/// Whether TMA can make the copy, provided that the strides which only a call knows suit it.
fn suits_tma(global: &View, shared: &View, tables: &Tables) -> bool {
    let ranges = &tables.ranges;
    let buffer = &tables.buffers[global.buffer];
    let chunk = CHUNK_BYTES / buffer.element.bytes();
    let (last, rows) = global.axes.split_last().expect("a view has an axis");
    let may_be_aligned = |stride: &Sym| -> bool {
        ranges.expand(stride).constant().is_none_or(|stride| stride % i128::from(chunk) == 0)
    };
    buffer.is_tensor()
        && !global.has_own_strides
        && check_tensor_side(TmaViews { global, shared }, ranges).is_ok()
        && ranges.proves_multiple(&last.start, chunk)
        && ranges.proves_multiple(&shared.axes[1].extent, chunk)
        && rows.iter().chain(&global.squeezed).all(|axis| may_be_aligned(&axis.stride))
}

/// The position of the last statement of `body` that reads one of `buffers`.
fn last_reader(body: &[Stmt], buffers: &[Id<Buffer>]) -> Option<usize> {
    let reads = |inner: &&Stmt| -> bool { inner.reads().iter().any(|view| buffers.contains(&view.buffer)) };
    body.iter().rposition(|stmt| flatten(std::slice::from_ref(stmt)).iter().any(reads))
}

/// Checks that no jump can skip the release of a stage.
fn check_releases(body: &[Stmt], tables: &Tables) -> Result<(), Reason> {
    for (position, stmt) in body.iter().enumerate() {
        stmt.bodies().into_iter().try_for_each(|inner| check_releases(inner, tables))?;
        let Some([_, destination]) = staging_copy(stmt, tables) else { continue };
        let rest = &body[position..];
        let held = &rest[..=last_reader(rest, &[destination.buffer]).unwrap_or(0)];
        if let Some(jump) = find_jump(held, false) {
            return Err(because(jump, "this may leave while a stage is in use"));
        }
    }
    Ok(())
}

/// A jump that leaves `body`. Inside a loop of its own, only an exit does.
fn find_jump(body: &[Stmt], is_in_loop: bool) -> Option<&Stmt> {
    body.iter().find_map(|stmt| match stmt.kind {
        StmtKind::Jump(jump) => (jump == Jump::Exit || !is_in_loop).then_some(stmt),
        _ => stmt
            .bodies()
            .into_iter()
            .find_map(|inner| find_jump(inner, is_in_loop || matches!(stmt.kind, StmtKind::Loop { .. }))),
    })
}

impl Slice {
    /// Whether the producer runs `stmt` for its own sake, or for that of a statement inside it.
    fn needs(&self, stmt: &Stmt, tables: &Tables) -> bool {
        flatten(std::slice::from_ref(stmt)).into_iter().any(|part| {
            let sets = part
                .definitions()
                .into_iter()
                .chain(part.target())
                .any(|variable| self.0.contains(&variable));
            sets || staging_copy(part, tables).is_some() || matches!(part.kind, StmtKind::Jump(Jump::Exit))
        })
    }

    /// The same for a statement in a body that the producer runs, where it must also make each jump.
    fn keeps(&self, stmt: &Stmt, tables: &Tables) -> bool {
        self.needs(stmt, tables) || find_jump(std::slice::from_ref(stmt), false).is_some()
    }

    /// Adds what the kept statements of `body` depend on.
    fn grow(&mut self, body: &[Stmt], tables: &Tables) -> Result<(), Reason> {
        for stmt in body.iter().rev() {
            if !self.keeps(stmt, tables) {
                continue;
            }
            let is_copy = staging_copy(stmt, tables).is_some();
            let is_steady = |view: &View| -> bool {
                let buffer = &tables.buffers[view.buffer];
                buffer.space == Space::Global && !buffer.is_written
            };
            let is_repeatable = stmt.is_scalar() && stmt.write().is_none() && stmt.accumulators().is_empty();
            if !(is_copy || is_repeatable) || !stmt.reads().into_iter().all(is_steady) {
                return Err(because(
                    stmt,
                    "which tiles are copied depends on this, which only the multiplying threads know",
                ));
            }
            self.0.extend(
                stmt.inputs(tables).into_iter().filter(|input| !matches!(input, Variable::Buffer(_))),
            );
            stmt.bodies().into_iter().try_for_each(|inner| self.grow(inner, tables))?;
        }
        Ok(())
    }
}

fn slice(body: &[Stmt], tables: &Tables) -> Result<Slice, Reason> {
    let mut slice = Slice(BTreeSet::new());
    loop {
        let known = slice.0.len();
        slice.grow(body, tables)?;
        if slice.0.len() == known {
            return Ok(slice);
        }
    }
}

/// Splits a kernel into the code of its producer and that of the others.
struct Splitter<'a> {
    tables: &'a mut Tables,
    slice: &'a Slice,
    stages: &'a Stages,
    /// The producer's own variable for each of the kernel's.
    indices: BTreeMap<Var, Var>,
    scalars: BTreeMap<Id<Scalar>, Id<Scalar>>,
}

pub(super) fn add(launch: &mut Launch, slice: &Slice, stages: &Stages, tables: &mut Tables) {
    let is_common = |stmt: &&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::Let(..))
            && stmt.reads().iter().all(|view| !tables.buffers[view.buffer].is_written)
            && stmt.accumulators().is_empty()
    };
    let mut consumer = launch.body.split_off(launch.body.iter().take_while(is_common).count());
    let mut splitter = Splitter { tables, slice, stages, indices: BTreeMap::new(), scalars: BTreeMap::new() };
    let producer = splitter.split(&mut consumer, None);
    let consumers = launch.threads / WARPGROUP;
    let role = tables.ranges.counter(
        "role",
        Origin::Thread { stride: WARPGROUP, count: consumers + 1 },
        &(consumers + 1).into(),
    );
    let partition = |op: BinaryOp, then: Vec<Stmt>| -> Stmt {
        let test = Expr::test(Sym::from(role), op, Sym::from(consumers));
        Stmt::new(
            StmtKind::If { test, kind: Branch::InThreadsAsync, then, otherwise: Vec::new() },
            launch.span,
        )
    };
    launch.body.extend([partition(BinaryOp::Equal, producer), partition(BinaryOp::Less, consumer)]);
    launch.thread_indices.push(role);
    launch.threads += WARPGROUP;
}

impl Splitter<'_> {
    /// Replaces the staging copies of `body` by waits and releases, and returns the producer's part of it. `a_loop` is
    /// the index of the innermost loop around it.
    fn split(&mut self, body: &mut Vec<Stmt>, a_loop: Option<Var>) -> Vec<Stmt> {
        let mut producer = Vec::new();
        let mut position = 0;
        while position < body.len() {
            let copies =
                body[position..].iter().take_while(|stmt| staging_copy(stmt, self.tables).is_some()).count();
            if copies > 0 {
                producer.extend(self.hand_over(body, position..position + copies, a_loop));
            } else if self.slice.keeps(&body[position], self.tables) {
                producer.push(self.repeat(&mut body[position], a_loop));
            }
            position += 1;
        }
        producer
    }

    /// The producer's copy of a scalar statement, with variables of its own.
    fn repeat(&mut self, stmt: &mut Stmt, a_loop: Option<Var>) -> Stmt {
        let mut bodies: Vec<Vec<Stmt>> = stmt.bodies_mut().into_iter().map(std::mem::take).collect();
        let mut copy = stmt.clone();
        self.with_substitution(|substitution| substitution.stmt(&mut copy));
        match &mut copy.kind {
            StmtKind::Let(var, _) | StmtKind::Loop { var, .. } => *var = self.own_index(*var),
            StmtKind::Declare(id, _) => {
                let own = self.tables.scalars.alloc(self.tables.scalars[*id].clone());
                self.scalars.insert(*id, own);
                *id = own;
            }
            StmtKind::Assign(id, _) => *id = self.scalars[id],
            _ => {}
        }
        let inner_loop = if let StmtKind::Loop { var, .. } = stmt.kind { Some(var) } else { a_loop };
        for (body, own) in bodies.iter_mut().zip(copy.bodies_mut()) {
            *own = self.split(body, inner_loop);
        }
        for (place, body) in stmt.bodies_mut().into_iter().zip(bodies) {
            *place = body;
        }
        copy
    }

    fn own_index(&mut self, var: Var) -> Var {
        let ranges = &self.tables.ranges;
        let name = ranges.name(var).to_string();
        let [least, greatest] = self.with_substitution(|substitution| {
            ranges.bounds(var).each_ref().map(|bound| substitution.sym(bound))
        });
        let own = match ranges.origin(var).clone() {
            Origin::Named(_) => self.tables.ranges.define(&name, &least),
            origin => self.tables.ranges.declare(&name, origin, &least, &greatest),
        };
        self.indices.insert(var, own);
        own
    }

    /// Calls `work` with the substitution that gives the producer's variables.
    fn with_substitution<T>(&self, work: impl FnOnce(&Substitution<'_>) -> T) -> T {
        let index = |var: Var| -> Option<Sym> { self.indices.get(&var).map(|own| Sym::from(*own)) };
        let part = |part: &Expr| -> Option<Expr> {
            let ExprKind::Scalar(id) = part.kind else { return None };
            Some(Expr { kind: ExprKind::Scalar(*self.scalars.get(&id)?), ty: part.ty })
        };
        work(&Substitution { index: &index, part: &part })
    }

    /// Gives the neighbouring copies at `range` of `body` one ring, and returns the statements that fill a stage of it.
    fn hand_over(
        &mut self,
        body: &mut Vec<Stmt>,
        range: std::ops::Range<usize>,
        a_loop: Option<Var>,
    ) -> Vec<Stmt> {
        let span = body[range.start].span;
        let copies: Vec<[View; 2]> = body[range.clone()]
            .iter()
            .filter_map(|stmt| staging_copy(stmt, self.tables))
            .map(|views| views.map(View::clone))
            .collect();
        let buffers: Vec<Id<Buffer>> = copies.iter().map(|[_, destination]| destination.buffer).collect();
        let slots = a_loop.map_or(1, |var| self.stages[&var]);
        let slot = a_loop.map(|var| self.tables.ranges.rem(&var.into(), &slots.into())).unwrap_or_default();
        let name = self.tables.buffers[buffers[0]].name.clone();
        let mut ring = |state: &str, is_ready: bool| -> Id<MBarrier> {
            self.tables
                .mbarriers
                .alloc(MBarrier { is_ready, ..MBarrier::new(&format!("{name}_{state}"), slots, span) })
        };
        let full = ring("full", false);
        // Outside any loop, a stage is filled only once.
        let empty = a_loop.map(|_| ring("empty", true));

        body.splice(
            range.clone(),
            [Stmt::new(StmtKind::Wait(MBarrierRef::new(full, slot.clone()), None), span)],
        );
        let users = &mut body[range.start..];
        for &buffer in &buffers {
            self.tables.buffers[buffer].slots = slots;
            read_slot(users, buffer, &slot);
        }
        if let Some(empty) = empty {
            let after = range.start + last_reader(users, &buffers).unwrap_or(0) + 1;
            body.insert(after, Stmt::new(StmtKind::Trigger(MBarrierRef::new(empty, slot.clone())), span));
        }

        self.with_substitution(|substitution| {
            let at = |ring: Id<MBarrier>| -> MBarrierRef { MBarrierRef::new(ring, substitution.sym(&slot)) };
            let mut kinds: Vec<StmtKind> =
                empty.map(|empty| StmtKind::Wait(at(empty), None)).into_iter().collect();
            for [source, destination] in copies {
                let copy = AsyncCopy {
                    source: substitution.view(&source),
                    destination: View { slot: substitution.sym(&slot), ..destination },
                    padding: None,
                    mbarrier: Some(at(full)),
                    tma: Some(TmaRequest { eviction: None, multicast: None }),
                };
                kinds.push(StmtKind::AsyncCopy(copy.into()));
            }
            kinds.push(StmtKind::Trigger(at(full)));
            kinds.into_iter().map(|kind| Stmt::new(kind, span)).collect()
        })
    }
}
