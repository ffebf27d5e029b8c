//! `mma`. The level around a multiply picks its instructions: `mma.sync` for a `group`, WGMMA for
//! a `group-4`. Either covers a larger tile with as many instructions as it takes.

use std::collections::BTreeMap;

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, Expr, Fragment, Id, Level, MmaTile, OperandRole, Space, StmtKind, View};
use crate::plan::Relation;
use crate::source::Span;
use crate::sym::Sym;
use crate::syntax::ast::{self, Mma, Multiply, Name};
use crate::types::Type;

/// The most elements of one tile that a thread can hold: it has 255 registers.
const MAX_PER_THREAD: u64 = 512;

pub(super) type Foreseen = BTreeMap<(usize, usize, String), (Option<Type>, Option<MmaTile>)>;

fn site(name: &str, span: Span) -> (usize, usize, String) {
    (span.file, span.start, name.to_string())
}

enum Operand {
    Shared(View),
    /// A `frag` that WGMMA reads in place.
    Held(Id<Accumulator>),
    Registers(Id<Fragment>),
}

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
                let Multiply { future, accumulator, operands, transposed, scale } = &**multiply;
                future.iter().try_for_each(|future| self.bind(future, Value::Multiplied))?;
                let id = self.accumulator(accumulator)?;
                let diverted =
                    self.diverted.iter().find(|[sums, _]| *sums == id).map(|[_, products]| *products);
                let products =
                    if scale.is_some() { self.products_for(id, span) } else { diverted.unwrap_or(id) };
                self.multiply([id, products], operands, *transposed, span)
                    .inspect_err(|_| self.poison_if_shapeless(id, accumulator))?;
                scale.iter().try_for_each(|by| self.add_scaled([id, products], by, span))
            }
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
        let (element, tile) =
            self.foreseen.get(&site(&name.text, name.span)).copied().unwrap_or((element, tile));
        let id = self.tables.accumulators.add(Accumulator {
            name: name.text.clone(),
            element,
            tile,
            span: name.span,
        });
        self.emit(StmtKind::DeclareAccumulator(id), span);
        self.emit(StmtKind::MmaFill(id, value), span);
        id
    }

    pub(super) fn shapes_found(&self) -> Foreseen {
        let shaped = self.tables.accumulators.iter().filter(|(_, each)| each.tile.is_some());
        shaped.map(|(_, each)| (site(&each.name, each.span), (each.element, each.tile))).collect()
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

    fn matrix_shape(&mut self, view: &View) -> Result<[u32; 2]> {
        let [rows, columns] = &view.shape()[..] else {
            return Err(Diagnostic::new(
                view.span,
                format!("an MMA operand has two axes, but {}", self.with_shape(view)),
            ));
        };
        let what = "the extent of an MMA operand";
        Ok([self.fixed(rows, what, view.span)?, self.fixed(columns, what, view.span)?])
    }

    fn load_operand(&mut self, name: &str, view: View, span: Span) -> Result<Operand> {
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let (holder, shape, buffer) =
            (self.holder(span)?, self.matrix_shape(&view)?, &self.tables.buffers[view.buffer]);
        let misplaced = |message: &str| -> Result<Operand> {
            Err(Diagnostic::new(view.span, message).help("copy the tile to shared memory first"))
        };
        match (holder, buffer.space) {
            (Level::Warpgroup, Space::Shared) => Ok(Operand::Shared(view)),
            (Level::Warpgroup, _) => misplaced("WGMMA reads its operands from shared memory"),
            (_, Space::Local) => {
                misplaced("a warp cannot load an operand from the `local` buffer of one thread")
            }
            _ => {
                self.check_registers(shape, holder, view.span)?;
                let id = self.tables.fragments.add(Fragment {
                    name: name.to_string(),
                    element: buffer.element,
                    shape,
                    role: None,
                    span,
                });
                self.emit(StmtKind::MmaLoad(id, view), span);
                Ok(Operand::Registers(id))
            }
        }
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

    fn held_operand(&mut self, id: Id<Accumulator>, role: OperandRole, span: Span) -> Result<Operand> {
        let (tile, held) = (self.shaped(id, span)?, &self.tables.accumulators[id]);
        let element = held
            .element
            .filter(|element| element.bytes() == 2 && tile.columns > 0 && !role.is_b && !role.is_transposed);
        let Some(element) = element.filter(|_| self.holder(span).ok() == Some(tile.holder)) else {
            return Err(Diagnostic::new(
                span,
                "a `frag` can be the first operand, as `row`, if it is a tile of `f16` or `bf16` of this level",
            ));
        };
        if tile.holder == Level::Warpgroup {
            return Ok(Operand::Held(id));
        }
        let name = format!("{}_fragment", held.name);
        let fragment = self.tables.fragments.add(Fragment {
            name,
            element,
            shape: [tile.rows, tile.columns],
            role: None,
            span,
        });
        self.emit(StmtKind::MmaTake(fragment, id), span);
        Ok(Operand::Registers(fragment))
    }

    /// The operand with its element type and shape.
    fn operand(
        &mut self,
        expr: &ast::Expr,
        role: OperandRole,
        span: Span,
    ) -> Result<(Operand, Type, [u32; 2])> {
        let operand = match self.value(expr)? {
            Value::Fragment(id) => Operand::Registers(id),
            Value::Accumulator(id) => self.held_operand(id, role, expr.span)?,
            other => {
                let view = self.to_view(other, expr.span)?;
                self.load_operand(if role.is_b { "b_fragment" } else { "a_fragment" }, view, span)?
            }
        };
        let (element, shape) = match &operand {
            Operand::Shared(view) => (self.tables.buffers[view.buffer].element, self.matrix_shape(view)?),
            Operand::Held(id) => {
                let (tile, element) = (self.shaped(*id, expr.span)?, self.tables.accumulators[*id].element);
                (element.unwrap_or(Type::F16), [tile.rows, tile.columns])
            }
            Operand::Registers(id) => {
                let fragment = &mut self.tables.fragments[*id];
                if fragment.role.get_or_insert(role).is_transposed != role.is_transposed {
                    return Err(Diagnostic::new(
                        expr.span,
                        "this operand is used both as `row` and as `col`",
                    )
                    .help("load it once for each"));
                }
                (fragment.element, fragment.shape)
            }
        };
        Ok((operand, element, shape))
    }

    /// The products go to the second accumulator, which may be the first.
    fn multiply(
        &mut self,
        [sums, id]: [Id<Accumulator>; 2],
        operands: &[ast::Expr; 2],
        transposed: [bool; 2],
        span: Span,
    ) -> Result<()> {
        let holder = self.holder(span)?;
        let (a, element, a_shape) =
            self.operand(&operands[0], OperandRole { is_b: false, is_transposed: transposed[0] }, span)?;
        let (b, b_element, b_shape) =
            self.operand(&operands[1], OperandRole { is_b: true, is_transposed: transposed[1] }, span)?;
        let (a_text, b_text) = (self.quote(operands[0].span), self.quote(operands[1].span));
        if element != b_element {
            return Err(Diagnostic::new(
                operands[1].span,
                format!("{a_text} holds `{element}`, but {b_text} holds `{b_element}`"),
            ));
        }
        if !matches!(
            element,
            Type::F16 | Type::Bf16 | Type::F32 | Type::F8E4M3 | Type::F8E5M2 | Type::S8 | Type::U8
        ) {
            return Err(Diagnostic::new(operands[0].span, format!("no instruction multiplies `{element}`"))
                .help("use a float of up to 32 bits, `s8` or `u8`"));
        }
        if holder == Level::Warpgroup && element.bytes() != 2 && transposed != [false; 2] {
            return Err(Diagnostic::new(span, format!("WGMMA reads `{element}` only as `row.row`"))
                .help("copy the tile with `dma.transp<1, 0>`"));
        }
        let k_last = |[x, y]: [u32; 2], is_transposed: bool| -> [u32; 2] {
            if is_transposed { [y, x] } else { [x, y] }
        };
        let ([rows, depth], [columns, b_depth]) =
            (k_last(a_shape, transposed[0]), k_last(b_shape, transposed[1]));
        let shapes = format!("{a_text} has shape {a_shape:?}, and {b_text} has shape {b_shape:?}");
        if depth != b_depth {
            return Err(Diagnostic::new(
                operands[1].span,
                format!("the operands disagree on K, {depth} against {b_depth}: {shapes}"),
            )
            .help("K is the last axis of a `row` operand, and the first of a `col` operand"));
        }
        let (row_step, most_columns) = if holder == Level::Warp { (16, u32::MAX) } else { (64, 256) };
        let (depth_step, column_step) = (
            32 / element.bytes(),
            if holder == Level::Warpgroup && !element.is_float() && columns > 32 { 16 } else { 8 },
        );
        if rows % row_step != 0
            || columns % column_step != 0
            || depth % depth_step != 0
            || columns > most_columns
        {
            let limit = if holder == Level::Warp { "" } else { " up to 256" };
            return Err(Diagnostic::new(
                span,
                format!("no instruction multiplies M = {rows}, N = {columns}, K = {depth}: {shapes}"),
            )
            .help(format!(
                "in a `{}`, M is a multiple of {row_step}, N of {column_step}{limit}, and K of {depth_step}",
                holder.name()
            )));
        }
        self.check_registers([rows, columns], holder, span)?;
        [sums, id]
            .into_iter()
            .try_for_each(|each| self.accumulate(each, element, MmaTile { rows, columns, holder }, span))?;
        let kind = match (a, b) {
            (Operand::Shared(a), Operand::Shared(b)) => {
                StmtKind::Wgmma { accumulator: id, held: None, operands: vec![a, b], transposed }
            }
            (Operand::Held(a), _) if a == id => {
                return Err(Diagnostic::new(operands[0].span, "an accumulator cannot be its own operand"));
            }
            (Operand::Held(a), Operand::Shared(b)) => {
                StmtKind::Wgmma { accumulator: id, held: Some(a), operands: vec![b], transposed }
            }
            (Operand::Registers(a), Operand::Registers(b)) => {
                StmtKind::MmaSync { accumulator: id, operands: [a, b] }
            }
            _ => unreachable!("operands are loaded inside the level that multiplies them"),
        };
        self.emit(kind, span);
        Ok(())
    }

    /// Gives the accumulator its type and shape, or checks those that it has.
    fn accumulate(&mut self, id: Id<Accumulator>, operand: Type, tile: MmaTile, span: Span) -> Result<()> {
        let accumulator = &mut self.tables.accumulators[id];
        let sums: &[Type] = match operand {
            Type::F16 => &[Type::F16, Type::F32],
            Type::F8E4M3 | Type::F8E5M2 if tile.holder == Level::Warpgroup => &[Type::F32, Type::F16],
            Type::S8 | Type::U8 => &[Type::S32],
            _ => &[Type::F32],
        };
        let element = *accumulator.element.get_or_insert(sums[0]);
        if !sums.contains(&element) {
            return Err(Diagnostic::new(
                span,
                format!("no instruction sums products of `{operand}` in `{element}`"),
            )
            .help(format!("use `mma.fill.{}`", sums[0])));
        }
        let known = *accumulator.tile.get_or_insert(tile);
        if known == tile {
            return Ok(());
        }
        let show = |tile: MmaTile| -> String {
            format!("[{}, {}] in a `{}`", tile.rows, tile.columns, tile.holder.name())
        };
        Err(Diagnostic::new(
            span,
            format!(
                "this product has shape {}, but `{}` has shape {}",
                show(tile),
                accumulator.name,
                show(known)
            ),
        ))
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
