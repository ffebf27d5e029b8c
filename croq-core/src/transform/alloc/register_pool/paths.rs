//! Lists what each warpgroup does with registers and signals, for each way that run-time conditions can go.
//!
//! Only branches and loops that decide which `setreg`s run are followed both ways. Of any other, all the
//! statements count. A loop is followed for two iterations, after which its `setreg`s repeat.

use std::collections::BTreeSet;

use super::is_setreg;
use crate::analysis::uniformity::value_in;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    Barrier, BinaryOp, Expr, ExprKind, Id, Jump, Launch, Level, MBarrier, MBarrierRef, RegisterChange, Stmt,
    StmtKind, Tables, Threads, UnaryOp, flatten,
};

const MAX_OUTCOMES: usize = 1024;
/// Loops that are nested deeper than this are followed for one iteration.
const MAX_REPEATED_DEPTH: usize = 4;

pub(super) type Path = Vec<Step>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    SetCount { is_raised: bool, count: u32, span: Span },
    Send(Signal),
    Await(Signal),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signal {
    Barrier(*const Stmt),
    NamedBarrier,
    MBarrier(Id<MBarrier>),
}

/// Something that only a run can tell. Equal questions get equal answers.
#[derive(PartialEq)]
struct Question {
    about: Subject,
    /// The iterations of the loops around it, if they can change the answer.
    iterations: Vec<u32>,
    /// The first thread of the warpgroup that asks, if another may get another answer.
    asker: Option<u32>,
}

#[derive(PartialEq)]
enum Subject {
    IsNotNegative(Sym),
    IsZero(Sym),
    Holds(*const Expr),
}

struct Walker<'a> {
    tables: &'a Tables,
    /// The statements that are a `setreg`, or a jump that may skip one, or that hold either.
    decisive: BTreeSet<*const Stmt>,
    /// The mbarriers that other blocks arrive at too.
    remote: BTreeSet<Id<MBarrier>>,
    /// The questions of this outcome so far, and the answers to those and perhaps to the next.
    questions: Vec<Question>,
    answers: Vec<bool>,
    group: Threads,
    iterations: Vec<u32>,
    /// How often the current statement can run.
    repeats: i128,
    path: Path,
}

/// Calls `visit` with the path of each warpgroup, once for each outcome of the conditions.
pub(super) fn for_each_outcome(
    launch: &Launch,
    tables: &Tables,
    visit: &mut dyn FnMut(&[Path]) -> Result<()>,
) -> Result<()> {
    let mbarriers = flatten(&launch.body).into_iter().filter_map(Stmt::mbarrier);
    let mut walker = Walker {
        tables,
        decisive: BTreeSet::new(),
        remote: mbarriers.filter(|mbarrier| mbarrier.is_cluster_wide).map(|mbarrier| mbarrier.id).collect(),
        questions: Vec::new(),
        answers: Vec::new(),
        group: Threads::default(),
        iterations: Vec::new(),
        repeats: 1,
        path: Path::new(),
    };
    mark_decisive(&launch.body, Skippable::default(), &mut walker.decisive);
    for _ in 0..MAX_OUTCOMES {
        let mut paths = Vec::new();
        for group in Threads::range(0..launch.threads).groups(Level::Warpgroup) {
            walker.group = group;
            walker.body(&launch.body);
            paths.push(std::mem::take(&mut walker.path));
        }
        visit(&paths)?;
        // The next outcome answers no to the last question that has had only a yes.
        let Some(last) = walker.answers.iter().rposition(|&answer| answer) else { return Ok(()) };
        walker.answers.truncate(last);
        walker.answers.push(false);
        walker.questions.clear();
    }
    Err(Diagnostic::new(
        launch.span,
        "too many run-time conditions decide which `setreg`s of this launch run",
    )
    .help("put each `setreg` at the start of its role, outside loops and conditions"))
}

