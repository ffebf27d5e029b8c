//! A map whose values are slow to make, and are made once each.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::RwLock;

/// Threads that ask for one missing key make its value once. They do not hold up threads that ask for any other key.
pub(crate) struct OnceMap<K, V>(RwLock<BTreeMap<K, Arc<OnceCell<V>>>>);

impl<K: Ord, V: Clone> OnceMap<K, V> {
    pub const fn new() -> OnceMap<K, V> {
        OnceMap(RwLock::new(BTreeMap::new()))
    }

    /// The value for `key`, which `make` supplies if it is missing. A failure is not remembered.
    pub fn get_or_try_init<Q, E>(&self, key: &Q, make: impl FnOnce() -> Result<V, E>) -> Result<V, E>
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.0.read().get(key).and_then(|cell| cell.get()) {
            return Ok(value.clone());
        }
        let cell = self.0.write().entry(key.to_owned()).or_default().clone();
        let outcome = cell.get_or_try_init(make).cloned();
        if outcome.is_err() {
            // Keys that fail must not pile up, so the last thread to give up removes the cell.
            let mut cells = self.0.write();
            drop(cell);
            if cells.get(key).is_some_and(|cell| Arc::strong_count(cell) == 1 && cell.get().is_none()) {
                cells.remove(key);
            }
        }
        outcome
    }

    /// If it has more keys than `capacity`, this drops the value with the least `rank`.
    pub fn shrink_to(&self, capacity: usize, rank: impl Fn(&V) -> u64)
    where
        K: Clone,
    {
        let mut cells = self.0.write();
        let ranked = cells.iter().filter_map(|(key, cell)| Some((rank(cell.get()?), key)));
        let least = ranked.min().filter(|_| cells.len() > capacity).map(|(_, key)| key.clone());
        let removed = least.and_then(|key| cells.remove(&key));
        // Dropping a value may be slow too.
        drop(cells);
        drop(removed);
    }
}
