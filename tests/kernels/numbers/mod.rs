//! Integers and floats mean the same under every operator, builtin and conversion.

mod model;
mod random_integers;
