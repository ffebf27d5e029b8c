//! The methods of a tile: reductions, scans, and those that change its shape.

use crate::base::diagnostic::counted;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Combiner, Expr, Id, Rearrangement, Scalar, Tile, TileOp};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;

/// The type in which elements are reduced and summed, which has at least 32 bits.
fn wide(element: Type) -> Type {
    if element.is_float() { element.max(Type::F32) } else { element.max(Type::S32) }
}

impl Checker<'_> {
    /// Checks a call of one of [`ast::TILE_METHODS`].
    pub(in crate::sema) fn tile_method(
        &mut self,
        receiver: &ast::Expr,
        method: &ast::Name,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        match method.text.as_str() {
            "load" => return self.load_method(receiver, args, span).map(Value::Tile),
            "store" => {
                return Err(
                    Error::new(span, "`.store(..)` gives no value").help("make it a statement of its own")
                );
            }
            _ => {}
        }
        let source = self.tile_value(receiver)?;
        let op = match method.text.as_str() {
            "transp" => {
                self.check_argument_count(args, 0, span)?;
                return self.transposed(source, span).map(Value::Tile);
            }
            "cumsum" => {
                let [axis] = self.exactly(args, span)?;
                let axis = self.axis_of(source, axis, receiver.span)?;
                return self.scanned(source, axis, span).map(Value::Tile);
            }
            "sum" => Some(Combiner::Sum),
            "max" => Some(Combiner::Max),
            "min" => Some(Combiner::Min),
            _ => None,
        };
        self.check_argument_count(args, args.len().min(1), span)?;
        let axes = match args.first() {
            Some(axis) => vec![self.axis_of(source, axis, receiver.span)?],
            None => (0..self.tables.tiles[source].shape.len()).collect(),
        };
        let result = match op {
            Some(op) => self.reduced(source, axes, op, span)?,
            None => self.argmax(source, axes, span)?,
        };
        // An extreme is one of the elements, so it has their type again.
        let ty = match op {
            Some(Combiner::Max | Combiner::Min) => self.element_of((source, span)).ty,
            _ => self.tables.tiles[result].element,
        };
        if !args.is_empty() {
            return self.converted_tile(result, ty, span).map(Value::Tile);
        }
        let scalar =
            Scalar { name: method.text.clone(), ty: self.tables.tiles[result].element, is_mutable: false };
        let number = self.tables.scalars.alloc(scalar);
        self.emit_tile_op(TileOp::Number(number, result), span);
        Ok(Value::Scalar(self.read(number).cast(ty)))
    }

    pub(super) fn axis_of(&mut self, tile: Id<Tile>, axis: &ast::Expr, named: Span) -> Result<usize> {
        let number = self.int(axis)?.sym;
        let number = self.known(&number, "the number of an axis", axis.span)?;
        let rank = self.tables.tiles[tile].shape.len();
        usize::try_from(number).ok().filter(|&number| number < rank).ok_or_else(|| {
            let message = format!(
                "{} has {}, so it has no axis {number}",
                self.quote(named),
                counted(rank, "axis", "axes")
            );
            Error::new(axis.span, message).about(named).help("axes count from 0")
        })
    }

    fn widened(&mut self, source: Id<Tile>, span: Span) -> Result<Id<Tile>> {
        let element = self.element_of((source, span)).ty;
        self.converted_tile(source, wide(element), span)
    }

    /// Reduces a tile in a type of at least 32 bits, which the result has too.
    pub(super) fn reduced(
        &mut self,
        source: Id<Tile>,
        axes: Vec<usize>,
        op: Combiner,
        span: Span,
    ) -> Result<Id<Tile>> {
        let source = self.widened(source, span)?;
        let mut shape = self.tables.tiles[source].shape.clone();
        for &axis in &axes {
            shape[axis] = 1;
        }
        let result = self.new_tile_like(source, shape, span)?;
        self.emit_tile_op(TileOp::Reduce { result, source, axes, op }, span);
        Ok(result)
    }

    /// The lowest position of the maximum. A NaN loses to any number, so only a row of nothing else has it as that.
    fn argmax(&mut self, source: Id<Tile>, axes: Vec<usize>, span: Span) -> Result<Id<Tile>> {
        let source = self.widened(source, span)?;
        let most = self.reduced(source, axes.clone(), Combiner::Max, span)?;
        let positions = self.counting(self.tables.tiles[source].shape.clone(), &axes, span)?;
        let candidates =
            self.mapped(&[source, most, positions].map(|id| (id, span)), span, |_, elements| {
                let [element, most, position] = [0, 1, 2].map(|number| elements[number].clone());
                let mut is_most = Expr::test(element, BinaryOp::Equal, most.clone());
                if most.ty.is_float() {
                    is_most =
                        Expr::test(is_most, BinaryOp::Or, Expr::test(most.clone(), BinaryOp::NotEqual, most));
                }
                Ok(Expr::select(is_most, position, Expr::int(i32::MAX.into(), Type::S32)))
            })?;
        self.reduced(candidates, axes, Combiner::Min, span)
    }

    fn scanned(&mut self, source: Id<Tile>, axis: usize, span: Span) -> Result<Id<Tile>> {
        let source = self.widened(source, span)?;
        let result = self.new_tile_like(source, self.tables.tiles[source].shape.clone(), span)?;
        self.emit_tile_op(TileOp::Scan { result, source, axis }, span);
        Ok(result)
    }

    pub(super) fn rearranged(
        &mut self,
        source: Id<Tile>,
        shape: Vec<u32>,
        how: Rearrangement,
        span: Span,
    ) -> Result<Id<Tile>> {
        let result = self.new_tile_like(source, shape, span)?;
        self.emit_tile_op(TileOp::Rearrange { result, source, how }, span);
        Ok(result)
    }

    pub(super) fn transposed(&mut self, source: Id<Tile>, span: Span) -> Result<Id<Tile>> {
        let mut shape = self.tables.tiles[source].shape.clone();
        let Some(rows) = shape.len().checked_sub(2) else {
            return Err(Error::new(span, "`.transp()` swaps the last two axes, but this tile has one")
                .help(format!("write `.span_as({}, 1)` for a column", shape[0])));
        };
        shape.swap(rows, rows + 1);
        let swap = |_: &Self, mut position: Vec<Sym>| -> Vec<Sym> {
            position.swap(rows, rows + 1);
            position
        };
        match self.moved_formula(source, &shape, span, swap)? {
            Some(moved) => Ok(moved),
            None => self.rearranged(source, shape, Rearrangement::Transpose, span),
        }
    }

    /// Checks `tile.span_as(..)`.
    pub(in crate::sema) fn reshape_method(
        &mut self,
        tile: Value,
        named: Span,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        let source = self.tile_from(tile, named)?;
        let shape = self.syms(args)?;
        let shape = self.tile_extents(&shape, span)?;
        let old = &self.tables.tiles[source];
        let count = shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()));
        if shape.is_empty() || count != old.elements() {
            let message = format!(
                "{} has {} elements, in shape {:?}, but shape {shape:?} has {count}",
                self.quote(named),
                old.elements(),
                old.shape
            );
            return Err(Error::new(span, message).about(named).help("take a part with `.view(..).from(..)`"));
        }
        self.reshaped(source, shape, span).map(Value::Tile)
    }

    /// The tile without its axes of extent 1, though one axis always stays.
    pub(in crate::sema) fn squeezed(&mut self, source: Id<Tile>, span: Span) -> Result<Id<Tile>> {
        let mut shape = self.tables.tiles[source].shape.clone();
        shape.retain(|&extent| extent > 1);
        self.reshaped(source, if shape.is_empty() { vec![1] } else { shape }, span)
    }

    pub(super) fn reshaped(&mut self, source: Id<Tile>, shape: Vec<u32>, span: Span) -> Result<Id<Tile>> {
        let old = self.tables.tiles[source].shape.clone();
        let same_place = |checker: &Self, position: Vec<Sym>| -> Vec<Sym> {
            let flat =
                position.iter().zip(&shape).fold(Sym::default(), |flat, (at, &extent)| flat * extent + at);
            crate::ir::unravel(flat, &old, &checker.tables.ranges)
        };
        match self.moved_formula(source, &shape, span, same_place)? {
            Some(moved) => Ok(moved),
            None => self.rearranged(source, shape, Rearrangement::Reshape, span),
        }
    }

    /// Checks `tile.view(extents).from(offsets)`. With no `from`, the slice starts at the tile's first element.
    pub(in crate::sema) fn slice_method(
        &mut self,
        tile: Value,
        named: Span,
        extents: &[ast::Expr],
        offsets: Option<&[ast::Expr]>,
        span: Span,
    ) -> Result<Value> {
        let source = self.tile_from(tile, named)?;
        let whole = self.tables.tiles[source].shape.clone();
        let mut shape = Vec::new();
        for extent in extents {
            if extent.is_name("_") {
                shape.push(whole.get(shape.len()).copied().unwrap_or(1));
            } else {
                let given = self.syms(std::slice::from_ref(extent))?;
                shape.extend(self.tile_extents(&given, extent.span)?);
            }
        }
        let offsets = offsets.map_or(Ok(vec![Sym::default(); whole.len()]), |offsets| self.syms(offsets))?;
        let mut starts = Vec::new();
        for offset in &offsets {
            starts.push(self.known(offset, "the offset of a slice of a tile", span)?);
        }
        let is_inside = |axis: usize| -> bool {
            (0..=i128::from(whole[axis]) - i128::from(shape[axis])).contains(&starts[axis])
        };
        if shape.len() != whole.len() || starts.len() != whole.len() || !(0..whole.len()).all(is_inside) {
            let message = format!(
                "{} has shape {whole:?}, so it has no slice of {shape:?} from {starts:?}",
                self.quote(named)
            );
            return Err(Error::new(span, message)
                .about(named)
                .help("give an extent and an offset for each axis, and stay inside the tile"));
        }
        let starts: Vec<u32> = starts.into_iter().map(|start| start as u32).collect();
        let shift = |_: &Self, position: Vec<Sym>| -> Vec<Sym> {
            position.iter().zip(&starts).map(|(at, &start)| at + start).collect()
        };
        let slice = match self.moved_formula(source, &shape, span, shift)? {
            Some(moved) => moved,
            None => self.rearranged(source, shape, Rearrangement::Slice(starts), span)?,
        };
        Ok(Value::Tile(slice))
    }
}
