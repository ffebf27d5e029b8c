//! Copies within one buffer that several threads or blocks make at once.
//!
//! ```text
//! parallel t by 32 : thread
//!   dma.copy x.view(4).from(4 * t) => x.view(4).from(4 * t + shift);
//! ```
//!
//! With a `shift` of 4, no thread's own two views overlap, but each writes what the next one reads. So each
//! instance works out its partner, the instance whose source is nearest to its own destination, and guards
//! that the two are disjoint. The guard fails only where the partner is sure to make the copy too.

use std::collections::{BTreeMap, BTreeSet};

use super::overlap::{allow_identity, disjointness, paired_axes, part_read};

use crate::base::sym::{Origin, Ranges, Sym, Term, Var};
use crate::ir::{
    CheckKind, Expr, ExprKind, Launch, Path, Space, Step, Stmt, StmtKind, Tables, Variable, View, flatten,
    rewrite,
};

const MESSAGE: &str = "the source of this copy in one thread or block overlaps its destination in another";
const HELP: &str = "copy through another buffer";

/// One end of a view.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    First,
    Last,
}

/// The indices in which another instance differs, as values of this one's.
struct Partner(BTreeMap<Var, Sym>);

/// `ranges` is a copy of those in `tables`, in which facts can be assumed for a while.
pub(super) fn guard_copies(launch: &mut Launch, tables: &Tables, ranges: &mut Ranges) {
    let stmts = flatten(&launch.body);
    let may_take_turns = |stmt: &&Stmt| -> bool {
        use StmtKind::*;
        matches!(stmt.kind, Atomic { .. } | Raw(_) | NamedBarrier { .. } | Wait(_, None))
    };
    if stmts.iter().all(|stmt| copy_in_place(stmt).is_none()) || stmts.iter().any(may_take_turns) {
        return;
    }
    let mut checks: Vec<Vec<Stmt>> = Vec::new();
    let outer_facts = launch.assume_facts(ranges);
    for requirement in &launch.requirements {
        requirement.test().assume(true, ranges);
    }
    let walked = Path::walk(launch, &tables.ranges, &mut |path: &Path<'_>, stmt: &Stmt| {
        if let Some(views) = copy_in_place(stmt) {
            let mark = ranges.mark();
            path.assume(ranges);
            checks.push(checks_for(views, path, ranges, tables).unwrap_or_default());
            ranges.forget(mark);
        }
        Ok(())
    });
    walked.expect("the visitor gives no error");
    ranges.forget(outer_facts);
    let mut checks = checks.into_iter();
    rewrite(&mut launch.body, &mut |stmt: Stmt| {
        let guards = copy_in_place(&stmt).and_then(|_| checks.next()).unwrap_or_default();
        guards.into_iter().chain([stmt]).collect()
    });
}

fn copy_in_place(stmt: &Stmt) -> Option<[&View; 2]> {
    let StmtKind::Copy { source, destination, .. } = &stmt.kind else { return None };
    (source.buffer == destination.buffer).then_some([source, destination])
}

/// Whether these variables are sure to have the same values in all the instances that `levels` tells apart.
fn is_common(mut used: Vec<Variable>, levels: &BTreeMap<Var, Sym>, path: &Path<'_>, tables: &Tables) -> bool {
    let mut seen = BTreeSet::new();
    while let Some(variable) = used.pop() {
        if !seen.insert(variable) {
            continue;
        }
        let is_common = match (path.definition(variable), variable) {
            (Some(value), _) => {
                used.extend(value.variables(tables));
                let mut reads_a_tile = false;
                value.walk(&mut |part: &Expr| reads_a_tile |= matches!(part.kind, ExprKind::Register(..)));
                !reads_a_tile
            }
            // An opaque index with no definition is the state of a dynamic future.
            (None, Variable::Index(var)) => {
                !levels.contains_key(&var) && *tables.ranges.origin(var) != Origin::Opaque
            }
            (None, Variable::Scalar(id)) => !tables.scalars[id].is_mutable,
            (None, Variable::Buffer(id)) => {
                tables.buffers[id].space == Space::Global && !tables.buffers[id].is_written
            }
        };
        if !is_common {
            return false;
        }
    }
    true
}

