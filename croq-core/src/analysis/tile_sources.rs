//! What the registers of a lowered tile value are made from, through any number of operations and shared buffers.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::sym::Sym;
use crate::ir::{
    Accumulator, Buffer, Expr, ExprKind, Fragment, Id, Scalar, Space, Stmt, StmtKind, Tables, View,
};

/// A search follows a value through this many places.
const MAX_PLACES: usize = 128;

/// Somewhere that a value is kept on its way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Tile(Id<Accumulator>),
    Fragment(Id<Fragment>),
    Shared(Id<Buffer>),
    Scalar(Id<Scalar>),
}

/// The views of global memory and the indices that go into a tile.
#[derive(Default)]
pub(crate) struct Sources<'a> {
    pub views: Vec<&'a View>,
    pub indices: Vec<&'a Sym>,
}

pub(crate) struct TileSources<'a> {
    tables: &'a Tables,
    writers: BTreeMap<Place, Vec<&'a Stmt>>,
}

impl<'a> TileSources<'a> {
    pub fn new(stmts: &[&'a Stmt], tables: &'a Tables) -> TileSources<'a> {
        let mut writers: BTreeMap<Place, Vec<&Stmt>> = BTreeMap::new();
        for stmt in stmts {
            let place = match &stmt.kind {
                StmtKind::LoadTile(access) => Place::Tile(access.registers),
                StmtKind::SetRegister(id, ..)
                | StmtKind::LoadRun(id, ..)
                | StmtKind::MmaFill(id, _)
                | StmtKind::ConvertTile([id, _])
                | StmtKind::MmaSync { accumulator: id, .. }
                | StmtKind::MmaInSteps { accumulator: id, .. }
                | StmtKind::Wgmma { accumulator: id, .. } => Place::Tile(*id),
                StmtKind::MmaLoad(id, _) | StmtKind::MmaTake(id, _) => Place::Fragment(*id),
                StmtKind::Declare(id, _) | StmtKind::TakeNumber(id, _) => Place::Scalar(*id),
                _ => match stmt.written_buffer().filter(|id| tables.buffers[*id].space == Space::Shared) {
                    Some(id) => Place::Shared(id),
                    None => continue,
                },
            };
            writers.entry(place).or_default().push(stmt);
        }
        TileSources { tables, writers }
    }

    pub fn of(&self, tile: Id<Accumulator>) -> Sources<'a> {
        let mut sources = Sources::default();
        let mut seen = BTreeSet::new();
        let mut unexplored = vec![Place::Tile(tile)];
        while let Some(place) = unexplored.pop().filter(|_| seen.len() < MAX_PLACES) {
            if !seen.insert(place) {
                continue;
            }
            for stmt in self.writers.get(&place).into_iter().flatten() {
                unexplored.extend(stmt.accumulators().into_iter().map(Place::Tile));
                if let StmtKind::MmaSync { operands, .. } | StmtKind::MmaInSteps { fragments: operands, .. } =
                    stmt.kind
                {
                    unexplored.extend(operands.map(Place::Fragment));
                }
                for view in stmt.reads() {
                    match self.tables.buffers[view.buffer].space {
                        Space::Global => sources.views.push(view),
                        Space::Shared => unexplored.push(Place::Shared(view.buffer)),
                        Space::Local => {}
                    }
                }
                for value in stmt.exprs() {
                    value.walk(&mut |part: &'a Expr| match &part.kind {
                        ExprKind::Index(index) => sources.indices.push(index),
                        ExprKind::Scalar(id) => unexplored.push(Place::Scalar(*id)),
                        _ => {}
                    });
                }
            }
        }
        sources
    }
}
