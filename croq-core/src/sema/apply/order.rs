//! Puts the statements of an `apply` into loops, so that they take effect in the order of the source.
//!
//! A statement on vectors alone runs once a row, and the others for each element:
//!
//! ```text
//! t.at(i, j) *= v.at(i);          for each column { t *= v }
//! v.at(i) = 0;                    v = 0
//! v.at(i) += t.at(i, j);          split v; for each column { v += t }; sum v
//! ```
//!
//! Four lanes share the columns of a row. Each works out its own part of a sum, a maximum or a minimum, and
//! they then combine those. Where one column depends on another in any other way, the lanes take turns.

use std::collections::{BTreeMap, BTreeSet};

use super::collisions;
use super::dependence::{Dependence, Varies};
use super::layout::{Row, only_if, unrolled_loop};
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{
    Accumulator, BinaryOp, Expr, ExprKind, FutureOp, Id, Jump, Level, RawPart, Sharing, Space, Stmt,
    StmtKind, Sync, Tables, Unroll, Variable, flatten,
};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// Statements that run once a row, or that one loop runs for each element.
pub(super) struct Part {
    pub body: Vec<Stmt>,
    pub is_by_element: bool,
}

/// Something that a statement uses or writes: a tile or an array of them, or a variable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Tile(Id<Accumulator>),
    Other(Variable),
}

#[derive(Default)]
struct Effects {
    used: BTreeSet<Place>,
    written: BTreeSet<Place>,
}

impl Effects {
    fn add(&mut self, body: &[Stmt], tables: &Tables) {
        for stmt in flatten(body) {
            self.used.extend(stmt.inputs(tables).into_iter().chain(stmt.target()).map(Place::Other));
            self.used.extend(tiles_named(stmt, tables).into_iter().map(Place::Tile));
            self.written.extend(stmt.target().map(Place::Other));
            self.written.extend(stmt.raw_writes().map(|view| Place::Other(Variable::Buffer(view.buffer))));
            if let StmtKind::SetRegister(id, ..) = stmt.kind {
                self.written.insert(Place::Tile(tables.root(id)));
            }
        }
    }

    fn conflicts_with(&self, other: &Effects) -> bool {
        !self.written.is_disjoint(&other.used) || !self.used.is_disjoint(&other.written)
    }
}

/// Joins neighbours that run for each element. A statement between them that runs once a row goes before them
/// if that changes nothing, and otherwise ends their loop.
fn fuse(statements: Vec<Part>, tables: &Tables) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut open: Vec<Stmt> = Vec::new();
    let mut effects = Effects::default();
    for statement in statements {
        if statement.is_by_element {
            effects.add(&statement.body, tables);
            open.extend(statement.body);
            continue;
        }
        let mut row_effects = Effects::default();
        row_effects.add(&statement.body, tables);
        if row_effects.conflicts_with(&effects) {
            parts.push(Part { body: std::mem::take(&mut open), is_by_element: true });
            effects = Effects::default();
        }
        parts.push(statement);
    }
    if !open.is_empty() {
        parts.push(Part { body: open, is_by_element: true });
    }
    parts
}

/// The values that one loop over the columns defines are gone in the next.
fn check_scopes(parts: &[Part], tables: &Tables) -> Result<()> {
    let mut ended = BTreeSet::new();
    for part in parts {
        let stmts = flatten(&part.body);
        for stmt in &stmts {
            if let Some(variable) =
                stmt.inputs(tables).into_iter().chain(stmt.target()).find(|used| ended.contains(used))
            {
                let message = format!(
                    "`{}` is defined for each element, and a statement between there and here must run \
                     once for the whole row",
                    name_of(variable, tables)
                );
                return Err(Error::new(stmt.span, message).help(
                    "move the statement on vectors before or after both, or keep the value in a `frag`",
                ));
            }
        }
        ended.extend(stmts.iter().flat_map(|stmt| stmt.definitions()));
    }
    Ok(())
}

fn name_of(variable: Variable, tables: &Tables) -> &str {
    match variable {
        Variable::Index(var) => tables.ranges.name(var),
        Variable::Scalar(id) => &tables.scalars[id].name,
        Variable::Buffer(id) => &tables.buffers[id].name,
    }
}

