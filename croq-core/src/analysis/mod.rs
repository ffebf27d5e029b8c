//! Facts about a launch that several passes need.
//!
//! Invariant: nothing here changes the IR.

pub(crate) mod cancellation;
pub(crate) mod cluster_independence;
pub(crate) mod counters;
pub(crate) mod coverage;
pub(crate) mod cpp;
pub(crate) mod dependence;
pub(crate) mod descriptors;
pub(crate) mod disjointness;
pub(crate) mod hazards;
pub(crate) mod index_sources;
pub(crate) mod liveness;
pub(crate) mod polling;
pub(crate) mod rings;
pub(crate) mod row_factors;
pub(crate) mod signalling;
pub(crate) mod tile_sources;
pub(crate) mod uniformity;
