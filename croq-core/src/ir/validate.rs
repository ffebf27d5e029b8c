//! Checks the rules that every pass may assume of the IR, and must keep.
//!
//! The driver runs it after sema and after each pass in debug builds. A failure is a bug in the compiler, never in the
//! user's program.

use std::collections::BTreeSet;

use super::{
    Accumulator, Branch, Effect, Expr, ExprKind, Fragment, Function, HostStmt, Id, Jump, Launch, Level,
    Param, Space, Stmt, StmtKind, Sync, Tables, Threads, Tile, TileOp, Variable, View,
};
use crate::base::source::Span;
use crate::base::sym::Origin;
use crate::base::types::Type;

/// What the passes have established so far. Each form keeps what those before it have established.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// Sema has built it: everything is defined before its use, and types and ranks agree. No multiply or
    /// asynchronous copy names an instruction yet.
    Checked,
    /// Each operation on dynamic futures has been replaced by scalars and waits.
    FuturesLowered,
    /// Each operation on tile values has been replaced by what the threads do with their registers.
    TilesLowered,
    /// Each multiply and each asynchronous copy has been replaced by instructions of the target.
    Legalised,
    /// Each statement knows the threads that reach it and those that execute it.
    ThreadsAssigned,
    /// Each barrier has its hardware, each mbarrier its count, and all of shared memory its place.
    Allocated,
    /// Each WGMMA stands in a group.
    WgmmasGrouped,
}

/// A rule that the IR breaks.
pub(crate) struct Violation {
    pub rule: String,
    /// The statement that breaks it, or the launch.
    pub span: Span,
}

type Verdict = Result<(), String>;

fn ensure(holds: bool, rule: &str) -> Verdict {
    if holds { Ok(()) } else { Err(rule.to_string()) }
}

/// Checks that the host's program makes each launch in one place, and jumps only inside loops.
pub(crate) fn host(function: &Function) -> Verdict {
    fn visit(body: &[HostStmt], is_in_loop: bool, launched: &mut Vec<usize>) -> Verdict {
        body.iter().try_for_each(|stmt| match stmt {
            HostStmt::Launch(index) => {
                launched.push(*index);
                Ok(())
            }
            HostStmt::Loop { body, .. } => visit(body, true, launched),
            HostStmt::If { then, otherwise, .. } => {
                visit(then, is_in_loop, launched)?;
                visit(otherwise, is_in_loop, launched)
            }
            HostStmt::Jump(jump) => ensure(is_in_loop || *jump == Jump::Exit, "a jump stands inside a loop"),
            HostStmt::Require(_) => Ok(()),
        })
    }
    let mut launched = Vec::new();
    visit(&function.program, false, &mut launched)?;
    ensure(launched.into_iter().eq(0..function.launches.len()), "the host makes each launch once, in order")
}

/// Checks one launch of `function`, which should be in `form`.
pub(crate) fn launch(function: &Function, launch: &Launch, form: Form) -> Result<(), Violation> {
    let mut validator =
        Validator { tables: &function.tables, launch, form, visible: BTreeSet::new(), defined: Vec::new() };
    let indices = launch.grid.iter().map(|(var, _)| *var).chain(launch.cluster.map(|(rank, _)| rank));
    let indices = indices.chain(launch.thread_indices.iter().copied());
    validator.visible.extend(indices.map(|var| Name::Variable(Variable::Index(var))));
    for param in &function.params {
        if let Param::Scalar(id) = param {
            validator.visible.insert(Name::Variable(Variable::Scalar(*id)));
        }
    }
    let position =
        Position { threads: Threads::range(0..launch.threads), is_in_loop: false, is_in_group: false };
    validator.body(&launch.body, position)
}

/// Anything that has a scope.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Variable(Variable),
    Value(Id<Tile>),
    Tile(Id<Accumulator>),
    Fragment(Id<Fragment>),
}

/// What surrounds a statement.
#[derive(Clone, Copy)]
struct Position {
    /// The threads that can reach the statement around it.
    threads: Threads,
    is_in_loop: bool,
    is_in_group: bool,
}

