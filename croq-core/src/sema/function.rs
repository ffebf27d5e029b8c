//! A whole `__co__` function: its parameters, its body and its result.

use super::host_code::host_program;
use super::inference::InferredDecls;
use super::result::Returned;
use super::value::Value;
use super::{Checker, Constants, SourceContext};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{Function, Param, Requirement, Scalar, Space};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind, Name, ResultType, StmtKind};

/// With the host values that it needs as constants. If there are any, it is only a signature.
/// It fails with no errors if the parser has reported its only ones.
pub(crate) fn check(
    function: &ast::Function,
    source_context: SourceContext<'_>,
    constants: Constants<'_>,
    printed: &mut String,
) -> std::result::Result<(Function, Vec<String>), Vec<Diagnostic>> {
    let Run { mut checker, params, result } = Run::settled(function, source_context, constants);
    printed.push_str(&checker.printed);
    if !checker.needed.is_empty() {
        // What is left of the body once those statements are gone may be in error for that alone.
        checker
            .errors
            .retain(|error| result.is_none() || params.is_none() || checker.disproved.contains(&error.span));
        checker.drop_launches();
    } else if checker.errors.is_empty() && !checker.is_incomplete {
        checker.check_events();
        checker.check_mma_values();
        checker.check_bounds();
    }
    let is_sound = checker.errors.is_empty() && (!checker.is_incomplete || !checker.needed.is_empty());
    match params.filter(|_| is_sound) {
        Some(params) => {
            let needed = std::mem::take(&mut checker.needed).into_iter().collect();
            Ok((checker.finish(function, params, result.flatten()), needed))
        }
        None => Err(checker.errors),
    }
}

/// What callers need of a function that has errors, unless those leave it unknown.
pub(crate) fn outline(
    function: &ast::Function,
    source_context: SourceContext<'_>,
    settings: &[(String, i64)],
) -> Option<Function> {
    let Run { mut checker, params, result } =
        Run::settled(function, source_context, Constants { values: &[], settings, is_probe: false });
    let result = match &function.result {
        ResultType::Void => None,
        ResultType::Auto => result?,
        ResultType::Given(ty) => result.flatten().or_else(|| checker.declared_result(ty).ok()).map(Some)?,
    };
    checker.drop_launches();
    checker.requirements.clear();
    checker.is_unsafe |= function.mentions_raw_code;
    Some(checker.finish(function, params?, result))
}

/// One pass over a function. What has an error is `None`.
struct Run<'a> {
    checker: Checker<'a>,
    params: Option<Vec<Param>>,
    result: Option<Option<Returned>>,
}

impl<'a> Run<'a> {
    /// The first that learns nothing new.
    fn settled(
        function: &ast::Function,
        source_context: SourceContext<'a>,
        constants: Constants<'a>,
    ) -> Run<'a> {
        let mut foreseen = InferredDecls::default();
        loop {
            let run = Run::new(function, Checker::new(source_context, constants, foreseen));
            if run.checker.learned == run.checker.foreseen {
                return run;
            }
            foreseen = run.checker.learned;
        }
    }

    fn new(function: &ast::Function, mut checker: Checker<'a>) -> Run<'a> {
        let (body, returned) = match function.body.split_last() {
            Some((ast::Stmt { kind: StmtKind::Return(value), .. }, body)) => (body, value.as_ref()),
            _ => (&function.body[..], None),
        };
        for ((name, _), (_, value)) in
            function.tuning.iter().flat_map(|tuning| &tuning.parameters).zip(checker.constants.settings)
        {
            let bound = checker.bind(name, Value::Int(Sym::from(i128::from(*value)).into()));
            checker.report(bound);
        }
        let params = checker.params(&function.params);
        checker.host.returns_nothing = returned.is_none();
        if !function.body.iter().any(|stmt| stmt.any(&mut names_a_stream)) {
            checker.host.stream = function.params.iter().position(|param| param.ty.is_none());
        }
        let is_return_lost = returned.is_none()
            && body.last().is_some_and(|last| {
                last.any(&mut |stmt| matches!(stmt.kind, StmtKind::Broken(_) | StmtKind::Return(Some(_))))
            });
        let outcome = checker.stmts(body).and_then(|()| {
            if is_return_lost { Err(Diagnostic::echo()) } else { checker.result(function, returned) }
        });
        let result = outcome.as_ref().ok().copied();
        checker.report(outcome.map(drop));
        if checker.needs_foresight {
            checker.note_accumulators();
        }
        Run { checker, params, result }
    }
}

fn names_a_stream(stmt: &ast::Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Parallel(parallel) if parallel.stream.is_some())
}

