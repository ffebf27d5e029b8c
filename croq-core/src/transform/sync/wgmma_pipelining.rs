//! Keeps WGMMAs in flight from one iteration of a loop to the next.
//!
//! ```text
//! for k < n {                       for k < n {
//!   wait full[k % 3]                  wait full[k % 3]
//!   wgmma.group(sum) { .. }           wgmma.group(sum) { .. }
//!   wgmma.wait<0>(sum)        =>      wgmma.wait<1>()
//!   arrive empty[k % 3]               if k > 0 { arrive empty[(k - 1) % 3] }
//!   y[k] = 1                          y[k] = 1
//! }                                 }
//!                                   wgmma.wait<0>(sum)
//!                                   if n > 0 { arrive empty[(n - 1) % 3] }
//! ```
//!
//! The last wait of an iteration moves behind the first group of the next one, and takes along the arrivals that follow
//! it. The statements that it crosses are the *tail* of one iteration and the *head* of the next. They must not depend on
//! the WGMMAs ([`Dependence`]), and must not wait for anything that needs those arrivals first ([`Rings`]).

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::dependence::{Blocker, Conflict, Dependence};
use crate::analysis::rings::Rings;
use crate::base::diagnostic::Result;
use crate::base::sym::{Sym, Var};
use crate::base::types::Type;
use crate::ir::{
    Accumulator, Barrier, BinaryOp, Branch, Effect, Expr, ExprKind, Id, Launch, Scalar, Stmt, StmtKind,
    Tables, Variable, flatten, walk_mut,
};
use crate::transform::Context;

const LOSS: &str = "the WGMMAs of one iteration do not overlap those of the next";

/// How one loop is to change. The positions are in its body.
struct Plan {
    first_group: usize,
    last_wait: usize,
    /// The tiles that the late wait frees.
    freed: Vec<Id<Accumulator>>,
    /// Its barriers order more than the releases, so they stay where they are and are repeated with the releases.
    keeps_barriers: bool,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let stmts = flatten(&launch.body);
    if !stmts.iter().any(|stmt| matches!(stmt.kind, StmtKind::WgmmaGroup(..))) {
        return Ok(());
    }
    let dependence = Dependence::new(&launch.body, context.tables, context.cpp);
    let mut rings = Rings::new(launch, &dependence);
    let mut plans = BTreeMap::new();
    for stmt in stmts {
        let StmtKind::Loop { var, .. } = stmt.kind else { continue };
        match plan(stmt, &dependence, &mut rings) {
            Ok(Some(plan)) => _ = plans.insert(var, plan),
            Ok(None) => {}
            Err(blocker) => context.remarks.push(blocker.remark(LOSS)),
        }
    }
    apply(&mut launch.body, &plans, context.tables);
    Ok(())
}

/// Whether `stmt` arrives at an mbarrier that the program has declared.
fn is_release(stmt: &Stmt, tables: &Tables) -> bool {
    matches!(&stmt.kind, StmtKind::Trigger(mbarrier) if tables.mbarriers[mbarrier.id].owner.is_none())
}

fn is_group(stmt: &Stmt) -> bool {
    matches!(stmt.kind, StmtKind::WgmmaGroup(..))
}

/// The plan for `a_loop`, or `None` if it is not one that multiplies and then releases a stage.
fn plan(
    a_loop: &Stmt,
    dependence: &Dependence<'_>,
    rings: &mut Rings<'_>,
) -> std::result::Result<Option<Plan>, Blocker> {
    let tables = dependence.tables;
    let StmtKind::Loop { bound, body, .. } = &a_loop.kind else { return Ok(None) };
    let first_group = body.iter().position(is_group);
    let last_wait = body.iter().rposition(|stmt| matches!(stmt.kind, StmtKind::WgmmaWait(..)));
    let (Some(first_group), Some(last_wait)) = (first_group, last_wait) else {
        return nested_wgmmas(body, tables).map_or(Ok(None), Err);
    };
    let head = &body[..first_group];
    let tail = &body[last_wait + 1..];
    let releases: Vec<&Stmt> = flatten(tail).into_iter().filter(|stmt| is_release(stmt, tables)).collect();
    let groups = in_flight(&body[..last_wait]);
    let wgmmas: Vec<&Stmt> =
        groups.iter().flat_map(|group| flatten(group.bodies()[0])).filter(|stmt| stmt.is_wgmma()).collect();
    if releases.is_empty() || wgmmas.is_empty() {
        return Ok(None);
    }
    let checked = check_operands(&wgmmas, &body[first_group], dependence)
        .and_then(|()| check_crossed(a_loop, [head, tail], &wgmmas, dependence, rings));
    // A loop that leaves one group in flight while it works on another overlaps them already.
    let overlaps_already = body.iter().any(|stmt| matches!(stmt.kind, StmtKind::WgmmaWait(1.., _)));
    if checked.is_err() && overlaps_already {
        return Ok(None);
    }
    checked?;
    if bound.is_none() {
        return Err(Blocker::new(a_loop, "this loop has no count of iterations", "use `foreach`"));
    }
    rings.delay_releases(a_loop, &releases)?;

    let still_used = dependence.footprint(&body[first_group]).tiles;
    let freed = dependence.shallow_footprint(wgmmas).tiles.difference(&still_used).copied().collect();
    let others = dependence.shallow_footprint(flatten(body).into_iter().filter(|stmt| !stmt.is_wgmma()));
    let keeps_barriers = others.runs_cpp || !others.reads.is_empty() || !others.writes.is_empty();
    Ok(Some(Plan { first_group, last_wait, freed, keeps_barriers }))
}

