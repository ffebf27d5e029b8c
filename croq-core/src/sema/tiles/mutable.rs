//! Mutable tile values: which `frag`s and accumulators are such, and what is assigned to them.
//!
//! The others are the register tiles of the explicit style, which have the layout of an accumulator from the start.

use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Combiner, Expr, ExprKind, Id, Level, StmtKind, Tile, TileOp};
use crate::resolve::Initializer;
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;
use crate::syntax::ast::{Declarator, DefId, Name, TypeSpec};

/// An accumulator that has had no multiply yet.
pub(super) struct Unshaped {
    definition: Option<DefId>,
    /// Where it gets a value that an `s32` cannot hold.
    inexact_value: Option<Span>,
}

/// Whether the explicit style has a layout for a `frag` of this type and shape.
fn suits_explicit_style(element: Type, shape: &[u32]) -> bool {
    let is_held = element != Type::Bool && (matches!(element.bytes(), 1 | 4) || element.is_narrow_float());
    is_held && (shape.len() == 1 || (shape.len() == 2 && shape[1].is_multiple_of(8)))
}

impl Checker<'_> {
    /// Whether the accumulator `name` is the block's, which multiplies into it as one.
    pub(in crate::sema) fn is_of_block(&self, name: &Name) -> bool {
        let uses = &self.definition(name).uses;
        self.nest().is_some_and(|nest| nest.level == Level::Block && !nest.is_implicit)
            && !uses.is_used_in_level
            && (uses.inner_group.is_none() || self.resolved.has_tile_values)
    }

    /// Declares a `frag` as a tile value, unless it is one of the explicit style.
    pub(in crate::sema) fn declare_tile_value(
        &mut self,
        ty: Option<&TypeSpec>,
        item: &Declarator,
        span: Span,
    ) -> Result<Option<Value>> {
        let is_of_block = self.is_of_block(&item.name);
        let is_of_group =
            self.nest().is_some_and(|nest| matches!(nest.level, Level::Warp | Level::Warpgroup));
        let Some((ty, extents)) =
            ty.and_then(|ty| Some((ty, ty.shape.as_ref()?))).filter(|_| is_of_block || is_of_group)
        else {
            if !is_of_block {
                return Ok(None);
            }
            let value = self.initial_value(item)?;
            return self.declare_sum(&item.name, ty.map(|ty| ty.element), value, span).map(Some);
        };
        let shape = self.syms(extents)?;
        let shape: Vec<Result<u32>> =
            shape.iter().map(|extent| self.fixed(extent, "the extent of a `frag`", ty.span)).collect();
        let shape: Vec<u32> = shape.into_iter().collect::<Result<_>>()?;
        let uses = &self.definition(&item.name).uses;
        let is_explicit = uses.is_used_explicitly || !item.slots.is_empty();
        let could_be_explicit = is_of_group && suits_explicit_style(ty.element, &shape);
        if shape.is_empty() || (could_be_explicit && (is_explicit || !self.resolved.has_tile_values)) {
            return Ok(None);
        }
        let value = self.initial_value(item)?;
        let id = self.declare_mutable(&item.name, ty.element, shape, value, span)?;
        if could_be_explicit && self.tables.tiles[id].shape.len() == 1 {
            self.tile_values_mut().row_vectors.insert(id);
        }
        Ok(Some(Value::Tile(id)))
    }

    fn initial_value(&mut self, item: &Declarator) -> Result<Expr> {
        if let Some(length) = item.slots.first() {
            return Err(Error::new(
                length.span,
                "only the accumulators of a `group` or a `group-4` make an array",
            )
            .help("declare each tile by itself, or give the tile another axis"));
        }
        item.value.as_ref().map_or(Ok(Sym::default().into()), |value| self.scalar(value))
    }

    pub(super) fn declare_mutable(
        &mut self,
        name: &Name,
        element: Type,
        shape: Vec<u32>,
        value: Expr,
        span: Span,
    ) -> Result<Id<Tile>> {
        let id = self.new_tile(element, shape, name.span)?;
        self.tables.tiles[id].name.clone_from(&name.text);
        self.tile_values_mut().mutable.insert(id);
        self.emit_tile_op(TileOp::Declare(id, value), span);
        Ok(id)
    }

    /// Declares an accumulator of the block, which gets its shape from its first multiply.
    pub(in crate::sema) fn declare_sum(
        &mut self,
        name: &Name,
        element: Option<Type>,
        value: Expr,
        span: Span,
    ) -> Result<Value> {
        let is_exact = match value.kind {
            ExprKind::Float(constant) => f64::from(constant as i32) == constant,
            _ => !value.ty.is_float(),
        };
        let id = self.declare_mutable(name, element.unwrap_or(Type::F32), Vec::new(), value, span)?;
        let unshaped = Unshaped { definition: name.def, inexact_value: (!is_exact).then_some(span) };
        self.tile_values_mut().unshaped.insert(id, unshaped);
        if element.is_none() {
            self.tile_values_mut().untyped.insert(id);
        }
        Ok(Value::Tile(id))
    }

    /// Gives an accumulator that has had no multiply yet the shape of its first.
    pub(super) fn ensure_shape(&mut self, id: Id<Tile>, span: Span) -> Result<()> {
        let Some(unshaped) = self.tile_values().unshaped.get(&id) else { return Ok(()) };
        let initializer =
            unshaped.definition.and_then(|def| self.resolved.definitions[def].initializer.as_ref());
        if let Some(Initializer::Product { multiply: Some(multiply), .. }) = initializer {
            match self.outside_region(|checker| checker.preview_product_shape(multiply)) {
                Ok((sum_type, shape)) => return self.give_shape(id, sum_type, shape, span),
                Err(Error::NeedsConstants) => return Err(Error::NeedsConstants),
                Err(_) => {}
            }
        }
        let name = &self.tables.tiles[id].name;
        let message = format!("this needs the shape of `{name}`, which no multiply has given it yet");
        let error = crate::base::diagnostic::Diagnostic::new(span, message)
            .help(format!("declare its shape, as in `frag f32 [64, 128] {name}`"));
        self.diagnostics.if_unexplained.push(error);
        Err(Error::Reported)
    }

    /// Gives an accumulator the shape of a product, or checks that it has that.
    pub(super) fn give_shape(
        &mut self,
        id: Id<Tile>,
        sum_type: Type,
        shape: [u32; 2],
        span: Span,
    ) -> Result<()> {
        let unshaped = self.tile_values_mut().unshaped.remove(&id);
        let is_typed = !self.tile_values().untyped.contains(&id);
        let tile = &mut self.tables.tiles[id];
        let name = tile.name.clone();
        let Some(unshaped) = unshaped else {
            if tile.shape == shape {
                return Ok(());
            }
            let message =
                format!("this product has shape {shape:?}, but `{name}` has shape {:?}", tile.shape);
            return Err(Error::new(span, message)
                .about_name(&name)
                .help("give this product an accumulator of its own"));
        };
        tile.shape = shape.to_vec();
        if is_typed {
            return Ok(());
        }
        tile.element = sum_type;
        match unshaped.inexact_value.filter(|_| sum_type == Type::S32) {
            Some(span) => Err(Error::new(
                span,
                format!("`{name}` sums integers in `s32`, which cannot hold this value"),
            )
            .help("fill it with an integer, and convert the sums with `__to<f32>(..)`")),
            None => Ok(()),
        }
    }

    /// Whether `id` is an accumulator that is still without a shape.
    pub(in crate::sema) fn is_unshaped(&self, id: Id<Tile>) -> bool {
        self.tables.tiles[id].shape.is_empty()
    }

    /// The errors for the accumulators of a launch that no multiply has given a shape.
    pub(in crate::sema) fn unshaped_tiles(
        &self,
        values: &super::TileValues,
    ) -> Vec<crate::base::diagnostic::Diagnostic> {
        let tiles = values.unshaped.keys().map(|id| &self.tables.tiles[*id]);
        tiles.map(|tile| crate::sema::mma::shapeless(&tile.name, tile.span)).collect()
    }

    /// Checks `target = source` or `target op= source`, for a tile value or an accumulator.
    pub(in crate::sema) fn assign_tile_value(
        &mut self,
        (target, named): (Value, Span),
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        self.assign_with((target, named), span, |checker, old| {
            let value = checker.scalar(source)?;
            match op {
                Some(op) => checker.binary(op, [old, value], source.span, span),
                None => Ok(value),
            }
        })
    }

    pub(super) fn check_mutable(&self, id: Id<Tile>, named: Span) -> Result<()> {
        if self.tile_values().mutable.contains(&id) {
            return Ok(());
        }
        let help = format!("declare one that can change, as in `frag {} t`", self.describe_tile(id));
        Err(Error::new(named, format!("{} is an immutable tile", self.quote(named))).about(named).help(help))
    }

    /// Sets each element of `target` to what `compute` makes of its old value, in a region.
    pub(super) fn assign_with(
        &mut self,
        (target, named): (Value, Span),
        span: Span,
        compute: impl FnOnce(&mut Self, Expr) -> Result<Expr>,
    ) -> Result<()> {
        if let Value::Tile(id) = target {
            self.check_mutable(id, named)?;
        }
        let old = self.tile_from(target.clone(), named)?;
        let (value, region) = self.in_region(|checker| {
            let old = checker.element_of((old, named));
            compute(checker, old)
        });
        let value = value?;
        let Tile { element, shape, .. } = self.tables.tiles[old].clone();
        let stretched = self.stretched_shape(&region.operands)?;
        if stretched != shape {
            let message = format!(
                "{} has shape {shape:?}, but this gives it a tile of shape {stretched:?}",
                self.quote(named)
            );
            return Err(Error::new(span, message)
                .about(named)
                .help("reduce the tile first, or declare a larger `frag`"));
        }
        let Value::Accumulator(accumulator) = target else {
            if value.ty.is_float() && !element.is_float() && self.tile_values().untyped.contains(&old) {
                let message =
                    format!("{} sums integers in `s32`, which cannot hold this value", self.quote(named));
                return Err(Error::new(span, message)
                    .about(named)
                    .help("give the result a new name, or convert with `__to<s32>(..)`"));
            }
            return self.emit_map(region, old, false, StmtKind::SetElement(old, value.to(element)), span);
        };
        self.check_value_fits(accumulator, &value, span)?;
        let source = self.close_with_shape(region, value.to(element).narrowed(), shape, span)?;
        self.emit_tile_op(TileOp::Write(accumulator, source), span);
        Ok(())
    }

    /// Checks `copy(to, from)`, `reduce_sum(to, from, axis)` or `reduce_max(to, from, axis)` on tile values.
    pub(in crate::sema) fn tile_command(&mut self, name: &str, args: &[ast::Expr], span: Span) -> Result<()> {
        let target = self.value(&args[0])?;
        let to = self.tile_from(target.clone(), args[0].span)?;
        // A tile has its true value wherever a program can look, so there is nothing left to add up.
        let Some(source) = args.get(1) else { return Ok(()) };
        let mut from = self.tile_value(source)?;
        let wanted = self.tables.tiles[to].shape.clone();
        let given = self.tables.tiles[from].shape.clone();
        let mut fits = wanted == given;
        if let Some(axis) = args.get(2) {
            let axis = self.axis_of(from, axis, source.span)?;
            let op = if name == "reduce_max" { Combiner::Max } else { Combiner::Sum };
            // Integers on their way to a float are added in 64 bits.
            let is_integer = |id: Id<Tile>| -> bool { !self.tables.tiles[id].element.is_float() };
            if is_integer(from) && !is_integer(to) && self.tables.tiles[from].element != Type::U64 {
                from = self.converted_tile(from, Type::S64, span)?;
            }
            from = self.reduced(from, vec![axis], op, span)?;
            let mut rest = given.clone();
            rest.remove(axis);
            fits = wanted == rest || wanted == self.tables.tiles[from].shape;
        }
        if !fits {
            let message =
                format!("`{name}` cannot fill a `frag` of shape {wanted:?} from one of shape {given:?}");
            let help = "a reduction fills a `frag` that lacks its axis, and `copy` one of the same shape";
            return Err(Error::new(span, message).help(help));
        }
        let from = self.reshaped(from, wanted, span)?;
        self.assign_with((target, args[0].span), span, |checker, _| {
            Ok(checker.element_of((from, source.span)))
        })
    }
}
