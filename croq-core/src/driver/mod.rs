//! Takes the functions of a source through every stage.

pub(crate) mod compilation;
pub(crate) mod program;
pub(crate) mod raw;
pub(crate) mod specialise;
mod tuning;

use std::collections::{HashMap, HashSet};

use crate::base::diagnostic::{Diagnostic, tidied};
use crate::base::source::{Source, Sources};
use crate::codegen::cuda::{lower, print};
use crate::codegen::plan::SpecializationSource;
use crate::options::{Dialect, Headers, Options, Stage};
use crate::sema::{Callees, Constants, SourceContext};
use crate::stand_ins::{Progress, Search};
use crate::syntax::ast;
use crate::syntax::cpp::items::Item;
use crate::syntax::preprocess::Preprocessed;
use crate::{ir, sema, syntax};
use compilation::{Compilation, FailedFunction, Function};
use program::Program;
use specialise::{Recorder, Request, listed};
use tuning::Settings;

/// The search for stand-in values checks about this many statements in all before it gives up.
const SEARCH_EFFORT: usize = 8_000;

type Outcome<T> = Result<T, Vec<Diagnostic>>;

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
    let (mut sources, mut directive_errors, mut errors) = (Sources::default(), Vec::new(), Vec::new());
    let mut recorder = Recorder(headers, Default::default());
    sources.add(main.clone());
    let Preprocessed { tokens, macros, tested, edits, numbers } =
        syntax::preprocess::preprocess(&mut sources, options, &mut recorder, &mut directive_errors);
    if options.dialect != Dialect::Croqtile {
        return raw::compile(tokens, edits, sources, options, directive_errors);
    }
    let preprocessed =
        (options.is_program && options.last_stage == Stage::Preprocessing).then(|| program::spelled(&tokens));
    let program = match options.last_stage {
        Stage::Preprocessing => ast::Program::default(),
        _ => syntax::parse::program(tokens, options.skips_host_code || options.is_program, &mut errors),
    };
    let (callees, mut printed) = (Callees::new(&program), String::new());
    let builder = Builder {
        source_context: SourceContext { sources: &sources, callees: &callees, macros: &macros },
        items: &program.items,
        options,
    };
    let mut compile_with = |function: &ast::Function, settings: &[(String, i64)]| -> Outcome<Function> {
        let constants =
            Constants { values: request.map_or(&[], |request| request.constants), settings, is_probe: false };
        let (mut compiled, needed) = builder.build(function, constants, &mut printed)?;
        if !needed.is_empty() {
            let values = builder.probe(function, settings, &mut compiled, needed)?;
            let (main, headers, options) = (main.clone(), recorder.1.clone(), options.clone());
            compiled.plan.recipe = Some(SpecializationSource {
                values,
                main,
                headers,
                options,
                instance: function.instance,
                settings: settings.to_vec(),
            });
        }
        Ok(compiled)
    };
    let mut compile = |function: &ast::Function| -> Outcome<Function> {
        let (Some(tuning), None) = (&function.tuning, request) else {
            return compile_with(function, request.map_or(&[], |request| request.settings));
        };
        let (mut candidates, mut failures) = (Vec::new(), Vec::new());
        for settings in
            tuning::combinations(tuning, &tested, options, &sources).map_err(|error| vec![error])?
        {
            match compile_with(function, &settings) {
                Ok(compiled) => candidates.push((settings, compiled)),
                Err(errors) => failures.push((settings, errors)),
            }
        }
        if candidates.is_empty() {
            Err(first_failure(failures))
        } else {
            tuning::gather(tuning, candidates).map_err(|error| vec![error])
        }
    };
    let is_wanted = |function: &&ast::Function| -> bool {
        request.is_none_or(|request| {
            (request.name, request.instance) == (&function.name.text, function.instance)
        })
    };
    let outline = |name: &ast::Name, visibility: &str, instances: &[ast::Function]| -> FailedFunction {
        let instances: Option<Vec<Function>> =
            instances.iter().map(|function| builder.outline(function)).collect();
        FailedFunction {
            name: name.text.clone(),
            span: name.span,
            visibility: visibility.to_string(),
            instances: instances.unwrap_or_default(),
        }
    };
    let (mut functions, mut outlines, mut names) = (Vec::new(), Vec::new(), HashMap::new());
    for instances in program.functions.iter().filter(|_| options.last_stage == Stage::Generation) {
        let ast::Function { name, visibility, .. } = &instances[0];
        if let Some(first) = names.insert(&name.text, name.span) {
            let error = Diagnostic::new(name.span, format!("there is already a function `{}`", name.text));
            errors.push(
                error
                    .note(first, "it is first defined")
                    .help("rename one; for several element types, use `#[instantiate]`"),
            );
            continue;
        }
        match instances.iter().filter(is_wanted).map(&mut compile).collect::<Outcome<Vec<Function>>>() {
            Ok(compiled) => functions.extend(compiled),
            Err(own) => {
                errors.extend(own);
                outlines.push(outline(name, visibility, instances));
            }
        }
    }
    let unparsed = program.unparsed.iter().filter(|(name, _)| names.insert(&name.text, name.span).is_none());
    outlines.extend(unparsed.map(|(name, visibility)| outline(name, visibility, &[])));
    if functions.iter().any(|function| function.plan.is_unsafe) {
        errors.extend(callees.refusals(&program.items));
    }
    let whole = options
        .is_program
        .then(|| program::assemble(&program, &functions, edits, &numbers, &sources, options, &mut errors));
    // With a header or a macro missing, the other errors would be guesses.
    let errors = tidied(if directive_errors.is_empty() { errors } else { directive_errors });
    let whole = whole.filter(|_| errors.is_empty()).map(|whole| Program { preprocessed, ..whole });
    Compilation {
        functions,
        outlines,
        raw: None,
        program: whole,
        errors,
        warnings: Vec::new(),
        printed,
        sources,
    }
}

