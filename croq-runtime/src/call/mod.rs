//! A call: it checks its arguments against the signature, binds them to an executable, and runs that.
//!
//! `function` is the entry point, and `run` has the steps of one call.

mod aliasing;
pub(crate) mod arguments;
mod binding;
mod copy;
mod faults;
pub(crate) mod function;
pub(crate) mod graph;
mod host_program;
mod prepare;
mod raw_kernels;
pub(crate) mod results;
mod run;
mod submit;
mod tuning;
pub(crate) mod untyped;
mod values;
