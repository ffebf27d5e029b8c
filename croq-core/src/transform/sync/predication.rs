//! Lets a barrier stand inside a branch that only some threads take, by turning the branch into predicates.
//!
//! ```text
//! if t < n {                    predicated t < n {
//!   s[t] = x[t]                   s[t] = x[t]
//!   barrier block               }
//!   y[t] = s[0]           =>    barrier block
//! }                             predicated t < n {
//!                                 y[t] = s[0]
//!                               }
//! ```
//!
//! Every thread then walks through the branch, and only those that its condition holds for have any effect. `exit`,
//! `continue` and `break` become flags in the predicate. A loop whose end the idle threads cannot work out goes on for as
//! long as a vote finds one thread that is still in it.

use std::collections::BTreeSet;

use crate::base::diagnostic::Result;
use crate::base::sym::{Origin, Sym, Var};
use crate::base::types::Type;
use crate::ir::{
    AtomicOp, BinaryOp, Branch, Buffer, ExecInfo, Expr, ExprKind, Id, Jump, Launch, Level, MAX_THREADS,
    Scalar, Space, Stmt, StmtKind, Sync, Tables, Threads, Unroll, View, flatten,
};
use crate::transform::Context;

/// A predicate repeats the conditions of at most this many earlier jumps, so that its length stays bounded.
const MAX_IMPLIED_TESTS: usize = 8;

/// What must hold for a thread to run a statement.
#[derive(Clone, Default)]
struct Scope {
    /// Conditions that keep their values, and flags. Each is evaluated only if those before it hold.
    tests: Vec<Expr>,
    /// The flags that `break` and `continue` clear, where those are not real jumps.
    running: Option<Id<Scalar>>,
    iterating: Option<Id<Scalar>>,
}

impl Scope {
    fn and(&self, test: Expr) -> Scope {
        Scope { tests: [&self.tests[..], &[test]].concat(), ..self.clone() }
    }
}

struct Predicator<'a> {
    tables: &'a mut Tables,
    threads: u32,
    /// The flag that `exit` clears, from the first place where one may have run.
    alive: Option<Id<Scalar>>,
    /// The indices that have no value in idle threads.
    predicated: BTreeSet<Var>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    apply(launch, context.tables);
    Ok(())
}

fn apply(launch: &mut Launch, tables: &mut Tables) {
    if divergent_barrier(&launch.body).is_none() {
        return;
    }
    let first = launch.body[0].sibling(StmtKind::Block(Vec::new()));
    let mut predicator =
        Predicator { tables, threads: launch.threads, alive: None, predicated: BTreeSet::new() };
    launch.body = predicator.body(std::mem::take(&mut launch.body), &Scope::default());
    if let Some(alive) = predicator.alive {
        launch.body.insert(0, first.sibling(StmtKind::Declare(alive, true.into())));
    }
}

/// The widest barrier in `body` that diverged threads must come to, if there is one.
fn divergent_barrier(body: &[Stmt]) -> Option<Level> {
    let level = |stmt: &Stmt| -> Option<Level> {
        match stmt.kind {
            StmtKind::Sync(Sync::Barrier(level)) => Some(level).filter(|level| *level > stmt.exec.uniform),
            StmtKind::RenewMBarrier { .. } => Some(Level::Block).filter(|level| *level > stmt.exec.uniform),
            _ => stmt.exec.election,
        }
    };
    flatten(body).into_iter().filter_map(level).max()
}

/// Whether `body` has this jump, for the loop that it is in.
fn has_jump(body: &[Stmt], jump: Jump) -> bool {
    body.iter().any(|stmt| match stmt.kind {
        StmtKind::Jump(found) => found == jump,
        StmtKind::Loop { .. } => false,
        _ => stmt.bodies().into_iter().any(|inner| has_jump(inner, jump)),
    })
}

/// Whether `test` has the same value wherever it is evaluated.
fn is_stable(test: &Expr, tables: &Tables) -> bool {
    let mut is_stable = true;
    test.walk(&mut |part| match part.kind {
        ExprKind::Scalar(id) => is_stable &= !tables.scalars[id].is_mutable,
        ExprKind::Load(_) | ExprKind::Register(..) => is_stable = false,
        _ => {}
    });
    is_stable
}

/// Gives `branch` a test that can be evaluated again later. Returns the declaration that must then precede it.
pub(crate) fn keep_test(branch: &mut Stmt, tables: &mut Tables) -> Option<Stmt> {
    let StmtKind::If { test, .. } = &mut branch.kind else { return None };
    if is_stable(test, tables) {
        return None;
    }
    let taken =
        tables.scalars.alloc(Scalar { name: "is_taken".to_string(), ty: Type::Bool, is_mutable: false });
    // These add nothing to the test, but bounds are proved from them.
    let stable = test.conjuncts().into_iter().filter(|part| is_stable(part, tables)).cloned();
    let kept = stable.fold(read(taken, Type::Bool), |all, part| Expr::test(all, BinaryOp::And, part));
    let original = std::mem::replace(test, kept);
    Some(branch.sibling(StmtKind::Declare(taken, original)))
}

