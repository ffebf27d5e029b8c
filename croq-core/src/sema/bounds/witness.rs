//! Finds accesses that are out of bounds for an instance that is sure to run.
//!
//! ```text
//! parallel t by 64 : thread
//!   y.at(t) = x.at(t) - x.at(t - 1);      // index -1 is out of bounds, where `t` is 0
//! ```
//!
//! The search is for an example: values of the indices with which every level, loop and condition on the way
//! leads to the access. Whatever depends on data or on an argument has no value here, so it gives no example.
//! An access for which the search finds none within its budget keeps its guard.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::base::diagnostic::{Diagnostic, fill_in};
use crate::base::source::Span;
use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::ir::{
    BinaryOp, CheckKind, Expr, ExprKind, Jump, Path, RawPart, Step, Stmt, StmtKind, Values, View, flatten,
    host_control_flow,
};
use crate::sema::Checker;

/// The steps that one round of a search may take, and those for a whole function.
const ROUND_BUDGET: usize = 1 << 14;
const FUNCTION_BUDGET: usize = 1 << 19;

const INDEX_HELP: &str = "change the index, or put a condition around the statement";

/// The indices that a round of the search gives every value. The others take their first and their last.
const ROUNDS: [fn(&Origin) -> bool; 3] =
    [|_| false, |origin| matches!(origin, Origin::Thread { .. }), |_| true];

/// Says what is wrong for these values of the indices, if anything is.
type Fault<'f> = &'f dyn Fn(Values<'_>) -> Option<String>;

/// An element, with the tests of the `&&`, `||` and `?:` that lead to it.
struct Access<'a> {
    element: &'a View,
    conditions: Vec<Step<'a>>,
}

struct Finder<'c> {
    checker: &'c Checker<'c>,
    /// A copy of the ranges for proofs, which spare most accesses a search.
    ranges: Ranges,
    budget: usize,
    errors: Vec<Diagnostic>,
}

pub(super) fn sure_faults(checker: &Checker<'_>) -> Vec<Diagnostic> {
    let ranges = &checker.tables.ranges;
    let mut finder = Finder { checker, ranges: ranges.clone(), budget: FUNCTION_BUDGET, errors: Vec::new() };
    let control_flow = host_control_flow(&checker.host.program);
    let walked = Path::walk_function(&control_flow, &checker.host.launches, ranges, &mut |path, stmt| {
        finder.stmt(path, stmt);
        Ok(())
    });
    walked.expect("the visitor gives no error");
    finder.errors
}

fn add_loads<'a>(expr: &'a Expr, stmt: &'a Stmt, conditions: &mut Vec<Step<'a>>, all: &mut Vec<Access<'a>>) {
    let (test, arms): (&Expr, Vec<(&Expr, bool)>) = match &expr.kind {
        ExprKind::Load(element) => return all.push(Access { element, conditions: conditions.clone() }),
        ExprKind::Select(operands) => (&operands[0], vec![(&operands[1], true), (&operands[2], false)]),
        ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), operands) => {
            (&operands[0], vec![(&operands[1], *op == BinaryOp::And)])
        }
        _ => {
            for operand in expr.operands() {
                add_loads(operand, stmt, conditions, all);
            }
            return;
        }
    };
    add_loads(test, stmt, conditions, all);
    for (arm, truth) in arms {
        conditions.push(Step::Condition { test, truth, stmt });
        add_loads(arm, stmt, conditions, all);
        conditions.pop();
    }
}

