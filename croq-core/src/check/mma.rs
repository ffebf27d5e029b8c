//! `mma`. The level around a multiply picks its instructions: `mma.sync` for a `group`, WGMMA for
//! a `group-4`. Either covers a larger tile with as many instructions as it takes.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, Fragment, Id, Level, MmaTile, OperandRole, Space, StmtKind, View};
use crate::plan::Relation;
use crate::source::Span;
use crate::syntax::ast::{self, Mma, Name};
use crate::types::Type;

/// The most elements of one tile that a thread can hold: it has 255 registers.
const MAX_PER_THREAD: u64 = 512;

enum Operand {
    Shared(View),
    Registers(Id<Fragment>),
}

impl Checker<'_> {
    pub(super) fn mma(&mut self, mma: &Mma, span: Span) -> Result<()> {
        match mma {
            Mma::Declare { name, element, value } => self.define(name, |checker| {
                let value = checker.scalar(value)?;
                let id = checker.tables.accumulators.add(Accumulator {
                    name: name.text.clone(),
                    element: *element,
                    tile: None,
                    span: name.span,
                });
                checker.emit(StmtKind::DeclareAccumulator(id), span);
                checker.emit(StmtKind::MmaFill(id, value), span);
                Ok(Value::Accumulator(id))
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
                })
            }),
            Mma::Multiply { accumulator, operands, transposed } => {
                let id = self.accumulator(accumulator)?;
                self.multiply(id, operands, *transposed, span)
                    .inspect_err(|_| self.poison_if_shapeless(id, accumulator))
            }
            Mma::Store { accumulator, view } => self.mma_store(accumulator, view, span),
            Mma::Commit => {
                self.emit(StmtKind::MmaCommit, span);
                Ok(())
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

    fn holder(&self, span: Span) -> Result<Level> {
        self.nest.and_then(|nest| nest.group).map(|(level, _)| level).ok_or_else(|| {
            Diagnostic::new(span, "an MMA needs a whole warp or warpgroup").help(
                "put it inside `parallel .. : group` for `mma.sync`, or `parallel .. : group-4` for WGMMA",
            )
        })
    }

    fn matrix_shape(&self, view: &View) -> Result<[u32; 2]> {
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

    fn check_registers(&self, [rows, columns]: [u32; 2], holder: Level, span: Span) -> Result<()> {
        if u64::from(rows) * u64::from(columns) <= MAX_PER_THREAD * u64::from(holder.threads()) {
            return Ok(());
        }
        Err(Diagnostic::new(
            span,
            format!("a tile of [{rows}, {columns}] does not fit the registers of one `{}`", holder.name()),
        )
        .help("split it over more of them, or over a loop"))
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
            other => {
                let view = self.to_view(other, expr.span)?;
                self.load_operand(if role.is_b { "b_fragment" } else { "a_fragment" }, view, span)?
            }
        };
        let (element, shape) = match &operand {
            Operand::Shared(view) => (self.tables.buffers[view.buffer].element, self.matrix_shape(view)?),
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

    fn multiply(
        &mut self,
        id: Id<Accumulator>,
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
        if !matches!(element, Type::F16 | Type::Bf16) {
            return Err(Diagnostic::unsupported(operands[0].span, format_args!("an MMA on `{element}`"))
                .help("use `f16` or `bf16`"));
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
        if rows % row_step != 0 || columns % 8 != 0 || depth % 16 != 0 || columns > most_columns {
            let limit = if holder == Level::Warp { "" } else { " up to 256" };
            return Err(Diagnostic::new(
                span,
                format!("no instruction multiplies M = {rows}, N = {columns}, K = {depth}: {shapes}"),
            )
            .help(format!(
                "in a `{}`, M is a multiple of {row_step}, N of 8{limit}, and K of 16",
                holder.name()
            )));
        }
        self.check_registers([rows, columns], holder, span)?;
        self.accumulate(id, element, MmaTile { rows, columns, holder }, span)?;
        let kind = match (a, b) {
            (Operand::Shared(a), Operand::Shared(b)) => {
                StmtKind::Wgmma { accumulator: id, operands: [a, b], transposed }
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
        let element =
            *accumulator.element.get_or_insert(if operand == Type::F16 { Type::F16 } else { Type::F32 });
        if element != Type::F32 && (element, operand) != (Type::F16, Type::F16) {
            return Err(Diagnostic::new(
                span,
                format!("no instruction sums products of `{operand}` in `{element}`"),
            )
            .help("use `mma.fill.f32`"));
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

    fn mma_store(&mut self, name: &Name, view: &ast::Expr, span: Span) -> Result<()> {
        let (id, view) = (self.accumulator(name)?, self.view(view)?);
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let MmaTile { rows, columns, .. } =
            self.tables.accumulators[id].tile.ok_or_else(|| shapeless(&name.text, name.span))?;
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
        let view = view.window(&[0.into(), 0.into()], &shape, &self.tables.ranges);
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
