//! Union-find over definitions.

use std::collections::HashMap;

use crate::syntax::ast::DefId;

/// Each definition starts in a set of its own. A set is named by its earliest definition.
#[derive(Default)]
pub(super) struct DisjointSets {
    parents: HashMap<DefId, DefId>,
}

impl DisjointSets {
    pub fn find(&mut self, def: DefId) -> DefId {
        let mut path = Vec::new();
        let mut root = def;
        while let Some(&parent) = self.parents.get(&root) {
            path.push(root);
            root = parent;
        }
        for member in path {
            self.parents.insert(member, root);
        }
        root
    }

    pub fn unite(&mut self, a: DefId, b: DefId) {
        let a = self.find(a);
        let b = self.find(b);
        if a != b {
            self.parents.insert(a.max(b), a.min(b));
        }
    }
}
