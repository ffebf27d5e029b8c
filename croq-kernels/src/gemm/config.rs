//! The choice of a kernel and its tiles from the shape and the card, by an estimate of the time that each would take.

use std::cell::RefCell;
use std::collections::HashMap;

use super::cost;
use crate::card::Card;

/// The kernels that a [`GemmConfig`] chooses among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GemmKernel {
    /// Reads `b` once for each row of `a`, without tensor cores. Neither operand may be transposed.
    OneRow,
    /// Streams narrow tiles of `b`, and divides K between warps. The operands must be aligned, and not transposed.
    FewRows,
    /// Keeps one block on each multiprocessor of a Hopper card. The operands and the result must be aligned.
    Persistent,
    /// `Persistent`, but with the operands swapped, so that a tile's rows come in steps of 8 and not of 64. It takes no
    /// residual, and does not split K.
    Swapped,
    /// Gives each tile a block. It takes any layout, on any card.
    Tiled,
}

/// A way to compute a product. With the same one, the same arguments give the same bits on every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmConfig {
    /// The kernel.
    pub kernel: GemmKernel,
    /// The rows, the columns and the terms that a block takes at a time. The kernel is compiled for each value.
    pub tile: [usize; 3],
    /// The blocks of a cluster along M and along N. Only `Persistent` and `Swapped` have clusters.
    pub cluster: [usize; 2],
    /// The most parts that K is cut into. `Tiled` cuts every tile, and `Persistent` those of its last wave.
    pub splits: usize,
}

/// All that the choice depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    pub card: Card,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The size of an operand's element.
    pub bytes: usize,
    /// The size of an element of `c`.
    pub result_bytes: usize,
    pub transposed: [bool; 2],
    /// Each row of `a` and `b` starts on a multiple of 16 bytes.
    pub operands_are_aligned: bool,
    /// Each row of `c` starts and ends on one.
    pub result_is_aligned: bool,
    pub has_residual: bool,
}

// Each tile costs a compile where it is first used, so these are only those that the estimate gains most by.
/// The rows of the tiles of `Persistent`, each with the columns that go with them.
const PERSISTENT_TILES: [(usize, &[usize]); 4] = [
    (128, &[256, 240, 224, 200, 192, 176, 168, 160, 144, 128, 112, 96, 88, 80, 64]),
    (192, &[192, 176, 160, 144, 128, 112, 96, 80]),
    (256, &[160, 144]),
    (64, &[256, 224, 208, 192, 160, 144, 128, 112, 96, 80, 72, 64, 48, 40, 32]),
];
/// The columns of those of `Swapped`, each with their rows.
const SWAPPED_TILES: [(usize, &[usize]); 4] = [
    (256, &[160, 144, 136, 96]),
    (192, &[168, 160, 144, 128, 112, 96, 80]),
    (128, &[240, 224, 208, 200, 192, 176, 168, 160, 144, 112, 104, 96, 80, 72, 48, 32, 16]),
    (64, &[144, 128, 112, 96, 80, 64, 56, 48, 40, 32, 24, 16]),
];
const CLUSTERS: [[usize; 2]; 4] = [[1, 1], [2, 1], [1, 2], [2, 2]];
/// Only on a card with so many is it known how many clusters of four fit.
const FULL_MULTIPROCESSORS: usize = 132;
const TILED_TILES: [[usize; 2]; 5] = [[128, 256], [128, 128], [64, 128], [64, 64], [16, 64]];
/// The most rows for which a call considers the kernels that stream `b`.
const FEW_ROWS: usize = 32;
/// The most columns in a tile of `FewRows`.
const WIDEST_STREAM: usize = 64;
/// A part of K has at least this many bytes of each row.
const LEAST_PART_BYTES: usize = 512;
/// The choices that a thread remembers, since making one takes as long as several launches.
const REMEMBERED: usize = 1024;

impl Problem {
    /// The configuration of a call that names none.
    pub fn choose(&self) -> GemmConfig {
        thread_local!(static CHOSEN: RefCell<HashMap<Problem, GemmConfig>> = RefCell::default());
        CHOSEN.with_borrow_mut(|chosen| {
            if chosen.len() > REMEMBERED {
                chosen.clear();
            }
            *chosen.entry(*self).or_insert_with(|| self.candidates()[0])
        })
    }

