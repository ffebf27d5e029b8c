//! How a configuration divides a problem between blocks, and a block's shared memory between stages and slabs.

use super::config::{GemmConfig, GemmKernel, Problem};
use super::ordered;

/// What `persistent.co` has for its stages and slabs.
const SHARED_BYTES: usize = 224 * 1024;
/// Fewer stages than this do not hide the latency of memory.
const ENOUGH_STAGES: usize = 4;
/// A wider slab would take too many registers.
const MOST_SLAB_BYTES: usize = 8192;
/// The most blocks in a row that read the same tiles of one operand.
const BAND: usize = 16;

pub(super) struct Division {
    /// The rows and the columns of a tile, which one cluster computes.
    pub covered: [usize; 2],
    /// The tiles of one matrix.
    pub rows: usize,
    pub cols: usize,
    /// The tiles that are computed whole, and those that are cut into `splits` parts.
    pub whole: usize,
    pub cut: usize,
    pub splits: usize,
    /// The clusters that run at once.
    pub teams: usize,
    /// Some cluster takes more than one tile or part.
    pub has_waves: bool,
    /// The tiles at the edges are moved back inside. In several waves, the few that are slow hold up no others.
    pub moves_edges: bool,
    /// The rows and the columns that then move as one: those of a block, or of a cluster if the tiles are cut.
    pub moved: [usize; 2],
}

impl GemmConfig {
    /// The blocks of a cluster.
    pub(super) fn blocks(&self) -> usize {
        self.cluster[0] * self.cluster[1]
    }

    /// The rows and the columns of a block's tile as the kernel has it.
    pub(super) fn oriented(&self) -> [usize; 2] {
        let [m, n, _] = self.tile;
        ordered(self.kernel == GemmKernel::Swapped, [m, n])
    }

    pub(super) fn rows_of_a_warpgroup(&self) -> usize {
        let [height, _] = self.oriented();
        if height > 192 { height / 2 } else { 64 }
    }

    /// Whether it runs `persistent.co`.
    pub(super) fn is_persistent(&self) -> bool {
        matches!(self.kernel, GemmKernel::Persistent | GemmKernel::Swapped)
    }
}

impl Problem {
    /// The clusters that the card holds, with one block on each multiprocessor.
    pub fn teams(&self, config: &GemmConfig) -> usize {
        // Of the 132 multiprocessors of a Hopper card, 12 take no cluster of more than two blocks.
        let all = self.card.multiprocessors;
        let usable = if config.blocks() > 2 { all * 120 / 132 } else { all };
        (usable / config.blocks()).max(1)
    }

    pub fn divide(&self, config: &GemmConfig) -> Division {
        let covered = [0, 1].map(|axis| config.tile[axis] * config.cluster[axis]);
        let rows = self.m.div_ceil(covered[0]);
        let cols = self.n.div_ceil(covered[1]);
        let tiles = self.batch * rows * cols;
        let resident = self.teams(config);
        let mut splits = config.splits.min(self.k.div_ceil(config.tile[2])).max(1);
        let mut cut = tiles;
        if config.kernel == GemmKernel::Persistent && tiles > resident {
            cut = tiles % resident;
            splits = splits.min(resident.checked_div(cut).unwrap_or(1));
        }
        let cut = if splits > 1 { cut } else { 0 };
        let whole = tiles - cut;
        let units = whole + cut * splits;
        let teams = if whole == 0 && config.is_persistent() { units } else { resident.min(units) };

        let has_waves = units > teams;
        let moved = if cut > 0 { covered } else { [config.tile[0], config.tile[1]] };
        let sticks_out = rows * covered[0] > self.m.max(moved[0]).next_multiple_of(8)
            || cols * covered[1] > self.n.max(moved[1]).next_multiple_of(8);
        let moves_edges = config.is_persistent() && !has_waves && sticks_out;
        Division { covered, rows, cols, whole, cut, splits, teams, has_waves, moves_edges, moved }
    }

    /// The rows of tiles that go through the columns together, of the `rows` by `cols` that the kernel has.
    pub fn band(&self, config: &GemmConfig, [rows, cols]: [usize; 2]) -> usize {
        let is_swapped = config.kernel == GemmKernel::Swapped;
        let [stacked, abreast] = ordered(is_swapped, config.cluster);
        let [height, width] = ordered(is_swapped, [self.m, self.n]);
        // The larger operand comes sooner if neighbouring blocks read the same tiles of it.
        if height > width && cols * abreast <= BAND {
            return 1;
        }
        rows.div_ceil((rows * stacked).div_ceil(BAND).min(rows))
    }

    /// The stages that `persistent.co` has room for, beside slabs of so many columns.
    pub fn stages(&self, config: &GemmConfig, slab: usize) -> usize {
        let [height, width] = config.oriented();
        let room = SHARED_BYTES.saturating_sub(2 * self.result_bytes * height * slab);
        (room / (self.bytes * config.tile[2] * (height + width))).min(16)
    }

    /// The columns in which `persistent.co` stores a tile: the most that divide it, and leave enough stages.
    pub fn slab(&self, config: &GemmConfig) -> usize {
        let [_, width] = config.oriented();
        let widths = (8..=MOST_SLAB_BYTES / self.result_bytes / config.rows_of_a_warpgroup()).step_by(8);
        widths
            .filter(|&slab| width.is_multiple_of(slab))
            .max_by_key(|&slab| self.stages(config, slab).min(ENOUGH_STAGES))
            .unwrap_or(8)
    }
}
