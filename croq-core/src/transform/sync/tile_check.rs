//! Checks that the threads which hold a tile act on it as one.
//!
//! ```text
//! parallel thread(t < 32) {
//!   on tile sum
//!   for i < 4 { sum.register(i) = sum.register(i) * t }      // an error
//! }
//! ```
//!
//! Which thread holds which element is the compiler's choice, so above each element would be scaled by an arbitrary index.
//! It is also an error if only some of a tile's threads reach a statement on it.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::uniformity::{Divergence, Uniformity};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Atom, Sym, Var};
use crate::ir::{
    Accumulator, Buffer, Expr, ExprKind, Id, Launch, Level, Space, Stmt, StmtKind, Tables, Threads, Variable,
    View, flatten, rewrite,
};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let mut writers: BTreeMap<Id<Buffer>, Vec<&Stmt>> = BTreeMap::new();
    for stmt in flatten(&launch.body) {
        for buffer in stmt.changed_buffers() {
            writers.entry(buffer).or_default().push(stmt);
        }
    }
    let mut tiles = Tiles {
        tables: context.tables,
        uniformity: context.uniformity.as_ref().expect("threads have been assigned"),
        writers,
        threads: launch.threads,
        thread_indices: &launch.thread_indices,
        changes: BTreeMap::new(),
        outer_stores: Vec::new(),
    };
    tiles.body(&launch.body, Level::Block)?;
    tiles.check_outer_stores()
}

/// Removes the `on tile` markers, which only this check reads.
pub(crate) fn remove_markers(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    rewrite(&mut launch.body, &mut |stmt| match stmt.kind {
        StmtKind::OnTile(_) => Vec::new(),
        _ => vec![stmt],
    });
    Ok(())
}

struct Tiles<'a> {
    tables: &'a Tables,
    uniformity: &'a Uniformity,
    /// The statements that may write each buffer.
    writers: BTreeMap<Id<Buffer>, Vec<&'a Stmt>>,
    threads: u32,
    /// The indices by which lowered tile values find their own elements.
    thread_indices: &'a [Var],
    /// The tiles that are used inside the level that holds them, each with the threads that do so.
    changes: BTreeMap<Id<Accumulator>, Threads>,
    /// The stores of a tile that stand outside the level that holds it, and so run once for all of its instances.
    outer_stores: Vec<(Id<Accumulator>, &'a Stmt)>,
}

/// The variables that one statement on a tile defines for itself. They follow the layout, so they may differ between threads.
type Locals = BTreeSet<Variable>;

impl<'a> Tiles<'a> {
    /// `instance` is the innermost level around `body`.
    fn body(&mut self, body: &'a [Stmt], instance: Level) -> Result<()> {
        let mut rest = body.iter();
        while let Some(stmt) = rest.next() {
            let (id, stmt) = match stmt.kind {
                StmtKind::OnTile(id) => (id, rest.next().expect("its statement follows")),
                StmtKind::Parallel { level, ref body, .. } => {
                    self.body(body, level)?;
                    continue;
                }
                StmtKind::MmaLoad(id, ref view) if self.tables.buffers[view.buffer].space == Space::Local => {
                    self.check_local_metadata(self.tables.fragments[id].warps, stmt)?;
                    continue;
                }
                _ if !stmt.bodies().is_empty() => {
                    for inner in stmt.bodies() {
                        self.body(inner, instance)?;
                    }
                    continue;
                }
                _ => match stmt.accumulators().first() {
                    Some(id) => (*id, stmt),
                    None => continue,
                },
            };
            self.check_statement(id, stmt)?;
            let is_outside = instance > self.holders(id);
            if !matches!(stmt.kind, StmtKind::MmaStore(..)) && !is_outside {
                let parts = flatten(std::slice::from_ref(stmt));
                for id in parts.iter().flat_map(|part| part.accumulators()) {
                    let users = self.changes.entry(self.tables.root(id)).or_default();
                    *users = *users | stmt.exec.active;
                }
            } else if matches!(stmt.kind, StmtKind::MmaStore(..)) && is_outside {
                self.outer_stores.push((self.tables.root(id), stmt));
            }
        }
        Ok(())
    }

    /// The level of which each instance holds one such tile.
    fn holders(&self, id: Id<Accumulator>) -> Level {
        self.tables.accumulators[self.tables.root(id)].holders().0
    }

    fn check_statement(&self, id: Id<Accumulator>, stmt: &Stmt) -> Result<()> {
        let name = &self.tables.accumulators[id].name;
        let active = stmt.exec.active;
        let (level, count) = self.tables.accumulators[self.tables.root(id)].holders();
        // The threads at the end of a block may be too few to hold a tile.
        let is_whole = |group: Threads| -> bool {
            let first = group.first() / level.threads() * level.threads();
            first + count > self.threads || Threads::range(first..first + count).is_within(group)
        };
        if stmt.exec.uniform < level || !active.groups(level).all(is_whole) {
            let message = format!("all {count} threads that hold `{name}` must run this together");
            let help = "move it out of the condition or loop that differs between them; `apply` can test a row or a column";
            return Err(Diagnostic::new(stmt.span, message).help(help));
        }
        let parts = flatten(std::slice::from_ref(stmt));
        let locals: Locals = parts
            .iter()
            .flat_map(|part| part.definitions())
            .chain(self.thread_indices.iter().copied().map(Variable::Index))
            .collect();
        for part in parts {
            if self.of_stmt(part, &locals, level, &mut BTreeSet::new()).level(active) < level {
                let message = format!(
                    "this uses a value that may differ between the {count} threads that hold `{name}`"
                );
                let help = "which thread holds an element is up to the compiler; \
                    for a value by row or column, use the indices of an `apply`";
                return Err(Diagnostic::new(part.span, message).help(help));
            }
        }
        Ok(())
    }

