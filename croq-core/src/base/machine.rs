//! The parts of the GPU that both the source and the IR name: memory spaces, levels of threads, and jumps.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Shared,
    Local,
}

/// The levels of threads in a block, from innermost to outermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Thread,
    Warp,
    Warpgroup,
    Block,
}

impl Level {
    pub const ALL: [Level; 4] = [Level::Thread, Level::Warp, Level::Warpgroup, Level::Block];

    pub fn name(self) -> &'static str {
        ["thread", "group", "group-4", "block"][self as usize]
    }

    /// The threads in one instance; for a block, the most it can have.
    pub fn threads(self) -> u32 {
        [1, 32, 128, 1024][self as usize]
    }
}

/// Blocks that run at the same time, and so can wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncScope {
    Cluster,
    /// All the blocks of a cooperative launch.
    Grid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Jump {
    Break,
    Continue,
    /// `yield`, which ends the thread.
    Exit,
}

/// How soon L2 should drop what a load brings.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Eviction {
    First,
    Last,
}
