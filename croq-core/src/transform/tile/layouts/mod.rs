//! Gives each tile value a layout, so that as few as possible have to move between threads.
//!
//! ```text
//! x: bf16[4, 1024] = load ..                x: bf16[4, 1024]<w4, r4 l32 r8> = load ..
//! m: f32[4, 1] = max x along [1]      =>    m: f32[4, 1]<w4, 1> = max x along [1]
//! y: f32[4, 1024] = map { x - m }           y: f32[4, 1024]<w4, r4 l32 r8> = map { x - m }
//! ```
//!
//! The instructions fix the layouts of accumulators. A layout spreads from there to every tile that an operation can make
//! from it, or make it from, within each thread. The largest tile that is left then gets a layout that suits the loads and
//! the reductions around it, which spreads in turn. Where two layouts meet, `lower_tiles` converts.

mod blocked;
mod split;
mod threads;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(super) use blocked::Blocking;
pub(super) use split::{accumulator_layout, operand_layout, padded_k};

use crate::base::diagnostic::Result;
use crate::ir::{
    Id, Launch, Layout, Level, OperandSource, Rearrangement, Space, Stmt, StmtKind, Tables, Tile,
    TileMultiply, TileOp, flatten,
};
use crate::transform::Context;

/// An operation, with all the tiles that it makes or uses.
struct Node<'a> {
    op: &'a TileOp,
    tiles: BTreeSet<Id<Tile>>,
}

struct Assigner<'a> {
    tables: &'a mut Tables,
    nodes: &'a [Node<'a>],
    /// The positions in `nodes` of the operations on each tile.
    neighbours: BTreeMap<Id<Tile>, Vec<usize>>,
    /// The tiles that have got a layout which has still to spread.
    fresh: VecDeque<Id<Tile>>,
}

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let nodes = nodes(&launch.body);
    let mut neighbours: BTreeMap<Id<Tile>, Vec<usize>> = BTreeMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for &id in &node.tiles {
            neighbours.entry(id).or_default().push(position);
        }
    }
    let ops: Vec<&TileOp> = nodes.iter().map(|node| node.op).collect();
    let tiles: Vec<Id<Tile>> = neighbours.keys().copied().collect();
    let target = &context.options.target;
    let mut assigner = Assigner { tables: context.tables, nodes: &nodes, neighbours, fresh: VecDeque::new() };
    let block_threads = threads::choose(launch, &ops, assigner.largest_of_block(), assigner.tables, target)?;
    for &id in &tiles {
        let tile = &assigner.tables.tiles[id];
        threads::check_fits(tile, holding_threads(tile.level, block_threads))?;
    }
    split::choose_all(&ops, block_threads, assigner.tables, target);
    assigner.assign(tiles, block_threads);
    launch.threads = block_threads;
    launch.limits = launch.limits.for_block_of(block_threads);
    Ok(())
}

/// The threads that hold a tile of this level.
pub(super) fn holding_threads(level: Level, block_threads: u32) -> u32 {
    if level == Level::Block { block_threads } else { level.threads() }
}

/// The axes along which a tile of `shape` stretches to one of shape `full`.
pub(super) fn stretched_axes(shape: &[u32], full: &[u32]) -> Vec<usize> {
    (0..full.len()).filter(|&axis| shape[axis] != full[axis]).collect()
}

fn nodes(body: &[Stmt]) -> Vec<Node<'_>> {
    let mut nodes = Vec::new();
    for stmt in flatten(body) {
        let StmtKind::Tile(op) = &stmt.kind else { continue };
        let used = flatten(std::slice::from_ref(stmt)).into_iter().flat_map(Stmt::tile_values);
        nodes.push(Node { op, tiles: used.chain(op.result()).collect() });
    }
    nodes
}

