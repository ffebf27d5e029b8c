//! Says whether a statement depends on asynchronous work that is still in flight.
//!
//! The passes that overlap work ask this of each statement that they would move a wait across, so that none of them
//! relies on a particular sequence of statements. With `wgmma sum += a * b` in flight:
//!
//! ```text
//! let next = k + 1          // independent
//! y[k] = 1                  // independent
//! a[0, 0] = 1               // depends on it through the buffer `a`
//! store sum => c            // depends on it through the tile `sum`
//! arrive empty              // depends on it, since another thread may go on to overwrite `a`
//! ```
//!
//! Everything is derived from [`Effect`], and for C++ from [`super::cpp`].

use std::collections::BTreeSet;

use super::cpp::{Behaviour, DeviceCode};
use super::disjointness::add_facts;
use super::polling::polled_buffers;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::sym::{Origin, Var};
use crate::ir::{
    Accumulator, Buffer, Effect, Expr, ExprKind, Id, Jump, RawPart, Stmt, StmtKind, Tables, flatten,
};

/// What some statements may do, in the terms that decide whether others can move across them.
#[derive(Default)]
pub(crate) struct Footprint {
    pub reads: BTreeSet<Id<Buffer>>,
    pub writes: BTreeSet<Id<Buffer>>,
    /// The tiles that they declare, read or write. An array of tiles counts as one.
    pub tiles: BTreeSet<Id<Accumulator>>,
    /// They may wait for threads of other warps.
    pub blocks: bool,
    /// Other threads may learn from them that this thread has come so far.
    pub signals: bool,
    /// Control may leave them other than at their end.
    pub jumps: bool,
    /// They run C++, which can use any pointer that C++ has been given before.
    pub runs_cpp: bool,
    /// A word of that C++ with which it may do anything. Then they also block and signal.
    pub opaque_word: Option<String>,
}

/// How a statement depends on work in flight.
pub(crate) enum Conflict {
    Tile(Id<Accumulator>),
    Buffer(Id<Buffer>),
    Cpp(String),
    Signal,
    Jump,
}

/// A statement that keeps an optimisation from applying.
pub(crate) struct Blocker {
    pub span: Span,
    /// A clause that can follow "because".
    pub reason: String,
    pub help: &'static str,
}

impl Blocker {
    pub fn new(stmt: &Stmt, reason: impl Into<String>, help: &'static str) -> Blocker {
        Blocker { span: stmt.span, reason: reason.into(), help }
    }

    /// The blocker for C++ that has this opaque word.
    pub fn cpp(stmt: &Stmt, word: &str) -> Blocker {
        Blocker::new(
            stmt,
            format!("this C++ uses `{word}`, so it may wait, signal or touch shared memory"),
            "move it elsewhere, or let it work only on its arguments",
        )
    }

    /// The remark that `loss` is the result of this statement.
    pub fn remark(&self, loss: &str) -> Diagnostic {
        Diagnostic::new(self.span, format!("{loss}, because {}", self.reason)).help(self.help)
    }
}

/// The dependence analysis of one launch.
pub(crate) struct Dependence<'a> {
    pub tables: &'a Tables,
    cpp: &'a DeviceCode<'a>,
    /// The buffers that hold flags or locks.
    polled: BTreeSet<Id<Buffer>>,
    /// The tiles whose registers C++ gets a pointer to.
    exposed_tiles: BTreeSet<Id<Accumulator>>,
    /// C++ gets a pointer to a tile, or to a buffer that a WGMMA reads.
    pub has_exposed_operand: bool,
}

