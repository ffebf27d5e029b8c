//! A value in a tile never depends on which lanes hold it.

mod accumulators;
mod refusals;
mod rows;
mod shapes_ahead;
