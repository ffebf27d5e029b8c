//! The value of each definition, and the errors that name resolution has stored with them.

use super::Checker;
use super::errors::{Error, Result, Subject};
use super::value::{Int, Value};
use crate::base::diagnostic::Diagnostic;
use crate::base::dialect;
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Expr, ExprKind, Tables};
use crate::resolve::{Definition, NameError};
use crate::syntax::ast::{DefId, Name};

pub(super) struct Bindings {
    /// By definition. One that has not been reached has no value.
    values: Vec<Option<Value>>,
    /// Each axis of each loop, level and `with` so far.
    pub indices: Vec<IndexVariable>,
    /// The entries of `indices` that a level or a loop is running over.
    pub running: Vec<usize>,
    /// The tuple that a bare `(0)` indexes, inside `tuple [..]`.
    pub subscripted_tuple: Option<Vec<Int>>,
    /// The names that the current statement has looked up.
    pub mentions: Vec<(Span, DefId)>,
}

pub(super) struct IndexVariable {
    /// Its name in the generated code.
    pub name: String,
    /// Its value at the current statement.
    pub value: Int,
}

impl Bindings {
    pub fn new(definitions: usize) -> Bindings {
        Bindings {
            values: vec![None; definitions],
            indices: Vec::new(),
            running: Vec::new(),
            subscripted_tuple: None,
            mentions: Vec::new(),
        }
    }

    pub fn get(&self, def: DefId) -> Option<&Value> {
        self.values[def.0].as_ref()
    }

    pub fn find(&self, name: &Name) -> Option<&Value> {
        self.get(name.def?)
    }

    /// Sets the value of `def`, and returns the one that it had.
    pub fn replace(&mut self, def: DefId, value: Option<Value>) -> Option<Value> {
        std::mem::replace(&mut self.values[def.0], value)
    }

    /// Keeps the uses of `def` from adding errors of their own.
    pub fn poison(&mut self, def: DefId) {
        self.replace(def, Some(Value::Poison));
    }

    pub fn is_poisoned(&self, def: DefId) -> bool {
        matches!(self.get(def), None | Some(Value::Poison))
    }

    fn index_values(&self, axes: &[usize]) -> Value {
        Value::from_axes(axes.iter().map(|axis| self.indices[*axis].value.clone()).collect())
    }
}

/// The definition that `name` makes.
pub(super) fn def_of(name: &Name) -> DefId {
    name.def.expect("name resolution gives each definition an id")
}

