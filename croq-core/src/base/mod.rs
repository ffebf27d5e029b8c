//! What every stage shares: sources, diagnostics, types, operators and symbolic integers.

pub(crate) mod diagnostic;
pub(crate) mod dialect;
pub(crate) mod machine;
pub(crate) mod operators;
pub(crate) mod render;
pub(crate) mod source;
pub(crate) mod sym;
pub(crate) mod types;
