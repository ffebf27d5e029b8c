//! IR to C++ and to the launch plan. Copies and MMAs become loops over prelude calls, views become
//! addresses, and every bound that is not proved becomes a clip or a guard.

mod address;
mod cancellation;
mod copy;
mod expr;
mod fragments;
mod host;
mod kernel;
mod mma;
mod names;
mod prune;
mod stmt;
mod sync;
mod tma;
mod vector_copy;

use std::collections::BTreeMap;

use cancellation::Cancellation;
use names::Names;

use super::tree::{CExpr, CStmt, Section, Unit};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Sources, Span};
use crate::base::sym::{IndexBound, Origin, Sym, Var};
use crate::codegen::plan::{Arg, Executable, Signature};
use crate::ir::SharedLayout;
use crate::ir::{
    Accumulator, BinaryOp, Buffer, Fragment, Function, Id, Level, MBarrier, Scalar, Tables, Threads, Unroll,
};
use crate::options::Options;
use crate::syntax::cpp::items::Item;
use crate::target::Features;

/// Anything that has a name in the generated kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entity {
    Var(Var),
    Scalar(Id<Scalar>),
    Buffer(Id<Buffer>),
    Event(Id<MBarrier>),
    /// A thread's count of the phases of an event.
    Phases(Id<MBarrier>),
    Accumulator(Id<Accumulator>),
    Fragment(Id<Fragment>),
    Faults,
    /// A thread's count of the turns of a loop that polls for faults.
    Turns(Var),
    Waiter,
    CancellationWords,
}

/// A function as the host's data and the device's C++.
pub(crate) struct Lowered {
    pub signature: Signature,
    pub executable: Executable,
    pub unit: Unit,
}

/// What the launches of one function add to.
struct Output {
    signature: Signature,
    executable: Executable,
    unit: Unit,
    /// The index in the plan of each host variable, and of each global buffer.
    values: BTreeMap<Var, usize>,
    tensors: BTreeMap<Id<Buffer>, usize>,
    omits_guards: bool,
    omits_store_tails: bool,
    /// Some launch is known to have a guard, so each must be able to end after a fault.
    may_fault: bool,
    errors: Vec<Diagnostic>,
}

/// The state of lowering one launch.
struct Lowerer<'a> {
    sources: &'a Sources,
    tables: &'a mut Tables,
    layout: SharedLayout,
    /// All the features that the launch needs, whose other instructions are therefore free to use.
    features: Features,
    output: &'a mut Output,
    names: Names<Entity>,
    /// The parameters that the kernel may use, with their types and names.
    params: Vec<(Arg, String, String)>,
    /// The block being written.
    lines: Vec<CStmt>,
    peak: IndexBound,
    /// The index of this thread in its block, of its warp, and of its lane in that.
    thread: Sym,
    warp: Sym,
    lane: Sym,
    /// The index and the count of the blocks, if they share the launch's one copy or fill.
    sharers: Option<(Var, Sym)>,
    /// As in [`crate::ir::Launch`].
    cluster: Option<(Var, u32)>,
    cancellation: Cancellation,
}

/// Only lowering tells whether a function has guards. If it has, and one that fails could keep a launch from
/// ending, the function is lowered again with a way out.
pub(crate) fn lower(
    function: &mut Function,
    items: &[Item],
    sources: &Sources,
    options: &Options,
) -> std::result::Result<Lowered, Vec<Diagnostic>> {
    let ranges = &function.tables.ranges;
    let could_hang = function.launches.iter().any(|launch| Cancellation::of(launch, ranges).is_needed());
    let lowered = host::lower(function, items, sources, options, false)?;
    if could_hang && !lowered.executable.guards.is_empty() {
        host::lower(function, items, sources, options, true)
    } else {
        Ok(lowered)
    }
}

