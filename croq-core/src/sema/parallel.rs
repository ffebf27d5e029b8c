//! `parallel`: which level each one is, and how its indices map to blocks and threads.

use super::Checker;
use super::inline_cpp::level_index_name;
use super::value::{Int, Value};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Launch, Level, Limits, MAX_THREADS, Space, Stmt, StmtKind, SyncScope, flatten};
use crate::syntax::ast;
use crate::syntax::ast::Parallel;

/// The position inside a launch.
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
    /// How many scopes are the host's.
    pub host_depth: usize,
    /// As in [`Launch`].
    pub cluster: Option<(Var, u32)>,
    pub is_cooperative: bool,
}

impl Nest {
    /// At the top of a launch.
    pub fn new(is_implicit: bool, host_depth: usize) -> Nest {
        Nest {
            level: Level::Block,
            group: None,
            width: 1,
            threads: 1,
            is_implicit,
            host_depth,
            cluster: None,
            is_cooperative: false,
        }
    }
}

/// The threads that share a copy or a fill outside `parallel`.
const HOST_STATEMENT_THREADS: u32 = 256;
/// If that is all of its launch, it has a block for this many elements, up to a number of blocks.
const SPREAD: [u32; 2] = [4096, 4096];

/// The start, step and count of an index that takes every value below `bound`.
fn counting(bound: &Int) -> [Sym; 3] {
    [0.into(), 1.into(), bound.sym.clone()]
}

