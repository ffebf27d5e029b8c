//! Finds formulas for indices that are worked out from counters, which are scalars that move in even steps.
//!
//! ```text
//! var i: s32 = 64 * b + t
//! loop {
//!   let a = 2 * i + 1            // a is 2 * (64 * b + t + 128 * steps) + 1, for some whole number of steps
//!   i = i + 128
//! }
//! ```
//!
//! Such a formula shows that the 64 threads of this grid-stride loop never meet at an element, however far each has come.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::{INDEX_LIMIT, Origin, Ranges, Sym, Var};
use crate::ir::{BinaryOp, Expr, ExprKind, Id, Scalar, Stmt, StmtKind, View, flatten};

/// A thread index with a larger factor could wrap round in 32 bits, and so give two threads one value.
const MAX_THREAD_FACTOR: i128 = 1 << 21;

/// The formula of each index that has one.
pub(crate) struct Counters(BTreeMap<Var, Sym>);

/// A scalar whose value is always `start` plus a multiple of `step`. The step is 0 if it is never assigned.
struct Progression {
    start: Sym,
    step: Sym,
}

struct Finder<'a> {
    ranges: &'a mut Ranges,
    scalars: BTreeMap<Id<Scalar>, Progression>,
    indices: BTreeMap<Var, Sym>,
}

impl Counters {
    /// It adds a variable to `ranges` for each unknown number of steps.
    pub fn new(body: &[Stmt], ranges: &mut Ranges) -> Counters {
        let stmts = flatten(body);
        let mut assignments: BTreeMap<Id<Scalar>, Vec<&Expr>> = BTreeMap::new();
        let mut given_to_cpp = BTreeSet::new();
        for stmt in &stmts {
            match &stmt.kind {
                StmtKind::Assign(id, value) => assignments.entry(*id).or_default().push(value),
                StmtKind::Raw(raw) => given_to_cpp.extend(raw.scalars()),
                _ => {}
            }
        }
        let mut finder = Finder { ranges, scalars: BTreeMap::new(), indices: BTreeMap::new() };
        // A step may name a scalar that is declared after its counter, so the first walk finds the values of those.
        for follows_counters in [false, true] {
            for stmt in &stmts {
                match &stmt.kind {
                    StmtKind::Declare(id, start) if !given_to_cpp.contains(id) => {
                        let assigned = assignments.get(id).map_or(&[][..], Vec::as_slice);
                        if (follows_counters || assigned.is_empty())
                            && let Some(progression) = finder.progression(*id, start, assigned)
                        {
                            finder.scalars.insert(*id, progression);
                        }
                    }
                    StmtKind::Let(var, value) if *finder.ranges.origin(*var) == Origin::Opaque => {
                        if let Some(formula) = finder.formula(value) {
                            finder.indices.insert(*var, formula);
                        }
                    }
                    _ => {}
                }
            }
        }
        Counters(finder.indices)
    }

    /// `view` with formulas in place of its indices, if any of them has one.
    pub fn substitute(&self, view: &View, ranges: &Ranges) -> Option<View> {
        let has_formula =
            |sym: &Sym| -> bool { ranges.expand(sym).mentions(&mut |var: Var| self.0.contains_key(&var)) };
        if self.0.is_empty() || !view.coordinates().chain([&view.base]).any(has_formula) {
            return None;
        }
        let view = view.with_syms(&|sym: &Sym| substituted(sym, &self.0, ranges));
        let is_exact = view.syms().all(Sym::is_representable);
        is_exact.then_some(view)
    }
}

fn substituted(sym: &Sym, formulas: &BTreeMap<Var, Sym>, ranges: &Ranges) -> Sym {
    ranges.expand(sym).substituted(&|var: Var| formulas.get(&var).cloned())
}

/// Whether arithmetic in the type of `value` is wide enough to be taken as exact.
fn is_wide_integer(value: &Expr) -> bool {
    !value.ty.is_float() && value.ty.bytes() >= 4
}

/// `value` without the conversions between wide integers around it.
fn unconverted(value: &Expr) -> &Expr {
    match &value.kind {
        ExprKind::Convert(operand) if is_wide_integer(value) && is_wide_integer(operand) => {
            unconverted(operand)
        }
        _ => value,
    }
}

/// What `value` adds to the scalar `id` or takes from it, if that is all that it does.
fn step_in(value: &Expr, id: Id<Scalar>) -> Option<&Expr> {
    let ExprKind::Binary(op, operands) = &unconverted(value).kind else { return None };
    let [left, right] = &**operands;
    let is_counter = |operand: &Expr| -> bool { unconverted(operand).kind == ExprKind::Scalar(id) };
    match op {
        BinaryOp::Add | BinaryOp::Subtract if is_counter(left) => Some(right),
        BinaryOp::Add if is_counter(right) => Some(left),
        _ => None,
    }
}

impl Finder<'_> {
    /// Describes the scalar `id`, if all the values that are `assigned` to it move it by the same step.
    fn progression(&mut self, id: Id<Scalar>, start: &Expr, assigned: &[&Expr]) -> Option<Progression> {
        let start = self.formula(start)?;
        let mut common: Option<Sym> = None;
        for value in assigned {
            let step = self.formula(step_in(value, id)?)?;
            let varies = step
                .mentions(&mut |var: Var| !matches!(self.ranges.origin(var), Origin::Host | Origin::Block));
            if varies || *common.get_or_insert_with(|| step.clone()) != step {
                return None;
            }
        }
        Some(Progression { start, step: common.unwrap_or_default() })
    }

    fn formula(&mut self, value: &Expr) -> Option<Sym> {
        if !is_wide_integer(value) {
            return None;
        }
        let formula = match &value.kind {
            ExprKind::Index(sym) => substituted(sym, &self.indices, self.ranges),
            ExprKind::Int(constant) => Sym::from(*constant),
            ExprKind::Scalar(id) => self.read(*id)?,
            ExprKind::Convert(operand) => self.formula(operand)?,
            // An index that this changes is outside every tensor.
            ExprKind::Call(name, operands) if name == "clamp_index" => self.formula(&operands[0])?,
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply), operands) => {
                let left = self.formula(&operands[0])?;
                let right = self.formula(&operands[1])?;
                match op {
                    BinaryOp::Add => left + right,
                    BinaryOp::Subtract => left - right,
                    _ => left * right,
                }
            }
            _ => return None,
        };
        let mut is_thread_index =
            |var: Var| -> bool { matches!(self.ranges.origin(var), Origin::Thread { .. }) };
        let (large, _) = formula.partition(|term| term.coefficient.abs() > MAX_THREAD_FACTOR);
        (formula.is_representable() && !large.mentions(&mut is_thread_index)).then_some(formula)
    }

    /// The value of one read of a scalar. A counter may move between two reads, so each has its own number of steps.
    fn read(&mut self, id: Id<Scalar>) -> Option<Sym> {
        let Progression { start, step } = self.scalars.get(&id)?;
        if step.is(0) {
            return Some(start.clone());
        }
        let limit = Sym::from(i128::from(INDEX_LIMIT));
        let steps = self.ranges.declare("steps", Origin::Opaque, &-&limit, &limit);
        Some(step * steps + start)
    }
}
