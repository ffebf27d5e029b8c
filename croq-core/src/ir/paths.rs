//! The way to each statement of a launch, and what its expressions come to for given values of the indices.
//!
//! A proof says that a fault cannot happen. This finds an example in which it does.

use crate::base::source::Span;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::{
    BinaryOp, Branch, Expr, ExprKind, HostStmt, HostTest, Jump, Launch, Stmt, StmtKind, UnaryOp, Unroll,
    Variable, flatten,
};
use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Ranges, Sym, Var};
use crate::base::types::Type;

/// The definitions that one evaluation may look through.
const FUEL: u32 = 256;

/// Gives the values of the indices and arguments that are chosen.
pub(crate) type Values<'a> = &'a dyn Fn(Var) -> Option<i128>;

/// One thing that a run passes on its way to a statement.
#[derive(Clone)]
pub(crate) enum Step<'a> {
    /// An index of a parallel level takes each value below its bound.
    Level { var: Var, bound: Sym },
    /// So does that of a loop, unless a jump may end it. Then only the first iteration is sure.
    Loop { var: Var, bound: Sym, may_end_early: bool, stmt: &'a Stmt },
    /// The test of this branch has come out so.
    Condition { test: &'a Expr, truth: bool, stmt: &'a Stmt },
    /// A jump has not been taken, for reasons that no single test states.
    Unknown,
}

impl Step<'_> {
    /// Tells `ranges` what holds past this step.
    pub fn assume(&self, ranges: &mut Ranges) {
        match self {
            Step::Level { bound, .. } | Step::Loop { bound, .. } => ranges.assume(&(bound - 1)),
            Step::Condition { test, truth, .. } => test.assume(*truth, ranges),
            Step::Unknown => {}
        }
    }
}

pub(crate) struct Path<'a> {
    pub ranges: &'a Ranges,
    /// Outermost first.
    pub steps: Vec<Step<'a>>,
    /// While the walk is in the host code: the launches that it has still to reach.
    launches: &'a [Launch],
    /// The variables that keep the value that they are declared with.
    definitions: BTreeMap<Variable, &'a Expr>,
    fuel: Cell<u32>,
}

type Visit<'a, 'v> = &'v mut dyn FnMut(&Path<'a>, &'a Stmt) -> Result<()>;

/// The kinds of jump that can leave some statements.
#[derive(Clone, Copy, Default)]
struct Jumps {
    exits: bool,
    breaks: bool,
    continues: bool,
}

impl Jumps {
    fn of(body: &[Stmt]) -> Jumps {
        let mut all = Jumps::default();
        for stmt in body {
            match stmt.kind {
                StmtKind::Jump(Jump::Exit) => all.exits = true,
                StmtKind::Jump(Jump::Break) => all.breaks = true,
                StmtKind::Jump(Jump::Continue) => all.continues = true,
                _ => {}
            }
            let is_loop = matches!(stmt.kind, StmtKind::Loop { .. });
            for inner in stmt.bodies().into_iter().map(Jumps::of) {
                all.exits |= inner.exits;
                all.breaks |= inner.breaks && !is_loop;
                all.continues |= inner.continues && !is_loop;
            }
        }
        all
    }

    fn any(self) -> bool {
        self.exits || self.breaks || self.continues
    }
}

impl<'a> Path<'a> {
    /// Visits every statement of `launch` in source order, with the path to it.
    pub fn walk(launch: &'a Launch, ranges: &'a Ranges, visit: Visit<'a, '_>) -> Result<()> {
        Path::new(ranges, &[]).launch(launch, visit)
    }

    /// The same for all the launches of a function. `control_flow` comes from [`host_control_flow`].
    pub fn walk_function(
        control_flow: &'a [Stmt],
        launches: &'a [Launch],
        ranges: &'a Ranges,
        visit: Visit<'a, '_>,
    ) -> Result<()> {
        Path::new(ranges, launches).body(control_flow, visit)
    }

