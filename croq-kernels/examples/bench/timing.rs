//! Times contenders in turns, so that all see the same clocks.

use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;

use crate::Result;

/// The rounds of each contender.
pub static ROUNDS: AtomicUsize = AtomicUsize::new(31);
const ROUND_SECONDS: f64 = 0.01;

/// Gives the seconds that one call takes.
pub type Round<'a> = &'a mut dyn FnMut() -> Result<f64>;

/// In seconds.
#[derive(Clone, Copy)]
pub struct Times {
    pub median: f64,
    /// From the first quartile to the third.
    pub spread: f64,
}

impl Times {
    pub fn new(mut rounds: Vec<f64>) -> Times {
        rounds.sort_by(f64::total_cmp);
        let quartile = |which: usize| -> f64 { rounds[which * rounds.len() / 4] };
        Times { median: quartile(2), spread: quartile(3) - quartile(1) }
    }
}

/// The mean time of `calls` calls on the GPU.
pub fn on_device(stream: &CudaStream, calls: u32, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    // Untimed: it warms up, and keeps the GPU busy while the timed calls are queued.
    call()?;
    let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
    (0..calls).try_for_each(|_| call())?;
    let end = stream.record_event(Some(CU_EVENT_DEFAULT))?;
    Ok(f64::from(start.elapsed_ms(&end)?) / 1e3 / f64::from(calls))
}

pub fn calls_per_round(stream: &CudaStream, call: &mut dyn FnMut() -> Result<()>) -> Result<u32> {
    Ok((ROUND_SECONDS / on_device(stream, 3, call)?).clamp(3.0, 200.0) as u32)
}

/// Each goes first in every other round.
pub fn in_turns(ours: Round<'_>, mut peer: Option<Round<'_>>) -> Result<(Times, Option<Times>)> {
    let mut own = Vec::new();
    let mut theirs = Vec::new();
    for turn in 0..2 * ROUNDS.load(Ordering::Relaxed) {
        match (turn % 4, &mut peer) {
            (0 | 3, _) => own.push(ours()?),
            (_, Some(peer)) => theirs.push(peer()?),
            (_, None) => {}
        }
    }
    Ok((Times::new(own), peer.map(|_| Times::new(theirs))))
}
