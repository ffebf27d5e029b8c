//! Finds the buffers that a program chooses between at run time, with `select` or by swapping futures.
//!
//! ```text
//! shared f32 [64] a, b, c;
//! half = a.subspan(32).at(0);
//! v = select(i, half, b.subspan(32).at(1));      `a` and `b` are one class, and `c` is in none
//! ```
//!
//! Sema makes the like buffers of a class the slots of one buffer, so that such a choice is an ordinary view.

use std::collections::{BTreeMap, BTreeSet};

use super::Definitions;
use super::disjoint_sets::DisjointSets;
use crate::syntax::ast::{DefId, Expr, ExprKind};

#[derive(Clone, Copy)]
pub(crate) struct StorageClass {
    /// The earliest definition that has to do with the class, which tells it from others.
    pub id: DefId,
    /// How many buffers it has: two or more.
    pub size: usize,
    /// Whether a `select` chooses within it. Otherwise only futures do.
    pub is_selected: bool,
}

#[derive(Default)]
pub(super) struct Storage {
    /// Each buffer is in one set with its views, and with the futures of the copies into it.
    sets: DisjointSets,
    /// The declarations of buffers, and the futures of copies into new buffers.
    allocations: BTreeSet<DefId>,
    /// One of the choices of each `select`.
    selected: Vec<DefId>,
}

/// The name that `expr` is a view of, if it may be a view.
fn viewed(expr: &Expr) -> Option<DefId> {
    if let Some((selector, choices)) = expr.as_select() {
        return viewed(literal_choice(selector, choices).or(choices.first())?);
    }
    match &expr.kind {
        ExprKind::Name(name) => name.def,
        ExprKind::Inlined(call) => viewed(call.function.as_ref()?.returned()?),
        ExprKind::Member(_, member) if member.text == "span" => None,
        ExprKind::Member(inner, _) | ExprKind::Call(inner, _) | ExprKind::Subscript(inner, _) => {
            viewed(inner)
        }
        _ => None,
    }
}

fn literal_choice<'e>(selector: &Expr, choices: &'e [Expr]) -> Option<&'e Expr> {
    let ExprKind::Int(position, _) = selector.kind else { return None };
    choices.get(usize::try_from(position).ok()?)
}

impl Storage {
    pub fn unite(&mut self, a: DefId, b: DefId) {
        self.sets.unite(a, b);
    }

    pub fn note_allocation(&mut self, def: DefId) {
        self.allocations.insert(def);
    }

    /// Notes that `def` may stand for the view `value`.
    pub fn note_view(&mut self, def: DefId, value: &Expr) {
        if let Some(parent) = viewed(value) {
            self.unite(def, parent);
        }
    }

    pub fn note_select(&mut self, selector: &Expr, choices: &[Expr]) {
        if literal_choice(selector, choices).is_some() {
            return;
        }
        let mut parents = choices.iter().filter_map(viewed);
        let Some(first) = parents.next() else { return };
        self.selected.push(first);
        for parent in parents {
            self.unite(first, parent);
        }
    }

    /// Gives each allocation its class. The futures must have their rotation groups.
    pub fn assign_classes(mut self, definitions: &mut Definitions) {
        let selected: BTreeSet<DefId> = self.selected.iter().map(|&def| self.sets.find(def)).collect();
        let mut sizes: BTreeMap<DefId, usize> = BTreeMap::new();
        let mut counted_groups = BTreeSet::new();
        for &def in &self.allocations {
            // The futures of a rotation group share one buffer.
            if definitions[def].uses.rotation_group.is_none_or(|group| counted_groups.insert(group)) {
                *sizes.entry(self.sets.find(def)).or_default() += 1;
            }
        }
        for def in (0..definitions.count()).map(DefId) {
            let id = self.sets.find(def);
            if let Some(&size) = sizes.get(&id).filter(|size| **size > 1) {
                let is_selected = selected.contains(&id);
                definitions[def].uses.storage_class = Some(StorageClass { id, size, is_selected });
            }
        }
    }
}
