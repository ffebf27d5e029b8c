//! Resolves the names in expressions, and tells what kind of thing an expression is.

use std::rc::Rc;

use super::{Definitions, Kind, Place, Resolver};
use crate::syntax::ast::{Expr, ExprKind, Name, TemplateArg};
use crate::syntax::inlined::InlineFunction;

impl Resolver<'_> {
    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) {
        for expr in exprs {
            self.expr(expr);
        }
    }

    pub(super) fn expr(&mut self, expr: &mut Expr) {
        self.tiles.has_values |= expr.is_tile_form();
        match &mut expr.kind {
            ExprKind::Int(..)
            | ExprKind::Float(..)
            | ExprKind::Bool(_)
            | ExprKind::Text(_)
            | ExprKind::Anonymous
            | ExprKind::Position(_) => {}
            ExprKind::Name(name) | ExprKind::Bound(name) => self.read(name),
            ExprKind::Inlined(call) => self.inlined_call(Rc::make_mut(call)),
            ExprKind::Raw(call) => {
                for arg in &mut call.template_args {
                    match arg {
                        TemplateArg::Value(Expr { kind: ExprKind::Name(name), .. }) => {
                            self.read_if_defined(name)
                        }
                        TemplateArg::Value(value) => self.expr(value),
                        TemplateArg::Text(_) => {}
                    }
                }
                self.exprs(&mut call.args);
            }
            ExprKind::Cast(_, operand)
            | ExprKind::Address(operand)
            | ExprKind::Count(operand)
            | ExprKind::Unary(_, operand)
            | ExprKind::Convert(_, operand)
            | ExprKind::Nibbles { operand, .. }
            | ExprKind::BitCast(_, operand)
            | ExprKind::Collective(_, _, operand)
            | ExprKind::Member(operand, _) => self.expr(operand),
            ExprKind::Step { target, .. } => self.assigned(target),
            ExprKind::Compose(a, b) | ExprKind::Binary(_, a, b) => self.exprs([&mut **a, b]),
            ExprKind::Select(test, yes, no) => self.exprs([&mut **test, yes, no]),
            ExprKind::Strided(extents, strides) => self.exprs(extents.iter_mut().chain(strides)),
            ExprKind::Tuple(items) | ExprKind::Results(items) => self.exprs(items),
            ExprKind::Subscript(array, items) => {
                self.expr(array);
                self.exprs(items);
            }
            ExprKind::Call(callee, args) => {
                match &mut callee.kind {
                    ExprKind::Name(name) => self.read_if_defined(name),
                    _ => self.expr(callee),
                }
                self.exprs(args.iter_mut());
                if let Some((selector, choices)) = expr.as_select() {
                    for choice in choices.iter().filter_map(Expr::as_name) {
                        self.futures.note_possible_wait(choice, &self.definitions);
                    }
                    self.storage.note_select(selector, choices);
                }
            }
        }
    }

    /// Resolves the target of an assignment, of `++` or of `--`.
    pub(super) fn assigned(&mut self, target: &mut Expr) {
        self.expr(target);
        self.note_write(target);
        if let Some(&Name { def: Some(def), .. }) = target.as_name()
            && self.place != Place::Parallel
            && (self.is_in_condition || self.definitions[def].depth < self.scopes.depth())
        {
            self.definitions[def].uses.is_assigned_in_host_block = true;
        }
    }
}

