//! Events, barriers and fences.

use super::{Entity, Lowerer};
use crate::code::{Code, Line, Section};
use crate::diagnostic::Result;
use crate::ir::{Barrier, BinaryOp, Crew, Event, EventRef, Id, Level, Space, Sync};
use crate::sym::Sym;

impl Lowerer<'_> {
    /// A pointer to the event's barrier.
    pub(super) fn event(&mut self, event: &EventRef) -> Code {
        let declared = &self.tables.events[event.event];
        let slot = declared.owner.map(|owner| self.instance(owner)).unwrap_or_default() * declared.slots
            + &event.slot;
        let first = self.name(Entity::Event(event.event));
        if slot.is(0) { first } else { first.binary(BinaryOp::Add, self.index(&slot)) }
    }

    pub(super) fn trigger(&mut self, event: &EventRef) {
        let (barrier, weight) = (self.event(event), self.tables.events[event.event].weight);
        match self.cluster.filter(|(_, size)| event.is_cluster_wide && *size > 1) {
            Some((_, size)) => self.call(format_args!("arrive_everywhere<{size}>"), [barrier]),
            None if weight > 1 => self.call("arrive", [barrier, Code::literal(weight)]),
            None => self.call("arrive", [barrier]),
        }
    }

    pub(super) fn wait(&mut self, event: &EventRef) {
        let parity = match &event.lap {
            // A fresh barrier acts as if the phase before its first were complete.
            Some(lap) => self
                .index(&(lap + i32::from(self.tables.events[event.event].is_ready)))
                .binary(BinaryOp::BitAnd, Code::literal(1)),
            None => {
                Code::prelude("next_phase", [self.name(Entity::Phases(event.event)), self.index(&event.slot)])
            }
        };
        let barrier = self.event(event);
        self.wait_for_phase(barrier, parity);
    }

    /// Every thread forgets the phases that it has counted, and the first sets the slots up again.
    pub(super) fn renew_event(&mut self, id: Id<Event>, is_cluster_wide: bool, crew: &Crew) -> Result<()> {
        let event = &self.tables.events[id];
        let (arrivals, phases) = (event.arrivals.clone(), if event.is_ready { "~0u" } else { "0" });
        self.lines.push(Line::Assign(self.name(Entity::Phases(id)), Code::literal(phases)));
        let is_first = self.among(crew.active.leaders(Level::Block), crew.active);
        self.when(is_first, |this| {
            for (slot, count) in (0_u32..).zip(arrivals) {
                let event = this.event(&EventRef::new(id, slot.into()));
                this.call("renew_event", [event, Code::literal(count)]);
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
            Barrier::Block => Code::Call("__syncthreads".to_string(), Vec::new()),
            Barrier::Warp(u32::MAX) => Code::Call("__syncwarp".to_string(), Vec::new()),
            Barrier::Warp(mask) => {
                Code::Call("__syncwarp".to_string(), vec![Code::literal(format_args!("{mask:#x}u"))])
            }
            Barrier::Named { level, base, threads } => {
                let id: Sym = self.instance(level) + base;
                Code::prelude("sync_named", [self.index(&id), Code::literal(threads)])
            }
        };
        self.lines.push(Line::Do(call));
    }
}
