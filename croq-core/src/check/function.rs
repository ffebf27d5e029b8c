//! A whole `__co__` function: its parameters, its body and its result.

use super::foresight::Foresight;
use super::value::Value;
use super::{Checker, Constants, Surroundings};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Function, Param, Requirement, Scalar, Space};
use crate::plan::Relation;
use crate::source::Span;
use crate::sym::{Origin, Sym};
use crate::syntax::ast::{self, ExprKind, Name, StmtKind};
use crate::types::Type;

/// With the host values that it needs as constants. If there are any, it is only a signature.
pub(crate) fn check(
    function: &ast::Function,
    surroundings: Surroundings<'_>,
    constants: Constants<'_>,
    printed: &mut String,
) -> std::result::Result<(Function, Vec<String>), Vec<Diagnostic>> {
    let (body, returned) = match function.body.split_last() {
        Some((ast::Stmt { kind: StmtKind::Return(value), .. }, body)) => (body, value.as_ref()),
        _ => (&function.body[..], None),
    };
    let mut foreseen = Foresight::default();
    let (mut checker, params, result) = loop {
        let mut checker = Checker::new(surroundings, constants, foreseen.clone());
        let (params, mut result) = (checker.params(&function.params).map_err(|error| vec![error])?, None);
        checker.host.returns_nothing = returned.is_none();
        if !function.body.iter().any(|stmt| stmt.any(&mut names_a_stream)) {
            checker.host.stream = params.iter().position(|param| matches!(param, Param::Stream(_)));
        }
        let outcome =
            checker.stmts(body).and_then(|()| checker.result(function, returned)).map(|found| result = found);
        checker.report(outcome);
        if checker.needs_foresight {
            checker.note_accumulators();
        }
        if checker.learned == foreseen {
            break (checker, params, result);
        }
        foreseen = checker.learned;
    };
    printed.push_str(&checker.printed);
    if !checker.needed.is_empty() {
        // What is left of the body once those statements are gone may be in error for that alone.
        checker.errors.retain(|_| result.is_none() && returned.is_some());
        checker.launches.clear();
        checker.body.clear();
    } else if checker.errors.is_empty() {
        checker.check_events();
        checker.check_mma_values();
    }
    if !checker.errors.is_empty() {
        return Err(checker.errors);
    }
    let Checker { requirements, launches, body: program, mut tables, is_unsafe, hints, needed, host, .. } =
        checker;
    host.first_local_fact.into_iter().for_each(|mark| tables.ranges.forget(mark));
    let (returns_scalar, result) =
        (result.is_some_and(|result| result.is_scalar), result.map(|result| result.buffer));
    let name = function.name.text.clone();
    Ok((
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
        },
        needed.into_iter().collect(),
    ))
}

fn names_a_stream(stmt: &ast::Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Parallel(parallel) if parallel.stream.is_some())
}

impl Checker<'_> {
    /// Scalars and new extent names come first, so that any shape may use any of them.
    fn params(&mut self, params: &[ast::Param]) -> Result<Vec<Param>> {
        let mut scalars: Vec<Option<Param>> = Vec::new();
        for (position, ast::Param { ty, name, .. }) in params.iter().enumerate() {
            scalars.push(match ty {
                None => self
                    .bind(name, Value::Stream(position))
                    .map(|()| Some(Param::Stream(name.text.clone())))?,
                Some(ty) => ty.shape.is_none().then(|| self.scalar_param(name, ty.element)).transpose()?,
            });
        }
        for extent in params.iter().flat_map(|param| &param.ty).flat_map(|ty| ty.shape.iter().flatten()) {
            if let ExprKind::Name(text) = &extent.kind
                && self.find(text).is_none()
            {
                let value = Value::Int(self.new_extent(text).into());
                self.bind(&Name { text: text.clone(), span: extent.span }, value)?;
            }
        }
        params
            .iter()
            .zip(scalars)
            .map(|(param, scalar)| scalar.map_or_else(|| self.tensor_param(param), Ok))
            .collect()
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
            let values =
                if a.constant().is_some() && b.constant().is_some() { "" } else { " ({0} against {1})" };
            self.require(Requirement::new(a, relation, b, format!("{message}{values}"), span))?;
        }
        Ok(())
    }
}
