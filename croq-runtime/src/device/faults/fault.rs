//! A fault that has been found, and who has been told of it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};

/// A thread of the host. Unlike the standard library's id, it can still be asked for while the process exits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Thread(u64);

impl Thread {
    pub fn current() -> Thread {
        thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
        if NUMBER.get() == 0 {
            NUMBER.set(next_number());
        }
        Thread(NUMBER.get())
    }
}

/// A number that is not zero, and is greater than all those before it.
pub(crate) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The call that a fault comes from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    /// Later calls have greater numbers.
    pub number: u64,
    /// Nobody knows which thread replays a graph.
    pub caller: Option<Thread>,
}

impl Origin {
    pub fn this_call() -> Origin {
        Origin { number: next_number(), caller: Some(Thread::current()) }
    }

    pub fn a_replay() -> Origin {
        Origin { number: next_number(), caller: None }
    }
}

pub(crate) struct Fault {
    error: Error,
    pub origin: Origin,
    delivery: Mutex<Delivery>,
}

#[derive(Default)]
struct Delivery {
    told: Vec<Thread>,
    /// It has reached someone who wanted the data that it spoils.
    has_reached_a_reader: bool,
    /// The thread that made the call, once its own wait for the device has reported the fault.
    acknowledged_by: Option<Thread>,
}

impl Fault {
    pub fn new(error: Error, origin: Origin) -> Arc<Fault> {
        Arc::new(Fault { error, origin, delivery: Mutex::default() })
    }

    pub fn is_known_to(&self, thread: Thread) -> bool {
        self.delivery.lock().told.contains(&thread)
    }

    /// Whether `thread` has asked for the outcome of its own call, and so may look at what that has left.
    pub fn is_acknowledged_by(&self, thread: Thread) -> bool {
        self.delivery.lock().acknowledged_by == Some(thread)
    }

    pub fn is_known_to_anyone(&self) -> bool {
        !self.delivery.lock().told.is_empty()
    }

    /// Whether a wait for the whole device is still to report it to `thread`. The first thread to wait is told, in
    /// case the caller never waits, and so is the caller, in case that was another thread.
    pub fn is_due_to(&self, thread: Thread) -> bool {
        let delivery = self.delivery.lock();
        let is_callers = self.origin.caller == Some(thread) && !delivery.told.contains(&thread);
        !delivery.has_reached_a_reader && (delivery.told.is_empty() || is_callers)
    }

    pub fn is_due_to_anyone(&self) -> bool {
        self.is_due_to(self.origin.caller.unwrap_or_else(Thread::current))
    }
}

/// Who a report goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recipient {
    /// Someone who wants the data that the faults spoil.
    Reader,
    /// Someone who waits for a whole device.
    Waiter,
}

/// Faults, in the order of their calls.
#[derive(Clone, Default)]
pub(crate) struct Report(BTreeMap<u64, Arc<Fault>>);

impl Report {
    /// A program may fault for ever and never look, so a report must not grow for ever.
    const MOST_KEPT: usize = 256;
    const MOST_SHNUMBER: usize = 4;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A report that is full drops a fault that is known already, or else keeps its first ones and its last.
    pub(crate) fn add(&mut self, fault: &Arc<Fault>) {
        self.0.insert(fault.origin.number, fault.clone());
        if self.0.len() > Report::MOST_KEPT {
            let known = self.0.values().find(|fault| fault.is_known_to_anyone());
            if let Some(number) = known.or(self.0.values().nth_back(1)).map(|fault| fault.origin.number) {
                self.0.remove(&number);
            }
        }
    }

    pub fn merge(&mut self, other: &Report) {
        for fault in other.0.values() {
            self.add(fault);
        }
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&Fault) -> bool) {
        self.0.retain(|_, fault| keeps(fault));
    }

    /// The number of its latest call, or 0.
    pub(crate) fn latest(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(number, _)| *number)
    }

    /// The first fault, with a note on the others. Nobody counts as told.
    pub fn peek(&self) -> Result<()> {
        let mut faults = self.0.values();
        let Some(first) = faults.next() else { return Ok(()) };
        let mut error = first.error.clone();
        for later in faults.by_ref().take(Report::MOST_SHNUMBER - 1) {
            error = error.and(&format!("\nnote: a later call has failed too: {}", later.error));
        }
        if faults.len() > 0 {
            error = error.and("\nnote: more calls have failed after those");
        }
        Err(error)
    }

    /// As [`Report::peek`], and this thread counts as told of all the faults.
    pub fn deliver(&self, recipient: Recipient) -> Result<()> {
        let thread = Thread::current();
        let is_old = self.0.values().all(|fault| fault.is_known_to(thread));
        for fault in self.0.values() {
            let mut delivery = fault.delivery.lock();
            delivery.has_reached_a_reader |= recipient == Recipient::Reader;
            if recipient == Recipient::Waiter && fault.origin.caller.is_none_or(|caller| caller == thread) {
                delivery.acknowledged_by = Some(thread);
            }
            if !delivery.told.contains(&thread) {
                delivery.told.push(thread);
            }
        }
        const REMINDER: &str = "\nnote: this was reported before, and stays on the data that it spoils; write the tensor anew, or call `clear_fault` on it";
        self.peek().map_err(|error| if is_old { error.and(REMINDER) } else { error })
    }
}
