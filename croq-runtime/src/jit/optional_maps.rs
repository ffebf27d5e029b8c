//! The tensor maps that the compiler has chosen, and whether TMA can take them in a given call.
//!
//! That is decided before anything is allocated or launched, and for all the launches of a function at once, since a loop
//! on the host may come to a launch only after others have run.

use croq_core::plan::{Arg, Formula, TensorMap};

use crate::backend::source::ModuleSource;
use crate::backend::tensor_map::{ALIGNMENT, MAX_EXTENT, STRIDE_LIMIT};

/// A tensor map that its function can do without.
pub(crate) struct OptionalMap {
    /// The number of its tensor.
    pub tensor: usize,
    element_bytes: u64,
    extents: Vec<Formula>,
    /// The strides of all the axes but the last, in elements.
    row_strides: Vec<Formula>,
}

impl OptionalMap {
    /// Those of all the launches of an executable.
    pub fn all_of(ModuleSource { signature, executable, .. }: ModuleSource<'_>) -> Vec<OptionalMap> {
        let mut maps = Vec::new();
        for arg in executable.launches.iter().flat_map(|launch| &launch.args) {
            let Arg::TensorMap(TensorMap { tensor, extents, strides, is_optional: true, .. }) = arg else {
                continue;
            };
            let mut tensors = signature.tensors.iter().chain(&executable.scratch);
            let element = tensors.nth(*tensor).expect("a tensor is an argument or is allocated").element;
            maps.push(OptionalMap {
                tensor: *tensor,
                element_bytes: element.bytes().into(),
                extents: extents.clone(),
                row_strides: strides[..strides.len() - 1].to_vec(),
            });
        }
        maps
    }

    /// Whether TMA is sure to take its extents and its strides. `values` are those of the executable, without the indices of
    /// the host's loops, so a formula that reads such an index is unknown. `elements` is the size of the tensor, or 0.
    pub fn suits(&self, values: &[i64], elements: usize) -> bool {
        let is_short =
            |extent: &Formula| -> bool { extent.evaluate(values).is_some_and(|extent| extent <= MAX_EXTENT) };
        // No view of a tensor that has elements is longer than the number of those.
        let has_short_axes =
            (1..=MAX_EXTENT as usize).contains(&elements) || self.extents.iter().all(is_short);
        let is_taken = |stride: &Formula| -> bool {
            stride.evaluate(values).is_some_and(|stride| self.takes_stride(stride))
        };
        has_short_axes && self.row_strides.iter().all(is_taken)
    }

    /// Whether it has a stride that TMA cannot take, among those that `evaluate` knows.
    pub fn is_ruled_out(&self, evaluate: impl Fn(&Formula) -> Option<i64>) -> bool {
        self.row_strides.iter().filter_map(evaluate).any(|stride| !self.takes_stride(stride))
    }

    fn takes_stride(&self, stride: i64) -> bool {
        let bytes = (stride as u64).saturating_mul(self.element_bytes);
        bytes < STRIDE_LIMIT && bytes.is_multiple_of(ALIGNMENT)
    }
}
