//! Rules on where views lie, beyond the guard that each element access has.

mod overlap;
mod partners;
mod picks;
mod witness;

use super::Checker;

impl Checker<'_> {
    /// Applies the rules that need all the statements of a launch.
    pub(super) fn check_bounds(&mut self) {
        let mut scratch = self.tables.ranges.clone();
        for launch in &mut self.host.launches {
            picks::keep_those_from_data(launch, &self.tables);
            partners::guard_copies(launch, &self.tables, &mut scratch);
        }
        if !self.constants.is_probe {
            let errors = witness::sure_faults(self);
            self.diagnostics.errors.extend(errors);
        }
    }
}
