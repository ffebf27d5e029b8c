//! Removes the tiles that nothing uses, so that they ask for no layout, no threads and no registers.
//!
//! Most of them are tiles such as `__iota(n)`, which each use has worked out anew.
//!
//! ```text
//! i: s32[64] = map(i) { i }
//! y: f32[64] = map(i) { x[i] }      =>      y: f32[64] = map(i) { x[i] }
//! store y => out                            store y => out
//! ```

use std::collections::BTreeSet;

use crate::base::diagnostic::Result;
use crate::ir::{Effect, Id, Launch, Stmt, StmtKind, Tile, TileOp, flatten};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, _: &mut Context<'_>) -> Result<()> {
    sweep(&mut launch.body, &mut BTreeSet::new());
    Ok(())
}

/// Goes through `body` backwards. `used` has the tiles that later statements use.
fn sweep(body: &mut Vec<Stmt>, used: &mut BTreeSet<Id<Tile>>) {
    for mut stmt in std::mem::take(body).into_iter().rev() {
        if let StmtKind::Tile(op) = &mut stmt.kind
            && op.result().is_some_and(|result| !used.contains(&result))
        {
            let TileOp::Map(map) = &mut **op else { continue };
            if !flatten(&map.body).into_iter().any(has_effect) {
                continue;
            }
            map.body.retain(
                |inner| !matches!(&inner.kind, StmtKind::SetElement(_, value) if value.loads().is_empty()),
            );
        }
        for inner in stmt.bodies_mut() {
            sweep(inner, used);
        }
        used.extend(stmt.tile_values());
        body.push(stmt);
    }
    body.reverse();
}

/// Whether a statement of a map writes memory, or may fault.
fn has_effect(stmt: &Stmt) -> bool {
    stmt.buffers().next().is_some() || stmt.has_effect(|effect| matches!(effect, Effect::Reports))
}
