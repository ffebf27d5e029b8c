//! Takes a source through the stages. No stage runs another: only this folder knows their order.
//!
//! ```text
//! source ─ preprocess ─ parse ─┬─ sema ─ passes ─ lower ─ print ─→ a function's text and plan
//!          (this file)         └─ ..     (`function`, once for each function, type and tuning candidate)
//! ```

pub(crate) mod compilation;
mod function;
pub(crate) mod passes;
pub(crate) mod program;
pub(crate) mod raw;
pub(crate) mod specialise;
mod stand_ins;
mod tuning;

use std::collections::HashMap;
use std::sync::Arc;

use compilation::{Compilation, FailedFunction, Function};
use function::{Builder, Report};
use program::Program;
use specialise::{Recorder, Request};

use crate::base::diagnostic::{Diagnostic, tidied};
use crate::base::source::{Source, Sources, Span};
use crate::codegen::plan::SourceFiles;
use crate::options::{Dialect, Headers, Options, Stage};
use crate::sema::{Callees, SourceContext};
use crate::syntax::preprocess::{Preprocessed, preprocess};
use crate::syntax::{ast, parse};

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
    request: Option<&Request<'_>>,
) -> Compilation {
    let compilation = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || run(source, options, headers, request));
        thread.ok().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    compilation.unwrap_or_else(|| run(source, options, headers, request))
}

fn run(
    main: &Source,
    options: &Options,
    headers: &mut dyn Headers,
    request: Option<&Request<'_>>,
) -> Compilation {
    let mut sources = Sources::default();
    sources.add(main.clone());
    let mut recorder = Recorder(headers, Default::default());
    let mut directive_errors = Vec::new();
    let Preprocessed { tokens, macros, tested, edits, numbers, reads_target } =
        preprocess(&mut sources, options, &mut recorder, &mut directive_errors);
    if options.dialect != Dialect::Croqtile {
        return raw::compile(tokens, edits, sources, options, directive_errors);
    }
    let preprocessed =
        (options.is_program && options.last_stage == Stage::Preprocessing).then(|| program::spelled(&tokens));

    let mut errors = Vec::new();
    let mut program = match options.last_stage {
        Stage::Preprocessing => ast::Program::default(),
        _ => parse::program(tokens, options.skips_host_code || options.is_program, &mut errors),
    };

    sources.calls = std::mem::take(&mut program.calls);

    let callees = Callees::new(&program);
    let files = Arc::new(SourceFiles { main: sources.get(0).clone(), headers: recorder.1 });
    let strided_tensors = &options.strided_tensors;
    let builder = Builder {
        source_context: SourceContext {
            sources: &sources,
            callees: &callees,
            macros: &macros,
            strided_tensors,
        },
        items: &program.items,
        options,
        files: &files,
        tested: &tested,
        reads_target,
        request,
    };
    let mut report = Report::default();
    let (functions, failed) = compile_functions(&program, builder, &mut report, &mut errors);
    if functions.iter().any(|function| function.plan.signature.is_unsafe) {
        errors.extend(callees.refusals(&program.items));
    }
    let whole = options.is_program.then(|| {
        let defines = program::host_defines(options, reads_target);
        let mut whole =
            program::assemble(&program, &functions, edits, &numbers, &sources, &defines, &mut errors);
        if let Some(text) = &mut whole.global_functions {
            *text = raw::in_program::device_text(main, &defines, options, recorder.0);
        }
        whole
    });

    // With a header or a macro missing, the other errors would be guesses.
    let errors = tidied(if directive_errors.is_empty() { errors } else { directive_errors }, &sources);
    Compilation {
        functions,
        failed,
        raw: None,
        program: whole.filter(|_| errors.is_empty()).map(|whole| Program { preprocessed, ..whole }),
        errors,
        warnings: Vec::new(),
        remarks: tidied(report.remarks, &sources),
        ir: report.ir,
        printed: report.printed,
        sources,
    }
}

/// The functions of `program` that compile, and those that do not.
fn compile_functions(
    program: &ast::Program,
    builder: Builder<'_>,
    report: &mut Report,
    errors: &mut Vec<Diagnostic>,
) -> (Vec<Function>, Vec<FailedFunction>) {
    let mut functions = Vec::new();
    let mut failed = Vec::new();
    let mut names: HashMap<&str, Span> = HashMap::new();
    for name in &program.inline_names {
        if let Some(first) = names.insert(&name.text, name.span) {
            errors.push(
                defined_twice(name, first).help("rename one; for several types, use `auto` parameters"),
            );
        }
    }
    for instances in program.functions.iter().filter(|_| builder.options.last_stage == Stage::Generation) {
        let ast::Function { name, visibility, .. } = &instances[0];
        if let Some(first) = names.insert(&name.text, name.span) {
            let error = defined_twice(name, first)
                .help("rename one; for several element types, use `#[instantiate]`");
            errors.push(error);
            continue;
        }
        match builder.compile_instances(instances, report) {
            Ok(compiled) => functions.extend(compiled),
            Err(own) => {
                errors.extend(own);
                failed.push(builder.failed(name, visibility, instances));
            }
        }
    }
    for (name, visibility) in &program.unparsed {
        if names.insert(&name.text, name.span).is_none() {
            failed.push(builder.failed(name, visibility, &[]));
        }
    }
    (functions, failed)
}

fn defined_twice(name: &ast::Name, other: Span) -> Diagnostic {
    Diagnostic::new(name.span, format!("there is already a function `{}`", name.text))
        .note(other, "it is first defined")
}
