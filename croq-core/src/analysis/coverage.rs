//! Finds the tensors that a function writes all of before it reads any, and which therefore need no zeros.
//!
//! One statement must do that, in the first launch that uses the tensor. Along each axis, the indices around it must step through
//! the coordinates like the digits of a number, with no step longer than what the smaller digits reach:
//!
//! ```text
//! parallel b by cdiv(N, 256) : block, t by 256 : thread     // `t` reaches 256, which is the step of `b`
//!     if (b # t < N) y.at(b # t) = 1;                       // the test holds wherever `y` has an element
//! ```
//!
//! What depends on the sizes, such as that there is a block, is left as conditions for each call to evaluate.

use std::collections::BTreeSet;

use crate::base::sym::{Ranges, Sym, Var};
use crate::ir::{
    Axis, BinaryOp, Buffer, Effect, Expr, ExprKind, Function, HostStmt, HostTest, Id, Jump, Launch,
    Overwrite, Param, Stmt, StmtKind, Tables, View, flatten,
};

/// Sets [`Buffer::overwrite`] for the tensors of a function that sema has built.
pub(crate) fn mark_overwritten(function: &mut Function) {
    let Function { params, program, launches, tables, .. } = function;
    // These do not start as zeros, or may have been read or written in part.
    let mut used: BTreeSet<Id<Buffer>> = params
        .iter()
        .filter_map(|param| if let Param::Tensor(id) = param { Some(*id) } else { None })
        .collect();
    for stmt in &*program {
        if let HostStmt::Launch(index) = *stmt {
            mark_in_launch(index, &launches[index], &mut used, tables);
        }
        if may_return_after_using(stmt, launches, &mut used) {
            return;
        }
    }
}

/// Adds the buffers that `stmt` may use to `used`, and returns whether it may end the call.
fn may_return_after_using(stmt: &HostStmt, launches: &[Launch], used: &mut BTreeSet<Id<Buffer>>) -> bool {
    match stmt {
        HostStmt::Launch(index) => {
            used.extend(flatten(&launches[*index].body).into_iter().flat_map(Stmt::buffers));
            false
        }
        HostStmt::Require(_) => false,
        HostStmt::Jump(jump) => *jump == Jump::Exit,
        HostStmt::Loop { body, .. } => body.iter().any(|stmt| may_return_after_using(stmt, launches, used)),
        HostStmt::If { test, then, otherwise } => {
            if let HostTest::Fetched { cell, .. } = test {
                used.insert(*cell);
            }
            then.iter().chain(otherwise).any(|stmt| may_return_after_using(stmt, launches, used))
        }
    }
}

fn mark_in_launch(index: usize, launch: &Launch, used: &mut BTreeSet<Id<Buffer>>, tables: &mut Tables) {
    let stmts = flatten(&launch.body);
    if stmts.iter().any(|stmt| stmt.has_effect(|effect| matches!(effect, Effect::Jumps | Effect::RunsCpp))) {
        return;
    }
    for stmt in stmts {
        used.extend(stmt.reads().iter().map(|view| view.buffer));
        used.extend(stmt.atomic().and(stmt.written_buffer()));
    }
    let cluster = launch.cluster.map(|(rank, size)| (rank, size.into()));
    let indices = launch.grid.iter().cloned().chain(cluster).collect();
    Search { launch: index, used, tables, indices, tests: Vec::new() }.visit(&launch.body);
}

/// Goes through the statements that run for every value of the indices around them, wherever some tests hold.
struct Search<'a> {
    launch: usize,
    used: &'a BTreeSet<Id<Buffer>>,
    tables: &'a mut Tables,
    /// Each with the number of its values, which the host knows.
    indices: Vec<(Var, Sym)>,
    /// Values that are not negative where the statement in hand runs, and only there.
    tests: Vec<Sym>,
}

