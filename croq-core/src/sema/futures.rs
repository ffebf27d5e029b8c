//! Futures that roam: those that are swapped, bound again, or not sure to be awaited where they start.
//!
//! Futures that are swapped with each other form a family, which has one buffer and one event with
//! a slot for each. A future is then two run-time values, its slot and whether it is in flight, and
//! swapping exchanges those. Where the program names their destinations, the coordinates in which
//! those differ are run-time values too.

use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::inference::{Destinations, Site};
use super::lookahead::RemainingStmts;
use super::pending_copies::Future;
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::base::types::Type;
use crate::ir::{Branch, Buffer, Expr, Id, MBarrier, MBarrierRef, Scalar, Space, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind, Name, StmtKind as Form};

pub(super) struct RotationGroup {
    site: Site,
    members: Vec<(String, State)>,
    /// The destination in slot 0, once a copy has given it one.
    pub view: Option<View>,
    pub event: Option<Id<MBarrier>>,
    /// The depth of the scope that its first member is declared in.
    depth: usize,
    /// Variables and `local` buffers from these on are not in scope wherever the family is.
    first_var: Var,
    first_buffer: Id<Buffer>,
    /// The program has named its destination, which is then not the family's own.
    pub is_named: bool,
}

/// The run-time values of one future.
struct State {
    slot: Id<Scalar>,
    is_in_flight: Id<Scalar>,
    /// One for each coordinate of its destination that moves.
    place: BTreeMap<usize, Id<Scalar>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DynamicFuture {
    pub family: usize,
    member: usize,
}

/// Whether `stmt` may or may not wait for the future `name`, as `select` does.
fn chooses(stmt: &ast::Stmt, name: &str) -> bool {
    let mut selects = |part: &ast::Expr| -> bool {
        matches!(&part.kind, ExprKind::Call(callee, args) if callee.is_name("select") && args.iter().any(|arg| arg.is_name(name)))
    };
    matches!(&stmt.kind, Form::Copy(copy) if copy.after.iter().any(|future| future.text == name))
        || stmt.exprs().iter().any(|expr| expr.any(&mut selects))
}

/// Whether the future `name` roams in the statements that follow its definition.
pub(super) fn roams(name: &str, is_async: bool, later: RemainingStmts<'_>) -> bool {
    let completes = |stmt: &&ast::Stmt| -> bool {
        match &stmt.kind {
            Form::Wait(targets) => targets.iter().any(|target| target.is_name(name)),
            Form::Trigger { after, .. } => after.iter().any(|future| future.text == name),
            _ => false,
        }
    };
    let may_skip_its_wait =
        is_async
            && later.all().iter().take_while(|stmt| !completes(stmt)).any(|stmt| {
                stmt.any(&mut |inner| matches!(inner.kind, Form::Jump(_)) || chooses(inner, name))
            });
    may_skip_its_wait
        || later.using(name).any(|outer| {
            outer.any(&mut |stmt| match &stmt.kind {
                Form::Rotate(futures) => futures.iter().any(|future| future.text == name),
                Form::Copy(copy) => copy.future.as_ref().is_some_and(|future| future.text == name),
                Form::Wait(targets) => {
                    !std::ptr::eq(stmt, outer) && targets.iter().any(|target| target.is_name(name))
                }
                _ => false,
            })
        })
}

/// The futures that `name` is swapped with in `later`, directly or not, and itself.
fn relatives(name: &str, later: RemainingStmts<'_>) -> BTreeSet<String> {
    let (mut members, mut unexplored) = (BTreeSet::from([name.to_string()]), vec![name.to_string()]);
    while let Some(member) = unexplored.pop() {
        let mut add_partners = |stmt: &ast::Stmt| -> bool {
            if let Form::Rotate(futures) = &stmt.kind
                && futures.iter().any(|future| future.text == member)
            {
                unexplored.extend(
                    futures
                        .iter()
                        .map(|future| future.text.clone())
                        .filter(|name| members.insert(name.clone())),
                );
            }
            false
        };
        later.using(&member).for_each(|stmt| _ = stmt.any(&mut add_partners));
    }
    members
}

impl Checker<'_> {
    /// Declares `name` as a future with no copy yet.
    pub(super) fn declare_roaming(
        &mut self,
        name: &Name,
        later: RemainingStmts<'_>,
    ) -> Result<DynamicFuture> {
        let is_it = |future: &DynamicFuture| -> bool {
            self.families[future.family].members[future.member].0 == name.text
        };
        let future = match self.roaming.iter().rev().map(|(future, _)| *future).find(is_it) {
            Some(future) => {
                self.land(future, name.span);
                future
            }
            None => self.found_family(name, later),
        };
        self.bind(name, Value::DynamicFuture(future)).map(|()| future)
    }

