//! Replaces the operations on tile values by what each thread does with its registers.
//!
//! ```text
//!                                             tile m: 1 of f32
//!                                             fill m with NaN
//! m: f32[4, 1]<w4, 1> = max x along [1]  =>   for r < 32 { m.register(0) = max(m.register(0), x.register(r)) }
//!                                             m = max(32 lanes, 1 apart)
//! ```
//!
//! Elements that must pass between warps go through a new shared buffer. The pass `barriers` then orders those accesses
//! like any others.

mod gather;
mod map;
mod multiply;
mod rearrange;
mod reduce;

use std::collections::{BTreeMap, BTreeSet};

use super::layouts::holding_threads;
use crate::base::diagnostic::Result;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym};
use crate::base::types::Type;
use crate::ir::{
    Accumulator, BinaryOp, Expr, ExprKind, Id, Launch, Layout, Level, Registers, Stmt, StmtKind, Tables,
    ThreadIndices, Tile, TileAccess, TileOp, Unroll, View, WARP, flatten,
};
use crate::transform::Context;

/// A tile in registers.
#[derive(Clone)]
struct Held {
    registers: Id<Accumulator>,
    layout: Layout,
    shape: Vec<u32>,
}

struct Lowering<'a> {
    tables: &'a mut Tables,
    block_threads: u32,
    thread: ThreadIndices,
    held: BTreeMap<Id<Tile>, Held>,
    mutable: BTreeSet<Id<Tile>>,
    /// The loaded tiles that only multiplies read, each with the shape that those want of it.
    to_stage: BTreeMap<Id<Tile>, [u32; 2]>,
    /// Where such tiles are in shared memory, since they never come into registers.
    staged: BTreeMap<Id<Tile>, View>,
    /// The block being written.
    body: Vec<Stmt>,
    /// The place and the level of the operation in hand.
    span: Span,
    level: Level,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    if !flatten(&launch.body).iter().any(|stmt| matches!(stmt.kind, StmtKind::Tile(_))) {
        return Ok(());
    }
    let tables = &mut *context.tables;
    let mut index = |name: &str, stride: u32, count: u32| -> Sym {
        let var = tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into());
        launch.thread_indices.push(var);
        var.into()
    };
    let thread = ThreadIndices {
        lane: index("lane", 1, WARP),
        warp: index("warp", WARP, launch.threads.div_ceil(WARP)),
        warpgroup: index("warpgroup", 4 * WARP, launch.threads.div_ceil(4 * WARP)),
    };
    let mut lowering = Lowering {
        to_stage: multiply::loads_to_stage(&launch.body, tables),
        tables,
        block_threads: launch.threads,
        thread,
        held: BTreeMap::new(),
        mutable: BTreeSet::new(),
        staged: BTreeMap::new(),
        body: Vec::new(),
        span: launch.span,
        level: Level::Block,
    };
    lowering.lower_body(&mut launch.body);
    Ok(())
}