impl<'a> Checker<'a> {
    pub(super) fn definition(&self, name: &Name) -> &'a Definition {
        &self.resolved.definitions[def_of(name)]
    }

    pub(super) fn lookup(&mut self, name: &Name) -> Result<Value> {
        let Some(def) = name.def else { return self.predeclared(name) };
        if let Some(NameError::Undefined(error)) = &self.definition(name).error {
            return Err(error.clone().into());
        }
        if self.launch.as_ref().is_some_and(|launch| launch.tiles.per_element.contains(&def)) {
            let message = format!(
                "this statement runs once for each row, before its elements, so it cannot use `{}`",
                name.text
            );
            return Err(Error::new(name.span, message)
                .help("sum over a row with `reduce_sum`, or give the statement an `apply` of its own"));
        }
        self.bindings.mentions.push((name.span, def));
        match self.bindings.get(def) {
            None | Some(Value::Poison) => Err(Error::Reported),
            Some(Value::Indices(axes)) => Ok(self.bindings.index_values(axes)),
            Some(Value::Cell(cell)) => Ok(Value::Scalar(self.load_cell(*cell, name.span))),
            Some(value) => Ok(value.clone()),
        }
    }

    /// The value of a name that has no definition.
    fn predeclared(&self, name: &Name) -> Result<Value> {
        if name.text == "inf" {
            return Ok(Value::Scalar(Expr { kind: ExprKind::Float(f64::INFINITY), ty: Type::F32 }));
        }
        self.level_index(&name.text)
            .ok_or_else(|| Error::new(name.span, format!("`{}` is not defined here", name.text)))
    }

    /// The index that `name` stands for, if it is the reference's name for that of a level around here.
    pub(super) fn level_index(&self, name: &str) -> Option<Value> {
        let (level, axis) = dialect::level_index(name)?;
        let index = self.path.level_indices[level as usize].clone().nth(axis)?;
        Some(self.bindings.index_values(&[index]))
    }

    /// Gives the definition `name` its value.
    pub(super) fn bind(&mut self, name: &Name, value: Value) -> Result<()> {
        self.bindings.replace(def_of(name), Some(value));
        let definition = self.definition(name);
        let hides_poison = definition.hides.is_some_and(|hidden| self.bindings.is_poisoned(hidden));
        match &definition.error {
            Some(NameError::Redefined(_)) if hides_poison => Err(Error::Reported),
            Some(NameError::Redefined(error) | NameError::WrittenParameter(error)) => {
                Err(error.clone().into())
            }
            Some(NameError::LostAssignment(error)) if !hides_poison && !self.path.is_dead => {
                Err(error.clone().into())
            }
            _ => Ok(()),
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
            Err(error @ Error::Invalid(..)) => {
                self.bindings.poison(def_of(name));
                Err(error)
            }
            Err(error) => self.bind(name, Value::Poison).and(Err(error)),
        }
    }

    /// The source text at `span`, in backticks.
    pub(super) fn quote(&self, span: Span) -> String {
        format!("`{}`", self.context.sources.excerpt(span))
    }

    /// Adds a note on the definition of each subject that is a tensor or a tile.
    pub(super) fn with_origins(&self, mut error: Diagnostic, subjects: &[Subject]) -> Diagnostic {
        let definitions = &self.resolved.definitions;
        let mut mentions: Vec<(Span, DefId)> = Vec::new();
        for subject in subjects {
            let is_subject = |(span, def): &&(Span, DefId)| -> bool {
                match subject {
                    Subject::At(whole) => span.file == whole.file && span.start == whole.start,
                    Subject::Named(name) => definitions[*def].name == *name,
                }
            };
            if let Some(mention) = self.bindings.mentions.iter().find(is_subject) {
                mentions.push(*mention);
            }
        }
        mentions.sort_by_key(|(span, _)| span.start);
        for (_, def) in mentions {
            let Definition { name, span: defined, .. } = &definitions[def];
            if let Some(origin) = self.bindings.get(def).and_then(|value| origin(name, value, &self.tables))
                && *defined != error.span
                && error.notes.iter().all(|(span, _)| span != defined)
            {
                error = error.note(*defined, origin);
            }
        }
        error
    }
}

/// The text of a note on the definition of `name`, if it is a tensor or a tile.
fn origin(name: &str, value: &Value, tables: &Tables) -> Option<String> {
    let ranges = &tables.ranges;
    Some(match value {
        Value::View(view) | Value::Future(view, _) => {
            let buffer = &tables.buffers[view.buffer];
            let parent =
                if buffer.name == name { String::new() } else { format!(", a view of `{}`", buffer.name) };
            format!(
                "`{name}` is defined as `{} {}`{parent}",
                buffer.element,
                ranges.show_shape(&view.shape())
            )
        }
        Value::Array(id, ..) => {
            let buffer = &tables.buffers[*id];
            format!(
                "`{name}` is defined as an array of `{} {}`",
                buffer.element,
                ranges.show_shape(&buffer.shape)
            )
        }
        Value::Accumulator(id) | Value::Accumulators(id, ..) => {
            let shape = ranges.show_shape(&tables.accumulators[*id].tile?.shape());
            format!("`{name}` is defined, and it or its first multiply has shape {shape}")
        }
        Value::Tile(id) => {
            let tile = Some(&tables.tiles[*id]).filter(|tile| !tile.shape.is_empty())?;
            format!("`{name}` is defined as a tile of `{} {:?}`", tile.type_name(), tile.shape)
        }
        Value::Fragment(id) => format!("`{name}` is loaded, with shape {:?}", tables.fragments[*id].shape),
        _ => return None,
    })
}
