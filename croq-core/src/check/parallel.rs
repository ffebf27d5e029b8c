//! `parallel`: which level each one is, and how its indices map to blocks and threads.

use super::Checker;
use super::value::Int;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Launch, Level, MAX_THREADS, StmtKind};
use crate::source::Span;
use crate::sym::{Origin, Var};
use crate::syntax::ast::{self, Parallel, StmtKind as Form};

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

fn has_parallel(body: &[ast::Stmt]) -> bool {
    body.iter().any(|stmt| match &stmt.kind {
        Form::Parallel(_) => true,
        Form::Block(body) | Form::Foreach { body, .. } | Form::InThreads { body, .. } => has_parallel(body),
        Form::If { then, otherwise, .. } => has_parallel(then) || has_parallel(otherwise),
        _ => false,
    })
}

impl Checker<'_> {
    pub(super) fn parallel(&mut self, parallel: &Parallel, span: Span) -> Result<()> {
        let level = match (parallel.level, self.nest) {
            (Some((level, _)), _) => level,
            _ if !has_parallel(&parallel.body) => Level::Thread,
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
            Some(_) if parallel.is_async => {
                Err(Diagnostic::new(span, "only the outermost `parallel` is a launch, and can be `.async`"))
            }
            Some(nest) => self.inner_level(parallel, level, &bounds, nest, span),
            // No launch waits, so `.async` asks for what happens anyway.
            None => {
                self.launch(parallel, level, &bounds, span);
                Ok(())
            }
        }
    }

    fn launch(&mut self, parallel: &Parallel, level: Level, bounds: &[Int], span: Span) {
        let outer = std::mem::take(&mut self.requirements);
        let nest = Nest { level: Level::Block, group: None, threads: 1 };
        self.nest = Some(nest);
        let mut vars: Vec<Var> = Vec::new();
        let own = self.scoped(|checker| {
            if level != Level::Block {
                return checker.inner_level(parallel, level, bounds, nest, span);
            }
            vars = checker.bind_indices(&parallel.indices, bounds, |_| Origin::Block)?;
            checker.stmts(&parallel.body)
        });
        self.launches.push(Launch {
            grid: vars.into_iter().zip(bounds.iter().map(|bound| bound.sym.clone())).collect(),
            threads: self.nest.take().map_or(1, |nest| nest.threads),
            requirements: std::mem::replace(&mut self.requirements, outer),
            body: self.body.iter().cloned().chain(own).collect(),
            span,
        });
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
        let body = self.scoped(|checker| {
            vars = checker.bind_indices(&parallel.indices, bounds, origin)?;
            checker.stmts(&parallel.body)
        });
        self.nest = Some(Nest { threads: outer.threads.max(threads), ..outer });
        self.emit(StmtKind::Parallel { level, vars, threads, body }, span);
        Ok(())
    }
}
