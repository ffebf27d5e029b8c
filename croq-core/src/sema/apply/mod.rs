//! Code that runs for each element of a register tile.
//!
//! `apply` becomes unrolled loops over a thread's own registers, with the indices worked out from its lane.
//! No result may depend on which those are: `order` arranges the statements, and `collisions` checks their
//! accesses to memory.

mod collisions;
mod dependence;
mod layout;
mod order;

use order::Part;
use std::collections::HashSet;

use super::Checker;
use super::builtins::atomic_of;
use super::errors::{Error, Result};
use super::value::Value;
use crate::base::source::Span;
use crate::base::sym::Sym;
use crate::base::types::Type;
use crate::ir::{Accumulator, BinaryOp, Expr, ExprKind, Id, MmaTile, Space, Stmt, StmtKind, flatten};
use crate::syntax::ast;
use crate::syntax::ast::{DefId, ExprKind as Syntax, Indices, StmtKind as Form};

/// The element that an `apply` has reached.
#[derive(Clone)]
pub(super) struct Position {
    tile: MmaTile,
    /// The row of the element, and its column unless this is the once-a-row part. Arithmetic on whole tiles has
    /// neither.
    pub indices: Vec<Sym>,
    /// The register that holds the element in a vector, and then in a tile.
    pub registers: Vec<Sym>,
    /// The current statement depends on the column, so it may update a vector for each element.
    is_by_column: bool,
    /// Which of the four lanes that share the row this thread is.
    pair: Sym,
}

/// What a statement of an `apply` runs once for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rate {
    Row,
    Element,
    /// The statement runs for each element, and what it does depends on the column.
    Column,
}

/// Whether `stmt` or a statement inside it has an expression of which a part passes `test`.
fn mentions(stmt: &ast::Stmt, test: &mut dyn FnMut(&ast::Expr) -> bool) -> bool {
    stmt.any(&mut |inner| inner.exprs().iter().any(|expr| expr.any(test)))
}

fn mentions_any(stmt: &ast::Stmt, defs: &HashSet<DefId>) -> bool {
    mentions(stmt, &mut |part| {
        part.as_name().and_then(|name| name.def).is_some_and(|def| defs.contains(&def))
    })
}

/// The names that `stmt` defines or assigns to.
fn written_names(stmt: &ast::Stmt) -> Vec<DefId> {
    let mut names: Vec<&ast::Name> = match &stmt.kind {
        Form::Define { name, .. }
        | Form::Assign { target: ast::Expr { kind: Syntax::Name(name), .. }, .. } => vec![name],
        Form::Declare(declaration) => declaration.items.iter().map(|item| &item.name).collect(),
        _ => Vec::new(),
    };
    names.extend(stmt.calls().into_iter().flat_map(|call| call.references()).filter_map(ast::Expr::as_name));
    let inner = stmt.bodies().into_iter().flatten().flat_map(written_names);
    names.into_iter().filter_map(|name| name.def).chain(inner).collect()
}

