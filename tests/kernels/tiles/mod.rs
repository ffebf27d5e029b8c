//! Tile values: what users write with them, their multiplies, and random programs of them.

mod model;
mod multiplies;
mod random_programs;
mod values;
