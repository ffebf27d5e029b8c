//! What a call may touch, and whom its faults reach.

mod canaries;
