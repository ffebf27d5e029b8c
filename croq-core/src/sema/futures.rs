//! Dynamic futures: those that are swapped, bound again, or not sure to be awaited where they start.
//!
//! Name resolution puts them in groups. This file checks that the copies of a group are alike, and emits
//! [`FutureOp`]s, which the pass `lower_futures` turns into scalars and waits.

use std::collections::{BTreeMap, BTreeSet};

use super::Checker;
use super::errors::{Error, Result};
use super::pending_copies::Future;
use super::value::{MAX_FIXED, Value};
use crate::base::source::Span;
use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::base::types::Type;
use crate::ir::{Buffer, FutureGroup, FutureOp, GroupDestination, Id, MBarrierRef, Space, StmtKind, View};
use crate::syntax::ast::{self, Name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DynamicFuture {
    /// Its entry in [`crate::resolve::Resolved::rotation_groups`].
    group: usize,
    member: usize,
}

/// The rotation groups that are in scope in a launch.
#[derive(Default)]
pub(super) struct Futures {
    groups: BTreeMap<usize, GroupInScope>,
}

#[derive(Clone, Copy)]
struct GroupInScope {
    id: Id<FutureGroup>,
    /// The depth of the scope that its first member is declared in.
    depth: usize,
    /// Variables and `local` buffers from these on are not in scope wherever the group is.
    first_var: Var,
    first_buffer: Id<Buffer>,
    /// The facts from this one on do not hold wherever the group is in scope.
    first_fact: usize,
    /// Its destinations differ so much that no one view can stand for them all.
    is_scattered: bool,
    /// Where a statement has first asked for its data or its shape.
    first_use: Option<Span>,
}

impl Futures {
    pub fn leave_scope(&mut self, depth: usize) {
        self.groups.retain(|_, group| group.depth < depth);
    }
}

impl Checker<'_> {
    /// Checks `name = dma.any`. If that is a future already, the copy that it stands for is waited for.
    pub(super) fn placeholder(&mut self, name: &Name) -> Result<()> {
        match self.bindings.find(name) {
            Some(&Value::DynamicFuture(future)) => self.wait_for_dynamic(future, name.span),
            Some(_) => return Err(Error::Reported),
            None => _ = self.declare_dynamic_future(name)?,
        }
        Ok(())
    }

    /// Declares `name`, which is in a rotation group, as a future with no copy yet.
    pub(super) fn declare_dynamic_future(&mut self, name: &Name) -> Result<DynamicFuture> {
        let group = self.definition(name).uses.rotation_group.expect("the future is dynamic");
        let future = DynamicFuture { group, member: self.definition(name).uses.member };
        if self.is_on_host() {
            self.host.placeholders.push(group);
        } else if self.group_in_scope(future).is_some() {
            self.wait_for_dynamic(future, name.span);
        } else {
            self.declare_group(group, name.span);
        }
        self.bind(name, Value::DynamicFuture(future)).map(|()| future)
    }

    /// A placeholder from outside `parallel` starts anew in each launch.
    pub(super) fn declare_host_placeholders(&mut self, span: Span) {
        for group in self.host.placeholders.iter().copied().collect::<BTreeSet<usize>>() {
            self.declare_group(group, span);
        }
    }

    /// Declares all the members of a group, although the declarations of some may be further in.
    fn declare_group(&mut self, group: usize, span: Span) {
        let members = self.resolved.rotation_groups[group].members.clone();
        let id = self.tables.future_groups.alloc(FutureGroup { members, mbarrier: None, destination: None });
        let in_scope = GroupInScope {
            id,
            depth: self.path.depth,
            first_var: self.tables.ranges.next_var(),
            first_buffer: Id::from_raw((self.tables.buffers.len() as u32).into()),
            first_fact: self.tables.ranges.mark(),
            is_scattered: false,
            first_use: None,
        };
        self.launch_mut().futures.groups.insert(group, in_scope);
        self.emit(StmtKind::Future(id, FutureOp::Declare), span);
    }

    /// The group of `future`, unless the host runs the current statement.
    fn group_in_scope(&self, future: DynamicFuture) -> Option<GroupInScope> {
        self.launch.as_ref()?.futures.groups.get(&future.group).copied()
    }

    fn group_mut(&mut self, future: DynamicFuture) -> &mut GroupInScope {
        self.launch_mut().futures.groups.get_mut(&future.group).expect("a future's group is in scope")
    }

    fn emit_op(&mut self, future: DynamicFuture, op: FutureOp, span: Span) {
        if let Some(group) = self.group_in_scope(future) {
            self.emit(StmtKind::Future(group.id, op), span);
        }
    }

    pub(super) fn slots_of(&self, future: DynamicFuture) -> u32 {
        self.resolved.rotation_groups[future.group].members.len() as u32
    }

    pub(super) fn is_scattered(&self, future: DynamicFuture) -> bool {
        self.group_in_scope(future).is_some_and(|group| group.is_scattered)
    }

    pub(super) fn group_destination(&self, future: DynamicFuture) -> Option<&GroupDestination> {
        let group = self.group_in_scope(future).filter(|group| !group.is_scattered)?;
        self.tables.future_groups[group.id].destination.as_ref()
    }

    pub(super) fn has_data(&self, future: DynamicFuture) -> bool {
        self.group_destination(future).is_some()
    }

    /// Notes a copy that is unlike the earlier ones of its group. From here on, the group's copies are complete at once.
    pub(super) fn scatter(&mut self, future: DynamicFuture) {
        let group = self.group_mut(future);
        group.is_scattered = true;
        if let Some(span) = group.first_use {
            self.report(Err(self.no_one_view(span)));
        }
    }

    fn no_one_view(&self, span: Span) -> Error {
        Error::new(
            span,
            format!("{} is copied to places that are not alike, so it has no one view", self.quote(span)),
        )
        .help("name the destination itself, or give each copy a future of its own")
    }

    /// The destination of `future`, for a statement that names it at `span`.
    pub(super) fn used_destination(&mut self, future: DynamicFuture, span: Span) -> Result<GroupDestination> {
        if self.is_scattered(future) {
            return Err(self.no_one_view(span));
        }
        let Some(destination) = self.group_destination(future).cloned() else {
            return Err(Error::new(span, format!("{} has no copy yet, so it has no data", self.quote(span)))
                .help("start one, as in `f = dma.copy x => shared`"));
        };
        self.group_mut(future).first_use.get_or_insert(span);
        Ok(destination)
    }

    fn current_slot(&mut self, future: DynamicFuture, span: Span) -> Sym {
        let slots = self.slots_of(future);
        if slots == 1 {
            return Sym::default();
        }
        let var = self.tables.ranges.counter("slot", Origin::Opaque, &slots.into());
        self.emit_op(future, FutureOp::GetSlot { member: future.member, var }, span);
        var.into()
    }

    /// The view that holds the data of `future` at the current statement.
    pub(super) fn data_of(&mut self, future: DynamicFuture, span: Span) -> Result<View> {
        let destination = self.used_destination(future, span)?;
        Ok(self.current_view(future, destination, span))
    }

    fn current_view(&mut self, future: DynamicFuture, destination: GroupDestination, span: Span) -> View {
        let mut view = View { span, ..destination.first().clone() };
        match destination {
            GroupDestination::Allocated(_) => view.slot = &view.slot + self.current_slot(future, span),
            GroupDestination::Named { moving, .. } => {
                let bounds = self.coordinate_bounds(&view);
                for (coordinate, (value, [least, greatest])) in view.coordinates_mut().zip(bounds).enumerate()
                {
                    if moving.contains(&coordinate) {
                        let var = self.tables.ranges.declare("at", Origin::Opaque, &least, &greatest);
                        self.emit_op(
                            future,
                            FutureOp::GetCoordinate { member: future.member, coordinate, var },
                            span,
                        );
                        *value = var.into();
                    }
                }
            }
        }
        self.launch_mut().pending_copies.note_data(future, &view);
        view
    }

    /// The least and the greatest value of each coordinate. A view that starts past these has no element, just as one
    /// that starts on them.
    fn coordinate_bounds(&mut self, view: &View) -> Vec<[Sym; 2]> {
        let may_grow = self.launch().joined_buffers.may_grow(view.buffer);
        let slots = if may_grow { MAX_FIXED } else { self.tables.buffers[view.buffer].slots };
        let bounds = |ranges: &Ranges| -> Vec<[Sym; 2]> {
            let mut bounds = vec![[0.into(), (slots - 1).into()]];
            for axis in view.all_axes() {
                bounds
                    .push([ranges.min(&-&axis.extent, &0.into()), ranges.max(&axis.bounds[0][1], &0.into())]);
            }
            bounds
        };
        // The state is read even where the operand of an `&&` is not evaluated, and its facts do not hold.
        match self.path.short_circuit {
            Some(_) => self.tables.ranges.without_facts(bounds),
            None => bounds(&self.tables.ranges),
        }
    }

    /// Marks `future` as in flight, and returns the mbarrier that its copy is to signal.
    pub(super) fn issue(&mut self, future: DynamicFuture, name: &Name, span: Span) -> MBarrierRef {
        let id = self.group_mut(future).id;
        let mbarrier = match self.tables.future_groups[id].mbarrier {
            Some(mbarrier) => mbarrier,
            None => self.future_event(name, self.slots_of(future)),
        };
        self.tables.future_groups[id].mbarrier = Some(mbarrier);
        self.emit_op(future, FutureOp::Issue { member: future.member }, span);
        MBarrierRef::new(mbarrier, self.current_slot(future, span))
    }

    /// Waits for `future` if it is in flight. On the host it never is.
    pub(super) fn wait_for_dynamic(&mut self, future: DynamicFuture, span: Span) {
        if let Some(launch) = &mut self.launch {
            launch.pending_copies.end(Future::Dynamic(future));
        }
        self.emit_op(future, FutureOp::Wait { member: future.member }, span);
    }

    /// Waits for the futures of the scopes from `depth` inwards, which are being left.
    pub(super) fn drain_futures(&mut self, depth: usize, span: Span) {
        let Some(launch) = &self.launch else { return };
        let leaving = launch.futures.groups.iter().filter(|(_, group)| group.depth >= depth);
        for group in leaving.map(|(group, _)| *group).collect::<Vec<usize>>() {
            for member in 0..self.resolved.rotation_groups[group].members.len() {
                self.wait_for_dynamic(DynamicFuture { group, member }, span);
            }
        }
    }

    pub(super) fn rotate(&mut self, names: &[Name], span: Span) -> Result<()> {
        let mut futures: Vec<DynamicFuture> = Vec::new();
        for name in names {
            match self.lookup(name)? {
                Value::DynamicFuture(future) if futures.contains(&future) => {
                    let message = format!("`{}` is named twice", name.text);
                    return Err(Error::new(name.span, message).help("name each future once"));
                }
                Value::DynamicFuture(future) => futures.push(future),
                other => return Err(self.mismatch("a future that can be swapped", &other, name.span)),
            }
        }
        let depth = self.path.depth;
        self.launch_mut().pending_copies.rotate(&futures, depth);
        self.emit_op(
            futures[0],
            FutureOp::Rotate(futures.iter().map(|future| future.member).collect()),
            span,
        );
        Ok(())
    }

    /// Notes that the program names `view`, by `expr`, as a destination of `future`.
    pub(super) fn note_named_destination(&mut self, future: DynamicFuture, view: &View, expr: &ast::Expr) {
        let moving = match self.group_destination(future).cloned() {
            None => self.first_named_destination(future, view),
            Some(GroupDestination::Allocated(_)) => None,
            Some(GroupDestination::Named { first, moving }) => {
                let stays = |view: &View| -> bool { differing_coordinates(view, &first).is_subset(&moving) };
                // The conditions around the copy may only have simplified a coordinate that stays.
                let is_alike = view.buffer == first.buffer
                    && view.has_frame_of(&first)
                    && (stays(view) || self.preview_destination(future, expr).is_ok_and(|view| stays(&view)));
                is_alike.then_some(moving)
            }
        };
        let Some(moving) = moving else { return self.scatter(future) };
        let bounds = self.coordinate_bounds(view);
        for (coordinate, (value, [least, greatest])) in view.coordinates().zip(bounds).enumerate() {
            if moving.contains(&coordinate) {
                let value = self.tables.ranges.min(&self.tables.ranges.max(value, &least), &greatest);
                self.emit_op(
                    future,
                    FutureOp::SetCoordinate { member: future.member, coordinate, value },
                    view.span,
                );
            }
        }
    }

    /// Makes `view` the group's destination, and returns the coordinates that move. It fails if the view means nothing
    /// in a part of the group's scope.
    fn first_named_destination(&mut self, future: DynamicFuture, view: &View) -> Option<BTreeSet<usize>> {
        let group = *self.group_mut(future);
        let is_in_group_scope = group.depth == self.path.depth;
        let is_in_scope =
            |sym: &Sym| -> bool { is_in_group_scope || !sym.mentions(&mut |var| var >= group.first_var) };
        // What is proved under a condition does not hold wherever the future may be used.
        let is_local_proof = self.path.is_conditional && !is_in_group_scope;
        let buffer = &self.tables.buffers[view.buffer];
        if !view.frame().all(is_in_scope)
            || (buffer.space == Space::Local && !is_in_group_scope && view.buffer >= group.first_buffer)
            || (is_local_proof
                && !self.tables.ranges.without_facts(|ranges| view.has_frame_within(buffer, ranges)))
        {
            return None;
        }
        let mut moving = BTreeSet::new();
        for (coordinate, value) in view.coordinates().enumerate() {
            let needs_proof =
                if coordinate == 0 { value.constant().is_none() } else { value.may_divide_by_zero() };
            if !is_in_scope(value) || (is_local_proof && needs_proof) {
                moving.insert(coordinate);
            }
        }
        let set_destination = |checker: &mut Self, moving: &BTreeSet<usize>| {
            let destination = GroupDestination::Named { first: view.clone(), moving: moving.clone() };
            checker.tables.future_groups[group.id].destination = Some(destination);
        };
        // A later destination may be written as the data of this future.
        set_destination(self, &moving);
        moving.append(&mut self.coordinates_moved_later(future, view));
        set_destination(self, &moving);
        Some(moving)
    }

    /// The coordinates in which the destinations of the group's later copies in this launch differ from `first`.
    /// In a loop, those copies come before the statements between here and there.
    fn coordinates_moved_later(&mut self, future: DynamicFuture, first: &View) -> BTreeSet<usize> {
        let destinations = &self.resolved.rotation_groups[future.group].destinations;
        let mut from_here = destinations.iter().skip_while(|(_, expr)| expr.span != first.span);
        let this_launch = from_here.next().map(|(launch, _)| *launch);
        let mut moving = BTreeSet::new();
        for (_, expr) in from_here.take_while(|(launch, _)| Some(*launch) == this_launch) {
            match self.preview_destination(future, expr) {
                Ok(later) => moving.append(&mut differing_coordinates(&later, first)),
                Err(_) => moving.extend(0..first.coordinates().count()),
            }
        }
        moving
    }

    /// The view that `expr` gives, by only those facts that hold wherever the group of `future` is in scope.
    fn preview_destination(&mut self, future: DynamicFuture, expr: &ast::Expr) -> Result<View> {
        let first_fact = self.group_mut(future).first_fact;
        let local_facts = self.tables.ranges.set_aside(first_fact);
        let view = self.preview_view(expr);
        self.tables.ranges.restore(local_facts);
        view
    }

    /// Checks that a copy of this type and shape suits the buffer of the group of `future`, whose first slot is
    /// `first`. Returns the view that the copy is to write.
    pub(super) fn allocated_destination(
        &mut self,
        future: DynamicFuture,
        first: View,
        element: Type,
        shape: &[Sym],
    ) -> Result<View> {
        let span = first.span;
        let known_element = self.tables.buffers[first.buffer].element;
        if known_element != element || first.shape() != shape {
            let [old, new] = [&first.shape()[..], shape].map(|shape| self.tables.ranges.show_shape(shape));
            let message = format!(
                "this future, or one that it is swapped with, holds `{known_element} {old}`, \
                 but this copy gives `{element} {new}`"
            );
            return Err(
                Error::new(span, message).help("give copies of another type or shape a future of their own")
            );
        }
        let id = self.group_mut(future).id;
        let destination =
            self.tables.future_groups[id].destination.get_or_insert(GroupDestination::Allocated(first));
        let destination = destination.clone();
        Ok(self.current_view(future, destination, span))
    }
}

/// The coordinates in which two views differ. Two buffers differ in the slot, as they may be slots of one.
fn differing_coordinates(a: &View, b: &View) -> BTreeSet<usize> {
    let pairs = a.coordinates().zip(b.coordinates()).enumerate();
    let mut differing: BTreeSet<usize> =
        pairs.filter(|(_, (a, b))| a != b).map(|(coordinate, _)| coordinate).collect();
    if a.buffer != b.buffer {
        differing.insert(0);
    }
    differing
}
