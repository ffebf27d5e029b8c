//! Takes one function from name resolution to its text and its plan.

use crate::resolve::{self, Resolved};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::compilation::{FailedFunction, Function};
use super::passes;
use super::specialise::{Request, listed};
use super::stand_ins::{Progress, Search};
use super::tuning::{self, Settings};
use crate::analysis::coverage;
use crate::analysis::cpp::DeviceCode;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::codegen::plan::{Body, FunctionSource, Param, Plan, SourceFiles, SpecializationSource, Value};
use crate::codegen::{self, Generated};
use crate::ir;
use crate::options::Options;
use crate::sema::{self, Constants, SourceContext};
use crate::syntax::ast;
use crate::syntax::cpp::items::Item;

/// The search for stand-in values checks about this many statements in all before it gives up.
const SEARCH_EFFORT: usize = 8_000;

type Outcome<T> = Result<T, Vec<Diagnostic>>;

/// What the stages have to say beside errors. The fields are those of [`super::Compilation`].
#[derive(Default)]
pub(super) struct Report {
    pub printed: String,
    pub ir: String,
    pub remarks: Vec<Diagnostic>,
}

/// What the functions of one source have in common.
#[derive(Clone, Copy)]
pub(super) struct Builder<'a> {
    pub source_context: SourceContext<'a>,
    pub items: &'a [Item],
    pub options: &'a Options,
    /// The source, and the headers that it has included.
    pub files: &'a Arc<SourceFiles>,
    /// The names that the preprocessor has asked about.
    pub tested: &'a HashMap<String, Span>,
    /// The source uses a macro that describes the target.
    pub reads_target: bool,
    /// The one function to compile, if it is compiled again at run time.
    pub request: Option<&'a Request<'a>>,
}

