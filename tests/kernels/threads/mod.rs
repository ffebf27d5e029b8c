//! What threads do with their own values, and the speed of the explicit style.

mod atomics_in_apply;
mod bits;
mod collectives;
mod conversions;
mod fast_copies;
mod proved_bounds;
mod tables;

use croqtile::{Device, Result};

/// The GPU that tests run on, or else the checked device, which sees a missing barrier or wait.
fn checked_device(runs_on: fn(&Device) -> bool) -> Result<Device> {
    let device = crate::support::device_for(runs_on)?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}
