//! Refuses a statement in which several threads provably update one element without an atomic.
//!
//! ```text
//! parallel thread(t < 32) {
//!   y[row] = y[row] + x[row, t]      // threads 0 and 1 both add to y[0], and one of the sums is lost
//! }
//! ```
//!
//! No barrier can order threads within one statement. The pass looks for an example: two threads, or two blocks, that both
//! reach the statement and name the same element. It is a collision if they update the element from its old value, or store
//! different values. Storing the same value is harmless.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::disjointness::{AccessPair, Region};
use crate::analysis::polling::is_poll;
use crate::analysis::tile_sources::{Sources, TileSources};
use crate::analysis::uniformity::{Blocks, WriteVariation, value_in};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    Accumulator, Axis, Effect, Expr, ExprKind, Fragment, Id, Launch, Level, Path, Space, Step, Stmt,
    StmtKind, Tables, Values, Variable, View, flatten,
};
use crate::transform::Context;

/// The values that are tried for all extents and `int` arguments, until one suits the launch.
const SAMPLES: [i128; 3] = [4096, 3 << 16, 64];

/// The search tries this many threads in a row, and after them the first of each warp.
const THREADS_TRIED: usize = 65;

/// A stored value is followed through this many definitions of scalars.
const MAX_DEFINITIONS: usize = 64;

/// For each tile, the views that its multiplies read.
type Operands<'a> = BTreeMap<Id<Accumulator>, Vec<&'a View>>;

/// One thread of one block, in the first iteration of each loop.
#[derive(Clone, Copy)]
struct Instance {
    thread: u32,
    /// One block index, with its value. The others are 0.
    block: Option<(Var, i128)>,
}

struct Search<'a> {
    launch: &'a Launch,
    path: &'a Path<'a>,
    stmt: &'a Stmt,
    target: &'a View,
    write: &'a WriteVariation,
    /// The new value is worked out from the old one.
    is_update: bool,
    sample: Option<i128>,
    operands: &'a Operands<'a>,
    /// What goes into the tile value that it stores, if it stores one.
    of_tile: Sources<'a>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let launch = &*launch;
    let tables = &*context.tables;
    let writes = &context.uniformity.as_ref().expect("threads have been assigned").writes;
    let stmts = flatten(&launch.body);
    if stmts.iter().any(|stmt| is_poll(stmt)) {
        // A lock may let the threads in one at a time.
        return Ok(());
    }
    let has_cpp = stmts.iter().any(|stmt| stmt.has_effect(|effect| matches!(effect, Effect::RunsCpp)));
    let sample = SAMPLES.into_iter().find(|sample| suits(launch, tables, *sample));
    let operands = operands(&stmts);
    let tile_sources = TileSources::new(&stmts, tables);
    let mut writes = writes.iter();
    Path::walk(launch, &tables.ranges, &mut |path, stmt| {
        let Some(target) = stmt.write() else { return Ok(()) };
        let write = writes.next().expect("the analysis has seen each write");
        let buffer = &tables.buffers[target.buffer];
        let is_private = buffer.space == Space::Local || buffer.owner.is_some();
        let is_multicast = matches!(stmt.kind, StmtKind::TmaLoad { multicast: Some(_), .. });
        if is_private || is_multicast || stmt.atomic().is_some() || stmt.exec.election.is_some() {
            return Ok(());
        }
        // A sample is no stride that a view can have, and the function has passed this check for dense arguments.
        if buffer.is_strided() {
            return Ok(());
        }
        let of_tile = match &stmt.kind {
            StmtKind::StoreTile(access) => tile_sources.of(access.registers),
            _ => Sources::default(),
        };
        let is_target =
            |read: &&View| -> bool { read.buffer == target.buffer && read.syms().eq(target.syms()) };
        let is_update = is_update(stmt, target, path) || of_tile.views.iter().any(is_target);
        let search =
            Search { launch, path, stmt, target, write, is_update, sample, operands: &operands, of_tile };
        let region = Region::of(target, buffer, &tables.ranges, &[]);
        let pair = AccessPair { regions: [&region, &region], ranges: &tables.ranges, loops: &search.loops() };
        if pair.scope(stmt.exec.executing) > Level::Thread
            && let Some([first, second]) = search.two_threads()
        {
            return Err(search.error(&format!("threads {first} and {second} of a block"), &buffer.name));
        }
        // C++ may hold a lock between blocks.
        if buffer.space == Space::Global && !has_cpp && search.has_two_blocks() {
            return Err(search.error("several blocks", &buffer.name));
        }
        Ok(())
    })
}

