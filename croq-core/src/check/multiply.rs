//! One multiply. The level around it picks its instructions: `mma.sync` for a `group`, WGMMA for a
//! `group-4`. Either covers a larger tile with as many instructions as it takes.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, Fragment, Id, Level, MmaTile, OperandRole, Space, Stmt, StmtKind, View};
use crate::source::Span;
use crate::sym::Sym;
use crate::syntax::ast;
use crate::types::Type;

pub(super) enum Operand {
    Shared(View),
    /// A `frag` that WGMMA reads in place.
    Held(Id<Accumulator>),
    Registers(Id<Fragment>),
}

impl Checker<'_> {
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

    pub(super) fn load_operand(&mut self, name: &str, view: View, span: Span) -> Result<Operand> {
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
                let view = self.view_of(other, expr.span)?;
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
    pub(super) fn multiply(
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

    /// Splits the WGMMA just emitted into equal parts along K, in the order of `[[schedule]]`.
    pub(super) fn reorder_last_multiply(&mut self, args: &[ast::Expr]) -> Result<()> {
        let Some(span) = args.first().zip(args.last()).map(|(first, last)| first.span.to(last.span)) else {
            return Ok(());
        };
        let Some(Stmt {
            kind: StmtKind::Wgmma { accumulator, held: None, operands, transposed },
            span: own,
            ..
        }) = self.body.pop()
        else {
            return Err(Diagnostic::unsupported(
                span,
                "a schedule for a multiply with an operand in registers",
            ));
        };
        let (order, depth_axis) =
            (self.syms(args)?, |side: usize| -> usize { usize::from(!transposed[side]) });
        let (size, left_over) =
            self.tables.ranges.divide(&operands[0].axes[depth_axis(0)].extent, &(order.len() as u32).into());
        let step = 32 / self.tables.buffers[operands[0].buffer].element.bytes();
        if !left_over.is(0)
            || !self.tables.ranges.proves_multiple(&size, step)
            || !(0..order.len() as u32).all(|part| order.contains(&part.into()))
        {
            return Err(Diagnostic::new(
                span,
                format!(
                    "`k_tiles` names each of some equal parts of K once, from 0, and a part is a multiple of {step}"
                ),
            ));
        }
        for part in order {
            let slice = |(side, view): (usize, &View)| -> View {
                let (mut offsets, mut extents) = (vec![Sym::default(); 2], view.shape());
                (offsets[depth_axis(side)], extents[depth_axis(side)]) = (&part * &size, size.clone());
                view.window(&offsets, &extents, &self.tables.ranges)
            };
            self.emit(
                StmtKind::Wgmma {
                    accumulator,
                    held: None,
                    operands: operands.iter().enumerate().map(slice).collect(),
                    transposed,
                },
                own,
            );
        }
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
}
