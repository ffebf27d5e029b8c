//! Lets TMA stores from a ring of buffers overlap: refilling one waits only for the store that read it.

use crate::base::diagnostic::Result;
use crate::base::sym::{Atom, Op, Origin, Sym, Var};
use crate::ir::{Launch, Space, Stmt, StmtKind, Sync, Tables, View, flatten, walk_mut};
use crate::transform::Context;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    relax_waits(launch, context.tables);
    Ok(())
}

/// It takes a launch whose only store is made once in each turn of a loop, from the slots of a ring in order.
fn relax_waits(launch: &mut Launch, tables: &Tables) {
    let stmts = flatten(&launch.body);
    let sources: Vec<&View> = stmts
        .iter()
        .filter_map(
            |stmt| if let StmtKind::TmaStore { source, .. } = &stmt.kind { Some(source) } else { None },
        )
        .collect();
    let [source] = sources[..] else { return };
    let source = source.clone();
    let writes = |stmt: &Stmt| -> bool { stmt.written_buffer() == Some(source.buffer) };
    let all_writes = stmts.iter().filter(|stmt| writes(stmt)).count();
    walk_mut(&mut launch.body, &mut |stmt| {
        let StmtKind::Loop { var, bound: Some(bound), body, .. } = &mut stmt.kind else { return };
        let Some(store) = body.iter().position(|own| matches!(own.kind, StmtKind::TmaStore { .. })) else {
            return;
        };
        let Some(length) = ring_length(&source.slot, *var, tables)
            .filter(|&length| tables.ranges.proves_multiple(bound, length))
        else {
            return;
        };
        let refills = body[..store]
            .iter()
            .filter(|own| writes(own) && own.write().is_some_and(|view| view.slot == source.slot))
            .count();
        if refills == all_writes
            && !tables.buffers[source.buffer].is_exposed
            && flatten(body).iter().all(|own| !matches!(own.kind, StmtKind::Jump(_)))
        {
            for wait in body[..store]
                .iter_mut()
                .filter(|own| matches!(own.kind, StmtKind::Sync(Sync::StoreWait(Space::Shared))))
            {
                wait.kind = StmtKind::EarlierStoresWait(length - 1);
            }
        }
    });
}

/// The `n` of a slot that is `var % n`, plus a multiple of `n` that only the thread decides.
fn ring_length(slot: &Sym, var: Var, tables: &Tables) -> Option<u32> {
    let ranges = &tables.ranges;
    let is_other = |own: Var| -> bool { !matches!(ranges.origin(own), Origin::Thread { .. }) };
    let (moving, first) = ranges
        .expand(slot)
        .partition(|term| term.factors.iter().any(|atom| atom.mentions(&mut |own| is_other(own))));
    let length = match moving.as_atom()? {
        Atom::Op(Op::Mod, operands) if operands[0] == var.into() => operands[1].constant()?,
        Atom::Var(own) if *own == var => ranges.interval(&moving).1 + 1,
        _ => return None,
    };
    u32::try_from(length)
        .ok()
        .filter(|length| (2..=8).contains(length) && ranges.proves_multiple(&first, *length))
}
