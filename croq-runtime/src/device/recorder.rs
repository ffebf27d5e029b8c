//! Which device, if any, this thread is recording a graph for.

use std::cell::Cell;

use super::Device;
use crate::base::error::{Error, Result};

thread_local! {
    /// The [`Device::address_space`] of that device.
    static RECORDED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// While this lives, the work that its thread gives to one GPU, or to the CPU, is recorded and does not run.
pub(crate) struct Recorder(());

impl Recorder {
    pub fn start(device: &Device) -> Result<Recorder> {
        if RECORDED.get().is_some() {
            return Err(Error::argument("this thread is capturing a graph already; capture one at a time"));
        }
        RECORDED.set(Some(device.address_space()));
        Ok(Recorder(()))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        RECORDED.set(None);
    }
}

impl Device {
    /// Whether this thread is inside a [`Device::capture`] that takes the work of this device.
    pub(crate) fn is_recording(&self) -> bool {
        RECORDED.get().is_some_and(|recorded| recorded == self.address_space())
    }

    /// Fails inside a capture, where the `action` would need work that has not run.
    pub(crate) fn refuse_in_a_recording(&self, action: &str) -> Result<()> {
        if !self.is_recording() {
            return Ok(());
        }
        Err(Error::argument(format!(
            "nothing runs while this thread is capturing a graph, so it cannot {action}; do that before or after `capture`"
        )))
    }
}
