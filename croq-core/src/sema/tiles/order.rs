//! Divides the statements of an elementwise expression into those that run for each element and those that run once,
//! ahead of them, and refuses what would then happen in another order than the program's.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::source::Span;
use crate::ir::{
    Buffer, Effect, Id, Jump, Scalar, Space, Stmt, StmtKind, Tile, TileOp, Variable, View, flatten,
};
use crate::sema::Checker;
use crate::sema::errors::{Error, Result};

/// Something that a statement can read and another can change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Variable(Variable),
    Tile(Id<Tile>),
    /// Whatever other threads or C++ can write.
    Memory,
}

/// What the statement itself may change.
fn changes(stmt: &Stmt) -> Vec<Place> {
    let mut places: Vec<Place> = stmt.target().map(Place::Variable).into_iter().collect();
    stmt.each_effect(&mut |effect| match effect {
        Effect::MayWrite(view) | Effect::Completes(view) => {
            places.push(Place::Variable(Variable::Buffer(view.buffer)))
        }
        Effect::Blocks | Effect::Signals => places.push(Place::Memory),
        _ => {}
    });
    if let StmtKind::SetElement(id, _) = stmt.kind {
        places.push(Place::Tile(id));
    }
    if let Some(TileOp::Multiply(multiply)) = stmt.tile_op() {
        places.push(Place::Tile(multiply.accumulator));
    }
    places
}

impl Checker<'_> {
    pub(super) fn is_local(&self, buffer: Id<Buffer>) -> bool {
        self.tables.buffers[buffer].space == Space::Local
    }

    /// Which of the statements of a region have to run for each element, and the variables that those set.
    pub(super) fn dependence_on_elements(
        &self,
        stmts: &[Stmt],
        atomic_result: Option<Id<Scalar>>,
    ) -> (Vec<bool>, BTreeSet<Variable>) {
        let mut by_element: BTreeSet<Variable> =
            self.tile_values().coordinates.values().map(|var| Variable::Index(*var)).collect();
        by_element.extend(atomic_result.map(Variable::Scalar));
        let own: BTreeSet<Variable> = flatten(stmts).into_iter().flat_map(Stmt::definitions).collect();
        let assigned = |part: &Stmt| -> Option<Variable> {
            part.target().filter(|target| !matches!(target, Variable::Buffer(id) if !self.is_local(*id)))
        };
        let sets = |part: &&Stmt| -> Vec<Variable> {
            part.definitions().into_iter().chain(assigned(part)).collect()
        };
        let mut verdicts = vec![false; stmts.len()];
        // A statement that assigns to a variable takes its declaration along, and so each earlier use.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            let mut read_by_elements = BTreeSet::new();
            for (stmt, verdict) in stmts.iter().zip(&mut verdicts) {
                let parts = flatten(std::slice::from_ref(stmt));
                let varies = |part: &&Stmt| -> bool {
                    let mut variables = part.inputs(&self.tables).into_iter().chain(sets(part));
                    !part.tile_values().is_empty()
                        || variables.any(|variable| by_element.contains(&variable))
                        || assigned(part)
                            .is_some_and(|target| own.contains(&target) && read_by_elements.contains(&target))
                };
                if !*verdict && parts.iter().all(|part| part.tile_op().is_none()) && parts.iter().any(varies)
                {
                    *verdict = true;
                    by_element.extend(parts.iter().flat_map(sets));
                    has_grown = true;
                }
                if *verdict {
                    read_by_elements.extend(parts.iter().flat_map(|part| part.inputs(&self.tables)));
                }
            }
        }
        (verdicts, by_element)
    }

    /// Refuses a statement that runs once, if it changes what an earlier statement reads for each element.
    pub(super) fn check_moves_ahead(&self, stmts: &[Stmt], is_by_element: &[bool]) -> Result<()> {
        let mut readers: BTreeMap<Place, Span> = BTreeMap::new();
        for (stmt, &is_by_element) in stmts.iter().zip(is_by_element) {
            for part in flatten(std::slice::from_ref(stmt)) {
                if is_by_element {
                    let variables = part.inputs(&self.tables).into_iter().map(Place::Variable);
                    let tiles = part.tile_values().into_iter().map(Place::Tile);
                    let memory = part.buffers().any(|buffer| !self.is_local(buffer)).then_some(Place::Memory);
                    readers.extend(variables.chain(tiles).chain(memory).map(|place| (place, part.span)));
                } else if let Some(&reader) = changes(part).iter().find_map(|place| readers.get(place)) {
                    let message = "this is worked out for each element of a tile, and a later operand changes what it reads";
                    return Err(Error::new(reader, message)
                        .note(part.span, "that is changed")
                        .help("give this value a name in a statement of its own"));
                }
            }
        }
        Ok(())
    }

    /// The elements of a map run in no order, so none of them may see what another does.
    pub(super) fn check_order_is_free(&self, body: &[Stmt]) -> Result<()> {
        let stmts = flatten(body);
        let own: BTreeSet<Variable> = stmts.iter().flat_map(|stmt| stmt.definitions()).collect();
        let is_own = |buffer: Id<Buffer>| -> bool { own.contains(&Variable::Buffer(buffer)) };
        let writes = stmts.iter().filter_map(|stmt| Some((*stmt, stmt.write()?)));
        let writes: Vec<(&Stmt, &View)> = writes.filter(|(_, view)| !is_own(view.buffer)).collect();
        for stmt in &stmts {
            let can_repeat = match (&stmt.kind, stmt.written_buffer()) {
                (StmtKind::Jump(Jump::Exit), _) => false,
                (StmtKind::DeclareLocal(_), _) => true,
                (StmtKind::Store(..) | StmtKind::Fill(..), Some(buffer)) if self.is_local(buffer) => {
                    is_own(buffer)
                }
                _ => stmt.is_scalar(),
            };
            if !can_repeat {
                return Err(Error::new(stmt.span, "this cannot run once for each element of a tile").help(
                    "only numbers and single elements can be worked on there; move it before or after",
                ));
            }
            let assigned =
                stmt.find_effect(|effect| if let Effect::Assigns(id) = effect { Some(id) } else { None });
            if let Some(id) = assigned.filter(|id| !own.contains(&Variable::Scalar(*id))) {
                let name = &self.tables.scalars[id].name;
                return Err(Error::new(
                    stmt.span,
                    format!("each element of the tile would assign to `{name}`"),
                )
                .help("combine the elements with a reduction, such as `.sum()`"));
            }
            for view in stmt.reads().into_iter().chain(stmt.write()) {
                let meets = |(writer, written): &&(&Stmt, &View)| -> bool {
                    let commute = writer.atomic().zip(stmt.atomic()).is_some_and(|(a, b)| a.0 == b.0)
                        && stmt.write().is_some_and(|own| std::ptr::eq(own, view));
                    let is_same_store = writer.atomic().is_none() && written.syms().eq(view.syms());
                    written.buffer == view.buffer && !commute && !is_same_store
                };
                if let Some((_, written)) = writes.iter().find(meets) {
                    let name = &self.tables.buffers[view.buffer].name;
                    let message = format!("one element may use `{name}` here while another writes it");
                    return Err(Error::new(view.span, message)
                        .note(written.span, "it is written")
                        .help("give this value a name in a statement of its own"));
                }
            }
        }
        Ok(())
    }
}
