//! What each GPU architecture has, and its limits.

/// The most shared memory that a block can have on any GPU, and so on the CPU.
pub const MAX_SHARED_BYTES: u32 = 227 * 1024;
