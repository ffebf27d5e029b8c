//! The description of a tensor map, from which the GPU encodes its own form.

use bytemuck::NoUninit;

pub(crate) const MAX_RANK: usize = 5;
/// TMA's coordinates are 32-bit, and the prelude parks those that overflow just past this.
pub(crate) const MAX_EXTENT: i64 = 0x7fff_ff00;
/// TMA's strides, in bytes, are below this.
pub(crate) const STRIDE_LIMIT: u64 = 1 << 40;
/// The address of a tensor and the strides of its rows are multiples of this many bytes.
pub(crate) const ALIGNMENT: u64 = 16;

/// A tensor as TMA sees it, innermost axis first. This is also the CPU model's `TensorMap`.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub(crate) struct TensorMapDesc {
    pub address: u64,
    pub extents: [u64; MAX_RANK],
    /// In bytes.
    pub strides: [u64; MAX_RANK],
    pub tile: [u32; MAX_RANK],
    pub rank: u32,
    pub element_bytes: u32,
    pub swizzle: u32,
}

impl TensorMapDesc {
    /// Whether the tensor has no elements, which the hardware's form cannot describe.
    pub fn is_empty(&self) -> bool {
        self.extents.contains(&0)
    }

    /// The bytes from the start of its first element to the end of its last.
    pub fn span_bytes(&self) -> u64 {
        let reach =
            |axis: usize| -> u64 { self.extents[axis].saturating_sub(1).saturating_mul(self.strides[axis]) };
        let row = self.extents[0] * u64::from(self.element_bytes);
        (1..self.rank as usize).map(reach).fold(row, u64::saturating_add)
    }
}
