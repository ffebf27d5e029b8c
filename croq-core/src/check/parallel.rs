//! `parallel`: which level each one is, and how its indices map to blocks and threads.

use super::Checker;
use super::value::Int;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Launch, Level, Limits, MAX_THREADS, StmtKind, flatten};
use crate::source::Span;
use crate::sym::{Origin, Sym, Var};
use crate::syntax::ast::{self, Parallel};

/// The position inside a launch.
#[derive(Clone, Copy)]
pub(super) struct Nest {
    /// The innermost level so far.
    pub level: Level,
    /// The `group` or `group-4` level around here, and the threads that it occupies.
    pub group: Option<(Level, u32)>,
    /// The most threads that any level of this launch occupies so far.
    threads: u32,
}

/// The threads that share a copy or a fill outside `parallel`.
const HOST_STATEMENT_THREADS: u32 = 256;

impl Checker<'_> {
    pub(super) fn parallel(&mut self, parallel: &Parallel, span: Span) -> Result<()> {
        let level = match (parallel.level, self.nest) {
            (Some((level, _)), _) => level,
            _ if !parallel.body.iter().any(ast::Stmt::has_parallel) => Level::Thread,
            (None, None) => Level::Block,
            (None, Some(_)) => Level::Warp,
        };
        let bounds = self.bounds(&parallel.indices)?;
        if bounds.len() > 3 {
            return Err(Diagnostic::new(
                parallel.indices.bounds.span,
                "a parallel level has at most three axes",
            ));
        }
        match self.nest {
            Some(_) if parallel.is_async || !parallel.attributes.is_empty() => Err(Diagnostic::new(
                span,
                "only the outermost `parallel` is a launch, and can be `.async` or have attributes",
            )),
            Some(nest) => self.inner_level(parallel, level, &bounds, nest, span),
            // No launch waits, so `.async` asks for what happens anyway.
            None => {
                let limits = self.limits(parallel)?;
                self.launch(span, |checker, nest| {
                    if level != Level::Block {
                        return checker
                            .inner_level(parallel, level, &bounds, nest, span)
                            .map(|()| Vec::new());
                    }
                    let vars = checker.run_level(parallel, &bounds, &|_| Origin::Block)?;
                    Ok(vars.into_iter().zip(bounds.iter().map(|bound| bound.sym.clone())).collect())
                });
                let launch = self.launches.last_mut().expect("it has just been added");
                launch.limits = limits;
                match limits.most_threads.filter(|&most| most < launch.threads) {
                    Some(most) => Err(Diagnostic::new(
                        span,
                        format!("`launch_bounds` allows {most} threads, but a block has {}", launch.threads),
                    )),
                    None => Ok(()),
                }
            }
        }
    }

    fn limits(&mut self, parallel: &Parallel) -> Result<Limits> {
        let mut limits = Limits::default();
        for (name, args) in &parallel.attributes {
            let fields = match name.text.as_str() {
                "launch_bounds" => vec![&mut limits.most_threads, &mut limits.blocks_per_multiprocessor],
                "maxnreg" => vec![&mut limits.registers],
                other => {
                    return Err(Diagnostic::unsupported(name.span, format_args!("the attribute `{other}`")));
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
            if limits.registers.is_some()
                && limits.most_threads.or(limits.blocks_per_multiprocessor).is_some()
            {
                return Err(Diagnostic::new(name.span, "CUDA takes `launch_bounds` or `maxnreg`, not both"));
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
        self.launch(span, |checker, nest| {
            check(checker)?;
            let is_shared = flatten(&checker.body)
                .iter()
                .any(|stmt| matches!(stmt.kind, StmtKind::Copy { .. } | StmtKind::Fill(..)));
            checker.nest = Some(Nest { threads: if is_shared { HOST_STATEMENT_THREADS } else { 1 }, ..nest });
            Ok(Vec::new())
        });
        Ok(())
    }

    /// `check` gives the grid.
    fn launch(&mut self, span: Span, check: impl FnOnce(&mut Self, Nest) -> Result<Vec<(Var, Sym)>>) {
        let outer = std::mem::take(&mut self.requirements);
        let (nest, mut grid) = (Nest { level: Level::Block, group: None, threads: 1 }, Vec::new());
        self.nest = Some(nest);
        let mut own = self.scoped(|checker| check(checker, nest).map(|own| grid = own));
        self.resolve_landings(&mut own);
        self.has_jumped = false;
        self.launches.push(Launch {
            grid,
            threads: self.nest.take().map_or(1, |nest| nest.threads),
            limits: Limits::default(),
            requirements: std::mem::replace(&mut self.requirements, outer),
            body: self.body.iter().cloned().chain(self.hoisted.drain(..)).chain(own).collect(),
            span,
        });
    }

    /// Checks the body of a level, and returns the variables of its indices.
    fn run_level(
        &mut self,
        parallel: &Parallel,
        bounds: &[Int],
        origin: &dyn Fn(usize) -> Origin,
    ) -> Result<Vec<Var>> {
        let axes = self.bind_indices(&parallel.indices, bounds)?;
        let vary = |(axis, (index, bound)): (usize, (&usize, &Int))| -> Var {
            self.vary(*index, origin(axis), [&0.into(), &1.into(), &bound.sym])
        };
        let vars = axes.iter().zip(bounds).enumerate().map(vary).collect();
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
            return Err(Diagnostic::new(bounds_span, message));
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
        self.nest = Some(Nest { level, group, threads: outer.threads.max(threads) });
        let origin = |axis: usize| -> Origin {
            Origin::Thread {
                stride: level.threads() * counts[axis + 1..].iter().product::<u32>(),
                count: counts[axis],
            }
        };
        let mut vars = Vec::new();
        let body = self.scoped(|checker| checker.run_level(parallel, bounds, &origin).map(|own| vars = own));
        self.nest = Some(Nest { threads: outer.threads.max(threads), ..outer });
        self.emit(StmtKind::Parallel { level, vars, threads, body }, span);
        Ok(())
    }
}