    fn new(ranges: &'a Ranges, launches: &'a [Launch]) -> Path<'a> {
        Path { ranges, steps: Vec::new(), launches, definitions: BTreeMap::new(), fuel: Cell::new(0) }
    }

    fn launch(&mut self, launch: &'a Launch, visit: Visit<'a, '_>) -> Result<()> {
        let outer = self.steps.len();
        let rank = launch.cluster.map(|(rank, size)| (rank, Sym::from(size)));
        let blocks = rank.into_iter().chain(launch.grid.iter().cloned());
        self.steps.extend(blocks.map(|(var, bound)| Step::Level { var, bound }));
        self.definitions = definitions(&launch.body);
        self.body(&launch.body, visit)?;
        self.definitions.clear();
        self.steps.truncate(outer);
        Ok(())
    }

    fn body(&mut self, body: &'a [Stmt], visit: Visit<'a, '_>) -> Result<()> {
        let outer = self.steps.len();
        for stmt in body {
            visit(self, stmt)?;
            self.descend(stmt, visit)?;
            let StmtKind::If { then, otherwise, .. } = &stmt.kind else {
                self.steps.extend(Jumps::of(std::slice::from_ref(stmt)).any().then_some(Step::Unknown));
                continue;
            };
            let staying = match stmt.aftermath() {
                Some((test, truth)) => {
                    self.steps.push(Step::Condition { test, truth, stmt });
                    if truth { vec![then] } else { vec![otherwise] }
                }
                None => vec![then, otherwise],
            };
            self.steps.extend(staying.iter().any(|arm| Jumps::of(arm).any()).then_some(Step::Unknown));
        }
        self.steps.truncate(outer);
        Ok(())
    }

    fn descend(&mut self, stmt: &'a Stmt, visit: Visit<'a, '_>) -> Result<()> {
        if matches!(stmt.kind, StmtKind::Block(_))
            && let Some((launch, later)) = std::mem::take(&mut self.launches).split_first()
        {
            self.launch(launch, visit)?;
            self.launches = later;
            return Ok(());
        }
        for (position, body) in stmt.bodies().into_iter().enumerate() {
            let outer = self.steps.len();
            match &stmt.kind {
                StmtKind::If { test, .. } => {
                    self.steps.push(Step::Condition { test, truth: position == 0, stmt })
                }
                StmtKind::Loop { var, bound, .. } => {
                    let jumps = Jumps::of(body);
                    let bound = bound.clone().unwrap_or(1.into());
                    self.steps.push(Step::Loop {
                        var: *var,
                        bound,
                        may_end_early: jumps.exits || jumps.breaks,
                        stmt,
                    });
                }
                StmtKind::Parallel { vars, .. } => {
                    let level = |var: &Var| -> Step<'a> {
                        Step::Level { var: *var, bound: &self.ranges.bounds(*var)[1] + 1 }
                    };
                    let levels: Vec<Step<'a>> = vars.iter().map(level).collect();
                    self.steps.extend(levels);
                }
                _ => {}
            }
            self.body(body, visit)?;
            self.steps.truncate(outer);
        }
        Ok(())
    }

    /// Tells `ranges` what holds here.
    pub fn assume(&self, ranges: &mut Ranges) {
        for step in &self.steps {
            step.assume(ranges);
        }
    }

    /// What `variable` is declared as, if it keeps that value.
    pub fn definition(&self, variable: Variable) -> Option<&'a Expr> {
        self.definitions.get(&variable).copied()
    }

    pub fn sym(&self, sym: &Sym, values: Values<'_>) -> Option<i128> {
        self.fuel.set(FUEL);
        self.evaluate_sym(sym, values)
    }

    /// The value of an integer or a condition, unless data goes into it.
    pub fn expr(&self, expr: &Expr, values: Values<'_>) -> Option<i128> {
        self.fuel.set(FUEL);
        self.evaluate(expr, values)
    }

    /// The jump that leaves `body`, if any does. It is `None` where that is not known.
    pub fn jump_taken(&self, body: &[Stmt], values: Values<'_>) -> Option<Option<Jump>> {
        for stmt in body.iter().filter(|stmt| Jumps::of(std::slice::from_ref(stmt)).any()) {
            let taken = match &stmt.kind {
                StmtKind::Jump(jump) => Some(*jump),
                StmtKind::Block(inner) => self.jump_taken(inner, values)?,
                StmtKind::If { test, then, otherwise, .. } => {
                    self.jump_taken(if self.expr(test, values)? != 0 { then } else { otherwise }, values)?
                }
                _ => return None,
            };
            if taken.is_some() {
                return Some(taken);
            }
        }
        Some(None)
    }

    fn evaluate_sym(&self, sym: &Sym, values: Values<'_>) -> Option<i128> {
        sym.evaluate(&|var| match self.ranges.origin(var) {
            Origin::Named(value) => self.evaluate_sym(value, values),
            Origin::Opaque => self.look_through(Variable::Index(var), values),
            _ => values(var),
        })
    }

    fn look_through(&self, variable: Variable, values: Values<'_>) -> Option<i128> {
        self.fuel.set(self.fuel.get().checked_sub(1)?);
        self.evaluate(self.definition(variable)?, values)
    }

    fn evaluate(&self, expr: &Expr, values: Values<'_>) -> Option<i128> {
        let value = |operand: &Expr| -> Option<i128> { self.evaluate(operand, values) };
        let exact = match &expr.kind {
            _ if expr.ty.is_float() => return None,
            ExprKind::Index(sym) => return self.evaluate_sym(sym, values),
            ExprKind::Int(constant) => *constant,
            ExprKind::Scalar(id) => self.look_through(Variable::Scalar(*id), values)?,
            ExprKind::Unary(UnaryOp::Not, operand) => (value(operand)? == 0).into(),
            ExprKind::Convert(operand) if expr.ty == Type::Bool => (value(operand)? != 0).into(),
            ExprKind::Convert(operand) => value(operand)?,
            ExprKind::Select(operands) => value(&operands[if value(&operands[0])? != 0 { 1 } else { 2 }])?,
            ExprKind::Binary(op, operands) => match (op, value(&operands[0])?) {
                (BinaryOp::And, 0) => 0,
                (BinaryOp::Or, 1) => 1,
                (_, left) => op.fold(left, value(&operands[1])?)?,
            },
            _ => return None,
        };
        let (least, greatest) = expr.ty.limits();
        (least..=greatest).contains(&exact).then_some(exact)
    }
}

