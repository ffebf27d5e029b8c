//! One multiply. The level around it picks its instructions: `mma.sync` for a `group`, WGMMA for a
//! `group-4`. Either covers a larger tile with as many instructions as it takes.

use super::Checker;
use super::operands::Operand;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{Accumulator, Id, Level, MmaTile, OperandRole, RegisterOperand, Side, Stmt, StmtKind, View};
use crate::syntax::ast;
use crate::syntax::ast::Multiply;

impl Checker<'_> {
    /// The products go to the second accumulator, which may be the first.
    pub(super) fn multiply(
        &mut self,
        [sums, id]: [Id<Accumulator>; 2],
        Multiply { operands, transposed, positions, .. }: &Multiply,
        span: Span,
    ) -> Result<()> {
        let (holder, transposed) = (self.holder(span)?, *transposed);
        let (a, element, a_shape) =
            self.operand(&operands[0], OperandRole { side: Side::A, is_transposed: transposed[0] }, span)?;
        let (b, b_element, b_shape) =
            self.operand(&operands[1], OperandRole { side: Side::B, is_transposed: transposed[1] }, span)?;
        let (a_text, b_text) = (self.quote(operands[0].span), self.quote(operands[1].span));
        if element != b_element {
            let message = format!("{a_text} holds `{element}`, but {b_text} holds `{b_element}`");
            return Err(Diagnostic::new(operands[1].span, message).help(
                "convert one as it is stored, or with `copy` into a `frag`, so that both have one type",
            ));
        }
        if !matches!(
            element,
            Type::F16 | Type::Bf16 | Type::F32 | Type::F8E4M3 | Type::F8E5M2 | Type::S8 | Type::U8
        ) {
            return Err(Diagnostic::new(operands[0].span, format!("no instruction multiplies `{element}`"))
                .help("use a float of up to 32 bits, `s8` or `u8`"));
        }
        if positions.is_some() && element == Type::F32 {
            return Err(Diagnostic::new(span, "2:4 sparsity is for elements of 8 or 16 bits, not `f32`"));
        }
        // An operand in registers has been transposed on its way there.
        let in_memory = [matches!(a, Operand::Shared(_)) && transposed[0], transposed[1]];
        if holder == Level::Warpgroup && element.bytes() != 2 && in_memory != [false; 2] {
            return Err(Diagnostic::new(span, format!("WGMMA reads `{element}` only as `row.row`"))
                .help("copy the tile with `dma.transp<1, 0>`"));
        }
        let k_last = |[x, y]: [u32; 2], is_transposed: bool| -> [u32; 2] {
            if is_transposed { [y, x] } else { [x, y] }
        };
        let ([rows, depth], [columns, b_depth]) =
            (k_last(a_shape, transposed[0]), k_last(b_shape, transposed[1]));
        let packing = if positions.is_some() { ", which is half of its dense K" } else { "" };
        let shapes = format!("{a_text} has shape {a_shape:?}{packing}, and {b_text} has shape {b_shape:?}");
        let depth = if positions.is_some() { 2 * depth } else { depth };
        if depth != b_depth {
            return Err(Diagnostic::new(
                operands[1].span,
                format!("the operands disagree on K, {depth} against {b_depth}: {shapes}"),
            )
            .help("K is the last axis of a `row` operand, and the first of a `col` operand"));
        }
        // The smaller shapes of `mma.sync` are the usual one with zeros around them.
        let (row_step, depth_bytes, most_columns) = match (holder, positions.is_some()) {
            (Level::Warp, false) => (8, if element.bytes() == 2 { 8 } else { 16 }, u32::MAX),
            (Level::Warp, true) => (16, 64, u32::MAX),
            (_, is_sparse) => (64, if is_sparse { 64 } else { 32 }, 256),
        };
        let (depth_step, column_step) = (
            depth_bytes / element.bytes(),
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
        let tile = MmaTile { rows, columns, warps: holder.threads() / 32 };
        self.check_registers([rows, columns], tile.warps, span)?;
        self.accumulate(id, element, tile, span)?;
        // Scaled products are floats, whatever the operands are.
        self.give_layout(sums, Type::F32, tile, span)?;
        let positions =
            positions.as_ref().map(|expr| self.positions(expr, element, [rows, depth], span)).transpose()?;
        let wgmma = |held: Option<RegisterOperand>, operands: Vec<View>| -> StmtKind {
            StmtKind::Wgmma {
                accumulator: id,
                held,
                positions,
                operands,
                transposed: in_memory,
                scale_d: None,
            }
        };
        let kind = match (a, b) {
            (Operand::Shared(a), Operand::Shared(b)) => wgmma(None, vec![a, b]),
            (Operand::Tile(a), _) if a == id => {
                return Err(Diagnostic::new(operands[0].span, "an accumulator cannot be its own operand"));
            }
            (Operand::Tile(a), Operand::Shared(b)) => wgmma(Some(RegisterOperand::Tile(a)), vec![b]),
            (Operand::Registers(a), Operand::Shared(b)) => wgmma(Some(RegisterOperand::Fragment(a)), vec![b]),
            (Operand::Registers(a), Operand::Registers(b)) => {
                StmtKind::MmaSync { accumulator: id, operands: [a, b], positions }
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
            kind: StmtKind::Wgmma { accumulator, held: None, positions: None, operands, transposed, .. },
            span: own,
            ..
        }) = self.body.pop()
        else {
            return Err(Diagnostic::unsupported(
                span,
                "a schedule for a multiply that is sparse, or has an operand in registers,",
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
                    positions: None,
                    operands: operands.iter().enumerate().map(slice).collect(),
                    transposed,
                    scale_d: None,
                },
                own,
            );
        }
        Ok(())
    }

    /// Checks that an instruction can sum the products of `operand` in the accumulator.
    fn accumulate(&mut self, id: Id<Accumulator>, operand: Type, tile: MmaTile, span: Span) -> Result<()> {
        let sums: &[Type] = match operand {
            Type::F16 => &[Type::F32, Type::F16],
            Type::F8E4M3 | Type::F8E5M2 if tile.holder() == Level::Warpgroup => &[Type::F32, Type::F16],
            Type::S8 | Type::U8 => &[Type::S32],
            _ => &[Type::F32],
        };
        let element = self.tables.accumulators[self.tables.root(id)].element;
        if let Some(element) = element.filter(|element| !sums.contains(element)) {
            return Err(Diagnostic::new(
                span,
                format!("no instruction sums products of `{operand}` in `{element}`"),
            )
            .help(format!("use `mma.fill.{}`", sums[0])));
        }
        self.give_layout(id, sums[0], tile, span)
    }

    /// Gives the accumulator a type unless it has one, and a shape, or checks the shape that it has.
    fn give_layout(&mut self, id: Id<Accumulator>, default: Type, tile: MmaTile, span: Span) -> Result<()> {
        let root = self.tables.root(id);
        let accumulator = &mut self.tables.accumulators[root];
        let element = *accumulator.element.get_or_insert(default);
        let known = *accumulator.tile.get_or_insert(tile);
        if known == tile {
            for part in self
                .tables
                .accumulators
                .iter_mut()
                .filter(|each| each.part_of.as_ref().is_some_and(|(array, _)| *array == root))
            {
                (part.element, part.tile) = (Some(element), Some(tile));
            }
            return Ok(());
        }
        let show = |tile: MmaTile| -> String {
            format!("[{}, {}] over {} threads", tile.rows, tile.columns, 32 * tile.warps)
        };
        Err(Diagnostic::new(
            span,
            format!(
                "this product has shape {}, but `{}` has shape {}",
                show(tile),
                accumulator.name,
                show(known)
            ),
        )
        .help("give this product an accumulator of its own"))
    }
}