impl Search<'_> {
    fn visit(&mut self, body: &[Stmt]) {
        for stmt in body {
            let outer_indices = self.indices.len();
            let outer_tests = self.tests.len();
            let ranges = &self.tables.ranges;
            match &stmt.kind {
                StmtKind::Block(body) => self.visit(body),
                StmtKind::Parallel { vars, body, .. } => {
                    self.indices.extend(vars.iter().map(|&var| (var, &ranges.bounds(var)[1] + 1)));
                    self.visit(body);
                }
                StmtKind::Loop { var, bound: Some(bound), body, .. } if ranges.is_host(bound) => {
                    self.indices.push((*var, bound.clone()));
                    self.visit(body);
                }
                StmtKind::If { test, then, .. } => {
                    if let Some(mut margins) = test.conjuncts().into_iter().map(margin).collect() {
                        self.tests.append(&mut margins);
                        self.visit(then);
                    }
                }
                _ => self.try_write(stmt),
            }
            self.indices.truncate(outer_indices);
            self.tests.truncate(outer_tests);
        }
    }

    fn try_write(&mut self, stmt: &Stmt) {
        let Some(id) = stmt.written_buffer().filter(|id| !self.used.contains(id)) else { return };
        let buffer = &self.tables.buffers[id];
        if !buffer.is_tensor() || buffer.slots != 1 || buffer.overwrite.is_some() {
            return;
        }
        // Only a fill has no view.
        let view = stmt.write().cloned().unwrap_or_else(|| View::of_buffer(id, buffer, stmt.span));
        let Some(mut conditions) = self.conditions_to_cover(&view) else { return };
        let ranges = &self.tables.ranges;
        let can_be_evaluated =
            |value: &Sym| -> bool { ranges.is_host(value) && ranges.expand(value).is_representable() };
        if conditions.iter().all(can_be_evaluated) {
            conditions.retain(|condition| !ranges.proves_nonnegative(condition));
            self.tables.buffers[id].overwrite = Some(Overwrite { launch: self.launch, conditions });
        }
    }

    /// Values such that, if none is negative, the instances of `view` here cover its whole buffer.
    fn conditions_to_cover(&mut self, view: &View) -> Option<Vec<Sym>> {
        let ranges = &mut self.tables.ranges;
        let mut axes: Vec<&Axis> = view.all_axes().collect();
        axes.sort_by_key(|axis| axis.number);
        let mut conditions: Vec<Sym> = self.indices.iter().map(|(_, count)| count - 1).collect();
        let mut unused = self.indices.clone();
        let mut elements = Sym::from(1);
        for axis in axes.iter().rev() {
            let frame = &axis.bounds[0];
            let is_cut_short = axis.may_exceed(ranges).iter().any(|risk| risk.bound != frame);
            if is_cut_short || !frame[0].is(0) || ranges.expand(&axis.stride) != ranges.expand(&elements) {
                return None;
            }
            let reach = reach_of(axis, &mut unused, &mut conditions, ranges)?;
            conditions.push(reach - &frame[1]);
            elements = elements * &frame[1];
        }
        conditions.push(elements - Sym::product(&self.tables.buffers[view.buffer].shape));

        // An instance that starts past the end has nothing to write, and need not run.
        let mark = ranges.mark();
        for axis in &axes {
            ranges.assume(&(&axis.bounds[0][1] - 1 - &axis.start));
        }
        let open_tests =
            self.tests.iter().filter(|test| ranges.is_host(test) || !ranges.proves_nonnegative(test));
        conditions.extend(open_tests.cloned());
        ranges.forget(mark);
        view.base.is(0).then_some(conditions)
    }
}

/// The end of the coordinates from 0 that `axis` covers, provided that none of what this adds to `conditions` is negative. It takes
/// the indices that it steps by out of `unused`.
fn reach_of(
    axis: &Axis,
    unused: &mut Vec<(Var, Sym)>,
    conditions: &mut Vec<Sym>,
    ranges: &Ranges,
) -> Option<Sym> {
    let mut rest = ranges.expand(&axis.start);
    let mut digits = Vec::new();
    unused.retain(|(var, count)| {
        let (step, others) = rest.split(&Sym::from(*var));
        rest = others;
        let is_unused = step.is(0);
        if !is_unused {
            digits.push((step, count.clone()));
        }
        is_unused
    });
    // Any order is sound. In this one, a step comes after those that it is a multiple of.
    digits.sort_by_key(|(step, _)| {
        step.terms().iter().map(|term| (term.factors.len(), term.coefficient)).max()
    });
    let mut reach = axis.extent.clone();
    for (step, count) in digits {
        conditions.extend([step.clone(), &reach - &step]);
        reach = reach + step * (count - 1);
    }
    rest.is(0).then_some(reach)
}

/// The value that is not negative just where `test` holds, if that compares the sizes of two indices.
fn margin(test: &Expr) -> Option<Sym> {
    let ExprKind::Binary(op, operands) = &test.kind else { return None };
    let excess = operands[0].as_index()? - operands[1].as_index()?;
    match op {
        BinaryOp::Less => Some(-&excess - 1),
        BinaryOp::LessEqual => Some(-&excess),
        BinaryOp::Greater => Some(excess - 1),
        BinaryOp::GreaterEqual => Some(excess),
        _ => None,
    }
}