fn definitions(body: &[Stmt]) -> BTreeMap<Variable, &Expr> {
    let stmts = flatten(body);
    let mut changed: BTreeSet<Variable> = stmts.iter().filter_map(|stmt| stmt.target()).collect();
    for stmt in &stmts {
        if let StmtKind::Raw(raw) = &stmt.kind {
            changed.extend(raw.scalars().map(Variable::Scalar));
        }
    }
    let mut definitions = BTreeMap::new();
    for stmt in stmts {
        match &stmt.kind {
            StmtKind::Let(var, value) => definitions.insert(Variable::Index(*var), value),
            StmtKind::Declare(id, value) => definitions.insert(Variable::Scalar(*id), value),
            _ => None,
        };
    }
    definitions.retain(|variable, _| !changed.contains(variable));
    definitions
}

/// The host's loops, branches and jumps as statements that a [`Path`] can follow. Each launch is an empty block.
pub(crate) fn host_control_flow(program: &[HostStmt]) -> Vec<Stmt> {
    let convert = |stmt: &HostStmt| -> Option<StmtKind> {
        Some(match stmt {
            HostStmt::Require(_) => return None,
            HostStmt::Launch(_) => StmtKind::Block(Vec::new()),
            HostStmt::Jump(jump) => StmtKind::Jump(*jump),
            HostStmt::Loop { var, bound, body } => StmtKind::Loop {
                var: *var,
                bound: bound.clone(),
                unroll: Unroll::Auto,
                body: host_control_flow(body),
            },
            HostStmt::If { test, then, otherwise } => {
                let test = match test {
                    HostTest::Known(truth) => Expr::test(truth.clone(), BinaryOp::NotEqual, Sym::default()),
                    HostTest::Fetched { .. } => Expr::call("fetched", [], Type::Bool),
                };
                StmtKind::If {
                    test,
                    kind: Branch::If,
                    then: host_control_flow(then),
                    otherwise: host_control_flow(otherwise),
                }
            }
        })
    };
    program.iter().filter_map(convert).map(|kind| Stmt::new(kind, Span::default())).collect()
}
