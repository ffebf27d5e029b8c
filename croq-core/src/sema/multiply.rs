//! One multiply: its operands must agree with each other and with its accumulator.
//!
//! The pass `legalise` selects its instructions, and checks it against their rules.

use super::Checker;
use super::errors::{Error, Result};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Accumulator, Id, Mma, MmaOperand, MmaTile, OperandRole, Schedule, Side, StmtKind};
use crate::syntax::ast;
use crate::syntax::ast::Multiply;
use crate::target::mma::check_registers;

impl Checker<'_> {
    /// Checks a multiply into `accumulator`. Its products go to `products`, which is the same unless they are
    /// scaled.
    pub(super) fn multiply(
        &mut self,
        [accumulator, products]: [Id<Accumulator>; 2],
        Multiply { operands, transposed, sparse_metadata, order, .. }: &Multiply,
        span: Span,
    ) -> Result<()> {
        let holder = self.holder(span)?;
        let (a, element) =
            self.operand(&operands[0], OperandRole { side: Side::A, is_transposed: transposed[0] })?;
        let (b, b_element) =
            self.operand(&operands[1], OperandRole { side: Side::B, is_transposed: transposed[1] })?;
        if element != b_element {
            let message = format!(
                "{} holds `{element}`, but {} holds `{b_element}`",
                self.quote(a.span),
                self.quote(b.span)
            );
            let help =
                "convert one as it is stored, or with `copy` into a `frag`, so that both have one type";
            return Err(Error::new(b.span, message).about(a.span).about(b.span).help(help));
        }
        let is_sparse = sparse_metadata.is_some();
        let [rows, stored_k] = a.shape_with_k_last();
        let [columns, b_k] = b.shape_with_k_last();
        let k = if is_sparse { 2 * stored_k } else { stored_k };
        if k != b_k {
            let shapes = MmaOperand::describe_shapes([&a, &b], is_sparse, self.context.sources);
            let message = format!("the operands disagree on K, {k} against {b_k}: {shapes}");
            return Err(Error::new(b.span, message)
                .about(a.span)
                .about(b.span)
                .help("K is the last axis of a `row` operand, and the first of a `col` operand"));
        }
        let tile = MmaTile { rows, columns, warps: holder.threads() / 32 };
        check_registers([rows, columns], tile.warps, span)?;
        self.give_layout(products, if element.is_float() { Type::F32 } else { Type::S32 }, tile, span)?;
        // Scaled products are floats, whatever the operands are.
        self.give_layout(accumulator, Type::F32, tile, span)?;
        let sparse_metadata = sparse_metadata
            .as_ref()
            .map(|expr| self.sparse_metadata(expr, element, [rows, k]))
            .transpose()?;
        let schedule = self.schedule(order, k)?;
        let mma = Mma { accumulator: products, a, b, element, k, sparse_metadata, schedule };
        self.emit(StmtKind::Mma(mma.into()), span);
        Ok(())
    }

    /// Checks the `k_tiles` of a `[[schedule]]`, of which a multiply without one has none.
    fn schedule(&mut self, k_tiles: &[ast::Expr], k: u32) -> Result<Option<Schedule>> {
        let Some((first, last)) = k_tiles.first().zip(k_tiles.last()) else { return Ok(None) };
        let span = first.span.to(last.span);
        let parts = self.syms(k_tiles)?;
        let order: Vec<u32> = parts.iter().filter_map(|part| u32::try_from(part.constant()?).ok()).collect();
        let count = parts.len() as u32;
        if !k.is_multiple_of(count) || !(0..count).all(|part| order.contains(&part)) {
            return Err(Error::new(span, "`k_tiles` names each of some equal parts of K once, from 0"));
        }
        Ok(Some(Schedule { order, span }))
    }

    /// Gives the accumulator a type unless it has one, and a shape, or checks the shape that it has.
    pub(super) fn give_layout(
        &mut self,
        id: Id<Accumulator>,
        default: Type,
        tile: MmaTile,
        span: Span,
    ) -> Result<()> {
        let root = self.tables.root(id);
        let accumulator = &mut self.tables.accumulators[root];
        let element = *accumulator.element.get_or_insert(default);
        let known = *accumulator.tile.get_or_insert(tile);
        if known == tile {
            for part in self.launch().tiles.parts.clone() {
                if self.tables.root(part) == root {
                    self.tables.accumulators[part].element = Some(element);
                    self.tables.accumulators[part].tile = Some(tile);
                }
            }
            return Ok(());
        }
        let show = |tile: MmaTile| -> String {
            format!("[{}, {}] over {} threads", tile.rows, tile.columns, 32 * tile.warps)
        };
        Err(Error::new(
            span,
            format!(
                "this product has shape {}, but `{}` has shape {}",
                show(tile),
                accumulator.name,
                show(known)
            ),
        )
        .about_name(&accumulator.name)
        .help("give this product an accumulator of its own"))
    }
}
