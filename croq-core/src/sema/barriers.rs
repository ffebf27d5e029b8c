//! Clusters and cooperative launches, and the barriers that a program asks for itself.

use super::Checker;
use super::errors::{Error, Result};
use super::launch::Nest;
use super::value::Int;
use crate::base::operators::Relation;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::base::types::Type;
use crate::ir::{Buffer, Level, MAX_THREADS, Multicast, Requirement, Space, StmtKind, Sync, SyncScope};
use crate::syntax::ast;
use crate::syntax::ast::{ExprKind as Syntax, Parallel, StmtKind as Form};

/// The largest cluster that every GPU with clusters can run.
const MAX_CLUSTER: u32 = 8;
const NAMED_BARRIERS: u32 = 16;

/// Whether `call` waits, and its arguments, if it is `__bar_sync` or `__bar_arrive`.
pub(super) fn named_barrier_of(call: &ast::Expr) -> Option<(bool, &[ast::Expr])> {
    let Syntax::Call(callee, args) = &call.kind else { return None };
    (callee.is_name("__bar_sync") || callee.is_name("__bar_arrive"))
        .then(|| (callee.is_name("__bar_sync"), &args[..]))
}

/// Whether `stmt` only gives a name to something, so that it matters not how often it runs.
fn is_definition(stmt: &ast::Stmt) -> bool {
    match &stmt.kind {
        Form::Define { .. } => true,
        Form::Assign { target, op: None, .. } => matches!(target.kind, Syntax::Name(_)),
        kind => {
            matches!(kind, Form::Declare(_) | Form::Tuple { .. } | Form::Events { .. } | Form::Assert { .. })
        }
    }
}

impl Checker<'_> {
    /// Checks a `cluster` level with the `block` level inside it, and returns the grid.
    pub(super) fn cluster(
        &mut self,
        cluster: &Parallel,
        bounds: &[Int],
        nest: Nest,
        span: Span,
    ) -> Result<Vec<(Var, Sym)>> {
        let is_blocks = |inner: &Parallel| -> bool {
            inner.level.is_none_or(|(level, _)| level == Level::Block)
                && inner.sync_scope.is_none()
                && !inner.has_launch_options()
        };
        let (blocks, definitions) = match cluster.body.split_last() {
            Some((ast::Stmt { kind: Form::Parallel(blocks), .. }, rest))
                if is_blocks(blocks) && rest.iter().all(is_definition) =>
            {
                (blocks, rest)
            }
            _ => {
                return Err(Error::new(
                    span,
                    "a `cluster` level holds definitions, then one plain `block` level",
                )
                .help("move the other statements into the `block` level"));
            }
        };
        let size = match bounds {
            [size] => self.fixed(&size.sym, "the size of a cluster", cluster.indices.bounds.span)?,
            _ => 0,
        };
        if !(1..=MAX_CLUSTER).contains(&size) {
            let message = format!("a cluster has one axis, of up to {MAX_CLUSTER} blocks");
            return Err(
                Error::new(cluster.indices.bounds.span, message).help("write `parallel by 2 : cluster`")
            );
        }
        let axis = self.bind_indices(&cluster.indices, bounds)?[0];
        let rank = self.vary(axis, Origin::Block, [&0.into(), &1.into(), &size.into()]);
        self.launch_mut().nest = Nest { cluster: Some((rank, size)), ..nest };
        self.bindings.running.push(axis);
        let grid = self.stmts(definitions).and_then(|()| self.clustered_blocks(blocks, size));
        self.bindings.running.pop();
        grid
    }

    fn clustered_blocks(&mut self, blocks: &Parallel, size: u32) -> Result<Vec<(Var, Sym)>> {
        let bounds = self.level_bounds(blocks)?;
        let span = blocks.indices.bounds.span;
        if !bounds.iter().all(|bound| self.tables.ranges.is_host(&bound.sym)) {
            return Err(Error::new(span, "the number of blocks must be known before the launch")
                .help("use numbers, extents and `int` arguments"));
        }
        let message = format!(
            "the first axis of a grid is whole clusters of {size}, but {} leaves {{0}} over; round it up \
             with `__alignup`",
            self.tables.ranges.show(&bounds[0].sym)
        );
        let left_over = self.tables.ranges.rem(&bounds[0].sym, &size.into());
        self.require(Requirement::new(left_over, Relation::Equal, 0, message, span))?;
        self.block_level(blocks, &bounds)
    }

    /// The number of blocks in the cluster that `what` needs.
    pub(super) fn require_cluster(&self, what: &str, span: Span) -> Result<u32> {
        self.nest().and_then(|nest| nest.cluster).map(|(_, size)| size).ok_or_else(|| {
            Error::new(span, format!("{what} needs a cluster"))
                .help("put `parallel by 2 : cluster` around the `block` level")
        })
    }

    /// The sets of `.multicast<args>`. With `<1>`, each block has a load of its own.
    pub(super) fn multicast(&mut self, args: &[ast::Expr], span: Span) -> Result<Option<Multicast>> {
        let size = self.require_cluster("`.multicast`", span)?;
        if let Some(extra) = args.get(2) {
            return Err(Error::new(extra.span, "`.multicast` takes `<blocks>` or `<blocks, stride>`")
                .help("remove this argument"));
        }
        let mut numbers = [i128::from(size), 1];
        for (number, arg) in numbers.iter_mut().zip(args) {
            let sym = self.int(arg)?.sym;
            *number = self.known(&sym, "an argument of `.multicast`", arg.span)?;
        }
        let [blocks, stride] = numbers;
        let size = i128::from(size);
        if !numbers.iter().all(|number| (1..=size).contains(number)) || size % (blocks * stride) != 0 {
            let message = format!(
                "a cluster of {size} does not divide into sets of {blocks} blocks whose ranks are {stride} apart"
            );
            return Err(Error::new(span, message)
                .help("give two positive numbers whose product divides the size of the cluster"));
        }
        Ok((blocks > 1 || args.is_empty())
            .then_some(Multicast { blocks: blocks as u32, stride: stride as u32 }))
    }

    /// `sync.barrier : block` is for the whole grid in a cooperative launch.
    pub(super) fn barrier(&mut self, level: Level, sync_scope: Option<SyncScope>, span: Span) -> Result<()> {
        self.emit(StmtKind::Sync(Sync::Barrier(level)), span);
        match sync_scope {
            Some(SyncScope::Cluster) => {
                self.require_cluster("this barrier", span)?;
                self.emit(StmtKind::ClusterBarrier, span);
            }
            Some(SyncScope::Grid) if self.nest().is_some_and(|nest| nest.is_cooperative) => {
                let cell = Buffer::new("arrived", Type::U32, vec![1.into()], Space::Global, span);
                let cell = self.tables.buffers.alloc(Buffer { is_written: true, ..cell });
                self.emit(StmtKind::GridBarrier(cell), span);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn named_barrier(&mut self, waits: bool, args: &[ast::Expr], span: Span) -> Result<()> {
        let [id, count] = self.exactly(args, span)?;
        let index = self.int(id)?.sym;
        let threads = self.int(count)?.sym;
        let id = self.slot_in_range(&index, NAMED_BARRIERS, "named barriers", id.span)?;
        let threads = self.fixed(&threads, "the threads of a barrier", count.span)?;
        if !threads.is_multiple_of(32) || threads > MAX_THREADS {
            return Err(Error::new(
                count.span,
                format!("a barrier counts whole warps of one block, not {threads} threads"),
            )
            .help("use a multiple of 32"));
        }
        self.emit(StmtKind::NamedBarrier { id, threads, waits }, span);
        Ok(())
    }
}
