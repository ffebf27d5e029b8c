//! Scopes: what each name stands for, and where it was defined.

use super::Checker;
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Expr, ExprKind};
use crate::syntax::ast::Name;
use crate::syntax::cpp::items::words;

/// Past this many errors, nobody reads the suggestions, which each cost a look at every name.
const MAX_SUGGESTIONS: usize = 100;

pub(super) type Scope = std::collections::HashMap<String, (Value, Span)>;

impl Checker<'_> {
    /// Keeps the uses of `name` from adding errors of their own.
    pub(super) fn poison(&mut self, name: &Name) {
        self.replace(name, Value::Poison);
    }

    pub(super) fn replace(&mut self, name: &Name, value: Value) {
        if let Some((binding, _)) = self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(&name.text)) {
            *binding = value;
        }
    }

    fn binding(&self, name: &str) -> Option<&(Value, Span)> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

    pub(super) fn find(&self, name: &str) -> Option<&Value> {
        self.binding(name).map(|(value, _)| value)
    }

    pub(super) fn lookup(&self, name: &str, span: Span) -> Result<Value> {
        if let Some(scope) = self.scopes.iter().rposition(|scope| scope.contains_key(name)) {
            self.note_read(scope, name, span)?;
        }
        match self.find(name) {
            Some(Value::Poison) => Err(Diagnostic::echo()),
            Some(Value::PerElement) => Err(Diagnostic::new(
                span,
                format!(
                    "this statement runs once for each row, before its elements, so it cannot use `{name}`"
                ),
            )
            .help("sum over a row with `reduce_sum`, or give the statement an `apply` of its own")),
            Some(Value::Indices(axes)) => Ok(match &axes[..] {
                [axis] => Value::Int(self.indices[*axis].1.clone()),
                axes => Value::Tuple(axes.iter().map(|axis| self.indices[*axis].1.clone()).collect()),
            }),
            Some(Value::Cell(cell)) => Ok(Value::Scalar(self.load_cell(*cell, span))),
            Some(value) => Ok(value.clone()),
            None if name == "inf" => {
                Ok(Value::Scalar(Expr { kind: ExprKind::Float(f64::INFINITY), ty: Type::F32 }))
            }
            None => Err(self.undefined(name, span)),
        }
    }

    fn undefined(&self, name: &str, span: Span) -> Diagnostic {
        let error = Diagnostic::new(span, format!("`{name}` is not defined here"));
        if let Some(defined) = self.ended.get(name) {
            return error
                .note(*defined, "it is defined, in a block that has ended")
                .help("define it outside that block");
        }
        if ["threadIdx", "blockIdx", "blockDim", "gridDim"].contains(&name) {
            return error
                .help("name the index of a level, as in `parallel t by 128 : thread`; its bound is `#t`");
        }
        if self.errors.len() > MAX_SUGGESTIONS {
            return error;
        }
        error.suggest(name, self.scopes.iter().flat_map(Scope::keys).chain(self.macros))
    }

    pub(super) fn bind(&mut self, name: &Name, value: Value) -> Result<()> {
        if name.text == "_" {
            return Ok(());
        }
        let scope = self.scopes.last_mut().expect("the function's scope is always there");
        match scope.get(&name.text) {
            Some((Value::Poison, _)) => Err(Diagnostic::echo()),
            Some((_, first)) => {
                Err(Diagnostic::new(name.span, format!("`{}` is already defined in this scope", name.text))
                    .note(*first, "it is first defined")
                    .help("choose another name, or declare a scalar `mutable` to assign to it"))
            }
            None => {
                scope.insert(name.text.clone(), (value, name.span));
                Ok(())
            }
        }
    }

    /// Binds `name` to what `make` gives. If that fails, uses of the name add no further errors.
    pub(super) fn define(
        &mut self,
        name: &Name,
        make: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<()> {
        match make(self) {
            Ok(value) => self.bind(name, value),
            Err(error) => {
                Err(self.bind(name, Value::Poison).err().filter(|_| error.is_echo()).unwrap_or(error))
            }
        }
    }

    /// The source text at `span`, in backticks.
    pub(super) fn quote(&self, span: Span) -> String {
        format!("`{}`", self.sources.excerpt(span))
    }

    /// Adds where each tensor or tile that the message quotes comes from.
    pub(super) fn with_origins(&self, mut error: Diagnostic) -> Diagnostic {
        let quoted = error.message.split('`').skip(1).step_by(2);
        for name in quoted.filter_map(|text| words(text).next()) {
            let Some((value, defined)) = self.binding(name) else { continue };
            let origin = match value {
                Value::View(view) | Value::Future(view, _) => {
                    let (buffer, shape) =
                        (&self.tables.buffers[view.buffer], self.tables.ranges.show_shape(&view.shape()));
                    let parent = if buffer.name == name {
                        String::new()
                    } else {
                        format!(", a view of `{}`", buffer.name)
                    };
                    format!("`{name}` is defined as `{} {shape}`{parent}", buffer.element)
                }
                Value::Array(id, ..) => {
                    let buffer = &self.tables.buffers[*id];
                    format!(
                        "`{name}` is defined as an array of `{} {}`",
                        buffer.element,
                        self.tables.ranges.show_shape(&buffer.shape)
                    )
                }
                Value::Accumulator(id) | Value::Accumulators(id, ..) => {
                    match self.tables.accumulators[*id].tile {
                        Some(tile) => format!(
                            "`{name}` is defined, and it or its first multiply has shape {}",
                            self.tables.ranges.show_shape(&tile.shape())
                        ),
                        None => continue,
                    }
                }
                Value::Fragment(id) => {
                    format!("`{name}` is loaded, with shape {:?}", self.tables.fragments[*id].shape)
                }
                _ => continue,
            };
            if *defined != error.span && error.notes.iter().all(|(span, _)| span != defined) {
                error.notes.push((*defined, origin));
            }
        }
        error
    }
}