impl<'a> Dependence<'a> {
    pub fn new(body: &[Stmt], tables: &'a Tables, cpp: &'a DeviceCode<'a>) -> Dependence<'a> {
        let mut exposed_tiles = BTreeSet::new();
        let mut has_exposed_operand = false;
        for stmt in flatten(body) {
            has_exposed_operand |= stmt.is_wgmma() && stmt.buffers().any(|id| tables.buffers[id].is_exposed);
            let StmtKind::Raw(raw) = &stmt.kind else { continue };
            for part in &raw.parts {
                if let RawPart::Registers(id) = part {
                    exposed_tiles.insert(tables.root(*id));
                }
            }
        }
        has_exposed_operand |= !exposed_tiles.is_empty();
        Dependence { tables, cpp, polled: polled_buffers(body), exposed_tiles, has_exposed_operand }
    }

    /// What `stmt` may do, if it is C++.
    pub fn cpp_behaviour(&self, stmt: &Stmt) -> Option<Behaviour> {
        if let StmtKind::Raw(raw) = &stmt.kind { Some(self.cpp.behaviour(raw)) } else { None }
    }

    /// The footprint of `stmt` with all the statements inside it.
    pub fn footprint(&self, stmt: &Stmt) -> Footprint {
        let mut footprint = Footprint::default();
        self.add_nested(stmt, false, &mut footprint);
        footprint
    }

    /// The footprint of these statements, without those inside them.
    pub fn shallow_footprint<'s>(&self, stmts: impl IntoIterator<Item = &'s Stmt>) -> Footprint {
        let mut footprint = Footprint::default();
        for stmt in stmts {
            self.add(stmt, &mut footprint);
        }
        footprint
    }

    fn add_nested(&self, stmt: &Stmt, is_in_loop: bool, footprint: &mut Footprint) {
        if is_in_loop && matches!(stmt.kind, StmtKind::Jump(Jump::Break | Jump::Continue)) {
            return;
        }
        self.add(stmt, footprint);
        let is_in_loop = is_in_loop || matches!(stmt.kind, StmtKind::Loop { .. });
        for inner in stmt.bodies().into_iter().flatten() {
            self.add_nested(inner, is_in_loop, footprint);
        }
    }

    /// Adds what `stmt` itself does to `footprint`.
    pub fn add(&self, stmt: &Stmt, footprint: &mut Footprint) {
        let tables = self.tables;
        // An atomic on a plain counter tells no thread of this launch anything, since none waits for it.
        let is_plain_atomic = stmt.atomic().is_some()
            && stmt
                .written_buffer()
                .is_some_and(|id| !self.polled.contains(&id) && !tables.buffers[id].is_exposed);
        stmt.each_effect(&mut |effect| match effect {
            Effect::Computes(value) => value.walk(&mut |part| match &part.kind {
                ExprKind::Load(view) => _ = footprint.reads.insert(view.buffer),
                ExprKind::Register(id, _) => _ = footprint.tiles.insert(tables.root(*id)),
                _ => {}
            }),
            Effect::Reads(view) => _ = footprint.reads.insert(view.buffer),
            Effect::Writes(view) | Effect::MayWrite(view) | Effect::Completes(view) => {
                footprint.writes.insert(view.buffer);
                if self.polled.contains(&view.buffer) {
                    footprint.signals = true;
                    footprint.blocks |= stmt.atomic().is_some();
                }
            }
            Effect::Fills(buffer) => _ = footprint.writes.insert(buffer),
            Effect::DefinesTile(id) | Effect::UsesTile(id) => _ = footprint.tiles.insert(tables.root(id)),
            Effect::DefinesValue(_) | Effect::UsesValue(_) => {
                unreachable!("the pass `lower_tiles` replaces tile values")
            }
            Effect::Blocks => footprint.blocks = true,
            Effect::Signals => footprint.signals |= !is_plain_atomic,
            // What was one buffer becomes another, just as if another thread had been let in.
            Effect::ReusesMemory => footprint.signals = true,
            Effect::Jumps => footprint.jumps = true,
            Effect::RunsCpp => footprint.runs_cpp = true,
            // No asynchronous work reads or writes scalars, and it is issued after its fragments are loaded.
            Effect::UsesIndex(_)
            | Effect::Defines(_)
            | Effect::Assigns(_)
            | Effect::MentionsTile(_)
            | Effect::DefinesFragment(_)
            | Effect::UsesFragment(_)
            | Effect::UsesMBarrier(_)
            | Effect::Starts(_)
            | Effect::SharesWork
            | Effect::JoinsWarp
            | Effect::AwaitsHardware
            | Effect::Reports => {}
        });
        if let Some(behaviour) = self.cpp_behaviour(stmt) {
            footprint.jumps |= behaviour.jumps;
            if let Some(word) = behaviour.opaque_word {
                footprint.opaque_word.get_or_insert(word);
                footprint.blocks = true;
                footprint.signals = true;
            }
        }
    }