    /// Declares the state of `name` and of all its relatives, whose own declarations may be further in.
    fn found_family(&mut self, name: &Name, later: RemainingStmts<'_>) -> DynamicFuture {
        let (site, family, depth) = (self.sites.next(name), self.families.len(), self.scopes.len());
        let moving = match self.foreseen.destinations.get(&site) {
            Some(Destinations::Moving(coordinates)) => coordinates.clone(),
            _ => BTreeSet::new(),
        };
        let mut members = Vec::new();
        for (member, own) in relatives(&name.text, later).into_iter().enumerate() {
            let mut scalar = |what: &str, value: Expr| -> Id<Scalar> {
                let id = self.tables.scalars.add(Scalar {
                    name: format!("{own}_{what}"),
                    ty: value.ty,
                    is_mutable: true,
                });
                self.emit(StmtKind::Declare(id, value), name.span);
                id
            };
            let state = State {
                slot: scalar("slot", Sym::from(member as u32).into()),
                is_in_flight: scalar("in_flight", false.into()),
                place: moving
                    .iter()
                    .map(|&at| (at, scalar("at", Expr::from(Sym::default()).to(Type::S64))))
                    .collect(),
            };
            members.push((own, state));
            self.roaming.push((DynamicFuture { family, member }, depth));
        }
        let member = members.iter().take_while(|(own, _)| *own != name.text).count();
        self.families.push(RotationGroup {
            site,
            members,
            view: None,
            event: None,
            depth,
            first_var: self.tables.ranges.next_var(),
            first_buffer: self.tables.buffers.next(),
            is_named: false,
        });
        DynamicFuture { family, member }
    }

    fn state(&self, future: DynamicFuture) -> &State {
        &self.families[future.family].members[future.member].1
    }

    pub(super) fn slots_of(&self, future: DynamicFuture) -> u32 {
        self.families[future.family].members.len() as u32
    }

    pub(super) fn is_scattered(&self, future: DynamicFuture) -> bool {
        self.foreseen.destinations.get(&self.families[future.family].site) == Some(&Destinations::Scattered)
    }

    pub(super) fn scatter(&mut self, future: DynamicFuture) {
        self.learned.destinations.insert(self.families[future.family].site.clone(), Destinations::Scattered);
    }

    pub(super) fn has_data(&self, future: DynamicFuture) -> bool {
        self.families[future.family].view.is_some()
    }

    fn slot_now(&mut self, future: DynamicFuture, span: Span) -> Sym {
        let last = self.slots_of(future) - 1;
        if last == 0 {
            Sym::default()
        } else {
            self.opaque("slot", self.read(self.state(future).slot), [0.into(), last.into()], span)
        }
    }

    fn first_destination(&self, future: DynamicFuture, span: Span) -> Result<View> {
        let name = self.quote(span);
        self.families[future.family].view.clone().ok_or_else(|| match self.is_scattered(future) {
            true => Diagnostic::new(
                span,
                format!("{name} is copied to places that are not alike, so it has no one view"),
            )
            .help("name the destination itself, or give each copy a future of its own"),
            false => Diagnostic::new(span, format!("{name} has no copy yet, so it has no data"))
                .help("start one, as in `f = dma.copy x => shared`"),
        })
    }

    pub(super) fn shape_of_future(&self, future: DynamicFuture, span: Span) -> Result<Vec<Sym>> {
        self.first_destination(future, span).map(|view| view.shape())
    }

    /// Its destination as things stand.
    pub(super) fn data_of(&mut self, future: DynamicFuture, span: Span) -> Result<View> {
        let mut view = View { span, ..self.first_destination(future, span)? };
        if !self.families[future.family].is_named {
            view.slot = &view.slot + self.slot_now(future, span);
        }
        let bounds = self.coordinate_bounds(&view);
        for (at, (coordinate, bounds)) in view.coordinates_mut().zip(bounds).enumerate() {
            if let Some(&id) = self.state(future).place.get(&at) {
                *coordinate = self.opaque("at", self.read(id), bounds, span);
            }
        }
        self.note_data(future, &view);
        Ok(view)
    }

