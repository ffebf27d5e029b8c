//! What the compiler gives back.

use super::program::Program;
use super::raw::RawUnit;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::codegen::cuda::tree::Needs;
use crate::codegen::plan::Plan;

/// One compiled `__co__` function.
#[derive(Clone, Debug)]
pub struct Function {
    /// The lines of its doc comment.
    pub doc: Vec<String>,
    /// Its `pub` or `pub(..)`, or nothing.
    pub visibility: String,
    /// The type that `#[instantiate]` gave this copy of it. The copies of a function come in a row.
    pub instance: Option<Type>,
    /// Its name in the source.
    pub span: Span,
    /// Its kernels, with the prelude that they need.
    pub cuda: String,
    /// What it does on the host.
    pub plan: Plan,
    pub(crate) needs: Needs,
}

/// What callers need of a function that has errors.
#[derive(Clone, Debug)]
pub struct FailedFunction {
    /// Its name.
    pub name: String,
    /// Where that stands.
    pub span: Span,
    /// As in [`Function`].
    pub visibility: String,
    /// Its copies, with no kernels. There are none if the errors leave its signature unknown.
    pub instances: Vec<Function>,
}

/// What became of a source.
#[derive(Clone, Debug)]
pub struct Compilation {
    /// The texts that spans point into.
    pub sources: Sources,
    /// The functions that have no errors.
    pub functions: Vec<Function>,
    /// The others.
    pub failed: Vec<FailedFunction>,
    /// What a raw source gives instead.
    pub raw: Option<RawUnit>,
    /// The texts of the whole source, if they are asked for and it has no errors.
    pub program: Option<Program>,
    /// What is wrong with those, and with the text around them.
    pub errors: Vec<Diagnostic>,
    /// What compiles, but may not mean what it seems to.
    pub warnings: Vec<Diagnostic>,
    /// The optimisations that did not apply, each at the statement that prevented it.
    pub remarks: Vec<Diagnostic>,
    /// The IR of the functions, if [`crate::Options::ir_dump`] asks for it.
    pub ir: String,
    /// What `print!` and `println!` wrote.
    pub printed: String,
}
