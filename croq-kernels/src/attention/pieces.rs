//! The choice of how many pieces `decode.co` cuts the tokens of all the sequences into.

/// The tokens that a warp takes at a time, and the query heads that it takes together.
const CHUNK: usize = 16;
const HEADS_OF_A_WARP: usize = 16;
/// With two stages for heads of 128, these keep 128 KiB in flight on a multiprocessor. More was slower on an H200.
const WARPS: usize = 8;
/// A piece writes sums for each query of its group. That costs little once it has this many tokens for each.
const TOKENS_FOR_A_QUERY: usize = 96;

pub(super) struct Pieces {
    pub count: usize,
    /// The chunks that a warp has on their way at once.
    pub stages: usize,
    /// The parts of a sequence that are merged at a time.
    pub depth: usize,
}

impl Pieces {
    /// As many as run at once, unless they would be tiny.
    pub fn new(
        sequences: usize,
        most_tokens: usize,
        [kv_heads, group, head_size]: [usize; 3],
        multiprocessors: usize,
    ) -> Pieces {
        let warps = multiprocessors * WARPS * 128 / head_size.max(64);
        let most = warps / (kv_heads * group.div_ceil(HEADS_OF_A_WARP)).max(1);
        let tokens = sequences.saturating_mul(most_tokens);
        let is_short = tokens < most * group.min(HEADS_OF_A_WARP) * TOKENS_FOR_A_QUERY;
        // Half as many pieces with more stages load about as much at once, and leave half as much to merge.
        let (count, stages) = match (head_size, is_short) {
            (64, _) => (most / 2, 3),
            (_, true) => (most / 2, 4),
            (_, false) => (most, 2),
        };
        let useful = sequences.saturating_mul(most_tokens.div_ceil(2 * CHUNK));
        let count = rounded(count.max(1)).min(useful).max(1);
        Pieces { count, stages, depth: depth_for(count.div_ceil(sequences.max(1))) }
    }
}

/// The power of two that is just below `count`, if there is one. Fewer pieces then hold the end of one sequence and the start of
/// the next, in the usual batches.
fn rounded(count: usize) -> usize {
    let power = 1 << count.ilog2();
    if count - power <= power / 16 { power } else { count }
}

/// One turn merges a sequence that has this many parts.
fn depth_for(parts: usize) -> usize {
    match parts {
        ..=6 => 8,
        7..=28 => 32,
        29..=64 => 64,
        _ => 160,
    }
}
