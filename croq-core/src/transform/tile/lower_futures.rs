//! Replaces the operations on dynamic futures with scalars, branches and mbarrier waits.
//!
//! A group of futures has one mbarrier with a slot for each member. A future is then its slot, whether it is in flight,
//! and the coordinates in which its destination may differ from the others'. Swapping exchanges those scalars.
//!
//! ```text
//! declare f, g        f_slot = 0; f_in_flight = false; g_slot = 1; g_in_flight = false
//! issue f             f_in_flight = true
//! rotate f, g         first = f_slot; f_slot = g_slot; g_slot = first; and so for `in_flight`
//! wait g              if g_in_flight { wait done[g_slot]; g_in_flight = false }
//! ```

use std::collections::BTreeMap;

use crate::base::diagnostic::Result;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{
    Branch, Expr, ExprKind, FutureGroup, FutureOp, GroupDestination, Id, Launch, MBarrierRef, Scalar, Stmt,
    StmtKind, Tables, View, rewrite,
};
use crate::transform::Context;

/// The scalars that hold the state of one future.
#[derive(Clone)]
struct State {
    slot: Id<Scalar>,
    is_in_flight: Id<Scalar>,
    coordinates: BTreeMap<usize, Id<Scalar>>,
}

impl State {
    fn scalars(&self) -> Vec<Id<Scalar>> {
        [self.slot, self.is_in_flight].into_iter().chain(self.coordinates.values().copied()).collect()
    }
}

struct Lowering<'a> {
    tables: &'a mut Tables,
    /// The state of each member of the groups that have been declared.
    states: BTreeMap<Id<FutureGroup>, Vec<State>>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let mut lowering = Lowering { tables: context.tables, states: BTreeMap::new() };
    rewrite(&mut launch.body, &mut |stmt: Stmt| -> Vec<Stmt> {
        let StmtKind::Future(group, op) = &stmt.kind else { return vec![stmt] };
        lowering.lower(*group, op, stmt.span).into_iter().map(|kind| Stmt::new(kind, stmt.span)).collect()
    });
    Ok(())
}

impl Lowering<'_> {
    fn lower(&mut self, group: Id<FutureGroup>, op: &FutureOp, span: Span) -> Vec<StmtKind> {
        let state = |member: &usize| -> &State { &self.states[&group][*member] };
        match op {
            FutureOp::Declare => self.declare(group),
            FutureOp::Issue { member } => vec![StmtKind::Assign(state(member).is_in_flight, true.into())],
            FutureOp::Wait { member } => vec![self.wait(group, &state(member).clone(), span)],
            FutureOp::Rotate(members) => {
                let scalars: Vec<Vec<Id<Scalar>>> =
                    members.iter().map(|member| state(member).scalars()).collect();
                self.rotate(&scalars)
            }
            FutureOp::GetSlot { member, var } => vec![StmtKind::Let(*var, self.read(state(member).slot))],
            FutureOp::GetCoordinate { member, coordinate, var } => {
                vec![StmtKind::Let(*var, self.read(state(member).coordinates[coordinate]))]
            }
            FutureOp::SetCoordinate { member, coordinate, value } => {
                vec![StmtKind::Assign(
                    state(member).coordinates[coordinate],
                    Expr::from(value.clone()).to(Type::S64),
                )]
            }
        }
    }

    fn read(&self, id: Id<Scalar>) -> Expr {
        Expr { kind: ExprKind::Scalar(id), ty: self.tables.scalars[id].ty }
    }

    fn declare(&mut self, group: Id<FutureGroup>) -> Vec<StmtKind> {
        let FutureGroup { members, destination, .. } = &self.tables.future_groups[group];
        let mut declarations = Vec::new();
        let mut states = Vec::new();
        for (name, first_slot) in members.iter().zip(0_u32..) {
            let mut declare = |field: &str, value: Expr| -> Id<Scalar> {
                let scalar = Scalar { name: format!("{name}_{field}"), ty: value.ty, is_mutable: true };
                let id = self.tables.scalars.alloc(scalar);
                declarations.push(StmtKind::Declare(id, value));
                id
            };
            let slot = declare("slot", Sym::from(first_slot).into());
            let is_in_flight = declare("in_flight", false.into());
            let mut coordinates = BTreeMap::new();
            if let Some(GroupDestination::Named { moving, .. }) = destination {
                for &coordinate in moving {
                    coordinates.insert(coordinate, declare("at", Expr::int(0, Type::S64)));
                }
            }
            states.push(State { slot, is_in_flight, coordinates });
        }
        self.states.insert(group, states);
        declarations
    }

    fn wait(&mut self, group: Id<FutureGroup>, state: &State, span: Span) -> StmtKind {
        let FutureGroup { members, mbarrier, destination } = self.tables.future_groups[group].clone();
        let mut then = Vec::new();
        if let (Some(mbarrier), Some(destination)) = (mbarrier, destination) {
            let mut slot = Sym::default();
            if members.len() > 1 {
                let var = self.tables.ranges.counter("slot", Origin::Opaque, &(members.len() as u32).into());
                then.push(StmtKind::Let(var, self.read(state.slot)));
                slot = var.into();
            }
            let written = self.written_view(destination, &slot);
            then.push(StmtKind::Wait(MBarrierRef::new(mbarrier, slot), Some(written)));
        }
        then.push(StmtKind::Assign(state.is_in_flight, false.into()));
        let then = then.into_iter().map(|kind| Stmt::new(kind, span)).collect();
        StmtKind::If { test: self.read(state.is_in_flight), kind: Branch::If, then, otherwise: Vec::new() }
    }

    /// A view that covers whatever the copy that signals `slot` has written.
    fn written_view(&mut self, destination: GroupDestination, slot: &Sym) -> View {
        match destination {
            GroupDestination::Allocated(first) => View { slot: &first.slot + slot, ..first },
            GroupDestination::Named { first, moving } if moving.is_empty() => first,
            GroupDestination::Named { first, .. } => {
                let buffer = &self.tables.buffers[first.buffer];
                let any_slot = self.tables.ranges.counter("slot", Origin::Opaque, &buffer.slots.into());
                View { slot: any_slot.into(), ..View::of_buffer(first.buffer, buffer, first.span) }
            }
        }
    }

    /// `scalars` has the state of each member that takes part.
    fn rotate(&mut self, scalars: &[Vec<Id<Scalar>>]) -> Vec<StmtKind> {
        let mut stmts = Vec::new();
        for field in 0..scalars[0].len() {
            let old_first = self.read(scalars[0][field]);
            let saved = Scalar { name: "first".to_string(), ty: old_first.ty, is_mutable: false };
            let saved = self.tables.scalars.alloc(saved);
            stmts.push(StmtKind::Declare(saved, old_first));
            for (position, member) in scalars.iter().enumerate() {
                let next = scalars.get(position + 1).map_or(saved, |next| next[field]);
                stmts.push(StmtKind::Assign(member[field], self.read(next)));
            }
        }
        stmts
    }
}
