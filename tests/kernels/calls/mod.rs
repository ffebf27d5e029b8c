//! What a call may touch, and whom its faults reach.

mod aliasing;
mod bools;
mod canaries;
mod faults;
mod graphs;
mod grids;
mod zeros;
