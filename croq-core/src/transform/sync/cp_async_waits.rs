//! Synchronous copies from global to shared memory, which run on asynchronous hardware. Neighbours are
//! issued together and waited for once, before any other statement.

use crate::base::diagnostic::Result;
use crate::ir::{Launch, Space, Stmt, StmtKind, Tables};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    insert(&mut launch.body, context.tables);
    Ok(())
}

fn insert(body: &mut Vec<Stmt>, tables: &Tables) {
    let mut rest = std::mem::take(body).into_iter().peekable();
    while let Some(mut stmt) = rest.next() {
        if is_fetch(&stmt, tables) {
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

fn is_fetch(stmt: &Stmt, tables: &Tables) -> bool {
    matches!(stmt.kind, StmtKind::Copy { mbarrier: None, padding: None, .. })
        && stmt.buffers().map(|id| tables.buffers[id].space).eq([Space::Global, Space::Shared])
}
