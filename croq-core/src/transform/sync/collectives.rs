//! Splits each reduction or scan over several warps into one within each warp, and an exchange through shared memory.
//!
//! ```text
//!                                          let part = reduce_sum<group>(v)
//!                                          partials[warp] = part  ; by one lane of each warp
//! let total = reduce_sum<block>(v)   =>    barrier block
//!                                          var combined = partials[0]
//!                                          for other < 3 { combined = combined + partials[other + 1] }
//!                                          let total = combined
//! ```
//!
//! Every thread combines the parts in the same order, so all get the same bits. Each collective has its own buffer, and in a
//! loop the pass `barriers` keeps one iteration from overwriting what the last still reads.

use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym, Var};
use crate::base::types::Type;
use crate::ir::{
    BinaryOp, Branch, Buffer, Collective, Combiner, Expr, ExprKind, Id, Launch, Level, Scalar, Space, Stmt,
    StmtKind, Sync, Tables, Unroll, View, flatten, rewrite,
};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let is_wide = |stmt: &&Stmt| -> bool {
        matches!(stmt.kind, StmtKind::Collective { level, .. } if level > Level::Warp)
    };
    if !flatten(&launch.body).iter().any(is_wide) {
        return Ok(());
    }
    let threads = launch.threads;
    rewrite(&mut launch.body, &mut |stmt| match &stmt.kind {
        StmtKind::Collective { result, op, level, operands } if *level > Level::Warp => {
            let groups = stmt.exec.active.groups(*level);
            let warps = groups.map(|group| group.count().div_ceil(32)).max().unwrap_or(1);
            let mut splitter =
                Splitter { tables: context.tables, stmt: &stmt, level: *level, warps, threads };
            splitter.split(*result, *op, operands.clone())
        }
        _ => vec![stmt],
    });
    Ok(())
}

/// The state of splitting one collective.
struct Splitter<'a> {
    tables: &'a mut Tables,
    stmt: &'a Stmt,
    level: Level,
    /// The most warps that an instance of the level has here.
    warps: u32,
    /// The threads of the block.
    threads: u32,
}

fn read(id: Id<Scalar>, ty: Type) -> Expr {
    Expr { kind: ExprKind::Scalar(id), ty }
}

fn combine(combiner: Combiner, operands: [Expr; 2]) -> Expr {
    let ty = operands[0].ty;
    match combiner {
        Combiner::Sum => Expr { kind: ExprKind::Binary(BinaryOp::Add, operands.into()), ty },
        Combiner::Max => Expr::call("max", operands, ty),
        Combiner::Min => Expr::call("min", operands, ty),
    }
}

impl Splitter<'_> {
    fn split(&mut self, result: Id<Scalar>, op: Collective, operands: Vec<Expr>) -> Vec<Stmt> {
        let stmt = self.stmt;
        if self.warps == 1 {
            return vec![stmt.sibling(StmtKind::Collective { result, op, level: Level::Warp, operands })];
        }
        let ty = operands[0].ty;
        let part = self.tables.scalars.alloc(Scalar { name: "part".to_string(), ty, is_mutable: false });
        let combined =
            self.tables.scalars.alloc(Scalar { name: "combined".to_string(), ty, is_mutable: true });
        let partials = Buffer::new("partials", ty, vec![self.warps.into()], Space::Shared, stmt.span);
        let partials =
            self.tables.buffers.alloc(Buffer { is_written: true, owner: Some(self.level), ..partials });
        let size = self.level.threads();
        let instance = self.thread_index("instance", size, self.threads.div_ceil(size));
        let warp = self.thread_index("own_warp", 32, size.min(self.threads).div_ceil(32));
        let bound = Sym::from(self.warps - 1);
        let other = self.tables.ranges.counter("other", Origin::Loop, &bound);

        // Only warps that have a part come here, so the element exists.
        let own_slot = self.tables.ranges.min(&warp.into(), &bound);
        let mut publish = stmt.sibling(StmtKind::Store(self.element(partials, own_slot), read(part, ty)));
        publish.exec.executing = match op {
            Collective::Scan => stmt.exec.active.groups(Level::Warp).map(|lanes| lanes.end() - 1).collect(),
            _ => stmt.exec.active.leaders(Level::Warp),
        };

        let load =
            |index: Sym| -> Expr { Expr { kind: ExprKind::Load(self.element(partials, index).into()), ty } };
        let (combiner, start, next, is_wanted) = match op {
            Collective::Reduce(combiner) => {
                let next = Sym::from(other) + 1;
                // The last warpgroup of a level may have fewer warps than the others.
                let first_thread = Sym::from(instance) * size + &next * 32;
                let is_ragged = !stmt.exec.active.masks().count().is_multiple_of(self.warps as usize);
                let exists = Expr::test(first_thread, BinaryOp::Less, Sym::from(stmt.exec.active.end()));
                (combiner, load(0.into()), load(next), is_ragged.then_some(exists))
            }
            _ => {
                let is_earlier = Expr::test(Sym::from(other), BinaryOp::Less, Sym::from(warp));
                (Combiner::Sum, read(part, ty), load(other.into()), Some(is_earlier))
            }
        };
        let mut step =
            stmt.sibling(StmtKind::Assign(combined, combine(combiner, [read(combined, ty), next])));
        if let Some(test) = is_wanted {
            step.exec.uniform = Level::Warp;
            step = stmt.sibling(StmtKind::If {
                test,
                kind: Branch::If,
                then: vec![step],
                otherwise: Vec::new(),
            });
            step.exec.parting = Level::Warp;
        }
        let body = vec![
            stmt.sibling(StmtKind::Collective { result: part, op, level: Level::Warp, operands }),
            publish,
            stmt.sibling(StmtKind::Sync(Sync::Barrier(self.level))),
            stmt.sibling(StmtKind::Declare(combined, start)),
            stmt.sibling(StmtKind::Loop {
                var: other,
                bound: Some(bound),
                unroll: Unroll::Fully,
                body: vec![step],
            }),
            stmt.sibling(StmtKind::Declare(result, read(combined, ty))),
        ];
        let vars = vec![instance, warp];
        vec![stmt.sibling(StmtKind::Parallel { level: Level::Thread, vars, threads: self.threads, body })]
    }

    fn thread_index(&mut self, name: &str, stride: u32, count: u32) -> Var {
        self.tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
    }

    fn element(&self, partials: Id<Buffer>, index: Sym) -> View {
        let whole = View::whole(partials, 0.into(), &[self.warps.into()], self.stmt.span);
        whole.element(&[index], &self.tables.ranges)
    }
}
