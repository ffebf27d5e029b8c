//! The Croqtile compiler: source in; CUDA text, a launch plan and diagnostics out.
//!
//! This is an internal crate of `croqtile`, with no stable interface of its own.
//!
//! Invariant: it never touches Rust tokens, a driver, a file or the environment.

mod analysis;
mod base;
mod codegen;
mod driver;
mod ir;
mod options;
mod resolve;
mod sema;
mod syntax;
mod target;
mod transform;

pub use base::diagnostic::Diagnostic;
pub use base::render::Severity;
pub use base::source::{MAX_SOURCE_BYTES, Source, Sources, Span};
pub use codegen::cuda::print::KERNELS_MARKER;
pub use codegen::plan;
pub use codegen::plan::SpecializationSource;
pub use driver::compilation::{Compilation, FailedFunction, Function};
pub use driver::compile;
pub use driver::passes::pass_names;
pub use driver::program::{HOST_FLOATS, Program};
pub use driver::raw::in_program::module_of_global_functions;
pub use driver::raw::{RawFunction, RawKind, RawUnit};
pub use driver::specialise::{compiles, recompile, specialise};
pub use options::{Headers, IrDump, Options, Stage};
pub use syntax::is_directive;
pub use target::{CudaVersion, Feature, Features, Target, ToolkitFeature};
