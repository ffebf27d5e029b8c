//! Binds the parameters of an inline function to the arguments of a call, which are evaluated from left to right.

use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{Expr, ExprKind, Requirement, solve};
use crate::resolve::NameError;
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::names::def_of;
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, Name};
use crate::syntax::inlined::{InlineFunction, InlineParam, InlinedCall, Pattern, PatternKind};

/// A view or a tile, as a pattern with a shape sees it.
pub(super) struct Shaped {
    pub value: Value,
    element: Type,
    pub shape: Vec<Sym>,
}

impl Checker<'_> {
    pub(super) fn bind_arguments(&mut self, call: &InlinedCall, function: &InlineFunction) -> Result<()> {
        let declared = |error: Error, param: &InlineParam| -> Error {
            error.note(param.name.span, format!("`{}` takes it as `{}`", call.name.text, param.name.text))
        };
        for param in &function.params {
            // The name that it hides has no value yet, so `bind` would take this for a follow-on error.
            if let Some(NameError::Redefined(error)) = &self.definition(&param.name).error {
                return Err(error.clone().into());
            }
        }
        for extent in &function.extents {
            self.bindings.replace(def_of(extent), None);
        }
        let mut shaped = Vec::new();
        for (param, arg) in call.arguments() {
            let value = self.argument_value(param, arg)?;
            let value = if param.pattern.shape().is_some() {
                let argument =
                    self.shaped(value, &param.pattern, arg.span).map_err(|error| declared(error, param))?;
                if let Value::View(view) = &argument.value
                    && param.is_reference
                {
                    self.will_write(view);
                }
                let value = match argument.value.clone() {
                    tile @ Value::Tile(_) if !param.is_reference => {
                        self.named(&param.name.text, tile, arg.span)
                    }
                    other => other,
                };
                shaped.push((param, arg, argument));
                value
            } else if param.is_reference {
                self.by_reference(value, param, arg).map_err(|error| declared(error, param))?
            } else {
                self.by_value(value, param, arg.span, call).map_err(|error| declared(error, param))?
            };
            self.bind(&param.name, value)?;
        }
        for (param, _, argument) in &shaped {
            self.bind_plain_extents(&param.pattern, &argument.shape);
        }
        for (param, arg, argument) in &shaped {
            self.match_shape(argument, &param.pattern, &function.extents, arg.span)
                .map_err(|error| declared(error, param))?;
        }
        self.copy_aliased_tiles(call)
    }

    fn argument_value(&mut self, param: &InlineParam, arg: &ast::Expr) -> Result<Value> {
        match (&param.pattern.kind, arg.as_name().and_then(|name| self.bindings.find(name))) {
            (_, Some(Value::Cell(cell))) if param.is_reference => Ok(Value::Cell(*cell)),
            (PatternKind::Number(ty), _) => self.value_for(arg, Some(*ty)),
            _ => self.value(arg),
        }
    }

    /// The value of a parameter that has neither a shape nor a `&`.
    fn by_value(
        &mut self,
        value: Value,
        param: &InlineParam,
        span: Span,
        call: &InlinedCall,
    ) -> Result<Value> {
        let value = match param.pattern.kind {
            PatternKind::Number(ty) => self.converted(value, ty, span)?,
            _ => value,
        };
        let Value::Scalar(expr) = &value else { return Ok(self.named(&param.name.text, value, span)) };
        let is_short = match expr.kind {
            ExprKind::Float(_) => true,
            ExprKind::Scalar(id) => !self.tables.scalars[id].is_mutable,
            // An `apply` can then tell that `m.at(i) = larger(m.at(i), ..)` is a reduction.
            ExprKind::Register(..) => super::results::is_one_expression(call),
            _ => false,
        };
        Ok(if is_short { value } else { self.named(&param.name.text, value, span) })
    }

    /// `value` as a number of type `ty`. An index that is to be an `int` stays exact.
    pub(super) fn converted(&mut self, value: Value, ty: Type, span: Span) -> Result<Value> {
        if matches!(value, Value::Int(_)) && ty == Type::S32 {
            return Ok(value);
        }
        let number = self.scalar_of(value, span)?;
        Ok(if ty == Type::S32 { number.to(ty).into() } else { Value::Scalar(number.cast(ty)) })
    }

    /// The value of a parameter that has a `&` and no shape.
    fn by_reference(&mut self, value: Value, param: &InlineParam, arg: &ast::Expr) -> Result<Value> {
        let ty = match &value {
            Value::Mutable(id) => self.tables.scalars[*id].ty,
            Value::Cell(cell) => self.tables.buffers[*cell].element,
            Value::Scalar(Expr {
                kind: ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Element(_),
                ty,
            }) => *ty,
            other if super::results::is_number(other) || !matches!(param.pattern.kind, PatternKind::Any) => {
                return Err(self.mismatch("an element or a mutable scalar", other, arg.span).help(
                    "a parameter with a `&` is assigned, so pass `x.at(..)` or a scalar declared `mutable`",
                ));
            }
            _ => return Ok(value),
        };
        if let PatternKind::Number(wanted) = param.pattern.kind
            && wanted != ty
        {
            let message = format!("{} is of type `{ty}`, but a `{wanted}&` is needed", self.quote(arg.span));
            return Err(
                Error::new(arg.span, message).help("give both one type, or declare the parameter `auto&`")
            );
        }
        self.check_assignable(arg).map(|()| value)
    }

    /// Checks that `value` is of the kind and the element type that `pattern` asks for.
    pub(super) fn shaped(&mut self, value: Value, pattern: &Pattern, span: Span) -> Result<Shaped> {
        let (tile, wanted) = match pattern.kind {
            PatternKind::View(element, _) => (None, Some(element)),
            PatternKind::Tile(element, _) => match self.as_tile(&value, span)? {
                None => return Err(self.mismatch("a tile", &value, span)),
                tile => (tile, Some(element)),
            },
            _ => (self.as_tile(&value, span)?, None),
        };
        let shaped = match tile {
            Some((element, shape)) => Shaped { value, element, shape },
            None => {
                let view = self.view_of(value, span)?;
                let element = self.tables.buffers[view.buffer].element;
                Shaped { element, shape: view.shape(), value: Value::View(view) }
            }
        };
        if wanted.is_some_and(|wanted| wanted != shaped.element) {
            let message = format!(
                "{} holds `{}`, but {} is needed",
                self.quote(span),
                shaped.element,
                self.quote(pattern.span)
            );
            return Err(Error::new(span, message)
                .about(span)
                .help("for any element type, write `auto` before the shape"));
        }
        Ok(shaped)
    }

    /// The element type and the shape of `value`, if it is a tile of any kind.
    fn as_tile(&mut self, value: &Value, span: Span) -> Result<Option<(Type, Vec<Sym>)>> {
        Ok(match value {
            Value::Tile(id) => {
                let shape = self.tile_span(*id, span)?;
                Some((self.tables.tiles[*id].element, shape))
            }
            Value::Accumulator(id) => {
                let shape = self.frag_span(*id, span)?;
                Some((self.tables.accumulators[*id].element.unwrap_or(Type::F32), shape))
            }
            _ => None,
        })
    }

    /// Binds each extent that is all of an axis of `pattern`, and has no value yet.
    fn bind_plain_extents(&mut self, pattern: &Pattern, shape: &[Sym]) {
        let declared = pattern.shape().filter(|declared| declared.len() == shape.len());
        for (extent, value) in declared.into_iter().flatten().zip(shape) {
            if let Some(&Name { def: Some(def), .. }) = extent.as_name()
                && self.bindings.get(def).is_none()
                && self.resolved.definitions[def].error.is_none()
            {
                self.bindings.replace(def, Some(Value::Int(value.clone().into())));
            }
        }
    }

    /// Requires that `found` has the shape of `pattern`. Those of `extents` that have no value yet are solved for.
    pub(super) fn match_shape(
        &mut self,
        found: &Shaped,
        pattern: &Pattern,
        extents: &[Name],
        span: Span,
    ) -> Result<()> {
        let message = format!(
            "{} has shape {}, but {} is needed",
            self.quote(span),
            self.tables.ranges.show_shape(&found.shape),
            self.quote(pattern.span)
        );
        let wrong_rank = || -> Error {
            Error::new(span, &message)
                .about(span)
                .help("`.sqz()` drops the axes of extent 1, and `.span_as(..)` reshapes")
        };
        let mut declared = Vec::new();
        for extent in pattern.shape().into_iter().flatten() {
            let actual = found.shape.get(declared.len()).ok_or_else(wrong_rank)?;
            if let Syntax::Anonymous = extent.kind {
                declared.push(actual.clone());
                continue;
            }
            self.solve_extent(extent, actual, extents, &message, span)?;
            declared.extend(self.syms(std::slice::from_ref(extent))?);
        }
        if declared.len() != found.shape.len() {
            return Err(wrong_rank());
        }
        self.require_shapes(&found.shape, Relation::Equal, &declared, &message, span)
    }

    /// If `extent` has one of `extents` that has no value yet, gives that the value which makes it `actual`.
    fn solve_extent(
        &mut self,
        extent: &ast::Expr,
        actual: &Sym,
        extents: &[Name],
        message: &str,
        span: Span,
    ) -> Result<()> {
        let is_unknown = |name: &&Name| -> bool {
            let mut is_it =
                |part: &ast::Expr| -> bool { part.as_name().is_some_and(|own| own.def == name.def) };
            self.bindings.find(name).is_none() && extent.any(&mut is_it)
        };
        let name = match extents.iter().filter(is_unknown).collect::<Vec<&Name>>()[..] {
            [] => return Ok(()),
            [name] => name,
            [name, ..] => return Err(self.unsolvable(name, extent.span)),
        };
        let unknown =
            self.tables.ranges.declare(&name.text, Origin::Host, &0.into(), &i128::from(i64::MAX).into());
        self.bindings.replace(def_of(name), Some(Value::Int(Sym::from(unknown).into())));
        // With the stand-in, the host has nothing to check.
        let path = self.path.clone();
        self.path.is_dead = true;
        let formula = self.int(extent);
        self.path = path;
        let solution = solve(&self.tables.ranges.expand(&formula?.sym), unknown);
        let solution = solution.ok_or_else(|| self.unsolvable(name, extent.span))?;
        let factor = self.nonzero(&solution.factor, extent.span)?;
        let value = self.tables.ranges.div(&(actual - &solution.offset), &factor);
        self.require(Requirement::new(0, Relation::AtMost, &value, message.to_string(), span))?;
        self.bindings.replace(def_of(name), Some(Value::Int(value.into())));
        Ok(())
    }

    /// The error for an extent whose value does not follow from the axis at `span`.
    pub(in crate::sema) fn unsolvable(&self, name: &Name, span: Span) -> Error {
        let message = format!("the value of `{}` does not follow from {}", name.text, self.quote(span));
        Error::new(span, message).help(
            "an axis can give one new name, which it may multiply and add to, as in `2 * N + 1`; \
             pass any other as an `int`",
        )
    }

    /// A tile that is passed by value must not change when the function assigns to it under another name.
    fn copy_aliased_tiles(&mut self, call: &InlinedCall) -> Result<()> {
        let mut assignable = Vec::new();
        for (param, _) in call.arguments().filter(|(param, _)| param.is_reference) {
            if let Some(Value::Accumulator(id) | Value::Accumulators(id, ..)) =
                self.bindings.find(&param.name)
            {
                assignable.push(self.tables.root(*id));
            }
        }
        for (param, arg) in call.arguments().filter(|(param, _)| !param.is_reference) {
            match self.bindings.find(&param.name) {
                Some(&Value::Accumulator(id)) if assignable.contains(&self.tables.root(id)) => {
                    let copy = self.copy_of_tile(&param.name, id, arg.span)?;
                    self.bindings.replace(def_of(&param.name), Some(Value::Accumulator(copy)));
                }
                Some(Value::Accumulators(id, ..)) if assignable.contains(id) => {
                    let message = format!("{} is passed both by value and with a `&`", self.quote(arg.span));
                    return Err(Error::new(arg.span, message).help("give both parameters a `&`"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
