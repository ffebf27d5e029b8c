//! Arithmetic on tiles that keep two 16-bit floats in each register, which takes one instruction for both.

use super::Lowerer;
use crate::base::sym::{Sym, Var};
use crate::base::types::Type;
use crate::codegen::cuda::tree::CExpr;
use crate::ir::{Accumulator, BinaryOp, Expr, ExprKind, Id, Stmt, StmtKind};

/// Whether it is a number that no statement on registers can change.
fn is_invariant(value: &Expr) -> bool {
    match &value.kind {
        ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Scalar(_) => true,
        ExprKind::Index(index) => index.constant().is_some(),
        ExprKind::Unary(_, operand) | ExprKind::Convert(operand) => is_invariant(operand),
        _ => false,
    }
}

impl Lowerer<'_> {
    /// Whether each register of the tile holds two floats of the type `ty`.
    pub(super) fn holds_pairs(&self, id: Id<Accumulator>, ty: Type) -> bool {
        let accumulator = &self.tables.accumulators[id];
        matches!(ty, Type::F16 | Type::Bf16)
            && accumulator.element == Some(ty)
            && accumulator.registers.is_none()
    }

    /// Lowers a loop that sets each element of such a tile to a sum, a difference or a product. It gives `None`, and lowers
    /// nothing, for any other loop.
    pub(super) fn loop_on_pairs(&mut self, var: Var, bound: Option<&Sym>, body: &[Stmt]) -> Option<()> {
        let [stmt @ Stmt { kind: StmtKind::SetRegister(id, element, value), .. }] = body else { return None };
        let ExprKind::Binary(op, operands) = &value.kind else { return None };
        let sign = match op {
            BinaryOp::Add => '+',
            BinaryOp::Subtract => '-',
            BinaryOp::Multiply => '*',
            _ => return None,
        };
        let is_paired = |id: Id<Accumulator>, index: &Sym| -> bool {
            let elements = self.tables.accumulators[id].tile.map(|tile| Sym::from(tile.per_thread()));
            self.holds_pairs(id, value.ty)
                && *index == var.into()
                && elements.is_some()
                && elements.as_ref() == bound
        };
        let fits = |operand: &Expr| -> bool {
            match &operand.kind {
                ExprKind::Register(source, index) => is_paired(*source, index),
                _ => operand.ty == value.ty && is_invariant(operand),
            }
        };
        if !is_paired(*id, element) || !operands.iter().all(fits) || stmt.exec.executing != stmt.exec.active {
            return None;
        }
        let [left, right] = operands.each_ref().map(|operand: &Expr| match &operand.kind {
            ExprKind::Register(source, _) => self.tile(*source),
            _ => CExpr::Call(self.type_name(value.ty).to_string(), vec![self.expr(operand)]),
        });
        let tile = self.tile(*id);
        self.call(format_args!("combine_pairs<'{sign}'>"), [tile, left, right]);
        Some(())
    }
}
