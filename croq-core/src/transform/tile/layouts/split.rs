//! How the multiplies into a tile value are divided between warps, and the layouts that follow from that.

use std::collections::BTreeMap;

use super::blocked::divisors;
use super::holding_threads;
use crate::ir::{Digit, Id, Layout, MmaSplit, OperandSource, Tables, Tile, TileMultiply, TileOp, WARP};
use crate::target::mma::{MmaFamily, instruction_k, wgmma_transposes};
use crate::target::{Feature, Target};

const WARPGROUP: u32 = 128;
/// A product of no more rows than this would leave too much of a WGMMA unused.
const MOST_ROWS_FOR_MMA_SYNC: u32 = 32;

/// Sets the split of each accumulator of `ops`.
pub(super) fn choose_all(ops: &[&TileOp], block_threads: u32, tables: &mut Tables, target: &Target) {
    let mut multiplies: BTreeMap<Id<Tile>, Vec<&TileMultiply>> = BTreeMap::new();
    // A row that stays within a warp is quick to reduce, and can be an operand where it is.
    let mut keeps_rows_whole = false;
    for op in ops {
        match op {
            TileOp::Multiply(multiply) => {
                multiplies.entry(multiply.accumulator).or_default().push(multiply);
                keeps_rows_whole |= matches!(multiply.operands[0].source, OperandSource::Tile(_));
            }
            TileOp::Reduce { .. } | TileOp::Scan { .. } => keeps_rows_whole = true,
            _ => {}
        }
    }
    for (id, multiplies) in multiplies {
        let tile = &tables.tiles[id];
        let threads = holding_threads(tile.level, block_threads);
        let shape = [tile.shape[0], tile.shape[1]];
        let by_wgmma = for_wgmma(shape, threads, &multiplies).filter(|_| target.has(Feature::Wgmma));
        tables.tiles[id].split =
            Some(by_wgmma.unwrap_or_else(|| for_mma_sync(shape, threads, keeps_rows_whole)));
    }
}

/// The ways to divide a product between `units`, or between fewer, with the shapes of the parts in whole `steps`.
fn divisions(
    family: MmaFamily,
    shape: [u32; 2],
    units: u32,
    steps: [u32; 2],
) -> impl Iterator<Item = MmaSplit> {
    let all_parts = divisors(units)
        .flat_map(move |along_m| divisors(units / along_m).map(move |along_n| [along_m, along_n]));
    all_parts.map(move |parts| {
        let part_shape = [0, 1].map(|axis| shape[axis].div_ceil(parts[axis]).next_multiple_of(steps[axis]));
        MmaSplit { family, parts, part_shape }
    })
}

fn sums(split: &MmaSplit) -> u32 {
    split.part_shape[0] * split.part_shape[1]
}

fn for_wgmma(shape: [u32; 2], threads: u32, multiplies: &[&TileMultiply]) -> Option<MmaSplit> {
    let family = MmaFamily::Wgmma;
    let is_readable = |multiply: &&TileMultiply| -> bool {
        wgmma_transposes(multiply.element) || multiply.operands.iter().all(|operand| !operand.is_transposed)
    };
    if !threads.is_multiple_of(WARPGROUP)
        || shape[0] <= MOST_ROWS_FOR_MMA_SYNC
        || !multiplies.iter().all(is_readable)
    {
        return None;
    }
    // Integers take N in steps of 16, and so does the narrowest swizzle of a B whose rows run along N.
    let is_coarse =
        multiplies.iter().any(|multiply| !multiply.element.is_float() || multiply.operands[1].is_transposed);
    let splits = divisions(family, shape, threads / WARPGROUP, [family.m(), if is_coarse { 16 } else { 8 }]);
    splits
        .filter(|split| family.max_n().is_none_or(|most| split.part_shape[1] <= most))
        .min_by_key(|split| (sums(split), split.parts[1], split.parts[0]))
}

fn for_mma_sync(shape: [u32; 2], threads: u32, keeps_rows_whole: bool) -> MmaSplit {
    let family = MmaFamily::Sync;
    // A square part loads the fewest operands for its sums.
    let cost = |split: &MmaSplit| -> (u32, u32, u32) {
        let [rows, columns] = split.part_shape;
        (
            sums(split),
            if keeps_rows_whole { split.parts[1] } else { rows + columns },
            split.parts[0] * split.parts[1],
        )
    };
    divisions(family, shape, threads / WARP, [family.m(), 8]).min_by_key(cost).expect("one warp is a choice")
}

/// K with the zeros that make it a whole number of instructions.
pub(in crate::transform::tile) fn padded_k(multiply: &TileMultiply) -> u32 {
    multiply.k.next_multiple_of(instruction_k(multiply.element, false))
}

/// The layout of rows that are divided as those of the product are, with `columns` in each part.
fn layout_with(split: MmaSplit, columns: u32, along_n: Option<Digit>) -> Layout {
    let tile = split.part();
    let part = Layout::of_accumulator(tile.bands(), tile.warps, columns);
    Layout::new(2, [split.digits()[0]].into_iter().chain(along_n).chain(part.digits))
}

pub(in crate::transform::tile) fn accumulator_layout(split: MmaSplit) -> Layout {
    layout_with(split, split.part_shape[1], Some(split.digits()[1]))
}

/// The layout in which the instructions read A from registers, if they can.
pub(in crate::transform::tile) fn operand_layout(multiply: &TileMultiply, tables: &Tables) -> Option<Layout> {
    let split = tables.tiles[multiply.accumulator].split?;
    let is_readable = !multiply.operands[0].is_transposed
        && padded_k(multiply) == multiply.k
        && multiply.element.bytes() <= 4;
    is_readable.then(|| layout_with(split, multiply.k, None))
}
