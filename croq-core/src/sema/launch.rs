//! The state that exists only while a launch is being checked, and how a launch begins and ends.

use super::Checker;
use super::errors::Result;
use super::events::EventUses;
use super::futures::Futures;
use super::joined_buffers::JoinedBuffers;
use super::mma::Tiles;
use super::pending_copies::PendingCopies;
use super::tiles::TileValues;
use crate::base::source::Span;
use crate::base::sym::{Sym, Var};
use crate::ir::TileHints;
use crate::ir::{Launch, Level, Limits, Requirement, Stmt};

#[derive(Default)]
pub(super) struct LaunchContext {
    pub nest: Nest,
    /// The statements of the block being checked.
    pub body: Vec<Stmt>,
    /// Declarations for the top of the launch.
    pub hoisted: Vec<Stmt>,
    /// What the host checks before it makes this launch.
    pub requirements: Vec<Requirement>,
    /// A `break`, `continue` or `yield` may have skipped the current statement.
    pub has_jumped: bool,
    /// The facts from this one on come from inside the launch.
    pub first_fact: usize,
    pub events: EventUses,
    pub futures: Futures,
    pub pending_copies: PendingCopies,
    /// Its `shared` and `local` buffers that are slots of one.
    pub joined_buffers: JoinedBuffers,
    pub tiles: Tiles,
    pub values: TileValues,
    pub hints: TileHints,
}

/// The parallel levels around the current statement.
#[derive(Clone, Copy)]
pub(super) struct Nest {
    /// The innermost level so far.
    pub level: Level,
    /// The `group` or `group-4` level around here, and the threads that it occupies.
    pub group: Option<(Level, u32)>,
    /// The threads that the innermost level occupies.
    pub width: u32,
    /// The most threads that any level of this launch occupies so far.
    pub threads: u32,
    /// The launch stands for a statement outside `parallel`.
    pub is_implicit: bool,
    /// A block's rank in its cluster, and the size of the cluster.
    pub cluster: Option<(Var, u32)>,
    pub is_cooperative: bool,
}

impl Default for Nest {
    /// The top of a `parallel` launch.
    fn default() -> Nest {
        Nest {
            level: Level::Block,
            group: None,
            width: 1,
            threads: 1,
            is_implicit: false,
            cluster: None,
            is_cooperative: false,
        }
    }
}

impl Checker<'_> {
    pub(super) fn is_on_host(&self) -> bool {
        self.launch.is_none()
    }

    pub(super) fn is_in_launch(&self) -> bool {
        self.launch.is_some()
    }

    /// The levels around the current statement, unless the host runs it.
    pub(super) fn nest(&self) -> Option<Nest> {
        self.launch.as_ref().map(|launch| launch.nest)
    }

    /// The current launch, for statements that the host refuses.
    pub(super) fn launch(&self) -> &LaunchContext {
        self.launch.as_ref().expect("the host refuses device code")
    }

    pub(super) fn launch_mut(&mut self) -> &mut LaunchContext {
        self.launch.as_mut().expect("the host refuses device code")
    }

    /// Runs `check`, which gives the grid, in a new launch that starts with `nest`. Adds the launch to the host's
    /// program, and returns it.
    pub(super) fn in_new_launch(
        &mut self,
        nest: Nest,
        span: Span,
        check: impl FnOnce(&mut Self) -> Result<Vec<(Var, Sym)>>,
    ) -> &mut Launch {
        self.launch =
            Some(LaunchContext { nest, first_fact: self.tables.ranges.mark(), ..LaunchContext::default() });
        let mut grid = Vec::new();
        let mut stmts = self.scoped(|checker| {
            checker.declare_host_placeholders(span);
            grid = check(checker)?;
            Ok(())
        });
        let LaunchContext { nest, mut hoisted, requirements, events, tiles, values, hints, .. } =
            self.launch.take().expect("launches do not nest");
        self.diagnostics.if_complete.append(&mut events.unmatched(&stmts, &self.tables));
        for error in tiles.values_that_are_cut(&self.tables) {
            self.report(Err(error));
        }
        let mut unshaped = self.unshaped_tiles(&values);
        self.diagnostics.if_complete.append(&mut unshaped);
        hoisted.append(&mut stmts);
        let launch = Launch {
            grid,
            cluster: nest.cluster,
            has_separate_blocks: false,
            is_cooperative: nest.is_cooperative,
            is_dependent: false,
            launches_dependents: false,
            threads: nest.threads,
            hints: TileHints { threads_of_levels: nest.threads, ..hints },
            thread_indices: Vec::new(),
            limits: Limits::default(),
            requirements,
            facts: Vec::new(),
            stream: self.host.stream,
            is_spread: false,
            layout: Default::default(),
            body: hoisted,
            span,
        };
        self.host.add_launch(launch, &self.tables)
    }
}
