//! Events, barriers and fences.

use super::{Entity, Lowerer};
use crate::base::diagnostic::Result;
use crate::base::sym::Sym;
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{Barrier, BinaryOp, ExecInfo, Id, Level, MBarrier, MBarrierRef, Space, Sync};

impl Lowerer<'_> {
    /// A pointer to the event's barrier.
    pub(super) fn mbarrier(&mut self, mbarrier: &MBarrierRef) -> CExpr {
        let declared = &self.tables.mbarriers[mbarrier.id];
        let slot = declared.owner.map(|owner| self.instance(owner)).unwrap_or_default() * declared.slots
            + &mbarrier.slot;
        let first = self.name(Entity::Event(mbarrier.id));
        if slot.is(0) { first } else { first.binary(BinaryOp::Add, self.index(&slot)) }
    }

    pub(super) fn trigger(&mut self, mbarrier: &MBarrierRef) {
        let (barrier, weight) = (self.mbarrier(mbarrier), self.tables.mbarriers[mbarrier.id].weight);
        match self.cluster.filter(|(_, size)| mbarrier.is_cluster_wide && *size > 1) {
            Some((_, size)) => self.call(format_args!("arrive_everywhere<{size}>"), [barrier]),
            None if weight > 1 => self.call("arrive", [barrier, CExpr::literal(weight)]),
            None => self.call("arrive", [barrier]),
        }
    }

    pub(super) fn wait(&mut self, mbarrier: &MBarrierRef) {
        let parity = match &mbarrier.phase {
            // A fresh barrier acts as if the phase before its first were complete.
            Some(phase) => self
                .index(&(phase + i32::from(self.tables.mbarriers[mbarrier.id].is_ready)))
                .binary(BinaryOp::BitAnd, CExpr::literal(1)),
            None => CExpr::prelude(
                "next_phase",
                [self.name(Entity::Phases(mbarrier.id)), self.index(&mbarrier.slot)],
            ),
        };
        let barrier = self.mbarrier(mbarrier);
        self.wait_for_phase(barrier, parity);
    }

    /// Every thread forgets the phases that it has counted, and the first sets the slots up again.
    pub(super) fn renew_event(
        &mut self,
        id: Id<MBarrier>,
        is_cluster_wide: bool,
        exec: &ExecInfo,
    ) -> Result<()> {
        let mbarrier = &self.tables.mbarriers[id];
        let (arrivals, phases) = (mbarrier.arrivals.clone(), if mbarrier.is_ready { "~0u" } else { "0" });
        self.lines.push(CStmt::Assign(self.name(Entity::Phases(id)), CExpr::literal(phases)));
        let is_first = self.among(exec.active.leaders(Level::Block), exec.active);
        self.when(is_first, |this| {
            for (slot, count) in (0_u32..).zip(arrivals) {
                let mbarrier = this.mbarrier(&MBarrierRef::new(id, slot.into()));
                this.call("renew_event", [mbarrier, CExpr::literal(count)]);
            }
            if is_cluster_wide {
                this.call("publish_events", []);
            }
            Ok(())
        })
    }

    pub(super) fn sync(&mut self, sync: Sync) {
        self.require(Section::Events);
        self.require(Section::Tma);
        let function = match sync {
            Sync::ProxyFence(Space::Shared) => "fence_shared",
            Sync::ProxyFence(_) => "fence_global",
            Sync::StoreWait(Space::Shared) => "tma_store_wait_read",
            Sync::StoreWait(_) => "tma_store_wait",
            Sync::Barrier(_) => unreachable!("each barrier has been given its hardware"),
        };
        self.call(function, []);
    }

    pub(super) fn barrier(&mut self, barrier: Barrier) {
        let call = match barrier {
            Barrier::Block => CExpr::Call("__syncthreads".to_string(), Vec::new()),
            Barrier::Warp(u32::MAX) => CExpr::Call("__syncwarp".to_string(), Vec::new()),
            Barrier::Warp(mask) => {
                CExpr::Call("__syncwarp".to_string(), vec![CExpr::literal(format_args!("{mask:#x}u"))])
            }
            Barrier::Named { level, base, threads } => {
                let id: Sym = self.instance(level) + base;
                CExpr::prelude("sync_named", [self.index(&id), CExpr::literal(threads)])
            }
        };
        self.lines.push(CStmt::Do(call));
    }
}
