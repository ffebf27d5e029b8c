//! The Croqtile compiler: source in; CUDA text, a launch plan and diagnostics out.
//!
//! This is an internal crate of `croqtile`, with no stable interface of its own.
//!
//! Invariant: it never touches Rust tokens, a driver, a file or the environment.

mod check;
mod code;
mod diagnostic;
mod driver;
mod emit;
mod ir;
mod lower;
mod passes;
pub mod plan;
mod program;
mod raw;
mod source;
mod specialise;
mod stand_ins;
mod sym;
mod syntax;
mod tuning;
mod types;

pub use diagnostic::Diagnostic;
pub use emit::KERNELS_MARKER;
pub use program::{HOST_FLOATS, Program};
pub use raw::{RawFunction, RawKind, RawUnit};
pub use source::{MAX_SOURCE_BYTES, Source, Sources, Span};
pub use specialise::{Recipe, specialise};
pub use syntax::is_directive;

/// How to read a source.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// Macros given from outside, as by `-D`. They win over a `#define` of the same name.
    pub defines: Vec<(String, String)>,
    /// What the source is written in.
    pub dialect: plan::Dialect,
    /// Pass over whatever is not a `__co__` function, as host C++, instead of reporting it.
    pub skips_host_code: bool,
    /// Insert no barriers, fences or waits for stores. It is for testing the checked device.
    pub omits_barriers: bool,
    /// Leave the ragged ends of rows to TMA stores, which write past them. It, too, is for testing that.
    pub omits_store_tails: bool,
    /// Guard no index on the device. Every function is then unsafe.
    pub omits_guards: bool,
    /// Give a [`Program`] too. It implies `skips_host_code`.
    pub is_program: bool,
    /// Only the last stage gives functions.
    pub last_stage: Stage,
}

/// How far to take a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub enum Stage {
    Preprocessing,
    Parsing,
    #[default]
    Generation,
}

/// Supplies the files that `#include "…"` names.
pub trait Headers: Send {
    /// The header `name`, as included from the source called `from`, or why it cannot be read.
    /// One file must always get the same [`Source::name`].
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String>;
}

/// One compiled `__co__` function.
#[derive(Clone, Debug)]
pub struct Function {
    /// The lines of its doc comment.
    pub doc: Vec<String>,
    /// Its `pub` or `pub(..)`, or nothing.
    pub visibility: String,
    /// The type that `#[instantiate]` gave this copy of it. The copies of a function come in a row.
    pub instance: Option<plan::Type>,
    /// Its name in the source.
    pub span: Span,
    /// Its kernels, with the prelude that they need.
    pub cuda: String,
    /// What it does on the host.
    pub plan: plan::Plan,
    needs: code::Needs,
}

/// What callers need of a function that has errors.
#[derive(Clone, Debug)]
pub struct Outline {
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
    pub outlines: Vec<Outline>,
    /// What a raw source gives instead.
    pub raw: Option<RawUnit>,
    /// The texts of the whole source, if they are asked for and it has no errors.
    pub program: Option<Program>,
    /// What is wrong with those, and with the text around them.
    pub errors: Vec<Diagnostic>,
    /// What compiles, but may not mean what it seems to.
    pub warnings: Vec<Diagnostic>,
    /// What `print!` and `println!` wrote.
    pub printed: String,
}

/// Room for the deepest nesting that the parser accepts, in an unoptimised build.
const STACK_BYTES: usize = 64 << 20;

/// Compiles every `__co__` function in `source`.
pub fn compile(source: Source, options: &Options, headers: &mut dyn Headers) -> Compilation {
    on_own_stack(&source, options, headers, None)
}

fn on_own_stack(
    source: &Source,
    options: &Options,
    headers: &mut dyn Headers,
    request: Option<&specialise::Request<'_>>,
) -> Compilation {
    let compilation = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || driver::run(source, options, headers, request));
        thread.ok().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    compilation.unwrap_or_else(|| driver::run(source, options, headers, request))
}
