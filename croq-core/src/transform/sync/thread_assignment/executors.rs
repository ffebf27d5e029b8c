//! Decides which of the threads that reach a statement execute it.
//!
//! A copy is shared by the threads of the widest level that agrees on its operands. A store between two levels is made by
//! one thread for each instance of the outer level.

use super::{Analysis, Position};
use crate::analysis::uniformity::Blocks;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::Sym;
use crate::ir::{Collective, ExprKind, Level, Space, Stmt, StmtKind, Sync, Threads, View};

/// Whether each instance of `level` has the same run of threads, so one formula ranks them all.
fn is_regular(active: Threads, level: Level) -> bool {
    let shape = |group: Threads| -> (u32, u32) { (group.first() % level.threads(), group.count()) };
    let first = active.groups(level).next().map(shape);
    level == Level::Thread
        || active.groups(level).all(|group| group.is_contiguous() && Some(shape(group)) == first)
}

/// Checks that a thread which reaches a collective has all the others of its instance of `level` with it.
fn check_all_threads_come(stmt: &Stmt, op: Collective, level: Level, position: Position) -> Result<()> {
    let is_in_or_out =
        |group: Threads| -> bool { group.is_within(position.active) || !group.meets(position.active) };
    if stmt.exec.uniform >= level && position.occupied.groups(level).all(is_in_or_out) {
        return Ok(());
    }
    let message =
        format!("`{}` needs all the threads of a `{}`, but only some may reach it", op.name(), level.name());
    let help = "move it out of the condition or loop that differs between them, and before any `yield`; \
                a thread with nothing to add can pass a value that changes nothing, such as 0 for a sum";
    Err(Diagnostic::new(stmt.span, message).help(help))
}

