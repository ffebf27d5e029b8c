//! GPU kernels for inference and numerical code, as safe functions over the tensors and views of [`croqtile`].
//!
//! Each kernel is plain Croqtile, so it runs on every GPU from `sm_80` on, on the CPU and on the checked device.

mod attention;
mod card;
mod gemm;
mod quantised;
mod rows;

pub use attention::{
    AttentionElement, AttentionMask, AttentionOptions, PagedAttentionOptions, attention, paged_attention,
};
#[doc(hidden)]
pub use gemm::launch as __gemm;
pub use gemm::{
    Activation, GemmConfig, GemmEpilogue, GemmInput, GemmKernel, GemmOptions, gemm, gemm_configs, tune_gemm,
};
pub use quantised::{HalfFloat, Int4Weights, block_scaled_gemm, grouped_gemm, int4_gemm, quantise_e4m3};
pub use rows::{
    RowElement, Sampling, add_rms_norm, argmax, embedding, layer_norm, prefix_sum, rms_norm, rope_and_cache,
    sample, softmax, sum, swiglu, transpose,
};
