//! The `mma` statements, and the accumulators that they work on.

use super::Checker;
use super::lookahead::{RemainingStmts, SCALE};
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{Accumulator, Expr, ExprKind, Id, Level, MmaTile, Space, Stmt, StmtKind, View, flatten};
use crate::syntax::ast;
use crate::syntax::ast::{Mma, Multiply, Name};

impl Checker<'_> {
    pub(super) fn mma(&mut self, mma: &Mma, later: RemainingStmts<'_>, span: Span) -> Result<()> {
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
                if is_used_as(name, later, |multiply| Some(&multiply.accumulator)) {
                    return checker.load_accumulator(name, view, span).map(Value::Accumulator);
                }
                // How they are loaded depends on the type of the operand that they belong to.
                if is_used_as(name, later, |multiply| multiply.positions.as_ref()) {
                    return Ok(Value::View(view));
                }
                checker.load_operand(&name.text, view, *is_to_registers, span)
            }),
            Mma::Multiply(multiply) => {
                let Multiply { future, accumulator, scale, .. } = &**multiply;
                future.iter().try_for_each(|future| self.bind(future, Value::Multiplied))?;
                let id = self.accumulator(accumulator)?;
                let diverted =
                    self.diverted.iter().find(|[sums, _]| *sums == id).map(|[_, products]| *products);
                let products =
                    if scale.is_some() { self.products_for(id, span) } else { diverted.unwrap_or(id) };
                self.multiply([id, products], multiply, span)
                    .inspect_err(|_| self.poison_if_shapeless(id, span))?;
                scale.iter().try_for_each(|by| self.add_scaled([id, products], by, span))
            }
            Mma::LoadInto { view, tile } => {
                let (view, (id, _)) = (self.view(view)?, self.tile_of(tile)?);
                self.load_into(view, id, span)
            }
            Mma::Scale { accumulator, by } => {
                let id = self.accumulator(accumulator)?;
                let at = self.diverted.iter().position(|[sums, _]| *sums == id);
                let pair = self.diverted.remove(at.ok_or_else(|| {
                    Diagnostic::new(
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
        self.check_survives(id, &value, span)?;
        self.emit(StmtKind::MmaFill(id, value), span);
        Ok(())
    }

    /// A value is converted to the type that a tile names. An accumulator that names none may turn out to sum
    /// in `s32`, and nothing in the source would then show that the value is cut.
    pub(super) fn check_survives(&mut self, id: Id<Accumulator>, value: &Expr, span: Span) -> Result<()> {
        let root = self.tables.root(id);
        let fits_s32 = match value.kind {
            ExprKind::Float(constant) => f64::from(constant as i32) == constant,
            _ => {
                !value.ty.is_float() && value.integer().is_none_or(|constant| i32::try_from(constant).is_ok())
            }
        };
        if fits_s32 || !self.sites.untyped.contains(&root) {
            return Ok(());
        }
        let Accumulator { name, element, .. } = &self.tables.accumulators[root];
        self.needs_foresight |= element.is_none();
        if *element != Some(Type::S32) {
            return Ok(());
        }
        Err(Diagnostic::new(span, format!("`{name}` sums integers in `s32`, which cannot hold this value"))
            .help("`copy` it into a `frag f32` to go on with floats, or convert with `__to<s32>(..)`"))
    }

    /// `c = mma.load v`, for a multiply to add to.
    fn load_accumulator(&mut self, name: &Name, view: View, span: Span) -> Result<Id<Accumulator>> {
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let element = if self.tables.buffers[view.buffer].element.is_float() { Type::F32 } else { Type::S32 };
        let id = self.new_accumulator(name, Some(element), None, Sym::default().into(), span)?;
        match self.shaped(id, name.span) {
            Ok(_) => self.load_into(view, id, span).map(|()| id),
            // Its multiply gives it a shape, and the next run loads it.
            Err(_) => Ok(id),
        }
    }

    pub(super) fn declare_accumulator(
        &mut self,
        name: &Name,
        element: Option<Type>,
        tile: Option<MmaTile>,
        slots: u32,
        span: Span,
    ) -> Id<Accumulator> {
        let site = self.sites.next(name);
        let is_untyped = element.is_none();
        let (element, tile) = self.foreseen.accumulators.get(&site).copied().unwrap_or((element, tile));
        let id = self.tables.accumulators.add(Accumulator {
            name: name.text.clone(),
            element,
            tile,
            slots,
            part_of: None,
            span: name.span,
        });
        self.sites.accumulators.insert(id, site);
        self.sites.untyped.extend(is_untyped.then_some(id));
        self.emit(StmtKind::DeclareAccumulator(id), span);
        id
    }

    pub(super) fn note_accumulators(&mut self) {
        for (id, site) in &self.sites.accumulators {
            let Accumulator { element, tile, .. } = self.tables.accumulators[*id];
            if tile.is_some() {
                self.learned.accumulators.entry(site.clone()).or_insert((element, tile));
            }
        }
    }

    pub(super) fn shaped(&mut self, id: Id<Accumulator>, span: Span) -> Result<MmaTile> {
        let accumulator = &self.tables.accumulators[id];
        self.needs_foresight |= accumulator.tile.is_none();
        accumulator.tile.ok_or_else(|| shapeless(&accumulator.name, span))
    }

    /// A zeroed temporary for the products that are to be scaled and added to `sums`.
    fn products_for(&mut self, sums: Id<Accumulator>, span: Span) -> Id<Accumulator> {
        let sums = &self.tables.accumulators[sums];
        let name = Name { text: format!("{}_products", sums.name), span };
        let element = sums.element.filter(|element| *element == Type::F16);
        let id = self.declare_accumulator(&name, element, None, 0, span);
        self.emit(StmtKind::MmaFill(id, Sym::default().into()), span);
        id
    }

    /// If `stmt` multiplies into an accumulator that is scaled `later`, sends its products aside.
    pub(super) fn divert_scaled_products(&mut self, stmt: &ast::Stmt, later: RemainingStmts<'_>) {
        let multiplies_at_all = later.using(SCALE).next().is_some()
            && stmt.any(&mut |inner| matches!(inner.kind, ast::StmtKind::Mma(Mma::Multiply(_))));
        for next in later.using(SCALE).filter(|_| multiplies_at_all) {
            let ast::StmtKind::Mma(Mma::Scale { accumulator, .. }) = &next.kind else { continue };
            let text = self.sources.excerpt(accumulator.span);
            let is_same = |own: &ast::Expr| -> bool {
                match (&own.kind, &accumulator.kind) {
                    (ast::ExprKind::Name(own), ast::ExprKind::Name(scaled)) => own == scaled,
                    _ => self.sources.excerpt(own.span) == text,
                }
            };
            let mut multiplies = |inner: &ast::Stmt| -> bool {
                matches!(&inner.kind, ast::StmtKind::Mma(Mma::Multiply(own)) if is_same(&own.accumulator))
            };
            if stmt.any(&mut multiplies)
                && let Ok(sums) = self.accumulator(accumulator)
                && !self.diverted.iter().any(|[own, _]| *own == sums)
            {
                let products = self.products_for(sums, next.span);
                self.diverted.push([sums, products]);
            }
        }
    }

    /// Until its `mma.scale`, an accumulator lacks the products that have been sent aside.
    fn check_unused_until_scaled(&self, [sums, products]: [Id<Accumulator>; 2], scale: Span) -> Result<()> {
        let is_start =
            |stmt: &Stmt| -> bool { matches!(stmt.kind, StmtKind::DeclareAccumulator(id) if id == products) };
        let start = self.body.iter().rposition(is_start).unwrap_or(self.body.len());
        match flatten(&self.body[start..]).into_iter().find(|stmt| stmt.accumulators().contains(&sums)) {
            Some(stmt) => {
                let name = &self.tables.accumulators[sums].name;
                Err(Diagnostic::new(
                    stmt.span,
                    format!("this uses `{name}` between a multiply and its `mma.scale`"),
                )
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

    fn poison_if_shapeless(&mut self, id: Id<Accumulator>, span: Span) {
        let Accumulator { name, tile, .. } = &self.tables.accumulators[id];
        if tile.is_none() {
            self.poison(&Name { text: name.clone(), span });
        }
    }

    /// The warps that hold one tile here: those of a `group` or `group-4`, or else of the `thread` level.
    pub(super) fn holding_warps(&self, span: Span) -> Result<u32> {
        let threads = self.nest.map_or(0, |nest| nest.group.map_or(nest.width, |(level, _)| level.threads()));
        Some(threads / 32)
            .filter(|&warps| warps > 0 && threads.is_multiple_of(32))
            .ok_or_else(|| not_in_a_group(span))
    }

    /// The level that one multiply takes.
    pub(super) fn holder(&self, span: Span) -> Result<Level> {
        match self.holding_warps(span)? {
            1 => Ok(Level::Warp),
            4 => Ok(Level::Warpgroup),
            _ => Err(not_in_a_group(span)),
        }
    }

    /// A tile or `tile.chunkat(_, i)`: its accumulator, its shape and its first column.
    pub(super) fn columns_of(&mut self, expr: &ast::Expr) -> Result<(Id<Accumulator>, MmaTile, Sym)> {
        let (whole, chunk) = super::views::method_call(expr, "chunkat")
            .map_or((expr, None), |(whole, args)| (whole, Some(args)));
        let id = self.accumulator(whole)?;
        let tile = self.shaped(id, whole.span)?;
        let Some(args) = chunk else { return Ok((id, tile, 0.into())) };
        let misfit = || -> Diagnostic {
            Diagnostic::new(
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
        let ((id, tile, first), view) = (self.columns_of(name)?, self.view(view)?);
        let view = self.guard_picks(view);
        let mut view = if view.axes.len() > 2 { view.squeeze() } else { view };
        if is_transposed {
            view.axes.reverse();
        }
        let MmaTile { rows, columns, .. } = tile;
        if columns == 0 {
            return Err(Diagnostic::new(name.span, "`mma.store` takes a tile")
                .help("write a vector out with `apply`"));
        }
        if self.tables.buffers[view.buffer].space == Space::Local {
            return Err(Diagnostic::new(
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
            error.help("take a tile of the right shape with `subspan`; what sticks out is not stored")
        })?;
        self.will_write(&view);
        let mut kept = self.syms(mask)?;
        if kept.len() > 2 {
            return Err(Diagnostic::new(
                mask[mask.len() - 1].span,
                "a mask is a number of rows, and perhaps of columns",
            ));
        }
        kept.extend_from_slice(&shape[kept.len()..]);
        let (origin, ranges) = ([0.into(), 0.into()], &self.tables.ranges);
        let covered = [(tile.bands() * tile.height()).into(), columns.into()];
        let view = view.window(&origin, &kept, ranges).window(&origin, &covered, ranges);
        self.require_distinct_elements(&view)?;
        self.emit(StmtKind::MmaStore(id, view, first), span);
        Ok(())
    }

    /// A store fills its view. Where a run-time count makes that smaller than the tile, the rest is not stored.
    fn require_room(&mut self, view: &View, shape: &[Sym; 2], message: &str) -> Result<()> {
        if view.axes.len() != shape.len() {
            return Err(Diagnostic::new(view.span, message));
        }
        for (own, extent) in shape.iter().zip(view.shape()) {
            // Specialising turns counts into constants, after a first run has checked those of the source.
            let is_constant =
                self.tables.ranges.expand(&extent).constant().is_some() && !self.is_specialised();
            let relation = if is_constant { Relation::Equal } else { Relation::AtMost };
            self.require_shapes(&[extent], relation, std::slice::from_ref(own), message, view.span)?;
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
        self.errors.extend(accumulators.chain(fragments).map(|(name, span)| shapeless(name, span)));
    }
}

/// Whether a multiply in `later` has `name` at the place that `place` picks.
fn is_used_as(name: &Name, later: RemainingStmts<'_>, place: fn(&Multiply) -> Option<&ast::Expr>) -> bool {
    let mut uses_it = |stmt: &ast::Stmt| -> bool {
        matches!(&stmt.kind, ast::StmtKind::Mma(Mma::Multiply(multiply)) if place(multiply).is_some_and(|expr| expr.is_name(&name.text)))
    };
    later.using(&name.text).any(|stmt| stmt.any(&mut uses_it))
}

fn not_in_a_group(span: Span) -> Diagnostic {
    Diagnostic::new(span, "an MMA or a `frag` needs a whole warp or warpgroup")
        .help("put it inside `parallel .. : group` for `mma.sync`, or `parallel .. : group-4` for WGMMA")
}

fn shapeless(name: &str, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("no multiply uses `{name}`, so its layout is unknown"))
        .help("multiply with `mma.row.row` first, or remove it")
}