impl Lowering<'_> {
    fn lower_body(&mut self, body: &mut Vec<Stmt>) {
        for mut stmt in std::mem::take(body) {
            let any_tile = stmt.tile_values().first().copied();
            let StmtKind::Tile(op) = stmt.kind else {
                for inner in stmt.bodies_mut() {
                    self.lower_body(inner);
                }
                body.push(stmt);
                continue;
            };
            self.span = stmt.span;
            self.level = self.tables.tiles[op.result().or(any_tile).expect("an operation has a tile")].level;
            self.lower(*op);
            body.append(&mut self.body);
        }
    }

    fn lower(&mut self, op: TileOp) {
        let result = op.result();
        let held = match op {
            TileOp::Declare(id, value) => {
                let held = self.declare_tile(id);
                self.tables.accumulators[held.registers].tile =
                    self.tables.tiles[id].split.map(|split| split.part());
                self.mutable.insert(id);
                self.emit(StmtKind::MmaFill(held.registers, value));
                held
            }
            TileOp::Map(map) => return self.map(map),
            TileOp::Load { result, view, .. } if self.to_stage.contains_key(&result) => {
                return self.stage_load(result, view);
            }
            TileOp::Load { result, view, fill } => {
                let held = self.declare_tile(result);
                self.load(&held, view, Some(fill));
                held
            }
            TileOp::Store { view, source } => return self.store_coalesced(self.held[&source].clone(), view),
            TileOp::Reduce { result, source, axes, op } => {
                self.reduce(result, &self.held[&source].clone(), &axes, op)
            }
            TileOp::Scan { result, source, axis } => self.scan(result, &self.held[&source].clone(), axis),
            TileOp::Rearrange { result, source, .. } if self.staged.contains_key(&source) => {
                self.staged.insert(result, self.staged[&source].clone());
                return;
            }
            TileOp::Rearrange { result, source, how } => self.rearrange(result, source, &how),
            TileOp::Number(scalar, source) => {
                return self.emit(StmtKind::TakeNumber(scalar, self.held[&source].registers));
            }
            TileOp::Multiply(multiply) => return self.multiply(&multiply),
            TileOp::Read(result, from) => {
                let shape = self.tables.tiles[result].shape.clone();
                let explicit = Held { registers: from, layout: self.tables.explicit_layout(from), shape };
                self.copy_of(&explicit)
            }
            TileOp::Write(to, source) => {
                let source = self.held[&source].clone();
                let explicit = Held {
                    registers: to,
                    layout: self.tables.explicit_layout(to),
                    shape: source.shape.clone(),
                };
                return self.assign(&explicit, &source);
            }
        };
        self.held.insert(result.expect("the operations that come here have a result"), held);
    }

    fn emit(&mut self, kind: StmtKind) {
        self.body.push(Stmt::new(kind, self.span));
    }

    /// Returns the statements that `write` emits.
    fn captured(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.body);
        write(self);
        std::mem::replace(&mut self.body, outer)
    }

    /// The threads that hold a tile of the operation in hand.
    fn threads(&self) -> u32 {
        holding_threads(self.level, self.block_threads)
    }

    fn element(&self, held: &Held) -> Type {
        self.tables.accumulators[held.registers].element.expect("a tile has a type")
    }

    fn name(&self, held: &Held) -> String {
        self.tables.accumulators[held.registers].name.clone()
    }

    fn declare(&mut self, name: &str, element: Type, shape: &[u32], layout: Layout) -> Held {
        let registers = self.tables.accumulators.alloc(Accumulator {
            name: name.to_string(),
            element: Some(element),
            tile: None,
            registers: Some(Registers {
                count: layout.registers(),
                level: self.level,
                threads: self.threads(),
            }),
            slots: 0,
            part_of: None,
            span: self.span,
        });
        self.emit(StmtKind::DeclareAccumulator(registers));
        Held { registers, layout, shape: shape.to_vec() }
    }

    /// Declares a tile in the layout that it has been assigned.
    fn declare_tile(&mut self, id: Id<Tile>) -> Held {
        let layout = self.tables.tiles[id].layout.clone().expect("each tile has been assigned a layout");
        self.declare_tile_in(id, layout)
    }

    fn declare_tile_in(&mut self, id: Id<Tile>, layout: Layout) -> Held {
        let Tile { name, element, shape, .. } = self.tables.tiles[id].clone();
        self.declare(&name, element, &shape, layout)
    }

    /// Declares a tile with the name, the type and the shape of `held`.
    fn declare_like(&mut self, held: &Held, layout: Layout) -> Held {
        self.declare(&self.name(held), self.element(held), &held.shape, layout)
    }

    fn get(&self, held: &Held, register: Sym) -> Expr {
        Expr { kind: ExprKind::Register(held.registers, register), ty: self.element(held) }
    }

    fn set(&mut self, held: &Held, register: Sym, value: Expr) {
        self.emit(StmtKind::SetRegister(held.registers, register, value));
    }

    /// Emits an unrolled loop, as one statement.
    fn repeat(&mut self, name: &str, times: u32, write: impl FnOnce(&mut Self, Sym)) {
        if times == 1 {
            let body = self.captured(|this| write(this, Sym::default()));
            return match &body[..] {
                [Stmt { kind: StmtKind::SetRegister(..), .. }] => self.body.extend(body),
                _ => self.emit(StmtKind::Block(body)),
            };
        }
        let var = self.tables.ranges.counter(name, Origin::Loop, &times.into());
        let body = self.captured(|this| write(this, var.into()));
        self.emit(StmtKind::Loop { var, bound: Some(times.into()), unroll: Unroll::Fully, body });
    }

    /// Emits what `write` does for each register of a tile.
    fn each_register(&mut self, held: &Held, write: impl FnOnce(&mut Self, Sym)) {
        self.emit(StmtKind::OnTile(held.registers));
        self.repeat("r", held.layout.registers(), write);
    }

    fn copy_of(&mut self, held: &Held) -> Held {
        let copy = self.declare_like(held, held.layout.clone());
        self.assign(&copy, held);
        copy
    }

    /// Sets `to` to the elements of `from`, whatever their layouts are.
    fn assign(&mut self, to: &Held, from: &Held) {
        let from = self.in_layout(from, &to.layout);
        self.each_register(to, |this, register| {
            let source = to.layout.register_in(&from.layout, |_| true, &register, &this.tables.ranges);
            this.set(to, register, this.get(&from, source));
        });
    }

    /// The test that a register is no padding along `axes`, unless none is.
    fn is_inside(&self, held: &Held, axes: &[usize], register: &Sym) -> Option<Expr> {
        let ranges = &self.tables.ranges;
        // Neighbours that the edge cannot part share one test.
        let row = held.shape[held.shape.len() - 1];
        let together = Sym::from(1u32 << held.layout.run().trailing_zeros().min(row.trailing_zeros()));
        let first = ranges.div(register, &together) * together;
        let coordinates = held.layout.coordinates(&first, &self.thread, ranges);
        let padded = axes.iter().filter(|&&axis| held.layout.extent(axis) > held.shape[axis]);
        all_of(
            padded.map(|&axis| {
                Expr::test(coordinates[axis].clone(), BinaryOp::Less, Sym::from(held.shape[axis]))
            }),
        )
    }

    /// Loads a tile. With no `fill`, the view is one that has all its elements.
    fn load(&mut self, held: &Held, view: View, fill: Option<Expr>) {
        if let Some(fill) = fill {
            self.emit(StmtKind::MmaFill(held.registers, fill));
        }
        self.emit(StmtKind::LoadTile(
            TileAccess { registers: held.registers, layout: held.layout.clone(), view }.into(),
        ));
    }

    fn store(&mut self, held: &Held, view: View) {
        self.emit(StmtKind::StoreTile(
            TileAccess { registers: held.registers, layout: held.layout.clone(), view }.into(),
        ));
    }
}

/// The test that all of `tests` hold, if there are any.
fn all_of(tests: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    tests.into_iter().reduce(|all, test| Expr::test(all, BinaryOp::And, test))
}

fn binary(left: Expr, op: BinaryOp, right: Expr) -> Expr {
    Expr { ty: left.ty, kind: ExprKind::Binary(op, [left, right].into()) }
}
