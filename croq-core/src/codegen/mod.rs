//! From the finished IR to what the runtime needs: CUDA text and a plan.

pub(crate) mod cuda;
pub mod plan;
