//! Times a function of the library as an engine calls it: inside a CUDA graph, on operands that are not in L2.

use crate::report::{Figure, Rate};
use crate::timing::{self, Times};
use crate::{Bench, Result};

/// The operands of all the copies together take at least this much, which is over twice the L2 of a Hopper card.
const ROTATED_BYTES: usize = 128 << 20;
const MOST_COPIES: usize = 64;
/// A graph has at least this many calls, so that its own launch hardly counts.
const FEWEST_CALLS: usize = 4;

/// What a function is timed beside.
pub struct Peer<'a> {
    pub label: &'a str,
    /// Its name in `peers`, and the sizes that it takes there.
    pub name: &'a str,
    pub sizes: &'a [usize],
    /// What one of its calls does.
    pub rate: Rate,
}

impl Bench {
    /// How many sets of operands of this size to go round.
    pub fn copies(&self, bytes: usize) -> usize {
        if self.is_small { 1 } else { ROTATED_BYTES.div_ceil(bytes.max(1)).min(MOST_COPIES) }
    }

    /// Times `ours`, which takes the number of one of the `copies` of its operands. The peer gets as many.
    pub fn in_graphs(
        &mut self,
        work: &str,
        rate: Rate,
        peer: Peer<'_>,
        copies: usize,
        ours: &mut dyn FnMut(usize) -> croqtile::Result<()>,
    ) -> Result<()> {
        let calls = FEWEST_CALLS.next_multiple_of(copies);
        ours(0)?;
        let graph = self.device.capture(|| (0..calls).try_for_each(|number| ours(number % copies)))?;
        let Some(stream) = self.device.cuda_stream().filter(|_| !self.is_small).cloned() else {
            return Ok(());
        };
        let mut replay = || -> Result<()> { Ok(graph.launch()?) };
        let replays = timing::calls_per_round(&stream, &mut replay)?;
        let is_ready = self
            .python
            .prepare(&format!("graph {copies} {calls}"), peer.name, peer.sizes)
            .inspect_err(|error| eprintln!("note: {} is left out: {error}", peer.label))
            .is_ok();
        let mut own =
            || -> Result<f64> { Ok(timing::on_device(&stream, replays, &mut replay)? / calls as f64) };
        let mut theirs = || -> Result<f64> { Ok(self.python.time(replays)? / calls as f64) };
        let (ours, times) = timing::in_turns(&mut own, is_ready.then_some(&mut theirs))?;
        let peer = times.map(|times: Times| (peer.label.to_string(), peer.rate, times));
        self.record(Figure { work: work.to_string(), ours: (rate, ours), peer });
        Ok(())
    }
}