    /// Each thread takes its part of sparse metadata from its own `local` buffer, so those must all hold the same.
    fn check_local_metadata(&self, warps: u32, load: &Stmt) -> Result<()> {
        let level = if warps == 1 { Level::Warp } else { Level::Warpgroup };
        if self.of_stmt(load, &Locals::default(), level, &mut BTreeSet::new()).level(load.exec.active)
            >= level
        {
            return Ok(());
        }
        let message =
            format!("the positions for this multiply may differ between the threads of a `{}`", level.name());
        Err(Diagnostic::new(load.span, message)
            .help("have each thread copy all of them, or keep them in `shared` memory"))
    }

    fn check_outer_stores(&self) -> Result<()> {
        for (id, store) in &self.outer_stores {
            let others = store.exec.active - store.exec.executing;
            if self.changes.get(id).is_some_and(|users| users.meets(others)) {
                let name = &self.tables.accumulators[*id].name;
                let level = self.holders(*id).name();
                let message = format!("each `{level}` has its own `{name}`, but this stores only one");
                return Err(Diagnostic::new(store.span, message)
                    .help(format!("store it inside the `{level}` level, each to its own place")));
            }
        }
        Ok(())
    }

    /// How the values that `stmt` takes from outside vary. `seen` has the `local` buffers that are accounted for.
    fn of_stmt(
        &self,
        stmt: &Stmt,
        locals: &Locals,
        level: Level,
        seen: &mut BTreeSet<Id<Buffer>>,
    ) -> Divergence {
        let mut divergence = Divergence::default();
        let mut visit = |part: &Expr| match &part.kind {
            ExprKind::Index(sym) => divergence = divergence.join(self.of_sym(sym, locals)),
            ExprKind::Scalar(id) if !locals.contains(&Variable::Scalar(*id)) => {
                divergence = divergence.join(self.uniformity.of_expr(part, self.tables))
            }
            _ => {}
        };
        for expr in stmt.exprs() {
            expr.walk(&mut visit);
        }
        if let StmtKind::Loop { bound: Some(bound), .. } = &stmt.kind {
            divergence = divergence.join(self.of_sym(bound, locals));
        }
        for id in stmt.accumulators() {
            if let Some((_, slot)) = &self.tables.accumulators[id].part_of {
                divergence = divergence.join(self.of_sym(slot, locals));
            }
        }
        for view in stmt.reads().into_iter().chain(stmt.write()) {
            divergence =
                view.syms().fold(divergence, |divergence, sym| divergence.join(self.of_sym(sym, locals)));
            if !locals.contains(&Variable::Buffer(view.buffer)) && seen.insert(view.buffer) {
                divergence = divergence.join(self.of_contents(view, level, seen));
            }
        }
        divergence
    }

    /// How the contents of a buffer vary. Each thread has its own `local` one, but all may fill it alike.
    fn of_contents(&self, view: &View, level: Level, seen: &mut BTreeSet<Id<Buffer>>) -> Divergence {
        if self.tables.buffers[view.buffer].space != Space::Local {
            return self.uniformity.of_view(&View::whole(view.buffer, 0.into(), &[], view.span), self.tables);
        }
        let mut divergence = Divergence::default();
        for stmt in self.writers.get(&view.buffer).into_iter().flatten() {
            let is_written_by_cpp = stmt.raw_writes().any(|written| written.buffer == view.buffer);
            let is_written = stmt.written_buffer() == Some(view.buffer);
            if is_written_by_cpp || (is_written && stmt.exec.uniform < level) {
                return Divergence::everywhere();
            }
            if is_written {
                let operands = self.of_stmt(stmt, &Locals::default(), level, seen);
                divergence = divergence.join(operands).join(Divergence::around(stmt.exec.executing));
            }
        }
        divergence
    }

    fn of_sym(&self, sym: &Sym, locals: &Locals) -> Divergence {
        if !sym.mentions(&mut |var| locals.contains(&Variable::Index(var))) {
            return self.uniformity.of_sym(sym, &self.tables.ranges);
        }
        let of_atom = |atom: &Atom| -> Divergence {
            match atom {
                _ if !atom.mentions(&mut |var| locals.contains(&Variable::Index(var))) => {
                    self.of_sym(&atom.clone().into(), locals)
                }
                Atom::Var(_) => Divergence::default(),
                Atom::Op(_, operands) => {
                    self.of_sym(&operands[0], locals).join(self.of_sym(&operands[1], locals))
                }
            }
        };
        sym.atoms().map(of_atom).fold(Divergence::default(), Divergence::join)
    }
}
