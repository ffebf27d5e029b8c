//! The layout for loads and stores: each thread holds runs of neighbours, and neighbouring lanes hold neighbouring runs.

use crate::base::types::Type;
use crate::ir::{Digit, Layout, WARP};

/// The widest access of one thread.
const VECTOR_BYTES: u32 = 16;
/// A row of fewer runs than this gets runs that divide it, since too much of it would be a ragged end.
const MIN_RAGGED_RUNS: u32 = 8;
/// The lanes of one row cover at least this many vectors in an access, which are two sectors of memory.
const MIN_VECTORS_TOGETHER: u32 = 4;
/// Combining one value across lanes, or across warps, takes about as many instructions as a kernel spends on this many elements.
const ELEMENTS_PER_EXCHANGE: u32 = 2;

/// What the operations on a tile ask of its layout.
#[derive(Default)]
pub(in crate::transform::tile) struct Blocking {
    /// The run that makes the narrowest access to global memory a whole vector, and the same for shared memory.
    global_run: u32,
    shared_run: u32,
    /// The longest run that is aligned in each row of global memory, where the strides are constants.
    aligned_run: Option<u32>,
    /// Each run must be a multiple of this power of two, unless it is 0.
    pub least_run: u32,
    /// The axes along which the elements are combined. That is quicker within a warp.
    pub combined_axes: Vec<usize>,
}

/// The numbers that divide `count`.
pub(super) fn divisors(count: u32) -> impl DoubleEndedIterator<Item = u32> {
    (1..=count).filter(move |&divisor| count.is_multiple_of(divisor))
}

/// What [`Blocking::spread_over_lanes`] gives if a row has at most `most_in_a_row` lanes.
fn lanes_with(shape: &[u32], run: u32, most_in_a_row: u32) -> (Vec<Digit>, Vec<u32>) {
    let last = shape.len() - 1;
    let mut left = shape.to_vec();
    left[last] = left[last].div_ceil(run);
    let mut lanes = Vec::new();
    let mut stride = 1;
    for axis in (0..=last).rev() {
        let most = if axis == last { most_in_a_row } else { WARP / stride };
        let size = left[axis].next_power_of_two().min(most);
        lanes.push(Digit::thread(axis, stride, size));
        left[axis] = left[axis].div_ceil(size);
        stride *= size;
    }
    (lanes, left)
}

impl Blocking {
    pub fn with_runs_of(least_run: u32) -> Blocking {
        Blocking { least_run, ..Blocking::default() }
    }

    pub fn note_access(&mut self, element: Type, is_global: bool) {
        let run = if is_global { &mut self.global_run } else { &mut self.shared_run };
        *run = (VECTOR_BYTES / element.bytes()).max(*run);
    }

    /// Notes that rows in global memory start this many elements apart.
    pub fn note_stride(&mut self, stride: i128) {
        let aligned = 1 << stride.trailing_zeros().min(VECTOR_BYTES.ilog2());
        self.aligned_run = Some(self.aligned_run.map_or(aligned, |run| run.min(aligned)));
    }

    /// The run that makes each access a whole vector.
    fn widest_run(&self) -> u32 {
        if self.global_run > 0 { self.global_run } else { self.shared_run.max(1) }
    }

    fn run(&self, row: u32) -> u32 {
        let widest = self.widest_run();
        let dividing = 1 << row.trailing_zeros();
        let run = if row < MIN_RAGGED_RUNS * widest { widest.min(dividing) } else { widest };
        // Narrower accesses that are aligned take far fewer instructions than shifting whole vectors into place.
        run.min(self.aligned_run.unwrap_or(run)).max(self.least_run)
    }

    /// The digits of the lanes, and what is left along each axis for the warps and the registers. A row gets fewer lanes
    /// than it has runs where that leaves less padding.
    fn spread_over_lanes(&self, shape: &[u32]) -> (Vec<Digit>, Vec<u32>) {
        let run = self.run(shape[shape.len() - 1]);
        let fewest = (MIN_VECTORS_TOGETHER * self.widest_run() / run).min(WARP);
        let choices =
            divisors(WARP).rev().filter(|&lanes| lanes == WARP || (lanes >= fewest && shape.len() > 1));
        choices
            .map(|lanes| lanes_with(shape, run, lanes))
            .min_by_key(|(_, left)| left.iter().product::<u32>())
            .expect("a whole warp is a choice")
    }

    /// What each thread does for the layout over `threads`, counted in elements.
    pub fn work(&self, shape: &[u32], threads: u32) -> u32 {
        let (_, left) = self.spread_over_lanes(shape);
        let run = self.run(shape[shape.len() - 1]);
        self.work_with(&left, run, &self.warps_by_axis(&left, run, threads / WARP))
    }

    /// The same, if `left` is spread over these warps along each axis. A thread handles its elements, and then passes each
    /// of its partial results to other threads.
    fn work_with(&self, left: &[u32], run: u32, warps: &[u32]) -> u32 {
        let mut held: Vec<u32> = left.iter().zip(warps).map(|(left, &size)| left.div_ceil(size)).collect();
        held[left.len() - 1] *= run;
        let elements: u32 = held.iter().product();
        let is_combined = |axis: &usize| -> bool { self.combined_axes.contains(axis) };
        let partial_results: u32 =
            (0..held.len()).filter(|axis| !is_combined(axis)).map(|axis| held[axis]).product();
        let exchanges = match (0..held.len()).filter(is_combined).map(|axis| warps[axis]).max() {
            None => 0,
            Some(1) => 1,
            Some(_) => 2,
        };
        elements + partial_results * exchanges * ELEMENTS_PER_EXCHANGE
    }

    /// The layout of a tile of this shape over `threads`, which are whole warps.
    pub fn layout(&self, shape: &[u32], threads: u32) -> Layout {
        let last = shape.len() - 1;
        let run = self.run(shape[last]);
        let (lanes, left) = self.spread_over_lanes(shape);
        let mut registers = Vec::new();
        let mut warps = Vec::new();
        let mut register_stride = run;
        let mut warp_stride = WARP;
        for (axis, size) in self.warps_by_axis(&left, run, threads / WARP).into_iter().enumerate().rev() {
            let repeats = left[axis].div_ceil(size);
            registers.push(Digit::register(axis, register_stride, repeats));
            warps.push(Digit::thread(axis, warp_stride, size));
            register_stride *= repeats;
            warp_stride *= size;
        }
        Layout::new(
            shape.len(),
            registers.into_iter().chain(warps).chain(lanes).chain([Digit::register(last, 1, run)]),
        )
    }

    /// How many of `warps` lie side by side along each axis, when `left` is to be spread over them and the registers.
    fn warps_by_axis(&self, left: &[u32], run: u32, warps: u32) -> Vec<u32> {
        let mut choices: Vec<Vec<u32>> = vec![Vec::new()];
        for _ in left {
            let extend = |choice: Vec<u32>| -> Vec<Vec<u32>> {
                divisors(warps / choice.iter().product::<u32>())
                    .map(|size| [&choice[..], &[size]].concat())
                    .collect()
            };
            choices = choices.into_iter().flat_map(extend).collect();
        }
        let cost = |choice: &Vec<u32>| -> (u32, u32) {
            (self.work_with(left, run, choice), choice.iter().product())
        };
        // Among equals, the first has its warps on the innermost axes.
        choices.into_iter().min_by_key(cost).expect("one warp is a choice")
    }
}
