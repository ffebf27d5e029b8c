//! Who runs a statement, and how far its threads can be brought together there.

use super::{Level, Threads};

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExecInfo {
    /// The threads that can reach it.
    pub active: Threads,
    /// The widest level whose active threads all reach it together.
    pub uniform: Level,
    /// Those of the active threads that carry it out.
    pub executing: Threads,
    /// The active threads in one instance of this level share one execution of it.
    pub scope: Level,
    /// One worker in each instance of this level carries it out: the first that has not yielded.
    pub election: Option<Level>,
    /// For a branch or a loop, the widest level that its own run-time condition or trip count keeps together.
    pub parting: Level,
    /// The widest barrier that can stand before it, once the branches around it are predicated.
    pub attainable: Level,
    /// What keeps that from being the whole block.
    pub obstacle: Option<Obstacle>,
    /// It is a branch whose threads wait for a signal that other threads give further on.
    pub awaits_others: bool,
    /// It comes between such a branch and the end of the statement that gives the signal.
    pub is_awaited: bool,
}

/// Why the threads that have parted ways around a statement cannot meet there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// Those in a branch wait for the others.
    Wait,
    /// They make different numbers of trips through a loop.
    Loop,
    /// They take turns, by a lock.
    Lock,
}

impl ExecInfo {
    pub fn new(active: Threads, uniform: Level) -> ExecInfo {
        ExecInfo {
            active,
            uniform,
            executing: active,
            scope: Level::Thread,
            election: None,
            parting: Level::Block,
            attainable: uniform,
            obstacle: None,
            awaits_others: false,
            is_awaited: false,
        }
    }
}
