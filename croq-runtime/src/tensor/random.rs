//! Seeded random data. Each element depends only on the seed and its position, so the values are
//! the same on every device and with any number of cores.

use std::ops::Range;

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::parallel;

/// A draw can round to just outside the range. This many in a row mean that nothing is inside.
const TRIES: usize = 256;
const LEAST_PER_THREAD: usize = 1 << 16;

/// SplitMix64.
fn mix(state: u64) -> u64 {
    let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn draw<T: Element>(mut state: u64, range: &Range<f64>) -> Option<T> {
    for _ in 0..TRIES {
        state = mix(state);
        let fraction = (state >> 11) as f64 / (1_u64 << 53) as f64;
        let value = T::narrowed(range.start * (1.0 - fraction) + range.end * fraction);
        let exact = value.widened();
        if range.start <= exact && exact < range.end {
            return Some(value);
        }
    }
    None
}

pub(crate) fn fill<T: Element>(values: &mut [T], range: Range<f64>, seed: u64) -> Result<()> {
    let per_thread = values.len().div_ceil(parallel::cores()).max(LEAST_PER_THREAD);
    let first_state = mix(seed);
    let fill_part = |first: usize, part: &mut [T]| -> Option<()> {
        for (value, position) in part.iter_mut().zip(first as u64..) {
            *value = draw(first_state.wrapping_add(position), &range)?;
        }
        Some(())
    };
    let parts = values.chunks_mut(per_thread).enumerate();
    let outcomes = parallel::map(parts, |(index, part)| fill_part(index * per_thread, part));
    let is_filled = outcomes.iter().all(Option::is_some);
    is_filled.then_some(()).ok_or_else(|| {
        Error::argument(format!(
            "cannot draw `{}` values from {range:?}; give a finite range that holds some",
            T::TYPE
        ))
    })
}