/// The threads for which a jump from some place may skip a `setreg`.
#[derive(Clone, Copy, Default)]
struct Skippable {
    by_exit: Threads,
    by_break: Threads,
}

fn setreg_threads(body: &[Stmt]) -> Threads {
    let moves = flatten(body).into_iter().filter(|stmt| is_setreg(stmt));
    moves.fold(Threads::default(), |all, stmt| all | stmt.exec.active)
}

/// Marks the statements that decide which `setreg`s run. Returns whether `body` has any.
fn mark_decisive(body: &[Stmt], mut skippable: Skippable, marked: &mut BTreeSet<*const Stmt>) -> bool {
    let before = marked.len();
    for stmt in body.iter().rev() {
        let setters = setreg_threads(std::slice::from_ref(stmt));
        let inside = match stmt.kind {
            StmtKind::Loop { .. } => Skippable { by_exit: skippable.by_exit | setters, by_break: setters },
            _ => skippable,
        };
        let mut is_decisive = match stmt.kind {
            StmtKind::Jump(Jump::Exit) => skippable.by_exit.meets(stmt.exec.active),
            StmtKind::Jump(_) => skippable.by_break.meets(stmt.exec.active),
            _ => is_setreg(stmt),
        };
        for inner in stmt.bodies() {
            is_decisive |= mark_decisive(inner, inside, marked);
        }
        if is_decisive {
            marked.insert(stmt);
        }
        skippable.by_exit = skippable.by_exit | setters;
    }
    marked.len() > before
}

