//! Which blocks of a cluster share a TMA load.

use std::fmt;

use crate::base::sym::{Ranges, Sym, Var};

/// Divides a cluster into sets of `blocks` blocks, whose ranks are `stride` apart. Each set gets the tile that its first
/// block names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multicast {
    pub blocks: u32,
    pub stride: u32,
}

impl Multicast {
    /// The number of blocks that come before this one in its set.
    pub fn place(self, rank: Var, ranges: &Ranges) -> Sym {
        ranges.rem(&ranges.div(&rank.into(), &self.stride.into()), &self.blocks.into())
    }

    /// The rank of the first block in this one's set.
    pub fn first(self, rank: Var, ranges: &Ranges) -> Sym {
        let period = self.blocks * self.stride;
        ranges.div(&rank.into(), &period.into()) * period + ranges.rem(&rank.into(), &self.stride.into())
    }

    /// A bit for each rank in the set of rank 0.
    pub fn mask(self) -> u32 {
        (0..self.blocks).map(|place| 1 << (place * self.stride)).sum()
    }

    /// Whether `sym` is proved to be the same for all the blocks of each set, as far as it depends on the rank.
    pub fn agrees_on(self, sym: &Sym, (rank, size): (Var, u32)) -> bool {
        let in_block = |own: u32| -> Sym { sym.with(rank, &own.into()) };
        (0..size)
            .filter(|own| !(own / self.stride).is_multiple_of(self.blocks))
            .all(|own| in_block(own) == in_block(own - self.stride))
    }
}

impl fmt::Display for Multicast {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, ".multicast<{}, {}>", self.blocks, self.stride)
    }
}