fn operands<'a>(stmts: &[&'a Stmt]) -> Operands<'a> {
    let mut loaded: BTreeMap<Id<Fragment>, &View> = BTreeMap::new();
    let mut operands = Operands::new();
    for stmt in stmts {
        match &stmt.kind {
            StmtKind::MmaLoad(fragment, view) => _ = loaded.insert(*fragment, view),
            StmtKind::MmaSync { accumulator, operands: fragments, .. } => operands
                .entry(*accumulator)
                .or_default()
                .extend(fragments.iter().filter_map(|id| loaded.get(id))),
            StmtKind::Wgmma { accumulator, .. } | StmtKind::MmaInSteps { accumulator, .. } => {
                operands.entry(*accumulator).or_default().extend(stmt.reads())
            }
            _ => {}
        }
    }
    operands
}

/// Whether the launch can run with `sample` for each value of the host's.
fn suits(launch: &Launch, tables: &Tables, sample: i128) -> bool {
    let evaluate = |sym: &Sym| -> Option<i128> { tables.ranges.expand(sym).evaluate(&|_| Some(sample)) };
    let holds = |test: Expr| -> bool { test.evaluate(&|var| evaluate(&var.into())) == Some(1) };
    let mut facts = launch.facts.iter().chain(tables.ranges.facts_since(0));
    launch.requirements.iter().all(|requirement| holds(requirement.test()))
        && facts.all(|fact| evaluate(fact).is_some_and(|value| value >= 0))
}

/// Calls `visit` with each part of the value that `stmt` stores, and of the definitions of the scalars in it.
fn walk_value(stmt: &Stmt, path: &Path<'_>, visit: &mut dyn FnMut(&Expr)) {
    let mut unexplored: Vec<&Expr> = stmt.exprs();
    let mut seen = Vec::new();
    while let Some(expr) = unexplored.pop().filter(|_| seen.len() < MAX_DEFINITIONS) {
        expr.walk(&mut |part| {
            visit(part);
            if let ExprKind::Scalar(id) = part.kind
                && !seen.contains(&id)
            {
                seen.push(id);
                unexplored.extend(path.definition(Variable::Scalar(id)));
            }
        });
    }
}

/// Whether `stmt` works out the new value of `target` from the old one.
fn is_update(stmt: &Stmt, target: &View, path: &Path<'_>) -> bool {
    let mut reads_target = false;
    walk_value(stmt, path, &mut |part| {
        if let ExprKind::Load(read) = &part.kind {
            reads_target |= read.buffer == target.buffer && read.syms().eq(target.syms());
        }
    });
    reads_target
}

