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
    /// The `pub` or `pub(..)` before the function, or nothing.
    pub visibility: String,
    /// The parameters of `#[instantiate]`, each with its type in this copy. The copies of a function come in a row.
    pub instance: Vec<(String, Type)>,
    /// The name that the source gives it.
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
    /// The `pub` or `pub(..)` before the function, or nothing.
    pub visibility: String,
    /// The function for each type that it is instantiated with, without kernels. There are none if the errors leave
    /// its signature unknown.
    pub instances: Vec<Function>,
}

/// The result of compiling one source.
#[derive(Clone, Debug)]
pub struct Compilation {
    /// The texts that spans point into.
    pub sources: Sources,
    /// The functions that have no errors.
    pub functions: Vec<Function>,
    /// The functions that have errors.
    pub failed: Vec<FailedFunction>,
    /// What a source of raw CUDA or C++ gives instead of functions.
    pub raw: Option<RawUnit>,
    /// The texts of the whole source, if they are asked for and it has no errors.
    pub program: Option<Program>,
    /// The errors in the functions and in the text around them.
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
