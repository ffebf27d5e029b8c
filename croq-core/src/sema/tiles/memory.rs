//! Between tiles and memory: `.load()`, `.store(..)` and scatters. A gather is an ordinary `.at(..)` in a region.

use super::MAX_RANK;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{BinaryOp, Expr, ExprKind, Id, Space, StmtKind, Tile, TileOp, View};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};
use crate::sema::value::Value;
use crate::syntax::ast;

impl Checker<'_> {
    /// Checks that all the threads of a level can reach `view`, and guards the rows that it picks.
    pub(super) fn view_for_tile(&mut self, mut view: View) -> Result<View> {
        self.tile_level(view.span)?;
        if self.tables.buffers[view.buffer].space == Space::Local {
            return Err(Error::new(
                view.span,
                "a tile is spread over many threads, but a `local` buffer is one thread's",
            )
            .about(view.span)
            .help("use a `shared` or global buffer"));
        }
        if let Some(test) = &self.path.short_circuit {
            for pick in &mut view.picks {
                pick.unless.push(test.clone().negated());
            }
        }
        let view = self.guard_picks(view);
        Ok(if view.axes.len() > MAX_RANK { view.squeeze() } else { view })
    }

    /// Checks `view.load()` or `view.load(fill)`.
    pub(super) fn load_method(
        &mut self,
        receiver: &ast::Expr,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Id<Tile>> {
        self.check_argument_count(args, args.len().min(1), span)?;
        let view = self.view(receiver)?;
        let fill = args.first().map(|fill| self.scalar(fill)).transpose()?;
        self.load_tile(view, fill, span)
    }

    pub(super) fn load_tile(&mut self, view: View, fill: Option<Expr>, span: Span) -> Result<Id<Tile>> {
        let view = self.view_for_tile(view)?;
        let shape = self.tile_extents(&view.shape(), view.span)?;
        let element = self.tables.buffers[view.buffer].element;
        let result = self.new_tile(element, shape, span)?;
        let fill = fill.unwrap_or(Sym::default().into()).to(element).narrowed();
        self.emit_tile_op(TileOp::Load { result, view, fill }, span);
        if element != Type::Bool {
            return Ok(result);
        }
        // Memory that nothing has written may hold any byte, and reading an element makes that 0 or 1.
        self.mapped(&[(result, span)], span, |_, elements| Ok(elements[0].clone()))
    }

    /// Checks the statement `view.store(value)`.
    pub(in crate::sema) fn store_method(
        &mut self,
        receiver: &ast::Expr,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<()> {
        let [source] = self.exactly(args, span)?;
        let view = self.view(receiver);
        let value = self.value(source);
        let view = self.view_for_tile(view?)?;
        let element = self.tables.buffers[view.buffer].element;
        let tile = match value? {
            tile @ (Value::Tile(_) | Value::Accumulator(_) | Value::View(_)) => {
                self.tile_from(tile, source.span)?
            }
            number => {
                let number = self.scalar_of(number, source.span)?.to(element);
                let number = self.snapshot("value", number.narrowed(), source.span);
                self.tile_from_position(vec![1; view.axes.len()], source.span, |_, _| number)?
            }
        };
        let (view, mut tile) = self.with_one_rank(view, tile, source.span)?;
        let own = self.tables.tiles[tile].shape.clone();
        let message = format!(
            "the shapes of this store differ: {} has shape {own:?}, and {}",
            self.quote(source.span),
            self.with_shape(&view)
        );
        let mut shape = Vec::new();
        for (extent, &held) in view.shape().iter().zip(&own) {
            if held > 1 && !self.tables.ranges.is_host(extent) {
                // A count that only the device knows leaves the rest of the tile unstored.
                let [extent, most] = [extent.clone(), held.into()].map(|extent| [extent]);
                self.require_shapes(&extent, Relation::AtMost, &most, &message, view.span)?;
                shape.push(held);
            } else {
                shape.extend(self.tile_extents(std::slice::from_ref(extent), view.span)?);
            }
        }
        if own.len() != view.axes.len()
            || own.iter().zip(&shape).any(|(&held, &wanted)| held != wanted && held != 1)
        {
            return Err(Error::new(view.span, message)
                .about(source.span)
                .help("take a view of the tile's shape with `subspan`; what sticks out is not stored"));
        }
        if own != shape {
            let (value, region) = self.in_region(|checker| checker.element_of((tile, source.span)));
            tile = self.close_with_shape(region, value, shape, source.span)?;
        }
        self.store_tile(view, tile, span)
    }

    /// Drops or adds axes of extent 1, if the two differ in those.
    fn with_one_rank(&mut self, view: View, tile: Id<Tile>, span: Span) -> Result<(View, Id<Tile>)> {
        let shape = &self.tables.tiles[tile].shape;
        if shape.len() == view.axes.len() {
            return Ok((view, tile));
        }
        let narrow = view.clone().squeeze();
        let squeezed = self.squeezed(tile, span)?;
        let ranks_agree = narrow.axes.len() == self.tables.tiles[squeezed].shape.len();
        Ok(if ranks_agree { (narrow, squeezed) } else { (view, tile) })
    }

    /// Stores a tile to a view that is no larger.
    pub(super) fn store_tile(&mut self, view: View, tile: Id<Tile>, span: Span) -> Result<()> {
        let source = self.converted_tile(tile, self.tables.buffers[view.buffer].element, span)?;
        let shape = self.tile_span(source, span)?;
        self.will_write(&view);
        self.require_distinct_elements(&view)?;
        let view = view.window(&vec![Sym::default(); shape.len()], &shape, &self.tables.ranges);
        self.emit_tile_op(TileOp::Store { view, source }, span);
        Ok(())
    }

    /// Evaluates the target of an assignment. If tiles are among its indices, this checks the whole assignment as a
    /// scatter, and gives `None`.
    pub(in crate::sema) fn place_or_scatter(
        &mut self,
        target: &ast::Expr,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<Option<Value>> {
        if self.tile_level(span).is_err() || target.as_element().is_none() {
            return self.value(target).map(Some);
        }
        let (place, mut region) = self.in_region(|checker| checker.value(target));
        let place = place?;
        if region.operands.is_empty() {
            return Ok(Some(place));
        }
        let Value::Scalar(Expr { kind: ExprKind::Load(element), ty }) = place else {
            return Err(self.mismatch("an element", &place, target.span));
        };
        if op.is_some() {
            return Err(Error::new(
                span,
                "two indices of a scatter may be equal, and one of their updates would be lost",
            )
            .help(
                "use an atomic, such as `__atomic_add(x.at(..), t)`; or gather, compute and scatter with `=`",
            ));
        }
        if self.tables.buffers[element.buffer].space == Space::Local {
            return Err(Error::new(
                target.span,
                "a tile is spread over many threads, but a `local` buffer is one thread's",
            )
            .help("use a `shared` or global buffer"));
        }
        let shape = self.stretched_shape(&region.operands)?;
        // The whole of the source is read before any element is written.
        let value = match self.value(source)? {
            tile @ (Value::Tile(_) | Value::Accumulator(_)) => {
                let operand = (self.tile_from(tile, source.span)?, source.span);
                region.operands.push(operand);
                self.element_of(operand)
            }
            number => self.scalar_of(number, source.span)?,
        };
        let stretched = self.stretched_shape(&region.operands)?;
        if stretched != shape {
            let message = format!(
                "this has {stretched:?} values for only {shape:?} places, so some would overwrite others"
            );
            return Err(Error::new(span, message)
                .help("reduce the tile first, or use an atomic such as `__atomic_add`"));
        }
        self.will_write(&element);
        let over = self.new_tile(Type::Bool, shape, target.span)?;
        self.emit_map(region, over, true, StmtKind::Store(*element, value.to(ty)), span).map(|()| None)
    }
}
