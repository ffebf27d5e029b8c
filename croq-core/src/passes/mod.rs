//! The passes between checking and lowering, in the order that they run.

mod arrivals;
mod barriers;
mod collisions;
mod completion;
mod crews;
mod flags;
mod gangs;
mod hardware_barriers;
mod hazards;
mod layout;
mod lifetimes;
mod multiplies;
mod ownership;
mod pipelines;
mod predication;
mod producers;
mod register_pool;
mod registers;
mod renewals;
mod row_sums;
mod signals;
mod slabs;
mod tiles;
mod uniformity;
mod variance;
mod zeros;

pub(crate) use layout::Layout;

use crate::Options;
use crate::diagnostic::Result;
use crate::ir::{Launch, Tables};

/// Decides who runs each statement of `launch`, how they synchronise, and where its data lives.
pub(crate) fn run(launch: &mut Launch, tables: &mut Tables, options: &Options) -> Result<Layout> {
    renewals::classify(launch);
    uniformity::analyse(launch, tables)?;
    row_sums::defer(&mut launch.body, tables);
    producers::narrow(launch, tables);
    signals::analyse(launch, tables);
    renewals::insert_barriers(&mut launch.body)?;
    if !options.omits_barriers {
        flags::cover_async_proxy(launch, tables);
        barriers::insert(launch, tables)?;
    }
    predication::apply(launch, tables);
    gangs::synchronise(launch, tables)?;
    arrivals::count(launch, tables)?;
    register_pool::separate(launch)?;

    let layout = layout::place(launch, tables)?;
    completion::insert(&mut launch.body, tables);
    slabs::relax_waits(launch, tables);
    zeros::drop_fills(&mut launch.body, tables);
    multiplies::place_waits(&mut launch.body, tables);
    pipelines::overlap_turns(launch, tables);
    registers::reallocate(launch, tables);
    register_pool::check(launch, tables)?;
    Ok(layout)
}
