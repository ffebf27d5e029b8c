//! How many threads a block has that holds tiles, and whether a tile fits their registers.

use super::Blocking;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::ir::{Launch, Level, Limits, MAX_THREADS, REGISTER_STEP, Tables, Tile, TileOp, WARP};
use crate::target::{Feature, Target};

const WARPGROUP: u32 = 128;
/// The elements of the largest tile that a thread holds, where there are enough threads. That many keep enough loads in
/// flight, and leave registers for several blocks on a multiprocessor.
const USUAL_ELEMENTS: u64 = 32;
/// A block gets more threads than this only for a tile of which each would hold twice the usual. With up to 128 registers
/// each, two blocks still fit a multiprocessor, and one can load while the other computes.
const USUAL_MOST_THREADS: u32 = 256;
/// A small tile is spread until a thread has only this many, or until it has a warpgroup.
const FEWEST_ELEMENTS: u64 = 8;
/// The most sums of one accumulator that a thread holds, where there are enough threads.
const MOST_SUMS: u64 = 128;

/// The threads of the block, whose `largest` tile is given with what its layout is to suit.
pub(super) fn choose(
    launch: &Launch,
    ops: &[&TileOp],
    largest: Option<(&Tile, Blocking)>,
    tables: &Tables,
    target: &Target,
) -> Result<u32> {
    let most = launch.limits.most_threads.unwrap_or(MAX_THREADS);
    if let Some((asked, span)) = launch.hints.threads {
        let needed = launch.hints.threads_of_levels;
        if !asked.is_multiple_of(WARP) || !(needed..=most.min(MAX_THREADS)).contains(&asked) {
            let least = needed.next_multiple_of(WARP);
            let message = format!(
                "this block can have a multiple of {WARP} threads from {least} to {most}, not {asked}"
            );
            return Err(Diagnostic::new(span, message).help("change the number, or leave it to the compiler"));
        }
        return Ok(asked);
    }
    let Some((largest, blocking)) = largest else { return Ok(launch.threads) };
    let accumulators = ops
        .iter()
        .filter_map(|op| if let TileOp::Multiply(multiply) = op { Some(multiply.accumulator) } else { None });
    let for_sums = accumulators
        .map(|id| &tables.tiles[id])
        .filter(|tile| tile.level == Level::Block)
        .map(|tile| for_multiply(tile, target));
    let (wanted, step) = match for_sums.max() {
        Some(threads) => (threads, WARPGROUP),
        None => (least_wasteful(largest, &blocking), WARP),
    };
    let threads = wanted.min(most / step * step).max(launch.hints.threads_of_levels).next_multiple_of(step);
    if threads > most {
        let message =
            format!("`launch_bounds` allows {most} threads, but the tiles of this block need {threads}");
        return Err(
            Diagnostic::new(launch.span, message).help("raise it, or write `_` for the size of the block")
        );
    }
    Ok(threads)
}

/// The usual threads for a tile of this size, or fewer if those have less padding and fewer exchanges to work on.
fn least_wasteful(tile: &Tile, blocking: &Blocking) -> u32 {
    let usual = for_elements(tile.elements());
    // A tile that is too large for any layout is refused afterwards.
    if check_fits(tile, usual).is_err() {
        return usual;
    }
    let registers = |threads: u32| -> u32 { blocking.layout(&tile.shape, threads).registers() };
    let most_registers = registers(usual).max(USUAL_ELEMENTS as u32 * 5 / 4);
    let cost = |&threads: &u32| -> u32 { blocking.work(&tile.shape, threads) * threads };
    let candidates = (usual / WARP / 2 + 1..=usual / WARP).rev().map(|warps| warps * WARP);
    candidates.filter(|&threads| registers(threads) <= most_registers).min_by_key(cost).unwrap_or(usual)
}

fn for_elements(elements: u64) -> u32 {
    let spread =
        |each: u64| -> u32 { (elements.div_ceil(each).min(MAX_THREADS.into()) as u32).next_power_of_two() };
    let usual = spread(USUAL_ELEMENTS).min(USUAL_MOST_THREADS).max(spread(2 * USUAL_ELEMENTS));
    usual.max(spread(FEWEST_ELEMENTS).clamp(WARP, WARPGROUP))
}

fn for_multiply(accumulator: &Tile, target: &Target) -> u32 {
    let needed = accumulator
        .elements()
        .div_ceil(MOST_SUMS * u64::from(WARPGROUP))
        .min((MAX_THREADS / WARPGROUP).into()) as u32;
    // One warpgroup can work on its sums while the tensor cores serve the other.
    let wanted = if accumulator.shape[0] > 64 && (target.has(Feature::Wgmma) || accumulator.shape[1] > 64) {
        2
    } else {
        1
    };
    WARPGROUP * needed.max(wanted)
}

/// Refuses a tile that would take more than three quarters of the registers of the `threads` that hold it.
pub(super) fn check_fits(tile: &Tile, threads: u32) -> Result<()> {
    let budget =
        u64::from(threads * Limits::default().most_registers(threads).next_multiple_of(REGISTER_STEP)) * 3;
    let bytes = tile.elements().saturating_mul(tile.element.bytes().into());
    if bytes <= budget {
        return Ok(());
    }
    let message = format!(
        "a tile of `{} {:?}` takes {bytes} bytes, and the registers of {threads} threads have {budget} for one",
        tile.type_name(),
        tile.shape
    );
    Err(Diagnostic::new(tile.span, message)
        .help("take smaller tiles in a loop, or spread them over more blocks"))
}
