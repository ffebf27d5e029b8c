//! Code that runs for each element of a register tile.
//!
//! `apply` becomes unrolled loops over a thread's own registers, with the indices worked out from its lane.

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Accumulator, BinaryOp, Branch, Expr, ExprKind, Id, Level, MmaTile, Space, Stmt, StmtKind};
use crate::source::Span;
use crate::sym::{Origin, Sym, Var};
use crate::syntax::ast::{self, ExprKind as Syntax, Indices, StmtKind as Form};
use crate::types::Type;

/// The element that an `apply` has reached.
#[derive(Clone)]
pub(super) struct Position {
    tile: MmaTile,
    /// Its row, and its column unless this is the once-a-row part. Arithmetic on whole tiles has neither.
    pub indices: Vec<Sym>,
    /// Its register in a vector, and in a tile.
    pub registers: Vec<Sym>,
    /// The statement in hand depends on the column, so each lane can keep its own part of a vector.
    is_by_column: bool,
    /// Which of the four lanes of its row this is.
    pair: Sym,
}

/// What a statement of an `apply` runs once for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rate {
    Row,
    Element,
    /// Each element, and what it does depends on the column.
    Column,
}

/// Whether `stmt` or a statement inside it has an expression of which a part passes `test`.
fn mentions(stmt: &ast::Stmt, test: &mut dyn FnMut(&ast::Expr) -> bool) -> bool {
    stmt.any(&mut |inner| inner.exprs().iter().any(|expr| expr.any(test)))
}

fn mentions_any(stmt: &ast::Stmt, names: &[String]) -> bool {
    mentions(stmt, &mut |part| names.iter().any(|name| part.is_name(name)))
}

fn adds_to(vector: Id<Accumulator>, value: &Expr) -> bool {
    match &value.kind {
        ExprKind::Register(own, _) => *own == vector,
        ExprKind::Convert(operand) => adds_to(vector, operand),
        ExprKind::Binary(BinaryOp::Add, operands) => operands.iter().any(|operand| adds_to(vector, operand)),
        ExprKind::Binary(BinaryOp::Subtract, operands) => adds_to(vector, &operands[0]),
        _ => false,
    }
}

/// The scalars that `stmt` declares or assigns.
fn written_names(stmt: &ast::Stmt) -> Vec<String> {
    let mut names = Vec::new();
    stmt.any(&mut |inner| {
        match &inner.kind {
            Form::Assign { target: ast::Expr { kind: Syntax::Name(name), .. }, .. } => {
                names.push(name.clone())
            }
            Form::Declare(declaration) => {
                names.extend(declaration.items.iter().map(|item| item.name.text.clone()))
            }
            _ => {}
        }
        false
    });
    names
}