    /// The configurations that suit it, with the most promising first.
    pub fn candidates(&self) -> Vec<GemmConfig> {
        let mut general = self.general();
        general.sort_by_cached_key(|config| cost::cycles(self, config) as u64);
        let place = usize::from(!self.suits_streaming());
        general.splice(place..place, self.streaming());
        if self.card.is_cpu && self.m <= FEW_ROWS && self.why_not(GemmKernel::OneRow).is_none() {
            // Each thread takes a row of `b`, since threads that wait for each other are slow on the CPU.
            let tile = [1, 128, 16 / self.bytes];
            general.insert(0, GemmConfig { kernel: GemmKernel::OneRow, tile, cluster: [1, 1], splits: 1 });
        }
        general
    }

    /// Whether the kernels for few rows are the faster, if they can run.
    fn suits_streaming(&self) -> bool {
        let multiprocessors = self.card.multiprocessors;
        let [columns, row_bytes] = [self.batch * self.n, self.k * self.bytes];
        // With few columns and long rows, only a split of K gives each multiprocessor enough of `b` at once.
        if self.m == 1 {
            return columns >= 8 * multiprocessors || row_bytes <= 16384;
        }
        let is_narrow = columns <= 16 * multiprocessors && row_bytes > 4096 + 8 * columns;
        // The persistent kernel loads `a` fewer times, and needs no second block on a multiprocessor.
        let is_a_costly = self.m > if self.straddles_lines(0) { 8 } else { 16 };
        let is_wide = columns > multiprocessors * if is_a_costly { 8 } else { WIDEST_STREAM };
        !(is_narrow || (is_wide && self.why_not(GemmKernel::Persistent).is_none()))
    }

    /// The bytes in a row of `a`, which is `axis` 0, or of `b`, as it lies in memory.
    pub fn row_bytes(&self, axis: usize) -> usize {
        self.bytes * if self.transposed[axis] { [self.m, self.n][axis] } else { self.k }
    }

    /// Whether the 128 bytes that a stage takes from such a row may lie in two lines of L2.
    pub fn straddles_lines(&self, axis: usize) -> bool {
        !self.row_bytes(axis).is_multiple_of(128)
    }