/// The guards for one copy within a buffer. It is `None` where another instance's data decides what that one does.
fn checks_for(
    [source, destination]: [&View; 2],
    path: &Path<'_>,
    ranges: &Ranges,
    tables: &Tables,
) -> Option<Vec<Stmt>> {
    let buffer = &tables.buffers[source.buffer];
    if buffer.space == Space::Local || buffer.owner.is_some() {
        return None;
    }
    let mut levels = BTreeMap::new();
    for step in &path.steps {
        if let Step::Level { var, bound } = step
            && (buffer.space == Space::Global || *ranges.origin(*var) != Origin::Block)
        {
            levels.insert(*var, bound.clone());
        }
    }
    let is_common = |used: Vec<Variable>| -> bool { is_common(used, &levels, path, tables) };
    // Another instance makes the copy too if all of these are positive.
    let mut conditions = Vec::new();
    for step in &path.steps {
        match step {
            Step::Level { .. } => {}
            Step::Loop { var, bound, may_end_early: false, .. } => conditions.push(bound - *var),
            Step::Condition { test, .. } if is_common(test.variables(tables)) => {}
            Step::Condition { test, truth, .. } => {
                let holds = test.symbolic(&tables.ranges, &|_| None)?;
                conditions.push(if *truth { holds } else { Sym::from(1) - holds });
            }
            Step::Loop { .. } | Step::Unknown => return None,
        }
    }
    let is_known_for_others = |sym: &Sym| -> bool {
        let mut data = Vec::new();
        ranges.expand(sym).each_var(|var: Var| {
            if *ranges.origin(var) == Origin::Opaque {
                data.push(Variable::Index(var));
            }
        });
        is_common(data)
    };
    if !conditions.iter().all(is_known_for_others) {
        return None;
    }

    // Whether a partner overwrites anything depends on its source, as it may put each element back.
    if !source.syms().all(is_known_for_others) {
        return None;
    }
    let read = part_read(source, destination, ranges);
    // The partner is found by its source, or if no index moves that in even steps, by its destination.
    let pairs = match destination.syms().all(is_known_for_others) {
        true => vec![[&read, destination], [destination, &read]],
        false => vec![[source, destination]],
    };
    let mut partners = Vec::new();
    for [theirs, ours] in pairs {
        for end in [End::First, End::Last] {
            partners.push((Partner::nearest(theirs, ours, end, &levels, ranges), theirs, ours));
        }
        if partners.iter().any(|(partner, ..)| !partner.0.is_empty()) {
            break;
        }
    }
    partners.dedup_by(|(a, ..), (b, ..)| a.0 == b.0);
    let mut checks = Vec::new();
    for (partner, theirs, ours) in partners.into_iter().filter(|(partner, ..)| partner.is_another()) {
        let of_partner = |view: &View| -> View { view.with_syms(&|sym: &Sym| partner.value(sym, ranges)) };
        // Where the test is not exact, it could fail for a valid program.
        let (mut ways, true) = disjointness(&of_partner(theirs), ours, ranges) else { continue };
        if std::ptr::eq(ours, destination) {
            allow_identity(&mut ways, source, destination);
        } else {
            allow_identity(&mut ways, &of_partner(source), &of_partner(destination));
        }
        for condition in &conditions {
            ways.add([-&partner.value(condition, ranges)]);
        }
        if let Some(test) = ways.test(ranges) {
            let message = MESSAGE.to_string();
            let check = StmtKind::Check {
                kind: CheckKind::Bounds,
                test,
                message,
                values: Default::default(),
                help: Some(HELP),
            };
            checks.push(Stmt::new(check, destination.span));
        }
    }
    Some(checks)
}

impl Partner {
    /// The instance whose view `theirs` is nearest to the first or the last element of this one's `own`.
    /// `levels` has the bound of each index that tells instances apart.
    fn nearest(
        theirs: &View,
        ours: &View,
        end: End,
        levels: &BTreeMap<Var, Sym>,
        ranges: &Ranges,
    ) -> Partner {
        let into = |reach: Sym| -> Sym { if end == End::Last { reach - 1 } else { Sym::default() } };
        let mut equations = vec![[theirs.slot.clone(), ours.slot.clone()]];
        match paired_axes(theirs, ours) {
            Some(pairs) => equations.extend(
                pairs
                    .iter()
                    .map(|[theirs, ours]| [theirs.start.clone(), &ours.start + into(ours.extent.clone())]),
            ),
            None => equations.push([theirs.offset(), ours.offset() + into(ours.reach())]),
        }
        let mut partner = Partner(BTreeMap::new());
        for [position, target] in equations {
            partner.solve(&ranges.expand(&position), &ranges.expand(&target), levels, ranges);
        }
        partner
    }

    /// Chooses the indices that `position` rises with, the steepest first, so that it comes up to `target`.
    fn solve(&mut self, position: &Sym, target: &Sym, levels: &BTreeMap<Var, Sym>, ranges: &Ranges) {
        let varies = |sym: &Sym| -> bool { sym.mentions(&mut |var: Var| levels.contains_key(&var)) };
        let mut slopes: Vec<(Var, Sym)> = Vec::new();
        for var in levels.keys().filter(|var| !self.0.contains_key(var)) {
            let slope = position.split(&(*var).into()).0;
            if !slope.is(0) && !varies(&slope) && ranges.proves_nonnegative(&slope) {
                let steeper =
                    slopes.iter().take_while(|(_, other)| !ranges.proves_at_most(other, &slope)).count();
                slopes.insert(steeper, (*var, slope));
            }
        }
        let fixed = position.partition(|term: &Term| !varies(&term.clone().into())).0;
        let mut rest = target - fixed;
        for (var, slope) in slopes {
            let steps = match rest.split(&slope) {
                (steps, left_over) if left_over.is(0) => steps,
                _ => ranges.floor_div(&rest, &ranges.max(&slope, &1.into())),
            };
            let index = ranges.max(&ranges.min(&steps, &(&levels[&var] - 1)), &0.into());
            rest = rest - slope * &index;
            if !rest.is_representable() {
                return;
            }
            self.0.insert(var, index);
        }
    }

    fn is_another(&self) -> bool {
        self.0.iter().any(|(var, value)| *value != Sym::from(*var))
    }

    fn value(&self, sym: &Sym, ranges: &Ranges) -> Sym {
        ranges.expand(sym).substituted(&|var: Var| self.0.get(&var).cloned()).with_safe_divisors()
    }
}
