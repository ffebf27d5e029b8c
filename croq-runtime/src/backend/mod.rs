//! The two back ends. Each builds a module from a [`source::ModuleSource`], and runs a [`launch::PreparedLaunch`] of it.
//!
//! Invariant: this layer sees addresses and sizes, never a tensor or the arguments of a call.

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod launch;
pub(crate) mod source;
pub(crate) mod tensor_map;