    /// Why `later` must wait for the work `in_flight`, if it must.
    pub fn conflict(&self, in_flight: &Footprint, later: &Footprint) -> Option<Conflict> {
        if let Some(word) = &later.opaque_word {
            return Some(Conflict::Cpp(word.clone()));
        }
        self.data_conflict(in_flight, later)
            .or(later.signals.then_some(Conflict::Signal))
            .or(later.jumps.then_some(Conflict::Jump))
    }

    /// A tile that both use, or a buffer that one writes and the other uses.
    pub fn data_conflict(&self, in_flight: &Footprint, later: &Footprint) -> Option<Conflict> {
        let mut tile = later.tiles.intersection(&in_flight.tiles).next();
        let mut buffer = (later.writes.intersection(&in_flight.reads))
            .chain(later.writes.intersection(&in_flight.writes))
            .chain(later.reads.intersection(&in_flight.writes))
            .next();
        if later.runs_cpp {
            let mut used = in_flight.reads.iter().chain(&in_flight.writes);
            buffer = buffer.or_else(|| used.find(|id| self.tables.buffers[**id].is_exposed));
            tile = tile.or_else(|| self.exposed_tiles.intersection(&in_flight.tiles).next());
        }
        tile.copied().map(Conflict::Tile).or(buffer.copied().map(Conflict::Buffer))
    }

    /// Whether C++ has a pointer to the registers of `tile` anywhere in the launch.
    pub fn is_exposed(&self, tile: Id<Accumulator>) -> bool {
        self.exposed_tiles.contains(&tile)
    }

    /// Explains a `conflict` of `stmt` with work in flight in a loop.
    pub fn blocker(&self, stmt: &Stmt, conflict: &Conflict) -> Blocker {
        const MOVE_IT: &str = "move it out of the loop";
        match conflict {
            Conflict::Tile(id) => {
                let name = &self.tables.accumulators[*id].name;
                Blocker::new(stmt, format!("this may use `{name}`, which they accumulate into"), MOVE_IT)
            }
            Conflict::Buffer(id) => {
                let name = &self.tables.buffers[*id].name;
                Blocker::new(stmt, format!("this may write `{name}`, which they read"), MOVE_IT)
            }
            Conflict::Cpp(word) => Blocker::cpp(stmt, word),
            Conflict::Signal => {
                Blocker::new(stmt, "this may tell another thread that they are done", MOVE_IT)
            }
            Conflict::Jump => Blocker::new(
                stmt,
                "this may end an iteration early",
                "fold the condition into the loop's bound",
            ),
        }
    }

    /// Whether the ranges of the indices prove `test`.
    pub fn always_holds(&self, test: &Expr) -> bool {
        let ranges = &self.tables.ranges;
        let mut facts = Vec::new();
        add_facts(test, true, ranges, &mut facts);
        test.integer().is_some_and(|truth| truth != 0)
            || (facts.len() == test.conjuncts().len()
                && facts.iter().all(|fact| ranges.proves_nonnegative(fact)))
    }

    /// Whether `test` only picks threads, and so comes out the same each time.
    fn picks_threads(&self, test: &Expr) -> bool {
        let ranges = &self.tables.ranges;
        let mut varies = |var: Var| -> bool { !matches!(ranges.origin(var), Origin::Thread { .. }) };
        let mut is_fixed = true;
        test.walk(&mut |part| match &part.kind {
            ExprKind::Index(index) => is_fixed &= !ranges.expand(index).mentions(&mut varies),
            ExprKind::Scalar(_) | ExprKind::Load(_) | ExprKind::Register(..) | ExprKind::Call(..) => {
                is_fixed = false
            }
            _ => {}
        });
        is_fixed
    }

    /// Whether each run of `body` that does not jump comes to a statement that `is_wanted`.
    pub fn always_reaches(&self, body: &[Stmt], is_wanted: &dyn Fn(&Stmt) -> bool) -> bool {
        body.iter().any(|stmt| match &stmt.kind {
            _ if is_wanted(stmt) => true,
            StmtKind::If { test, then, otherwise, .. } => {
                match [then, otherwise].map(|arm| self.always_reaches(arm, is_wanted)) {
                    [true, true] => true,
                    [true, false] => self.picks_threads(test) || self.always_holds(test),
                    [false, true] => self.picks_threads(test),
                    [false, false] => false,
                }
            }
            StmtKind::Loop { .. } => false,
            _ => stmt.bodies().into_iter().any(|inner| self.always_reaches(inner, is_wanted)),
        })
    }
}
