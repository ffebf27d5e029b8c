//! Passes on tile operations, which decide the instructions that carry them out.

pub(crate) mod accumulator_init;
pub(crate) mod check_descriptors;
pub(crate) mod dead_tiles;
pub(crate) mod layouts;
pub(crate) mod legalise;
pub(crate) mod lower;
pub(crate) mod lower_futures;
pub(crate) mod mma_pipelining;
pub(crate) mod pipeline;
pub(crate) mod row_sums;