    /// What keeps `kernel` from computing it.
    pub fn why_not(&self, kernel: GemmKernel) -> Option<&'static str> {
        use GemmKernel::{FewRows, OneRow, Persistent, Swapped};
        let is_transposed = self.transposed.contains(&true);
        Some(match kernel {
            Swapped if self.has_residual => "there is a residual",
            Swapped => return self.why_not(Persistent),
            OneRow | FewRows if is_transposed => "an operand is transposed",
            FewRows | Persistent if !self.operands_are_aligned => {
                "a row of `a` or `b` is not aligned to 16 bytes"
            }
            FewRows if self.bytes == 1 && !self.card.has_fp8 => "the card does not multiply 8-bit floats",
            Persistent if !self.card.has_wgmma => "the card is not a Hopper",
            Persistent if !self.result_is_aligned => "a row of `c` is not aligned to 16 bytes",
            Persistent if self.bytes == 1 && is_transposed => "an operand of 8 bits is transposed",
            _ => return None,
        })
    }

    /// The configurations for few rows.
    fn streaming(&self) -> Vec<GemmConfig> {
        let config = |kernel: GemmKernel, [m, n, row_bytes]: [usize; 3]| -> GemmConfig {
            GemmConfig { kernel, tile: [m, n, row_bytes / self.bytes], cluster: [1, 1], splits: 1 }
        };
        let mut configs = Vec::new();
        if self.m == 1 && self.why_not(GemmKernel::OneRow).is_none() {
            let is_long = self.k * self.bytes >= 2048;
            let tiles = if is_long { [[1, 4, 2048], [1, 2, 2048]] } else { [[1, 16, 512], [1, 8, 512]] };
            configs.extend(tiles.map(|tile| config(GemmKernel::OneRow, tile)));
        }
        if self.m <= FEW_ROWS && self.why_not(GemmKernel::FewRows).is_none() {
            let rows = self.m.next_power_of_two().max(8);
            // TMA is slow to fill the end of a short row with zeros.
            let row_bytes = |width: usize| -> usize {
                match self.k * self.bytes {
                    ..=1024 => 128,
                    _ if rows <= 16 && width < WIDEST_STREAM => 512,
                    _ => 256,
                }
            };
            let mut widths: Vec<usize> = (16..=WIDEST_STREAM).step_by(16).collect();
            // The best is the narrowest that gives no multiprocessor a second block.
            let columns = (self.batch * self.n).div_ceil(self.card.multiprocessors);
            widths.sort_by_key(|&width| (width < columns, width.abs_diff(columns)));
            configs.extend(
                widths.into_iter().map(|width| config(GemmKernel::FewRows, [rows, width, row_bytes(width)])),
            );
        }
        configs
    }

    /// The kernels and the tiles for any number of rows.
    fn tiles(&self) -> Vec<(GemmKernel, [usize; 2])> {
        use GemmKernel::{Persistent, Swapped, Tiled};
        if self.why_not(Persistent).is_some() {
            return TILED_TILES.map(|tile| (Tiled, tile)).to_vec();
        }
        let mut tiles = Vec::new();
        for (m, columns) in PERSISTENT_TILES {
            tiles.extend(columns.iter().map(|&n| (Persistent, [m, n])));
        }
        if self.why_not(Swapped).is_none() {
            for (n, rows) in SWAPPED_TILES {
                tiles.extend(rows.iter().map(|&m| (Swapped, [m, n])));
            }
        }
        tiles.retain(|&(_, tile)| {
            // The widest swizzle needs rows of 64 elements.
            (0..2).all(|axis| !self.transposed[axis] || tile[axis] % 64 == 0)
        });
        tiles
    }

    /// The configurations for any number of rows.
    fn general(&self) -> Vec<GemmConfig> {
        let mut configs = Vec::new();
        for (kernel, [m, n]) in self.tiles() {
            let (row_bytes, clusters): (usize, &[[usize; 2]]) = match kernel {
                GemmKernel::Tiled => (if m + n > 256 && !self.card.is_roomy { 64 } else { 128 }, &[[1, 1]]),
                _ => (if m + n <= 128 { 256 } else { 128 }, &CLUSTERS),
            };
            for &cluster in clusters {
                let whole = GemmConfig { kernel, tile: [m, n, row_bytes / self.bytes], cluster, splits: 1 };
                if self.suits_cluster(&whole) {
                    configs.push(whole);
                    configs.extend(self.with_split(whole));
                }
            }
        }
        configs
    }

    fn suits_cluster(&self, config: &GemmConfig) -> bool {
        let [m, n, _] = config.tile;
        // No block is to lie outside the matrix for all of its tiles.
        let is_filled = (config.cluster[0] == 1 || self.m > m) && (config.cluster[1] == 1 || self.n > n);
        // Two blocks share a load only in halves of whole swizzles, which have 8 rows.
        let has_halves = m.is_multiple_of(16) && n.is_multiple_of(16);
        is_filled
            && (config.blocks() <= 2 || (has_halves && self.card.multiprocessors == FULL_MULTIPROCESSORS))
    }

    /// `whole` with as many parts of K as fill the card, if that is several.
    fn with_split(&self, whole: GemmConfig) -> Option<GemmConfig> {
        let tiles = self.divide(&whole).whole;
        let teams = self.teams(&whole);
        // Where all the tiles are cut, a cluster gains only if it shares both operands, and L2 is slow to give them.
        let is_worth_sharing = whole.blocks() > 2 && (0..2).any(|axis| self.straddles_lines(axis));
        let to_cut = match whole.kernel {
            GemmKernel::Persistent if whole.blocks() > 1 && tiles < teams && !is_worth_sharing => {
                return None;
            }
            GemmKernel::Persistent => tiles % teams,
            GemmKernel::Tiled => tiles,
            _ => return None,
        };
        let splits = teams.checked_div(to_cut)?.min(self.k * self.bytes / LEAST_PART_BYTES);
        (splits > 1).then_some(GemmConfig { splits, ..whole })
    }
}
