//! Passes that hand out a block's shared memory, barriers and registers.

pub(crate) mod barrier_ids;
pub(crate) mod mbarrier_alloc;
pub(crate) mod register_pool;
pub(crate) mod setmaxnreg;
pub(crate) mod smem_alloc;
