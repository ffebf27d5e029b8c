//! Tile values: arrays that the threads of a level hold together, in a layout that a later pass chooses.

mod apply;
mod bits;
mod elementwise;
mod formulas;
mod memory;
mod methods;
mod multiply;
mod mutable;
mod order;
mod results;

use std::collections::{BTreeMap, BTreeSet};

use apply::Applying;
use elementwise::Region;
use mutable::Unshaped;

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::base::types::Type;
use crate::ir::{Accumulator, Expr, Id, Level, StmtKind, Tile, TileOp};
use crate::syntax::ast;

/// The most axes that a tile has.
const MAX_RANK: usize = 3;

/// What the IR and the generated code call a tile until the program names it.
const UNNAMED: &str = "tile";

/// What a launch knows about its tile values beside their entries in the tables.
#[derive(Default)]
pub(super) struct TileValues {
    /// The elementwise expression that is being checked.
    region: Option<Region>,
    /// The `apply` over a tile value that is being checked.
    applying: Option<Applying>,
    /// The variable for the position along an axis, by the number of the axis and its extent.
    coordinates: BTreeMap<(usize, u32), Var>,
    /// The tiles whose elements follow from their positions. Each use works them out anew.
    formulas: BTreeMap<Id<Tile>, Expr>,
    mutable: BTreeSet<Id<Tile>>,
    /// The accumulators that name no type, and so have the one that their multiply sums in.
    untyped: BTreeSet<Id<Tile>>,
    /// The tiles of one axis that stand for a value for each row, as the vectors of the explicit style do.
    row_vectors: BTreeSet<Id<Tile>>,
    /// The accumulators whose first multiply is still to come.
    unshaped: BTreeMap<Id<Tile>, Unshaped>,
}