impl Analysis<'_> {
    /// Sets the threads that execute `stmt`, and the level whose threads share one execution.
    pub(super) fn assign_executors(&mut self, stmt: &mut Stmt, position: Position) -> Result<()> {
        self.choose_executors(stmt, position)?;
        self.check_results(stmt)?;
        self.check_one_value(stmt, position)?;
        self.check_all_blocks_come(stmt, position)?;
        self.check_blocks_are_alike(stmt, position)
    }

    /// The widest level whose active threads run `stmt` together and with the same operands.
    fn agreement(&self, stmt: &Stmt, position: Position) -> Level {
        let views = stmt.reads().into_iter().chain(stmt.write());
        let divergence = views.fold(position.control.possible, |divergence, view| {
            // Each lane takes its sparse metadata from its own copy. `tile_check` requires that those are alike.
            if matches!(stmt.kind, StmtKind::MmaLoad(..))
                && self.tables.buffers[view.buffer].space == Space::Local
            {
                return divergence;
            }
            divergence.join(self.uniformity.of_view(view, self.tables))
        });
        let slot =
            stmt.mbarrier().map(|mbarrier| self.uniformity.of_sym(&mbarrier.slot, &self.tables.ranges));
        divergence.join(slot.unwrap_or_default()).level(position.active)
    }

    fn choose_executors(&mut self, stmt: &mut Stmt, position: Position) -> Result<()> {
        let active = position.active;
        if stmt.written_buffer().is_some_and(|buffer| self.tables.buffers[buffer].space == Space::Local) {
            return Ok(());
        }
        if matches!(stmt.kind, StmtKind::Store(..) | StmtKind::Atomic { .. })
            && stmt.written_buffer().is_some_and(|id| self.replicated.contains(&id))
        {
            let message = "threads with the same source have separate copies of this buffer, so they would not see this write";
            let help = "declare a `shared` buffer, and copy into a part of that";
            return Err(Diagnostic::new(stmt.span, message).help(help));
        }
        let reads_local =
            stmt.reads().iter().any(|view| self.tables.buffers[view.buffer].space == Space::Local);
        let is_by_one = match stmt.kind {
            StmtKind::Store(..) | StmtKind::Atomic { .. } | StmtKind::Print(..) => true,
            StmtKind::Copy { .. } => reads_local,
            _ => false,
        };
        let may_lose_leader = self.exited.possible.level(active) < position.instance;
        let (executing, scope) = match &stmt.kind {
            _ if is_by_one && may_lose_leader => {
                stmt.exec.election = Some(position.instance);
                (active, Level::Thread)
            }
            _ if is_by_one => (active.leaders(position.instance), Level::Thread),
            StmtKind::Copy { .. } | StmtKind::Fill(..) => {
                // Where each instance of a level has a buffer of its own, each fills that.
                let owner = stmt.written_buffer().and_then(|id| self.tables.buffers[id].owner);
                let agreed = self.agreement(stmt, position).min(owner.unwrap_or(Level::Block));
                let regular =
                    Level::ALL.into_iter().rfind(|&level| level <= agreed && is_regular(active, level));
                (active, regular.unwrap_or(Level::Thread))
            }
            StmtKind::TmaLoad { .. } | StmtKind::TmaStore { .. } => {
                let scope = self.agreement(stmt, position);
                (active.leaders(scope), scope)
            }
            StmtKind::CopyGroupWait(..) => (active, Level::Block),
            StmtKind::Trigger(mbarrier) | StmtKind::Wait(mbarrier, _) => {
                (active, self.uniformity.of_sym(&mbarrier.slot, &self.tables.ranges).level(active))
            }
            StmtKind::MmaLoad(..) | StmtKind::MmaTake(..) | StmtKind::MmaSync { .. } => {
                self.collective(stmt, Level::Warp, active, position)?
            }
            StmtKind::NamedBarrier { id, threads, .. } => {
                if *threads > self.threads {
                    let message =
                        format!("this barrier waits for {threads} threads, and a block has {}", self.threads);
                    return Err(
                        Diagnostic::new(stmt.span, message).help("count only the threads that come to it")
                    );
                }
                let control =
                    position.control.join(self.uniformity.variation_of_sym(id, &self.tables.ranges));
                self.collective(stmt, Level::Warp, active, Position { control, ..position })?
            }
            // The pass `tile_check` makes sure that they all come here.
            StmtKind::StoreTile(access) => (active, self.tables.accumulators[access.registers].holders().0),
            StmtKind::Reduce { .. } => self.collective(stmt, Level::Warp, active, position)?,
            StmtKind::Wgmma { .. } | StmtKind::MmaInSteps { .. } => {
                self.collective(stmt, Level::Warpgroup, active, position)?
            }
            StmtKind::MmaStore(accumulator, ..) => {
                let holder = self.tables.accumulators[*accumulator]
                    .tile
                    .expect("the checker gave it a shape")
                    .holder();
                let first = active.groups(holder).next().filter(|_| position.instance > holder);
                if first.is_some() && may_lose_leader {
                    let message = format!("the `{}` that would store this may have yielded", holder.name());
                    return Err(Diagnostic::new(stmt.span, message).help("move the store into its level"));
                }
                self.collective(stmt, holder, first.unwrap_or(active), position)?
            }
            StmtKind::Collective { op, level, .. } => {
                return check_all_threads_come(stmt, *op, *level, position);
            }
            StmtKind::Sync(Sync::Barrier(level)) if stmt.exec.uniform < *level => {
                return Err(Diagnostic::new(stmt.span, "some threads may not reach this barrier")
                    .help("move it out of the condition or loop that differs between threads"));
            }
            _ => return Ok(()),
        };
        stmt.exec.executing = executing;
        stmt.exec.scope = scope;
        // A buffer or an mbarrier that a copy declares exists once for each execution of the copy.
        if let StmtKind::Copy { source, destination, .. } | StmtKind::TmaLoad { source, destination, .. } =
            &stmt.kind
        {
            if self.tables.buffers[destination.buffer].owner.is_some()
                && !self.uniformity.of_view(source, self.tables).separates(active, scope)
            {
                self.replicated.insert(destination.buffer);
            }
            let buffer = &mut self.tables.buffers[destination.buffer];
            let fills_it = destination.shape() == buffer.shape;
            let mbarrier = stmt.mbarrier().map(|mbarrier| &mut self.tables.mbarriers[mbarrier.id].owner);
            for owner in [fills_it.then_some(&mut buffer.owner), mbarrier].into_iter().flatten().flatten() {
                self.uniformity.has_grown |= scope < *owner;
                *owner = scope.min(*owner);
            }
        }
        Ok(())
    }

    /// Checks that only the threads that have the result of an atomic use it. Between levels, one thread does it for the others.
    fn check_results(&mut self, stmt: &Stmt) -> Result<()> {
        // An elected thread stands for the leader, and the next election picks it again.
        let executing =
            stmt.exec.election.map_or(stmt.exec.executing, |level| stmt.exec.active.leaders(level));
        let mut is_missing = false;
        for expr in stmt.exprs() {
            expr.walk(&mut |part| {
                if let ExprKind::Scalar(id) = &part.kind {
                    is_missing |= self.results.get(id).is_some_and(|have| !executing.is_within(*have));
                }
            });
        }
        if is_missing {
            return Err(Diagnostic::new(
                stmt.span,
                "one thread does this atomic for its whole level, so the others do not have its result",
            )
            .help("assign it to an element of a `shared` buffer, and read that"));
        }
        if let StmtKind::Atomic { old, .. } = stmt.kind {
            self.results.insert(old, executing);
        }
        Ok(())
    }

    /// Checks a statement that all the threads of a warp or a warpgroup execute as one.
    fn collective(
        &self,
        stmt: &Stmt,
        holder: Level,
        executing: Threads,
        position: Position,
    ) -> Result<(Threads, Level)> {
        if executing.is_whole(holder) && self.agreement(stmt, position) >= holder {
            return Ok((executing, holder));
        }
        Err(Diagnostic::new(
            stmt.span,
            format!(
                "all {} threads of a `{}` must run this together, on the same tiles",
                holder.threads(),
                holder.name()
            ),
        )
        .help("neither its operands nor the conditions around it may depend on a `thread` index"))
    }

    /// Checks that the threads agree on a write that is made once for all of them, between levels.
    fn check_one_value(&self, stmt: &Stmt, position: Position) -> Result<()> {
        let is_output = match stmt.written_buffer() {
            Some(buffer) => self.tables.buffers[buffer].space != Space::Local,
            None => matches!(stmt.kind, StmtKind::Print(..)),
        };
        if !is_output
            || position.instance == Level::Thread
            || matches!(stmt.kind, StmtKind::MmaStore(..) | StmtKind::StoreTile(_))
        {
            return Ok(());
        }
        let place = stmt.write().map(|view| self.uniformity.variation_of_place(view, self.tables));
        let operands = self.variation_of_value(stmt).join(place.unwrap_or_default());
        let culprit =
            match [operands, position.control].map(|variation| variation.proved.level(position.active)) {
                [level, _] if level < position.instance => "it uses a value",
                [_, level] if level < position.instance => "it stands under a condition",
                _ => return Ok(()),
            };
        let message = format!(
            "this runs once for each `{}`, but {culprit} that differs between the threads of one",
            position.instance.name()
        );
        let help = "each thread has its own scalars and `local` buffers; combine their values with `reduce_sum<block>(v)` \
            or `__atomic_add`, or move this into the `thread` level and pick one with `if (t == 0)`";
        Err(Diagnostic::new(stmt.span, message).help(help))
    }

    /// Checks that all blocks come to a statement at which they wait for each other.
    fn check_all_blocks_come(&self, stmt: &Stmt, position: Position) -> Result<()> {
        let what = match &stmt.kind {
            StmtKind::ClusterBarrier | StmtKind::GridBarrier(_) => "barrier",
            StmtKind::RenewMBarrier { is_cluster_wide: true, .. } => {
                "event, which each iteration sets up anew"
            }
            StmtKind::TmaLoad { multicast: Some(_), destination, mbarrier, .. } => {
                if self.uniformity.variation_of_place(destination, self.tables).blocks == Blocks::None {
                    return Err(Diagnostic::new(
                        destination.span,
                        "a multicast lands in the same place in every block, but this differs between them",
                    )
                    .help("name the whole tile; the compiler splits the load between the blocks"));
                }
                if self.tables.mbarriers[mbarrier.id].owner.is_none() {
                    return Ok(());
                }
                "multicast"
            }
            _ => return Ok(()),
        };
        if position.control.blocks < Blocks::None {
            return Ok(());
        }
        let message = format!("some blocks may not reach this {what}, and the others would wait for ever");
        Err(Diagnostic::new(stmt.span, message)
            .help("move it out of the condition or loop that differs between blocks"))
    }

    /// Checks that the separate blocks of a cluster would all send the same load or signal, so that each can make its own.
    fn check_blocks_are_alike(&self, stmt: &Stmt, position: Position) -> Result<()> {
        let (Some(target), Some(mbarrier), Some((rank, _))) = (
            self.target_without_clusters,
            stmt.mbarrier().filter(|mbarrier| mbarrier.is_cluster_wide),
            self.cluster,
        ) else {
            return Ok(());
        };
        let ranges = &self.tables.ranges;
        // A source names the rank only to find the first block of its set, which each block can do for itself.
        let sources =
            stmt.reads().into_iter().flat_map(View::syms).map(|sym| ranges.expand(sym).with(rank, &0.into()));
        let mut places =
            sources.chain(stmt.write().into_iter().flat_map(View::syms).chain([&mbarrier.slot]).cloned());
        let differs =
            |sym: Sym| -> bool { self.uniformity.variation_of_sym(&sym, ranges).blocks == Blocks::None };
        if position.control.blocks < Blocks::None && !places.any(differs) {
            return Ok(());
        }
        let construct = match stmt.kind {
            StmtKind::Trigger(_) => "a `trigger.cluster` that may differ between the blocks",
            _ => "a `.multicast` that may differ between the blocks",
        };
        Err(target.lacks_clusters(construct, stmt.span))
    }
}