/// Takes functions from the checker on.
#[derive(Clone, Copy)]
struct Builder<'a> {
    source_context: SourceContext<'a>,
    items: &'a [Item],
    options: &'a Options,
}

impl Builder<'_> {
    /// The function, and the values that it needs as constants. If there are any, it has no launches.
    fn build(
        self,
        function: &ast::Function,
        constants: Constants<'_>,
        printed: &mut String,
    ) -> Outcome<(Function, Vec<String>)> {
        let (checked, needed) = sema::check(function, self.source_context, constants, printed)?;
        self.generate(function, checked).map(|compiled| (compiled, needed))
    }

    fn outline(self, function: &ast::Function) -> Option<Function> {
        let parameters = function.tuning.iter().flat_map(|tuning| &tuning.parameters);
        let settings: Settings = parameters.map(|(name, values)| (name.text.clone(), values[0])).collect();
        self.generate(function, sema::outline(function, self.source_context, &settings)?).ok()
    }

    fn generate(self, function: &ast::Function, checked: ir::Function) -> Outcome<Function> {
        let (mut plan, unit) = lower::lower(checked, self.items, self.source_context.sources, self.options)?;
        let cuda = print::emit(&unit, &mut plan);
        let (doc, visibility) = (function.doc.clone(), function.visibility.clone());
        Ok(Function {
            doc,
            visibility,
            instance: function.instance,
            span: function.name.span,
            cuda,
            plan,
            needs: unit.needs,
        })
    }

    /// Compiles `function` for stand-in values, to find its errors and the rest of its signature now.
    /// Returns the entries of its plan's values that it has to be specialised on.
    fn probe(
        self,
        function: &ast::Function,
        settings: &[(String, i64)],
        general: &mut Function,
        names: Vec<String>,
    ) -> Outcome<Vec<usize>> {
        let (values, Function { cuda, plan, needs, .. }) = self.with_stand_ins(function, settings, names)?;
        general.needs = needs;
        for (own, probed) in general.plan.tensors.iter_mut().zip(&plan.tensors) {
            own.is_mutable = probed.is_mutable;
        }
        general.plan.is_unsafe = plan.is_unsafe;
        general.plan.target = plan.target;
        general.cuda =
            format!("// This is compiled anew for each value. Here it is with {}.\n{cuda}", listed(&values));
        let is_constant = |index: &usize| -> bool {
            values.iter().any(|(name, _)| *name == general.plan.values[*index].name)
        };
        Ok((0..general.plan.values.len()).filter(is_constant).collect())
    }

    /// The first stand-ins for which `function` compiles, and the result.
    fn with_stand_ins(
        self,
        function: &ast::Function,
        settings: &[(String, i64)],
        names: Vec<String>,
    ) -> Outcome<(Settings, Function)> {
        let numbers = function.numbers.iter().copied().chain(settings.iter().map(|(_, value)| *value));
        let mut search = Search::new(names, numbers);
        let mut failures = Vec::new();
        let mut attempts_left: Option<usize> = None;
        while attempts_left != Some(0)
            && let Some(values) = search.proposal()
        {
            let constants = Constants { values: &values, settings, is_probe: true };
            let checked = sema::check(function, self.source_context, constants, &mut String::new());
            let is_checked = checked.is_ok();
            let outcome = match checked {
                Ok((_, more)) if !more.is_empty() => {
                    search.add_names(more);
                    continue;
                }
                Ok((checked, _)) => self.generate(function, checked),
                Err(errors) => Err(errors),
            };
            let errors = match outcome {
                Ok(compiled) => return Ok((values, compiled)),
                Err(errors) => errors,
            };
            let first_error = errors.iter().map(|error| error.span.start).min().unwrap_or_default();
            search.reject(Progress { is_checked, first_error });
            match &mut attempts_left {
                Some(left) => *left -= 1,
                None => {
                    failures.push((values, errors));
                    attempts_left = search.is_past_the_usual().then(|| further_attempts(function, &failures));
                }
            }
        }
        Err(first_failure(failures))
    }
}

/// How many more stand-ins to try on a function for which the usual ones have had these failures.
fn further_attempts(function: &ast::Function, failures: &[(Settings, Vec<Diagnostic>)]) -> usize {
    let mut statements = 0;
    for stmt in &function.body {
        stmt.any(&mut |_| {
            statements += 1;
            false
        });
    }
    let attempts = (SEARCH_EFFORT / statements.max(8)).max(32);
    let is_in_all = |error: &Diagnostic| -> bool { failures.iter().all(|(_, own)| own.contains(error)) };
    match &failures[0].1[..] {
        // The parser has reported its errors.
        [] => 0,
        // An error that no value has changed is most likely a plain mistake, and the user is waiting for it.
        errors if errors.iter().any(is_in_all) => attempts / 16,
        _ => attempts,
    }
}

/// The errors of the first of several attempts. Those that differ between attempts say what was tried.
fn first_failure(mut failures: Vec<(Settings, Vec<Diagnostic>)>) -> Vec<Diagnostic> {
    let (tried, errors) = failures.swap_remove(0);
    let messages: Vec<HashSet<&str>> =
        failures.iter().map(|(_, own)| own.iter().map(|error| &*error.message).collect()).collect();
    let explain = |error: Diagnostic| -> Diagnostic {
        match messages.iter().all(|own| own.contains(&*error.message)) {
            true => error,
            false => {
                Diagnostic { message: format!("{} (tried with {})", error.message, listed(&tried)), ..error }
            }
        }
    };
    errors.into_iter().map(explain).collect()
}
