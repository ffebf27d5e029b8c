//! From an embedded plan to loaded code: specialisation, other targets, tuning, and the caches of modules and of
//! prepared launches.
//!
//! Invariant: this layer knows the values of a call, never its arguments.

pub(crate) mod embedded;
pub(crate) mod kernel;
pub(crate) mod launch_cache;
pub(crate) mod module_cache;
pub(crate) mod optional_maps;
pub(crate) mod runnable;
pub(crate) mod tuner;
pub(crate) mod variant;
