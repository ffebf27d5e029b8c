//! Runs kernels and checks their values against plain Rust. `CROQ_DEVICE` picks where they run.

// Wrappers must not need `unsafe` in the crate that defines them.
#![forbid(unsafe_code)]

mod arguments;
mod barriers;
mod copies;
mod events;
mod front_ends;
mod guards;
mod matmul;
mod mma;
mod scalars;
mod support;
mod tensors;
mod tma;
