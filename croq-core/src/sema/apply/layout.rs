//! The loops that take each thread over its own elements of a tile.

use super::Position;
use crate::base::source::Span;
use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{Accumulator, BinaryOp, Branch, Expr, Id, Level, MmaTile, Stmt, StmtKind, Unroll};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// The variables that place an element. It is in row `m * height + band * 16 + lower * 8 + quad`, and in
/// column `n / 2 * 8 + pair * 2 + n % 2`. A thread has one `band`, `quad` and `pair`, and loops over the rest.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub tile: MmaTile,
    pub m: Var,
    pub band: Var,
    pub lower: Var,
    pub quad: Var,
    pub pair: Var,
    pub n: Var,
}

impl Layout {
    /// The value of `var` at an element, if it is one of these.
    pub fn value_at(&self, var: Var, [row, column]: [u32; 2]) -> Option<i128> {
        let height = self.tile.height();
        let values = [
            (self.m, row / height),
            (self.band, row % height / 16),
            (self.lower, row % 16 / 8),
            (self.quad, row % 8),
            (self.pair, column % 8 / 2),
            (self.n, column / 8 * 2 + column % 2),
        ];
        values.into_iter().find(|(known, _)| *known == var).map(|(_, value)| value.into())
    }
}

/// The row that a thread has reached.
pub(super) struct Row {
    pub layout: Layout,
    pub at_row: Position,
    /// The position at column `n` of this thread, unless the tile is a vector.
    pub at_element: Option<Position>,
    /// The statements that define the column index from `n`.
    pub column: Vec<Stmt>,
    /// Whether the tile has this row, if its last band is ragged.
    exists: Option<Expr>,
    pub span: Span,
}

impl Row {
    /// Keeps `body` from running for a row past the last.
    pub fn if_it_exists(&self, body: Vec<Stmt>) -> Vec<Stmt> {
        match &self.exists {
            Some(test) => vec![only_if(test.clone(), body, self.span)],
            None => body,
        }
    }

    /// Runs `body` for each of this thread's columns.
    pub fn each_column(&self, body: Vec<Stmt>) -> Stmt {
        let body = self.column.iter().cloned().chain(body).collect();
        unrolled_loop(self.layout.n, self.layout.tile.columns / 4, body, self.span)
    }
}

pub(super) fn only_if(test: Expr, then: Vec<Stmt>, span: Span) -> Stmt {
    Stmt::new(StmtKind::If { test, kind: Branch::If, then, otherwise: Vec::new() }, span)
}

pub(super) fn unrolled_loop(var: Var, times: u32, body: Vec<Stmt>, span: Span) -> Stmt {
    Stmt::new(StmtKind::Loop { var, bound: Some(times.into()), unroll: Unroll::Fully, body }, span)
}