impl Checker<'_> {
    fn drop_launches(&mut self) {
        self.launches.clear();
        self.body.clear();
    }

    fn finish(self, function: &ast::Function, params: Vec<Param>, result: Option<Returned>) -> Function {
        let Checker { requirements, launches, body: program, mut tables, is_unsafe, hints, host, .. } = self;
        host.first_local_fact.into_iter().for_each(|mark| tables.ranges.forget(mark));
        let (returns_scalar, result) =
            (result.is_some_and(|result| result.is_scalar), result.map(|result| result.buffer));
        let name = function.name.text.clone();
        let program = host_program(program, &tables);
        Function {
            name,
            params,
            result,
            returns_scalar,
            requirements,
            launches,
            program,
            is_unsafe,
            hints,
            tables,
        }
    }

    /// Scalars and new extent names come first, so that any shape may use any of them.
    fn params(&mut self, params: &[ast::Param]) -> Option<Vec<Param>> {
        let mut scalars: Vec<Option<Result<Param>>> = Vec::new();
        for (position, ast::Param { ty, name, .. }) in params.iter().enumerate() {
            scalars.push(match ty {
                None => {
                    Some(self.bind(name, Value::Stream(position)).map(|()| Param::Stream(name.text.clone())))
                }
                Some(ty) => ty.shape.is_none().then(|| self.scalar_param(name, ty.element)),
            });
        }
        for extent in params.iter().flat_map(|param| &param.ty).flat_map(|ty| ty.shape.iter().flatten()) {
            if let ExprKind::Name(text) = &extent.kind
                && self.find(text).is_none()
            {
                let value = Value::Int(self.new_extent(text).into());
                _ = self.bind(&Name { text: text.clone(), span: extent.span }, value);
            }
        }
        let mut all = Vec::new();
        for (param, scalar) in params.iter().zip(scalars) {
            match scalar.unwrap_or_else(|| self.tensor_param(param)) {
                Ok(own) => all.push(own),
                Err(error) => {
                    _ = self.bind(&param.name, Value::Poison);
                    self.report(Err(error));
                }
            }
        }
        (all.len() == params.len()).then_some(all)
    }

    fn constant(&self, name: &str) -> Option<Sym> {
        self.constants.values.iter().find(|(own, _)| own == name).map(|(_, value)| i128::from(*value).into())
    }

    fn new_extent(&mut self, name: &str) -> Sym {
        let any_size = [0, i64::MAX.into()].map(|end: i128| Sym::from(end));
        self.constant(name).unwrap_or_else(|| {
            self.tables.ranges.declare(name, Origin::Host, &any_size[0], &any_size[1]).into()
        })
    }

    fn scalar_param(&mut self, name: &Name, ty: Type) -> Result<Param> {
        if ty == Type::S32 {
            let (least, greatest) = ty.limits();
            let var = self.tables.ranges.declare(&name.text, Origin::Host, &least.into(), &greatest.into());
            return self
                .bind(name, Value::Int(self.constant(&name.text).unwrap_or(var.into()).into()))
                .map(|()| Param::Index(var));
        }
        let id = self.tables.scalars.add(Scalar { name: name.text.clone(), ty, is_mutable: false });
        self.host.scalars.push(id);
        self.bind(name, Value::Scalar(self.read(id))).map(|()| Param::Scalar(id))
    }

    fn tensor_param(&mut self, param: &ast::Param) -> Result<Param> {
        let (ty, mut shape) = (param.ty.as_ref().expect("a tensor has a type"), Vec::new());
        for extent in ty.shape.iter().flatten() {
            match extent.kind {
                ExprKind::Anonymous => {
                    shape.push(self.new_extent(&format!("arg{}_extent{}", self.params.len(), shape.len())))
                }
                _ => shape.extend(self.syms(std::slice::from_ref(extent))?),
            }
        }
        if shape.len() > super::views::MAX_RANK {
            return Err(Diagnostic::new(
                ty.span,
                format!("a shape has at most {} axes", super::views::MAX_RANK),
            ));
        }
        let id = self.new_buffer(&param.name, ty.element, shape, Space::Global, 1, ty.span)?.buffer;
        self.tables.buffers[id].is_written = param.is_reference;
        self.params.push(id);
        self.bind(&param.name, Value::View(self.whole(id, param.name.span))).map(|()| Param::Tensor(id))
    }

    /// Requires equal ranks, and `relation` axis by axis.
    pub(super) fn require_shapes(
        &mut self,
        a: &[Sym],
        relation: Relation,
        b: &[Sym],
        message: &str,
        span: Span,
    ) -> Result<()> {
        if a.len() != b.len() {
            return Err(Diagnostic::new(span, message));
        }
        for (a, b) in a.iter().zip(b) {
            let values = if (a - b).constant().is_some() { "" } else { " ({0} against {1})" };
            self.require(Requirement::new(a, relation, b, format!("{message}{values}"), span))?;
        }
        Ok(())
    }
}
