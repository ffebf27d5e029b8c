//! An estimate of the time that a configuration takes, by which a call chooses one without timing any.
//!
//! It is in cycles of a Hopper card. Its constants are fitted to timings on an H200, for the order that it gives
//! the configurations of one shape.

use super::config::{Division, GemmConfig, GemmKernel, Problem};

const MEMORY_BYTES_PER_CYCLE: f32 = 2730.0;
/// Fewer multiprocessors than this cannot keep the memory busy.
const SATURATING_BLOCKS: f32 = 24.0;
/// The share of the shorter of computing and streaming that does not overlap the longer.
const UNOVERLAPPED: f32 = 0.54;
/// A card at its power limit runs a partial wave at a higher clock, which wins back this share of its idle time.
const IDLE_REGAINED: f32 = 0.3;
const TILE_CYCLES: f32 = 1780.0;
const CLUSTER_CYCLES: f32 = 200.0;
const SECOND_LAUNCH_CYCLES: f32 = 4500.0;
const PART_BYTES_PER_CYCLE: f32 = 2090.0;

pub(super) fn cycles(problem: &Problem, config: &GemmConfig) -> f32 {
    let division @ Division { covered, rows, whole, cut, splits, teams, .. } = problem.divide(config);
    let cluster = config.cluster[0] * config.cluster[1];
    let waves = whole.div_ceil(teams.max(1)) as f32;
    let is_split = f32::from(cut > 0);

    let longest = waves + is_split / splits as f32;
    let mean = ((whole + cut) * cluster) as f32 / problem.card.multiprocessors as f32;
    let steps = problem.k.div_ceil(config.tile[2]) as f32;
    let computing =
        (longest + IDLE_REGAINED * (mean - longest)) * steps * step_cycles(problem, config, &division);

    // Part of `b` has left L2 by the time that another row of tiles reads it.
    let columns = problem.n as f32 * if rows > 1 { 1.12 } else { 1.0 };
    let bytes = (problem.m as f32 + columns) * (problem.batch * problem.k * problem.bytes) as f32;
    let blocks = (teams.min(whole + cut * splits) * cluster).max(1) as f32;
    let streaming = bytes / MEMORY_BYTES_PER_CYCLE * (SATURATING_BLOCKS / blocks).max(1.0);

    let part_bytes = (4 * cut * splits * covered[0] * covered[1]) as f32;
    let adding = is_split * (SECOND_LAUNCH_CYCLES + 20.0 * splits as f32) + part_bytes / PART_BYTES_PER_CYCLE;
    // A multicast is slower where each of its bytes comes from memory for one cluster alone.
    let meeting = f32::from(cluster > 1) * (CLUSTER_CYCLES + f32::from(whole == 0) * 0.07 * streaming);
    computing.max(streaming)
        + UNOVERLAPPED * computing.min(streaming)
        + storing_cycles(problem, config, &division)
        + (waves + is_split) * TILE_CYCLES
        + adding
        + meeting
}

/// The rows and the columns of a tile as the kernel has it.
fn oriented(config: &GemmConfig) -> [usize; 2] {
    let [m, n, _] = config.tile;
    if config.kernel == GemmKernel::Swapped { [n, m] } else { [m, n] }
}

/// One stage takes as long as the slowest of the tensor cores, shared memory and L2.
fn step_cycles(problem: &Problem, config: &GemmConfig, division: &Division) -> f32 {
    let [height, width] = oriented(config).map(|extent| extent as f32);
    let multiplying = height * width / if problem.card.has_wgmma { 32.0 } else { 16.0 };
    let staging = 0.73 * height / 64.0 * (64.0 + width) + 0.66 * (height + width);

    // Rows past an edge are not fetched, and a multicast fetches an operand once for two blocks.
    let [stacked, abreast] = config.cluster;
    let of_a =
        problem.m as f32 / (division.rows * stacked).max(1) as f32 * if abreast > 1 { 0.46 } else { 1.12 };
    let of_b =
        problem.n as f32 / (division.cols * abreast).max(1) as f32 * if stacked > 1 { 0.68 } else { 1.28 };
    let row_bytes = problem.k * problem.bytes;
    let straddling = match (row_bytes % 128, row_bytes % 32) {
        (0, _) => 1.0,
        (_, 0) => 1.56,
        _ => 3.0,
    };
    let fetching = (of_a + of_b) * straddling;

    let lines = (config.tile[2] * problem.bytes) as f32 / 128.0;
    lines * (multiplying.max(staging).max(fetching) + 0.05 * fetching) + 66.0
}

/// The time for which the stores of one block hold up its multiplies.
fn storing_cycles(problem: &Problem, config: &GemmConfig, division: &Division) -> f32 {
    let [height, width] = oriented(config);
    let is_swapped = config.kernel == GemmKernel::Swapped;
    // As in `persistent.co`.
    let slab = match width {
        _ if is_swapped => 16,
        240 => 80,
        _ => (1 << width.trailing_zeros()).min(64),
    };
    let slabs = width / slab;
    let is_deferred = config.kernel != GemmKernel::Tiled
        && division.cut == 0
        && !problem.has_residual
        && height * width <= 128 * 256
        && problem.k.div_ceil(config.tile[2]) >= 2 * slabs;

    let tile = (height * width) as f32 * if is_swapped { 0.081 } else { 0.061 } + 106.0 * slabs as f32;
    let waves = division.whole.div_ceil(division.teams.max(1)) as f32;
    tile * if is_deferred { 1.0 + 0.31 * (waves - 1.0) } else { waves }
}
