//! Tells the dynamic futures from the others, and finds which are swapped with each other.
//!
//! A future is static if one copy starts it and a statement of the same block is sure to wait for it. Any other is
//! dynamic: whether it is in flight, and where its data is, are known only at run time.
//!
//! ```text
//! a = dma.copy.async x => shared;  wait a;            static
//! b = dma.copy.async x => shared;  if (c) wait b;     dynamic, in a rotation group of its own
//! f = dma.any;  g = dma.any;  swap(f, g);             dynamic, in one rotation group
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::disjoint_sets::DisjointSets;
use super::{Definition, Definitions, Initializer, Kind, Place, Resolver};
use crate::syntax::ast::{Copy, CopyForm, DefId, Destination, Expr, Name};

/// Dynamic futures that `swap` and `rotate` connect.
#[derive(Default)]
pub(crate) struct RotationGroup {
    /// The names of its futures, sorted. Futures of one name, from separate blocks, are one member.
    pub members: Vec<String>,
    /// The destinations that its copies name, in source order, each with a number that tells its launch from others.
    pub destinations: Vec<(usize, Expr)>,
}

#[derive(Default)]
pub(super) struct Futures {
    dynamic: BTreeSet<DefId>,
    /// The asynchronous futures in scope that their own block has not yet waited for.
    unawaited: BTreeSet<DefId>,
    swapped: DisjointSets,
    /// Each destination that a copy names, after its future and its launch.
    destinations: Vec<(DefId, usize, Expr)>,
}

/// The name of `future` among the members of its group. Each call of an inline function has names of its own, and so
/// has a future that is in scope together with another of its name.
fn member_name(future: DefId, definitions: &Definitions) -> String {
    let Definition { name, span, hides, .. } = &definitions[future];
    let name = span.call.map_or(name.clone(), |call| format!("{name}_call_{}", call.index()));
    let hidden = std::iter::successors(*hides, |def| definitions[*def].hides);
    match hidden.filter(|def| matches!(definitions[*def].kind, Kind::Future { .. })).count() {
        0 => name,
        count => format!("{name}_inner_{count}"),
    }
}

/// The future that `name` refers to, through any alias.
fn future_of(name: &Name, definitions: &Definitions) -> Option<DefId> {
    if let Kind::Future { root } = definitions.kind_of(name) { Some(root) } else { None }
}

impl Futures {
    /// The definitions from `first` on go out of scope.
    pub fn leave_scope(&mut self, first: DefId) {
        self.unawaited.split_off(&first);
    }

    /// A jump may skip the wait for any future that is in flight.
    pub fn note_jump(&mut self) {
        for future in std::mem::take(&mut self.unawaited) {
            self.dynamic.insert(future);
        }
    }

    /// A `return` may skip the wait for any future of its inline function, whose definitions start at `first`.
    pub fn note_return(&mut self, first: DefId) {
        self.dynamic.append(&mut self.unawaited.split_off(&first));
    }

    /// Notes a `select` or a copy's `after`, which may or may not be what waits for `name`.
    pub fn note_possible_wait(&mut self, name: &Name, definitions: &Definitions) {
        if let Some(future) = future_of(name, definitions)
            && self.unawaited.remove(&future)
        {
            self.dynamic.insert(future);
        }
    }

    /// Notes a `wait` in a scope of this `depth`.
    pub fn note_wait(&mut self, name: &Name, depth: usize, definitions: &Definitions) {
        let Some(future) = future_of(name, definitions) else { return };
        self.unawaited.remove(&future);
        if definitions[future].depth < depth {
            self.dynamic.insert(future);
        }
    }

    /// Notes a `trigger .. after` in a scope of this `depth`.
    pub fn note_hand_over(&mut self, name: &Name, depth: usize, definitions: &Definitions) {
        if let Some(future) = future_of(name, definitions)
            && definitions[future].depth == depth
        {
            self.unawaited.remove(&future);
        }
    }