    /// A view that starts past these has no element, just as one that starts on them.
    fn coordinate_bounds(&self, view: &View) -> Vec<[Sym; 2]> {
        let ranges = &self.tables.ranges;
        let starts = view
            .all_axes()
            .map(|axis| [ranges.min(&-&axis.extent, &0.into()), ranges.max(&axis.bounds[0][1], &0.into())]);
        [[0.into(), (self.tables.buffers[view.buffer].slots - 1).into()]].into_iter().chain(starts).collect()
    }

    /// Marks it as in flight, and returns the slot of `event` that its copy is to signal.
    pub(super) fn issue(&mut self, future: DynamicFuture, event: Id<MBarrier>, span: Span) -> MBarrierRef {
        self.emit(StmtKind::Assign(self.state(future).is_in_flight, true.into()), span);
        MBarrierRef::new(event, self.slot_now(future, span))
    }

    /// Waits for it, if it is in flight. Its family's first copy may come later in a loop than this,
    /// so the wait is left for [`Checker::resolve_waits`] to fill in.
    pub(super) fn land(&mut self, future: DynamicFuture, span: Span) {
        self.end_pending_copy(Future::DynamicFuture(future));
        if self.nest.is_none() {
            return;
        }
        let then = self.scoped(|checker| {
            let slot = checker.slot_now(future, span);
            checker.emit(StmtKind::UnresolvedWait(future.family, slot), span);
            checker.emit(StmtKind::Assign(checker.state(future).is_in_flight, false.into()), span);
            Ok(())
        });
        self.emit(
            StmtKind::If {
                test: self.read(self.state(future).is_in_flight),
                kind: Branch::If,
                then,
                otherwise: Vec::new(),
            },
            span,
        );
    }

    /// Waits for the futures of the scopes from `depth` inwards, which are being left.
    pub(super) fn drain_futures(&mut self, depth: usize, span: Span) {
        let leaving: Vec<DynamicFuture> =
            self.roaming.iter().filter(|(_, own)| *own >= depth).map(|(future, _)| *future).collect();
        if self.nest.is_some() {
            leaving.into_iter().for_each(|future| self.land(future, span));
        }
    }

    /// A placeholder from outside `parallel` starts anew in each launch.
    pub(super) fn drain_host_futures(&mut self, span: Span) {
        let depth = self.scopes.len();
        for (future, _) in self.roaming.clone().into_iter().filter(|(_, own)| *own < depth) {
            self.land(future, span);
        }
    }

    pub(super) fn resolve_waits(&mut self, body: &mut Vec<crate::ir::Stmt>) {
        crate::ir::rewrite(body, &mut |mut stmt| {
            if let StmtKind::UnresolvedWait(family, slot) = &stmt.kind {
                let RotationGroup { view: Some(view), event: Some(event), members, is_named, .. } =
                    &self.families[*family]
                else {
                    return Vec::new();
                };
                let landed = if !is_named {
                    View { slot: &view.slot + slot, ..view.clone() }
                } else if members[0].1.place.is_empty() {
                    view.clone()
                } else {
                    let buffer = &self.tables.buffers[view.buffer];
                    let any = self.tables.ranges.counter("slot", Origin::Opaque, &buffer.slots.into());
                    View::whole(view.buffer, any.into(), &buffer.shape, view.span)
                };
                stmt.kind = StmtKind::Wait(MBarrierRef::new(*event, slot.clone()), Some(landed));
            }
            vec![stmt]
        });
        for family in &mut self.families {
            (family.view, family.event, family.is_named) = (None, None, false);
        }
    }

