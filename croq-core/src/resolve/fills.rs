//! Decides whether `c = number` fills the tile `c`, where the number is an index, an element or a call.
//!
//! ```text
//! foreach i in 2 { c = i; mma.row.row c, a, b; }          fills the tile
//! parallel t by 32 { c = x.at(t); y.at(t) = c; }          defines a number, since it is read as one
//! ```

use super::{Kind, Resolver};
use crate::syntax::ast::{Expr, ExprKind, Mma, Name, Stmt, StmtKind};

/// Whether `stmt` itself does something with `name` that no immutable number allows.
fn uses_as_tile(stmt: &Stmt, name: &str) -> bool {
    let is_tile = |expr: &Expr| -> bool {
        expr.as_method_call("chunkat").map_or(expr, |(whole, _)| whole).is_name(name)
    };
    let mut needs_tile = |part: &Expr| -> bool {
        match &part.kind {
            ExprKind::Member(receiver, _) => is_tile(receiver),
            ExprKind::Inlined(call) => call.references().any(is_tile),
            _ => false,
        }
    };
    let is_subject = match &stmt.kind {
        StmtKind::Mma(Mma::Multiply(multiply)) => {
            is_tile(&multiply.accumulator) || multiply.operands.iter().any(is_tile)
        }
        StmtKind::Mma(
            Mma::Refill { accumulator: tile, .. }
            | Mma::LoadInto { tile, .. }
            | Mma::Scale { accumulator: tile, .. }
            | Mma::Store { accumulator: tile, .. },
        ) => is_tile(tile),
        StmtKind::Assign { target, op: Some(_), .. } => is_tile(target),
        StmtKind::Apply { indices, .. } => indices.bounds.any(&mut needs_tile),
        StmtKind::Effect(Expr { kind: ExprKind::Call(callee, args), .. }) => {
            let commands = ["copy", "reduce_max", "reduce_sum", "all_reduce_sum"];
            commands.iter().any(|command| callee.is_name(command)) && args.iter().take(2).any(is_tile)
        }
        _ => false,
    };
    is_subject || stmt.exprs().into_iter().any(|expr| expr.any(&mut needs_tile))
}

impl Resolver<'_> {
    /// Whether `name = value` fills the tile that `name` refers to. The statements of `rest` follow it in its block.
    pub(super) fn fills(&self, name: &Name, value: &Expr, rest: &[Stmt]) -> bool {
        let is_own_scope = self
            .scopes
            .find(&name.text)
            .is_some_and(|tile| self.definitions[tile].depth == self.scopes.depth());
        let needs_tile = |stmt: &Stmt| -> bool {
            matches!(&stmt.kind, StmtKind::Assign { target, .. } if target.is_name(&name.text))
                || stmt.any(&mut |inner| uses_as_tile(inner, &name.text))
        };
        self.definitions.kind_of_value(value) == Kind::Number && (is_own_scope || rest.iter().any(needs_tile))
    }

    /// Turns each `c = number` of `body` into a fill, if it has hidden a tile `c` and nothing has read it since.
    pub(super) fn make_fills_of_unread_numbers(&mut self, body: &mut [Stmt]) {
        for stmt in body {
            let StmtKind::Define { name: name @ Name { def: Some(def), .. }, value } = &stmt.kind else {
                continue;
            };
            let number = &self.definitions[*def];
            let Some(tile) = number.hides else { continue };
            if number.kind == Kind::Number
                && !number.uses.is_read
                && !self.is_in_apply
                && matches!(self.definitions[tile].kind, Kind::Tile { array_rank: 0, .. })
            {
                let target =
                    Expr { kind: ExprKind::Name(Name { def: Some(tile), ..name.clone() }), span: name.span };
                self.tiles.note_use(tile, &mut self.definitions);
                self.note_write(&target);
                stmt.kind = StmtKind::Assign { target, op: None, value: value.clone() };
            }
        }
    }
}
