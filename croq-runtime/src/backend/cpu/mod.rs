//! The CPU back end. It builds the generated text against a model of the GPU and runs it: blocks
//! spread over the cores, and the threads of a block take turns as fibers.
//!
//! Synchronisation is modelled here in Rust. Whatever loops over elements is in `model.hpp`,
//! because that is optimised even when this crate is not.

mod block;
pub(crate) mod checked;
pub(crate) mod compiler;
mod machine;
pub(crate) mod model;
pub(crate) mod module;
mod progress;