impl Search<'_> {
    fn loops(&self) -> Vec<Var> {
        let var = |step: &Step<'_>| -> Option<Var> {
            if let Step::Loop { var, .. } = step { Some(*var) } else { None }
        };
        self.path.steps.iter().filter_map(var).collect()
    }

    fn with<T>(&self, instance: Instance, evaluate: impl FnOnce(Values<'_>) -> T) -> T {
        evaluate(&|var| match self.path.ranges.origin(var) {
            Origin::Host => self.sample,
            Origin::Block => {
                Some(instance.block.filter(|(chosen, _)| *chosen == var).map_or(0, |(_, value)| value))
            }
            Origin::Loop => Some(0),
            _ => value_in(instance.thread, var, self.path.ranges),
        })
    }

    fn value(&self, sym: &Sym, instance: Instance) -> Option<i128> {
        self.with(instance, |values| self.path.sym(sym, values))
    }

    /// Whether `instance` comes to the statement. Where that depends on data, `is_trusted` answers for the
    /// branch or loop.
    fn reaches(&self, instance: Instance, is_trusted: fn(&Stmt) -> bool) -> bool {
        self.path.steps.iter().all(|step| match step {
            Step::Level { var, bound } => match instance.block {
                Some((chosen, value)) if chosen == *var => self.value(bound, instance) > Some(value),
                _ => true,
            },
            Step::Loop { bound, stmt, .. } => {
                self.value(bound, instance).map_or(is_trusted(stmt), |bound| bound > 0)
            }
            Step::Condition { test, truth, stmt } => {
                let value = self.with(instance, |values| self.path.expr(test, values));
                value.map_or(is_trusted(stmt), |value| (value != 0) == *truth)
            }
            Step::Unknown => false,
        })
    }

    /// Where the target starts, and its first element that does not stick out. It is `None` if either is unknown, or if
    /// all of the target sticks out.
    fn place(&self, instance: Instance) -> Option<Vec<i128>> {
        let coordinates = self.target.coordinates().chain([&self.target.base]);
        let firsts = self.target.all_axes().map(|axis| self.first_inside(axis, instance));
        coordinates.map(|sym| self.value(sym, instance)).chain(firsts).collect()
    }

    /// The least coordinate of `axis` that exists, if it has one. A limit that comes from data is taken to cut nothing off.
    fn first_inside(&self, axis: &Axis, instance: Instance) -> Option<i128> {
        let value = |sym: &Sym| -> Option<i128> { self.value(sym, instance) };
        let first = axis.bounds.iter().filter_map(|[low, _]| value(low)).fold(value(&axis.start)?, i128::max);
        let end = &axis.start + &axis.extent;
        let mut ends = axis.bounds.iter().map(|[_, high]| high).chain([&end]).filter_map(value);
        ends.all(|end| first < end).then_some(first)
    }

    /// Two threads of one block that collide, if the search finds any.
    fn two_threads(&self) -> Option<[u32; 2]> {
        let exec = self.stmt.exec;
        let is_uniform = |stmt: &Stmt| -> bool { stmt.exec.parting == Level::Block };
        // The threads that share one execution of a copy do not collide with each other.
        let leaders = exec.executing.leaders(exec.scope).iter().enumerate();
        let tried = leaders.filter(|(position, thread)| *position < THREADS_TRIED || thread % 32 == 0);
        let instances = tried.map(|(_, thread)| Instance { thread, block: None });
        let mut first_at: HashMap<Vec<i128>, Instance> = HashMap::new();
        let mut previous: Option<(Instance, Option<Vec<i128>>)> = None;
        for instance in
            instances.filter(|instance| exec.uniform == Level::Block || self.reaches(*instance, is_uniform))
        {
            let place = self.place(instance);
            if let Some((other, other_place)) = &previous {
                let [first, second] = [other.thread, instance.thread];
                let is_same_place = !self.write.place.possible.may_differ(first, second)
                    || (place.is_some() && place == *other_place);
                let values_differ = self.is_store()
                    && second == first + 1
                    && self.write.value.proved.may_differ(first, second);
                if is_same_place && (self.is_update || values_differ) {
                    return Some([first, second]);
                }
            }
            if let Some(place) = &place {
                let other = *first_at.entry(place.clone()).or_insert(instance);
                if other.thread != instance.thread && (self.is_update || self.differs([other, instance])) {
                    return Some([other.thread, instance.thread]);
                }
            }
            previous = Some((instance, place));
        }
        None
    }

    /// Whether two of the first few blocks collide.
    fn has_two_blocks(&self) -> bool {
        let thread = self.stmt.exec.executing.first();
        let is_fixed = self.write.place.blocks == Blocks::All;
        let vars =
            self.launch.grid.iter().map(|(var, _)| *var).chain(self.launch.cluster.map(|(rank, _)| rank));
        let blocks = vars.flat_map(|var| [Some((var, 1)), Some((var, 2))]);
        let instances = [None].into_iter().chain(blocks).map(|block| Instance { thread, block });
        let reaching = instances.filter(|instance| self.reaches(*instance, |_| false));
        let placed: Vec<(Instance, Option<Vec<i128>>)> =
            reaching.map(|instance| (instance, self.place(instance))).collect();
        placed.iter().enumerate().any(|(at, (second, place))| {
            let mut alike =
                placed[..at].iter().filter(|(_, other)| is_fixed || (place.is_some() && place == other));
            alike.any(|(first, _)| {
                let is_each_different =
                    is_fixed && self.write.value.blocks == Blocks::None && self.is_store();
                self.is_update || is_each_different || self.differs([*first, *second])
            })
        })
    }

    fn is_store(&self) -> bool {
        matches!(self.stmt.kind, StmtKind::Store(..))
    }

    /// The views that a copy reads, or that the multiplies into a stored tile do.
    fn sources(&self) -> Vec<&View> {
        let StmtKind::MmaStore(tile, ..) = self.stmt.kind else {
            return self
                .stmt
                .effects(|effect| if let Effect::Reads(view) = effect { Some(view) } else { None });
        };
        self.operands.get(&tile).cloned().unwrap_or_default()
    }

    /// Whether an index, or the place of an element, goes into the value and differs between the two.
    fn differs(&self, instances: [Instance; 2]) -> bool {
        let differs = |sym: &Sym| -> bool {
            matches!(instances.map(|instance| self.value(sym, instance)), [Some(first), Some(second)] if first != second)
        };
        let mut is_found = self.sources().iter().any(|view| view.coordinates().any(differs));
        is_found |= self
            .of_tile
            .views
            .iter()
            .flat_map(|view| view.coordinates())
            .chain(self.of_tile.indices.iter().copied())
            .any(differs);
        walk_value(self.stmt, self.path, &mut |part| match &part.kind {
            ExprKind::Index(sym) => is_found |= differs(sym),
            ExprKind::Load(view) => is_found |= view.coordinates().any(differs),
            _ => {}
        });
        is_found
    }

    fn error(&self, who: &str, buffer: &str) -> Diagnostic {
        let message = if self.is_update {
            format!(
                "{who} update the same element of `{buffer}` at once, so all but one update would be lost"
            )
        } else {
            format!("{who} store different values in the same element of `{buffer}`")
        };
        let help = "combine the values with an atomic such as `__atomic_add`, \
            or give each its own element and reduce those; or pick one writer with an `if`";
        Diagnostic::new(self.stmt.span, message).help(help)
    }
}