/// For a loop that releases a stage, the branch or the inner loop that hides its WGMMAs.
fn nested_wgmmas(body: &[Stmt], tables: &Tables) -> Option<Blocker> {
    let holds = |stmt: &Stmt, test: &dyn Fn(&Stmt) -> bool| -> bool {
        flatten(std::slice::from_ref(stmt)).into_iter().any(test)
    };
    let releases = |stmt: &Stmt| -> bool { holds(stmt, &|inner| is_release(inner, tables)) };
    let at = body.iter().position(|stmt| holds(stmt, &is_group))?;
    let stmt = &body[at];
    // Where the statement has its own loop over the stages, that loop is the candidate.
    let has_stage_loop = holds(stmt, &|inner| matches!(inner.kind, StmtKind::Loop { .. }) && releases(inner));
    let is_role = stmt.is_partition();
    (!has_stage_loop && !is_role && body[at..].iter().any(releases)).then(|| {
        let help =
            "move whatever synchronises or uses a tile out of it, so that only the multiplies are left";
        Blocker::new(stmt, "they must be complete by the end of this statement", help)
    })
}

/// The groups that are still in flight after `stmts`.
fn in_flight(stmts: &[Stmt]) -> Vec<&Stmt> {
    let mut groups = Vec::new();
    for stmt in stmts {
        match stmt.kind {
            StmtKind::WgmmaGroup(..) => groups.push(stmt),
            StmtKind::WgmmaWait(pending, _) => {
                _ = groups.drain(..groups.len().saturating_sub(pending as usize))
            }
            _ => {}
        }
    }
    groups
}

/// The hardware orders WGMMAs that accumulate into one tile, but not those that read an operand from registers.
fn check_operands(
    wgmmas: &[&Stmt],
    first_group: &Stmt,
    dependence: &Dependence<'_>,
) -> std::result::Result<(), Blocker> {
    let has_register_operand = |stmt: &&Stmt| -> bool {
        matches!(
            stmt.kind,
            StmtKind::Wgmma { register_operand: Some(_), .. }
                | StmtKind::Wgmma { sparse_metadata: Some(_), .. }
        )
    };
    let in_flight = dependence.shallow_footprint(wgmmas.iter().copied()).tiles;
    let reads_result = |stmt: &&Stmt| -> bool {
        stmt.operand_tile().is_some_and(|id| in_flight.contains(&dependence.tables.root(id)))
    };
    let next = flatten(first_group.bodies()[0]);
    match wgmmas.iter().copied().find(has_register_operand).or(next.into_iter().find(reads_result)) {
        Some(stmt) => Err(Blocker::new(
            stmt,
            "this takes an operand from registers",
            "multiply tiles that are in shared memory",
        )),
        None => Ok(()),
    }
}

