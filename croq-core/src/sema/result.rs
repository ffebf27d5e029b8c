//! What a function returns.

use super::Checker;
use super::declare::NewBuffer;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::operators::Relation;
use crate::base::types::Type;
use crate::ir::{Buffer, Id, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind, ResultType, TypeSpec};

#[derive(Clone, Copy)]
pub(super) struct Returned {
    pub buffer: Id<Buffer>,
    /// The result is the buffer's one element.
    pub is_scalar: bool,
}

impl Checker<'_> {
    pub(super) fn result(
        &mut self,
        function: &ast::Function,
        returned: Option<&ast::Expr>,
    ) -> Result<Option<Returned>> {
        let name = &function.name.text;
        let (declared, returned) = match (&function.result, returned) {
            (ResultType::Given(ty), None) => {
                return Err(Error::new(
                    ty.span,
                    format!("`{name}` is declared to return this, but does not end in a `return`"),
                )
                .help("add one, or declare it `void`"));
            }
            (ResultType::Void, Some(value)) => {
                return Err(Error::new(value.span, format!("`{name}` is declared `void`, but returns this"))
                    .help("declare it `auto`"));
            }
            (_, None) => return Ok(None),
            (ResultType::Given(ty), Some(value)) => (Some(ty), value),
            (ResultType::Auto, Some(value)) => (None, value),
        };
        let value = self.value(returned)?;
        let is_number = matches!(value, Value::Int(_) | Value::Scalar(_) | Value::Mutable(_));
        if declared.map_or(is_number, |ty| ty.shape.is_none()) {
            let value = self.scalar_of(value, returned.span)?;
            let (least, greatest) = value.as_index().map_or((0, 0), |sym| self.tables.ranges.interval(sym));
            let fits = [least, greatest].iter().all(|&end| i32::try_from(end).is_ok());
            let ty = declared.map_or(if fits { value.ty } else { Type::S64 }, |ty| ty.element);
            let buffer = self.new_cell("result", value.to(ty).narrowed(), returned.span);
            return Ok(Some(Returned { buffer, is_scalar: true }));
        }
        let view = self.view_of(value, returned.span)?;
        declared.iter().try_for_each(|ty| self.check_result_type(&view, ty, name))?;
        self.owned(view).map(|buffer| Some(Returned { buffer, is_scalar: false }))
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

    /// A buffer of the function's own that holds just `source`, which is copied unless it is one.
    fn owned(&mut self, source: View) -> Result<Id<Buffer>> {
        let buffer = &self.tables.buffers[source.buffer];
        let span = source.span;
        let is_whole = buffer.slots == 1 && source.syms().eq(self.whole(source.buffer, span).syms());
        if is_whole && !buffer.is_table() && !self.function.params.contains(&source.buffer) {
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