impl Finder<'_> {
    fn stmt<'a>(&mut self, path: &Path<'a>, stmt: &'a Stmt) {
        if let StmtKind::Check { kind: CheckKind::Bounds, test, message, values: shown, help } = &stmt.kind {
            let fault = |values: Values<'_>| -> Option<String> {
                path.expr(test, values).filter(|holds| *holds == 0)?;
                Some(fill_in(message, [&path.sym(&shown[0], values)?, &path.sym(&shown[1], values)?]))
            };
            self.search(path, &[], &fault, help.unwrap_or(INDEX_HELP), stmt.span);
        }
        let mut accesses = Vec::new();
        if let StmtKind::Store(element, _) | StmtKind::Atomic { element, .. } = &stmt.kind {
            accesses.push(Access { element, conditions: Vec::new() });
        }
        let mut values: Vec<&Expr> = stmt.exprs();
        if let StmtKind::Raw(raw) = &stmt.kind {
            values.extend(
                raw.parts
                    .iter()
                    .filter_map(|part| if let RawPart::Value(value) = part { Some(value) } else { None }),
            );
        }
        for value in values {
            add_loads(value, stmt, &mut Vec::new(), &mut accesses);
        }
        for access in accesses {
            self.access(path, &access);
        }
    }

    fn access<'a>(&mut self, path: &Path<'a>, Access { element, conditions }: &Access<'a>) {
        let is_argument = |var: Var| -> bool {
            *path.ranges.origin(var) == Origin::Host && !self.checker.tables.counters.contains(&var)
        };
        let is_static = |bound: &[Sym; 2]| -> bool {
            bound.iter().all(|end| !path.ranges.expand(end).mentions(&mut |var: Var| is_argument(var)))
        };
        let mut may_fail = element.all_axes().filter(|axis| axis.bounds.iter().any(is_static));
        if may_fail.all(|axis| axis.may_exceed(&self.ranges).is_empty()) || !self.spend(path.steps.len()) {
            return;
        }
        let mark = self.ranges.mark();
        path.assume(&mut self.ranges);
        for condition in conditions {
            condition.assume(&mut self.ranges);
        }
        // The innermost view first: that is the one whose extent the source shows.
        let mut may_exceed = Vec::new();
        for (number, axis) in element.all_axes().enumerate() {
            may_exceed.extend(
                axis.may_exceed(&self.ranges)
                    .into_iter()
                    .rev()
                    .map(|excess| (number, &axis.start, excess.bound)),
            );
        }
        self.ranges.forget(mark);
        let quoted = self.checker.quote(element.span);
        for (number, start, [low, high]) in may_exceed {
            let index = start - low;
            let extent = high - low;
            let fault = |values: Values<'_>| -> Option<String> {
                let extent = path.sym(&extent, values)?;
                let index = path.sym(&index, values).filter(|index| !(0..extent).contains(index))?;
                Some(format!(
                    "index {index} is out of bounds for extent {extent}, on axis {number} of {quoted}"
                ))
            };
            self.search(path, conditions, &fault, INDEX_HELP, element.span);
        }
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.budget = self.budget.saturating_sub(steps);
        self.budget > 0
    }

    fn search<'a>(
        &mut self,
        path: &Path<'a>,
        conditions: &[Step<'a>],
        fault: Fault<'_>,
        help: &str,
        span: Span,
    ) {
        if self.errors.iter().any(|error| error.span == span) || !self.spend(path.steps.len()) {
            return;
        }
        let steps: Vec<&Step<'a>> = path.steps.iter().chain(conditions).collect();
        for is_exhausted in ROUNDS {
            let budget = ROUND_BUDGET.min(self.budget);
            let mut search =
                Search { path, fault, is_exhausted, budget, has_skipped: false, values: BTreeMap::new() };
            let outcome = search.from(&steps);
            self.spend(budget - search.budget);
            match outcome {
                Outcome::Found(message, causes) => {
                    let error = search.error(&message, &causes, &self.checker.function.index_values, span);
                    return self.errors.push(error.help(help));
                }
                Outcome::Missed(_) if !search.has_skipped => return,
                Outcome::Missed(_) => {}
            }
        }
    }
}

/// The result of a search, with the indices that it depends on.
enum Outcome {
    Found(String, BTreeSet<Var>),
    Missed(BTreeSet<Var>),
}

/// A backtracking search, which tries no more values of an index that a miss did not depend on.
struct Search<'s, 'a> {
    path: &'s Path<'a>,
    fault: Fault<'s>,
    is_exhausted: fn(&Origin) -> bool,
    budget: usize,
    /// The search has left out values of an index that mattered.
    has_skipped: bool,
    values: BTreeMap<Var, i128>,
}

