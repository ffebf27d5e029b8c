//! Where a launch keeps its buffers and mbarriers in shared memory.
//!
//! A swizzled buffer is cut into panels as wide as the swizzle. A panel holds its columns of every
//! row, and within each eight rows the hardware permutes 16-byte chunks. TMA writes that layout,
//! WGMMA reads it, and it spares `ldmatrix` and `stmatrix` their bank conflicts.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Buffer, Id, MBarrier, Tables, View};
use crate::base::sym::{Sym, Var};

/// It is empty until the passes `smem_alloc` and `mbarrier_alloc` have run.
#[derive(Clone, Default)]
pub(crate) struct SharedLayout {
    pub buffers: BTreeMap<Id<Buffer>, Placement>,
    /// The byte at which the slots of each mbarrier start.
    pub mbarriers: BTreeMap<Id<MBarrier>, u32>,
    /// For each loop, the bytes of the buffers that are declared in it with no fill.
    pub renewed: BTreeMap<Var, Vec<Range<u32>>>,
    /// The shared memory that a block takes.
    pub shared_bytes: u32,
    /// The memory that the `local` buffers of a thread take.
    pub local_bytes: u32,
}

impl SharedLayout {
    /// The swizzle of a buffer in bytes. It is 0 for none, and for a buffer that is not shared.
    pub fn swizzle(&self, id: Id<Buffer>) -> u32 {
        self.buffers.get(&id).map_or(0, |placement| placement.swizzle)
    }

    /// The elements before the first of a shared `view`, in its owner's copy of the buffer, if the swizzle did not
    /// permute the chunks of each row.
    pub fn unswizzled_offset(&self, view: &View, tables: &Tables) -> Sym {
        let placement = self.buffers[&view.buffer];
        let [width, rows] = placement.panel;
        let slot_start = &view.slot * placement.pitch;
        let row_length = tables.buffers[view.buffer].shape.last().expect("a buffer has an axis");
        if row_length.is(width.into()) {
            return slot_start + view.offset();
        }
        let (row, column) = tables.ranges.divide(&view.offset(), row_length);
        let (panel, column) = tables.ranges.divide(&column, &width.into());
        slot_start + (panel * rows + row) * width + column
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Placement {
    /// In bytes, from the start of shared memory.
    pub offset: u32,
    /// In bytes; 0 is none.
    pub swizzle: u32,
    /// The elements from one slot to the next.
    pub pitch: u32,
    /// The elements in a row of one panel, and the rows in a slot.
    pub panel: [u32; 2],
}
