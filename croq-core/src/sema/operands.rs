//! The operands of a multiply: their types, their shapes and where they lie.

use super::Checker;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::dialect;
use crate::base::source::Span;
use crate::base::types::Type;
use crate::ir::{
    Accumulator, Fragment, Id, Level, MmaOperand, MmaSource, OperandRole, Side, Space, SparseMetadata,
    StmtKind, View,
};
use crate::syntax::ast;
use crate::target::mma::{MMA_ROW_BYTES, check_registers, is_half_sparse};

impl Checker<'_> {
    /// Returns the view, with its unit axes squeezed out if it has too many, and its extents.
    pub(super) fn matrix(&mut self, view: View) -> Result<(View, [u32; 2])> {
        let view = if view.axes.len() > 2 { view.squeeze() } else { view };
        let [rows, columns] = &view.shape()[..] else {
            let message = format!("an MMA operand has two axes, but {}", self.with_shape(&view));
            return Err(Error::new(view.span, message)
                .about(view.span)
                .help("reshape it with `span_as`, or take a tile"));
        };
        let what = "the extent of an MMA operand";
        let shape = [self.fixed(rows, what, view.span)?, self.fixed(columns, what, view.span)?];
        Ok((view, shape))
    }

    /// Checks that `view` is a matrix that a whole warp can read, and returns it with its extents.
    pub(super) fn matrix_in_memory(&mut self, view: View) -> Result<(View, [u32; 2])> {
        let (view, shape) = self.matrix(view)?;
        let view = self.guard_picks(view);
        if self.tables.buffers[view.buffer].space == Space::Local {
            let message = "a warp cannot load an operand from the `local` buffer of one thread";
            return Err(Error::new(view.span, message).help("copy the tile to shared memory first"));
        }
        Ok((view, shape))
    }

    /// `name = mma.load view`. In a `group-4`, the name stands for a shared tile itself, unless registers are asked for.
    pub(super) fn load_operand(
        &mut self,
        name: &str,
        view: View,
        is_to_registers: bool,
        span: Span,
    ) -> Result<Value> {
        let holder = self.holder(span)?;
        let (view, shape) = self.matrix_in_memory(view)?;
        let buffer = &self.tables.buffers[view.buffer];
        if buffer.space == Space::Shared && holder == Level::Warpgroup && !is_to_registers {
            return Ok(Value::View(view));
        }
        let warps = holder.threads() / 32;
        check_registers(shape, warps, span)?;
        let fragment =
            Fragment { name: name.to_string(), element: buffer.element, shape, warps, role: None, span };
        let id = self.tables.fragments.alloc(fragment);
        self.emit(StmtKind::MmaLoad(id, view), span);
        Ok(Value::Fragment(id))
    }

    /// Checks one operand of a multiply, and returns it with the type of its elements.
    pub(super) fn operand(&mut self, expr: &ast::Expr, role: OperandRole) -> Result<(MmaOperand, Type)> {
        let span = expr.span;
        let (source, (element, shape)) = match self.value(expr)? {
            Value::Fragment(id) => (MmaSource::Fragment(id), self.fragment_operand(id, role, span)?),
            tile @ Value::Tile(_) => self.explicit_operand(tile, role, span)?,
            Value::Accumulator(id) => (MmaSource::Tile(id), self.tile_operand(id, role, span)?),
            other => {
                let view = self.view_of(other, span)?;
                let (view, shape) = self.matrix_in_memory(view)?;
                let element = self.tables.buffers[view.buffer].element;
                (MmaSource::Memory(view), (element, shape))
            }
        };
        Ok((MmaOperand { source, shape, is_transposed: role.is_transposed, span }, element))
    }

    /// Checks that a `frag` can have this role, and returns its type and its shape.
    fn tile_operand(
        &mut self,
        id: Id<Accumulator>,
        role: OperandRole,
        span: Span,
    ) -> Result<(Type, [u32; 2])> {
        let tile = self.tile_shape(id, span)?;
        let element = self.tables.accumulators[id].element.unwrap_or(Type::F32);
        let is_whole = tile.columns > 0 && (tile.columns * element.bytes()).is_multiple_of(MMA_ROW_BYTES);
        if !is_whole || role.side != Side::A || role.is_transposed || self.holding_warps(span)? != tile.warps
        {
            let message = "a `frag` can be the first operand, as `row`, if it is of this level and has rows \
                           of a multiple of 32 bytes";
            return Err(Error::new(span, message).help("otherwise store it to shared memory, and pass that"));
        }
        Ok((element, [tile.rows, tile.columns]))
    }

    /// Gives a loaded operand this role, and returns its type and its shape.
    fn fragment_operand(
        &mut self,
        id: Id<Fragment>,
        role: OperandRole,
        span: Span,
    ) -> Result<(Type, [u32; 2])> {
        let warps = self.holding_warps(span)?;
        let fragment = &mut self.tables.fragments[id];
        let known = fragment.role.get_or_insert(role);
        if fragment.warps != warps {
            return Err(Error::new(span, "this operand is loaded into the registers of another level")
                .help("load it in the level that multiplies it"));
        }
        if known.is_transposed != role.is_transposed {
            return Err(Error::new(span, "this operand is used both as `row` and as `col`")
                .help("load it once for each"));
        }
        // The registers of an A serve as a B too.
        if role.side == Side::A {
            known.side = Side::A;
        }
        Ok((fragment.element, fragment.shape))
    }

    /// Checks the metadata of a sparse A of `element`, whose dense shape is `[rows, k]`.
    pub(super) fn sparse_metadata(
        &mut self,
        expr: &ast::Expr,
        element: Type,
        [rows, k]: [u32; 2],
    ) -> Result<SparseMetadata> {
        let view = self.view(expr)?;
        let view = self.guard_picks(view);
        let (mut view, shape) = self.matrix(view)?;
        let word = self.tables.buffers[view.buffer].element;
        let wanted = [rows, k.div_ceil(8 * word.bytes())];
        let names_first_word = dialect::names_first_metadata_word(word, element, shape, wanted);
        // No instruction takes any other K, and `legalise` says so.
        let can_be_multiplied = k.is_multiple_of(32) || is_half_sparse(element, k);
        let fits = shape == wanted || names_first_word || !can_be_multiplied;
        if !matches!(word, Type::U8 | Type::U32) || !fits {
            let message = format!(
                "the positions for this multiply are `u8 [{rows}, {}]` or `u32 [{rows}, {}]`, but {} of `{word}`",
                k / 8,
                k.div_ceil(32),
                self.with_shape(&view)
            );
            return Err(Error::new(expr.span, message).about(expr.span));
        }
        view.axes[1].extent = wanted[1].into();
        Ok(SparseMetadata { view, shape: wanted })
    }
}
