//! The prepared launches of an executable's latest calls on a GPU.
//!
//! Launches depend only on the values that formulas read, on alignment and on the kind of GPU. A call with the same key
//! therefore only puts in its own addresses and scalars. Once the cache is full, a call with a new key takes over the oldest
//! entry's memory and tensor maps, which keeps an argument that changes on every call cheap.
//!
//! A call takes its entry out, and puts it back when it is done, so nothing is locked while it launches. A thread that
//! finds an entry gone prepares another, and the cache then holds both.

use std::collections::VecDeque;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::backend::launch::PreparedLaunch;

const CAPACITY: usize = 32;

/// A list of extents and `int` arguments that is usually too short to need the heap.
pub(crate) type Integers = SmallVec<[i64; 8]>;

/// All that the launches of a call depend on.
#[derive(PartialEq, Eq)]
pub(crate) struct Key {
    /// A hash of the values. It comes first, so that it tells most keys apart.
    hash: i64,
    values: Integers,
    is_misaligned: bool,
    /// That of the GPU, since each architecture encodes tensor maps in its own way.
    capability: u32,
}

impl Key {
    pub fn new(values: &[i64], is_misaligned: bool, capability: u32) -> Key {
        let hash =
            values.iter().fold(0, |hash: i64, &value| hash.wrapping_mul(1_000_003).wrapping_add(value));
        Key { hash, values: Integers::from_slice(values), is_misaligned, capability }
    }
}

/// All the launches of one call.
pub(crate) struct Entry {
    pub key: Key,
    pub launches: Vec<PreparedLaunch>,
}

/// What the cache has for a key.
pub(crate) enum Found {
    Ready(Entry),
    /// Launches that were prepared for other values on the same kind of GPU, if any can be spared.
    Spare(Vec<PreparedLaunch>),
}

/// The entry that was used last comes last.
#[derive(Default)]
pub(crate) struct LaunchCache(Mutex<VecDeque<Entry>>);

impl LaunchCache {
    pub fn take(&self, key: &Key) -> Found {
        let mut entries = self.0.lock();
        if let Some(entry) =
            entries.iter().rposition(|entry| entry.key == *key).and_then(|at| entries.remove(at))
        {
            return Found::Ready(entry);
        }
        let oldest = if entries.len() == CAPACITY { entries.pop_front() } else { None };
        let spare = oldest.filter(|oldest| oldest.key.capability == key.capability);
        Found::Spare(spare.map_or(Vec::new(), |spare| spare.launches))
    }

    pub fn put(&self, entry: Entry) {
        let mut entries = self.0.lock();
        if entries.len() == CAPACITY {
            entries.pop_front();
        }
        entries.push_back(entry);
    }
}
