//! How a product with 4-bit weights is divided between blocks.

use super::Matrix;
use crate::card::Card;

/// The blocks that take a number of rows of `x`.
struct Family {
    tokens: usize,
    /// One TMA instruction loads at most 256 rows, and the stages and the sums must fit.
    widest: usize,
    /// The nanoseconds for each row of 8,192 weights, on an H200.
    time: usize,
}

const WITH_WGMMA: [Family; 5] = [
    Family { tokens: 8, widest: 256, time: 125 },
    Family { tokens: 16, widest: 256, time: 138 },
    Family { tokens: 32, widest: 256, time: 150 },
    Family { tokens: 64, widest: 256, time: 205 },
    Family { tokens: 128, widest: 128, time: 300 },
];
/// A card with little shared memory has no room for the last.
const WITHOUT_WGMMA: [Family; 4] = [
    Family { tokens: 8, widest: 256, time: 132 },
    Family { tokens: 16, widest: 256, time: 160 },
    Family { tokens: 32, widest: 128, time: 220 },
    Family { tokens: 64, widest: 128, time: 335 },
];
/// What a block spends whatever its width, counted in rows of the weights.
const OVERHEAD: usize = 32;

/// What one block computes of `y`.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub tokens: usize,
    pub width: usize,
}

impl Blocking {
    /// The one that should finish first. A block has its multiprocessor to itself.
    pub fn new((rows, columns): Matrix, card: Card) -> Blocking {
        let families: &[Family] = match card {
            Card { has_wgmma: true, .. } => &WITH_WGMMA,
            Card { is_roomy: true, .. } => &WITHOUT_WGMMA,
            _ => &WITHOUT_WGMMA[..3],
        };
        let timed = families.iter().flat_map(|&Family { tokens, widest, time }| {
            let step = if is_by_warps(tokens) { 32 } else { 64 };
            (step..=widest).step_by(step).map(move |width: usize| {
                let waves = (rows.div_ceil(tokens) * columns.div_ceil(width)).div_ceil(card.multiprocessors);
                (waves * (width + OVERHEAD) * time, Blocking { tokens, width })
            })
        });
        timed.min_by_key(|&(time, _)| time).expect("there is a family").1
    }
}

/// Whether `int4_by_warps` is the kernel for this many tokens, rather than `int4_by_warpgroups`.
pub(super) fn is_by_warps(tokens: usize) -> bool {
    tokens <= 16
}

/// The rows of `x` from which a dense product is worth a pass that dequantises the weights.
pub(super) fn many_rows(group_size: usize, card: Card) -> usize {
    if card.has_wgmma { 16 * group_size } else { 512 }
}
