//! Takes the tests of alignment out of copies and out of the loops around them.
//!
//! Whether the vectors of a copy are aligned mostly depends on extents alone. The code is then written twice, and the first
//! version is lowered knowing that those extents are multiples of the vector's length.
//!
//! ```text
//!                                       if (K % 8 == 0) {
//! for k < n {                             for (k ..) croq::load_aligned(v, w + row * K + k * 8);
//!   copy w[row, k * 8 :+ 8] => v   =>   } else {
//! }                                       for (k ..) { if (row * K is aligned) .. else .. }
//!                                       }
//! ```

use super::Lowerer;
use crate::base::sym::{Ranges, Sym};
use crate::codegen::cuda::tree::{CExpr, CStmt};
use crate::ir::{BinaryOp, Effect, Expr, Stmt, StmtKind, View, flatten};

/// A loop with more statements than this is not written twice.
const MAX_VERSIONED_STATEMENTS: usize = 64;

/// Who tests the sizes that choose between two versions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tester {
    Kernel,
    /// The usual build then has only the first version, and no branch.
    Host,
}

/// Values that should all be multiples of the number of elements in a vector.
pub(super) struct Multiples {
    pub values: Vec<Sym>,
    of: u32,
}

impl Multiples {
    pub fn are_proved(&self, ranges: &Ranges) -> bool {
        self.values.iter().all(|value| ranges.proves_multiple(value, self.of))
    }

    /// Assumes tests of the host's values from which these follow, and adds them to `tests`. If there are no such tests,
    /// it changes nothing.
    fn assume(&self, ranges: &mut Ranges, tests: &mut Vec<Expr>) {
        let mark = ranges.mark();
        let earlier_tests = tests.len();
        let expanded: Vec<Sym> = self.values.iter().map(|value| ranges.expand(value)).collect();
        let mut terms: Vec<_> = expanded.iter().flat_map(Sym::terms).collect();
        // A test of the innermost stride settles the products that it is part of.
        terms.sort_by_key(|term| term.factors.len());
        for term in terms {
            if ranges.proves_multiple(&term.clone().into(), self.of) {
                continue;
            }
            let factors = term.factors.iter().map(|atom| Sym::from(atom.clone()));
            let mut on_host = factors.filter(|factor| ranges.is_host(factor) && !factor.may_divide_by_zero());
            let Some(factor) = on_host.next_back() else { break };
            let missing = self.of >> term.coefficient.trailing_zeros().min(self.of.ilog2());
            let test = Expr::test(ranges.rem(&factor, &missing.into()), BinaryOp::Equal, Sym::default());
            test.assume(true, ranges);
            tests.push(test);
        }
        if !self.are_proved(ranges) {
            ranges.forget(mark);
            tests.truncate(earlier_tests);
        }
    }
}

impl Lowerer<'_> {
    /// What makes each vector of `length` elements in `view` aligned, if its buffer starts on 16 bytes.
    pub(super) fn alignment_of(&self, view: &View, length: u32) -> Multiples {
        // A swizzled view has vectors only where they are proved to be aligned.
        if self.swizzle(view) != 0 {
            return Multiples { values: Vec::new(), of: length };
        }
        let rows = view.axes.iter().rev().skip(1).filter(|axis| !axis.extent.is(1));
        let values = rows.map(|axis| axis.stride.clone()).chain([self.unswizzled_offset(view)]).collect();
        Multiples { values, of: length }
    }

    /// What keeps the end of `view`, and each edge that it may cross, from running through a vector of `length` elements.
    pub(super) fn edges_of(&self, view: &View, length: u32) -> Multiples {
        let last = &view.axes[view.axes.len() - 1];
        let ranges = &self.tables.ranges;
        // Nothing exists past the nearest edge, so one that is sure to be further does not matter.
        let mut edges: Vec<&Sym> = Vec::new();
        for edge in last.may_exceed(ranges).iter().map(|risk| &risk.bound[1]) {
            if !edges.iter().any(|other| ranges.proves_at_most(other, edge)) {
                edges.retain(|other| !ranges.proves_at_most(edge, other));
                edges.push(edge);
            }
        }
        let ends = edges.into_iter().map(|edge| edge - &last.start);
        Multiples { values: ends.chain([last.extent.clone()]).collect(), of: length }
    }

    /// The tests of the host's values under which each vector of `length` elements in `view` is aligned, and exists wholly
    /// or not at all. It is `None` if no such tests can make that so.
    pub(super) fn tests_for_whole_vectors(&mut self, view: &View, length: u32) -> Option<Vec<Expr>> {
        let wanted = [self.alignment_of(view, length), self.edges_of(view, length)];
        let ranges = &mut self.tables.ranges;
        let mark = ranges.mark();
        let mut tests = Vec::new();
        for multiples in &wanted {
            multiples.assume(ranges, &mut tests);
        }
        let suffice = wanted.iter().all(|multiples| multiples.are_proved(ranges));
        ranges.forget(mark);
        suffice.then_some(tests)
    }

    /// What a loop with this `body` is worth writing twice for.
    pub(super) fn multiples_for_loop(&self, body: &[Stmt]) -> Vec<Multiples> {
        let stmts = flatten(body);
        // C++ may not bear repeating, and beside a multiply, a barrier or a wait one uniform test costs next to nothing.
        let is_costly = |effect: Effect<'_>| -> bool {
            matches!(
                effect,
                Effect::RunsCpp
                    | Effect::Blocks
                    | Effect::UsesTile(_)
                    | Effect::UsesMBarrier(_)
                    | Effect::Starts(_)
            )
        };
        if stmts.len() > MAX_VERSIONED_STATEMENTS || stmts.iter().any(|stmt| stmt.has_effect(is_costly)) {
            return Vec::new();
        }
        let mut wanted = Vec::new();
        for stmt in stmts {
            if let StmtKind::Copy { source, destination, padding: None, .. } = &stmt.kind {
                wanted.append(&mut self.multiples_for_copy(source, destination));
            }
        }
        wanted
    }

    /// Runs `lower` once for the sizes that give all it can have of `wanted`, and once for the others. It runs only once
    /// if there is nothing to test.
    pub(super) fn versioned(&mut self, wanted: &[Multiples], tester: Tester, lower: &dyn Fn(&mut Self)) {
        if self.is_general_version || wanted.is_empty() {
            return lower(self);
        }
        let mark = self.tables.ranges.mark();
        let mut tests = Vec::new();
        for multiples in wanted {
            multiples.assume(&mut self.tables.ranges, &mut tests);
        }
        if tests.is_empty() {
            return lower(self);
        }
        let aligned = self.scoped(lower);
        self.tables.ranges.forget(mark);
        self.is_general_version = true;
        let general = self.scoped(lower);
        self.is_general_version = false;
        let lower_test = |test: &Expr| -> CExpr {
            if tester == Tester::Host { self.tested_by_host(test) } else { self.expr(test) }
        };
        let tests: Vec<CExpr> = tests.iter().map(lower_test).collect();
        let test = CExpr::chain(BinaryOp::And, tests).expect("there is a test");
        self.lines.push(CStmt::If(test, aligned, general));
    }

    /// A test that a remainder is 0, which only the wide build makes. The host picks that build where it fails.
    pub(super) fn tested_by_host(&mut self, test: &Expr) -> CExpr {
        let remainder = test.operands()[0].as_index().expect("it compares a remainder with 0");
        if !self.remainders.contains(remainder) {
            self.remainders.push(remainder.clone());
        }
        CExpr::prelude("holds", [self.expr(test)])
    }
}
