//! Keeps the shuffles of a row sum out of loops.
//!
//! For `v.at(i) += t.at(i, j)`, the checker splits `v` into a part for each of the row's four lanes, lets each
//! lane add its own columns, and sums the parts. Adding to the parts or scaling them does the same to their
//! sum, so a stretch of code that does nothing else with `v` needs only one split and one sum:
//!
//! ```text
//! loop { v *= s; split v; v += t; sum v; }     becomes     split v; loop { v *= s; v += t; } sum v;
//! ```
//!
//! With floats, that holds only if `s` is at most 1 in size. A larger factor can make parts of opposite signs overflow
//! where their sum would not, and an infinite one also turns a part that is 0 into NaN.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::analysis::dependence::Blocker;
use crate::analysis::row_factors::LargeFactors;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{
    Accumulator, BinaryOp, Expr, ExprKind, Id, Jump, Launch, Sharing, Stmt, StmtKind, Tables, flatten,
    rewrite,
};
use crate::transform::Context;

/// Gives each vector one split and one sum for each longest stretch that has a loop around a sum.
pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let mut vectors = BTreeSet::new();
    for stmt in flatten(&launch.body) {
        if let StmtKind::ShareRow(id, _, Sharing::Sum) = stmt.kind {
            vectors.insert(id);
        }
    }
    if vectors.is_empty() {
        return Ok(());
    }
    let tables = &*context.tables;
    let large_factors = LargeFactors::of(&launch.body, tables);
    for id in vectors {
        Vector { id, tables, large_factors: &large_factors }.defer(&mut launch.body, context.remarks);
    }
    Ok(())
}

/// A vector, or an array of them.
struct Vector<'a> {
    id: Id<Accumulator>,
    tables: &'a Tables,
    large_factors: &'a LargeFactors,
}