impl Checker<'_> {
    pub(super) fn unrolled(
        &mut self,
        name: &str,
        times: u32,
        span: Span,
        body: &mut dyn FnMut(&mut Self, Sym) -> Result<()>,
    ) {
        let var = self.tables.ranges.counter(name, Origin::Loop, &times.into());
        let body = self.scoped(|checker| body(checker, if times == 1 { Sym::default() } else { var.into() }));
        if times == 1 {
            return self.emit(StmtKind::Block(body), span);
        }
        self.emit(StmtKind::Loop { var, bound: Some(times.into()), unroll: Some(None), body }, span);
    }

    /// Runs `visit` for each of this thread's rows of `tile`, and then for each element of that row.
    pub(super) fn each_position(
        &mut self,
        tile: MmaTile,
        names: [&str; 2],
        span: Span,
        visit: &mut dyn FnMut(&mut Self, &Position) -> Result<()>,
    ) -> Result<()> {
        let is_held_here = self.holding_warps(span).is_ok_and(|warps| warps == tile.warps);
        let Some(threads) =
            self.nest.map(|nest| nest.width).filter(|_| is_held_here && self.position.is_none())
        else {
            return Err(Diagnostic::new(
                span,
                "this must be inside the level that holds the tile, and outside any `apply`",
            ));
        };
        let mut lane_part = |name: &str, stride: u32, count: u32| -> Var {
            self.tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
        };
        let vars = vec![lane_part("band", 32, tile.warps), lane_part("quad", 4, 8), lane_part("pair", 1, 4)];
        let (height, pair) = (tile.height(), Sym::from(vars[2]));
        let first_row = Sym::from(vars[0]) * if tile.warps == 1 { 0 } else { 16 } + vars[1];
        let mut visit_at = |checker: &mut Self, position: Position| -> Result<()> {
            checker.position = Some(position.clone());
            let visited = visit(checker, &position);
            checker.position = None;
            visited
        };
        let body = self.scoped(|checker| {
            checker.path.loop_depth = None;
            let mut each_row = |checker: &mut Self, row: Sym, m: &Sym, lower: &Sym| -> Result<()> {
                let (indices, registers) = (vec![row.clone()], vec![m * 2 + lower]);
                let at_row = Position { tile, indices, registers, is_by_column: false, pair: pair.clone() };
                visit_at(checker, at_row.clone())?;
                if tile.columns > 0 {
                    checker.unrolled("n", tile.columns / 4, span, &mut |checker, n| {
                        let (piece, odd) = checker.tables.ranges.divide(&n, &2.into());
                        let column = checker.named_index(names[1], &piece * 8 + &pair * 2 + &odd, span);
                        let register = m * (tile.columns / 2) + piece * 4 + lower * 2 + odd;
                        let registers = vec![at_row.registers[0].clone(), register];
                        visit_at(
                            checker,
                            Position { indices: vec![row.clone(), column], registers, ..at_row.clone() },
                        )
                    });
                }
                Ok(())
            };
            checker.unrolled("m", tile.bands(), span, &mut |checker, m| {
                checker.unrolled("lower", 2, span, &mut |checker, lower| {
                    let row = checker.named_index(names[0], &m * height + &lower * 8 + &first_row, span);
                    if tile.rows.is_multiple_of(height) {
                        return each_row(checker, row, &m, &lower);
                    }
                    let test = Expr::test(row.clone(), BinaryOp::Less, Sym::from(tile.rows));
                    let then = checker.scoped(|checker| {
                        checker.enter_branch(&test, true);
                        each_row(checker, row, &m, &lower)
                    });
                    checker.emit(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span);
                    Ok(())
                });
                Ok(())
            });
            Ok(())
        });
        self.emit(StmtKind::Parallel { level: Level::Thread, vars, threads, body }, span);
        Ok(())
    }

    fn named_index(&mut self, name: &str, value: Sym, span: Span) -> Sym {
        let var = self.tables.ranges.define(name, &value);
        self.emit(StmtKind::Let(var, value.into()), span);
        var.into()
    }

    pub(super) fn apply(&mut self, indices: &Indices, body: &[ast::Stmt], span: Span) -> Result<()> {
        let tile = match &indices.bounds.kind {
            Syntax::Member(tile, member) if member.text == "span" => self.tile_of(tile)?.1,
            _ => {
                return Err(Diagnostic::new(
                    indices.bounds.span,
                    "`apply` runs over the `.span` of a `frag` or an accumulator",
                ));
            }
        };
        let bounds = self.bounds(indices)?;
        let name = |axis: usize| -> &str {
            indices.parts.get(axis).map_or(["row", "column"][axis], |part| &part.text)
        };
        let (rates, per_element) = self.rates(indices, body, tile);
        self.each_position(tile, [name(0), name(1)], span, &mut |checker, position| {
            checker.block(span, |checker| {
                let axes = checker.bind_indices(indices, &bounds)?;
                axes.iter()
                    .zip(&position.indices)
                    .for_each(|(axis, at)| checker.indices[*axis].1.sym = at.clone());
                let is_row = position.indices.len() == 1;
                if let Some(scope) = checker.scopes.last_mut().filter(|_| is_row) {
                    scope
                        .extend(per_element.iter().map(|name| (name.to_string(), (Value::PerElement, span))));
                }
                for (stmt, rate) in
                    body.iter().zip(&rates).filter(|(_, rate)| (**rate == Rate::Row) == is_row)
                {
                    checker.position =
                        Some(Position { is_by_column: *rate == Rate::Column, ..position.clone() });
                    checker.stmts(std::slice::from_ref(stmt))?;
                }
                Ok(())
            });
            Ok(())
        })
    }

    /// How often each statement of an `apply` runs, and the names that exist only for an element.
    /// Those that run once a row assign to a vector, or store from one, whatever the column.
    fn rates(&self, indices: &Indices, body: &[ast::Stmt], tile: MmaTile) -> (Vec<Rate>, Vec<String>) {
        if tile.columns == 0 {
            return (vec![Rate::Row; body.len()], Vec::new());
        }
        let mut by_column: Vec<String> =
            indices.parts.get(1).into_iter().chain(&indices.whole).map(|name| name.text.clone()).collect();
        let per_element: Vec<String> =
            by_column.iter().cloned().chain(body.iter().flat_map(written_names)).collect();
        let mut is_vector = |expr: &ast::Expr| -> bool {
            let Syntax::Name(name) = &expr.kind else { return false };
            matches!(self.find(name), Some(Value::Accumulator(id) | Value::Accumulators(id, ..))
                if self.tables.accumulators[*id].tile.is_some_and(|tile| tile.columns == 0))
        };
        let rate = |stmt: &ast::Stmt| -> Rate {
            if mentions_any(stmt, &by_column) {
                by_column.extend(written_names(stmt));
                return Rate::Column;
            }
            let Form::Assign { target, value, .. } = &stmt.kind else { return Rate::Element };
            let is_by_row = super::views::method_call(target, "at").is_some_and(|(receiver, _)| {
                receiver.any(&mut is_vector)
                    || (value.any(&mut is_vector) && !mentions_any(stmt, &per_element))
            });
            if is_by_row { Rate::Row } else { Rate::Element }
        };
        (body.iter().map(rate).collect(), per_element)
    }

    /// Whether `c = source` sets the elements of a tile `c`, rather than giving the name to something else.
    pub(super) fn is_tile_value(&self, source: &ast::Expr) -> bool {
        fn has_tile(expr: &ast::Expr, is_tile: &dyn Fn(&str) -> bool) -> bool {
            let any = |parts: &[&ast::Expr]| -> bool { parts.iter().any(|part| has_tile(part, is_tile)) };
            match &expr.kind {
                Syntax::Name(name) => is_tile(name),
                Syntax::Unary(_, a) | Syntax::Convert(_, a) | Syntax::Subscript(a, _) => any(&[a]),
                Syntax::Binary(_, a, b) => any(&[a, b]),
                Syntax::Select(a, b, c) => any(&[a, b, c]),
                Syntax::Call(_, args) => args.iter().any(|arg| has_tile(arg, is_tile)),
                _ => false,
            }
        }
        let is_literal = !source.any(&mut |part| {
            !matches!(part.kind, Syntax::Int(..) | Syntax::Float(..) | Syntax::Unary(..) | Syntax::Binary(..))
                && !part.is_name("inf")
        });
        is_literal
            || has_tile(source, &|name| {
                matches!(self.find(name), Some(Value::Accumulator(_) | Value::Accumulators(..)))
            })
    }

    /// `c += x`, or `c = c * d`: for each element, with tiles and vectors standing for theirs.
    pub(super) fn assign_tile(
        &mut self,
        id: Id<Accumulator>,
        op: Option<BinaryOp>,
        source: &ast::Expr,
        span: Span,
    ) -> Result<()> {
        let tile = self.shaped(id, span)?;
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
            checker.position =
                Some(Position { tile, indices: Vec::new(), registers, is_by_column: false, pair: 0.into() });
            let (old, value) = (checker.register(id, &register), checker.scalar(source));
            checker.position = None;
            let value = match op {
                Some(op) => checker.binary(op, [old.clone(), value?], source.span, span)?,
                None => value?,
            };
            checker.set_register(id, register, value.to(old.ty), span)
        };
        if tile.rows.is_multiple_of(tile.height()) {
            self.unrolled("element", tile.per_thread(), span, &mut |checker, register| {
                update(checker, register)
            });
            return Ok(());
        }
        // Some registers are past its last row.
        self.each_position(tile, ["row", "column"], span, &mut |checker, position| {
            position
                .registers
                .get(tile.shape().len() - 1)
                .map_or(Ok(()), |register| update(checker, register.clone()))
        })
    }

    pub(super) fn is_tilewise(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.indices.is_empty())
    }

    /// The register of a tile or a vector at the present position.
    pub(super) fn element_reached(&self, id: Id<Accumulator>, span: Span) -> Result<Expr> {
        let own = self.tables.accumulators[id].tile;
        let register = own.zip(self.position.as_ref()).and_then(|(tile, position)| {
            let columns = if tile.columns == 0 { 0 } else { position.tile.columns };
            position
                .registers
                .get(tile.shape().len() - 1)
                .filter(|_| MmaTile { columns, ..position.tile } == tile)
        });
        register.map(|register| self.register(id, register)).ok_or_else(|| {
            Diagnostic::new(
                span,
                format!("{} does not have the shape of the tile that this runs over", self.quote(span)),
            )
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
        let (tile, at) = (self.shaped(id, span)?, self.syms(args)?);
        if self
            .position
            .as_ref()
            .is_none_or(|position| position.indices.get(..tile.shape().len()) != Some(&at[..]))
        {
            let message = "a thread holds only some elements of a tile, so only `apply` reaches them, by its own indices";
            return Err(Diagnostic::new(span, message)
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
            && self
                .position
                .as_ref()
                .is_some_and(|position| position.indices.len() > 1 && !position.is_by_column)
        {
            return Err(Diagnostic::new(
                span,
                "a vector is assigned once for each row, so in a two-axis `apply` not under a condition that ignores the column",
            ).help("give the statement an `apply` over the vector"));
        }
        if is_vector
            && self.position.as_ref().is_some_and(|position| position.is_by_column)
            && !adds_to(id, &value)
        {
            return Err(Diagnostic::new(span, "four lanes share each row of a vector, so what depends on the column can only be added to it")
                .help("use `+=` and then `all_reduce_sum`, or `reduce_max`"));
        }
        let ty = self.register(id, &register).ty;
        self.emit(StmtKind::SetRegister(id, register, value.to(ty)), span);
        Ok(())
    }

    /// Emits a write that other threads can see. Of the four lanes that hold a row of a vector, one makes it.
    pub(super) fn emit_store(&mut self, store: StmtKind, span: Span) {
        let is_local = matches!(&store, StmtKind::Store(view, _) if self.tables.buffers[view.buffer].space == Space::Local);
        let Some(position) =
            self.position.as_ref().filter(|position| position.indices.len() == 1 && !is_local)
        else {
            return self.emit(store, span);
        };
        let test = Expr::test(position.pair.clone(), BinaryOp::Equal, Sym::default());
        self.emit(
            StmtKind::If {
                test,
                kind: Branch::If,
                then: vec![Stmt::new(store, span)],
                otherwise: Vec::new(),
            },
            span,
        );
    }
}
