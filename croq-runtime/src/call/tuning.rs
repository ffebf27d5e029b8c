//! A call of a function with `#[tune]`, and the trials of its candidates on that call's own arguments.

use std::sync::Arc;

use super::arguments::Argument;
use super::binding::Call;
use super::faults::CallFaults;
use super::run;
use crate::backend::cuda::stream::Stream;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::parallel;
use crate::device::Device;
use crate::jit::tuner::Tuner;
use crate::jit::variant::Variant;
use crate::tensor::part::Part;
use crate::tensor::storage::Storage;

/// The most runs of a candidate that are timed back to back.
const MAX_BURST: u32 = 64;

/// Runs the winner. It may not suit every call with its key, and then gives way to a candidate that does.
pub(super) fn run(tuner: &Tuner, call: &Call<'_>) -> Result<Vec<Arc<Storage>>> {
    if let Some(winner) = tuner.winner(&call.device, &call.values.numbers, || contest(tuner, call))? {
        let outcome = run::run(winner, call);
        if outcome.is_ok() || !is_unsuitable(winner, call) {
            return outcome;
        }
    }
    run::run(first_suitable(tuner, call)?, call)
}

/// Whether the arguments or the device rule `candidate` out before it runs anything.
fn is_unsuitable(candidate: &Variant, call: &Call<'_>) -> bool {
    run::dry_run(candidate, call)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::Argument | ErrorKind::Unsupported))
}

/// The first candidate that suits the device and the arguments, or else why the first of all does not.
fn first_suitable<'a>(tuner: &'a Tuner, call: &Call<'_>) -> Result<&'a Variant> {
    let mut first_error = None;
    for candidate in &tuner.candidates {
        match run::dry_run(candidate, call) {
            Ok(()) => return Ok(candidate),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| Error::argument("it has no candidates")))
}

/// Times the candidates, and gives the fastest. The arguments end as they began.
///
/// There is no winner while a graph is being captured, or if every candidate fails.
fn contest(tuner: &Tuner, call: &Call<'_>) -> Result<Option<usize>> {
    let Some(stream) = call.device.stream().filter(|_| !call.device.is_recording()) else { return Ok(None) };
    let named_streams = call.args.iter().filter_map(Argument::as_stream).filter_map(Device::stream);
    for each in named_streams.chain([stream]) {
        if each.is_capturing()? {
            return Ok(None);
        }
    }

    tracing::info!("compiling {} candidates", tuner.candidates.len());
    let built = parallel::map(tuner.candidates.iter(), |candidate| run::build(candidate, call));
    let mut entrants = Vec::new();
    let mut reads_back = !call.overlaps.is_empty();
    for (index, outcome) in built.into_iter().enumerate() {
        if let Some(own_reads_back) = tuner.unless_dropped(index, outcome) {
            entrants.push(index);
            reads_back |= own_reads_back;
        }
    }

    let _timing = stream.gpu.timing.lock();
    let trials = match Trials::new(call, stream, reads_back) {
        Ok(trials) => trials,
        Err(error) => {
            tracing::warn!("cannot keep copies of the arguments, so the first candidate runs: {error}");
            return Ok(None);
        }
    };
    stream.sync()?;
    // Speed under load is what counts, so runs go back to back unless each needs its arguments restored.
    let max_runs = if reads_back { 1 } else { MAX_BURST };
    let winner = tuner
        .fastest(entrants.into_iter(), max_runs, |index, runs| trials.time(&tuner.candidates[index], runs));
    trials.restore()?;
    Ok(winner)
}

/// A call that can be made many times over.
struct Trials<'a> {
    call: &'a Call<'a>,
    stream: &'a Stream,
    /// Each tensor that the call may write, with a copy of what it held at first.
    saved: Vec<(Part<'a>, Arc<Storage>)>,
    /// A run can read what an earlier run has written.
    reads_back: bool,
}

impl<'a> Trials<'a> {
    fn new(call: &'a Call<'a>, stream: &'a Stream, reads_back: bool) -> Result<Trials<'a>> {
        let mut saved = Vec::new();
        for output in call.args.iter().filter_map(Argument::written) {
            saved.push((output, output.duplicate()?));
        }
        Ok(Trials { call, stream, saved, reads_back })
    }

    fn restore(&self) -> Result<()> {
        for (output, copy) in &self.saved {
            // SAFETY: the call borrows this tensor exclusively, and its copy has the same shape and device.
            unsafe { output.overwrite(copy.whole())? };
        }
        Ok(())
    }

    /// The seconds that `runs` calls of `candidate` take. A fault in any of them is an error.
    fn time(&self, candidate: &Variant, runs: u32) -> Result<f32> {
        let mut faults = CallFaults::default();
        let mut run_once = || -> Result<()> { run::run_on_trial(candidate, self.call, &mut faults) };
        let mut measure = || -> Result<f32> {
            self.restore()?;
            // The first run keeps the device busy while the others are queued.
            run_once()?;
            if self.reads_back {
                self.restore()?;
            }
            self.stream.time(|| (0..runs).try_for_each(|_| run_once()))
        };
        let seconds = measure();
        faults.wait()?.peek()?;
        seconds
    }
}
