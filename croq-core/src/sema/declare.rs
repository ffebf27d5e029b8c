//! Declarations of scalars and buffers.

use super::Checker;
use super::errors::{Error, Result};
use super::value::{Int, Value};
use crate::base::diagnostic::counted;
use crate::base::source::Span;
use crate::base::sym::{Atom, Sym};
use crate::base::types::Type;
use crate::ir::{
    BinaryOp, Buffer, Expr, ExprKind, Id, Scalar, Space, Stmt, StmtKind, UnaryOp, Variable, View,
};
use crate::resolve::StorageClass;
use crate::syntax::ast;
use crate::syntax::ast::{Declaration, Declarator, Name, TypeSpec};

/// The most comparisons that each use of a named condition repeats.
const MAX_REPEATED_COMPARISONS: usize = 8;

/// A buffer, or an array of them, that is to be added.
pub(super) struct NewBuffer {
    pub buffer: Buffer,
    /// The buffers that it is to share one with, if they are declared alike.
    pub class: Option<StorageClass>,
}

impl NewBuffer {
    pub fn global(name: &str, span: Span, element: Type, shape: Vec<Sym>) -> NewBuffer {
        NewBuffer { buffer: Buffer::new(name, element, shape, Space::Global, span), class: None }
    }
}

/// Whether a name for `expr` is better replaced by it: an integer constant, or a short test on
/// indices, from which facts and thread subsets follow.
fn is_transparent(expr: &Expr) -> bool {
    let mut size = 0;
    let mut reads = false;
    expr.walk(&mut |part| {
        size += 1;
        reads |= matches!(part.kind, ExprKind::Scalar(_) | ExprKind::Load(_) | ExprKind::Register(..));
    });
    expr.integer().is_some() || (expr.ty == Type::Bool && !reads && size <= 32)
}

