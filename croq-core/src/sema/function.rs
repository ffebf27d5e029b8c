//! A whole `__co__` function: its parameters, its body and its result.

use std::collections::HashMap;

use super::declare::NewBuffer;
use super::errors::{Error, Result};
use super::joined_buffers::JoinedBuffers;
use super::names::def_of;
use super::specialisation::NamedValues;
use super::value::Value;
use super::{Checker, Constants, SourceContext};
use crate::base::diagnostic::Diagnostic;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::base::types::Type;
use crate::ir::{Buffer, Expr, Function, Id, Param, Requirement, Returned, Scalar, suppliers};
use crate::resolve::Resolved;
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind, Name, ResultType, StmtKind};

/// What sema gathers about the function as a whole.
#[derive(Default)]
pub(super) struct FunctionContext {
    /// The tensor parameters.
    pub params: Vec<Id<Buffer>>,
    /// It reaches C++ that nothing checks.
    pub is_unsafe: bool,
    /// Likely causes, should that C++ not compile.
    pub hints: Vec<String>,
    /// The value of each index of the program, by the variable that counts its iterations. Errors show these.
    pub index_values: HashMap<Var, Sym>,
    /// Its global buffers that are slots of one.
    pub joined_buffers: JoinedBuffers,
    pub named_values: NamedValues,
    /// How many blocks of statements have been checked.
    pub blocks_checked: usize,
}

/// Returns the function with the host values that it needs as constants. If there are any, it is only a signature.
/// It fails with no errors if the parser has reported its only ones.
pub(crate) fn check(
    resolved: &Resolved,
    context: SourceContext<'_>,
    constants: Constants<'_>,
    printed: &mut String,
) -> std::result::Result<(Function, Vec<String>), Vec<Diagnostic>> {
    let mut checker = Checker::new(resolved, context, constants);
    let Signature { params, results } = checker.signature_and_body();
    let diagnostics = &mut checker.diagnostics;
    printed.push_str(&diagnostics.printed);
    let needed: Vec<String> = diagnostics.needed.iter().cloned().collect();
    if !needed.is_empty() {
        // What is left of the body once those statements are gone may be in error for that alone.
        if results.is_some() && params.is_some() {
            diagnostics.errors.retain(|error| diagnostics.disproved.contains(&error.span));
        }
        checker.host.drop_program();
    } else if !diagnostics.has_failed() {
        diagnostics.errors.append(&mut diagnostics.if_complete);
        checker.check_mma_values();
        checker.check_bounds();
    } else if diagnostics.errors.is_empty() && !diagnostics.has_syntax_error {
        diagnostics.errors.append(&mut diagnostics.if_unexplained);
    }
    let is_sound = if needed.is_empty() {
        !checker.diagnostics.has_failed()
    } else {
        checker.diagnostics.errors.is_empty()
    };
    match params.filter(|_| is_sound) {
        Some(params) => Ok((checker.finish(params, results.unwrap_or_default()), needed)),
        None => Err(checker.diagnostics.errors),
    }
}

/// Returns what callers need of a function that has errors, unless those leave it unknown.
pub(crate) fn outline(
    resolved: &Resolved,
    context: SourceContext<'_>,
    settings: &[(String, i64)],
) -> Option<Function> {
    let mut checker = Checker::new(resolved, context, Constants { values: &[], settings, is_probe: false });
    let Signature { params, results } = checker.signature_and_body();
    let results = match (&resolved.function.result, results) {
        (ResultType::Void, _) => Vec::new(),
        (_, Some(results)) => results,
        (ResultType::Auto, None) => return None,
        (ResultType::Given(types), None) => {
            types.iter().map(|ty| checker.declared_result(ty).ok()).collect::<Option<_>>()?
        }
    };
    checker.host.drop_program();
    checker.host.requirements.clear();
    checker.function.is_unsafe |= resolved.function.mentions_raw_code;
    Some(checker.finish(params?, results))
}

/// A part that has an error is `None`.
struct Signature {
    params: Option<Vec<Param>>,
    results: Option<Vec<Returned>>,
}

fn names_a_stream(stmt: &ast::Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Parallel(parallel) if parallel.stream.is_some())
}

