//! Rows that data picks: tiles with an extent of 1 on an axis, placed there by an index that was read.
//!
//! ```text
//! dma.copy table.subspan(1, 32).at(ids.at(token), 0) => row;    // a fault, if `table` has no such row
//! ```
//!
//! A tile that sticks out reads zeros, which suits a ragged edge and would hide a bad index. The guard stands
//! at each statement that uses the view, so that a view can be named before its index is tested.

use super::data::variables_from_data;

use crate::base::sym::{Origin, Sym, Var};
use crate::ir::{
    BinaryOp, CheckKind, Expr, Launch, Pick, Stmt, StmtKind, Tables, Variable, View, flatten, rewrite,
};
use crate::sema::Checker;

impl Checker<'_> {
    /// Notes each axis of a new tile on which its offset in its parent may pick a row.
    pub(in crate::sema) fn note_picks(&self, tile: &mut View, offsets: &[Sym]) {
        let ranges = &self.tables.ranges;
        for (position, (axis, offset)) in tile.axes.iter().zip(offsets).enumerate() {
            let may_be_data =
                ranges.expand(offset).mentions(&mut |var: Var| *ranges.origin(var) == Origin::Opaque);
            if may_be_data && ranges.expand(&axis.extent).is(1) {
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
            // The innermost view first: that is the one whose extent the source shows.
            for excess in pick.axis.may_exceed(&self.tables.ranges).into_iter().rev() {
                let [low, high] = excess.bound;
                let index = &pick.axis.start - low;
                let extent = high - low;
                let exists = Expr::test(
                    Expr::test(Sym::default(), BinaryOp::LessEqual, index.clone()),
                    BinaryOp::And,
                    Expr::test(index.clone(), BinaryOp::Less, extent.clone()),
                );
                let excuse =
                    |test: Expr, other: &Expr| -> Expr { Expr::test(other.clone(), BinaryOp::Or, test) };
                let test = pick.unless.iter().fold(exists, excuse);
                let message = message.clone();
                self.emit(
                    StmtKind::Check { kind: CheckKind::Pick, test, message, values: [index, extent] },
                    view.span,
                );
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
    let data = variables_from_data(&launch.body, tables);
    let is_data =
        |index: &Sym| -> bool { index.mentions(&mut |var: Var| data.contains(&Variable::Index(var))) };
    rewrite(&mut launch.body, &mut |stmt: Stmt| match &stmt.kind {
        StmtKind::Check { values: [index, _], .. } if is_pick(&stmt) && !is_data(index) => Vec::new(),
        _ => vec![stmt],
    });
}
