//! The operands of a multiply: where each lies, and how it gets into registers if it must.

use super::Checker;
use super::value::Value;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{Accumulator, Fragment, Id, Level, OperandRole, Side, Space, StmtKind, View};
use crate::syntax::ast;

pub(super) enum Operand {
    Shared(View),
    /// A `frag` that WGMMA reads in place.
    Tile(Id<Accumulator>),
    Registers(Id<Fragment>),
}

impl Checker<'_> {
    /// The view with its unit axes squeezed out if it has too many, and its extents.
    fn matrix(&mut self, view: View) -> Result<(View, [u32; 2])> {
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let [rows, columns] = &view.shape()[..] else {
            return Err(Diagnostic::new(
                view.span,
                format!("an MMA operand has two axes, but {}", self.with_shape(&view)),
            )
            .help("reshape it with `span_as`, or take a tile"));
        };
        let what = "the extent of an MMA operand";
        let shape = [self.fixed(rows, what, view.span)?, self.fixed(columns, what, view.span)?];
        Ok((view, shape))
    }

    fn new_fragment(
        &mut self,
        name: &str,
        element: Type,
        shape: [u32; 2],
        span: Span,
    ) -> Result<Id<Fragment>> {
        let warps = self.holder(span)?.threads() / 32;
        self.check_registers(shape, warps, span)?;
        Ok(self.tables.fragments.add(Fragment {
            name: name.to_string(),
            element,
            shape,
            warps,
            role: None,
            span,
        }))
    }

    /// WGMMA leaves an operand in shared memory, unless it is asked not to.
    pub(super) fn load_operand(
        &mut self,
        name: &str,
        view: View,
        is_to_registers: bool,
        span: Span,
    ) -> Result<Operand> {
        let (holder, (view, shape)) = (self.holder(span)?, self.matrix(view)?);
        let view = self.guard_picks(view);
        let buffer = &self.tables.buffers[view.buffer];
        match buffer.space {
            Space::Shared if holder == Level::Warpgroup && !is_to_registers => Ok(Operand::Shared(view)),
            Space::Local => Err(Diagnostic::new(
                view.span,
                "a warp cannot load an operand from the `local` buffer of one thread",
            )
            .help("copy the tile to shared memory first")),
            _ => {
                let id = self.new_fragment(name, buffer.element, shape, span)?;
                self.emit(StmtKind::MmaLoad(id, view), span);
                Ok(Operand::Registers(id))
            }
        }
    }

    fn tile_operand(&mut self, id: Id<Accumulator>, role: OperandRole, span: Span) -> Result<Operand> {
        let (tile, held) = (self.shaped(id, span)?, &self.tables.accumulators[id]);
        let (name, element) = (format!("{}_fragment", held.name), held.element.unwrap_or(Type::F32));
        let is_whole = tile.columns > 0 && (tile.columns * element.bytes()).is_multiple_of(32);
        if !is_whole || role.side != Side::A || role.is_transposed || self.holding_warps(span)? != tile.warps
        {
            let message = "a `frag` can be the first operand, as `row`, if it is of this level and has rows of a multiple of 32 bytes";
            return Err(
                Diagnostic::new(span, message).help("otherwise store it to shared memory, and pass that")
            );
        }
        if tile.holder() == Level::Warpgroup && element.bytes() == 2 {
            return Ok(Operand::Tile(id));
        }
        let fragment = self.new_fragment(&name, element, [tile.rows, tile.columns], span)?;
        self.emit(StmtKind::MmaTake(fragment, id), span);
        Ok(Operand::Registers(fragment))
    }

    /// The operand with its element type and shape.
    pub(super) fn operand(
        &mut self,
        expr: &ast::Expr,
        role: OperandRole,
        span: Span,
    ) -> Result<(Operand, Type, [u32; 2])> {
        let operand = match self.value(expr)? {
            Value::Fragment(id) => Operand::Registers(id),
            Value::Accumulator(id) => self.tile_operand(id, role, expr.span)?,
            other => {
                let view = self.view_of(other, expr.span)?;
                self.load_operand(
                    if role.side == Side::A { "a_fragment" } else { "b_fragment" },
                    view,
                    false,
                    span,
                )?
            }
        };
        let (element, shape) = match &operand {
            Operand::Shared(view) => (self.tables.buffers[view.buffer].element, self.matrix(view.clone())?.1),
            Operand::Tile(id) => {
                let (tile, element) = (self.shaped(*id, expr.span)?, self.tables.accumulators[*id].element);
                (element.unwrap_or(Type::F16), [tile.rows, tile.columns])
            }
            Operand::Registers(id) => {
                let fragment = &mut self.tables.fragments[*id];
                if fragment.warps > 1 && role.side == Side::B {
                    return Err(Diagnostic::new(
                        expr.span,
                        "WGMMA reads its second operand from shared memory",
                    )
                    .help("copy the tile there first, and pass it without `.frag`"));
                }
                let known = fragment.role.get_or_insert(role);
                if known.is_transposed != role.is_transposed {
                    return Err(Diagnostic::new(
                        expr.span,
                        "this operand is used both as `row` and as `col`",
                    )
                    .help("load it once for each"));
                }
                // The registers of an A serve as a B too.
                if role.side == Side::A {
                    known.side = Side::A;
                }
                (fragment.element, fragment.shape)
            }
        };
        Ok((operand, element, shape))
    }

    /// Loads the positions of a sparse A of `element`, whose dense shape is `[rows, depth]`.
    pub(super) fn positions(
        &mut self,
        expr: &ast::Expr,
        element: Type,
        [rows, depth]: [u32; 2],
        span: Span,
    ) -> Result<Id<Fragment>> {
        let view = self.view(expr)?;
        let view = self.guard_picks(view);
        let (mut view, shape) = self.matrix(view)?;
        let (own, space) = (self.tables.buffers[view.buffer].element, self.tables.buffers[view.buffer].space);
        let wanted = [rows, depth / (8 * own.bytes())];
        // The reference's kernels name only the first of the two words that one 8-bit instruction takes.
        let names_first_word =
            own == Type::U32 && element.bytes() == 1 && (shape, wanted[1]) == ([rows, 1], 2);
        if !matches!(own, Type::U8 | Type::U32)
            || space == Space::Local
            || (shape != wanted && !names_first_word)
        {
            let message = format!(
                "the positions for this multiply are `u8 [{rows}, {}]` or `u32 [{rows}, {}]`, shared or global, but {} of `{own}`",
                depth / 8,
                depth / 32,
                self.with_shape(&view)
            );
            return Err(Diagnostic::new(expr.span, message));
        }
        view.axes[1].extent = wanted[1].into();
        let id = self.new_fragment("positions", own, wanted, span)?;
        self.tables.fragments[id].role =
            Some(OperandRole { side: Side::SparseMetadata(element), is_transposed: false });
        self.emit(StmtKind::MmaLoad(id, view), span);
        Ok(id)
    }
}
