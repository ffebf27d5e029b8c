//! Runs kernels and checks their values against plain Rust. `CROQ_DEVICE` picks where they run.

mod arguments;
mod assignments;
mod barriers;
mod borrowed;
mod bounds;
mod builtins;
mod choices;
mod copies;
mod events;
mod for_loops;
mod frags;
// Wrappers must not need `unsafe` in the crate that defines them.
mod calls;
#[forbid(unsafe_code)]
mod front_ends;
mod futures;
mod gangs;
mod guards;
mod hardware;
mod host_code;
mod inline;
mod interop;
mod matmul;
mod mma;
mod mutants;
mod numbers;
mod operands;
mod order;
mod overlap;
mod overlap_edits;
mod races;
mod random;
mod random_views;
mod raw;
mod registers;
mod scalars;
mod shapes;
mod signatures;
mod sizes;
mod sources;
mod spellings;
mod support;
mod tensors;
mod threads;
mod tma;
mod tuning;
