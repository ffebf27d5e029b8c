//! The passes between checking and lowering, in the order that they run.

mod arrivals;
mod barriers;
mod completion;
mod crews;
mod gangs;
mod hardware_barriers;
mod hazards;
mod layout;
mod ownership;
mod producers;
mod variance;

pub(crate) use layout::Layout;

use crate::diagnostic::Result;
use crate::ir::{Launch, Tables};

/// Decides who runs each statement of `launch`, how they synchronise, and where its data lives.
pub(crate) fn run(launch: &mut Launch, tables: &mut Tables) -> Result<Layout> {
    crews::assign(launch, tables)?;
    producers::narrow(launch, tables);
    barriers::insert(launch, tables)?;
    gangs::synchronise(launch, tables)?;
    arrivals::count(launch, tables)?;
    hardware_barriers::choose(launch, tables);
    completion::insert(&mut launch.body, tables);
    layout::place(launch, tables)
}
