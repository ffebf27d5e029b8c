//! The `mma` statements, and the accumulators that they work on.

use super::Checker;

use super::multiply::Operand;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, Expr, Id, Level, MmaTile, Space, StmtKind};
use crate::plan::Relation;
use crate::source::Span;
use crate::sym::Sym;
use crate::syntax::ast::{self, Mma, Multiply, Name};
use crate::types::Type;

/// The most elements of one tile that a thread can hold: it has 255 registers.
const MAX_PER_THREAD: u64 = 512;

impl Checker<'_> {
    pub(super) fn mma(&mut self, mma: &Mma, span: Span) -> Result<()> {
        match mma {
            Mma::Declare { name, element, value } => self.define(name, |checker| {
                let value = checker.scalar(value)?;
                Ok(Value::Accumulator(checker.new_accumulator(name, *element, None, value, span)))
            }),
            Mma::Refill { accumulator, value } => {
                let kind = StmtKind::MmaFill(self.accumulator(accumulator)?, self.scalar(value)?);
                self.emit(kind, span);
                Ok(())
            }
            Mma::Load { name, swizzle, view } => self.define(name, |checker| {
                let view = checker.view(view)?;
                swizzle.iter().try_for_each(|width| checker.request_swizzle(&view, width))?;
                Ok(match checker.load_operand(&name.text, view, span)? {
                    Operand::Shared(view) => Value::View(view),
                    Operand::Registers(fragment) => Value::Fragment(fragment),
                    Operand::Held(id) => Value::Accumulator(id),
                })
            }),
            Mma::Multiply(multiply) => {
                let Multiply { future, accumulator, operands, transposed, scale, order } = &**multiply;
                future.iter().try_for_each(|future| self.bind(future, Value::Multiplied))?;
                let id = self.accumulator(accumulator)?;
                let diverted =
                    self.diverted.iter().find(|[sums, _]| *sums == id).map(|[_, products]| *products);
                let products =
                    if scale.is_some() { self.products_for(id, span) } else { diverted.unwrap_or(id) };
                self.multiply([id, products], operands, *transposed, span)
                    .inspect_err(|_| self.poison_if_shapeless(id, accumulator))?;
                self.reorder_last_multiply(order)?;
                scale.iter().try_for_each(|by| self.add_scaled([id, products], by, span))
            }
            Mma::LoadInto { view, tile } => self.load_into(view, tile, span),
            Mma::Scale { accumulator, by } => {
                let id = self.accumulator(accumulator)?;
                let at = self.diverted.iter().position(|[sums, _]| *sums == id);
                let pair = self.diverted.remove(at.ok_or_else(|| {
                    Diagnostic::new(
                        span,
                        "`mma.scale` scales the multiplies before it in its block, and there are none",
                    )
                })?);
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
    ) -> Id<Accumulator> {
        let site = self.sites.next(name);
        let (element, tile) = self.foreseen.accumulators.get(&site).copied().unwrap_or((element, tile));
        let id = self.tables.accumulators.add(Accumulator {
            name: name.text.clone(),
            element,
            tile,
            span: name.span,
        });
        self.sites.accumulators.insert(id, site);
        self.emit(StmtKind::DeclareAccumulator(id), span);
        self.emit(StmtKind::MmaFill(id, value), span);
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

    /// A zeroed temporary like `sums`.
    fn products_for(&mut self, sums: Id<Accumulator>, span: Span) -> Id<Accumulator> {
        let sums = &self.tables.accumulators[sums];
        self.new_accumulator(
            &Name { text: format!("{}_products", sums.name), span },
            sums.element,
            None,
            Sym::default().into(),
            span,
        )
    }

    /// If `stmt` multiplies into an accumulator that is scaled `later`, sends its products aside.
    pub(super) fn divert_scaled_products(&mut self, stmt: &ast::Stmt, later: &[ast::Stmt]) {
        for next in later {
            let ast::StmtKind::Mma(Mma::Scale { accumulator, .. }) = &next.kind else { continue };
            let mut multiplies = |inner: &ast::Stmt| -> bool {
                matches!(&inner.kind, ast::StmtKind::Mma(Mma::Multiply(own)) if own.accumulator.text == accumulator.text)
            };
            if let Ok(sums) = self.accumulator(accumulator)
                && !self.diverted.iter().any(|[own, _]| *own == sums)
                && stmt.any(&mut multiplies)
            {
                let products = self.products_for(sums, next.span);
                self.diverted.push([sums, products]);
            }
        }
    }

    fn accumulator(&self, name: &Name) -> Result<Id<Accumulator>> {
        match self.lookup(&name.text, name.span)? {
            Value::Accumulator(id) => Ok(id),
            other => Err(self.mismatch("an accumulator", &other, name.span).help("make one with `mma.fill`")),
        }
    }

    fn poison_if_shapeless(&mut self, id: Id<Accumulator>, name: &Name) {
        if self.tables.accumulators[id].tile.is_none() {
            self.poison(name);
        }
    }

    pub(super) fn holder(&self, span: Span) -> Result<Level> {
        self.nest.and_then(|nest| nest.group).map(|(level, _)| level).ok_or_else(|| {
            Diagnostic::new(span, "an MMA or a `frag` needs a whole warp or warpgroup").help(
                "put it inside `parallel .. : group` for `mma.sync`, or `parallel .. : group-4` for WGMMA",
            )
        })
    }

    pub(super) fn check_registers(&self, [rows, columns]: [u32; 2], holder: Level, span: Span) -> Result<()> {
        if u64::from(rows) * u64::from(columns) <= MAX_PER_THREAD * u64::from(holder.threads()) {
            return Ok(());
        }
        Err(Diagnostic::new(
            span,
            format!("a tile of [{rows}, {columns}] does not fit the registers of one `{}`", holder.name()),
        )
        .help("split it over more of them, or over a loop"))
    }

    fn mma_store(
        &mut self,
        name: &Name,
        view: &ast::Expr,
        is_transposed: bool,
        mask: &[ast::Expr],
        span: Span,
    ) -> Result<()> {
        let (id, view) = (self.accumulator(name)?, self.view(view)?);
        let mut view = if view.axes.len() > 2 { view.squeeze() } else { view };
        if is_transposed {
            view.axes.reverse();
        }
        let MmaTile { rows, columns, .. } = self.shaped(id, name.span)?;
        if columns == 0 {
            return Err(Diagnostic::new(name.span, "`mma.store` takes a tile")
                .help("write a vector out with `apply`"));
        }
        if self.tables.buffers[view.buffer].space == Space::Local {
            return Err(Diagnostic::new(
                view.span,
                "an accumulator is spread over many threads, so it cannot go to a `local` buffer",
            ));
        }
        let message = format!(
            "the shapes of this store differ: `{}` has shape [{rows}, {columns}], and {}",
            name.text,
            self.with_shape(&view)
        );
        let shape = [rows.into(), columns.into()];
        self.require_shapes(&shape, Relation::Equal, &view.shape(), &message, view.span)?;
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
        let view = view.window(&origin, &kept, ranges).window(&origin, &shape, ranges);
        self.emit(StmtKind::MmaStore(id, view), span);
        Ok(())
    }

    /// Reports accumulators and fragments that no multiply has given a layout.
    pub(super) fn check_mma_values(&mut self) {
        let accumulators = self
            .tables
            .accumulators
            .iter()
            .filter(|(_, each)| each.tile.is_none())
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

fn shapeless(name: &str, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("no multiply uses `{name}`, so its layout is unknown"))
        .help("multiply with `mma.row.row` first, or remove it")
}
