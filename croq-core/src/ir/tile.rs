//! Tile values and the operations on them. They name no thread and no register, and the pass `lower_tiles` replaces them.

use std::collections::BTreeMap;

use super::{
    Accumulator, Combiner, Digit, Effect, Expr, Id, Layout, Level, MmaTile, Scalar, Stmt, Tables, Variable,
    View, WARP,
};
use crate::base::source::Span;
use crate::base::sym::Var;
use crate::base::types::{Nibble, Type};
use crate::target::mma::MmaFamily;

/// An array value that the threads of a level hold together.
#[derive(Clone)]
pub(crate) struct Tile {
    pub name: String,
    pub element: Type,
    /// The 4-bit type of its elements, if they have one. Each is then kept in the low bits of a `u8`.
    pub nibble: Option<Nibble>,
    /// It is empty for an accumulator whose first multiply is still to come.
    pub shape: Vec<u32>,
    /// Each instance of this level has a tile of its own.
    pub level: Level,
    /// The pass `assign_layouts` sets it.
    pub layout: Option<Layout>,
    /// For an accumulator, how the pass `assign_layouts` has divided its multiplies between the warps.
    pub split: Option<MmaSplit>,
    pub span: Span,
}

impl Tile {
    pub fn new(name: &str, element: Type, shape: Vec<u32>, level: Level, span: Span) -> Tile {
        Tile { name: name.to_string(), element, nibble: None, shape, level, layout: None, split: None, span }
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()))
    }

    /// The name of the type of its elements.
    pub fn type_name(&self) -> &'static str {
        self.nibble.map_or(self.element.name(), Nibble::name)
    }
}

/// How a multiply is divided between warps or warpgroups. Each of them makes one part of the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MmaSplit {
    pub family: MmaFamily,
    /// The number of parts along M and along N.
    pub parts: [u32; 2],
    /// The rows and the columns of one part. Together the parts may be larger than the product.
    pub part_shape: [u32; 2],
}

impl MmaSplit {
    /// The accumulator of one part.
    pub fn part(self) -> MmaTile {
        let [rows, columns] = self.part_shape;
        MmaTile { rows, columns, warps: self.family.m() / 16 }
    }

    /// The digits of a thread's index that say which part it works on, along M and along N.
    pub fn digits(self) -> [Digit; 2] {
        let threads = WARP * self.part().warps;
        [Digit::thread(0, threads, self.parts[0]), Digit::thread(1, threads * self.parts[0], self.parts[1])]
    }
}

/// What the program asks of the threads and the pipelines of a launch.
#[derive(Clone, Default)]
pub(crate) struct TileHints {
    /// `[[threads(n)]]`
    pub threads: Option<(u32, Span)>,
    /// The most threads that a level inside the block occupies.
    pub threads_of_levels: u32,
    /// `[[stages(n)]]`, by the index of its loop.
    pub stages: BTreeMap<Var, (u32, Span)>,
}

