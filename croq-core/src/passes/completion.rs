//! Synchronous statements that run on asynchronous hardware: WGMMA, and copies from global to
//! shared memory. Neighbours are issued together and waited for once, before any other statement.

use crate::ir::{Accumulator, Held, Id, Space, Stmt, StmtKind, Tables, flatten};

pub(super) fn insert(body: &mut Vec<Stmt>, tables: &Tables) {
    let mut rest = std::mem::take(body).into_iter().peekable();
    while let Some(mut stmt) = rest.next() {
        if is_wgmma(&stmt) {
            let mut group = stmt.sibling(StmtKind::Block(Vec::new()));
            let mut members = vec![stmt];
            members.extend(std::iter::from_fn(|| rest.next_if(|next| is_wgmma(next) || is_arithmetic(next))));
            group.kind = StmtKind::WgmmaGroup(accumulators(&members, tables), members);
            body.push(group);
        } else if is_fetch(&stmt, tables) {
            let wait = stmt.sibling(StmtKind::CopyWait);
            let mut targets = vec![stmt.written_buffer()];
            body.push(stmt);
            while let Some(next) =
                rest.next_if(|next| is_fetch(next, tables) && !targets.contains(&next.written_buffer()))
            {
                targets.push(next.written_buffer());
                body.push(next);
            }
            body.push(wait);
        } else {
            stmt.bodies_mut().into_iter().for_each(|inner| insert(inner, tables));
            body.push(stmt);
        }
    }
}

/// A WGMMA, or a loop that does nothing else.
fn is_wgmma(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Wgmma { .. } => true,
        StmtKind::Loop { bound: Some(_), body, .. } => {
            body.iter().any(is_wgmma) && body.iter().all(|inner| is_arithmetic(inner) || is_wgmma(inner))
        }
        _ => false,
    }
}

fn is_arithmetic(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Let(_, value) if value.as_index().is_some())
}

fn is_fetch(stmt: &Stmt, tables: &Tables) -> bool {
    matches!(stmt.kind, StmtKind::Copy { event: None, padding: None, .. })
        && stmt.buffers().map(|id| tables.buffers[id].space).eq([Space::Global, Space::Shared])
}

fn accumulators(group: &[Stmt], tables: &Tables) -> Vec<Id<Accumulator>> {
    let used = flatten(group).into_iter().flat_map(|stmt| match stmt.kind {
        StmtKind::Wgmma { accumulator, held: Some(Held::Tile(held)), .. } => vec![accumulator, held],
        StmtKind::Wgmma { accumulator, .. } => vec![accumulator],
        _ => Vec::new(),
    });
    used.map(|id| tables.root(id))
        .collect::<std::collections::BTreeSet<Id<Accumulator>>>()
        .into_iter()
        .collect()
}
