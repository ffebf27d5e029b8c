//! The `mma` statements, and the accumulators that they work on.

use super::apply::Position;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::diagnostic::Diagnostic;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{
    Accumulator, Expr, ExprKind, Id, Level, MmaTile, Space, Stmt, StmtKind, Tables, View, flatten,
};
use crate::resolve::Initializer;
use crate::syntax::ast;
use crate::syntax::ast::{DefId, Mma, Multiply, Name};

/// What a launch knows about its register tiles beside their entries in the tables.
#[derive(Default)]
pub(super) struct Tiles {
    /// The definition of each accumulator that the program declares.
    definitions: BTreeMap<Id<Accumulator>, DefId>,
    /// The accumulators that name no type, and so get the one that their multiply sums in.
    untyped: BTreeSet<Id<Accumulator>>,
    /// Where such an accumulator gets a value that an `s32` cannot hold, before its type is known.
    inexact_values: Vec<(Id<Accumulator>, Span)>,
    /// The members of arrays of accumulators that statements have named.
    pub parts: Vec<Id<Accumulator>>,
    /// Each accumulator that awaits its `mma.scale`, with the temporary that takes its products until then.
    diverted: Vec<[Id<Accumulator>; 2]>,
    /// The element that an `apply` or a statement on whole tiles has reached.
    pub position: Option<Position>,
    /// The names that the current statement of an `apply` cannot use, because it runs once for a whole row.
    pub per_element: HashSet<DefId>,
}

impl Tiles {
    /// The errors for values that went into an accumulator before it turned out to sum in `s32`.
    pub fn values_that_are_cut(&self, tables: &Tables) -> Vec<Error> {
        let values = self.inexact_values.iter();
        values
            .filter_map(|(id, span)| check_holds_fractions(&tables.accumulators[*id], *span).err())
            .collect()
    }
}

fn check_holds_fractions(Accumulator { name, element, .. }: &Accumulator, span: Span) -> Result<()> {
    if *element != Some(Type::S32) {
        return Ok(());
    }
    Err(Error::new(span, format!("`{name}` sums integers in `s32`, which cannot hold this value"))
        .about_name(name)
        .help("`copy` it into a `frag f32` to go on with floats, or convert with `__to<s32>(..)`"))
}

