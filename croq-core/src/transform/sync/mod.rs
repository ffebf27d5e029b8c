//! Passes that decide which threads run each statement, and how they wait for each other and for the hardware.

pub(crate) mod barriers;
pub(crate) mod cluster_exit;
pub(crate) mod cluster_sync;
pub(crate) mod collectives;
pub(crate) mod collision_check;
pub(crate) mod constant_branches;
pub(crate) mod cp_async_waits;
pub(crate) mod dependent_launch;
pub(crate) mod elect_producer;
pub(crate) mod flag_fences;
pub(crate) mod mbarrier_counts;
pub(crate) mod mbarrier_renewal;
pub(crate) mod predication;
mod shared_loads;
pub(crate) mod signals;
pub(crate) mod thread_assignment;
pub(crate) mod tile_check;
pub(crate) mod tma_store_pipelining;
pub(crate) mod wgmma_pipelining;
pub(crate) mod wgmma_waits;
