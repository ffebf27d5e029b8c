//! The C++ around and inside `__co__` functions, which is passed on to a C++ compiler.

pub(crate) mod items;
pub(crate) mod scopes;
pub(crate) mod verbatim;
