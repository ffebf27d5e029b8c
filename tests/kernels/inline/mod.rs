//! Inline functions. Their callers' wrappers stay safe.
#![forbid(unsafe_code)]

mod control;
mod front_ends;
mod random_returns;
mod refusals;
mod tiles;
mod views;
