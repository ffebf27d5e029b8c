//! Text to syntax tree: lex, preprocess, parse.

pub(crate) mod ast;
mod condition;
pub(crate) mod cpp;
pub(crate) mod inlined;
pub(crate) mod lex;
mod macros;
pub(crate) mod parse;
pub(crate) mod preprocess;
mod system_macros;

pub use preprocess::is_directive;
