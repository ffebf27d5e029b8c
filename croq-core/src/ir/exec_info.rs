//! Who runs a statement, and how far its threads can be brought together there.

use super::{Level, Threads};

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExecInfo {
    /// The threads that can reach the statement.
    pub active: Threads,
    /// The widest level whose active threads all reach the statement together.
    pub uniform: Level,
    /// Each block of a cluster comes to the statement as often as the others.
    pub is_common_to_cluster: bool,
    /// The active threads that execute the statement.
    pub executing: Threads,
    /// The active threads in one instance of this level share one execution, as those of a block share a copy.
    pub scope: Level,
    /// One thread in each instance of this level executes the statement: the first that has not exited.
    pub election: Option<Level>,
    /// For a branch or a loop, the widest level that its own run-time condition or trip count keeps together.
    pub parting: Level,
    /// The widest barrier that can stand before the statement, once the branches around it are predicated.
    pub attainable: Level,
    /// The same as `attainable`, if no loop is to wait for its slowest thread. That takes a vote in each iteration.
    pub attainable_without_vote: Level,
    /// What keeps `attainable` from being the whole block.
    pub obstacle: Option<Obstacle>,
    /// The statement is a branch whose threads wait for a signal that other threads give further on.
    pub awaits_others: bool,
    /// The statement comes between such a branch and the end of the statement that gives the signal.
    pub is_awaited: bool,
    /// Such a branch comes before the statement, so its threads could not come to a barrier just before it.
    pub is_inside_handshake: bool,
}

/// Why the threads that have parted ways around a statement cannot meet there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// The threads in a branch wait for a signal from the others.
    Wait,
    /// The threads make different numbers of iterations of a loop in which they wait for signals.
    Loop,
    /// The threads hold a lock one after the other.
    Lock,
}

impl ExecInfo {
    pub fn new(active: Threads, uniform: Level) -> ExecInfo {
        ExecInfo {
            active,
            uniform,
            is_common_to_cluster: false,
            executing: active,
            scope: Level::Thread,
            election: None,
            parting: Level::Block,
            attainable: uniform,
            attainable_without_vote: uniform,
            obstacle: None,
            awaits_others: false,
            is_awaited: false,
            is_inside_handshake: false,
        }
    }
}