impl Builder<'_> {
    /// Compiles a function for each of the types that it is instantiated with.
    pub fn compile_instances(
        self,
        instances: &[ast::Function],
        report: &mut Report,
    ) -> Outcome<Vec<Function>> {
        let is_wanted = |function: &&ast::Function| -> bool {
            self.request.is_none_or(|request| {
                request.name == function.name.text && request.instance == function.instance
            })
        };
        instances
            .iter()
            .filter(is_wanted)
            .map(|function| self.compile_candidates(&self.resolve(function), report))
            .collect()
    }

    fn resolve(self, function: &ast::Function) -> Resolved {
        resolve::resolve(function, self.source_context.sources, self.source_context.macros)
    }

    /// What callers need of a function that has errors.
    pub fn failed(self, name: &ast::Name, visibility: &str, instances: &[ast::Function]) -> FailedFunction {
        let signature = |function: &ast::Function| -> Option<Function> {
            let parameters = function.tuning.iter().flat_map(|tuning| &tuning.parameters);
            let settings: Settings =
                parameters.map(|(name, values)| (name.text.clone(), values[0])).collect();
            let checked = sema::outline(&self.resolve(function), self.source_context, &settings)?;
            self.generate(function, &settings, checked, &mut Report::default()).ok()
        };
        FailedFunction {
            name: name.text.clone(),
            span: name.span,
            visibility: visibility.to_string(),
            instances: instances.iter().map(signature).collect::<Option<Vec<Function>>>().unwrap_or_default(),
        }
    }

    /// Compiles `function` for each combination of the values of its `#[tune]`, and drops those that fail.
    fn compile_candidates(self, resolved: &Resolved, report: &mut Report) -> Outcome<Function> {
        if let (Some(tuning), Some(request)) = (&resolved.function.tuning, self.request) {
            tuning::check_is_candidate(tuning, request.settings).map_err(|error| vec![error])?;
        }
        let (Some(tuning), None) = (&resolved.function.tuning, self.request) else {
            return self.compile(resolved, self.request.map_or(&[], |request| request.settings), report);
        };
        let combinations =
            tuning::combinations(tuning, self.tested, self.options, self.source_context.sources);
        let mut candidates = Vec::new();
        let mut failures = Vec::new();
        for settings in combinations.map_err(|error| vec![error])? {
            match self.compile(resolved, &settings, report) {
                Ok(compiled) => candidates.push((settings, compiled)),
                Err(errors) => failures.push((settings, errors)),
            }
        }
        if candidates.is_empty() {
            return Err(first_failure(failures));
        }
        tuning::gather(tuning, candidates).map_err(|error| vec![error])
    }

    fn compile(
        self,
        resolved: &Resolved,
        settings: &[(String, i64)],
        report: &mut Report,
    ) -> Outcome<Function> {
        let function = &resolved.function;
        let values = self.request.map_or(&[][..], |request| request.constants);
        let constants = Constants { values, settings, is_probe: false };
        let (checked, needed) = sema::check(resolved, self.source_context, constants, &mut report.printed)?;
        if needed.is_empty() {
            return self.generate(function, settings, checked, report);
        }
        // Sema has left only a signature, since the body needs the values of a call as constants.
        let general = self.generate(function, settings, checked, &mut Report::default())?;
        let (stand_ins, example) = self.with_stand_ins(resolved, settings, needed, report)?;
        // Other values may choose launches that the example lacks.
        let stream = example.plan.body.stream().filter(|_| !names_only_some_streams(function));
        Ok(Self::specialisable(general, example, &stand_ins, stream, self.source_of(function, settings)))
    }

    /// Runs the stages after sema.
    fn generate(
        self,
        function: &ast::Function,
        settings: &[(String, i64)],
        mut checked: ir::Function,
        report: &mut Report,
    ) -> Outcome<Function> {
        let sources = self.source_context.sources;
        let earlier_remarks = report.remarks.len();
        let is_portable = self.reads_target || leaves_choices_to_target(&checked);
        coverage::mark_overwritten(&mut checked);
        passes::run(&mut checked, self.options, sources, &DeviceCode::new(self.items), report)?;
        let Generated { signature, mut executable, cuda, needs } =
            codegen::generate(&mut checked, self.items, sources, self.options)?;
        let takes_strides = signature.tensors.iter().any(|tensor| tensor.shape.len() > 1);
        executable.is_portable = is_portable;
        if is_portable || takes_strides {
            let interface = self.reads_target.then(|| signature.interface());
            let source = FunctionSource { interface, ..self.source_of(function, settings) };
            executable.source = Some(Box::new(source));
        }
        for remark in &report.remarks[earlier_remarks..] {
            executable.remarks.push(format!("{}: {}", sources.place(remark.span), remark.summary(sources)));
        }
        Ok(Function {
            doc: function.doc.clone(),
            visibility: function.visibility.clone(),
            instance: function.instance.clone(),
            span: function.name.span,
            cuda,
            plan: Plan { signature, body: Body::Executable(executable) },
            needs,
        })
    }

    /// What the runtime needs to compile `function` again as it is being compiled now.
    fn source_of(self, function: &ast::Function, settings: &[(String, i64)]) -> FunctionSource {
        FunctionSource {
            files: self.files.clone(),
            options: self.options.clone(),
            instance: function.instance.clone(),
            settings: settings.to_vec(),
            constants: self.request.map_or(Vec::new(), |request| request.constants.to_vec()),
            interface: None,
        }
    }

    /// Completes the signature `general` from an `example` that was compiled with `stand_ins`, and adds the `source`
    /// from which the runtime compiles it for the values of each call.
    fn specialisable(
        mut general: Function,
        example: Function,
        stand_ins: &Settings,
        stream: Option<usize>,
        source: FunctionSource,
    ) -> Function {
        let Plan { signature, body } = &mut general.plan;
        // The general form has lost its launches, so only the example knows what the function does.
        for (tensor, probed) in signature.tensors.iter_mut().zip(&example.plan.signature.tensors) {
            tensor.is_mutable = probed.is_mutable;
        }
        signature.is_unsafe = example.plan.signature.is_unsafe;
        // The general form may have stopped before the first use of a `bool` or a narrow integer as a constant.
        for (param, kind) in signature.params.iter().enumerate() {
            let Param::Scalar(name, _) = kind else { continue };
            let is_constant = stand_ins.iter().any(|(own, _)| own == name);
            if is_constant && signature.values.iter().all(|value| value.name != *name) {
                signature.values.push(Value {
                    name: name.clone(),
                    param,
                    axis: None,
                    is_stride: false,
                    solution: None,
                });
            }
        }
        let is_constant = |index: &usize| -> bool {
            stand_ins.iter().any(|(name, _)| *name == signature.values[*index].name)
        };
        *body = Body::Source(SpecializationSource {
            values: (0..signature.values.len()).filter(is_constant).collect(),
            requirements: body.first_executable().map_or(Vec::new(), |general| general.requirements.clone()),
            features: example.plan.body.features(),
            is_portable: example.plan.body.is_portable(),
            stream,
            function: source,
        });
        let cuda = format!(
            "// This is compiled anew for each value. Here it is with {}.\n{}",
            listed(stand_ins),
            example.cuda
        );
        Function { cuda, needs: example.needs, ..general }
    }

    /// The first stand-ins for the values `names` with which `function` compiles, and the result. This finds the
    /// errors of a function that will be specialised while its crate builds.
    fn with_stand_ins(
        self,
        resolved: &Resolved,
        settings: &[(String, i64)],
        names: Vec<String>,
        report: &mut Report,
    ) -> Outcome<(Settings, Function)> {
        let function = &resolved.function;
        let numbers = function.numbers.iter().copied().chain(settings.iter().map(|(_, value)| *value));
        let mut search = Search::new(names, numbers);
        let mut failures = Vec::new();
        let mut attempts_left: Option<usize> = None;
        while attempts_left != Some(0)
            && let Some(values) = search.proposal()
        {
            let values = within_types(values, function);
            let constants = Constants { values: &values, settings, is_probe: true };
            let mut own = Report::default();
            let checked = sema::check(resolved, self.source_context, constants, &mut own.printed);
            let is_checked = checked.is_ok();
            let outcome = match checked {
                Ok((_, more)) if !more.is_empty() => {
                    search.add_names(more);
                    continue;
                }
                Ok((checked, _)) => self.generate(function, settings, checked, &mut own),
                Err(errors) => Err(errors),
            };
            let errors = match outcome {
                Ok(compiled) => {
                    report.ir += &own.ir;
                    report.remarks.append(&mut own.remarks);
                    return Ok((values, compiled));
                }
                Err(errors) => errors,
            };
            let sources = self.source_context.sources;
            let first_error =
                errors.iter().map(|error| sources.outermost(error.span).start).min().unwrap_or_default();
            let is_furthest = search.reject(Progress { is_checked, first_error });
            match &mut attempts_left {
                Some(left) => *left -= 1,
                None => {
                    // The first is reported, and the values that got furthest are the least likely to be the cause.
                    failures.insert(if is_furthest { 0 } else { failures.len() }, (values, errors));
                    attempts_left = search.is_past_the_usual().then(|| further_attempts(function, &failures));
                }
            }
        }
        Err(first_failure(failures))
    }
}