impl Checker<'_> {
    fn tile_values(&self) -> &TileValues {
        &self.launch().values
    }

    fn tile_values_mut(&mut self) -> &mut TileValues {
        &mut self.launch_mut().values
    }

    /// The level that holds the tiles of the current statement.
    fn tile_level(&self, span: Span) -> Result<Level> {
        let Some(nest) = self.nest().filter(|nest| !nest.is_implicit) else {
            return Err(Error::new(span, "a tile exists only inside a launch")
                .help("put this inside `parallel .. : block`"));
        };
        if nest.level == Level::Thread {
            let message = "the threads of a `block`, `group-4` or `group` hold a tile together, \
                           but this is in a `thread` level";
            return Err(
                Error::new(span, message).help("move it out of that level, or name the level `: block`")
            );
        }
        if self.position().is_some() || self.tile_values().applying.is_some() {
            return Err(Error::new(
                span,
                "this works on a whole tile, but it stands where one element is worked on",
            )
            .help("give it a name before the `apply`, and read that with `.at(..)`"));
        }
        Ok(nest.level)
    }

    fn new_tile(&mut self, element: Type, shape: Vec<u32>, span: Span) -> Result<Id<Tile>> {
        let level = self.tile_level(span)?;
        if shape.len() > MAX_RANK {
            let message = format!("a tile has at most {MAX_RANK} axes, but this has shape {shape:?}");
            return Err(Error::new(span, message).help("merge two axes with `span_as`, or loop over one"));
        }
        Ok(self.tables.tiles.alloc(Tile::new(UNNAMED, element, shape, level, span)))
    }

    /// A new tile with the element type of `source`.
    fn new_tile_like(&mut self, source: Id<Tile>, shape: Vec<u32>, span: Span) -> Result<Id<Tile>> {
        let Tile { element, nibble, .. } = self.tables.tiles[source];
        let result = self.new_tile(element, shape, span)?;
        self.tables.tiles[result].nibble = nibble;
        Ok(result)
    }

    /// A tile that nothing declares, which stands in for a `frag` or an accumulator further down.
    pub(super) fn undeclared_tile(&mut self, element: Type, shape: &[Sym], span: Span) -> Result<Value> {
        let shape = self.tile_extents(shape, span)?;
        let level = self.launch().nest.level;
        Ok(Value::Tile(self.tables.tiles.alloc(Tile::new(UNNAMED, element, shape, level, span))))
    }

    fn emit_tile_op(&mut self, op: TileOp, span: Span) {
        self.emit(StmtKind::Tile(op.into()), span);
    }

    /// The extents of a tile, which must be known now.
    fn tile_extents(&mut self, shape: &[Sym], span: Span) -> Result<Vec<u32>> {
        // Each extent is looked at, so that all those that need a constant are found at once.
        let extents: Vec<Result<u32>> =
            shape.iter().map(|extent| self.fixed(extent, "the extent of a tile", span)).collect();
        extents.into_iter().collect()
    }

    /// The tile that `value` stands for. An accumulator of the explicit style gives what it holds now.
    pub(super) fn tile_from(&mut self, value: Value, span: Span) -> Result<Id<Tile>> {
        let id = match value {
            Value::Tile(id) => id,
            Value::Accumulator(id) => return self.read_accumulator(id, span),
            other @ (Value::View(_) | Value::Future(..)) => {
                return Err(self.mismatch("a tile", &other, span).help("read it into one with `.load()`"));
            }
            other => return Err(self.mismatch("a tile", &other, span)),
        };
        self.check_held_here(self.tables.tiles[id].level, span)?;
        self.ensure_shape(id, span).map(|()| id)
    }

    fn tile_value(&mut self, expr: &ast::Expr) -> Result<Id<Tile>> {
        let value = self.value(expr)?;
        self.tile_from(value, expr.span)
    }

    fn check_held_here(&self, holder: Level, span: Span) -> Result<()> {
        let here = self.nest().map_or(Level::Block, |nest| nest.level);
        if here == holder {
            return Ok(());
        }
        let message = format!(
            "the threads of a `{}` hold {} together, so a `{}` cannot use it",
            holder.name(),
            self.quote(span),
            here.name()
        );
        Err(Error::new(span, message)
            .about(span)
            .help("pass it through a `shared` buffer, with `.store(..)`"))
    }

    fn read_accumulator(&mut self, id: Id<Accumulator>, span: Span) -> Result<Id<Tile>> {
        let layout = self.tile_shape(id, span)?;
        self.tile_level(span)?;
        self.check_held_here(layout.holder(), span)?;
        let shape = [layout.rows, layout.columns].into_iter().filter(|&extent| extent > 0).collect();
        let result = self.new_tile(self.register(id, &0.into()).ty, shape, span)?;
        if layout.columns == 0 {
            self.tile_values_mut().row_vectors.insert(result);
        }
        self.emit_tile_op(TileOp::Read(result, id), span);
        Ok(result)
    }

    /// The value of `name = tile`. It keeps its elements whatever is assigned later.
    pub(super) fn named_tile(&mut self, name: &str, id: Id<Tile>, span: Span) -> Result<Id<Tile>> {
        let is_mutable = self.tile_values().mutable.contains(&id);
        self.tile_from(Value::Tile(id), span)?;
        let named = if is_mutable {
            self.mapped(&[(id, span)], span, |_, elements| Ok(elements[0].clone()))?
        } else {
            id
        };
        let tile = &mut self.tables.tiles[named];
        if tile.name == UNNAMED {
            tile.name = name.to_string();
        }
        Ok(named)
    }

    /// Whether `expr` may use a tile value, or do to an accumulator what only a tile value can.
    pub(super) fn mentions_tile_values(&self, expr: &ast::Expr) -> bool {
        expr.any(&mut |part| {
            let value = part.as_name().and_then(|name| self.bindings.find(name));
            part.may_make_tile() || matches!(value, Some(Value::Tile(_)))
        })
    }

    pub(super) fn describe_tile(&self, id: Id<Tile>) -> String {
        let tile = &self.tables.tiles[id];
        format!("{} {:?}", tile.type_name(), tile.shape)
    }

    /// The shape of a tile, as `.span` gives it.
    pub(super) fn tile_span(&mut self, id: Id<Tile>, span: Span) -> Result<Vec<Sym>> {
        self.ensure_shape(id, span)?;
        Ok(self.tables.tiles[id].shape.iter().map(|&extent| extent.into()).collect())
    }
}
