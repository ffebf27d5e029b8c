//! The prepared launches of an executable's latest calls on a GPU.
//!
//! Launches depend only on the values that formulas read, on alignment and on the kind of GPU. A call with the same key
//! therefore only puts in its own addresses and scalars.
//!
//! A call takes its entry out, and puts it back when it is done, so nothing is locked while it launches. A thread that
//! finds an entry gone prepares another, and the cache then holds both.

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::backend::launch::PreparedLaunch;

const CAPACITY: usize = 32;

/// A list of extents and `int` arguments that is usually too short to need the heap.
pub(crate) type Integers = SmallVec<[i64; 8]>;

/// All the launches of one call.
pub(crate) struct Entry {
    pub values: Integers,
    pub is_misaligned: bool,
    /// That of the GPU, since each architecture encodes tensor maps in its own way.
    pub capability: u32,
    pub launches: Vec<PreparedLaunch>,
}

/// The entry that was used last comes last.
#[derive(Default)]
pub(crate) struct LaunchCache(Mutex<Vec<Entry>>);

impl LaunchCache {
    pub fn take(&self, values: &[i64], is_misaligned: bool, capability: u32) -> Option<Entry> {
        let mut entries = self.0.lock();
        let matches = |entry: &Entry| -> bool {
            *entry.values == *values && entry.is_misaligned == is_misaligned && entry.capability == capability
        };
        let position = entries.iter().rposition(matches)?;
        Some(entries.remove(position))
    }

    pub fn put(&self, entry: Entry) {
        let mut entries = self.0.lock();
        if entries.len() == CAPACITY {
            entries.remove(0);
        }
        entries.push(entry);
    }
}