/// Refuses what each thread would repeat for its own elements, with a result that depends on which those are.
pub(super) fn check_effects(stmts: &[&Stmt], tables: &Tables) -> Result<()> {
    use StmtKind::*;
    let defined_inside: BTreeSet<Variable> = stmts.iter().flat_map(|stmt| stmt.definitions()).collect();
    let is_private = |variable: &Variable| -> bool {
        !matches!(variable, Variable::Buffer(id) if tables.buffers[*id].space != Space::Local)
    };
    for stmt in stmts {
        let is_for_one_element = match &stmt.kind {
            Block(_) | If { .. } | Loop { .. } | Let(..) | Declare(..) | DeclareLocal(_) | Check { .. } => {
                true
            }
            Assign(..) | Store(..) | Atomic { .. } | SetRegister(..) | Print(..) | Raw(_) | Fence(_) => true,
            Future(_, FutureOp::GetSlot { .. } | FutureOp::GetCoordinate { .. }) => true,
            Jump(jump) => *jump != self::Jump::Exit,
            Copy { mbarrier: None, .. } | Fill(..) => stmt.target().is_some_and(|target| is_private(&target)),
            _ => false,
        };
        if !is_for_one_element {
            return Err(Error::new(
                stmt.span,
                "this cannot stand in an `apply`, which runs for each element",
            )
            .help("move it before or after the `apply`"));
        }
        if let Some(target) =
            stmt.target().filter(|target| is_private(target) && !defined_inside.contains(target))
        {
            let message = format!(
                "each thread has its own `{}`, and holds only some elements of the tile, so this cannot \
                 change it",
                name_of(target, tables)
            );
            return Err(Error::new(stmt.span, message).help(
                "reduce each row into a vector, with `reduce_sum`, `reduce_max` or `v.at(i) += ..`, or \
                 declare it inside the `apply`",
            ));
        }
    }
    Ok(())
}

pub(super) fn assigned_once_a_row(span: Span) -> Error {
    Error::new(
        span,
        "a vector is assigned once for each row, so in a two-axis `apply` not under a condition that \
         ignores the column",
    )
    .help("give the statement an `apply` over the vector")
}

/// An assignment to a vector that ignores the column would be repeated for each, which is not what it does
/// outside the condition.
fn check_vector_updates(body: &[Stmt], mut control: Varies, dependence: &Dependence<'_>) -> Result<()> {
    for stmt in body {
        let varies = control.join(dependence.of_stmt(stmt));
        if updated_vector(stmt, dependence.tables).is_some() && !varies.by_column {
            return Err(assigned_once_a_row(stmt.span));
        }
        stmt.bodies().into_iter().try_for_each(|inner| check_vector_updates(inner, varies, dependence))?;
        control = control.join(dependence.of_jumps(stmt));
    }
    Ok(())
}

fn updated_vector<'a>(stmt: &'a Stmt, tables: &Tables) -> Option<(Id<Accumulator>, &'a Expr)> {
    let StmtKind::SetRegister(id, _, value) = &stmt.kind else { return None };
    tables.accumulators[*id].tile.filter(|tile| tile.columns == 0).map(|_| (*id, value))
}

/// How the lanes can combine their results, if `value` combines the vector with something else.
fn reduction(vector: Id<Accumulator>, value: &Expr) -> Option<Sharing> {
    fn is_term(vector: Id<Accumulator>, value: &Expr) -> bool {
        match &value.kind {
            ExprKind::Register(id, _) => *id == vector,
            ExprKind::Binary(BinaryOp::Add, operands) => {
                operands.iter().any(|operand| is_term(vector, operand))
            }
            ExprKind::Binary(BinaryOp::Subtract, operands) => is_term(vector, &operands[0]),
            ExprKind::Call(name, operands) if name == "maths::fmaf" => is_term(vector, &operands[2]),
            _ => false,
        }
    }
    let is_vector =
        |operand: &Expr| -> bool { matches!(operand.kind, ExprKind::Register(id, _) if id == vector) };
    match &value.kind {
        ExprKind::Call(name, operands) if name == "max" && operands.iter().any(is_vector) => {
            Some(Sharing::Max)
        }
        ExprKind::Call(name, operands) if name == "min" && operands.iter().any(is_vector) => {
            Some(Sharing::Min)
        }
        // A narrower type rounds or wraps after each term.
        _ if matches!(value.ty, Type::F32 | Type::S32 | Type::U32) && is_term(vector, value) => {
            Some(Sharing::Sum)
        }
        _ => None,
    }
}

/// The vectors that `body` updates, each with its reduction if that is all that `body` does with it.
fn reductions(body: &[Stmt], tables: &Tables) -> BTreeMap<Id<Accumulator>, Option<Sharing>> {
    let stmts = flatten(body);
    let mut vectors: BTreeMap<Id<Accumulator>, Option<Sharing>> = BTreeMap::new();
    for (id, value) in stmts.iter().filter_map(|stmt| updated_vector(stmt, tables)) {
        let sharing = reduction(id, value);
        let known = vectors.entry(tables.root(id)).or_insert(sharing.clone());
        if *known != sharing {
            *known = None;
        }
    }
    for (vector, sharing) in &mut vectors {
        let is_only_reduced = |stmt: &&Stmt| -> bool {
            let is_update = updated_vector(stmt, tables).is_some_and(|(id, _)| tables.root(id) == *vector);
            let uses = tiles_named(stmt, tables).into_iter().filter(|id| id == vector).count();
            // An update names it as its target, and once in its value.
            uses == if is_update { 2 } else { 0 }
        };
        if !stmts.iter().all(is_only_reduced) {
            *sharing = None;
        }
    }
    vectors
}

