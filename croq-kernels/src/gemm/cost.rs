//! An estimate of the time that a configuration takes, by which a call chooses one without timing any.
//!
//! It is in cycles of a Hopper card. Its constants are fitted to timings on an H200, for the order that it gives
//! the configurations of one shape.

use super::config::{GemmConfig, Problem};
use super::division::Division;

const MEMORY_BYTES_PER_CYCLE: f32 = 2130.0;
const MEMORY_LATENCY_CYCLES: f32 = 1900.0;
/// Fewer multiprocessors than this cannot keep the memory busy.
const SATURATING_BLOCKS: f32 = 25.0;
/// The share of an operand that has left L2 by the time that another tile reads it.
const READ_AGAIN: f32 = 0.21;
/// The share of the shorter of computing and streaming that does not overlap the longer.
const UNOVERLAPPED: f32 = 0.26;
/// A card at its power limit runs a partial wave at a higher clock, which wins back this share of its idle time.
const IDLE_REGAINED: f32 = 0.28;
const TILE_CYCLES: f32 = 1500.0;
const SECOND_LAUNCH_CYCLES: f32 = 2790.0;
const SPLIT_CYCLES: f32 = 72.0;
const PART_BYTES_PER_CYCLE: f32 = 1060.0;
/// What TMA takes to load a row of 128 bytes, and to fill one with zeros.
const LOADED_ROW_CYCLES: f32 = 1.42;
const ZERO_ROW_CYCLES: f32 = 8.4;

pub(super) fn cycles(problem: &Problem, config: &GemmConfig) -> f32 {
    let division @ Division { covered, rows, cols, whole, cut, splits, teams, .. } = problem.divide(config);
    let waves = whole.div_ceil(teams.max(1)) as f32;
    let is_split = f32::from(cut > 0);
    let slab = problem.slab(config);
    let blocks = (teams * config.blocks()).max(1) as f32;

    let longest = waves + is_split / splits as f32;
    let mean = ((whole + cut) * config.blocks()) as f32 / problem.card.multiprocessors as f32;
    let has_short_step = !problem.k.is_multiple_of(config.tile[2]);
    let steps = problem.k.div_ceil(config.tile[2]) as f32 + 0.42 * f32::from(has_short_step);
    let computing = (longest + IDLE_REGAINED * (mean - longest))
        * steps
        * step_cycles(problem, config, &division, slab, blocks);

    let read = |extent: usize, readers: usize| -> f32 {
        extent as f32 * (1.0 + READ_AGAIN * f32::from(readers > 1))
    };
    let bytes =
        (read(problem.m, cols) + read(problem.n, rows)) * (problem.batch * problem.k * problem.bytes) as f32;
    let streaming = bytes / MEMORY_BYTES_PER_CYCLE * (SATURATING_BLOCKS / blocks).max(1.0);

    let part_bytes = (4 * cut * splits * covered[0] * covered[1]) as f32;
    let adding =
        is_split * (SECOND_LAUNCH_CYCLES + SPLIT_CYCLES * splits as f32) + part_bytes / PART_BYTES_PER_CYCLE;
    // A multicast is slower where each of its bytes comes from memory for one cluster alone.
    let meeting = 250.0 + 43.0 * config.blocks() as f32 + f32::from(whole == 0) * 0.12 * streaming;
    computing.max(streaming)
        + UNOVERLAPPED * computing.min(streaming)
        + storing_cycles(problem, config, &division, slab)
        + (waves + is_split) * TILE_CYCLES
        + adding
        + f32::from(config.blocks() > 1) * meeting
}

/// One stage takes a little longer than the slowest of the tensor cores, shared memory, L2 and TMA.
fn step_cycles(problem: &Problem, config: &GemmConfig, division: &Division, slab: usize, blocks: f32) -> f32 {
    let [height, width] = config.oriented().map(|extent| extent as f32);
    let multiplying = height * width / if problem.card.has_wgmma { 32.0 } else { 16.0 };
    let staging = 0.55 * height / 64.0 * (64.0 + width) + 1.32 * (height + width);
    let [of_a, of_b] = [0, 1].map(|axis| loading_cycles(problem, config, division, axis));
    let fetching = (of_a[0] + of_b[0]) * (0.6 + 0.4 * blocks / problem.card.multiprocessors as f32);
    let issuing = of_a[1] + of_b[1];
    let slowest = [multiplying, staging, fetching, issuing]
        .map(|cycles| cycles.powi(4))
        .iter()
        .sum::<f32>()
        .sqrt()
        .sqrt();

    let lines = (config.tile[2] * problem.bytes) as f32 / 128.0;
    let step = lines * slowest
        + 31.0
        + 3.4 * (config.blocks() - 1) as f32
        + 0.025 * multiplying * f32::from(height != 128.0);
    if !config.is_persistent() {
        return step;
    }
    // However small a stage is, its loads and its signals take this long.
    let step = step.max(249.0 + 12.0 * (config.blocks() - 1) as f32 + 139.0 * (lines - 1.0));
    let in_flight = problem.stages(config, slab).max(2) - 1;
    step.max((MEMORY_LATENCY_CYCLES + step) / in_flight as f32)
}

/// What L2 and what TMA take for 128 bytes of each row of a tile of `a`, which is `axis` 0, or of `b`, in the slowest block.
fn loading_cycles(problem: &Problem, config: &GemmConfig, division: &Division, axis: usize) -> [f32; 2] {
    let extent = [problem.m, problem.n][axis];
    let tile = config.tile[axis];
    let end = if division.moves_edges {
        division.moved[axis]
    } else {
        [division.rows, division.cols][axis] * division.covered[axis]
    };
    let zeros = end.saturating_sub(extent).min(tile);
    let row_bytes = problem.k * problem.bytes;
    let straddling = match (row_bytes % 128, row_bytes % 32) {
        (0, _) => 1.0,
        (_, 0) => 1.41,
        _ => 2.46,
    };
    let loaded = (tile - zeros) as f32 * straddling;

    // The larger operand is the less likely to be in L2.
    let share = extent as f32 / (problem.m + problem.n).max(1) as f32;
    let sharers = config.cluster[1 - axis];
    let fetching = loaded * (0.7 + 0.79 * share) * if sharers > 1 { 0.45 } else { 1.0 };
    if !config.is_persistent() {
        return [fetching, 0.0];
    }
    let issued = if tile.is_multiple_of(8 * sharers) { loaded / sharers as f32 } else { loaded };
    let filled = zeros as f32 * if extent < tile { 1.0 } else { 0.31 };
    [fetching, issued * LOADED_ROW_CYCLES + filled * ZERO_ROW_CYCLES]
}

/// The time for which the stores of one block hold up its multiplies.
fn storing_cycles(problem: &Problem, config: &GemmConfig, division: &Division, slab: usize) -> f32 {
    let [height, width] = config.oriented();
    let slabs = width.div_ceil(slab);
    // As in `persistent.co`.
    let is_deferred = config.is_persistent()
        && division.has_waves
        && division.cut == 0
        && !problem.has_residual
        && config.rows_of_a_warpgroup() * width * (4 + problem.result_bytes)
            <= 512 * if height == 192 { 120 } else { 192 }
        && problem.k.div_ceil(config.tile[2]) >= 2 * slabs;

    let area = (height * width) as f32;
    let waves = division.whole.div_ceil(division.teams.max(1)) as f32;
    let tiles = if is_deferred { 1.0 + 0.32 * (waves - 1.0) } else { waves };
    tiles * (0.033 * area + 158.0 * slabs as f32) + f32::from(division.cut > 0) * 0.05 * area
}