impl Walker<'_> {
    /// Adds the steps of `body` to the path. Returns the jump that leaves it, if one does.
    fn body(&mut self, body: &[Stmt]) -> Option<Jump> {
        let group = self.group;
        body.iter().filter(|stmt| stmt.exec.active.meets(group)).find_map(|stmt| self.stmt(stmt))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Jump> {
        let is_decisive = self.decisive.contains(&std::ptr::from_ref(stmt));
        // Where only some of its threads wait, the others can still signal.
        let can_block = self.group.is_within(stmt.exec.executing);
        match &stmt.kind {
            &StmtKind::SetRegisterCount(change, count) => {
                let is_raised = change == RegisterChange::Increase;
                self.path.push(Step::SetCount { is_raised, count, span: stmt.span })
            }
            StmtKind::Jump(jump) if is_decisive => return Some(*jump),
            StmtKind::If { test, then, otherwise, .. } if is_decisive => {
                let arm = if self.holds(test, is_uniform(stmt)) { then } else { otherwise };
                return self.body(arm);
            }
            StmtKind::Loop { bound, body, .. } => {
                let most = bound.as_ref().map_or(i128::MAX, |bound| self.tables.ranges.interval(bound).1);
                let outer = self.repeats;
                self.repeats = outer.saturating_mul(most);
                let jump = if is_decisive { self.follow_loop(stmt, bound.as_ref()) } else { self.body(body) };
                self.repeats = outer;
                return jump;
            }
            StmtKind::Barrier(Barrier::Block | Barrier::Named { level: Level::Block, .. })
            | StmtKind::ClusterBarrier
            | StmtKind::GridBarrier(_) => {
                self.path.push(Step::Send(Signal::Barrier(stmt)));
                if can_block {
                    self.path.push(Step::Await(Signal::Barrier(stmt)));
                }
            }
            StmtKind::NamedBarrier { threads, waits, .. } => {
                let needs_others = can_block && *waits && *threads > self.group.count();
                self.path.push(Step::Send(Signal::NamedBarrier));
                if needs_others {
                    self.path.push(Step::Await(Signal::NamedBarrier));
                }
            }
            StmtKind::Trigger(mbarrier) => self.path.push(Step::Send(Signal::MBarrier(mbarrier.id))),
            StmtKind::Wait(mbarrier, _) if can_block && self.needs_trigger(mbarrier) => {
                self.path.push(Step::Await(Signal::MBarrier(mbarrier.id)))
            }
            _ => return stmt.bodies().into_iter().find_map(|inner| self.body(inner)),
        }
        None
    }

    /// Whether a wait here can need an arrival from this block. The first phase of a `ready` ring needs none.
    fn needs_trigger(&self, mbarrier: &MBarrierRef) -> bool {
        let declared = &self.tables.mbarriers[mbarrier.id];
        !self.remote.contains(&mbarrier.id) && (!declared.is_ready || self.repeats > declared.slots.into())
    }

    fn follow_loop(&mut self, stmt: &Stmt, bound: Option<&Sym>) -> Option<Jump> {
        let iterations = if self.iterations.len() < MAX_REPEATED_DEPTH { 2 } else { 1 };
        for iteration in 0..iterations {
            if bound.is_some_and(|bound| !self.is_not_negative(&(bound - iteration - 1), is_uniform(stmt))) {
                break;
            }
            self.iterations.push(iteration);
            let jump = self.body(stmt.bodies()[0]);
            self.iterations.pop();
            match jump {
                Some(Jump::Exit) => return jump,
                Some(Jump::Break) => break,
                _ => {}
            }
        }
        None
    }

    fn holds(&mut self, test: &Expr, is_uniform: bool) -> bool {
        use BinaryOp::*;
        let first = self.group.first();
        if let Some(value) = test.evaluate(&|var| value_in(first, var, &self.tables.ranges)) {
            return value != 0;
        }
        match &test.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => return !self.holds(operand, is_uniform),
            ExprKind::Binary(And, both) => return both.iter().all(|part| self.holds(part, is_uniform)),
            ExprKind::Binary(Or, both) => return both.iter().any(|part| self.holds(part, is_uniform)),
            ExprKind::Binary(op, both) => {
                if let (Some(left), Some(right)) = (both[0].as_index(), both[1].as_index()) {
                    let excess = self.tables.ranges.expand(&(left - right));
                    match op {
                        GreaterEqual => return self.is_not_negative(&excess, is_uniform),
                        Less => return !self.is_not_negative(&excess, is_uniform),
                        Greater => return self.is_not_negative(&(excess - 1), is_uniform),
                        LessEqual => return !self.is_not_negative(&(excess - 1), is_uniform),
                        Equal => return self.ask(Subject::IsZero(excess), is_uniform),
                        NotEqual => return !self.ask(Subject::IsZero(excess), is_uniform),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        self.ask(Subject::Holds(test), is_uniform)
    }

    fn is_not_negative(&mut self, value: &Sym, is_uniform: bool) -> bool {
        let ranges = &self.tables.ranges;
        let (least, most) = ranges.interval(value);
        least >= 0 || (most >= 0 && self.ask(Subject::IsNotNegative(ranges.expand(value)), is_uniform))
    }

    fn ask(&mut self, about: Subject, is_uniform: bool) -> bool {
        let mut varies =
            |var: Var| -> bool { !matches!(self.tables.ranges.origin(var), Origin::Host | Origin::Block) };
        let is_fixed = match &about {
            Subject::IsNotNegative(value) | Subject::IsZero(value) => !value.mentions(&mut varies),
            Subject::Holds(_) => false,
        };
        let question = Question {
            about,
            iterations: if is_fixed { Vec::new() } else { self.iterations.clone() },
            asker: (!is_fixed && !is_uniform).then(|| self.group.first()),
        };
        let at = self.questions.iter().position(|asked| *asked == question).unwrap_or_else(|| {
            self.questions.push(question);
            self.questions.len() - 1
        });
        if at == self.answers.len() {
            self.answers.push(true);
        }
        self.answers[at]
    }
}

/// Whether run-time values send all the threads of a block the same way in a branch or a loop.
fn is_uniform(stmt: &Stmt) -> bool {
    stmt.bodies().into_iter().filter_map(<[Stmt]>::first).all(|first| first.exec.uniform == Level::Block)
}
