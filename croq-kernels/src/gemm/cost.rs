//! An estimate of the time that a configuration takes, by which a call chooses one without timing any.
//!
//! It is in cycles of a Hopper card. Its constants are fitted by least squares to the logarithms of timings on an H200, for the
//! order that it gives the configurations of one shape. They are in `bf16`: about 1,500 shapes for `persistent.co`, most of
//! them with the card at its power limit, and 57 for `tiled.co`, there on the instructions of Ampere.

use super::config::{GemmConfig, GemmKernel, Problem};
use super::division::Division;

const MEMORY_BYTES_PER_CYCLE: f32 = 2570.0;
const MEMORY_LATENCY_CYCLES: f32 = 1590.0;
/// Fewer multiprocessors than this cannot keep the memory busy.
const SATURATING_BLOCKS: f32 = 12.0;
/// The share of an operand that has left L2 by the time that another tile reads it.
const READ_AGAIN: f32 = 0.12;
/// The share of the shorter of computing and streaming that does not overlap the longer in `tiled.co`.
const UNOVERLAPPED: f32 = 0.312;
/// A card at its power limit runs a partial wave at a higher clock, which wins back this share of its idle time.
const IDLE_REGAINED: f32 = 0.317;
/// A partial wave also streams unevenly, which loses this share of its idle time, unless it leaves half of the card free.
const IDLE_LOST: f32 = 0.346;
const TILE_CYCLES: f32 = 1080.0;
const TALL_TILE_CYCLES: f32 = 1320.0;
/// The energy of fetching a row of 128 bytes from L2 costs a card at its power limit this much.
const FETCHED_ROW_CYCLES: f32 = 0.024;
const SECOND_LAUNCH_CYCLES: f32 = 2060.0;
const SPLIT_CYCLES: f32 = 25.6;
const PART_BYTES_PER_CYCLE: f32 = 1550.0;
/// What TMA takes to load a row of 128 bytes, and to fill one with zeros.
const LOADED_ROW_CYCLES: f32 = 0.885;
const ZERO_ROW_CYCLES: f32 = 5.73;

pub(super) fn cycles(problem: &Problem, config: &GemmConfig) -> f32 {
    let division @ Division { covered, cut, splits, .. } = problem.divide(config);
    let part_bytes = (4 * cut * splits * covered[0] * covered[1]) as f32;
    let adding = SECOND_LAUNCH_CYCLES + SPLIT_CYCLES * splits as f32 + part_bytes / PART_BYTES_PER_CYCLE;
    let estimate = if config.is_persistent() { persistent_cycles } else { tiled_cycles };
    estimate(problem, config, &division) + f32::from(cut > 0) * adding
}

/// The blocks of one multiprocessor take turns with its tensor cores, and hide each other's latency.
fn tiled_cycles(problem: &Problem, config: &GemmConfig, division: &Division) -> f32 {
    let Division { whole, cut, splits, .. } = *division;
    let blocks = (whole + cut * splits).div_ceil(problem.card.multiprocessors) as f32;
    let area = (config.tile[0] * config.tile[1]) as f32;
    let multiplying = area * if problem.card.has_wgmma { 1.0 / 32.0 } else { 0.049 };
    let straddling: usize =
        (0..2).filter(|&axis| problem.straddles_lines(axis)).map(|axis| config.tile[axis]).sum();
    let step = lines(problem, config) * (multiplying + 0.472 * straddling as f32) + 163.0;
    let steps = problem.k.div_ceil(config.tile[2]) as f32 / splits as f32;
    let bytes = (problem.batch * (problem.m + problem.n) * problem.k * problem.bytes) as f32;
    let [computing, streaming] = [steps * (blocks * step).max(465.0), bytes / MEMORY_BYTES_PER_CYCLE];
    computing.max(streaming) + UNOVERLAPPED * computing.min(streaming) + blocks * (0.208 * area + 303.0)
}

fn persistent_cycles(problem: &Problem, config: &GemmConfig, division: &Division) -> f32 {
    let Division { whole, cut, splits, teams, .. } = *division;
    let waves = whole.div_ceil(teams.max(1)) as f32;
    let is_split = f32::from(cut > 0);
    let slab = problem.slab(config);
    let blocks = (teams * config.blocks()).max(1) as f32;

    // The tiles that the busiest multiprocessor computes, and that the average one does.
    let longest = waves + is_split / splits as f32;
    let mean = ((whole + cut) * config.blocks()) as f32 / problem.card.multiprocessors as f32;
    let computing = (longest + IDLE_REGAINED * (mean - longest))
        * problem.k.div_ceil(config.tile[2]) as f32
        * step_cycles(problem, config, division, slab, blocks);
    let unevenness = if mean > 0.5 { 1.0 + IDLE_LOST * (longest / mean - 1.0) } else { 1.0 };
    let streaming =
        streaming_cycles(problem, config, division) * (SATURATING_BLOCKS / blocks).max(1.0) * unevenness;

    // A multicast is slower where each of its bytes comes from memory for one cluster alone.
    let meeting = 189.0 + 94.6 * f32::from(config.blocks() > 2) + f32::from(whole == 0) * 0.0277 * streaming;
    let rows: f32 = (0..2).map(|axis| config.tile[axis] as f32 * straddling(problem, axis)).sum();
    let first_stage = 1.37 * rows * lines(problem, config);
    let between_tiles = if config.oriented()[0] > 128 { TALL_TILE_CYCLES } else { TILE_CYCLES };
    // Computing and streaming overlap least where they take equally long.
    (computing.powi(3) + streaming.powi(3)).cbrt()
        + first_stage
        + storing_cycles(problem, config, division, slab)
        + (waves + is_split) * between_tiles
        + f32::from(config.blocks() > 1) * meeting
}

