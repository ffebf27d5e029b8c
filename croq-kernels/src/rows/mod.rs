//! The functions whose speed is that of memory: norms, softmax, reductions, RoPE, sampling and the like.

mod elementwise;
mod norms;
mod reductions;
mod rope;
mod sample;
mod shapes;
mod softmax;

pub use elementwise::{embedding, swiglu, transpose};
pub use norms::{add_rms_norm, layer_norm, rms_norm};
pub use reductions::{argmax, prefix_sum, sum};
pub use rope::rope_and_cache;
pub use sample::{Sampling, sample};
pub use softmax::softmax;

mod kernels {
    use croqtile::include_croq;

    include_croq!("src/rows/elementwise.co");
    include_croq!("src/rows/norms.co");
    include_croq!("src/rows/prefix_sum.co");
    include_croq!("src/rows/reductions.co");
    include_croq!("src/rows/rope.co");
    include_croq!("src/rows/sample.co");
    include_croq!("src/rows/softmax.co");
}

/// The element types of the functions on rows: `f16`, `bf16` and `f32`. They all compute in `f32`.
pub trait RowElement:
    kernels::add_rms_norm::Instantiated
    + kernels::argmax::Instantiated
    + kernels::draw::Instantiated
    + kernels::embedding::Instantiated
    + kernels::layer_norm::Instantiated
    + kernels::prefix_sum::Instantiated
    + kernels::prefix_sum_of_few_rows::Instantiated
    + kernels::rms_norm::Instantiated
    + kernels::rope_and_cache::Instantiated
    + kernels::sample::Instantiated
    + kernels::softmax::Instantiated
    + kernels::softmax_of_few_rows::Instantiated
    + kernels::softmax_of_long_rows::Instantiated
    + kernels::softmax_of_short_rows::Instantiated
    + kernels::sum::Instantiated
    + kernels::swiglu::Instantiated
    + kernels::transpose::Instantiated
{
}

impl RowElement for croqtile::f16 {}
impl RowElement for croqtile::bf16 {}
impl RowElement for f32 {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library/rows.md")]
struct Manual;