struct Validator<'a> {
    tables: &'a Tables,
    launch: &'a Launch,
    form: Form,
    visible: BTreeSet<Name>,
    /// The names that statements have made visible, in order.
    defined: Vec<Name>,
}

impl Validator<'_> {
    fn body(&mut self, body: &[Stmt], position: Position) -> Result<(), Violation> {
        for stmt in body {
            self.check(stmt, position).map_err(|rule| Violation { rule, span: stmt.span })?;
            let outer = self.defined.len();
            self.define(stmt);
            let inner = Position {
                threads: stmt.exec.active,
                is_in_loop: position.is_in_loop || matches!(stmt.kind, StmtKind::Loop { .. }),
                is_in_group: position.is_in_group || matches!(stmt.kind, StmtKind::WgmmaGroup(..)),
            };
            let own = self.defined.len();
            for body in stmt.bodies() {
                self.body(body, inner)?;
                if opens_scope(stmt) {
                    self.leave_scope(own);
                }
            }
            if opens_scope(stmt) {
                self.leave_scope(outer);
                // The tile that a map makes outlives its coordinates.
                self.show(stmt.tile_op().and_then(TileOp::result).map(Name::Value));
            }
        }
        Ok(())
    }

    fn define(&mut self, stmt: &Stmt) {
        let names = stmt.effects(|effect| match effect {
            Effect::Defines(variable) => Some(Name::Variable(variable)),
            Effect::DefinesValue(id) => Some(Name::Value(id)),
            Effect::DefinesTile(id) => Some(Name::Tile(id)),
            Effect::DefinesFragment(id) => Some(Name::Fragment(id)),
            _ => None,
        });
        self.show(names);
    }

    fn show(&mut self, names: impl IntoIterator<Item = Name>) {
        for name in names {
            if self.visible.insert(name) {
                self.defined.push(name);
            }
        }
    }

    fn leave_scope(&mut self, length: usize) {
        for name in self.defined.drain(length..) {
            self.visible.remove(&name);
        }
    }

    fn check(&self, stmt: &Stmt, position: Position) -> Verdict {
        self.check_names(stmt)?;
        self.check_operands(stmt)?;
        self.check_form(stmt, position)?;
        let mut verdict = Ok(());
        for value in
            stmt.effects(|effect| if let Effect::Computes(value) = effect { Some(value) } else { None })
        {
            value.walk(&mut |part| verdict = verdict.clone().and_then(|()| self.check_expr(part)));
        }
        verdict
    }

    fn check_names(&self, stmt: &Stmt) -> Verdict {
        let tables = self.tables;
        let variables = stmt.inputs(tables).into_iter().chain(stmt.target()).map(Name::Variable);
        let tiles = stmt.accumulators().into_iter().map(|id| Name::Tile(tables.root(id)));
        let others = stmt.effects(|effect| match effect {
            Effect::MentionsTile(id) => Some(Name::Tile(tables.root(id))),
            Effect::UsesFragment(id) => Some(Name::Fragment(id)),
            _ => None,
        });
        let values = stmt.tile_values().into_iter().map(Name::Value);
        for name in
            variables.chain(values).chain(tiles).chain(others).filter(|name| !self.visible.contains(name))
        {
            let text = match name {
                Name::Variable(Variable::Index(var)) if *tables.ranges.origin(var) == Origin::Host => {
                    continue;
                }
                Name::Variable(Variable::Buffer(id)) if tables.buffers[id].space != Space::Local => continue,
                Name::Variable(Variable::Index(var)) => tables.ranges.name(var),
                Name::Variable(Variable::Scalar(id)) => &tables.scalars[id].name,
                Name::Variable(Variable::Buffer(id)) => &tables.buffers[id].name,
                Name::Value(id) => &tables.tiles[id].name,
                Name::Tile(id) => &tables.accumulators[id].name,
                Name::Fragment(id) => &tables.fragments[id].name,
            };
            return Err(format!("`{text}` is defined before its use, in a scope around it"));
        }
        Ok(())
    }

    fn element(&self, view: &View) -> Type {
        self.tables.buffers[view.buffer].element
    }

    fn is_one_element(&self, view: &View) -> bool {
        view.axes.iter().all(|axis| axis.extent.is(1))
    }

    fn check_expr(&self, expr: &Expr) -> Verdict {
        match &expr.kind {
            ExprKind::Scalar(id) => {
                ensure(expr.ty == self.tables.scalars[*id].ty, "a scalar is read as its own type")
            }
            ExprKind::Load(view) => ensure(
                expr.ty == self.element(view) && self.is_one_element(view),
                "a load reads one element, as its own type",
            ),
            ExprKind::BitCast(operand) => {
                ensure(expr.ty.bytes() == operand.ty.bytes(), "a bit cast keeps the width")
            }
            ExprKind::Select(operands) => ensure(
                operands[0].ty == Type::Bool && operands[1].ty == operands[2].ty,
                "a select takes a `bool` and two values of one type",
            ),
            ExprKind::Binary(op, _) if op.is_comparison() || op.is_logical() => {
                ensure(expr.ty == Type::Bool, "a comparison gives a `bool`")
            }
            _ => Ok(()),
        }
    }

    fn check_operands(&self, stmt: &Stmt) -> Verdict {
        let space = |view: &View| -> Space { self.tables.buffers[view.buffer].space };
        let agree_in_rank = |source: &View, destination: &View| -> Verdict {
            ensure(source.axes.len() == destination.axes.len(), "both sides of a copy have one rank")
        };
        let agree = |source: &View, destination: &View| -> Verdict {
            agree_in_rank(source, destination)?;
            ensure(self.element(source) == self.element(destination), "TMA does not convert")
        };
        match &stmt.kind {
            StmtKind::Declare(id, value) => {
                ensure(self.tables.scalars[*id].ty == value.ty, "a scalar starts with a value of its type")
            }
            StmtKind::Assign(id, value) => {
                let scalar = &self.tables.scalars[*id];
                ensure(
                    scalar.is_mutable && scalar.ty == value.ty,
                    "an assignment gives a mutable scalar a value of its type",
                )
            }
            StmtKind::Store(element, value) => ensure(
                self.element(element) == value.ty && self.is_one_element(element),
                "a store writes one element, with a value of its type",
            ),
            StmtKind::If { kind: Branch::Predicated, otherwise, .. } if !otherwise.is_empty() => {
                Err("a predicate has no second arm".to_string())
            }
            StmtKind::If { test, .. } | StmtKind::Check { test, .. } => {
                ensure(test.ty == Type::Bool, "a condition is a `bool`")
            }
            StmtKind::Copy { source, destination, .. } => agree_in_rank(source, destination),
            StmtKind::AsyncCopy(copy) => {
                agree_in_rank(&copy.source, &copy.destination)?;
                let is_load = copy.mbarrier.is_some();
                let spaces =
                    if is_load { [Space::Global, Space::Shared] } else { [Space::Shared, Space::Global] };
                ensure(
                    [space(&copy.source), space(&copy.destination)] == spaces,
                    "an asynchronous copy loads to shared memory with an mbarrier, or stores from it without one",
                )
            }
            StmtKind::TmaLoad { source, destination, .. } => {
                agree(source, destination)?;
                ensure(
                    [space(source), space(destination)] == [Space::Global, Space::Shared],
                    "TMA loads from global to shared memory",
                )
            }
            StmtKind::TmaStore { source, destination } => {
                agree(source, destination)?;
                ensure(
                    [space(source), space(destination)] == [Space::Shared, Space::Global],
                    "TMA stores from shared to global memory",
                )
            }
            StmtKind::Wgmma { register_operand, operands, .. } => ensure(
                operands.len() + usize::from(register_operand.is_some()) == 2
                    && operands.iter().all(|view| space(view) == Space::Shared),
                "a WGMMA has two operands, in registers or in shared memory",
            ),
            StmtKind::DeclareAccumulator(id) => {
                let tile = &self.tables.accumulators[*id];
                ensure(
                    tile.element.is_some() && (tile.tile.is_some() || tile.registers.is_some()),
                    "a tile has a type and a shape",
                )
            }
            StmtKind::SetElement(id, value) => {
                ensure(self.tables.tiles[*id].element == value.ty, "an element gets a value of its type")
            }
            StmtKind::LoadTile(access) | StmtKind::StoreTile(access) => {
                let registers = &self.tables.accumulators[access.registers];
                ensure(
                    registers.element == Some(self.element(&access.view))
                        && registers
                            .registers
                            .is_some_and(|registers| registers.count == access.layout.registers())
                        && access.layout.rank == access.view.axes.len(),
                    "a tile has the type and the rank of its view, and the registers of its layout",
                )
            }
            _ => Ok(()),
        }
    }

    fn check_form(&self, stmt: &Stmt, position: Position) -> Verdict {
        match stmt.kind {
            StmtKind::Future(..) => {
                ensure(self.form < Form::FuturesLowered, "each future has become scalars")?
            }
            StmtKind::Tile(_) | StmtKind::SetElement(..) => {
                ensure(self.form < Form::TilesLowered, "each tile value is in registers")?
            }
            StmtKind::Mma(_) | StmtKind::AsyncCopy(_) => {
                ensure(self.form < Form::Legalised, "each multiply and each copy has its instructions")?
            }
            StmtKind::MmaTake(..)
            | StmtKind::MmaSync { .. }
            | StmtKind::MmaInSteps { .. }
            | StmtKind::Wgmma { .. }
            | StmtKind::TmaLoad { .. }
            | StmtKind::TmaStore { .. }
            | StmtKind::Copy { mbarrier: Some(_), .. } => {
                ensure(self.form >= Form::Legalised, "only `legalise` selects instructions")?
            }
            _ => {}
        }
        match stmt.kind {
            StmtKind::Jump(Jump::Break | Jump::Continue) => {
                ensure(position.is_in_loop, "a jump stands inside a loop")?
            }
            StmtKind::OnTile(_) => ensure(self.form < Form::ThreadsAssigned, "no marker of a tile is left")?,
            StmtKind::Sync(Sync::Barrier(_)) => {
                ensure(self.form < Form::Allocated, "each barrier has its hardware")?
            }
            StmtKind::Collective { level, .. } if level > Level::Warp => {
                ensure(self.form < Form::Allocated, "each collective is within a warp")?
            }
            StmtKind::Wgmma { .. } => {
                ensure(position.is_in_group || self.form < Form::WgmmasGrouped, "a WGMMA stands in a group")?
            }
            _ => {}
        }
        if self.form >= Form::ThreadsAssigned {
            let exec = &stmt.exec;
            ensure(!exec.active.is_empty(), "some thread can reach each statement")?;
            ensure(
                exec.active.is_within(position.threads),
                "a thread reaches a statement through those around it",
            )?;
            ensure(exec.executing.is_within(exec.active), "only threads that reach a statement execute it")?;
        }
        if self.form >= Form::Allocated {
            let layout = &self.launch.layout;
            for id in stmt.buffers().filter(|id| self.tables.buffers[*id].space == Space::Shared) {
                ensure(layout.buffers.contains_key(&id), "each shared buffer has a place")?;
            }
            if let Some(mbarrier) = stmt.mbarrier() {
                let is_counted = !self.tables.mbarriers[mbarrier.id].arrivals.is_empty();
                ensure(
                    is_counted && layout.mbarriers.contains_key(&mbarrier.id),
                    "each mbarrier has a count and a place",
                )?;
            }
        }
        Ok(())
    }
}

/// Whether what is defined by `stmt` or inside it goes out of scope at its end.
fn opens_scope(stmt: &Stmt) -> bool {
    match stmt.kind {
        StmtKind::Parallel { .. } => stmt.exec.executing != stmt.exec.active,
        StmtKind::If { kind, .. } => kind != Branch::Predicated,
        StmtKind::Block(_) | StmtKind::Loop { .. } => true,
        StmtKind::Tile(_) => !stmt.bodies().is_empty(),
        _ => false,
    }
}
