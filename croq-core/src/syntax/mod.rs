//! Text to syntax tree: lex, preprocess, parse.

pub(crate) mod ast;
mod condition;
pub(crate) mod cpp_scopes;
pub(crate) mod lex;
mod macros;
pub(crate) mod parse;
pub(crate) mod passthrough;
pub(crate) mod preprocess;
mod system_macros;
pub(crate) mod verbatim;

pub use preprocess::is_directive;