impl Checker<'_> {
    pub(super) fn level_of(&self, parallel: &Parallel) -> Level {
        match (parallel.level, self.nest) {
            (Some((level, _)), _) => level,
            _ if !parallel.body.iter().any(ast::Stmt::has_parallel) => Level::Thread,
            (None, None) => Level::Block,
            (None, Some(_)) => Level::Warp,
        }
    }

    pub(super) fn parallel(&mut self, parallel: &Parallel, span: Span) -> Result<()> {
        let (level, bounds) = (self.level_of(parallel), self.level_bounds(parallel)?);
        match self.nest {
            Some(_) if parallel.has_launch_options() || parallel.sync_scope.is_some() => Err(Diagnostic::new(
                span,
                "only the outermost `parallel` is a launch, and can be `.async`, a cluster or cooperative, or have a stream or attributes",
            ).help("move that to the outermost one")),
            Some(nest) => self.inner_level(parallel, level, &bounds, nest, span),
            // No launch waits, so `.async` asks for what happens anyway.
            None => {
                let (limits, stream) = (self.limits(parallel)?, self.stream(parallel.stream.as_ref())?);
                self.launch(span, false, |checker, nest| {
                    checker.nest = Some(Nest { is_cooperative: parallel.sync_scope == Some(SyncScope::Grid), ..nest });
                    match (level, parallel.sync_scope) {
                        (_, Some(SyncScope::Cluster)) => checker.cluster(parallel, &bounds, nest, span),
                        (Level::Block, _) => checker.block_level(parallel, &bounds),
                        _ => checker.inner_level(parallel, level, &bounds, nest, span).map(|()| Vec::new()),
                    }
                });
                let launch = self.launches.last_mut().expect("it has just been added");
                (launch.limits, launch.stream) = (limits.for_block_of(launch.threads), stream);
                match limits.most_threads.filter(|&most| most < launch.threads) {
                    Some(most) => Err(Diagnostic::new(
                        span,
                        format!("`launch_bounds` allows {most} threads, but a block has {}", launch.threads),
                    ).help("raise it, or write `_` for the size of the block")),
                    None => Ok(()),
                }
            }
        }
    }

    pub(super) fn level_bounds(&mut self, parallel: &Parallel) -> Result<Vec<Int>> {
        let bounds = self.bounds(&parallel.indices)?;
        if bounds.len() > 3 {
            return Err(Diagnostic::new(
                parallel.indices.bounds.span,
                "a parallel level has at most three axes",
            )
            .help("merge two of them, or loop over one with `foreach`"));
        }
        Ok(bounds)
    }

    /// Checks the body of a `block` level, and returns the grid.
    pub(super) fn block_level(&mut self, parallel: &Parallel, bounds: &[Int]) -> Result<Vec<(Var, Sym)>> {
        let mut ranges: Vec<[Sym; 3]> = bounds.iter().map(counting).collect();
        if let Some((rank, size)) = self.nest.and_then(|nest| nest.cluster).filter(|(_, size)| *size > 1) {
            ranges[0] = [rank.into(), size.into(), self.tables.ranges.div(&bounds[0].sym, &size.into())];
        }
        let vars = self.run_level(parallel, bounds, &ranges, &|_| Origin::Block)?;
        Ok(vars.into_iter().zip(ranges).map(|(var, [.., count])| (var, count)).collect())
    }

    fn limits(&mut self, parallel: &Parallel) -> Result<Limits> {
        let mut limits = Limits::default();
        for (name, args) in &parallel.attributes {
            let fields = match name.text.as_str() {
                "launch_bounds" => vec![&mut limits.most_threads, &mut limits.blocks_per_multiprocessor],
                "maxnreg" => vec![&mut limits.registers],
                other => {
                    return Err(Diagnostic::new(name.span, format!("a launch has no attribute `{other}`"))
                        .offer(other, &["launch_bounds", "maxnreg"]));
                }
            };
            self.check_argument_count(args, args.len().clamp(1, fields.len()), name.span)?;
            for (field, arg) in fields
                .into_iter()
                .zip(args)
                .filter(|(_, arg)| !matches!(&arg.kind, ast::ExprKind::Name(name) if name == "_"))
            {
                *field = Some(
                    self.int(arg).and_then(|int| self.fixed(&int.sym, "an attribute's value", arg.span))?,
                );
            }
        }
        Ok(limits)
    }

    /// Runs `check` inside the launch in hand, or else in a launch of its own with one block.
    pub(super) fn on_device(
        &mut self,
        span: Span,
        check: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.nest.is_some() {
            return check(self);
        }
        let mut is_spread = false;
        self.launch(span, true, |checker, nest| {
            check(checker)?;
            let is_shared = flatten(&checker.body).iter().any(|stmt| {
                matches!(stmt.kind, StmtKind::Copy { .. } | StmtKind::AsyncCopy(_) | StmtKind::Fill(..))
            });
            checker.nest = Some(Nest { threads: if is_shared { HOST_STATEMENT_THREADS } else { 1 }, ..nest });
            let grid = checker.spread_grid();
            is_spread = grid.is_some();
            Ok(grid.into_iter().collect())
        });
        self.launches.last_mut().expect("it has just been added").is_spread = is_spread;
        Ok(())
    }

    /// The blocks to share the launch in hand, if all that it does is one copy or fill of global memory.
    fn spread_grid(&mut self) -> Option<(Var, Sym)> {
        let mut effects =
            self.body.iter().filter(|stmt| stmt.written_buffer().is_some() || !stmt.bodies().is_empty());
        let (only, buffers) = (effects.next().filter(|_| effects.next().is_none())?, &self.tables.buffers);
        let shape = match &only.kind {
            StmtKind::Copy { destination, .. } => destination.shape(),
            StmtKind::Fill(id, ..) => buffers[*id].shape.clone(),
            _ => return None,
        };
        // Another statement could read what the first blocks have overwritten by then.
        let is_alone = self.body.iter().all(|stmt| std::ptr::eq(stmt, only) || stmt.buffers().count() == 0);
        let (ranges, count) = (&mut self.tables.ranges, Sym::product(&shape));
        if !is_alone || !ranges.is_host(&count) || only.buffers().any(|id| buffers[id].space != Space::Global)
        {
            return None;
        }
        let blocks = ranges.min(&ranges.cdiv(&ranges.expand(&count), &SPREAD[0].into()), &SPREAD[1].into());
        let blocks = ranges.max(&blocks, &1.into());
        Some((ranges.counter("block", Origin::Block, &blocks), blocks))
    }

    /// `check` gives the grid.
    fn launch(
        &mut self,
        span: Span,
        is_implicit: bool,
        check: impl FnOnce(&mut Self, Nest) -> Result<Vec<(Var, Sym)>>,
    ) {
        let (outer, has_jumped) =
            (std::mem::take(&mut self.requirements), std::mem::take(&mut self.has_jumped));
        let nest = Nest::new(is_implicit, self.scopes.len());
        self.nest = Some(nest);
        let mut grid = Vec::new();
        let mut own = self.scoped(|checker| {
            grid = check(checker, nest)?;
            checker.drain_host_futures(span);
            Ok(())
        });
        self.resolve_waits(&mut own);
        self.has_jumped = has_jumped;
        let ranges = &self.tables.ranges;
        self.body.push(Stmt::new(StmtKind::Launch(self.launches.len()), span));
        let Nest { threads, cluster, is_cooperative, .. } = self.nest.take().unwrap_or(nest);
        self.launches.push(Launch {
            grid,
            cluster,
            is_cooperative,
            threads,
            limits: Limits::default(),
            requirements: std::mem::replace(&mut self.requirements, outer),
            facts: ranges.facts_since(self.host.first_local_fact.unwrap_or(ranges.mark())).to_vec(),
            stream: self.host.stream,
            is_spread: false,
            layout: Default::default(),
            body: self.host.definitions.iter().cloned().chain(self.hoisted.drain(..)).chain(own).collect(),
            span,
        });
    }

    /// Checks the body of a level, and returns the variables of its indices.
    fn run_level(
        &mut self,
        parallel: &Parallel,
        bounds: &[Int],
        ranges: &[[Sym; 3]],
        origin: &dyn Fn(usize) -> Origin,
    ) -> Result<Vec<Var>> {
        let axes = self.bind_indices(&parallel.indices, bounds)?;
        let vary = |(axis, (index, range)): (usize, (&usize, &[Sym; 3]))| -> Var {
            self.vary(*index, origin(axis), range.each_ref())
        };
        let vars = axes.iter().zip(ranges).enumerate().map(vary).collect();
        if let (Some(nest), Some(scope)) = (self.nest, self.scopes.last_mut()) {
            let alias = |(axis, index): (usize, &usize)| -> (String, (Value, Span)) {
                (
                    level_index_name(nest.level, axis),
                    (Value::Indices(vec![*index]), parallel.indices.bounds.span),
                )
            };
            scope.extend(axes.iter().enumerate().map(alias));
        }
        let outer = self.running.len();
        self.running.extend(axes);
        self.path.loop_depth = None;
        self.stmts(&parallel.body)?;
        self.running.truncate(outer);
        Ok(vars)
    }

    fn inner_level(
        &mut self,
        parallel: &Parallel,
        level: Level,
        bounds: &[Int],
        outer: Nest,
        span: Span,
    ) -> Result<()> {
        if level >= outer.level || (level, outer.level) == (Level::Warp, Level::Warpgroup) {
            let message =
                format!("a `{}` level cannot be inside a `{}` level", level.name(), outer.level.name());
            return Err(Diagnostic::new(parallel.level.map_or(span, |(_, span)| span), message)
                .help("levels nest as `block`, then `group` or `group-4`, then `thread`"));
        }
        let bounds_span = parallel.indices.bounds.span;
        let what = format!("the bound of a `{}` level", level.name());
        if bounds.iter().any(|bound| self.is_specialised_to_zero(&bound.sym)) {
            return Ok(());
        }
        let counts: Vec<u32> =
            bounds.iter().map(|bound| self.fixed(&bound.sym, &what, bounds_span)).collect::<Result<_>>()?;
        let own = counts
            .iter()
            .fold(u64::from(level.threads()), |threads, &count| threads.saturating_mul(count.into()));
        if outer.group.is_some() && own != u64::from(outer.level.threads()) {
            let message = format!(
                "a `{}` has {} threads, but this level has {own}",
                outer.level.name(),
                outer.level.threads()
            );
            return Err(Diagnostic::new(bounds_span, message)
                .help(format!("make its bounds multiply to {}", outer.level.threads())));
        }
        if own > u64::from(MAX_THREADS) {
            return Err(Diagnostic::new(
                bounds_span,
                format!("this needs {own} threads, and a block has at most {MAX_THREADS}"),
            )
            .help("spread the work over an outer `parallel .. : block`"));
        }
        let threads = outer.group.map_or(own as u32, |(_, threads)| threads);
        let group = if level == Level::Thread { outer.group } else { Some((level, threads)) };
        self.nest = Some(Nest { level, group, width: threads, threads: outer.threads.max(threads), ..outer });
        let origin = |axis: usize| -> Origin {
            Origin::Thread {
                stride: level.threads() * counts[axis + 1..].iter().product::<u32>(),
                count: counts[axis],
            }
        };
        let (mut vars, ranges): (Vec<Var>, Vec<[Sym; 3]>) =
            (Vec::new(), bounds.iter().map(counting).collect());
        let body = self
            .scoped(|checker| checker.run_level(parallel, bounds, &ranges, &origin).map(|own| vars = own));
        self.nest = Some(Nest { threads: outer.threads.max(threads), ..outer });
        self.emit(StmtKind::Parallel { level, vars, threads, body }, span);
        Ok(())
    }
}
