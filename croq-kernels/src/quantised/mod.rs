//! Matrix products with 4-bit weights, with block-scaled 8-bit floats, and in groups.

mod block_scaled;
mod grouped;
mod int4;
mod int4_blocking;

pub use block_scaled::{block_scaled_gemm, quantise_e4m3};
use croqtile::{Element, Shape, TensorView, bf16, f16};
pub use grouped::grouped_gemm;
pub use int4::{Int4Weights, int4_gemm};

mod kernels {
    croqtile::include_croq!("src/quantised/block_scaled.co");
    croqtile::include_croq!("src/quantised/grouped.co");
    croqtile::include_croq!("src/quantised/int4.co");
    croqtile::include_croq!("src/quantised/int4_packing.co");
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library/quantised.md")]
struct Manual;

/// The floats of the quantised and the grouped products: `f16` and `bf16`.
pub trait HalfFloat:
    crate::GemmInput<Self>
    + kernels::block_scaled_gemm::Instantiated
    + kernels::block_scaled_gemm_unaligned::Instantiated
    + kernels::quantise_e4m3::Instantiated
    + kernels::grouped_gemm::Instantiated
    + kernels::grouped_gemm_unaligned::Instantiated
    + kernels::int4_by_warps::Instantiated
    + kernels::int4_by_warpgroups::Instantiated
    + kernels::quantise::Instantiated
    + kernels::pack::Instantiated
    + kernels::dequantise::Instantiated
{
}

impl HalfFloat for f16 {}
impl HalfFloat for bf16 {}

type Matrix = (usize, usize);

/// A size that is too large stays so, and the kernel then refuses it.
fn int(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

/// Whether each row starts and ends on a multiple of 16 bytes, as TMA needs.
fn is_aligned<T: Element, S: Shape>(view: &TensorView<'_, T, S>) -> bool {
    let is_whole = |elements: &usize| -> bool { (elements * size_of::<T>()).is_multiple_of(16) };
    view.address().is_multiple_of(16)
        && view.dims().last().is_some_and(is_whole)
        && view.strides().iter().rev().skip(1).all(is_whole)
}

/// The height and the width with which a persistent kernel should finish first. `count` gives the number of such tiles.
fn best_tile(candidates: &[[usize; 2]], blocks: usize, count: impl Fn([usize; 2]) -> usize) -> [i32; 2] {
    // A tile's products go by its area, and its loads by its edges.
    let time = |&[height, width]: &[usize; 2]| -> usize {
        count([height, width]).div_ceil(blocks).saturating_mul(height * width + 48 * (height + width))
    };
    candidates.iter().copied().min_by_key(time).expect("there is a candidate").map(|extent| extent as i32)
}
