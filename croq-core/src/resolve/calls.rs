//! Resolves the call of an inline function: its arguments among the caller's names, and its body among its own.
//!
//! A parameter is defined as its argument, so what the body does with a tile, a future or a view counts for the
//! caller's.

use super::{Definitions, Initializer, Kind, NameError, Place, Resolver};
use crate::base::diagnostic::Diagnostic;
use crate::base::types::Type;
use crate::syntax::ast::{DefId, Expr, ExprKind, Name};
use crate::syntax::inlined::{InlineFunction, InlineParam, InlinedCall, Pattern, PatternKind};

/// The name that `target` is, or is an element or a member of.
fn written_name(target: &Expr) -> Option<&Name> {
    match &target.kind {
        ExprKind::Subscript(array, _) => written_name(array),
        _ => {
            let part = target.as_method_call("at").or_else(|| target.as_method_call("chunkat"));
            target.as_name().or_else(|| written_name(part?.0))
        }
    }
}

/// `tensor.span(axis)`
fn extent_of(tensor: &Expr, axis: usize) -> Expr {
    let node = |kind: ExprKind| -> Expr { Expr { kind, span: tensor.span } };
    let shape = node(ExprKind::Member(tensor.clone().into(), Name::new("span", tensor.span)));
    node(ExprKind::Call(shape.into(), vec![node(ExprKind::Int(axis as i128, None))]))
}

impl Resolver<'_> {
    pub(super) fn inlined_call(&mut self, InlinedCall { name, args, function }: &mut InlinedCall) {
        if let Some(value) = self.scopes.find(&name.text) {
            let message = format!("`{}` names both an inline function and a value here", name.text);
            let error = Diagnostic::new(name.span, message)
                .note(self.definitions[value].span, "the value is defined")
                .help("rename one of the two");
            self.add_definition(name, Kind::Other, Some(NameError::Undefined(error)));
        }
        let Some(function) = function else { return self.exprs(args) };
        for (param, arg) in function.params.iter().zip(args.iter_mut()) {
            if param.is_reference { self.passed_by_reference(arg) } else { self.expr(arg) }
        }
        let was_in_condition = std::mem::replace(&mut self.is_in_condition, false);
        let first_def = self.next_def();
        let outer_start = self.function_start.replace(first_def);
        self.with_own_names(|resolver| {
            resolver.inline_params(function, args);
            resolver.exprs(function.result.iter_mut().filter_map(Pattern::shape_mut).flatten());
            resolver.stmts(&mut function.body);
        });
        self.function_start = outer_start;
        self.is_in_condition = was_in_condition;
    }

    fn passed_by_reference(&mut self, arg: &mut Expr) {
        self.assigned(arg);
        if let Some(&Name { def: Some(def), .. }) = arg.as_name()
            && self.place != Place::Parallel
        {
            self.definitions[def].uses.is_assigned_in_host_block = true;
        }
    }

    /// As in a `__co__` function, any shape may use any extent and any parameter that has no shape.
    fn inline_params(&mut self, function: &mut InlineFunction, args: &[Expr]) {
        for (param, arg) in function.params.iter_mut().zip(args) {
            if param.pattern.shape().is_none() {
                self.inline_param(param, arg);
            }
        }
        let shapes: Vec<&Vec<Expr>> =
            function.params.iter().filter_map(|param| param.pattern.shape()).collect();
        let names: Vec<&Name> = function.params.iter().map(|param| &param.name).collect();
        function.extents = self.define_extents(&shapes, &names);
        for (param, arg) in function.params.iter_mut().zip(args) {
            let Some(shape) = param.pattern.shape_mut() else { continue };
            self.exprs(shape.iter_mut());
            for (axis, extent) in shape.iter().enumerate() {
                if let Some(&Name { def: Some(def), .. }) = extent.as_name() {
                    self.definitions[def]
                        .initializer
                        .get_or_insert_with(|| Initializer::Value(extent_of(arg, axis)));
                }
            }
            self.inline_param(param, arg);
        }
    }

    fn inline_param(&mut self, param: &mut InlineParam, arg: &Expr) {
        let is_mutable = arg.as_name().is_some_and(|name| self.definitions.kind_of(name) == Kind::Mutable);
        let kind = match (&param.pattern.kind, self.definitions.kind_of_value(arg)) {
            (PatternKind::Number(_), _) | (PatternKind::Any, Kind::Number) if param.is_reference => {
                Kind::Mutable
            }
            (PatternKind::Any, _) if param.is_reference && is_mutable => Kind::Mutable,
            (PatternKind::Number(_), _) => Kind::Number,
            (PatternKind::View(..), _) => Kind::Other,
            (_, kind) => kind,
        };
        let def = self.define(&mut param.name, kind);
        self.definitions[def].may_be_tile = self.definitions.may_be_tile(arg);
        let is_data = matches!(param.pattern.kind, PatternKind::Number(ty) if ty != Type::S32);
        if kind != Kind::Mutable && !is_data {
            self.definitions[def].initializer = Some(Initializer::Value(arg.clone()));
        }
        match kind {
            Kind::Mutable => {}
            Kind::Number | Kind::Tile { .. } if !param.is_reference => _ = self.read_only.insert(def, def),
            _ => self.storage.note_view(def, arg),
        }
    }

    /// Notes that `alias = value` may give another name to a member of an array that is passed by value.
    pub(super) fn note_alias(&mut self, alias: DefId, value: &Expr) {
        if let ExprKind::Subscript(..) = value.kind
            && let Some(&param) = written_name(value).and_then(|name| self.read_only.get(&name.def?))
        {
            self.read_only.insert(alias, param);
        }
    }

    /// Notes that a statement writes `target`, whose names are resolved. A parameter without a `&` is then in error.
    pub(super) fn note_write(&mut self, target: &Expr) {
        let Some(&param) = written_name(target).and_then(|name| self.read_only.get(&name.def?)) else {
            return;
        };
        let definition = &mut self.definitions[param];
        // What is taken for a number here may turn out to be a view, whose elements can be written.
        if definition.kind == Kind::Number && target.as_name().is_none() {
            return;
        }
        let name = &definition.name;
        let error =
            Diagnostic::new(target.span, format!("`{name}` is passed by value, so it cannot be assigned"))
                .note(definition.span, "it is declared")
                .help(format!(
                    "declare it as `& {name}` to change the caller's, or else work on a copy of it"
                ));
        definition.error.get_or_insert(NameError::WrittenParameter(error));
    }
}

impl Definitions {
    /// The kind of the value that `call` returns.
    pub(super) fn kind_of_result(&self, call: &InlinedCall) -> Kind {
        let Some(function) = &call.function else { return Kind::Other };
        match function.returned() {
            Some(_) if function.number_type().is_some() => Kind::Number,
            Some(value) => self.kind_of_value(value),
            None => Kind::Other,
        }
    }
}