impl Checker<'_> {
    pub(super) fn mma(&mut self, mma: &Mma, span: Span) -> Result<()> {
        if self.mma_on_values(mma, span)? {
            return Ok(());
        }
        match mma {
            Mma::Declare { name, element, value } => self.define(name, |checker| {
                let value = checker.scalar(value)?;
                checker.new_accumulator(name, *element, None, value, span).map(Value::Accumulator)
            }),
            Mma::Refill { accumulator, value } => {
                let id = self.accumulator(accumulator)?;
                let value = self.scalar(value)?;
                self.fill_accumulator(id, value, span)
            }
            Mma::Load { name, swizzle, view, is_to_registers } => self.define(name, |checker| {
                let view = checker.view(view)?;
                swizzle.iter().try_for_each(|width| checker.request_swizzle(&view, width))?;
                if checker.definition(name).uses.is_accumulator {
                    return checker.load_accumulator(name, view, span).map(Value::Accumulator);
                }
                // How metadata is loaded depends on the type of the operand that it belongs to.
                if checker.definition(name).uses.is_sparse_metadata {
                    return Ok(Value::View(view));
                }
                checker.load_operand(&name.text, view, *is_to_registers, span)
            }),
            Mma::Multiply(multiply) => {
                let Multiply { future, accumulator, scale, .. } = &**multiply;
                future.iter().try_for_each(|future| self.bind(future, Value::Multiplied))?;
                let id = self.accumulator(accumulator)?;
                let diverted = self
                    .launch()
                    .tiles
                    .diverted
                    .iter()
                    .find(|[accumulator, _]| *accumulator == id)
                    .map(|[_, products]| *products);
                let products =
                    if scale.is_some() { self.products_for(id, span) } else { diverted.unwrap_or(id) };
                self.multiply([id, products], multiply, span)
                    .inspect_err(|_| self.poison_if_shapeless(id))?;
                scale.iter().try_for_each(|by| self.add_scaled([id, products], by, span))
            }
            Mma::LoadInto { view, tile } => {
                let view = self.view(view)?;
                let (id, _) = self.tile_of(tile)?;
                self.load_into(view, id, span)
            }
            Mma::BeginScale { accumulator } => {
                // The `mma.scale` itself reports an error in its accumulator.
                if let Ok(id) = self.accumulator(accumulator)
                    && !self.launch().tiles.diverted.iter().any(|[scaled, _]| *scaled == id)
                {
                    let products = self.products_for(id, span);
                    self.launch_mut().tiles.diverted.push([id, products]);
                }
                Ok(())
            }
            Mma::Scale { accumulator, by } => {
                let id = self.accumulator(accumulator)?;
                let at = self.launch().tiles.diverted.iter().position(|[accumulator, _]| *accumulator == id);
                let pair = self.launch_mut().tiles.diverted.remove(at.ok_or_else(|| {
                    Error::new(
                        span,
                        "`mma.scale` scales the multiplies before it in its block, and there are none",
                    )
                    .help("put it after a multiply into this accumulator")
                })?);
                self.check_unused_until_scaled(pair, span)?;
                self.add_scaled(pair, by, span)
            }
            Mma::Store { accumulator, view, is_transposed, mask } => {
                self.mma_store(accumulator, view, *is_transposed, mask, span)
            }
            Mma::Commit => {
                self.emit(StmtKind::MmaCommit, span);
                Ok(())
            }
        }
    }

    pub(super) fn new_accumulator(
        &mut self,
        name: &Name,
        element: Option<Type>,
        tile: Option<MmaTile>,
        value: Expr,
        span: Span,
    ) -> Result<Id<Accumulator>> {
        let id = self.declare_accumulator(name, element, tile, 0, span);
        self.fill_accumulator(id, value, span).map(|()| id)
    }

    fn fill_accumulator(&mut self, id: Id<Accumulator>, value: Expr, span: Span) -> Result<()> {
        self.check_value_fits(id, &value, span)?;
        self.emit(StmtKind::MmaFill(id, value), span);
        Ok(())
    }

    /// A value is converted to the type that a tile names. An accumulator that names none may turn out to sum
    /// in `s32`, and nothing in the source would then show that the value is cut.
    pub(super) fn check_value_fits(&mut self, id: Id<Accumulator>, value: &Expr, span: Span) -> Result<()> {
        let root = self.tables.root(id);
        let fits_s32 = match value.kind {
            ExprKind::Float(constant) => f64::from(constant as i32) == constant,
            _ => {
                !value.ty.is_float() && value.integer().is_none_or(|constant| i32::try_from(constant).is_ok())
            }
        };
        if fits_s32 || !self.launch().tiles.untyped.contains(&root) {
            return Ok(());
        }
        if self.tables.accumulators[root].element.is_none() {
            self.launch_mut().tiles.inexact_values.push((root, span));
        }
        check_holds_fractions(&self.tables.accumulators[root], span)
    }

    /// Checks a `c = mma.load v` whose result a multiply adds to.
    fn load_accumulator(&mut self, name: &Name, view: View, span: Span) -> Result<Id<Accumulator>> {
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let element = if self.tables.buffers[view.buffer].element.is_float() { Type::F32 } else { Type::S32 };
        let id = self.new_accumulator(name, Some(element), None, Sym::default().into(), span)?;
        let loaded = self.load_into(view, id, span);
        // Without a shape it cannot be loaded, but its multiply can still be checked, and say why.
        if self.tables.accumulators[id].tile.is_none() {
            self.report(loaded);
            return Ok(id);
        }
        loaded.map(|()| id)
    }

    pub(super) fn declare_accumulator(
        &mut self,
        name: &Name,
        element: Option<Type>,
        tile: Option<MmaTile>,
        slots: u32,
        span: Span,
    ) -> Id<Accumulator> {
        let id = self.tables.accumulators.alloc(Accumulator {
            name: name.text.clone(),
            element,
            tile,
            registers: None,
            slots,
            part_of: None,
            span: name.span,
        });
        let tiles = &mut self.launch_mut().tiles;
        if let Some(def) = name.def {
            tiles.definitions.insert(id, def);
        }
        if element.is_none() {
            tiles.untyped.insert(id);
        }
        self.emit(StmtKind::DeclareAccumulator(id), span);
        id
    }

    /// The shape of an accumulator. One that has had no multiply yet gets that of its first.
    pub(super) fn tile_shape(&mut self, id: Id<Accumulator>, span: Span) -> Result<MmaTile> {
        let Accumulator { name, tile, .. } = &self.tables.accumulators[id];
        if let Some(tile) = tile {
            return Ok(*tile);
        }
        let def = self.launch().tiles.definitions.get(&self.tables.root(id));
        let initializer = def.and_then(|def| self.resolved.definitions[*def].initializer.as_ref());
        let Some(Initializer::Product { multiply: Some(multiply), .. }) = initializer else {
            return Err(shapeless(name, span).into());
        };
        let message =
            format!("this needs the shape of `{name}`, which its first multiply does not give until later");
        let Ok((sum_type, tile)) = self.outside_region(|checker| checker.preview_product(multiply)) else {
            let error =
                Diagnostic::new(span, message).help("declare its shape, as in `frag f32 [64, 128] c`");
            self.diagnostics.if_unexplained.push(error);
            return Err(Error::Reported);
        };
        self.give_layout(id, sum_type, tile, span).map(|()| tile)
    }

    /// A zeroed temporary for the products that are to be scaled and added to `accumulator`.
    fn products_for(&mut self, accumulator: Id<Accumulator>, span: Span) -> Id<Accumulator> {
        let accumulator = &self.tables.accumulators[accumulator];
        let name = Name::new(format!("{}_products", accumulator.name), span);
        let element = accumulator.element.filter(|element| *element == Type::F16);
        let id = self.declare_accumulator(&name, element, None, 0, span);
        self.emit(StmtKind::MmaFill(id, Sym::default().into()), span);
        id
    }

    /// Until its `mma.scale`, an accumulator lacks the products that have been sent aside.
    fn check_unused_until_scaled(
        &self,
        [accumulator, products]: [Id<Accumulator>; 2],
        scale: Span,
    ) -> Result<()> {
        let is_start =
            |stmt: &Stmt| -> bool { matches!(stmt.kind, StmtKind::DeclareAccumulator(id) if id == products) };
        let start = self.launch().body.iter().rposition(is_start).unwrap_or(self.launch().body.len());
        match flatten(&self.launch().body[start..])
            .into_iter()
            .find(|stmt| stmt.accumulators().contains(&accumulator))
        {
            Some(stmt) => {
                let name = &self.tables.accumulators[accumulator].name;
                Err(Error::new(
                    stmt.span,
                    format!("this uses `{name}` between a multiply and its `mma.scale`"),
                )
                .about_name(name)
                .note(scale, "the products are scaled and added")
                .help("move it before the multiply, or after the `mma.scale`"))
            }
            None => Ok(()),
        }
    }

    fn accumulator(&mut self, name: &ast::Expr) -> Result<Id<Accumulator>> {
        match self.value(name)? {
            Value::Accumulator(id) => Ok(id),
            other @ Value::Accumulators(..) => Err(self.mismatch("an accumulator", &other, name.span)),
            other => Err(self.mismatch("an accumulator", &other, name.span).help("make one with `mma.fill`")),
        }
    }

    fn poison_if_shapeless(&mut self, id: Id<Accumulator>) {
        if self.tables.accumulators[id].tile.is_none()
            && let Some(&def) = self.launch().tiles.definitions.get(&self.tables.root(id))
        {
            self.bindings.poison(def);
        }
    }

    /// The warps that hold one tile here: those of a `group` or `group-4`, or else of the `thread` level.
    pub(super) fn holding_warps(&self, span: Span) -> Result<u32> {
        let threads =
            self.nest().map_or(0, |nest| nest.group.map_or(nest.width, |(level, _)| level.threads()));
        Some(threads / 32)
            .filter(|&warps| warps > 0 && threads.is_multiple_of(32))
            .ok_or_else(|| not_in_a_group(span))
    }

    /// The level whose threads make one multiply here.
    pub(super) fn holder(&self, span: Span) -> Result<Level> {
        match self.holding_warps(span)? {
            1 => Ok(Level::Warp),
            4 => Ok(Level::Warpgroup),
            _ => Err(not_in_a_group(span)),
        }
    }

    /// Returns the accumulator, the shape and the first column of a tile or of `tile.chunkat(_, i)`.
    pub(super) fn columns_of(&mut self, expr: &ast::Expr) -> Result<(Id<Accumulator>, MmaTile, Sym)> {
        let (whole, chunk) =
            expr.as_method_call("chunkat").map_or((expr, None), |(whole, args)| (whole, Some(args)));
        let id = self.accumulator(whole)?;
        let tile = self.tile_shape(id, whole.span)?;
        let Some(args) = chunk else { return Ok((id, tile, 0.into())) };
        if tile.columns == 0 {
            let message = format!("{} is a vector, so it has no columns to split", self.quote(whole.span));
            return Err(Error::new(expr.span, message).help("remove `.chunkat(..)`"));
        }
        let misfit = || -> Error {
            Error::new(
                expr.span,
                format!(
                    "the {} columns of this tile split only into equal chunks of a multiple of 8",
                    tile.columns
                ),
            )
            .help("write `.chunkat(_, i)`, with the index of a `foreach`")
        };
        let [_, index] =
            self.exactly(args, expr.span).ok().filter(|[rows, _]| rows.is_name("_")).ok_or_else(misfit)?;
        let at = self.int(index)?;
        let count = self
            .bound(&at, index.span)
            .and_then(|count| self.fixed(&count.sym, "the number of chunks", index.span))?;
        let ranges = &self.tables.ranges;
        let is_uniform = !ranges.expand(&at.sym).mentions(&mut |var| *ranges.origin(var) != Origin::Loop);
        if !tile.columns.is_multiple_of(8 * count)
            || !is_uniform
            || !ranges.proves_nonnegative(&at.sym)
            || !ranges.proves_less(&at.sym, &count.into())
        {
            return Err(misfit());
        }
        let columns = tile.columns / count;
        Ok((id, MmaTile { columns, ..tile }, at.sym * columns))
    }

    fn mma_store(
        &mut self,
        name: &ast::Expr,
        view: &ast::Expr,
        is_transposed: bool,
        mask: &[ast::Expr],
        span: Span,
    ) -> Result<()> {
        let (id, tile, first) = self.columns_of(name)?;
        let view = self.view(view)?;
        let view = self.guard_picks(view);
        let mut view = if view.axes.len() > 2 { view.squeeze() } else { view };
        if is_transposed {
            view.axes.reverse();
        }
        let MmaTile { rows, columns, .. } = tile;
        if columns == 0 {
            return Err(
                Error::new(name.span, "`mma.store` takes a tile").help("write a vector out with `apply`")
            );
        }
        if self.tables.buffers[view.buffer].space == Space::Local {
            return Err(Error::new(
                view.span,
                "an accumulator is spread over many threads, so it cannot go to a `local` buffer",
            )
            .help("store it to a `shared` or global buffer"));
        }
        let message = format!(
            "the shapes of this store differ: {} has shape [{rows}, {columns}], and {}",
            self.quote(name.span),
            self.with_shape(&view)
        );
        let shape = [rows.into(), columns.into()];
        self.require_room(&view, &shape, &message).map_err(|error| {
            error
                .about(name.span)
                .help("take a tile of the right shape with `subspan`; what sticks out is not stored")
        })?;
        self.will_write(&view);
        let mut kept = self.syms(mask)?;
        if kept.len() > 2 {
            return Err(Error::new(
                mask[mask.len() - 1].span,
                "a mask is a number of rows, and perhaps of columns",
            ));
        }
        kept.extend_from_slice(&shape[kept.len()..]);
        let origin = [0.into(), 0.into()];
        let ranges = &self.tables.ranges;
        let covered = [(tile.bands() * tile.height()).into(), columns.into()];
        let view = view.window(&origin, &kept, ranges).window(&origin, &covered, ranges);
        self.require_distinct_elements(&view)?;
        self.emit(StmtKind::MmaStore(id, view, first), span);
        Ok(())
    }

    /// A store fills its view. Where a run-time count makes that smaller than the tile, the rest is not stored.
    pub(super) fn require_room(&mut self, view: &View, shape: &[Sym; 2], message: &str) -> Result<()> {
        if view.axes.len() != shape.len() {
            return Err(Error::new(view.span, message).about(view.span));
        }
        for (wanted, extent) in shape.iter().zip(view.shape()) {
            // Specialising turns counts into constants, after the general function has checked those of the source.
            let is_constant =
                self.tables.ranges.expand(&extent).constant().is_some() && !self.is_specialised();
            let relation = if is_constant { Relation::Equal } else { Relation::AtMost };
            self.require_shapes(&[extent], relation, std::slice::from_ref(wanted), message, view.span)?;
        }
        Ok(())
    }

    /// Reports accumulators and fragments that no multiply has given a layout.
    pub(super) fn check_mma_values(&mut self) {
        let accumulators = self
            .tables
            .accumulators
            .iter()
            .filter(|(_, each)| each.tile.is_none() && each.part_of.is_none())
            .map(|(_, each)| (&each.name, each.span));
        let fragments = self
            .tables
            .fragments
            .iter()
            .filter(|(_, each)| each.role.is_none())
            .map(|(_, each)| (&each.name, each.span));
        self.diagnostics
            .errors
            .extend(accumulators.chain(fragments).map(|(name, span)| shapeless(name, span)));
    }
}

fn not_in_a_group(span: Span) -> Error {
    Error::new(span, "an MMA or a `frag` needs a whole warp or warpgroup")
        .help("put it inside `parallel .. : group` for `mma.sync`, or `parallel .. : group-4` for WGMMA")
}

pub(super) fn shapeless(name: &str, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("no multiply uses `{name}`, so its layout is unknown"))
        .help("multiply with `mma.row.row` first, or remove it")
}