/// Checks the statements that the wait would move across, and that the loop waits for nothing but rings and itself.
fn check_crossed(
    a_loop: &Stmt,
    [head, tail]: [&[Stmt]; 2],
    wgmmas: &[&Stmt],
    dependence: &Dependence<'_>,
    rings: &Rings<'_>,
) -> std::result::Result<(), Blocker> {
    let threads = a_loop.exec.active;
    let in_flight = dependence.shallow_footprint(wgmmas.iter().copied());
    let mut unexplored: Vec<(&Stmt, bool)> = head.iter().map(|stmt| (stmt, false)).collect();
    unexplored.extend(tail.iter().map(|stmt| (stmt, true)));
    unexplored.reverse();
    while let Some((stmt, is_in_tail)) = unexplored.pop() {
        let moves_along =
            matches!(stmt.kind, StmtKind::Barrier(_)) || (is_in_tail && is_release(stmt, dependence.tables));
        let mut footprint = match stmt.kind {
            StmtKind::Loop { .. } => dependence.footprint(stmt),
            _ => {
                unexplored.extend(stmt.bodies().into_iter().flatten().rev().map(|inner| (inner, is_in_tail)));
                dependence.shallow_footprint([stmt])
            }
        };
        footprint.signals &= !moves_along && !rings.is_private(stmt, threads);
        if let Some(conflict) = dependence.conflict(&in_flight, &footprint) {
            return Err(dependence.blocker(stmt, &conflict));
        }
    }
    for stmt in a_loop.bodies()[0] {
        if dependence.footprint(stmt).jumps {
            return Err(dependence.blocker(stmt, &Conflict::Jump));
        }
    }
    for stmt in flatten(a_loop.bodies()[0]) {
        let footprint = dependence.shallow_footprint([stmt]);
        if let Some(word) = &footprint.opaque_word {
            return Err(Blocker::cpp(stmt, word));
        }
        if footprint.blocks && !matches!(stmt.kind, StmtKind::Wait(..) | StmtKind::Barrier(_)) {
            let reason = "this waits for other threads, which may need the stage to be released first";
            return Err(Blocker::new(stmt, reason, "move it out of the loop"));
        }
        if let StmtKind::DeclareAccumulator(id) = stmt.kind
            && in_flight.tiles.contains(&id)
        {
            return Err(dependence.blocker(stmt, &Conflict::Tile(id)));
        }
    }
    Ok(())
}

/// Changes each loop before those inside it, so that the positions of its plan still hold.
fn apply(body: &mut Vec<Stmt>, plans: &BTreeMap<Var, Plan>, tables: &mut Tables) {
    for mut stmt in std::mem::take(body) {
        let mut epilogue = Vec::new();
        if let StmtKind::Loop { var, bound: Some(bound), body: inner, .. } = &mut stmt.kind
            && let Some(plan) = plans.get(var)
        {
            let [prologue, after] = rotate(inner, *var, bound, plan, tables);
            body.extend(prologue);
            epilogue = after;
        }
        for inner in stmt.bodies_mut() {
            apply(inner, plans, tables);
        }
        body.push(stmt);
        body.append(&mut epilogue);
    }
}

/// Moves the last wait of a loop's `body`. Returns the statements that go before the loop, and those that go after it.
fn rotate(body: &mut Vec<Stmt>, index: Var, bound: &Sym, plan: &Plan, tables: &mut Tables) -> [Vec<Stmt>; 2] {
    let wait = body[plan.last_wait].clone();
    let defined = flatten(body).into_iter().flat_map(Stmt::definitions).collect();
    let mut splitter = Splitter { tables, defined, flags: Vec::new(), keeps_barriers: plan.keeps_barriers };
    let mut tail = body.split_off(plan.last_wait).split_off(1);
    let mut middle = body.split_off(plan.first_group + 1);
    let releases = splitter.split(&mut tail, Part::Tail);
    let barriers = splitter.split(body, Part::Head);
    let Splitter { tables, flags, .. } = splitter;

    // The releases of the iteration before `next`, if there is one.
    let release_before = |next: Sym| -> Stmt {
        let mut then = releases.clone();
        let replace = |value: &Sym| -> Sym { tables.ranges.expand(value).with(index, &(&next - 1)) };
        walk_mut(&mut then, &mut |stmt| match &mut stmt.kind {
            StmtKind::Trigger(mbarrier) => {
                mbarrier.slot = replace(&mbarrier.slot);
                mbarrier.phase = None;
            }
            StmtKind::If { test, .. } => replace_indices(test, &replace),
            _ => {}
        });
        let test = Expr::test(next, BinaryOp::Greater, Sym::default());
        wait.sibling(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() })
    };
    body.push(wait.sibling(StmtKind::WgmmaWait(1, plan.freed.clone())));
    body.push(release_before(index.into()));
    body.extend(barriers);
    body.append(&mut middle);
    body.append(&mut tail);

    let mut prologue: Vec<Stmt> =
        flags.into_iter().map(|id| wait.sibling(StmtKind::Declare(id, false.into()))).collect();
    // Sums that are computed before the loop must be in their registers by then, or ptxas moves them inside it.
    let mut replaced = BTreeSet::new();
    for stmt in flatten(body) {
        if let StmtKind::Wgmma { accumulator, scale_d: Some(_), .. } = stmt.kind {
            replaced.insert(tables.root(accumulator));
        }
    }
    let tiles = BTreeSet::from_iter(
        wait.effects(|effect| if let Effect::MentionsTile(id) = effect { Some(id) } else { None }),
    );
    if !tiles.is_subset(&replaced) {
        prologue.push(wait.sibling(StmtKind::WgmmaWait(0, tiles.difference(&replaced).copied().collect())));
    }
    let last_release = release_before(bound.clone());
    [prologue, vec![wait, last_release]]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Head,
    Tail,
}