impl Vector<'_> {
    fn defer(&self, body: &mut Vec<Stmt>, remarks: &mut Vec<Diagnostic>) {
        let mut start = 0;
        while start < body.len() {
            if !self.is_summed_in(&body[start]) {
                start += 1;
                continue;
            }
            let fits = |stmt: &&Stmt| -> bool {
                stmt.exec.active == body[start].exec.active && self.suits_parts(stmt) && !may_leave(stmt)
            };
            let length = body[start..].iter().take_while(fits).count();
            if body[start..start + length].iter().any(|stmt| self.is_summed_repeatedly(stmt)) {
                start = self.keep_in_parts(body, start..start + length);
            } else {
                if let Some(remark) = self.remark_on_factor(&body[start])
                    && !remarks.contains(&remark)
                {
                    remarks.push(remark);
                }
                for inner in body[start].bodies_mut() {
                    self.defer(inner, remarks);
                }
                start += 1;
            }
        }
    }

    /// The remark for a loop that sums the vector in each iteration, if it also scales it by a factor that may be large.
    fn remark_on_factor(&self, stmt: &Stmt) -> Option<Diagnostic> {
        let StmtKind::Loop { body, .. } = &stmt.kind else { return None };
        let is_scaling = |part: &&Stmt| -> bool {
            matches!(&part.kind, StmtKind::SetRegister(id, _, value) if self.is(*id) && self.only_scales(*id, value))
        };
        let scaling =
            flatten(body).into_iter().filter(is_scaling).find(|part| self.large_factors.are_in(part))?;
        let blocker = Blocker::new(
            scaling,
            "this scales it by a factor that is not known to be at most 1",
            "scale it after the loop, or by a factor such as `__exp(old - __max(old, new))`",
        );
        let name = &self.tables.accumulators[self.id].name;
        let loss = format!("the lanes of a row add up `{name}` in each iteration");
        self.is_summed_repeatedly(stmt).then(|| blocker.remark(&loss))
    }

    /// Returns the position after the stretch.
    fn keep_in_parts(&self, body: &mut Vec<Stmt>, range: Range<usize>) -> usize {
        let mut stretch: Vec<Stmt> = body.drain(range.clone()).collect();
        let tile = self.tables.accumulators[self.id].tile.expect("a vector has a shape");
        let each_row = |sharing: Sharing| -> Vec<Stmt> {
            let share = |row: u32| -> StmtKind { StmtKind::ShareRow(self.id, row.into(), sharing.clone()) };
            (0..tile.per_thread()).map(|row| stretch[0].sibling(share(row))).collect()
        };
        let mut replacement = each_row(Sharing::Split);
        let sums = each_row(Sharing::Sum);
        rewrite(&mut stretch, &mut |stmt| {
            if matches!(stmt.kind, StmtKind::ShareRow(id, ..) if id == self.id) {
                Vec::new()
            } else {
                vec![stmt]
            }
        });
        replacement.extend(stretch);
        replacement.extend(sums);
        let end = range.start + replacement.len();
        body.splice(range.start..range.start, replacement);
        end
    }

    fn is_summed_in(&self, stmt: &Stmt) -> bool {
        let is_sum = |part: &&Stmt| -> bool {
            matches!(part.kind, StmtKind::ShareRow(id, _, Sharing::Sum) if id == self.id)
        };
        flatten(std::slice::from_ref(stmt)).iter().any(is_sum)
    }

    /// Whether a loop has a whole `apply` with a sum inside it. An `apply` is a level of its own.
    fn is_summed_repeatedly(&self, stmt: &Stmt) -> bool {
        let is_apply = |part: &&Stmt| -> bool {
            matches!(part.kind, StmtKind::Parallel { .. }) && self.is_summed_in(part)
        };
        let repeats = |part: &&Stmt| -> bool {
            matches!(&part.kind, StmtKind::Loop { body, .. } if flatten(body).iter().any(is_apply))
        };
        flatten(std::slice::from_ref(stmt)).iter().any(repeats)
    }

    /// Whether `stmt` does the same to the sum of the parts as it does to the whole.
    fn suits_parts(&self, stmt: &Stmt) -> bool {
        let mut is_split = false;
        flatten(std::slice::from_ref(stmt)).into_iter().all(|part| match &part.kind {
            StmtKind::ShareRow(id, _, sharing) if *id == self.id => {
                is_split = *sharing == Sharing::Split;
                // Other threads may be too few for the shuffles.
                matches!(sharing, Sharing::Split | Sharing::Sum) && part.exec.active == stmt.exec.active
            }
            StmtKind::SetRegister(id, _, value) if self.is(*id) => {
                is_split || (self.only_scales(*id, value) && !self.large_factors.are_in(part))
            }
            StmtKind::DeclareAccumulator(id) => !self.is(*id),
            // C++ can name the vector.
            StmtKind::Raw(_) => false,
            _ => !part.accumulators().into_iter().any(|id| self.is(id)),
        })
    }

    fn is(&self, id: Id<Accumulator>) -> bool {
        self.tables.root(id) == self.id
    }

    /// Whether `value` is the register of `target` times something that does not depend on the vector.
    fn only_scales(&self, target: Id<Accumulator>, value: &Expr) -> bool {
        match &value.kind {
            ExprKind::Register(id, _) => *id == target,
            ExprKind::Binary(BinaryOp::Multiply, operands) => {
                let [a, b] = &**operands;
                (self.only_scales(target, a) && !self.is_read_by(b))
                    || (self.only_scales(target, b) && !self.is_read_by(a))
            }
            _ => false,
        }
    }

    fn is_read_by(&self, value: &Expr) -> bool {
        let mut is_read = false;
        value.walk(&mut |part| is_read |= matches!(part.kind, ExprKind::Register(id, _) if self.is(id)));
        is_read
    }
}

/// Whether it can jump past the statements after it.
fn may_leave(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Jump(_) => true,
        StmtKind::Loop { body, .. } => {
            flatten(body).iter().any(|part| matches!(part.kind, StmtKind::Jump(Jump::Exit)))
        }
        _ => stmt.bodies().into_iter().flatten().any(may_leave),
    }
}