    /// Makes the rotation groups, and tells each dynamic future which is its own.
    pub fn into_groups(mut self, definitions: &mut Definitions) -> Vec<RotationGroup> {
        let mut futures_of: BTreeMap<DefId, Vec<DefId>> = BTreeMap::new();
        for &future in &self.dynamic {
            futures_of.entry(self.swapped.find(future)).or_default().push(future);
        }
        let mut groups = Vec::new();
        for futures in futures_of.into_values() {
            let names: Vec<String> = futures.iter().map(|&future| member_name(future, definitions)).collect();
            let members = Vec::from_iter(BTreeSet::from_iter(names.iter().cloned()));
            // A placeholder that is only swapped has the shape of the copies of the others.
            let any_copy = futures.iter().find_map(|&future| definitions[future].initializer.clone());
            for (future, name) in futures.into_iter().zip(names) {
                let definition = &mut definitions[future];
                definition.uses.member = members.partition_point(|member| *member < name);
                definition.uses.rotation_group = Some(groups.len());
                if definition.initializer.is_none() {
                    definition.initializer.clone_from(&any_copy);
                }
            }
            groups.push(RotationGroup { members, destinations: Vec::new() });
        }
        for (future, launch, destination) in self.destinations {
            if let Some(group) = definitions[future].uses.rotation_group {
                groups[group].destinations.push((launch, destination));
            }
        }
        groups
    }
}

impl Resolver<'_> {
    /// Resolves `name = dma.any`. Like a copy, that binds the future of an outer scope again.
    pub(super) fn placeholder(&mut self, name: &mut Name) {
        name.def = self.scopes.find(&name.text);
        let outer = future_of(name, &self.definitions).filter(|&future| {
            name.def == Some(future) && self.definitions[future].depth < self.scopes.depth()
        });
        let future = outer.unwrap_or_else(|| self.define(name, Kind::Future { root: self.next_def() }));
        self.futures.dynamic.insert(future);
    }

    pub(super) fn rotate(&mut self, names: &mut [Name]) {
        let mut first = None;
        for name in names {
            self.read(name);
            if let Some(future) = future_of(name, &self.definitions) {
                let first = *first.get_or_insert(future);
                self.futures.dynamic.insert(future);
                self.futures.swapped.unite(first, future);
                self.storage.unite(first, future);
            }
        }
    }

    pub(super) fn copy(&mut self, copy: &mut Copy) {
        for name in &mut copy.after {
            self.read(name);
            self.futures.note_possible_wait(name, &self.definitions);
        }
        self.expr(&mut copy.source);
        match &mut copy.form {
            CopyForm::Plain => {}
            CopyForm::Transpose(args) => self.exprs(args),
            CopyForm::Pad(args) => self.exprs(args.iter_mut()),
        }
        if let Destination::View(view) = &mut copy.destination {
            self.expr(view);
        }
        self.exprs(copy.swizzle.iter_mut().chain(&mut copy.event));
        self.exprs(copy.multicast.iter_mut().flat_map(|(_, args)| args));

        let Some(name) = &mut copy.future else { return };
        let future = self.future_of_copy(name, copy.is_async);
        self.definitions[future].initializer.get_or_insert_with(|| Initializer::Copy(Box::new(copy.clone())));
        match &copy.destination {
            Destination::New(..) => self.storage.note_allocation(future),
            Destination::View(view) => {
                self.storage.note_view(future, view);
                self.futures.destinations.push((future, self.launches, view.clone()));
            }
        }
    }

    /// Resolves the `name` of `name = dma.copy ..`. Inside a launch, that binds a visible future again.
    fn future_of_copy(&mut self, name: &mut Name, is_async: bool) -> DefId {
        name.def = self.scopes.find(&name.text);
        let is_on_host = self.place == Place::Host;
        if !is_on_host && let Some(future) = future_of(name, &self.definitions) {
            self.futures.dynamic.insert(future);
            return future;
        }
        // Launches run in order, so the host's copies are complete for whatever comes next.
        let kind = if is_on_host { Kind::Other } else { Kind::Future { root: self.next_def() } };
        let future = self.define(name, kind);
        if is_async && !is_on_host {
            self.futures.unawaited.insert(future);
        }
        self.shadowing.note_definition(future, &mut self.definitions);
        future
    }
}
