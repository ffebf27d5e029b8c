//! The Croqtile compiler: source in; CUDA text, a launch plan and diagnostics out.
//!
//! This is an internal crate of `croqtile`, with no stable interface of its own.
//!
//! Invariant: it never touches Rust tokens, a driver, a file or the environment.

mod check;
mod code;
mod diagnostic;
mod emit;
mod ir;
mod lower;
mod passes;
pub mod plan;
mod source;
mod sym;
mod syntax;
mod types;

pub use diagnostic::Diagnostic;
pub use emit::KERNELS_MARKER;
pub use source::{Source, Sources, Span};
pub use syntax::is_directive;

/// How to read a source.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Macros given from outside, as by `-D`. They win over a `#define` of the same name.
    pub defines: Vec<(String, String)>,
    /// Pass over whatever is not a `__co__` function, as host C++, instead of reporting it.
    pub skips_host_code: bool,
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
}

/// What became of a source.
#[derive(Clone, Debug)]
pub struct Compilation {
    /// The texts that spans point into.
    pub sources: Sources,
    /// The functions that have no errors.
    pub functions: Vec<Function>,
    /// The errors of the others.
    pub errors: Vec<Diagnostic>,
    /// What `print!` and `println!` wrote.
    pub printed: String,
}

/// Room for the deepest nesting that the parser accepts, in an unoptimised build.
const STACK_BYTES: usize = 64 << 20;

/// Compiles every `__co__` function in `source`.
pub fn compile(source: Source, options: &Options, headers: &mut dyn Headers) -> Compilation {
    let on_own_stack = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || run(source.clone(), options, headers));
        thread.ok().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    on_own_stack.unwrap_or_else(|| run(source, options, headers))
}

fn run(source: Source, options: &Options, headers: &mut dyn Headers) -> Compilation {
    let (mut sources, mut functions, mut errors) = (Sources::default(), Vec::<Function>::new(), Vec::new());
    sources.add(source);
    let mut printed = String::new();
    let (program, macros) = match syntax::preprocess::preprocess(&mut sources, options, headers) {
        Ok((tokens, macros)) => {
            (syntax::parse::program(tokens, options.skips_host_code, &mut errors), macros)
        }
        Err(error) => return Compilation { sources, functions, errors: vec![error], printed },
    };
    let surroundings = check::Surroundings { sources: &sources, items: &program.items, macros: &macros };
    let mut compile_one = |function: &syntax::ast::Function| -> Result<Function, Vec<Diagnostic>> {
        let checked = check::check(function, surroundings, &mut printed)?;
        let (plan, unit) = lower::lower(checked, &program.items, &sources).map_err(|error| vec![error])?;
        let (doc, visibility) = (function.doc.clone(), function.visibility.clone());
        Ok(Function {
            doc,
            visibility,
            instance: function.instance,
            span: function.name.span,
            cuda: emit::emit(&unit),
            plan,
        })
    };
    let mut names = std::collections::HashSet::new();
    for instances in &program.functions {
        let name = &instances[0].name;
        if !names.insert(&name.text) {
            errors.push(Diagnostic::new(name.span, format!("there is already a function `{}`", name.text)));
            continue;
        }
        match instances.iter().map(&mut compile_one).collect::<Result<Vec<Function>, Vec<Diagnostic>>>() {
            Ok(compiled) => functions.extend(compiled),
            Err(own) => errors.extend(own),
        }
    }
    Compilation { sources, functions, errors, printed }
}
