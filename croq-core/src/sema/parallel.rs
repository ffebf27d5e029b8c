//! `parallel`: which level each one is, and how its indices map to blocks and threads.

use super::Checker;
use super::errors::{Error, Result};
use super::launch::Nest;
use super::value::Int;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Level, Limits, MAX_THREADS, Space, StmtKind, SyncScope, flatten, threads_for_copies};

use crate::syntax::ast::Parallel;

/// The threads that share a copy or a fill outside `parallel`.
const HOST_STATEMENT_THREADS: u32 = 256;
/// A copy or a fill that is all of its launch gets a block for this many elements.
const ELEMENTS_PER_BLOCK: u32 = 4096;
/// The most blocks that such a launch has.
const MAX_SPREAD_BLOCKS: u32 = 4096;

/// The start, step and count of an index that takes every value below `bound`.
fn counting(bound: &Int) -> [Sym; 3] {
    [0.into(), 1.into(), bound.sym.clone()]
}

/// What the attributes before a launch ask for.
struct Attributes {
    limits: Limits,
    threads: Option<(u32, Span)>,
    is_dependent: bool,
    launches_dependents: bool,
}

impl Checker<'_> {
    pub(super) fn parallel(&mut self, parallel: &Parallel, span: Span) -> Result<()> {
        let level = parallel.effective_level(self.is_on_host());
        let bounds = self.level_bounds(parallel)?;
        let Some(nest) = self.nest() else { return self.outermost_level(parallel, level, &bounds, span) };
        if parallel.has_launch_options() || parallel.sync_scope.is_some() {
            let message = "only the outermost `parallel` is a launch, and can be `.async`, a cluster or cooperative, \
                           or have a stream or attributes";
            return Err(Error::new(span, message).help("move that to the outermost one"));
        }
        self.inner_level(parallel, level, &bounds, nest, span)
    }

    /// Checks a launch. The host waits for none, so `.async` asks for what happens anyway.
    fn outermost_level(
        &mut self,
        parallel: &Parallel,
        level: Level,
        bounds: &[Int],
        span: Span,
    ) -> Result<()> {
        let Attributes { limits, threads, is_dependent, launches_dependents } =
            self.launch_attributes(parallel)?;
        let stream = self.stream(parallel.stream.as_ref())?;
        let nest = Nest { is_cooperative: parallel.sync_scope == Some(SyncScope::Grid), ..Nest::default() };
        self.in_new_launch(nest, span, |checker| match (level, parallel.sync_scope) {
            (_, Some(SyncScope::Cluster)) => checker.cluster(parallel, bounds, nest, span),
            (Level::Block, _) => checker.block_level(parallel, bounds),
            _ => checker.inner_level(parallel, level, bounds, nest, span).map(|()| Vec::new()),
        });
        let launch = self.host.launches.last_mut().expect("it has just been added");
        if launch.threads == 1 {
            launch.threads =
                threads_for_copies(launch, &self.tables).min(limits.most_threads.unwrap_or(u32::MAX));
        }
        launch.limits = limits.for_block_of(launch.threads);
        launch.hints.threads = threads;
        launch.stream = stream;
        launch.is_dependent = is_dependent;
        launch.launches_dependents = launches_dependents;
        if let Some(most) = limits.most_threads.filter(|&most| most < launch.threads) {
            let message =
                format!("`launch_bounds` allows {most} threads, but a block has {}", launch.threads);
            return Err(Error::new(span, message).help("raise it, or write `_` for the size of the block"));
        }
        Ok(())
    }

    pub(super) fn level_bounds(&mut self, parallel: &Parallel) -> Result<Vec<Int>> {
        let bounds = self.bounds(&parallel.indices)?;
        if bounds.len() > 3 {
            return Err(Error::new(parallel.indices.bounds.span, "a parallel level has at most three axes")
                .help("merge two of them, or loop over one with `foreach`"));
        }
        Ok(bounds)
    }

    /// Checks the body of a `block` level, and returns the grid.
    pub(super) fn block_level(&mut self, parallel: &Parallel, bounds: &[Int]) -> Result<Vec<(Var, Sym)>> {
        let mut ranges: Vec<[Sym; 3]> = bounds.iter().map(counting).collect();
        if let Some((rank, size)) = self.nest().and_then(|nest| nest.cluster).filter(|(_, size)| *size > 1) {
            ranges[0] = [rank.into(), size.into(), self.tables.ranges.div(&bounds[0].sym, &size.into())];
        }
        let vars = self.run_level(parallel, bounds, &ranges, &|_| Origin::Block)?;
        Ok(vars.into_iter().zip(ranges).map(|(var, [.., count])| (var, count)).collect())
    }

    fn launch_attributes(&mut self, parallel: &Parallel) -> Result<Attributes> {
        let mut limits = Limits::default();
        let mut threads = None;
        for (name, args) in &parallel.attributes {
            let fields = match name.text.as_str() {
                "launch_bounds" => vec![&mut limits.most_threads, &mut limits.blocks_per_multiprocessor],
                "threads" => vec![&mut threads],
                "maxnreg" => vec![&mut limits.registers],
                "dependent_launch" if parallel.sync_scope == Some(SyncScope::Grid) => {
                    let message = "a cooperative launch needs the whole GPU, so it cannot start early";
                    return Err(Error::new(name.span, message).help("remove `[[dependent_launch]]`"));
                }
                "dependent_launch" | "launch_dependents" => {
                    self.check_argument_count(args, 0, name.span)?;
                    continue;
                }
                other => {
                    return Err(Error::new(name.span, format!("a launch has no attribute `{other}`")).offer(
                        other,
                        &["launch_bounds", "maxnreg", "threads", "dependent_launch", "launch_dependents"],
                    ));
                }
            };
            self.check_argument_count(args, args.len().clamp(1, fields.len()), name.span)?;
            for (field, arg) in fields.into_iter().zip(args).filter(|(_, arg)| !arg.is_name("_")) {
                *field = Some(
                    self.int(arg).and_then(|int| self.fixed(&int.sym, "an attribute's value", arg.span))?,
                );
            }
        }
        let place = |wanted: &str| -> Option<Span> {
            parallel.attributes.iter().rfind(|(name, _)| name.text == wanted).map(|(name, _)| name.span)
        };
        Ok(Attributes {
            limits,
            threads: threads.zip(place("threads")),
            is_dependent: place("dependent_launch").is_some(),
            launches_dependents: place("launch_dependents").is_some(),
        })
    }

    /// Runs `check` inside the current launch, or else in a launch of its own with one block.
    pub(super) fn on_device(
        &mut self,
        span: Span,
        check: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.is_in_launch() {
            return check(self);
        }
        let mut is_spread = false;
        let nest = Nest { is_implicit: true, ..Nest::default() };
        let launch = self.in_new_launch(nest, span, |checker| {
            check(checker)?;
            let is_shared = flatten(&checker.launch().body).iter().any(|stmt| {
                matches!(stmt.kind, StmtKind::Copy { .. } | StmtKind::AsyncCopy(_) | StmtKind::Fill(..))
            });
            checker.launch_mut().nest =
                Nest { threads: if is_shared { HOST_STATEMENT_THREADS } else { 1 }, ..nest };
            let grid = checker.spread_grid();
            is_spread = grid.is_some();
            Ok(grid.into_iter().collect())
        });
        launch.is_spread = is_spread;
        Ok(())
    }

    /// The blocks to share the current launch, if all that it does is one copy or fill of global memory.
    fn spread_grid(&mut self) -> Option<(Var, Sym)> {
        let body = &self.launch.as_ref()?.body;
        let mut effects =
            body.iter().filter(|stmt| stmt.written_buffer().is_some() || !stmt.bodies().is_empty());
        let only = effects.next().filter(|_| effects.next().is_none())?;
        let buffers = &self.tables.buffers;
        let shape = match &only.kind {
            StmtKind::Copy { destination, .. } => destination.shape(),
            StmtKind::Fill(id, ..) => buffers[*id].shape.clone(),
            _ => return None,
        };
        // Another statement could read what the first blocks have overwritten by then.
        let is_alone = body.iter().all(|stmt| std::ptr::eq(stmt, only) || stmt.buffers().count() == 0);
        let ranges = &mut self.tables.ranges;
        let count = Sym::product(&shape);
        if !is_alone || !ranges.is_host(&count) || only.buffers().any(|id| buffers[id].space != Space::Global)
        {
            return None;
        }
        let blocks = ranges
            .min(&ranges.cdiv(&ranges.expand(&count), &ELEMENTS_PER_BLOCK.into()), &MAX_SPREAD_BLOCKS.into());
        let blocks = ranges.max(&blocks, &1.into());
        Some((ranges.counter("block", Origin::Block, &blocks), blocks))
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
        let level = self.launch().nest.level;
        self.path.level_indices[level as usize] = axes[0]..axes[0] + axes.len();
        let outer = self.bindings.running.len();
        self.bindings.running.extend(axes);
        self.path.loop_depth = None;
        self.stmts(&parallel.body)?;
        self.bindings.running.truncate(outer);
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
            return Err(Error::new(parallel.level.map_or(span, |(_, span)| span), message)
                .help("levels nest as `block`, then `group` or `group-4`, then `thread`"));
        }
        let bounds_span = parallel.indices.bounds.span;
        let what = format!("the bound of a `{}` level", level.name());
        if bounds.iter().any(|bound| self.is_specialised_to_zero(&bound.sym)) {
            return Ok(());
        }
        let counts: Vec<u32> =
            bounds.iter().map(|bound| self.fixed(&bound.sym, &what, bounds_span)).collect::<Result<_>>()?;
        let level_threads = counts
            .iter()
            .fold(u64::from(level.threads()), |threads, &count| threads.saturating_mul(count.into()));
        if outer.group.is_some() && level_threads != u64::from(outer.level.threads()) {
            let message = format!(
                "a `{}` has {} threads, but this level has {level_threads}",
                outer.level.name(),
                outer.level.threads()
            );
            return Err(Error::new(bounds_span, message)
                .help(format!("make its bounds multiply to {}", outer.level.threads())));
        }
        if level_threads > u64::from(MAX_THREADS) {
            return Err(Error::new(
                bounds_span,
                format!("this needs {level_threads} threads, and a block has at most {MAX_THREADS}"),
            )
            .help("spread the work over an outer `parallel .. : block`"));
        }
        let threads = outer.group.map_or(level_threads as u32, |(_, threads)| threads);
        let group = if level == Level::Thread { outer.group } else { Some((level, threads)) };
        self.launch_mut().nest =
            Nest { level, group, width: threads, threads: outer.threads.max(threads), ..outer };
        let origin = |axis: usize| -> Origin {
            Origin::Thread {
                stride: level.threads() * counts[axis + 1..].iter().product::<u32>(),
                count: counts[axis],
            }
        };
        let mut vars: Vec<Var> = Vec::new();
        let ranges: Vec<[Sym; 3]> = bounds.iter().map(counting).collect();
        let body = self.scoped(|checker| {
            checker.run_level(parallel, bounds, &ranges, &origin).map(|level_vars| vars = level_vars)
        });
        self.launch_mut().nest = Nest { threads: outer.threads.max(threads), ..outer };
        self.emit(StmtKind::Parallel { level, vars, threads, body }, span);
        Ok(())
    }
}