impl Checker<'_> {
    pub(in crate::sema) fn unrolled(
        &mut self,
        name: &str,
        times: u32,
        span: Span,
        body: &mut dyn FnMut(&mut Self, Sym) -> Result<()>,
    ) {
        let var = self.loop_counter(name, times);
        self.repeated(var, times, span, body);
    }

    pub(super) fn loop_counter(&mut self, name: &str, times: u32) -> Var {
        self.tables.ranges.counter(name, Origin::Loop, &times.into())
    }

    fn repeated(
        &mut self,
        var: Var,
        times: u32,
        span: Span,
        body: &mut dyn FnMut(&mut Self, Sym) -> Result<()>,
    ) {
        let body = self.scoped(|checker| body(checker, if times == 1 { Sym::default() } else { var.into() }));
        self.launch_mut().body.push(match times {
            1 => Stmt::new(StmtKind::Block(body), span),
            _ => unrolled_loop(var, times, body, span),
        });
    }

    /// The statements that `check` emits. Unlike with [`Checker::scoped`], its names stay.
    pub(in crate::sema) fn captured(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.launch_mut().body);
        let result = check(self);
        self.report(result);
        std::mem::replace(&mut self.launch_mut().body, outer)
    }

    /// Runs `visit` for each of this thread's rows of a tile. It must keep to [`Row::if_it_exists`].
    pub(super) fn each_row(
        &mut self,
        id: Id<Accumulator>,
        names: [&str; 2],
        span: Span,
        visit: &mut dyn FnMut(&mut Self, &Row) -> Result<()>,
    ) -> Result<()> {
        let tile = self.tile_shape(id, span)?;
        let is_held_here = self.holding_warps(span).is_ok_and(|warps| warps == tile.warps);
        let Some(threads) =
            self.nest().map(|nest| nest.width).filter(|_| is_held_here && self.position().is_none())
        else {
            return Err(Error::new(
                span,
                "this must be inside the level that holds the tile, and outside any `apply`",
            ));
        };
        let mut lane_part = |name: &str, stride: u32, count: u32| -> Var {
            self.tables.ranges.counter(name, Origin::Thread { stride, count }, &count.into())
        };
        let layout = Layout {
            tile,
            band: lane_part("band", 32, tile.warps),
            quad: lane_part("quad", 4, 8),
            pair: lane_part("pair", 1, 4),
            m: self.loop_counter("m", tile.bands()),
            lower: self.loop_counter("lower", 2),
            n: self.loop_counter("n", tile.columns.max(4) / 4),
        };
        let body = self.scoped(|checker| {
            checker.path.loop_depth = None;
            checker.repeated(layout.m, tile.bands(), span, &mut |checker, m| {
                checker.repeated(layout.lower, 2, span, &mut |checker, lower| {
                    let row = checker.enter_row(layout, [&m, &lower], names, span);
                    let visited = visit(checker, &row);
                    checker.launch_mut().tiles.position = None;
                    visited
                });
                Ok(())
            });
            Ok(())
        });
        let vars = vec![layout.band, layout.quad, layout.pair];
        self.emit(StmtKind::OnTile(id), span);
        self.emit(StmtKind::Parallel { level: Level::Thread, vars, threads, body }, span);
        Ok(())
    }

    fn enter_row(&mut self, layout: Layout, [m, lower]: [&Sym; 2], names: [&str; 2], span: Span) -> Row {
        let tile = layout.tile;
        let first_row = Sym::from(layout.band) * if tile.warps == 1 { 0 } else { 16 } + layout.quad;
        let row = self.named_index(names[0], m * tile.height() + lower * 8 + first_row, span);
        let is_ragged = !tile.rows.is_multiple_of(tile.height());
        let exists = is_ragged.then(|| Expr::test(row.clone(), BinaryOp::Less, Sym::from(tile.rows)));
        if let Some(test) = &exists {
            self.enter_branch(test, true);
        }
        let at_row = Position {
            tile,
            indices: vec![row],
            registers: vec![m * 2 + lower],
            is_by_column: false,
            pair: layout.pair.into(),
        };
        let mut at_element = (tile.columns > 0).then(|| at_row.clone());
        let column = self.captured(|checker| {
            if let Some(Position { indices, registers, pair, .. }) = &mut at_element {
                let (piece, odd) = checker.tables.ranges.divide(&layout.n.into(), &2.into());
                indices.push(checker.named_index(names[1], &piece * 8 + &*pair * 2 + &odd, span));
                registers.push(m * (tile.columns / 2) + piece * 4 + lower * 2 + odd);
            }
            Ok(())
        });
        Row { layout, at_row, at_element, column, exists, span }
    }

    /// Runs `visit` for each of this thread's rows of a tile, and then for each element of that row.
    pub(in crate::sema) fn each_position(
        &mut self,
        id: Id<Accumulator>,
        span: Span,
        visit: &mut dyn FnMut(&mut Self, &Position) -> Result<()>,
    ) -> Result<()> {
        self.each_row(id, ["row", "column"], span, &mut |checker, row| {
            let mut visit_at = |checker: &mut Self, position: &Position| -> Vec<Stmt> {
                checker.launch_mut().tiles.position = Some(position.clone());
                checker.captured(|checker| visit(checker, position))
            };
            let mut body = visit_at(checker, &row.at_row);
            if let Some(position) = &row.at_element {
                body.push(row.each_column(visit_at(checker, position)));
            }
            checker.launch_mut().body.extend(row.if_it_exists(body));
            Ok(())
        })
    }

    fn named_index(&mut self, name: &str, value: Sym, span: Span) -> Sym {
        let var = self.tables.ranges.define(name, &value);
        self.emit(StmtKind::Let(var, value.into()), span);
        var.into()
    }
}
