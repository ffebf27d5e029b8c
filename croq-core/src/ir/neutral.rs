//! The operations that name no instruction. Sema emits them, and the pass `legalise` replaces them.

use super::{Accumulator, Eviction, Fragment, Id, MBarrierRef, Multicast, Padding, View};
use crate::base::source::{Sources, Span};
use crate::base::types::Type;

/// Adds the product of two matrices to an accumulator, whose layout says which warps take part.
#[derive(Clone, Debug)]
pub(crate) struct Mma {
    pub accumulator: Id<Accumulator>,
    pub a: MmaOperand,
    pub b: MmaOperand,
    /// The type of both operands.
    pub element: Type,
    /// The extent along which the products are summed. A sparse A stores half as many elements.
    pub k: u32,
    pub sparse_metadata: Option<SparseMetadata>,
    pub schedule: Option<Schedule>,
}

impl Mma {
    /// The shapes of the operands, as an error tells them.
    pub fn describe_shapes(&self, sources: &Sources) -> String {
        MmaOperand::describe_shapes([&self.a, &self.b], self.sparse_metadata.is_some(), sources)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct MmaOperand {
    pub source: MmaSource,
    pub shape: [u32; 2],
    /// K is its first axis.
    pub is_transposed: bool,
    pub span: Span,
}

impl MmaOperand {
    /// Its extent along M or N, and then along K.
    pub fn shape_with_k_last(&self) -> [u32; 2] {
        let [first, second] = self.shape;
        if self.is_transposed { [second, first] } else { [first, second] }
    }

    /// The shapes of an A and a B, as an error tells them.
    pub fn describe_shapes([a, b]: [&MmaOperand; 2], is_sparse: bool, sources: &Sources) -> String {
        let packing = if is_sparse { ", which is half of its dense K" } else { "" };
        let [a_text, b_text] = [a, b].map(|operand| sources.excerpt(operand.span));
        format!("`{a_text}` has shape {:?}{packing}, and `{b_text}` has shape {:?}", a.shape, b.shape)
    }
}

/// Where the elements of an operand are.
#[derive(Clone, Debug)]
pub(crate) enum MmaSource {
    /// In shared or global memory.
    Memory(View),
    /// In the registers of a tile.
    Tile(Id<Accumulator>),
    /// In the registers that an `mma.load` has filled.
    Fragment(Id<Fragment>),
}

/// Says which two of each four elements along K a sparse A stores.
#[derive(Clone, Debug)]
pub(crate) struct SparseMetadata {
    pub view: View,
    pub shape: [u32; 2],
}

/// `[[schedule]]`: K is cut into equal parts, which are multiplied in this order.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub order: Vec<u32>,
    pub span: Span,
}

/// Starts a copy between global and shared memory, which may go on after the statement.
///
/// It covers the destination, and writes zero where the source has no element.
#[derive(Clone, Debug)]
pub(crate) struct AsyncCopy {
    pub source: View,
    pub destination: View,
    pub padding: Option<Padding>,
    /// A load is complete when the current phase of this mbarrier is. A store has none.
    pub mbarrier: Option<MBarrierRef>,
    /// Present if the program asks for TMA.
    pub tma: Option<TmaRequest>,
}

/// The options of a `tma.copy`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TmaRequest {
    pub eviction: Option<Eviction>,
    pub multicast: Option<Multicast>,
}