/// Whether the passes go by the target to choose any of the instructions or the stages of a function that sema has built.
/// Any other function gets the same code for every target on which it compiles.
fn leaves_choices_to_target(function: &ir::Function) -> bool {
    let has_several_forms = |stmt: &ir::Stmt| -> bool {
        match &stmt.kind {
            ir::StmtKind::Mma(mma) => {
                let tile = function.tables.accumulators[function.tables.root(mma.accumulator)].tile;
                tile.is_some_and(|tile| tile.holder() == ir::Level::Warpgroup)
            }
            ir::StmtKind::AsyncCopy(copy) => copy.tma.is_some(),
            ir::StmtKind::SetRegisterCount(..) => true,
            _ => matches!(stmt.tile_op(), Some(ir::TileOp::Multiply(_))),
        }
    };
    let mut launches = function.launches.iter();
    launches.any(|launch| {
        launch.cluster.is_some() || ir::flatten(&launch.body).into_iter().any(has_several_forms)
    })
}

/// `values`, with each that stands in for a narrow argument of `function` cut down to the most that its type holds.
fn within_types(mut values: Settings, function: &ast::Function) -> Settings {
    for (name, value) in &mut values {
        let param = function.params.iter().find(|param| param.name.text == *name);
        if let Some(ty) = param.and_then(|param| param.ty.as_ref()) {
            *value = i128::from(*value).min(ty.element.limits().1) as i64;
        }
    }
    values
}

/// How many more stand-ins to try on a function for which the usual ones have had these failures.
fn further_attempts(function: &ast::Function, failures: &[(Settings, Vec<Diagnostic>)]) -> usize {
    let mut statements = 0;
    for stmt in &function.body {
        stmt.any_inlined(&mut |_| {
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

/// Whether one outermost `parallel` names a stream, and another does not.
fn names_only_some_streams(function: &ast::Function) -> bool {
    let is_named = |stmt: &ast::Stmt| -> Option<bool> {
        if let ast::StmtKind::Parallel(parallel) = &stmt.kind {
            Some(parallel.stream.is_some())
        } else {
            None
        }
    };
    let (mut all, mut within_named) = (0, 0);
    for stmt in &function.body {
        stmt.any_inlined(&mut |outer| {
            all += usize::from(is_named(outer).is_some());
            is_named(outer) == Some(true)
                && outer.any_inlined(&mut |inner| {
                    within_named += usize::from(is_named(inner).is_some());
                    false
                })
        });
    }
    0 < within_named && within_named < all
}
