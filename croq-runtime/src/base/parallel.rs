//! Spreads work over the host's cores. The threads last only as long as the work, so the runtime keeps no pool.

use std::panic::resume_unwind;
use std::thread::{self, ScopedJoinHandle};

use once_cell::sync::Lazy;
use parking_lot::Mutex;

/// The number of threads that can run at once.
pub(crate) fn cores() -> usize {
    static CORES: Lazy<usize> = Lazy::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs `work` once on each core, but on at most `limit`, and returns the results with the calling thread's first.
///
/// A thread that cannot be started is left out, so `work` must take its share from a queue.
pub(crate) fn on_each_core<T: Send>(limit: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let helpers: Vec<ScopedJoinHandle<'_, T>> = (1..limit.min(cores()))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, &work).ok())
            .collect();
        let mut results = vec![work()];
        for helper in helpers {
            results.push(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    })
}

/// Applies `task` to each item on all cores, and returns the results in the order of the items.
pub(crate) fn map<I, T>(items: I, task: impl Fn(I::Item) -> T + Sync) -> Vec<T>
where
    I: ExactSizeIterator + Send,
    T: Send,
{
    let count = items.len();
    let queue = Mutex::new(items.enumerate());
    let work = || -> Vec<(usize, T)> {
        let taken = std::iter::from_fn(|| queue.lock().next());
        taken.map(|(index, item)| (index, task(item))).collect()
    };
    let mut results: Vec<(usize, T)> = on_each_core(count, work).into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
