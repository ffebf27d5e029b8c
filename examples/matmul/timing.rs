//! Times work on a GPU.

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;

use crate::Result;

const ROUNDS: usize = 9;
const CALLS_PER_ROUND: u32 = 10;

/// The median time of one call of each contender. They take turns, so that all see the same clocks.
pub fn median_seconds<const N: usize>(
    stream: &CudaStream,
    mut contenders: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let mut times = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            // Untimed: it warms up, and keeps the GPU busy while the timed calls are queued.
            contender()?;
            let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
            (0..CALLS_PER_ROUND).try_for_each(|_| contender())?;
            let end = stream.record_event(Some(CU_EVENT_DEFAULT))?;
            times[round] = f64::from(start.elapsed_ms(&end)?) / 1e3 / f64::from(CALLS_PER_ROUND);
        }
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    }))
}