impl Search<'_, '_> {
    /// The result of `work`, with the indices that it has asked for.
    fn evaluate<T>(&self, work: impl FnOnce(Values<'_>) -> T) -> (T, BTreeSet<Var>) {
        let asked = RefCell::new(BTreeSet::new());
        let result = work(&|var: Var| {
            let value = *self.values.get(&var)?;
            asked.borrow_mut().insert(var);
            Some(value)
        });
        (result, asked.into_inner())
    }

    fn from(&mut self, steps: &[&Step<'_>]) -> Outcome {
        for (at, step) in steps.iter().enumerate() {
            self.budget = self.budget.saturating_sub(1);
            match step {
                Step::Unknown => return Outcome::Missed(BTreeSet::new()),
                Step::Condition { test, truth, .. } => {
                    let (value, causes) = self.evaluate(|values: Values<'_>| self.path.expr(test, values));
                    if value.map(|value| value != 0) != Some(*truth) {
                        return Outcome::Missed(causes);
                    }
                }
                Step::Loop { var, bound, may_end_early: true, stmt } => {
                    return self.iterate(*var, bound, stmt.bodies()[0], &steps[at + 1..]);
                }
                Step::Level { var, bound } | Step::Loop { var, bound, .. } => {
                    return self.vary(*var, bound, &steps[at + 1..]);
                }
            }
        }
        match self.evaluate(self.fault) {
            (Some(message), causes) => Outcome::Found(message, causes),
            (None, causes) => Outcome::Missed(causes),
        }
    }

    /// Tries the iterations of a loop in order, until one may end it.
    fn iterate(&mut self, var: Var, bound: &Sym, body: &[Stmt], rest: &[&Step<'_>]) -> Outcome {
        let (count, mut all) = self.evaluate(|values: Values<'_>| self.path.sym(bound, values));
        let cost = flatten(body).len();
        for value in 0..count.unwrap_or(0) {
            self.values.insert(var, value);
            match self.from(rest) {
                Outcome::Missed(causes) if causes.contains(&var) => all.extend(causes),
                Outcome::Missed(causes) => {
                    all.extend(causes);
                    break;
                }
                found => return found,
            }
            let (jump, causes) = self.evaluate(|values: Values<'_>| self.path.jump_taken(body, values));
            all.extend(causes);
            self.budget = self.budget.saturating_sub(cost);
            if self.budget == 0 || !matches!(jump, Some(None | Some(Jump::Continue))) {
                break;
            }
        }
        all.remove(&var);
        Outcome::Missed(all)
    }

    /// Tries values of `var` below `bound`.
    fn vary(&mut self, var: Var, bound: &Sym, rest: &[&Step<'_>]) -> Outcome {
        let (count, mut all) = self.evaluate(|values: Values<'_>| self.path.sym(bound, values));
        let count = count.unwrap_or(0);
        let is_exhausted = (self.is_exhausted)(self.path.ranges.origin(var));
        let between = if is_exhausted { 1..count - 1 } else { 0..0 };
        for value in [0, count - 1].into_iter().take(count.clamp(0, 2) as usize).chain(between) {
            if self.budget == 0 {
                break;
            }
            self.budget -= 1;
            self.values.insert(var, value);
            match self.from(rest) {
                Outcome::Missed(causes) if causes.contains(&var) => all.extend(causes),
                settled => return settled,
            }
        }
        self.has_skipped |= count > 2 && !is_exhausted;
        all.remove(&var);
        Outcome::Missed(all)
    }

    fn error(
        &self,
        message: &str,
        causes: &BTreeSet<Var>,
        index_values: &HashMap<Var, Sym>,
        span: Span,
    ) -> Diagnostic {
        let show = |var: &Var| -> Option<String> {
            let value = self.path.sym(index_values.get(var)?, &|var: Var| self.values.get(&var).copied())?;
            Some(format!("{} = {value}", self.path.ranges.name(*var)))
        };
        let example: Vec<String> = causes.iter().filter_map(show).collect();
        let example =
            if example.is_empty() { String::new() } else { format!(", for {}", example.join(", ")) };
        Diagnostic::new(span, format!("{message}{example}"))
    }
}
