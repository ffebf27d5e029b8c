//! Tensor maps, checked against TMA's rules in the same way for both back ends.

use croq_core::plan::TensorMap;

use crate::binding::Binding;
use crate::error::{Error, Result};

const MAX_RANK: usize = 5;
/// TMA's coordinates are 32-bit, and the prelude parks those that overflow just past this.
const MAX_EXTENT: i64 = 0x7fff_ff00;
/// Strides, in bytes, are below this.
const STRIDE_LIMIT: u64 = 1 << 40;

/// A tensor as TMA sees it, innermost axis first. This is also the CPU model's `TensorMap`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Tiling {
    pub address: u64,
    pub extents: [u64; MAX_RANK],
    /// In bytes.
    pub strides: [u64; MAX_RANK],
    pub tile: [u32; MAX_RANK],
    pub rank: u32,
    pub element_bytes: u32,
    pub swizzle: u32,
}

impl Tiling {
    pub fn new(map: &TensorMap, binding: &Binding<'_>) -> Result<Tiling> {
        let (storage, name) = (binding.tensor(map.tensor), &binding.plan.tensors[map.tensor].name);
        let (rank, element_bytes) = (map.tile.len(), storage.element.bytes());
        let mut tiling = Tiling {
            address: storage.memory.address(),
            extents: [1; MAX_RANK],
            strides: [16; MAX_RANK],
            tile: [1; MAX_RANK],
            rank: rank as u32,
            element_bytes,
            swizzle: map.swizzle,
        };
        for (own, axis) in (0..rank).rev().enumerate() {
            let extent = binding.evaluate(&map.extents[axis])?;
            let stride = (binding.evaluate(&map.strides[axis])? as u64).saturating_mul(element_bytes.into());
            let broken_rule = if extent > MAX_EXTENT {
                format!("extents of at most {MAX_EXTENT}; use `dma.copy`")
            } else if stride >= STRIDE_LIMIT && storage.memory.bytes() > 0 {
                "strides that are not negative, and below 2^40 bytes; use `dma.copy`".to_string()
            } else if own > 0 && !stride.is_multiple_of(16) && storage.memory.bytes() > 0 {
                format!(
                    "rows of a multiple of 16 bytes, not {stride}; pad its last extent to a multiple of {}",
                    16 / element_bytes
                )
            } else {
                (tiling.extents[own], tiling.strides[own], tiling.tile[own]) =
                    (extent.max(0) as u64, stride, map.tile[axis]);
                continue;
            };
            return Err(Error::argument(format!(
                "`{name}` has shape {:?}, but TMA needs {broken_rule}",
                storage.dims
            )));
        }
        tiling.moved_to(map, binding)
    }

    /// For a tensor of the same shape.
    pub fn moved_to(self, map: &TensorMap, binding: &Binding<'_>) -> Result<Tiling> {
        let address = binding.tensor(map.tensor).memory.address();
        match address % 16 {
            0 => Ok(Tiling { address, ..self }),
            past => Err(Error::argument(format!(
                "TMA needs `{}` to start on a multiple of 16 bytes, not {past} past one; copy it to a tensor of its own",
                binding.plan.tensors[map.tensor].name
            ))),
        }
    }
}