    pub(super) fn rotate(&mut self, names: &[Name], span: Span) -> Result<()> {
        let mut futures: Vec<DynamicFuture> = Vec::new();
        for name in names {
            match self.lookup(&name.text, name.span)? {
                Value::DynamicFuture(future) if futures.contains(&future) => {
                    return Err(Diagnostic::new(name.span, format!("`{}` is named twice", name.text))
                        .help("name each future once"));
                }
                Value::DynamicFuture(future) if futures.iter().all(|other| other.family == future.family) => {
                    futures.push(future)
                }
                other => return Err(self.mismatch("a future that can be swapped", &other, name.span)),
            }
        }
        self.rotate_pending_copies(&futures);
        let values = |future: &DynamicFuture| -> Vec<Id<Scalar>> {
            let State { slot, is_in_flight, place } = self.state(*future);
            [*slot, *is_in_flight].into_iter().chain(place.values().copied()).collect()
        };
        let values: Vec<Vec<Id<Scalar>>> = futures.iter().map(values).collect();
        for at in 0..values[0].len() {
            let state: Vec<Id<Scalar>> = values.iter().map(|own| own[at]).collect();
            let first = self.snapshot("first", self.read(state[0]), span);
            let next: Vec<Expr> = state[1..].iter().map(|id| self.read(*id)).chain([first]).collect();
            state.into_iter().zip(next).for_each(|(id, value)| self.emit(StmtKind::Assign(id, value), span));
        }
        Ok(())
    }

    /// Notes a destination that the program names, and how it differs from the family's others.
    pub(super) fn adopt_named(&mut self, future: DynamicFuture, view: &View) {
        let (space, family) = (self.tables.buffers[view.buffer].space, &mut self.families[future.family]);
        // What is proved under a condition does not hold wherever the future may be used.
        let is_local_proof =
            family.view.is_none() && self.path.is_conditional && family.depth < self.scopes.len();
        family.is_named |= family.view.is_none();
        let (first, is_beside) =
            (family.view.get_or_insert_with(|| view.clone()).clone(), family.depth == self.scopes.len());
        let (first_var, site) = (family.first_var, family.site.clone());
        let is_in_scope = |sym: &Sym| -> bool { is_beside || !sym.mentions(&mut |var| var >= first_var) };
        let shape = &self.tables.buffers[view.buffer].shape;
        let is_one_view = family.is_named
            && (!is_local_proof
                || self.tables.ranges.without_facts(|ranges| view.has_frame_within(shape, ranges)))
            && (is_beside || space != Space::Local || view.buffer < family.first_buffer)
            && view.has_frame_of(&first)
            && view.frame().all(is_in_scope)
            && (view.buffer == first.buffer
                || (space != Space::Global && self.join([first.buffer, view.buffer])));
        if !is_one_view {
            return self.scatter(future);
        }
        let pairs = view.coordinates().zip(first.coordinates()).enumerate();
        let needs_proof = |at: usize, own: &Sym| -> bool {
            if at == 0 { own.constant().is_none() } else { own.may_divide_by_zero() }
        };
        let moves = |(at, (own, first)): &(usize, (&Sym, &Sym))| -> bool {
            own != first || !is_in_scope(own) || (is_local_proof && needs_proof(*at, own))
        };
        let moving = pairs.filter(moves).map(|(at, _)| at);
        for at in moving {
            let known = self
                .learned
                .destinations
                .entry(site.clone())
                .or_insert(Destinations::Moving(BTreeSet::new()));
            if let Destinations::Moving(known) = known {
                known.insert(at);
            }
        }
        for (at, (coordinate, [least, greatest])) in
            view.coordinates().zip(self.coordinate_bounds(view)).enumerate()
        {
            if let Some(&id) = self.state(future).place.get(&at) {
                let value = self.tables.ranges.min(&self.tables.ranges.max(coordinate, &least), &greatest);
                self.emit(StmtKind::Assign(id, Expr::from(value).to(Type::S64)), view.span);
            }
        }
    }

    /// Checks that a copy to `view` may join the family of `future`, and notes its destination.
    pub(super) fn adopt(
        &mut self,
        future: DynamicFuture,
        view: &View,
        element: Type,
        shape: &[Sym],
    ) -> Result<()> {
        let known = self.families[future.family].view.get_or_insert_with(|| view.clone()).clone();
        let known_element = self.tables.buffers[known.buffer].element;
        if (known_element, &known.shape()[..]) == (element, shape) {
            return Ok(());
        }
        let [old, new] = [&known.shape()[..], shape].map(|shape| self.tables.ranges.show_shape(shape));
        Err(Diagnostic::new(
            view.span,
            format!(
                "this future, or one that it is swapped with, holds `{known_element} {old}`, but this copy gives `{element} {new}`"
            ),
        ).help("give copies of another type or shape a future of their own"))
    }
}
