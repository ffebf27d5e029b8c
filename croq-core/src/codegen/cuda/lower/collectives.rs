//! Collectives within a warp. The pass `collectives` has split the wider ones.

use super::{Entity, Lowerer};
use crate::base::sym::Sym;
use crate::codegen::cuda::tree::{CExpr, Section};
use crate::ir::{Collective, Expr, Id, Level, Scalar, Threads};

impl Lowerer<'_> {
    pub(super) fn collective(
        &mut self,
        result: Id<Scalar>,
        op: Collective,
        operands: &[Expr],
        active: Threads,
    ) {
        self.require(Section::Shuffles);
        let Scalar { name, ty, .. } = self.tables.scalars[result].clone();
        let ty = self.type_name(ty);
        let function = match op {
            Collective::Reduce(combiner) => format!("reduce_lanes<croq::{combiner:?}, {ty}>"),
            Collective::Scan => format!("scan_lanes<{ty}>"),
            Collective::Shuffle => format!("shuffle<{ty}>"),
            Collective::ShuffleXor => format!("shuffle_xor<{ty}>"),
            Collective::Ballot => "ballot".to_string(),
        };
        let mut args: Vec<CExpr> = operands.iter().map(|operand| self.expr(operand)).collect();
        // Only the last warp of a level can lack lanes.
        if !active.is_whole(Level::Warp) {
            let lanes = self.tables.ranges.min(&32.into(), &(Sym::from(active.end()) - &self.warp * 32));
            args.push(self.index(&lanes));
        }
        self.define(Entity::Scalar(result), &name, format!("const {ty}"), CExpr::prelude(function, args));
    }
}
