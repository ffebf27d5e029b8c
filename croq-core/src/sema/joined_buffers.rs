//! Makes the buffers that a program chooses between at run time the slots of one buffer.
//!
//! Name resolution says which declarations those may be. The first adds the buffer, and each later one that is
//! declared alike adds slots to it.

use std::collections::BTreeMap;

use crate::ir::{Buffer, Id, Tables};
use crate::resolve::StorageClass;
use crate::syntax::ast::DefId;

#[derive(Default)]
pub(super) struct JoinedBuffers {
    /// The classes of which some declarations are still to come.
    open: BTreeMap<DefId, OpenClass>,
}

#[derive(Default)]
struct OpenClass {
    declarations: usize,
    /// One for each way in which those have been declared.
    buffers: Vec<Id<Buffer>>,
}

impl JoinedBuffers {
    /// Adds the slots of `buffer` to `tables`, and returns the buffer that has them and the first of them.
    pub fn add(&mut self, class: StorageClass, buffer: Buffer, tables: &mut Tables) -> (Id<Buffer>, u32) {
        let open = self.open.entry(class.id).or_default();
        let is_alike = |id: &&Id<Buffer>| -> bool {
            let Buffer { element, shape, space, owner, .. } = &tables.buffers[**id];
            (*element, shape, *space, *owner) == (buffer.element, &buffer.shape, buffer.space, buffer.owner)
        };
        let placed = match open.buffers.iter().find(is_alike) {
            Some(&id) => {
                let first = tables.buffers[id].slots;
                tables.buffers[id].slots = first.saturating_add(buffer.slots);
                (id, first)
            }
            None => {
                let id = tables.buffers.alloc(buffer);
                open.buffers.push(id);
                (id, 0)
            }
        };
        open.declarations += 1;
        if open.declarations == class.size {
            self.open.remove(&class.id);
        }
        placed
    }

    /// Whether a later declaration may add slots to the buffer.
    pub fn may_grow(&self, id: Id<Buffer>) -> bool {
        self.open.values().any(|class| class.buffers.contains(&id))
    }
}
