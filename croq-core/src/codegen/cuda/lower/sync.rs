//! Mbarriers, barriers and fences.

use super::{Entity, Lowerer};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{Barrier, BinaryOp, ExecInfo, Id, Level, MBarrier, MBarrierRef, Space, Sync};

/// A thread's count of phases before its first wait, with one bit for each slot.
pub(super) fn initial_phases(mbarrier: &MBarrier) -> CExpr {
    CExpr::literal(if mbarrier.is_ready { "~0u" } else { "0" })
}

impl Lowerer<'_> {
    pub(super) fn mbarrier_pointer(&mut self, mbarrier: &MBarrierRef) -> CExpr {
        let declared = &self.tables.mbarriers[mbarrier.id];
        let owner = declared.owner.map(|level| self.instance(level)).unwrap_or_default();
        let slot = owner * declared.slots + &mbarrier.slot;
        let first = self.name(Entity::MBarrier(mbarrier.id));
        if slot.is(0) { first } else { first.binary(BinaryOp::Add, self.index(&slot)) }
    }

    pub(super) fn trigger(&mut self, mbarrier: &MBarrierRef) {
        let pointer = self.mbarrier_pointer(mbarrier);
        let weight = self.tables.mbarriers[mbarrier.id].weight;
        match self.launch.cluster {
            Some((_, size)) if mbarrier.is_cluster_wide && self.launch.has_separate_blocks => {
                self.repeat("block", size, |this, _| this.call("arrive", [pointer]))
            }
            Some((_, size)) if mbarrier.is_cluster_wide && size > 1 => {
                self.call(format_args!("arrive_everywhere<{size}>"), [pointer])
            }
            _ if weight > 1 => self.call("arrive", [pointer, CExpr::literal(weight)]),
            _ => self.call("arrive", [pointer]),
        }
    }

    /// After a fault, the blocks may leave their loops at different times. And the phases to wait for take a register.
    fn can_drain(&self) -> bool {
        !self.cancellation.is_needed() && !self.has_scarce_registers
    }

    /// Has each thread that comes to a trigger note the phase, if the mbarrier is to be drained.
    pub(super) fn count_arrival(&mut self, mbarrier: &MBarrierRef) {
        if self.tables.mbarriers[mbarrier.id].drained_by.is_some() && self.can_drain() {
            let args = [self.name(Entity::Arrivals(mbarrier.id)), self.index(&mbarrier.slot)];
            self.call("next_phase", args);
        }
    }

    pub(super) fn cluster_exit(&mut self, is_ordered: bool) {
        let ids = self.layout.mbarriers.keys();
        let drained: Vec<(Id<MBarrier>, u32)> =
            ids.filter_map(|&id| Some((id, self.tables.mbarriers[id].drained_by?))).collect();
        if is_ordered || (!drained.is_empty() && !self.can_drain()) {
            return self.call("sync_cluster", []);
        }
        self.call("meet_cluster", []);
        for (id, warp) in drained {
            let is_chosen = self.index(&self.warp.clone()).binary(BinaryOp::Equal, CExpr::literal(warp));
            let slots = self.tables.mbarriers[id].slots;
            let args = [self.name(Entity::MBarrier(id)), self.name(Entity::Arrivals(id))];
            self.when(Some(is_chosen), |this| this.call(format_args!("drain<{slots}>"), args));
        }
    }

    pub(super) fn wait(&mut self, mbarrier: &MBarrierRef) {
        let parity = match &mbarrier.phase {
            // A fresh mbarrier acts as if the phase before its first were complete.
            Some(phase) => {
                let phase = phase + i32::from(self.tables.mbarriers[mbarrier.id].is_ready);
                self.index(&phase).binary(BinaryOp::BitAnd, CExpr::literal(1))
            }
            None => {
                let phases = self.name(Entity::Phases(mbarrier.id));
                CExpr::prelude("next_phase", [phases, self.index(&mbarrier.slot)])
            }
        };
        let pointer = self.mbarrier_pointer(mbarrier);
        self.wait_for_phase(pointer, parity);
    }

    /// Every thread forgets the phases that it has counted, and the first initialises the slots again.
    pub(super) fn renew_mbarrier(&mut self, id: Id<MBarrier>, is_cluster_wide: bool, exec: &ExecInfo) {
        let mbarrier = &self.tables.mbarriers[id];
        let arrivals = mbarrier.arrivals.clone();
        self.lines.push(CStmt::Assign(self.name(Entity::Phases(id)), initial_phases(mbarrier)));
        let is_first = self.among(exec.active.leaders(Level::Block), exec.active);
        self.when(is_first, |this| {
            for (slot, count) in (0_u32..).zip(arrivals) {
                let pointer = this.mbarrier_pointer(&MBarrierRef::new(id, slot.into()));
                this.call("renew_mbarrier", [pointer, CExpr::literal(count)]);
            }
            if is_cluster_wide {
                this.call("publish_mbarriers", []);
            }
        });
    }

    pub(super) fn sync(&mut self, sync: Sync) {
        self.require(Section::MBarriers);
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
        match barrier {
            Barrier::Block => self.call_intrinsic("__syncthreads", []),
            Barrier::Warp(u32::MAX) => self.call_intrinsic("__syncwarp", []),
            Barrier::Warp(mask) => self.call_intrinsic("__syncwarp", [CExpr::Literal(format!("{mask:#x}u"))]),
            Barrier::Named { level, base, threads } => {
                let id = self.index(&(self.instance(level) + base));
                self.call("sync_named", [id, CExpr::literal(threads)]);
            }
        }
    }
}
