//! The passes between checking and lowering, in the order that they run.

mod alloc;
mod sync;
mod tile;

pub(crate) use alloc::smem_alloc::SharedLayout;

use crate::base::diagnostic::Result;
use crate::ir::{Launch, Tables};
use crate::options::Options;

/// Decides who runs each statement of `launch`, how they synchronise, and where its data lives.
pub(crate) fn run(launch: &mut Launch, tables: &mut Tables, options: &Options) -> Result<SharedLayout> {
    sync::mbarrier_renewal::classify(launch);
    sync::thread_assignment::analyse(launch, tables)?;
    tile::row_sums::defer(&mut launch.body, tables);
    sync::elect_producer::narrow(launch, tables);
    sync::signals::analyse(launch, tables);
    sync::mbarrier_renewal::insert_barriers(&mut launch.body)?;
    if !options.omits_barriers {
        sync::flag_fences::cover_async_proxy(launch, tables);
        sync::barriers::insert(launch, tables)?;
    }
    sync::predication::apply(launch, tables);
    sync::cluster_sync::synchronise(launch, tables)?;
    sync::mbarrier_counts::count(launch, tables)?;
    alloc::register_pool::separate(launch)?;

    let layout = alloc::smem_alloc::place(launch, tables)?;
    sync::cp_async_waits::insert(&mut launch.body, tables);
    sync::tma_store_pipelining::relax_waits(launch, tables);
    tile::accumulator_init::drop_fills(&mut launch.body, tables);
    sync::wgmma_waits::place_waits(&mut launch.body, tables);
    sync::wgmma_pipelining::overlap_iterations(launch, tables);
    alloc::setmaxnreg::reallocate(launch, tables);
    alloc::register_pool::check(launch, tables)?;
    Ok(layout)
}
