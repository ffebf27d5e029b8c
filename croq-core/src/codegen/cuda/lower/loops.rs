//! The program's own loops: which of them are unrolled, and what starts each iteration.

use std::collections::BTreeSet;

use super::alignment::Tester;
use super::{Entity, Lowerer};
use crate::base::sym::{Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::{Effect, ExprKind, Id, Scalar, Space, Stmt, StmtKind, Tables, Unroll, flatten};

/// Loops up to this long are unrolled if they subscript registers.
const MAX_UNROLLED: i128 = 64;

/// The iterations whose loads from global memory are in flight together, if each loads at most [`MAX_BYTES_LOADED`].
const LOADS_UNROLLED: u32 = 4;
const MAX_BYTES_LOADED: i128 = 64;

/// Whether the C++ compiler cannot move a load to before this.
fn is_in_the_way_of_loads(effect: Effect<'_>) -> bool {
    use Effect::*;
    matches!(effect, Blocks | Signals | Jumps | RunsCpp | Reports | AwaitsHardware | UsesTile(_))
}

/// The indices that subscript an array of accumulators anywhere in `body`.
pub(super) fn tile_subscripts(body: &[Stmt], tables: &Tables) -> BTreeSet<Var> {
    let mut indices = BTreeSet::new();
    for id in flatten(body).into_iter().flat_map(Stmt::accumulators) {
        if let Some(slot) = tables.slot_of(id) {
            tables.ranges.expand(slot).each_var(|var| _ = indices.insert(var));
        }
    }
    indices
}

impl Lowerer<'_> {
    pub(super) fn source_loop(&mut self, var: Var, bound: Option<&Sym>, hint: Unroll, body: &[Stmt]) {
        if self.loop_on_pairs(var, bound, body).is_some() {
            return;
        }
        let wanted = self.multiples_for_loop(body);
        self.versioned(&wanted, Tester::Kernel, &|this| this.loop_version(var, bound, hint, body));
    }

    fn loop_version(&mut self, var: Var, bound: Option<&Sym>, hint: Unroll, body: &[Stmt]) {
        let is_short = bound.and_then(Sym::constant).is_some_and(|times| times <= MAX_UNROLLED);
        let unroll = match hint {
            Unroll::Auto if is_short && self.needs_unrolling(var, body) => Unroll::Fully,
            Unroll::Auto if self.is_bound_by_loads(var, body) => {
                self.overlaps_loads = true;
                Unroll::By(LOADS_UNROLLED)
            }
            _ => hint,
        };
        let spin = if bound.is_none() { self.note_spin(body) } else { None };
        let is_never_empty = bound.is_some_and(|bound| self.tables.ranges.proves_less(&0.into(), bound));
        self.for_loop(var, bound, unroll, |this| {
            this.poll_for_faults(var, is_never_empty);
            if let Some(line) = spin {
                this.lines.push(line);
            }
            for bytes in this.layout.renewed.get(&var).into_iter().flatten() {
                this.renew(bytes);
            }
            this.stmts(body);
        });
    }

    /// Whether the loop copies a few vectors from global memory to registers, and nothing in it keeps those of several
    /// iterations from being in flight together. The C++ compiler unrolls such a loop too little for that.
    fn is_bound_by_loads(&self, var: Var, body: &[Stmt]) -> bool {
        let mut bytes = 0;
        for stmt in flatten(body) {
            match &stmt.kind {
                StmtKind::Copy { source, destination, .. }
                    if [self.space(source), self.space(destination)] == [Space::Global, Space::Local] =>
                {
                    let elements = Sym::product(&source.shape()).constant().unwrap_or(MAX_BYTES_LOADED + 1);
                    bytes += elements * i128::from(self.element_bytes(source));
                }
                StmtKind::Loop { bound, .. } if bound.as_ref().and_then(Sym::constant).is_none() => {
                    return false;
                }
                _ if stmt.has_effect(is_in_the_way_of_loads) => return false,
                _ => {}
            }
        }
        (1..=MAX_BYTES_LOADED).contains(&bytes)
            && !self.is_general_version
            && !self.cancellation.polls.contains_key(&var)
            && self.tables.ranges.bounds(var)[1].constant().is_none_or(|last| last >= LOADS_UNROLLED.into())
    }

    /// A register array must be subscripted by constants, and WGMMAs must be issued back to back.
    fn needs_unrolling(&self, var: Var, body: &[Stmt]) -> bool {
        if self.tile_subscripts.contains(&var)
            || body.iter().any(|stmt| matches!(stmt.kind, StmtKind::Wgmma { .. }))
        {
            return true;
        }
        let ranges = &self.tables.ranges;
        let varies = |sym: &Sym| -> bool { ranges.expand(sym).mentions(&mut |other| other == var) };
        let stmts = flatten(body);
        let is_innermost = stmts.iter().all(|stmt| !matches!(stmt.kind, StmtKind::Loop { .. }));
        let mut longest_inner = 0;
        let mut subscripts_local = false;
        let mut subscripts_tile = false;
        for stmt in stmts {
            let mut views = stmt.reads().into_iter().chain(stmt.write());
            subscripts_local |= views.any(|view| {
                self.space(view) == Space::Local && (is_innermost || view.coordinates().any(varies))
            });
            match &stmt.kind {
                StmtKind::MmaStore(_, _, first_column) => subscripts_tile |= varies(first_column),
                StmtKind::Loop { bound, .. } => {
                    longest_inner =
                        bound.as_ref().and_then(Sym::constant).unwrap_or(i128::MAX).max(longest_inner);
                }
                _ => {}
            }
            stmt.each_effect(&mut |effect| {
                if let Effect::Computes(value) = effect {
                    value.walk(&mut |part| {
                        subscripts_tile |=
                            matches!(&part.kind, ExprKind::Register(_, index) if varies(index));
                    });
                }
            });
        }
        let times = ranges.interval(&var.into()).1 + 1;
        subscripts_tile || (subscripts_local && longest_inner.saturating_mul(times) <= 4 * MAX_UNROLLED)
    }

    /// For a loop that may spin on an atomic and whose only state is its variables, defines an object that watches
    /// that state, and returns the line that shows it the state in each iteration. The CPU finds a deadlock that way.
    fn note_spin(&mut self, body: &[Stmt]) -> Option<CStmt> {
        let mut has_atomic = false;
        let mut assigned: BTreeSet<Id<Scalar>> = BTreeSet::new();
        let mut declared: BTreeSet<Id<Scalar>> = BTreeSet::new();
        for stmt in flatten(body) {
            match stmt.kind {
                StmtKind::Atomic { .. } => has_atomic = true,
                StmtKind::Assign(id, _) => _ = assigned.insert(id),
                StmtKind::Declare(id, _) => _ = declared.insert(id),
                StmtKind::Block(_)
                | StmtKind::Let(..)
                | StmtKind::Check { .. }
                | StmtKind::If { .. }
                | StmtKind::Jump(_)
                | StmtKind::Fence(_) => {}
                _ => return None,
            }
        }
        if !has_atomic {
            return None;
        }
        let name = self.names.local("poll");
        let ty = "croq::Poll".to_string();
        self.lines.push(CStmt::Define { ty, name: name.clone(), suffix: String::new(), value: None });
        let state = assigned.difference(&declared).map(|id| self.name(Entity::Scalar(*id))).collect();
        Some(CStmt::Do(CExpr::Name(name).method("operator()", state)))
    }
}
