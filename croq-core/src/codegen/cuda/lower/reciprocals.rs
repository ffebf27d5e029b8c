//! Divisions by values that the host knows. A GPU has no instruction that divides, so the host passes the reciprocal of each.

use super::Lowerer;
use crate::base::sym::{Atom, Op, Sym};
use crate::codegen::cuda::tree::{CExpr, KernelParam};
use crate::codegen::plan::Arg;

/// Each takes 8 bytes of the kernel's arguments. Any further divisors are divided by in the usual way.
const MAX_RECIPROCALS: usize = 32;

impl Lowerer<'_> {
    /// Adds a parameter for each divisor in `sym` that can have a reciprocal and has none yet.
    pub(super) fn declare_reciprocals(&mut self, sym: &Sym) {
        for atom in sym.atoms() {
            let Atom::Op(op, operands) = atom else { continue };
            for operand in operands.iter() {
                self.declare_reciprocals(operand);
            }
            if let Some(divisor) = self.host_divisor(*op, operands)
                && self.reciprocals.len() < MAX_RECIPROCALS
                && !self.reciprocals.contains_key(&divisor)
            {
                let name = self.names.fresh("reciprocal");
                let formula = self.inputs.numbering.formula(&divisor, &self.tables.ranges);
                let param = KernelParam { ty: "croq::Reciprocal".to_string(), name: name.clone() };
                self.params.push((Arg::Reciprocal(formula), param));
                self.reciprocals.insert(divisor, name);
            }
        }
    }

    /// The parameter that stands for the divisor of this operation, if there is one.
    pub(super) fn reciprocal(&self, op: Op, operands: &[Sym; 2]) -> Option<CExpr> {
        self.reciprocals.get(&self.host_divisor(op, operands)?).cloned().map(CExpr::Name)
    }

    /// The divisor, if the host knows it, the compiler does not, and neither operand is negative.
    fn host_divisor(&self, op: Op, [dividend, divisor]: &[Sym; 2]) -> Option<Sym> {
        if !matches!(op, Op::Div | Op::Mod) {
            return None;
        }
        let ranges = &self.tables.ranges;
        let divisor = ranges.expand(divisor);
        let is_suited = divisor.constant().is_none()
            && ranges.is_host(&divisor)
            && ranges.proves_nonnegative(&divisor)
            && ranges.proves_nonnegative(dividend);
        is_suited.then_some(divisor)
    }
}