impl Lowerer<'_> {
    fn name(&self, entity: Entity) -> CExpr {
        CExpr::Name(self.names.get(entity).to_string())
    }

    fn call(&mut self, function: impl std::fmt::Display, args: impl Into<Vec<CExpr>>) {
        self.lines.push(CStmt::Do(CExpr::prelude(function, args)));
    }

    fn define(&mut self, entity: Entity, wanted: &str, ty: impl Into<String>, value: CExpr) {
        let name = self.names.bind(entity, wanted);
        self.lines.push(CStmt::Define { ty: ty.into(), name, suffix: String::new(), value: Some(value) });
    }

    fn define_var(&mut self, var: Var, value: CExpr) {
        let wanted = self.tables.ranges.name(var).to_string();
        self.define(Entity::Var(var), &wanted, "const index_t", value);
    }

    /// A name for `value` that proofs know only as counting from 0 to below `bound`.
    fn define_counter(&mut self, name: &str, value: &Sym, bound: &Sym) -> Sym {
        if value.constant().is_some() || matches!(value.as_atom(), Some(crate::base::sym::Atom::Var(_))) {
            return value.clone();
        }
        let (var, value) = (self.tables.ranges.counter(name, Origin::Loop, bound), self.index(value));
        self.define_var(var, value);
        var.into()
    }

    /// Runs `lower` with its own names and facts, and returns the lines that it writes.
    fn scoped(&mut self, lower: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<CStmt>> {
        let (outer, names, facts) =
            (std::mem::take(&mut self.lines), self.names.mark(), self.tables.ranges.mark());
        let outcome = lower(self);
        self.names.release(names);
        self.tables.ranges.forget(facts);
        let lines = std::mem::replace(&mut self.lines, outer);
        outcome.map(|()| lines)
    }

    /// Writes what `lower` does under `test`, if there is one.
    fn when(&mut self, test: Option<CExpr>, lower: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some(test) = test else { return lower(self) };
        let body = self.scoped(lower)?;
        self.lines.push(CStmt::If(test, body, Vec::new()));
        Ok(())
    }

    /// A loop over `var`, whose `bound` is positive inside.
    fn count(
        &mut self,
        var: Var,
        bound: Option<&Sym>,
        unroll: Unroll,
        lower: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (limit, mut name) = (bound.map(|bound| self.index(bound)), String::new());
        let body = self.scoped(|this| {
            name = this.names.bind(Entity::Var(var), this.tables.ranges.name(var));
            bound.iter().for_each(|bound| this.tables.ranges.assume(&(*bound - 1)));
            lower(this)
        })?;
        self.lines.push(CStmt::For { counter: limit.map(|limit| (name, limit)), unroll, body });
        Ok(())
    }

    /// An unrolled loop, as registers need for their subscripts to be constant.
    fn repeat(
        &mut self,
        name: &str,
        times: u32,
        lower: impl FnOnce(&mut Self, Sym) -> Result<()>,
    ) -> Result<()> {
        if times == 1 {
            return lower(self, Sym::default());
        }
        let var = self.tables.ranges.counter(name, Origin::Loop, &times.into());
        self.count(var, Some(&times.into()), Unroll::Fully, |this| lower(this, var.into()))
    }

    /// Which instance of `level` this thread is in.
    fn instance(&self, level: Level) -> Sym {
        match level {
            Level::Thread => self.thread.clone(),
            _ => self.tables.ranges.div(&self.warp, &(level.threads() / 32).into()),
        }
    }

    /// This thread's position in its instance of `level`.
    fn position(&self, level: Level) -> Sym {
        if level == Level::Warp {
            self.lane.clone()
        } else {
            self.tables.ranges.rem(&self.thread, &level.threads().into())
        }
    }

    /// The test that picks `chosen` out of `active`, unless they are the same.
    fn among(&mut self, chosen: Threads, active: Threads) -> Option<CExpr> {
        if chosen == active {
            return None;
        }
        let pattern =
            |level: Level| -> Threads { chosen.iter().map(|thread| thread % level.threads()).collect() };
        let repeats = |level: &Level| -> bool {
            let pattern = pattern(*level);
            active.iter().all(|thread| chosen.contains(thread) == pattern.contains(thread % level.threads()))
        };
        let level = [Level::Warp, Level::Warpgroup].into_iter().find(repeats).unwrap_or(Level::Block);
        let position = self.index(&self.position(level));
        let compare =
            |op: BinaryOp, value: u32| -> CExpr { position.clone().binary(op, CExpr::literal(value)) };
        let test = |run: std::ops::Range<u32>| -> CExpr {
            match (run.start, run.len()) {
                (start, 1) => compare(BinaryOp::Equal, start),
                (0, _) => compare(BinaryOp::Less, run.end),
                (start, _) => compare(BinaryOp::GreaterEqual, start)
                    .binary(BinaryOp::And, compare(BinaryOp::Less, run.end)),
            }
        };
        Some(
            CExpr::chain(BinaryOp::Or, pattern(level).runs().into_iter().map(test))
                .unwrap_or(CExpr::literal(false)),
        )
    }

    /// Includes a section of the prelude.
    fn require(&mut self, section: Section) {
        self.output.unit.needs.sections.insert(section);
    }

    /// The first arguments of a guard that reports `message` at `span`.
    fn guard_site(&mut self, message: &str, span: Span) -> Vec<CExpr> {
        self.require(Section::Guards);
        let (guards, message) =
            (&mut self.output.executable.guards, format!("{}: {message}", self.sources.place(span)));
        if guards.last() != Some(&message) {
            guards.push(message);
        }
        let site = CExpr::literal(guards.len() - 1);
        vec![self.name(Entity::Faults), site]
    }
}