impl Assigner<'_> {
    /// The first of the block's tiles with the most elements, and what is asked of its layout.
    fn largest_of_block(&self) -> Option<(&Tile, Blocking)> {
        let tiles = &self.tables.tiles;
        let of_block = self.neighbours.keys().filter(|&&id| tiles[id].level == Level::Block);
        let &id = of_block.rev().max_by_key(|&&id| tiles[id].elements())?;
        Some((&tiles[id], self.blocking(id)))
    }

    fn assign(&mut self, mut tiles: Vec<Id<Tile>>, block_threads: u32) {
        for node in self.nodes {
            match node.op {
                TileOp::Multiply(multiply) => {
                    let split =
                        self.tables.tiles[multiply.accumulator].split.expect("each multiply has been split");
                    self.offer(multiply.accumulator, Some(accumulator_layout(split)));
                }
                TileOp::Read(result, from) => self.offer(*result, Some(self.tables.explicit_layout(*from))),
                _ => {}
            }
        }
        self.spread();
        for node in self.nodes {
            match node.op {
                TileOp::Multiply(multiply) => self.offer_to_operand(multiply),
                TileOp::Write(to, source) => self.offer(*source, Some(self.tables.explicit_layout(*to))),
                _ => {}
            }
            self.spread();
        }
        tiles.sort_by_cached_key(|&id| std::cmp::Reverse(self.priority(id)));
        for id in tiles {
            if self.layout(id).is_none() {
                let tile = &self.tables.tiles[id];
                let layout =
                    self.blocking(id).layout(&tile.shape, holding_threads(tile.level, block_threads));
                self.offer(id, Some(layout));
                self.spread();
            }
        }
    }

    fn layout(&self, id: Id<Tile>) -> Option<&Layout> {
        self.tables.tiles[id].layout.as_ref()
    }

    fn shape(&self, id: Id<Tile>) -> &[u32] {
        &self.tables.tiles[id].shape
    }

    /// Gives a tile this layout, if there is one and the tile has none.
    fn offer(&mut self, id: Id<Tile>, layout: Option<Layout>) {
        if layout.is_some() && self.layout(id).is_none() {
            self.tables.tiles[id].layout = layout;
            self.fresh.push_back(id);
        }
    }

    fn offer_to_operand(&mut self, multiply: &TileMultiply) {
        if let OperandSource::Tile(id) = multiply.operands[0].source {
            self.offer(id, operand_layout(multiply, self.tables));
        }
    }

    fn spread(&mut self) {
        while let Some(id) = self.fresh.pop_front() {
            for position in self.neighbours[&id].clone() {
                self.spread_through(&self.nodes[position], id);
            }
        }
    }

    /// Offers the other tiles of an operation the layouts that go with that of `known`.
    fn spread_through(&mut self, node: &Node<'_>, known: Id<Tile>) {
        let layout = self.layout(known).expect("it has just got one").clone();
        match node.op {
            TileOp::Map(map) if self.shape(known) == self.shape(map.over) => {
                self.offer(map.over, Some(layout));
                for &id in &node.tiles {
                    let stretched = stretched_axes(self.shape(id), self.shape(map.over));
                    self.offer(id, self.layout(map.over).map(|full| full.without(&stretched)));
                }
            }
            TileOp::Reduce { result, source, axes, .. } if known == *source => {
                self.offer(*result, Some(layout.without(axes)))
            }
            TileOp::Scan { result, source, .. } => {
                self.offer(*result, Some(layout.clone()));
                self.offer(*source, Some(layout));
            }
            TileOp::Rearrange { result, source, how } if known == *source => {
                let [from, to] = [self.shape(*source), self.shape(*result)];
                let derived = match how {
                    Rearrangement::Reshape => layout.reshaped(from, to),
                    Rearrangement::Transpose => Some(layout.transposed()),
                    Rearrangement::Slice(offsets) => {
                        layout.sliced(from, offsets, to).map(|slice| slice.layout)
                    }
                    Rearrangement::Split { ratio } => Some(layout.widened(*ratio)),
                    Rearrangement::Join { ratio } => layout.narrowed(*ratio),
                };
                self.offer(*result, derived);
            }
            TileOp::Rearrange { result, source, how } => {
                let derived = match how {
                    Rearrangement::Reshape => layout.reshaped(self.shape(*result), self.shape(*source)),
                    Rearrangement::Split { ratio } => layout.narrowed(*ratio),
                    Rearrangement::Join { ratio } => Some(layout.widened(*ratio)),
                    // A transposed layout would make the source's loads scatter over memory.
                    Rearrangement::Transpose | Rearrangement::Slice(_) => None,
                };
                self.offer(*source, derived);
            }
            _ => {}
        }
    }

    /// The tiles with more elements choose their layouts first. Packed data goes before what it unpacks to, so that its
    /// own loads are wide.
    fn priority(&self, id: Id<Tile>) -> (u64, bool) {
        let ratio = self.neighbours[&id].iter().find_map(|&position| match self.nodes[position].op {
            TileOp::Rearrange { source, how: Rearrangement::Split { ratio }, .. } if *source == id => {
                Some(*ratio)
            }
            _ => None,
        });
        (self.tables.tiles[id].elements() * u64::from(ratio.unwrap_or(1)), ratio.is_some())
    }

    /// What the operations on all the tiles that are to share the layout of `seed` ask of it.
    fn blocking(&self, seed: Id<Tile>) -> Blocking {
        let mut blocking = Blocking::default();
        let mut seen = BTreeSet::from([seed]);
        let mut unexplored = vec![seed];
        while let Some(id) = unexplored.pop() {
            for node in self.neighbours[&id].iter().map(|&position| &self.nodes[position]) {
                match node.op {
                    TileOp::Load { view, .. } | TileOp::Store { view, .. } => {
                        let buffer = &self.tables.buffers[view.buffer];
                        let (last, rows) = view.axes.split_last().expect("a view has an axis");
                        if !last.stride.is(1) {
                            continue;
                        }
                        blocking.note_access(buffer.element, buffer.space == Space::Global);
                        for axis in
                            rows.iter().chain(&view.squeezed).filter(|_| buffer.space == Space::Global)
                        {
                            let varies = !(axis.extent.is(1) && axis.start.is(0));
                            if let Some(stride) =
                                self.tables.ranges.expand(&axis.stride).constant().filter(|_| varies)
                            {
                                blocking.note_stride(stride);
                            }
                        }
                    }
                    TileOp::Reduce { source, axes, .. } if *source == id => {
                        blocking.combined_axes.extend(axes)
                    }
                    TileOp::Scan { axis, .. } => blocking.combined_axes.push(*axis),
                    TileOp::Rearrange { source, how: Rearrangement::Join { ratio }, .. } if *source == id => {
                        blocking.least_run = blocking.least_run.max(*ratio);
                    }
                    _ => {}
                }
                // A reshape by axes of extent 1 keeps the runs of the last axis.
                let keeps_runs = match node.op {
                    TileOp::Map(map) => self.shape(map.over) == self.shape(id),
                    TileOp::Scan { .. } | TileOp::Rearrange { how: Rearrangement::Reshape, .. } => true,
                    _ => false,
                };
                let is_alike = |other: &&Id<Tile>| -> bool {
                    let [own, other] = [seed, **other].map(|id| &self.tables.tiles[id]);
                    other.layout.is_none()
                        && other.elements() == own.elements()
                        && other.shape.last() == own.shape.last()
                };
                for &other in node.tiles.iter().filter(|_| keeps_runs).filter(is_alike) {
                    if seen.insert(other) {
                        unexplored.push(other);
                    }
                }
            }
        }
        blocking
    }
}