/// The tile or the array behind each mention of one in `stmt`, with those that it passes to C++.
fn tiles_named(stmt: &Stmt, tables: &Tables) -> Vec<Id<Accumulator>> {
    let mut named = stmt.accumulators();
    if let StmtKind::Raw(raw) = &stmt.kind {
        for part in &raw.parts {
            match part {
                RawPart::Registers(id) => named.push(*id),
                RawPart::Value(value) => value.walk(&mut |expr| {
                    if let ExprKind::Register(id, _) = expr.kind {
                        named.push(id);
                    }
                }),
                _ => {}
            }
        }
    }
    named.into_iter().map(|id| tables.root(id)).collect()
}

impl Checker<'_> {
    /// Emits the statements of an `apply` for one row. Each of `statements` is one of the source.
    pub(super) fn emit_in_order(&mut self, row: &Row, statements: Vec<Part>) -> Result<()> {
        let tables = &self.tables;
        let parts = fuse(statements, tables);
        check_effects(&parts.iter().flat_map(|part| flatten(&part.body)).collect::<Vec<&Stmt>>(), tables)?;
        check_scopes(&parts, tables)?;
        let dependence = Dependence::new(row, &parts, tables);
        for part in parts.iter().filter(|part| part.is_by_element) {
            check_vector_updates(&part.body, Varies::default(), &dependence)?;
        }
        let columns_meet = collisions::check(row.layout, &parts, &dependence)?;
        for (part, columns_meet) in parts.into_iter().zip(columns_meet) {
            if !part.is_by_element {
                self.launch_mut().body.extend(row.if_it_exists(part.body));
                continue;
            }
            let vectors = reductions(&part.body, &self.tables);
            let share = |vector: Id<Accumulator>, sharing: Sharing| -> Stmt {
                Stmt::new(StmtKind::ShareRow(vector, row.at_row.registers[0].clone(), sharing), row.span)
            };
            if columns_meet || vectors.values().any(Option::is_none) {
                self.emit_lane_by_lane(row, part.body, &|lane| {
                    let mut handover: Vec<Stmt> =
                        vectors.keys().map(|vector| share(*vector, Sharing::From(lane.clone()))).collect();
                    if columns_meet {
                        handover.push(Stmt::new(StmtKind::Sync(Sync::Barrier(Level::Warp)), row.span));
                    }
                    handover
                });
                continue;
            }
            for (vector, _) in vectors.iter().filter(|(_, sharing)| **sharing == Some(Sharing::Sum)) {
                self.launch_mut().body.push(share(*vector, Sharing::Split));
            }
            self.launch_mut().body.extend(row.if_it_exists(vec![row.each_column(part.body)]));
            for (vector, sharing) in vectors {
                if let Some(sharing) = sharing {
                    self.launch_mut().body.push(share(vector, sharing));
                }
            }
        }
        Ok(())
    }

    /// Runs `body` for the columns from first to last. The lanes of a row hold two neighbours each, in turn, and
    /// `hand_over` gives the statements that show the others what a lane has done.
    fn emit_lane_by_lane(&mut self, row: &Row, body: Vec<Stmt>, hand_over: &dyn Fn(&Sym) -> Vec<Stmt>) {
        let layout = row.layout;
        let span = row.span;
        let pieces = layout.tile.columns / 8;
        let piece = self.loop_counter("piece", pieces);
        let turn = self.loop_counter("turn", 4);
        let odd = self.loop_counter("odd", 2);
        let mut each_column =
            vec![Stmt::new(StmtKind::Let(layout.n, (Sym::from(piece) * 2 + odd).into()), span)];
        each_column.extend(row.column.iter().cloned().chain(body));
        let is_this_lane = Expr::test(Sym::from(layout.pair), BinaryOp::Equal, Sym::from(turn));
        let mut each_turn = row.if_it_exists(vec![only_if(
            is_this_lane,
            vec![unrolled_loop(odd, 2, each_column, span)],
            span,
        )]);
        each_turn.extend(hand_over(&turn.into()));
        // Only the other loops pick registers.
        let turns =
            StmtKind::Loop { var: turn, bound: Some(4.into()), unroll: Unroll::By(1), body: each_turn };
        self.launch_mut().body.push(unrolled_loop(piece, pieces, vec![Stmt::new(turns, span)], span));
    }
}