impl Checker<'_> {
    pub(super) fn declaration(&mut self, declaration: &Declaration) -> Result<()> {
        for item in &declaration.items {
            let result = self.define(&item.name, |checker| match &declaration.ty {
                Some(ty @ TypeSpec { shape: Some(shape), .. }) if declaration.table.is_some() => {
                    checker.declare_table(ty, shape, item)
                }
                Some(ty @ TypeSpec { shape: Some(shape), .. }) => {
                    checker.declare_buffer(declaration, ty, shape, item)
                }
                _ => checker.declare_scalar(declaration, item),
            });
            self.report(result);
        }
        Ok(())
    }

    /// Evaluates `value` now, under an immutable name that the generated code keeps.
    pub(super) fn named(&mut self, name: &str, value: Value, span: Span) -> Value {
        match value {
            // In an operand of `&&`, `||` or `?:`, a definition would be evaluated where the operand is not.
            Value::Int(_) if self.path.short_circuit.is_some() => value,
            Value::Int(int)
                if int.sym.constant().is_none() && !matches!(int.sym.as_atom(), Some(Atom::Var(_))) =>
            {
                let var = self.tables.ranges.define(name, &int.sym);
                self.emit(StmtKind::Let(var, int.sym.into()), span);
                Value::Int(Int { sym: var.into(), ..int })
            }
            Value::Scalar(expr) if expr.is_integer_maths() => {
                Value::Scalar(self.with_integers_named(name, expr, span))
            }
            Value::Scalar(expr) if expr.ty == Type::Bool && !is_transparent(&expr) && self.is_in_launch() => {
                Value::Scalar(self.snapshot_condition(name, self.if_evaluated(expr), span))
            }
            Value::Scalar(expr) if !is_transparent(&expr) => {
                Value::Scalar(self.snapshot(name, self.if_evaluated(expr), span))
            }
            Value::Mutable(id) => Value::Scalar(self.snapshot(name, self.read(id), span)),
            Value::Tile(id) => self.named_tile(name, id, span).map_or_else(
                |error| {
                    self.report(Err(error));
                    Value::Poison
                },
                Value::Tile,
            ),
            other => other,
        }
    }

    pub(super) fn snapshot(&mut self, name: &str, value: Expr, span: Span) -> Expr {
        let id =
            self.tables.scalars.alloc(Scalar { name: name.to_string(), ty: value.ty, is_mutable: false });
        self.function.named_values.note(Variable::Scalar(id), &value);
        self.emit(StmtKind::Declare(id, value), span);
        self.read(id)
    }

    /// Evaluates `test` now. The result repeats its comparisons of indices, which add nothing to its value, so that bounds
    /// are still proved from them.
    pub(super) fn snapshot_condition(&mut self, name: &str, test: Expr, span: Span) -> Expr {
        let if_true = test.implied_comparisons(true);
        let if_false = test.implied_comparisons(false);
        let mut result = self.snapshot(name, test, span);
        for holds in if_true.into_iter().take(MAX_REPEATED_COMPARISONS) {
            result = Expr::test(result, BinaryOp::And, holds);
        }
        for holds in if_false.into_iter().take(MAX_REPEATED_COMPARISONS) {
            let fails = match holds.kind {
                ExprKind::Unary(UnaryOp::Not, comparison) => *comparison,
                _ => holds.negated(),
            };
            result = Expr::test(result, BinaryOp::Or, fails);
        }
        result
    }

    pub(super) fn declare_tuple(
        &mut self,
        name: &Name,
        rank: Option<&ast::Expr>,
        value: &ast::Expr,
    ) -> Result<Value> {
        let ints = self.ints(std::slice::from_ref(value))?;
        if let Some(rank) = rank
            && let rank = self.int(rank)?.sym
            && !rank.is(ints.len() as i128)
        {
            let rank = self.tables.ranges.show(&rank);
            let axes = counted(ints.len(), "axis", "axes");
            return Err(Error::new(
                value.span,
                format!("`{}` is declared with rank {rank}, but this has {axes}", name.text),
            )
            .help("correct the rank, or leave it out"));
        }
        Ok(Value::Tuple(ints))
    }

    fn declare_scalar(&mut self, declaration: &Declaration, item: &Declarator) -> Result<Value> {
        let declared = declaration.ty.as_ref();
        let Name { text: name, span, .. } = &item.name;
        if declaration.space.is_some() || !item.slots.is_empty() {
            return Err(Error::new(*span, format!("`{name}` needs a shape to be a buffer"))
                .help(format!("write `[1]` before `{name}`")));
        }
        let ty = declared.map(|ty| ty.element);
        let is_mutable = declaration.declares_mutable_scalars();
        let value = match &item.value {
            Some(source) => (self.value_for(source, ty)?, source.span),
            None if is_mutable => (Value::Int(Sym::default().into()), *span),
            None => {
                return Err(Error::new(*span, format!("`{name}` is immutable, so it needs a value"))
                    .help("give it one, or declare it `mutable`"));
            }
        };
        match value {
            (value @ Value::Int(_), _) if ty == Some(Type::S32) && !is_mutable => {
                Ok(self.named(name, value, *span))
            }
            (value, source) => {
                let value = self.scalar_of(value, source)?;
                let value = match ty {
                    Some(ty) => value.to(ty),
                    None => self.as_data(value, source)?,
                };
                let ty = value.ty;
                if ty == Type::Bool && !is_mutable && value.integer().is_some() {
                    return Ok(Value::Scalar(value));
                }
                if is_mutable
                    && self.is_on_host()
                    && self.definition(&item.name).uses.is_assigned_in_host_block
                {
                    return Ok(Value::Cell(self.new_cell(name, value, *span)));
                }
                let id = self.tables.scalars.alloc(Scalar { name: name.clone(), ty, is_mutable });
                self.emit(StmtKind::Declare(id, value), *span);
                Ok(if is_mutable { Value::Mutable(id) } else { Value::Scalar(self.read(id)) })
            }
        }
    }

    fn declare_buffer(
        &mut self,
        declaration: &Declaration,
        ty: &TypeSpec,
        shape: &[ast::Expr],
        item: &Declarator,
    ) -> Result<Value> {
        let element = ty.element;
        let span = item.name.span;
        if declaration.is_mutable {
            return Err(Error::new(span, "`mutable` is for scalars: a buffer can always be written")
                .help("remove it"));
        }
        if let Some(ast::Expr { kind: ast::ExprKind::Tuple(items), span }) = &item.value
            && items.len() > 1
        {
            let ty = self.context.sources.excerpt(ty.span);
            return Err(super::constant_tables::list_needs_const(*span, &ty, &item.name.text));
        }
        let shape = self.syms(shape)?;
        let space = declaration.space.unwrap_or(Space::Global);
        let (lengths, slots) = self.array_lengths(&item.slots)?;
        let buffer = Buffer { slots, ..Buffer::new(&item.name.text, element, shape, space, span) };
        let class = self.definition(&item.name).uses.storage_class;
        let view = self.new_buffer(NewBuffer { buffer, class }, ty.span)?;
        let id = view.buffer;
        let first = view.slot.constant().unwrap_or(0) as u32;
        // These are made once, however often their declaration is met.
        let is_met_again = match space {
            Space::Global => self.path.loop_depth.is_some(),
            _ => space == Space::Local && class.is_some(),
        };
        let value = item.value.as_ref().map(|source| self.scalar(source)).transpose()?;
        let buffer = &mut self.tables.buffers[id];
        (buffer.is_blank, buffer.declared_in) =
            (value.is_none() && buffer.slots == slots, self.path.innermost_loop);
        if let Some(value) = value.or(is_met_again.then(|| Sym::default().into())) {
            let is_zero = value.integer() == Some(0)
                || matches!(value.kind, ExprKind::Float(constant) if constant.to_bits() == 0);
            match space {
                // These start out zeroed.
                Space::Global | Space::Local if is_zero && !is_met_again => {}
                Space::Global => self.on_device(span, |checker| {
                    checker.will_write(&checker.whole(id, span));
                    checker.emit(StmtKind::Fill(id, first..first + slots, value.to(element)), span);
                    Ok(())
                })?,
                _ => self.emit(StmtKind::Fill(id, first..first + slots, value.to(element)), span),
            }
        }
        Ok(if lengths.is_empty() { Value::View(view) } else { Value::Array(id, lengths, view.slot) })
    }

    /// The lengths of `name[2][3]`, and their product.
    pub(super) fn array_lengths(&mut self, exprs: &[ast::Expr]) -> Result<(Vec<u32>, u32)> {
        let mut lengths = Vec::new();
        let mut slots = 1;
        for expr in exprs {
            let length = self.int(expr)?.sym;
            lengths.push(self.fixed(&length, "the length of an array", expr.span)?);
            slots = self.fixed(&(length * slots), "the length of an array", expr.span)?;
        }
        Ok((lengths, slots))
    }

    pub(super) fn whole(&self, id: Id<Buffer>, span: Span) -> View {
        View::of_buffer(id, &self.tables.buffers[id], span)
    }

    /// Adds a buffer, and returns a view of its first slot. `span` is where the shape comes from.
    pub(super) fn new_buffer(
        &mut self,
        NewBuffer { mut buffer, class }: NewBuffer,
        span: Span,
    ) -> Result<View> {
        let Buffer { element, space, span: name_span, .. } = buffer;
        let shape = &mut buffer.shape;
        let misplaced =
            |message: &str, help: &str| -> Result<View> { Err(Error::new(name_span, message).help(help)) };
        match (space, self.nest()) {
            _ if shape.is_empty() => {
                return Err(Error::new(span, "a shape needs at least one extent")
                    .help("write `[1]` for a single element"));
            }
            (Space::Global, Some(nest)) if !nest.is_implicit => {
                return misplaced(
                    "a global buffer cannot be allocated inside `parallel`",
                    "write `shared` or `local`, or move it out",
                );
            }
            (Space::Global, _) if !shape.iter().all(|extent| self.is_known_on_entry(extent)) => {
                return misplaced(
                    "a global buffer is allocated when the function is called, and this shape is not \
                     known then",
                    "use numbers, extents and `int` arguments",
                );
            }
            (Space::Global, _) => shape.iter().try_for_each(|extent| self.require_extent(extent, span))?,
            (_, None) => {
                return misplaced(
                    "`shared` and `local` buffers exist only inside `parallel`",
                    "move it into one",
                );
            }
            (_, Some(_)) => {
                for extent in shape.iter_mut() {
                    if self.is_specialised_to_zero(extent) {
                        *extent = 0.into();
                        continue;
                    }
                    match self.fixed(extent, "the extent of a `shared` or `local` buffer", span) {
                        Ok(fixed) => *extent = fixed.into(),
                        // It will be compiled again with a constant. Until then its shape can be checked as it is.
                        Err(Error::NeedsConstants) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        shape
            .iter()
            .try_fold(Sym::from(element.bytes()), |size, extent| self.representable(size * extent, span))?;

        // A copy to global memory is complete at once, so only `select` needs such buffers to be one.
        let class = class.filter(|class| class.is_selected || space != Space::Global);
        let (id, first_slot) = match (class, &mut self.launch) {
            (None, _) => (self.tables.buffers.alloc(buffer), 0),
            (Some(class), Some(launch)) if space != Space::Global => {
                launch.joined_buffers.add(class, buffer, &mut self.tables)
            }
            (Some(class), _) => self.function.joined_buffers.add(class, buffer, &mut self.tables),
        };
        self.fixed(&self.tables.buffers[id].slots.into(), "the length of an array", name_span)?;
        if space == Space::Local && first_slot == 0 {
            let launch = self.launch_mut();
            let declarations = if class.is_some() { &mut launch.hoisted } else { &mut launch.body };
            declarations.push(Stmt::new(StmtKind::DeclareLocal(id), name_span));
        }
        Ok(View { slot: first_slot.into(), ..self.whole(id, name_span) })
    }
}
