//! Tells threads that poll an atomic for ever from those that wait for slow work on another core.

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Progress(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    cores: usize,
    /// Counts the times that a core has said that it got on.
    era: u64,
    /// The cores whose threads have all polled in vain in this era.
    stuck: usize,
}

/// One core's part.
pub(super) struct Share<'a> {
    all: &'a Progress,
    /// The era in which its round began, and whether it counts as stuck in that.
    era: u64,
    is_counted: bool,
}

impl Progress {
    pub fn join(&self) -> Share<'_> {
        let mut tally = self.0.lock();
        tally.cores += 1;
        Share { all: self, era: tally.era, is_counted: false }
    }
}

impl Share<'_> {
    /// Ends a round in which each thread that could run has, and says whether no core can ever get on.
    pub fn is_hopeless(&mut self, has_moved: bool) -> bool {
        let mut tally = self.all.0.lock();
        if has_moved {
            (tally.era, tally.stuck) = (tally.era + 1, 0);
        }
        if self.era != tally.era {
            (self.era, self.is_counted) = (tally.era, false);
            return false;
        }
        tally.stuck += usize::from(!std::mem::replace(&mut self.is_counted, true));
        tally.stuck == tally.cores
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut tally = self.all.0.lock();
        *tally = Tally { cores: tally.cores - 1, era: tally.era + 1, stuck: 0 };
    }
}
