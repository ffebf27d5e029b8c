//! What a function returns.

use super::Checker;
use super::declare::NewBuffer;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::diagnostic::counted;
use crate::base::operators::Relation;
use crate::base::types::Type;
use crate::ir::{Buffer, Id, Returned, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind, ResultType, TypeSpec};

impl Checker<'_> {
    /// Checks the value of the `return` that `function` ends in, if it has one.
    pub(super) fn results(
        &mut self,
        function: &ast::Function,
        returned: Option<&ast::Expr>,
    ) -> Result<Vec<Returned>> {
        let name = &function.name.text;
        let values = match returned {
            Some(ast::Expr { kind: ExprKind::Results(values), .. }) => &values[..],
            _ => returned.map_or(&[][..], std::slice::from_ref),
        };
        let declared = match (&function.result, returned) {
            (ResultType::Given(types), None) => {
                let message = format!("`{name}` is declared to return this, but does not end in a `return`");
                return Err(Error::new(types[0].span, message).help("add one, or declare it `void`"));
            }
            (ResultType::Void, Some(value)) => {
                return Err(Error::new(value.span, format!("`{name}` is declared `void`, but returns this"))
                    .help("declare it `auto`"));
            }
            (ResultType::Given(types), Some(value)) if types.len() != values.len() => {
                let declared = counted(types.len(), "result", "results");
                let message =
                    format!("`{name}` is declared with {declared}, but this returns {}", values.len());
                return Err(Error::new(value.span, message)
                    .help("declare it `auto`, or give each result a type, as in `(f32 [N], int)`"));
            }
            (ResultType::Given(types), _) => &types[..],
            _ => &[],
        };
        let mut results = Vec::new();
        for (at, value) in values.iter().enumerate() {
            results.push(self.result(value, declared.get(at), &results, name)?);
        }
        Ok(results)
    }

    /// Checks one result of the function `name`, which follows the `earlier` ones.
    fn result(
        &mut self,
        returned: &ast::Expr,
        declared: Option<&TypeSpec>,
        earlier: &[Returned],
        name: &str,
    ) -> Result<Returned> {
        let value = self.value(returned)?;
        let is_number = matches!(value, Value::Int(_) | Value::Scalar(_) | Value::Mutable(_));
        if declared.map_or(is_number, |ty| ty.shape.is_none()) {
            let value = self.scalar_of(value, returned.span)?;
            let (least, greatest) = value.as_index().map_or((0, 0), |sym| self.tables.ranges.interval(sym));
            let fits = [least, greatest].iter().all(|&end| i32::try_from(end).is_ok());
            let ty = declared.map_or(if fits { value.ty } else { Type::S64 }, |ty| ty.element);
            let buffer = self.new_cell("result", value.to(ty).narrowed(), returned.span);
            return Ok(Returned { buffer, is_scalar: true });
        }
        let view = self.view_of(value, returned.span)?;
        declared.iter().try_for_each(|ty| self.check_result_type(&view, ty, name))?;
        self.owned(view, earlier).map(|buffer| Returned { buffer, is_scalar: false })
    }

    /// A stand-in for a result that has an error.
    pub(super) fn declared_result(&mut self, ty: &TypeSpec) -> Result<Returned> {
        let shape = ty.shape.as_ref().map_or(Ok(vec![1.into()]), |shape| self.syms(shape))?;
        let view = self.new_buffer(NewBuffer::global("result", ty.span, ty.element, shape), ty.span)?;
        Ok(Returned { buffer: view.buffer, is_scalar: ty.shape.is_none() })
    }

    fn check_result_type(&mut self, view: &View, ty: &TypeSpec, function: &str) -> Result<()> {
        let element = self.tables.buffers[view.buffer].element;
        if ty.element != element {
            let message = format!(
                "{} holds `{element}`, but `{function}` returns `{}`",
                self.quote(view.span),
                ty.element
            );
            return Err(Error::new(view.span, message)
                .about(view.span)
                .help("change one of the two, or declare the result `auto`"));
        }
        let mut declared = Vec::new();
        for extent in ty.shape.iter().flatten() {
            match extent.kind {
                ExprKind::Anonymous => {
                    declared.push(view.shape().get(declared.len()).cloned().unwrap_or_default())
                }
                _ => declared.extend(self.syms(std::slice::from_ref(extent))?),
            }
        }
        let message = format!(
            "{}, but `{function}` returns {}",
            self.with_shape(view),
            self.tables.ranges.show_shape(&declared)
        );
        self.require_shapes(&view.shape(), Relation::Equal, &declared, &message, view.span)
            .map_err(|error| error.help("change one of the two, or declare the result `auto`"))
    }

    /// A buffer of the function's own that holds just `source`, which is copied unless it is one that none of the
    /// `earlier` results has.
    fn owned(&mut self, source: View, earlier: &[Returned]) -> Result<Id<Buffer>> {
        let buffer = &self.tables.buffers[source.buffer];
        let span = source.span;
        let is_whole = buffer.slots == 1 && source.syms().eq(self.whole(source.buffer, span).syms());
        if is_whole
            && earlier.iter().all(|result| result.buffer != source.buffer)
            && !buffer.is_table()
            && !self.function.params.contains(&source.buffer)
        {
            return Ok(source.buffer);
        }
        let destination =
            self.new_buffer(NewBuffer::global("result", span, buffer.element, source.shape()), span)?;
        let id = destination.buffer;
        self.will_write(&destination);
        self.emit(StmtKind::Copy { source, destination, padding: None, mbarrier: None }, span);
        Ok(id)
    }
}