/// Separates the statements that tell other threads that WGMMAs are complete from those around them.
struct Splitter<'a> {
    tables: &'a mut Tables,
    /// The variables that the loop's body defines.
    defined: BTreeSet<Variable>,
    /// The scalars that carry the outcome of a condition to the next iteration.
    flags: Vec<Id<Scalar>>,
    keeps_barriers: bool,
}

impl Splitter<'_> {
    /// Takes the releases out of `body`. Returns them with copies of its barriers, under the same conditions.
    fn split(&mut self, body: &mut Vec<Stmt>, part: Part) -> Vec<Stmt> {
        let mut late = Vec::new();
        for mut stmt in std::mem::take(body) {
            let Stmt { exec, span, .. } = stmt;
            if is_release(&stmt, self.tables) {
                late.push(stmt);
                continue;
            }
            match &mut stmt.kind {
                // The lanes of a warp complete their WGMMAs together in any case.
                StmtKind::Barrier(Barrier::Warp(_)) if part == Part::Head => {}
                StmtKind::Barrier(_) => {
                    late.push(stmt.clone());
                    if part == Part::Tail && !self.keeps_barriers {
                        continue;
                    }
                }
                StmtKind::If { test, then, otherwise, .. } => {
                    let [late_then, late_otherwise] =
                        [&mut *then, &mut *otherwise].map(|arm| self.split(arm, part));
                    if !late_then.is_empty() || !late_otherwise.is_empty() {
                        if let Some(assignment) = self.remember(test) {
                            body.push(Stmt { kind: assignment, exec, span });
                        }
                        let kind = StmtKind::If {
                            test: test.clone(),
                            kind: Branch::If,
                            then: late_then,
                            otherwise: late_otherwise,
                        };
                        late.push(Stmt { kind, exec, span });
                        if then.is_empty() && otherwise.is_empty() {
                            continue;
                        }
                    }
                }
                StmtKind::Block(inner) | StmtKind::Parallel { body: inner, .. } => {
                    let inner = self.split(inner, part);
                    if !inner.is_empty() {
                        late.push(Stmt { kind: StmtKind::Block(inner), exec, span });
                    }
                }
                _ => {}
            }
            body.push(stmt);
        }
        late
    }

    /// Makes `test` read a flag, unless it can be worked out again from the loop's index. Returns what sets the flag.
    fn remember(&mut self, test: &mut Expr) -> Option<StmtKind> {
        let ranges = &self.tables.ranges;
        let mut is_repeatable = true;
        test.walk(&mut |part| match &part.kind {
            ExprKind::Index(value) => {
                is_repeatable &=
                    !ranges.expand(value).mentions(&mut |var| self.defined.contains(&Variable::Index(var)))
            }
            ExprKind::Scalar(_) | ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Call(..) => {
                is_repeatable = false
            }
            _ => {}
        });
        if is_repeatable {
            replace_indices(test, &|value| ranges.expand(value));
            return None;
        }
        let flag = self.tables.scalars.alloc(Scalar {
            name: "is_due".to_string(),
            ty: Type::Bool,
            is_mutable: true,
        });
        self.flags.push(flag);
        Some(StmtKind::Assign(
            flag,
            std::mem::replace(test, Expr { kind: ExprKind::Scalar(flag), ty: Type::Bool }),
        ))
    }
}

fn replace_indices(expr: &mut Expr, replace: &dyn Fn(&Sym) -> Sym) {
    if let ExprKind::Index(value) = &mut expr.kind {
        *value = replace(value);
    }
    for operand in expr.operands_mut() {
        replace_indices(operand, replace);
    }
}
