//! Rules of the hardware that the generated code and the CPU model must both keep.

mod cancellation;
mod dependent_launches;
mod late_releases;
mod proxies;
mod random_pipelines;
mod random_windows;
mod register_budgets;
mod stores;

use crate::random::{for_each_seed, one_in, pick};
use crate::support::gpu_or_checker;
