//! The GPU back end.

pub(crate) mod allocation;
pub(crate) mod build;
mod capture;
pub(crate) mod choice;
mod dependent_launch;
pub(crate) mod driver;
pub(crate) mod event;
pub(crate) mod gpu;
pub(crate) mod graph;
mod installed;
pub(crate) mod module;
mod negated_extremes;
pub(crate) mod nvrtc;
pub(crate) mod own_kernels;
mod pending_launches;
mod search;
pub(crate) mod stream;
pub(crate) mod trial;
