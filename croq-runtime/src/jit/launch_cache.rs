//! The prepared launches of an executable's latest calls on a GPU.
//!
//! Launches depend only on the values that formulas read, on alignment and on the kind of GPU. A call with the same key
//! therefore only puts in its own addresses and scalars. Once the cache is full, a call with a new key takes over the oldest
//! entry's memory and tensor maps, which keeps an argument that changes on every call cheap.
//!
//! A call takes its entry out, and puts it back when it is done, so nothing is locked while it launches. A thread that
//! finds an entry gone prepares another, and the cache then holds both.

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::backend::launch::PreparedLaunch;

const CAPACITY: usize = 32;

/// A list of extents and `int` arguments that is usually too short to need the heap.
pub(crate) type Integers = SmallVec<[i64; 8]>;

/// All that the launches of a call depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key<'a> {
    pub values: &'a [i64],
    pub is_misaligned: bool,
    /// That of the GPU, since each architecture encodes tensor maps in its own way.
    pub capability: u32,
}

impl Key<'_> {
    /// It tells most keys apart.
    fn hash(self) -> i64 {
        self.values.iter().fold(0, |hash: i64, &value| hash.wrapping_mul(1_000_003).wrapping_add(value))
    }
}

/// All the launches of one call, with their key.
#[derive(Default)]
pub(crate) struct Entry {
    values: Vec<i64>,
    is_misaligned: bool,
    capability: u32,
    pub launches: Vec<PreparedLaunch>,
}

impl Entry {
    fn key(&self) -> Key<'_> {
        Key { values: &self.values, is_misaligned: self.is_misaligned, capability: self.capability }
    }

    /// Gives it another key. Its launches stay if they are for the same kind of GPU.
    fn reassign(&mut self, key: Key<'_>) {
        if self.capability != key.capability {
            self.launches.clear();
        }
        key.values.clone_into(&mut self.values);
        self.is_misaligned = key.is_misaligned;
        self.capability = key.capability;
    }
}

/// What the cache has for a key.
pub(crate) enum Found {
    Ready(Box<Entry>),
    /// An entry with this key. Any launches in it were prepared for other values.
    Spare(Box<Entry>),
}

/// The entries, each after the hash of its key. The one that was used last comes last.
#[derive(Default)]
pub(crate) struct LaunchCache(Mutex<Vec<(i64, Box<Entry>)>>);

impl LaunchCache {
    pub fn take(&self, key: Key<'_>) -> Found {
        let hash = key.hash();
        let mut entries = self.0.lock();
        if let Some(at) = entries.iter().rposition(|(own, entry)| *own == hash && entry.key() == key) {
            return Found::Ready(entries.remove(at).1);
        }
        let mut spare = if entries.len() == CAPACITY { entries.remove(0).1 } else { Box::default() };
        spare.reassign(key);
        Found::Spare(spare)
    }

    pub fn put(&self, entry: Box<Entry>) {
        let mut entries = self.0.lock();
        if entries.len() == CAPACITY {
            entries.remove(0);
        }
        entries.push((entry.key().hash(), entry));
    }
}
