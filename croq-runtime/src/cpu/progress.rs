//! Tells threads that poll an atomic for ever from those that wait for slow work on another core.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::device::lock;

/// How long a whole launch may do nothing but poll.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Progress {
    has_moved: AtomicBool,
    last_seen: Mutex<Instant>,
}

impl Progress {
    pub fn new() -> Progress {
        Progress { has_moved: AtomicBool::new(true), last_seen: Mutex::new(Instant::now()) }
    }

    pub fn note(&self) {
        // Only reading keeps the cores from fighting over the line.
        if !self.has_moved.load(Ordering::Relaxed) {
            self.has_moved.store(true, Ordering::Relaxed);
        }
    }

    pub fn has_stalled(&self) -> bool {
        let mut last_seen = lock(&self.last_seen);
        if self.has_moved.swap(false, Ordering::Relaxed) {
            *last_seen = Instant::now();
        }
        last_seen.elapsed() > PATIENCE
    }
}
