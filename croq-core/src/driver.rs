//! Takes the functions of a source through every stage.

use std::collections::HashSet;

use crate::check::{self, Constants, Surroundings};
use crate::specialise::{Recipe, Recorder, Request, described};
use crate::syntax::{self, ast};
use crate::{Compilation, Diagnostic, Function, Headers, Options, Source, Sources, Stage, emit, lower};

/// Stand-ins for run-time values, tried in turn on a function that will be specialised: the first
/// value, and the step from each to the next.
const PROBES: [(i64, i64); 11] = [
    (64, 0),
    (256, 0),
    (16, 0),
    (4, 0),
    (1, 0),
    (32, 0),
    (128, 0),
    (512, 0),
    (16, 16),
    (128, -16),
    (1024, 0),
];

type Outcome<T> = Result<T, Vec<Diagnostic>>;

pub(crate) fn run(
    main: &Source,
    options: &Options,
    headers: &mut dyn Headers,
    request: Option<&Request<'_>>,
) -> Compilation {
    let (mut sources, mut functions, mut errors, mut printed) =
        (Sources::default(), Vec::new(), Vec::new(), String::new());
    let mut recorder = Recorder(headers, Default::default());
    sources.add(main.clone());
    let (program, macros) = match syntax::preprocess::preprocess(&mut sources, options, &mut recorder) {
        Ok(_) if options.last_stage == Stage::Preprocessing => Default::default(),
        Ok((tokens, macros)) => {
            (syntax::parse::program(tokens, options.skips_host_code, &mut errors), macros)
        }
        Err(error) => {
            return Compilation { sources, functions, errors: vec![error], warnings: Vec::new(), printed };
        }
    };
    let surroundings = Surroundings { sources: &sources, items: &program.items, macros: &macros };
    let mut compile = |function: &ast::Function| -> Outcome<Function> {
        let constants =
            Constants { values: request.map_or(&[], |request| request.constants), is_probe: false };
        let (mut compiled, needed) = build(function, surroundings, constants, &mut printed)?;
        if !needed.is_empty() {
            let values = probe(function, surroundings, &mut compiled, needed)?;
            let (main, headers, options) = (main.clone(), recorder.1.clone(), options.clone());
            compiled.plan.recipe =
                Some(Recipe { values, main, headers, options, instance: function.instance });
        }
        Ok(compiled)
    };
    let is_wanted = |function: &&ast::Function| -> bool {
        request.is_none_or(|request| {
            (request.name, request.instance) == (&function.name.text, function.instance)
        })
    };
    let mut names = HashSet::new();
    for instances in program.functions.iter().filter(|_| options.last_stage == Stage::Generation) {
        let name = &instances[0].name;
        if !names.insert(&name.text) {
            errors.push(Diagnostic::new(name.span, format!("there is already a function `{}`", name.text)));
            continue;
        }
        match instances.iter().filter(is_wanted).map(&mut compile).collect::<Outcome<Vec<Function>>>() {
            Ok(compiled) => functions.extend(compiled),
            Err(own) => errors.extend(own),
        }
    }
    Compilation { sources, functions, errors, warnings: program.warnings, printed }
}

/// The function, and the values that it needs as constants. If there are any, it has no launches.
fn build(
    function: &ast::Function,
    surroundings: Surroundings<'_>,
    constants: Constants<'_>,
    printed: &mut String,
) -> Outcome<(Function, Vec<String>)> {
    let (checked, needed) = check::check(function, surroundings, constants, printed)?;
    let (plan, unit) =
        lower::lower(checked, surroundings.items, surroundings.sources).map_err(|error| vec![error])?;
    let (doc, visibility) = (function.doc.clone(), function.visibility.clone());
    Ok((
        Function {
            doc,
            visibility,
            instance: function.instance,
            span: function.name.span,
            cuda: emit::emit(&unit),
            plan,
        },
        needed,
    ))
}

/// Compiles `function` for stand-in values, to find its errors and the rest of its signature now.
/// Returns the entries of its plan's values that it has to be specialised on.
fn probe(
    function: &ast::Function,
    surroundings: Surroundings<'_>,
    general: &mut Function,
    mut names: Vec<String>,
) -> Outcome<Vec<usize>> {
    let (mut first_errors, mut probes) = (None, PROBES.iter().peekable());
    while let Some(&&(first, step)) = probes.peek() {
        let values: Vec<(String, i64)> =
            names.iter().zip(0..).map(|(name, index)| (name.clone(), first + step * index)).collect();
        match build(function, surroundings, Constants { values: &values, is_probe: true }, &mut String::new())
        {
            Ok((_, more)) if !more.is_empty() => names.extend(more),
            Ok((Function { cuda, plan, .. }, _)) => {
                general
                    .plan
                    .tensors
                    .iter_mut()
                    .zip(&plan.tensors)
                    .for_each(|(own, probed)| own.is_mutable = probed.is_mutable);
                (general.plan.is_unsafe, general.plan.target) = (plan.is_unsafe, plan.target);
                general.cuda = format!(
                    "// This is compiled anew for each value. Here it is {}.\n{cuda}",
                    described(&values)
                );
                return Ok((0..general.plan.values.len())
                    .filter(|&index| names.contains(&general.plan.values[index].name))
                    .collect());
            }
            Err(errors) => {
                let explain = |error: Diagnostic| -> Diagnostic {
                    Diagnostic {
                        message: format!("{} (tried {})", error.message, described(&values)),
                        ..error
                    }
                };
                first_errors.get_or_insert_with(|| errors.into_iter().map(explain).collect());
                probes.next();
            }
        }
    }
    Err(first_errors.unwrap_or_default())
}
