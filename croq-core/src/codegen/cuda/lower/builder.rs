//! Writes lines of C++: definitions, calls, scopes, loops, and the tests that pick threads.

use std::fmt::Display;
use std::ops::Range;

use super::{Entity, Lowerer};
use crate::base::source::Span;
use crate::base::sym::{Atom, Origin, Sym, Var};
use crate::codegen::cuda::tree::{CExpr, CStmt, Section};
use crate::ir::{BinaryOp, Level, Threads, Unroll};

impl Lowerer<'_> {
    pub(super) fn name(&self, entity: Entity) -> CExpr {
        CExpr::Name(self.names.get(entity).to_string())
    }

    /// Writes a call of a function of the prelude.
    pub(super) fn call(&mut self, function: impl Display, args: impl Into<Vec<CExpr>>) {
        self.lines.push(CStmt::Do(CExpr::prelude(function, args)));
    }

    /// Writes a call of one of CUDA's own functions.
    pub(super) fn call_intrinsic(&mut self, function: &str, args: impl Into<Vec<CExpr>>) {
        self.lines.push(CStmt::Do(CExpr::Call(function.to_string(), args.into())));
    }

    /// Defines a variable for `entity`, with the name `wanted` if that is free.
    pub(super) fn define(&mut self, entity: Entity, wanted: &str, ty: impl Into<String>, value: CExpr) {
        let name = self.names.bind(entity, wanted);
        self.lines.push(CStmt::Define { ty: ty.into(), name, suffix: String::new(), value: Some(value) });
    }

    pub(super) fn define_var(&mut self, var: Var, value: CExpr) {
        let wanted = self.tables.ranges.name(var).to_string();
        self.define(Entity::Var(var), &wanted, "const index_t", value);
    }

    /// Gives `value` a name, which proofs know only as counting from 0 to below `bound`.
    pub(super) fn define_counter(&mut self, name: &str, value: &Sym, bound: &Sym) -> Sym {
        if value.constant().is_some() || matches!(value.as_atom(), Some(Atom::Var(_))) {
            return value.clone();
        }
        let var = self.tables.ranges.counter(name, Origin::Loop, bound);
        let value = self.index(value);
        self.define_var(var, value);
        var.into()
    }

    /// Runs `lower` with its own names and facts, and returns the lines that it writes.
    pub(super) fn scoped(&mut self, lower: impl FnOnce(&mut Self)) -> Vec<CStmt> {
        let outer = std::mem::take(&mut self.lines);
        let names = self.names.mark();
        let facts = self.tables.ranges.mark();
        lower(self);
        self.names.release(names);
        self.tables.ranges.forget(facts);
        std::mem::replace(&mut self.lines, outer)
    }

    /// Writes what `lower` does under `test`, if there is one.
    pub(super) fn when(&mut self, test: Option<CExpr>, lower: impl FnOnce(&mut Self)) {
        let Some(test) = test else { return lower(self) };
        let body = self.scoped(lower);
        self.lines.push(CStmt::If(test, body, Vec::new()));
    }

    /// Writes a loop over `var`. Inside it, proofs know that `bound` is positive.
    pub(super) fn for_loop(
        &mut self,
        var: Var,
        bound: Option<&Sym>,
        unroll: Unroll,
        lower: impl FnOnce(&mut Self),
    ) {
        let limit = bound.map(|bound| self.index(bound));
        let mut name = String::new();
        let outer_loops = self.unrolled.len();
        if unroll == Unroll::Fully {
            self.unrolled.push(var);
        }
        let body = self.scoped(|this| {
            name = this.names.bind(Entity::Var(var), this.tables.ranges.name(var));
            if let Some(bound) = bound {
                this.tables.ranges.assume(&(bound - 1));
            }
            lower(this);
        });
        self.unrolled.truncate(outer_loops);
        self.lines.push(CStmt::For { counter: limit.map(|limit| (name, limit)), unroll, body });
    }

    /// Writes an unrolled loop, which registers need for their subscripts to be constant.
    pub(super) fn repeat(&mut self, name: &str, times: u32, lower: impl FnOnce(&mut Self, Sym)) {
        if times == 1 {
            return lower(self, Sym::default());
        }
        let var = self.tables.ranges.counter(name, Origin::Loop, &times.into());
        self.for_loop(var, Some(&times.into()), Unroll::Fully, |this| lower(this, var.into()));
    }

    /// Which instance of `level` this thread is in.
    pub(super) fn instance(&self, level: Level) -> Sym {
        match level {
            Level::Thread => self.thread.clone(),
            _ => self.tables.ranges.div(&self.warp, &(level.threads() / 32).into()),
        }
    }

    /// This thread's position in its instance of `level`.
    pub(super) fn position(&self, level: Level) -> Sym {
        match level {
            Level::Warp => self.lane.clone(),
            _ => self.tables.ranges.rem(&self.thread, &level.threads().into()),
        }
    }

    pub(super) fn is_first_thread(&mut self) -> CExpr {
        self.index(&self.thread.clone()).binary(BinaryOp::Equal, CExpr::literal(0))
    }

    /// The test that picks `chosen` out of `active`, unless they are the same.
    pub(super) fn among(&mut self, chosen: Threads, active: Threads) -> Option<CExpr> {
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
        let is_in = |range: Range<u32>| -> CExpr {
            if range.len() == 1 {
                return compare(BinaryOp::Equal, range.start);
            }
            let is_below_end = compare(BinaryOp::Less, range.end);
            if range.start == 0 {
                return is_below_end;
            }
            compare(BinaryOp::GreaterEqual, range.start).binary(BinaryOp::And, is_below_end)
        };
        let test = CExpr::chain(BinaryOp::Or, pattern(level).runs().into_iter().map(is_in));
        Some(test.unwrap_or(CExpr::literal(false)))
    }

    /// Includes a section of the prelude.
    pub(super) fn require(&mut self, section: Section) {
        self.output.unit.needs.sections.insert(section);
    }

    /// The first arguments of a guard that reports `message` at `span`.
    pub(super) fn guard_site(&mut self, message: &str, span: Span) -> Vec<CExpr> {
        self.require(Section::Guards);
        let message = format!("{}: {message}", self.inputs.sources.place(span));
        let site = number_in(&mut self.output.guards, message);
        vec![self.name(Entity::Faults), CExpr::literal(site)]
    }
}

/// Returns the position of `text` in `list`, to which it is added unless it repeats the last entry.
pub(super) fn number_in(list: &mut Vec<String>, text: String) -> usize {
    if list.last() != Some(&text) {
        list.push(text);
    }
    list.len() - 1
}
