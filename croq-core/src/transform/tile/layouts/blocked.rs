//! The layout for loads and stores: each thread holds runs of neighbours, and neighbouring lanes hold neighbouring runs.

use crate::base::types::Type;
use crate::ir::{Digit, Layout, WARP};

/// The widest access of one thread.
const VECTOR_BYTES: u32 = 16;
/// A row of fewer runs than this gets runs that divide it, since too much of it would be a ragged end.
const MIN_RAGGED_RUNS: u32 = 8;

/// What the operations on a tile ask of its layout.
#[derive(Default)]
pub(in crate::transform::tile) struct Blocking {
    /// The run that makes the narrowest access to global memory a whole vector, and the same for shared memory.
    global_run: u32,
    shared_run: u32,
    /// Each run must be a multiple of this power of two, unless it is 0.
    pub least_run: u32,
    /// The axes along which the elements are combined. That is quicker within a warp.
    pub combined_axes: Vec<usize>,
}

/// The numbers that divide `count`.
pub(super) fn divisors(count: u32) -> impl DoubleEndedIterator<Item = u32> {
    (1..=count).filter(move |&divisor| count.is_multiple_of(divisor))
}

impl Blocking {
    pub fn with_runs_of(least_run: u32) -> Blocking {
        Blocking { least_run, ..Blocking::default() }
    }

    pub fn note_access(&mut self, element: Type, is_global: bool) {
        let run = if is_global { &mut self.global_run } else { &mut self.shared_run };
        *run = (VECTOR_BYTES / element.bytes()).max(*run);
    }

    fn run(&self, row: u32) -> u32 {
        let wanted = if self.global_run > 0 { self.global_run } else { self.shared_run.max(1) };
        let dividing = 1 << row.trailing_zeros();
        let run = if row < MIN_RAGGED_RUNS * wanted { wanted.min(dividing) } else { wanted };
        run.max(self.least_run)
    }

    /// The layout of a tile of this shape over `threads`, which are whole warps.
    pub fn layout(&self, shape: &[u32], threads: u32) -> Layout {
        let last = shape.len() - 1;
        let run = self.run(shape[last]);
        // What is still to be spread along each axis.
        let mut left = shape.to_vec();
        left[last] = left[last].div_ceil(run);
        let mut lanes = Vec::new();
        let mut stride = 1;
        for axis in (0..=last).rev() {
            let size = left[axis].next_power_of_two().min(WARP / stride);
            lanes.push(Digit::thread(axis, stride, size));
            left[axis] = left[axis].div_ceil(size);
            stride *= size;
        }
        let mut registers = Vec::new();
        let mut warps = Vec::new();
        let mut register_stride = run;
        let mut warp_stride = WARP;
        for (axis, size) in self.warps_by_axis(&left, threads / WARP).into_iter().enumerate().rev() {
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
    fn warps_by_axis(&self, left: &[u32], warps: u32) -> Vec<u32> {
        let mut choices: Vec<Vec<u32>> = vec![Vec::new()];
        for _ in left {
            let extend = |choice: Vec<u32>| -> Vec<Vec<u32>> {
                divisors(warps / choice.iter().product::<u32>())
                    .map(|size| [&choice[..], &[size]].concat())
                    .collect()
            };
            choices = choices.into_iter().flat_map(extend).collect();
        }
        let cost = |choice: &Vec<u32>| -> (u32, bool, u32) {
            let registers = left.iter().zip(choice).map(|(left, &size)| left.div_ceil(size)).product();
            let crosses_warps =
                self.combined_axes.iter().any(|&axis| choice.get(axis).is_some_and(|&size| size > 1));
            (registers, crosses_warps, choice.iter().product())
        };
        // Among equals, the first has its warps on the innermost axes.
        choices.into_iter().min_by_key(cost).expect("one warp is a choice")
    }
}