impl Definitions {
    /// The kind that `x = expr` gives to a new `x`. Where only sizes tell a number from a tuple, it is a number.
    pub(super) fn kind_of_value(&self, expr: &Expr) -> Kind {
        let number_if_all = |operands: &[&Expr]| -> Kind {
            let are_numbers = operands.iter().all(|operand| self.kind_of_value(operand) == Kind::Number);
            if are_numbers { Kind::Number } else { Kind::Other }
        };
        match &expr.kind {
            ExprKind::Name(name) if name.def.is_none() => Kind::Number,
            ExprKind::Name(name) => match self.kind_of(name) {
                Kind::Mutable | Kind::Index(_) => Kind::Number,
                kind => kind,
            },
            ExprKind::Subscript(array, _) => match self.kind_of_value(array) {
                Kind::Tile { root, array_rank } if array_rank > 0 => {
                    Kind::Tile { root, array_rank: array_rank - 1 }
                }
                Kind::Event => Kind::Event,
                _ => Kind::Other,
            },
            ExprKind::Inlined(call) => self.kind_of_result(call),
            ExprKind::Binary(_, left, right) => number_if_all(&[left, right]),
            ExprKind::Tuple(_) | ExprKind::Member(..) => Kind::Other,
            ExprKind::Call(..) if expr.as_select().is_some() => Kind::Other,
            ExprKind::Call(callee, args) => match &callee.kind {
                ExprKind::Member(receiver, method) if method.text == "at" => {
                    let is_tiling = ["subspan", "step", "chunk"]
                        .iter()
                        .any(|tiling| receiver.as_method_call(tiling).is_some());
                    match self.kind_of_value(receiver) {
                        Kind::Event => Kind::Event,
                        _ if is_tiling => Kind::Other,
                        _ => Kind::Number,
                    }
                }
                ExprKind::Member(_, method) if method.text != "span" => Kind::Other,
                // A builtin such as `cdiv` goes along a tuple.
                ExprKind::Name(name) if name.def.is_none() => {
                    number_if_all(&args.iter().collect::<Vec<&Expr>>())
                }
                _ => Kind::Number,
            },
            _ => Kind::Number,
        }
    }

    /// Whether `c = source` sets the elements of a tile `c`, instead of giving the name to a view or a tuple.
    pub(super) fn sets_elements(&self, source: &Expr) -> bool {
        match &source.kind {
            _ if self.computes_with_tiles(source) => true,
            ExprKind::Int(..) | ExprKind::Float(..) => true,
            ExprKind::Inlined(call) => {
                let returned = call.function.as_ref().and_then(InlineFunction::returned);
                self.kind_of_result(call) == Kind::Number
                    || returned.is_none_or(|value| self.sets_elements(value))
            }
            ExprKind::Unary(..) | ExprKind::Convert(..) | ExprKind::Select(..) => true,
            ExprKind::BitCast(..) | ExprKind::Collective(..) => true,
            ExprKind::Name(name) => {
                name.text == "inf" || matches!(self.kind_of(name), Kind::Number | Kind::Mutable)
            }
            ExprKind::Binary(_, left, right) => self.sets_elements(left) && self.sets_elements(right),
            _ => false,
        }
    }

    /// Whether `expr` is made from a tile value, or makes one.
    pub(super) fn may_be_tile(&self, expr: &Expr) -> bool {
        let mut is_value = |part: &Expr| -> bool {
            match &part.kind {
                ExprKind::Name(name) => name.def.is_some_and(|def| self[def].may_be_tile),
                ExprKind::Member(receiver, method) if ["span_as", "view"].contains(&method.text.as_str()) => {
                    self.computes_with_tiles(receiver)
                }
                _ => part.may_make_tile(),
            }
        };
        let is_alias = matches!(self.kind_of_value(expr), Kind::Tile { .. });
        (!is_alias && self.computes_with_tiles(expr)) || expr.any(&mut is_value)
    }

    fn computes_with_tiles(&self, expr: &Expr) -> bool {
        let any =
            |operands: &[&Expr]| -> bool { operands.iter().any(|operand| self.computes_with_tiles(operand)) };
        match &expr.kind {
            ExprKind::Name(name) => matches!(self.kind_of(name), Kind::Tile { .. }),
            ExprKind::Unary(_, a)
            | ExprKind::Convert(_, a)
            | ExprKind::BitCast(_, a)
            | ExprKind::Subscript(a, _) => any(&[a]),
            ExprKind::Binary(_, a, b) => any(&[a, b]),
            ExprKind::Select(a, b, c) => any(&[a, b, c]),
            ExprKind::Inlined(call) => {
                let returned = call.function.as_ref().and_then(InlineFunction::returned);
                returned.is_some_and(|value| self.computes_with_tiles(value))
            }
            ExprKind::Call(_, args) => args.iter().any(|arg| self.computes_with_tiles(arg)),
            _ => false,
        }
    }
}
