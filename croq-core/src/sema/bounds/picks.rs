//! Rows that data picks: tiles with an extent of 1 on an axis, placed there by an index that was read.
//!
//! ```text
//! dma.copy table.subspan(1, 32).at(ids.at(token), 0) => row;          // a fault, if `table` has no such row
//! dma.copy table.view(8, 32).from(ids.at(0), 0).chunkat(i, _) => row; // the same, since data places the window
//! foreach i in lengths.at(0) dma.copy table.subspan(1, 32).at(i, 0) => row;   // the same, since data drives `i`
//! ```
//!
//! A tile that sticks out reads zeros, which suits a ragged edge and would hide a bad index. The guard stands
//! at each statement that uses the view, so that a view can be named before its index is tested.

use std::collections::BTreeSet;

use crate::base::sym::{Atom, Origin, Ranges, Sym, Term, Var};
use crate::ir::{
    BinaryOp, CheckKind, DataFlow, Expr, Launch, Pick, Stmt, StmtKind, Tables, Variable, View, flatten,
    rewrite,
};
use crate::sema::Checker;

/// Whether `index` has a value in it that may come from data, or the index of a loop whose bound has.
fn may_be_data(index: &Sym, ranges: &Ranges) -> bool {
    let mut seen = BTreeSet::new();
    let mut unexplored = vec![index];
    while let Some(sym) = unexplored.pop() {
        let is_opaque = sym.mentions(&mut |var: Var| {
            if matches!(ranges.origin(var), Origin::Loop | Origin::Named(_)) && seen.insert(var) {
                unexplored.push(&ranges.bounds(var)[1]);
            }
            *ranges.origin(var) == Origin::Opaque
        });
        if is_opaque {
            return true;
        }
    }
    false
}

/// The first row of the tile that holds row `index`, if data only says how many tiles a loop takes.
///
/// In `foreach k in cdiv(length, 32)`, the rows `32 * k + lane` are such a tile, and the last one has a ragged edge.
fn first_row_of_tile(index: &Sym, ranges: &Ranges) -> Option<Sym> {
    let index = ranges.expand(index);
    if index.mentions(&mut |var: Var| *ranges.origin(var) == Origin::Opaque) {
        return None;
    }
    let (counted, rest) = index.partition(|term: &Term| may_be_data(&term.clone().into(), ranges));
    let height = counted.terms().iter().map(|term| term.coefficient.abs()).min()?;
    let is_inner_index = |factor: &Atom| -> bool {
        factor.mentions(&mut |var: Var| matches!(ranges.origin(var), Origin::Loop | Origin::Thread { .. }))
    };
    let (within_tile, _) =
        rest.partition(|term: &Term| term.coefficient < height && term.factors.iter().any(is_inner_index));
    let (least, greatest) = ranges.interval(&within_tile);
    (least == 0 && (1..height).contains(&greatest)).then(|| index - within_tile)
}

fn is_below(index: &Sym, extent: &Sym) -> Expr {
    Expr::test(
        Expr::test(Sym::default(), BinaryOp::LessEqual, index.clone()),
        BinaryOp::And,
        Expr::test(index.clone(), BinaryOp::Less, extent.clone()),
    )
}

impl Checker<'_> {
    /// Notes each axis of a new tile of `parent` on which data may pick a row.
    pub(in crate::sema) fn note_picks(&self, tile: &mut View, parent: &View) {
        let ranges = &self.tables.ranges;
        for (position, (axis, outer)) in tile.axes.iter().zip(&parent.axes).enumerate() {
            if !ranges.expand(&axis.extent).is(1) {
                continue;
            }
            // A parent that is one row has its own pick for the place that it has.
            let is_in_a_row = ranges.expand(&outer.extent).is(1);
            if may_be_data(&(&axis.start - &outer.start), ranges)
                || (!is_in_a_row && may_be_data(&outer.start, ranges))
            {
                tile.picks.push(Pick { axis: axis.clone(), position, unless: Vec::new(), span: tile.span });
            }
        }
    }

    /// Guards the rows that `view` picks, for a statement that reads or writes it.
    pub(in crate::sema) fn guard_picks(&mut self, mut view: View) -> View {
        for pick in std::mem::take(&mut view.picks) {
            let message = format!(
                "index {{0}} is out of bounds for extent {{1}}, on axis {} of {}",
                pick.position,
                self.quote(pick.span).replace('{', "{{")
            );
            let mut excuses = pick.unless.clone();
            // The innermost view first: that is the one whose extent the source shows.
            for excess in pick.axis.may_exceed(&self.tables.ranges).into_iter().rev() {
                let [low, high] = excess.bound;
                let index = &pick.axis.start - low;
                let extent = high - low;
                let exists = is_below(&index, &extent);
                let tile_exists =
                    first_row_of_tile(&index, &self.tables.ranges).map(|first| is_below(&first, &extent));
                let excuse =
                    |test: Expr, other: &Expr| -> Expr { Expr::test(other.clone(), BinaryOp::Or, test) };
                let test = tile_exists.iter().chain(&excuses).fold(exists.clone(), excuse);
                let message = message.clone();
                let values = [index, extent];
                self.emit(
                    StmtKind::Check { kind: CheckKind::Pick, test, message, values, help: None },
                    view.span,
                );
                // A row that is past the edge of this view is not read from the views around it.
                excuses.push(exists.negated());
            }
        }
        view
    }
}

/// Drops the guards on indices that only count. That is not known until the launch has been checked, as an
/// assignment late in a loop can put data in a scalar that an earlier statement reads.
pub(super) fn keep_those_from_data(launch: &mut Launch, tables: &Tables) {
    let is_pick =
        |stmt: &Stmt| -> bool { matches!(stmt.kind, StmtKind::Check { kind: CheckKind::Pick, .. }) };
    if !flatten(&launch.body).into_iter().any(is_pick) {
        return;
    }
    let data = DataFlow::of(&launch.body, tables);
    let is_data =
        |index: &Sym| -> bool { index.mentions(&mut |var: Var| data.reaches(Variable::Index(var))) };
    rewrite(&mut launch.body, &mut |stmt: Stmt| match &stmt.kind {
        StmtKind::Check { values: [index, _], .. } if is_pick(&stmt) && !is_data(index) => Vec::new(),
        _ => vec![stmt],
    });
}