impl Tables {
    /// The layout of an accumulator or a `frag` of the explicit style.
    pub fn explicit_layout(&self, id: Id<Accumulator>) -> Layout {
        let tile = self.accumulators[self.root(id)].tile.expect("sema gives it a shape");
        Layout::of_accumulator(tile.bands(), tile.warps, tile.columns)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum TileOp {
    /// Declares a mutable tile with this value in every element.
    Declare(Id<Tile>, Expr),
    Map(Map),
    /// Reads a view of the tile's shape. Where the view has no element, the tile has `fill`.
    Load {
        result: Id<Tile>,
        view: View,
        fill: Expr,
    },
    /// Writes the elements that exist in a view of the tile's shape and type.
    Store {
        view: View,
        source: Id<Tile>,
    },
    /// Combines the elements along `axes`, which stay with an extent of 1.
    Reduce {
        result: Id<Tile>,
        source: Id<Tile>,
        axes: Vec<usize>,
        op: Combiner,
    },
    /// The inclusive prefix sum along an axis.
    Scan {
        result: Id<Tile>,
        source: Id<Tile>,
        axis: usize,
    },
    Rearrange {
        result: Id<Tile>,
        source: Id<Tile>,
        how: Rearrangement,
    },
    /// Declares a scalar as the one element of a tile that has been reduced along all its axes.
    Number(Id<Scalar>, Id<Tile>),
    Multiply(TileMultiply),
    /// Makes a tile of what an accumulator of the explicit style holds now.
    Read(Id<Tile>, Id<Accumulator>),
    /// Sets such an accumulator to a tile of its shape and type.
    Write(Id<Accumulator>, Id<Tile>),
}

/// Runs scalar statements once for each element of a shape, in no order.
///
/// In them, [`super::ExprKind::Element`] reads a tile at that position, where an axis of extent 1 stretches, and
/// [`super::StmtKind::SetElement`] writes one.
#[derive(Clone, Debug)]
pub(crate) struct Map {
    /// The tile that it runs over.
    pub over: Id<Tile>,
    /// It declares that tile. Otherwise the tile is a mutable one.
    pub is_new: bool,
    /// The variables that hold the position, each with its axis.
    pub coordinates: Vec<(Var, usize)>,
    pub body: Vec<Stmt>,
}

/// An operation that only moves bits. The shape of its result says the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rearrangement {
    /// The elements keep their row-major order.
    Reshape,
    /// The last two axes change places.
    Transpose,
    /// The part that starts at these offsets.
    Slice(Vec<u32>),
    /// Each unsigned integer becomes several narrower ones along the last axis, low bits first.
    Split { ratio: u32 },
    /// The reverse of a split.
    Join { ratio: u32 },
}

/// Adds the product of two matrices to a mutable tile.
#[derive(Clone, Debug)]
pub(crate) struct TileMultiply {
    pub accumulator: Id<Tile>,
    /// A, and then B.
    pub operands: [TileOperand; 2],
    /// The type of both operands.
    pub element: Type,
    /// The extent along which the products are summed.
    pub k: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct TileOperand {
    pub source: OperandSource,
    /// K is its first axis.
    pub is_transposed: bool,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum OperandSource {
    Memory(View),
    Tile(Id<Tile>),
}

impl TileOp {
    /// The tile that it declares.
    pub fn result(&self) -> Option<Id<Tile>> {
        match self {
            TileOp::Declare(result, _)
            | TileOp::Load { result, .. }
            | TileOp::Reduce { result, .. }
            | TileOp::Scan { result, .. }
            | TileOp::Rearrange { result, .. }
            | TileOp::Read(result, _) => Some(*result),
            TileOp::Map(map) => map.is_new.then_some(map.over),
            TileOp::Store { .. } | TileOp::Number(..) | TileOp::Multiply(_) | TileOp::Write(..) => None,
        }
    }

    /// The effects of the operation, without those of the statements in a map.
    pub(super) fn effects(&self) -> Vec<Effect<'_>> {
        use Effect::*;
        let mut effects = match self {
            TileOp::Declare(_, value) => vec![Computes(value)],
            TileOp::Map(Map { over, is_new, coordinates, body: _ }) => {
                let position = coordinates.iter().map(|(var, _)| Defines(Variable::Index(*var)));
                position.chain((!is_new).then_some(UsesValue(*over))).collect()
            }
            TileOp::Load { result: _, view, fill } => vec![Computes(fill), Reads(view)],
            TileOp::Store { view, source } => vec![UsesValue(*source), Writes(view)],
            TileOp::Reduce { result: _, source, axes: _, op: _ }
            | TileOp::Scan { result: _, source, axis: _ }
            | TileOp::Rearrange { result: _, source, how: _ } => vec![UsesValue(*source)],
            TileOp::Number(scalar, source) => vec![UsesValue(*source), Defines(Variable::Scalar(*scalar))],
            TileOp::Multiply(TileMultiply { accumulator, operands, element: _, k: _ }) => {
                let operands = operands.iter().map(|operand| match &operand.source {
                    OperandSource::Memory(view) => Reads(view),
                    OperandSource::Tile(id) => UsesValue(*id),
                });
                operands.chain([UsesValue(*accumulator)]).collect()
            }
            TileOp::Read(_, accumulator) => vec![UsesTile(*accumulator)],
            TileOp::Write(accumulator, source) => vec![UsesValue(*source), UsesTile(*accumulator)],
        };
        effects.extend(self.result().map(DefinesValue));
        effects
    }
}

/// The registers in which each thread keeps its part of a lowered tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Registers {
    /// The elements that one thread holds.
    pub count: u32,
    /// The level whose threads hold the tile, and how many of them do.
    pub level: Level,
    pub threads: u32,
}

/// Moves each thread's elements of a tile between its registers and a view of the tile's shape and type.
#[derive(Clone, Debug)]
pub(crate) struct TileAccess {
    pub registers: Id<Accumulator>,
    pub layout: Layout,
    pub view: View,
}

/// What the lanes of a warp do with each register of a lowered tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneOp {
    /// Each of `count` lanes that are `stride` apart gets the reduction of all their values.
    Reduce { op: Combiner, stride: u32, count: u32 },
    /// Each of those lanes gets the sum of the values of the ones before it.
    SumOfEarlier { stride: u32, count: u32 },
    /// The four lanes of an accumulator's row trade pairs of 16-bit elements, so that each has eight neighbours.
    Widen,
}
