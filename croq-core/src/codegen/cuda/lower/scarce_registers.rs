//! Keeps addresses out of the registers of a launch that multiplies with `mma.sync`.
//!
//! Left to itself, the C++ compiler works out every address of an unrolled multiply or copy before the outermost loop, and
//! spills them. So the part of an offset that unrolling makes constant is added last, where it becomes the instruction's own.
//! A copy's coordinates stay formulas of its step, so that this part can be told from the rest.
//!
//! ```text
//! tile + (row * 1024 + lane / 16 * 512)      =>      tile + lane / 16 * 512 + row * 1024
//! ```
//!
//! Registers are scarcer still where `mma.sync` stands for WGMMA, since the tiles were sized for instructions that need none
//! for operands or addresses, and on targets whose machine code takes more. There each copy, each store and each multiply of a
//! warpgroup also reads the thread's index anew, so that nothing which depends on it can move out of a loop.

use super::Lowerer;
use crate::base::sym::{Origin, Sym, Term};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{BinaryOp, Launch, StmtKind, flatten};
use crate::target::Target;

pub(super) fn adds_constants_last(launch: &Launch) -> bool {
    let stmts = flatten(&launch.body);
    stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::MmaSync { .. } | StmtKind::MmaInSteps { .. }))
}

pub(super) fn has_scarce_registers(launch: &Launch, target: &Target) -> bool {
    flatten(&launch.body).iter().any(|stmt| match stmt.kind {
        StmtKind::MmaInSteps { .. } => true,
        StmtKind::MmaSync { .. } => target.needs_more_registers(),
        _ => false,
    })
}

impl Lowerer<'_> {
    /// Runs `lower` so that the addresses which it writes are worked out where they are used, if registers are scarce.
    pub(super) fn with_addresses_in_place(&mut self, lower: impl FnOnce(&mut Self)) {
        if !self.has_scarce_registers {
            return lower(self);
        }
        self.require(Section::NarrowFloats);
        self.require(Section::Mma);
        let body = self.scoped(|this| {
            let ranges = &mut this.tables.ranges;
            let [thread, lane] = [("thread", this.launch.threads), ("lane", 32)].map(|(name, count)| {
                ranges.counter(name, Origin::Thread { stride: 1, count }, &count.into())
            });
            this.define_var(thread, CExpr::prelude("fresh_thread_index", []));
            let position = this.index(&thread.into()).binary(BinaryOp::Remainder, CExpr::literal(32));
            this.define_var(lane, position);

            let outer_thread = std::mem::replace(&mut this.thread, thread.into());
            let outer_lane = std::mem::replace(&mut this.lane, lane.into());
            lower(this);
            this.thread = outer_thread;
            this.lane = outer_lane;
        });
        self.lines.push(CStmt::Block(body));
    }

    /// The parts in which to add `offset` to a pointer. If constants come last, the second is what unrolling makes constant.
    pub(super) fn with_constants_last(&self, offset: Sym) -> [Sym; 2] {
        if !self.adds_constants_last {
            return [offset, Sym::default()];
        }
        let varies = |term: &Term| -> bool {
            term.factors.iter().any(|atom| atom.mentions(&mut |var| !self.unrolled.contains(&var)))
        };
        offset.partition(varies).into()
    }
}