fn read(id: Id<Scalar>, ty: Type) -> Expr {
    Expr { kind: ExprKind::Scalar(id), ty }
}

/// Makes `body` run only in the threads that pass `test`. What it declares stays in scope.
fn predicated(test: Option<Expr>, body: Vec<Stmt>) -> Vec<Stmt> {
    let (Some(test), Some(first)) = (test, body.first()) else { return body };
    let beside = first.sibling(StmtKind::Block(Vec::new()));
    vec![Stmt {
        kind: StmtKind::If { test, kind: Branch::Predicated, then: body, otherwise: Vec::new() },
        ..beside
    }]
}

fn leave_if(test: Expr, beside: &Stmt) -> Stmt {
    let then = vec![beside.sibling(StmtKind::Jump(Jump::Break))];
    beside.sibling(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() })
}

impl Predicator<'_> {
    fn variable(&mut self, name: &str, ty: Type) -> Id<Scalar> {
        self.tables.scalars.alloc(Scalar { name: name.to_string(), ty, is_mutable: true })
    }

    fn alive(&mut self) -> Id<Scalar> {
        let alive = self.alive.unwrap_or_else(|| self.variable("is_alive", Type::Bool));
        *self.alive.insert(alive)
    }

    fn predicate(&self, scope: &Scope) -> Option<Expr> {
        let tests =
            self.alive.map(|alive| read(alive, Type::Bool)).into_iter().chain(scope.tests.iter().cloned());
        tests.reduce(|earlier, test| Expr::test(earlier, BinaryOp::And, test))
    }

    /// Whether `body` has an `exit` that some threads come to without the others.
    fn exits_divergently(&self, body: &[Stmt]) -> bool {
        flatten(body).iter().any(|stmt| {
            matches!(stmt.kind, StmtKind::Jump(Jump::Exit))
                && (stmt.exec.uniform < Level::Block || stmt.exec.active != Threads::range(0..self.threads))
        })
    }

    /// Whether `stmt` has a jump that is to clear a flag instead.
    fn clears_flag(&self, stmt: &Stmt, scope: &Scope) -> bool {
        let stmt = std::slice::from_ref(stmt);
        self.exits_divergently(stmt)
            || (scope.running.is_some() && has_jump(stmt, Jump::Break))
            || (scope.iterating.is_some() && has_jump(stmt, Jump::Continue))
    }

    fn body(&mut self, body: Vec<Stmt>, scope: &Scope) -> Vec<Stmt> {
        let mut scope = scope.clone();
        let mut done = Vec::new();
        // The statements since the last one that all threads must come to.
        let mut run = Vec::new();
        let most_tests = scope.tests.len() + MAX_IMPLIED_TESTS;
        for mut stmt in body {
            let aftermath = stmt.aftermath().filter(|(test, _)| is_stable(test, self.tables));
            let aftermath =
                aftermath.map(|(test, truth)| if truth { test.clone() } else { test.clone().negated() });
            let clears_flag = self.clears_flag(&stmt, &scope);
            let predicate = self.predicate(&scope);
            if let Some(level) = divergent_barrier(std::slice::from_ref(&stmt)) {
                done.extend(self.close(predicate, std::mem::take(&mut run)));
                done.extend(self.open(stmt, level, &scope));
            } else if clears_flag {
                self.replace_jumps(&mut stmt, &scope);
                run.push(stmt);
                done.extend(self.close(predicate, std::mem::take(&mut run)));
            } else if matches!(stmt.kind, StmtKind::DeclareLocal(_) | StmtKind::DeclareAccumulator(_)) {
                done.extend(self.close(predicate, std::mem::take(&mut run)));
                done.push(stmt);
            } else {
                run.push(stmt);
            }
            // The flag implies it, but bounds are proved from the condition.
            if let Some(test) = aftermath
                && clears_flag
                && scope.tests.len() < most_tests
            {
                scope.tests.push(test);
            }
        }
        done.extend(self.close(self.predicate(&scope), run));
        done
    }

    /// Puts a `run` of statements with no barrier under `predicate`.
    fn close(&mut self, predicate: Option<Expr>, run: Vec<Stmt>) -> Vec<Stmt> {
        for stmt in run.iter().filter(|_| predicate.is_some()) {
            if let StmtKind::Let(var, _) = stmt.kind {
                self.predicated.insert(var);
            }
        }
        predicated(predicate, run)
    }

    /// Turns the jumps of `stmt` into assignments to flags. It has no barrier, so its branches and loops can stay.
    fn replace_jumps(&mut self, stmt: &mut Stmt, scope: &Scope) {
        let flags = scope.running.into_iter().chain(scope.iterating).map(|flag| read(flag, Type::Bool));
        let mut inner = Scope { tests: flags.collect(), ..scope.clone() };
        let beside = stmt.sibling(StmtKind::Block(Vec::new()));
        match &mut stmt.kind {
            StmtKind::Jump(jump) => {
                let flag = match jump {
                    Jump::Exit => Some(self.alive()),
                    Jump::Break => scope.running,
                    Jump::Continue => scope.iterating,
                };
                stmt.kind = StmtKind::Assign(flag.expect("this jump has a flag"), false.into());
            }
            StmtKind::Loop { body, .. } => {
                inner = Scope::default();
                body.insert(0, leave_if(read(self.alive(), Type::Bool).negated(), &beside));
                let rest = body.split_off(1);
                body.extend(self.body(rest, &inner));
            }
            _ => {
                for body in stmt.bodies_mut() {
                    *body = self.body(std::mem::take(body), &inner);
                }
            }
        }
    }

    /// Rewrites `stmt` so that all of its active threads come to the barriers of `level` inside it.
    fn open(&mut self, mut stmt: Stmt, level: Level, scope: &Scope) -> Vec<Stmt> {
        let is_whole = self.predicate(scope).is_none() && stmt.exec.parting >= level;
        match stmt.kind {
            _ if stmt.exec.election.is_some() => self.elect(stmt, level, scope),
            StmtKind::If { kind: Branch::Predicated, then, .. } => self.body(then, scope),
            StmtKind::If { .. } if !is_whole => self.open_branch(stmt, scope),
            StmtKind::Loop { .. } => self.open_loop(stmt, level, scope),
            _ => {
                for body in stmt.bodies_mut() {
                    *body = self.body(std::mem::take(body), scope);
                }
                vec![stmt]
            }
        }
    }

    fn open_branch(&mut self, mut stmt: Stmt, scope: &Scope) -> Vec<Stmt> {
        let beside = stmt.sibling(StmtKind::Block(Vec::new()));
        let declaration = keep_test(&mut stmt, self.tables);
        let mut done = predicated(self.predicate(scope), declaration.into_iter().collect());
        let StmtKind::If { test, then, otherwise, .. } = stmt.kind else { unreachable!("it is a branch") };
        for (arm, test) in [(then, test.clone()), (otherwise, test.negated())] {
            // The threads that are known now to stay out can skip it, barriers and all.
            let Some(executing) = arm.first().map(|first| first.exec.active) else { continue };
            let kind = StmtKind::Block(self.body(arm, &scope.and(test)));
            done.push(Stmt { kind, exec: ExecInfo { executing, ..beside.exec }, span: beside.span });
        }
        done
    }

    fn open_loop(&mut self, stmt: Stmt, level: Level, scope: &Scope) -> Vec<Stmt> {
        let is_uneven = stmt.exec.parting < level;
        let beside = stmt.sibling(StmtKind::Block(Vec::new()));
        let StmtKind::Loop { var, bound, unroll, body } = stmt.kind else { return vec![stmt] };
        if self.exits_divergently(&body) {
            self.alive();
        }
        let mut inner = Scope { tests: scope.tests.clone(), running: None, iterating: None };
        let is_predicated = self.predicate(scope).is_some();
        if !is_predicated && body[0].exec.uniform >= level {
            let body = self.body(body, &inner);
            return vec![beside.sibling(StmtKind::Loop { var, bound, unroll, body })];
        }
        let known = bound.as_ref().map(|bound| self.tables.ranges.expand(bound)).filter(|bound| {
            let is_unknown =
                bound.may_divide_by_zero() || bound.mentions(&mut |index| self.predicated.contains(&index));
            !(is_uneven || has_jump(&body, Jump::Break) || (is_predicated && is_unknown))
        });
        let mut before = Vec::new();
        let mut start = Vec::new();
        if known.is_none() {
            let running = self.variable("is_running", Type::Bool);
            before.push(beside.sibling(StmtKind::Declare(running, true.into())));
            inner = Scope { running: Some(running), ..inner.and(read(running, Type::Bool)) };
            if let Some(bound) = &bound {
                start = self.count_by_hand(var, bound, &inner, &beside, &mut before);
            }
            let level = level.min(beside.exec.attainable);
            let first = self.first_thread(level, self.predicate(&inner), &beside, &mut start);
            start.push(leave_if(Expr::test(first, BinaryOp::Equal, nobody()), &beside));
        }
        if has_jump(&body, Jump::Continue) {
            let iterating = self.variable("is_iterating", Type::Bool);
            start.push(beside.sibling(StmtKind::Declare(iterating, true.into())));
            inner = Scope { iterating: Some(iterating), ..inner.and(read(iterating, Type::Bool)) };
        }
        start.extend(self.body(body, &inner));
        let unroll = if known.is_some() { unroll } else { Unroll::Auto };
        before.push(beside.sibling(StmtKind::Loop { var, bound: known, unroll, body: start }));
        before
    }

    /// The statements that start each iteration of a loop which has lost its `bound`. They define its index, and stop
    /// each thread that has come to its own bound. The declaration of their counter goes to `before`.
    fn count_by_hand(
        &mut self,
        var: Var,
        bound: &Sym,
        scope: &Scope,
        beside: &Stmt,
        before: &mut Vec<Stmt>,
    ) -> Vec<Stmt> {
        let number = |value: i128| -> Expr { Expr::int(value, Type::S64) };
        let counter = self.variable("iteration", Type::S64);
        before.push(beside.sibling(StmtKind::Declare(counter, number(0))));
        let running = scope.running.expect("a loop with no bound has a flag");
        // Proofs take the index to be below the bound, so it is the counter that must be compared.
        let goes_on =
            Expr::test(read(counter, Type::S64), BinaryOp::Less, Expr::from(bound.clone()).to(Type::S64));
        let next = ExprKind::Binary(BinaryOp::Add, [read(counter, Type::S64), number(1)].into());
        let mut start =
            predicated(self.predicate(scope), vec![beside.sibling(StmtKind::Assign(running, goes_on))]);
        start.push(beside.sibling(StmtKind::Let(var, read(counter, Type::S64))));
        start.push(beside.sibling(StmtKind::Assign(counter, Expr { kind: next, ty: Type::S64 })));
        start
    }

    /// Makes `stmt` run only in the first thread of each instance of `level` that has not exited.
    fn elect(&mut self, mut stmt: Stmt, level: Level, scope: &Scope) -> Vec<Stmt> {
        stmt.exec.election = None;
        let mut done = Vec::new();
        let first = self.first_thread(level, self.predicate(scope), &stmt, &mut done);
        let thread = self.thread_index(&stmt, &mut done);
        done.extend(predicated(Some(Expr::test(first, BinaryOp::Equal, thread)), vec![stmt]));
        done
    }

    /// Adds to `done` what defines the thread's index in its block, and returns that.
    fn thread_index(&mut self, beside: &Stmt, done: &mut Vec<Stmt>) -> Expr {
        let origin = Origin::Thread { stride: 1, count: self.threads };
        let var = self.tables.ranges.counter("voter", origin, &self.threads.into());
        let id = self.variable("candidate", Type::S32);
        let body = vec![beside.sibling(StmtKind::Declare(id, Expr::from(Sym::from(var)).to(Type::S32)))];
        let threads = self.threads;
        done.push(beside.sibling(StmtKind::Parallel {
            level: Level::Thread,
            vars: vec![var],
            threads,
            body,
        }));
        read(id, Type::S32)
    }

    /// Adds a vote to `done`, and returns its result: the first thread in each instance of `level` for which
    /// `predicate` holds, or [`nobody`].
    fn first_thread(
        &mut self,
        level: Level,
        predicate: Option<Expr>,
        beside: &Stmt,
        done: &mut Vec<Stmt>,
    ) -> Expr {
        let shape = vec![Sym::from(1)];
        let ballot = Buffer::new("ballot", Type::S32, shape.clone(), Space::Shared, beside.span);
        let ballot = self.tables.buffers.alloc(Buffer { is_written: true, owner: Some(level), ..ballot });
        let element = View::whole(ballot, 0.into(), &shape, beside.span);
        let barrier = beside.sibling(StmtKind::Sync(Sync::Barrier(level)));
        let mut reset = beside.sibling(StmtKind::Store(element.clone(), nobody()));
        reset.exec.executing = reset.exec.active.leaders(level);
        let thread = self.thread_index(beside, done);
        let old = self.variable("before", Type::S32);
        let vote = beside.sibling(StmtKind::Atomic {
            old,
            element: element.clone(),
            op: AtomicOp::Min,
            operands: vec![thread],
        });
        let first = self.variable("first", Type::S32);
        let count = beside
            .sibling(StmtKind::Declare(first, Expr { kind: ExprKind::Load(element.into()), ty: Type::S32 }));
        done.extend([barrier.clone(), reset, barrier.clone()]);
        done.extend(predicated(predicate, vec![vote]));
        done.extend([barrier, count]);
        read(first, Type::S32)
    }
}

/// The result of a vote that no thread has taken part in.
fn nobody() -> Expr {
    Expr { kind: ExprKind::Int(MAX_THREADS.into()), ty: Type::S32 }
}