/// The lines of 128 bytes that a stage takes from each row.
fn lines(problem: &Problem, config: &GemmConfig) -> f32 {
    (config.tile[2] * problem.bytes) as f32 / 128.0
}

/// How much longer L2 takes for such a line where it straddles two of its own, or also sectors of 32 bytes.
fn straddling(problem: &Problem, axis: usize) -> f32 {
    match (problem.straddles_lines(axis), problem.row_bytes(axis).is_multiple_of(32)) {
        (false, _) => 1.0,
        (true, true) => 2.0,
        (true, false) => 3.25,
    }
}

/// What memory takes to deliver both operands at its full rate.
fn streaming_cycles(problem: &Problem, config: &GemmConfig, division: &Division) -> f32 {
    let read = |extent: usize, readers: usize, sharers: usize| -> f32 {
        extent as f32 * (1.0 + READ_AGAIN * f32::from(readers > 1)) * if sharers > 1 { 0.892 } else { 1.0 }
    };
    let rows =
        read(problem.m, division.cols, config.cluster[1]) + read(problem.n, division.rows, config.cluster[0]);
    rows * (problem.batch * problem.k * problem.bytes) as f32 / MEMORY_BYTES_PER_CYCLE
}

/// One stage takes a little longer than the slowest of the tensor cores, shared memory, L2 and TMA.
fn step_cycles(problem: &Problem, config: &GemmConfig, division: &Division, slab: usize, blocks: f32) -> f32 {
    let [height, width] = config.oriented().map(|extent| extent as f32);
    let multiplying = height * width / 32.0;
    let staging = 0.413 * height / 64.0 * (64.0 + width) + 1.13 * (height + width);
    let fetched = |axis: usize| -> f32 {
        config.tile[axis] as f32
            * straddling(problem, axis)
            * if config.cluster[1 - axis] > 1 { 0.566 } else { 1.0 }
    };
    let fetching = (fetched(0) + fetched(1))
        * (0.746 + 0.237 * blocks / problem.card.multiprocessors as f32)
        * if config.blocks() > 2 { 1.02 } else { 1.0 };
    let issuing = (0..2).map(|axis| issuing_cycles(problem, config, division, axis)).sum();
    let powers = [multiplying, staging, fetching, issuing].map(|cycles| f64::from(cycles).powi(8));
    let slowest = powers.iter().sum::<f64>().sqrt().sqrt().sqrt() as f32;

    let lines = lines(problem, config);
    let rows: f32 = (0..2).map(|axis| config.tile[axis] as f32 / config.cluster[1 - axis] as f32).sum();
    let step = lines * (slowest + FETCHED_ROW_CYCLES * rows)
        + 47.4
        + 0.013 * multiplying * f32::from(height != 128.0);
    // However small a stage is, its loads and its signals take this long.
    let step = step.max(61.0 + 110.0 * lines);
    let in_flight = problem.stages(config, slab).max(2) - 1;
    step.max((MEMORY_LATENCY_CYCLES + step) / in_flight as f32)
}

/// What TMA takes for 128 bytes of each row of a tile of `a`, which is `axis` 0, or of `b`, in the slowest block.
fn issuing_cycles(problem: &Problem, config: &GemmConfig, division: &Division, axis: usize) -> f32 {
    let extent = [problem.m, problem.n][axis];
    let tile = config.tile[axis];
    let end = if division.moves_edges {
        division.moved[axis]
    } else {
        [division.rows, division.cols][axis] * division.covered[axis]
    };
    let zeros = end.saturating_sub(extent).min(tile);
    let loaded = (tile - zeros) as f32 * if problem.straddles_lines(axis) { 1.74 } else { 1.0 };
    let sharers = config.cluster[1 - axis];
    let issued = if tile.is_multiple_of(8 * sharers) { loaded / sharers as f32 } else { loaded };
    let filled = zeros as f32 * if extent < tile { 1.0 } else { 0.336 };
    issued * LOADED_ROW_CYCLES + filled * ZERO_ROW_CYCLES
}

/// The time for which the stores of one block hold up its multiplies.
fn storing_cycles(problem: &Problem, config: &GemmConfig, division: &Division, slab: usize) -> f32 {
    let [height, width] = config.oriented();
    let slabs = width.div_ceil(slab);
    // As in `persistent.co`.
    let is_deferred = division.has_waves
        && division.cut == 0
        && !problem.has_residual
        && config.rows_of_a_warpgroup() * width * (4 + problem.result_bytes)
            <= 512 * if height == 192 { 120 } else { 192 }
        && problem.k.div_ceil(config.tile[2]) >= 2 * slabs;
    let has_odd_rows =
        config.kernel == GemmKernel::Persistent && !(slab * problem.result_bytes).is_multiple_of(64);

    let area = (height * width) as f32;
    let waves = division.whole.div_ceil(division.teams.max(1)) as f32;
    let tiles = if is_deferred { 1.0 + 0.344 * (waves - 1.0) } else { waves };
    let last = if division.cut > 0 { 0.0479 * area } else { 190.0 * f32::from(division.moves_edges) };
    tiles * ((0.0452 + 0.0292 * f32::from(has_odd_rows)) * area + 122.0 * slabs as f32) + last
}