impl Checker<'_> {
    fn signature_and_body(&mut self) -> Signature {
        let function = &self.resolved.function;
        let (body, returned) = match function.body.split_last() {
            Some((ast::Stmt { kind: StmtKind::Return(value), .. }, body)) => (body, value.as_ref()),
            _ => (&function.body[..], None),
        };
        let tuned = function.tuning.iter().flat_map(|tuning| &tuning.parameters);
        for ((name, _), (_, value)) in tuned.zip(self.constants.settings) {
            let bound = self.bind(name, Value::Int(Sym::from(i128::from(*value)).into()));
            self.report(bound);
        }
        let params = self.params(&function.params);
        self.host.returns_nothing = returned.is_none();
        if !function.body.iter().any(|stmt| stmt.any_inlined(&mut names_a_stream)) {
            self.host.stream = function.params.iter().position(|param| param.ty.is_none());
        }
        let mut may_be_return = |stmt: &ast::Stmt| -> bool {
            matches!(stmt.kind, StmtKind::Broken(_) | StmtKind::Return(Some(_)))
        };
        let is_return_lost =
            returned.is_none() && body.last().is_some_and(|last| last.any(&mut may_be_return));
        let outcome = self.stmts(body).and_then(|()| {
            self.note_calls(function.body.last());
            if is_return_lost { Err(Error::Reported) } else { self.results(function, returned) }
        });
        let results = outcome.as_ref().ok().cloned();
        self.report(outcome.map(drop));
        Signature { params, results }
    }

    fn finish(self, params: Vec<Param>, results: Vec<Returned>) -> Function {
        let Checker { resolved, mut tables, function, host, .. } = self;
        if let Some(mark) = host.local_facts.first {
            tables.ranges.forget(mark);
        }
        Function {
            name: resolved.function.name.text.clone(),
            params,
            results,
            requirements: host.requirements,
            launches: host.launches,
            program: host.program,
            is_unsafe: function.is_unsafe,
            hints: function.hints,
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
        for name in &self.resolved.extents {
            let value = Value::Int(self.new_extent(&name.text).into());
            self.bindings.replace(def_of(name), Some(value));
        }
        let mut all = Vec::new();
        for (param, scalar) in params.iter().zip(scalars) {
            match scalar.unwrap_or_else(|| self.tensor_param(param)) {
                Ok(checked) => all.push(checked),
                Err(error) => {
                    self.bindings.poison(def_of(&param.name));
                    self.report(Err(error));
                }
            }
        }
        (all.len() == params.len() && self.are_extents_supplied(params, &all)).then_some(all)
    }

    /// Whether the arguments give each extent a value. Any other is reported, and poisoned.
    fn are_extents_supplied(&mut self, written: &[ast::Param], params: &[Param]) -> bool {
        let supplied: Vec<Var> =
            suppliers(params, &self.tables).iter().map(|supplier| supplier.var).collect();
        let mut axes_in_error = Vec::new();
        for name in &self.resolved.extents {
            let Some(Value::Int(extent)) = self.bindings.find(name) else { continue };
            if !extent.sym.mentions(&mut |var| !supplied.contains(&var)) {
                continue;
            }
            let mut axes =
                written.iter().flat_map(|param| &param.ty).flat_map(|ty| ty.shape.iter().flatten());
            let axis = axes
                .find(|axis| axis.any(&mut |part| part.is_name(&name.text)))
                .map_or(name.span, |axis| axis.span);
            if !axes_in_error.contains(&axis) {
                self.report(Err(self.unsolvable(name, axis)));
            }
            axes_in_error.push(axis);
            self.bindings.poison(def_of(name));
        }
        axes_in_error.is_empty()
    }

    fn constant(&self, name: &str) -> Option<Sym> {
        self.constants
            .values
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| i128::from(*value).into())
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
        let id = self.tables.scalars.alloc(Scalar { name: name.text.clone(), ty, is_mutable: false });
        self.host.scalars.push(id);
        let constant = self.constant(&name.text).and_then(|sym| sym.constant());
        let value = constant.map_or_else(|| self.read(id), |constant| Expr::int(constant, ty));
        self.bind(name, Value::Scalar(value)).map(|()| Param::Scalar(id))
    }

    fn tensor_param(&mut self, param: &ast::Param) -> Result<Param> {
        let ty = param.ty.as_ref().expect("a tensor has a type");
        let mut shape = Vec::new();
        for extent in ty.shape.iter().flatten() {
            match extent.kind {
                ExprKind::Anonymous => shape.push(self.new_extent(&format!(
                    "arg{}_extent{}",
                    self.function.params.len(),
                    shape.len()
                ))),
                _ => shape.extend(self.syms(std::slice::from_ref(extent))?),
            }
        }
        // An inline function may have given names to parts of it, and the host knows only its own values.
        let shape: Vec<Sym> = shape.iter().map(|extent| self.tables.ranges.expand(extent)).collect();
        if shape.len() > super::views::MAX_RANK {
            return Err(Error::new(ty.span, format!("a shape has at most {} axes", super::views::MAX_RANK)));
        }
        let id = self
            .new_buffer(NewBuffer::global(&param.name.text, param.name.span, ty.element, shape), ty.span)?
            .buffer;
        self.tables.buffers[id].is_written = param.is_reference;
        if self.context.strided_tensors.contains(&self.function.params.len()) {
            self.declare_strides(id);
        }
        self.function.params.push(id);
        self.bind(&param.name, Value::View(self.whole(id, param.name.span))).map(|()| Param::Tensor(id))
    }

    /// Gives each axis of a tensor parameter but the last a stride that the call supplies.
    fn declare_strides(&mut self, id: Id<Buffer>) {
        let buffer = &mut self.tables.buffers[id];
        let greatest = Sym::from(i128::from(i64::MAX));
        for axis in 0..buffer.shape.len() - 1 {
            let name = format!("{}_stride{axis}", buffer.name);
            buffer.outer_strides.push(self.tables.ranges.declare(&name, Origin::Host, &0.into(), &greatest));
        }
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
            return Err(Error::new(span, message).about(span));
        }
        for (a, b) in a.iter().zip(b) {
            let values = if (a - b).constant().is_some() { "" } else { " ({0} against {1})" };
            self.require(Requirement::new(a, relation, b, format!("{message}{values}"), span))?;
        }
        Ok(())
    }
}