impl Checker<'_> {
    pub(super) fn apply(&mut self, indices: &Indices, body: &[ast::Stmt], span: Span) -> Result<()> {
        let id = match &indices.bounds.kind {
            Syntax::Member(tile, member) if member.text == "span" => {
                if self.mentions_tile_values(tile) {
                    let value = self.value(tile)?;
                    return self.apply_to_value((value, tile.span), indices, body, span);
                }
                self.tile_of(tile)?.0
            }
            _ => {
                return Err(Error::new(
                    indices.bounds.span,
                    "`apply` runs over the `.span` of a `frag` or an accumulator",
                ));
            }
        };
        let bounds = self.bounds(indices)?;
        let name = |axis: usize| -> &str {
            indices.parts.get(axis).map_or(["row", "column"][axis], |part| &part.text)
        };
        let (rates, per_element) = self.rates(indices, body);
        self.each_row(id, [name(0), name(1)], span, &mut |checker, row| {
            let errors = checker.diagnostics.errors.len();
            let mut statements = Vec::new();
            // The names of the `apply` have a scope of their own, but its statements are placed one by one.
            checker.scoped(|checker| {
                let axes = checker.bind_indices(indices, &bounds)?;
                for (axis, at) in axes.iter().zip(&row.at_element.as_ref().unwrap_or(&row.at_row).indices) {
                    checker.bindings.indices[*axis].value.sym = at.clone();
                }
                checker.launch_mut().tiles.position = Some(row.at_row.clone());
                let Some(at_element) = &row.at_element else {
                    let body = checker.captured(|checker| checker.stmts(body));
                    statements.push(Part { body, is_by_element: false });
                    return Ok(());
                };
                for (stmt, rate) in body.chunks(1).zip(&rates) {
                    let body = if *rate == Rate::Row {
                        checker.launch_mut().tiles.position = Some(row.at_row.clone());
                        checker.once_a_row(stmt, &per_element)
                    } else {
                        checker.launch_mut().tiles.position =
                            Some(Position { is_by_column: *rate == Rate::Column, ..at_element.clone() });
                        checker.captured(|checker| checker.stmts(stmt))
                    };
                    statements.push(Part { body, is_by_element: *rate != Rate::Row });
                }
                Ok(())
            });
            // A statement that waits for the value of a constant is missing, like one with an error.
            if checker.diagnostics.errors.len() > errors || !checker.diagnostics.needed.is_empty() {
                return Ok(());
            }
            checker.emit_in_order(row, statements)
        })
    }

    /// Checks statements that cannot use the names in `per_element`.
    fn once_a_row(&mut self, body: &[ast::Stmt], per_element: &HashSet<DefId>) -> Vec<Stmt> {
        self.launch_mut().tiles.per_element.clone_from(per_element);
        let stmts = self.scoped(|checker| checker.stmts(body));
        self.launch_mut().tiles.per_element.clear();
        stmts
    }

    /// The element that an `apply` or a statement on whole tiles has reached.
    pub(super) fn position(&self) -> Option<&Position> {
        self.launch.as_ref()?.tiles.position.as_ref()
    }

    /// How often each statement of an `apply` runs, and the names that exist only for an element.
    /// Those that run once a row assign to a vector, or store from one, whatever the column.
    fn rates(&self, indices: &Indices, body: &[ast::Stmt]) -> (Vec<Rate>, HashSet<DefId>) {
        let mut by_column: HashSet<DefId> =
            indices.parts.get(1).into_iter().chain(&indices.whole).filter_map(|name| name.def).collect();
        let per_element: HashSet<DefId> =
            by_column.iter().copied().chain(body.iter().flat_map(written_names)).collect();
        let mut is_vector = |expr: &ast::Expr| -> bool {
            let Syntax::Name(name) = &expr.kind else { return false };
            matches!(self.bindings.find(name), Some(Value::Accumulator(id) | Value::Accumulators(id, ..))
                if self.tables.accumulators[*id].tile.is_some_and(|tile| tile.columns == 0))
        };
        let rate = |stmt: &ast::Stmt| -> Rate {
            if mentions_any(stmt, &by_column) {
                by_column.extend(written_names(stmt));
                return Rate::Column;
            }
            if let Form::Effect(call) = &stmt.kind
                && atomic_of(call).is_some()
            {
                let is_by_row = call.any(&mut is_vector) && !mentions_any(stmt, &per_element);
                return if is_by_row { Rate::Row } else { Rate::Element };
            }
            let Form::Assign { target, value, .. } = &stmt.kind else { return Rate::Element };
            let is_by_row = target.as_method_call("at").is_some_and(|(receiver, _)| {
                receiver.any(&mut is_vector)
                    || (value.any(&mut is_vector) && !mentions_any(stmt, &per_element))
            });
            if is_by_row { Rate::Row } else { Rate::Element }
        };
        (body.iter().map(rate).collect(), per_element)
    }

    /// `c += x`, or `c = c * d`: for each element, with tiles and vectors standing for theirs.
    pub(super) fn assign_tile(
        &mut self,
        id: Id<Accumulator>,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        let tile = self.tile_shape(id, span)?;
        let update = |checker: &mut Self, register: Sym| -> Result<()> {
            let ranges = &checker.tables.ranges;
            let row = match tile.columns {
                0 => register.clone(),
                columns => {
                    ranges.div(&register, &(columns / 2).into()) * 2
                        + ranges.div(&ranges.rem(&register, &4.into()), &2.into())
                }
            };
            let registers = vec![row, register.clone()];
            checker.launch_mut().tiles.position =
                Some(Position { tile, indices: Vec::new(), registers, is_by_column: false, pair: 0.into() });
            let old = checker.register(id, &register);
            let value = checker.scalar(source);
            checker.launch_mut().tiles.position = None;
            let value = match op {
                Some(op) => checker.binary(op, [old.clone(), value?], source.span, span)?,
                None => value?,
            };
            checker.set_register(id, register, value, span)?;
            order::check_effects(&flatten(&checker.launch().body), &checker.tables)
        };
        if tile.rows.is_multiple_of(tile.height()) {
            self.emit(StmtKind::OnTile(id), span);
            self.unrolled("element", tile.per_thread(), span, &mut |checker, register| {
                update(checker, register)
            });
            return Ok(());
        }
        // Some registers are past its last row.
        self.each_position(id, span, &mut |checker, position| {
            position
                .registers
                .get(tile.shape().len() - 1)
                .map_or(Ok(()), |register| update(checker, register.clone()))
        })
    }

    pub(super) fn is_tilewise(&self) -> bool {
        self.position().is_some_and(|position| position.indices.is_empty())
    }

    /// The register of a tile or a vector at the present position.
    pub(super) fn element_reached(&self, id: Id<Accumulator>, span: Span) -> Result<Expr> {
        let Some(tile) = self.tables.accumulators[id].tile else {
            let message = format!("{} has no shape until its first multiply", self.quote(span));
            return Err(Error::new(span, message).help("declare its shape, as in `frag f32 [64, 128] c`"));
        };
        let register = self.position().and_then(|position| {
            let columns = if tile.columns == 0 { 0 } else { position.tile.columns };
            position
                .registers
                .get(tile.shape().len() - 1)
                .filter(|_| MmaTile { columns, ..position.tile } == tile)
        });
        register.map(|register| self.register(id, register)).ok_or_else(|| {
            Error::new(
                span,
                format!("{} does not have the shape of the tile that this runs over", self.quote(span)),
            )
            .about(span)
        })
    }

    pub(super) fn register(&self, id: Id<Accumulator>, index: &Sym) -> Expr {
        Expr {
            kind: ExprKind::Register(id, index.clone()),
            ty: self.tables.accumulators[id].element.unwrap_or(Type::F32),
        }
    }

    /// `tile.at(i, j)`, which must be the element that an `apply` has reached.
    pub(super) fn frag_element(
        &mut self,
        id: Id<Accumulator>,
        args: &[ast::Expr],
        span: Span,
    ) -> Result<Value> {
        let tile = self.tile_shape(id, span)?;
        let at = self.syms(args)?;
        if self.position().is_none_or(|position| position.indices.get(..tile.shape().len()) != Some(&at[..]))
        {
            let message = "a thread holds only some elements of a tile, so only `apply` reaches them, by \
                           its own indices";
            return Err(Error::new(span, message)
                .help("write `apply {i, j} in t.span t.at(i, j) = ..`, or store the tile to shared memory"));
        }
        self.element_reached(id, span).map(Value::Scalar)
    }

    pub(super) fn set_register(
        &mut self,
        id: Id<Accumulator>,
        register: Sym,
        value: Expr,
        span: Span,
    ) -> Result<()> {
        let is_vector = self.tables.accumulators[id].tile.is_some_and(|tile| tile.columns == 0);
        if is_vector
            && self.position().is_some_and(|position| position.indices.len() > 1 && !position.is_by_column)
        {
            return Err(order::assigned_once_a_row(span));
        }
        self.check_value_fits(id, &value, span)?;
        let ty = self.register(id, &register).ty;
        self.emit(StmtKind::SetRegister(id, register, value.to(ty)), span);
        Ok(())
    }

    /// Emits a write that other threads can see. Of the four lanes that hold a row of a vector, one makes it.
    pub(super) fn emit_store(&mut self, store: StmtKind, span: Span) {
        let is_local = match &store {
            StmtKind::Store(view, _) => self.tables.buffers[view.buffer].space == Space::Local,
            _ => false,
        };
        let Some(position) = self.position().filter(|position| position.indices.len() == 1 && !is_local)
        else {
            return self.emit(store, span);
        };
        let test = Expr::test(position.pair.clone(), BinaryOp::Equal, Sym::default());
        self.emit(layout::only_if(test, vec![Stmt::new(store, span)], span).kind, span);
    }
}
