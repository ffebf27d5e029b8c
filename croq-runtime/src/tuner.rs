//! Chooses among the candidates of a function with `#[tune]`.
//!
//! On a GPU the first call for a key times them all, and the winner is remembered on disk for that model.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use croq_core::plan::Tuning;

use crate::binding::{Argument, Binding, Values};
use crate::cache;
use crate::cuda::Stream;
use crate::device::{Device, lock};
use crate::error::{Error, Result};
use crate::faults::Call;
use crate::function::Function;
use crate::memory::Memory;

/// Candidates take turns, so that all see the same clocks. Each gets at least and at most this many.
const ROUNDS: [usize; 2] = [4, 41];
/// Past the fewest, rounds go on until they have taken this long on the device.
const BUDGET_SECONDS: f32 = 1.0;
const BURST_SECONDS: f32 = 0.008;
/// After the fewest, a candidate this much slower than the best is out.
const HOPELESS: f32 = 1.1;
/// Up to this much slower is within the noise, and the earlier candidate wins.
const TIE: f32 = 1.005;

pub(crate) struct Tuner {
    tuning: &'static Tuning,
    pub candidates: Vec<Function>,
    /// By the GPU's ordinal, then the values of the key.
    winners: Mutex<BTreeMap<Vec<i64>, usize>>,
}

impl Tuner {
    /// # Safety
    ///
    /// As for [`Function::new`], of the function that `tuning` belongs to.
    pub unsafe fn new(tuning: &'static Tuning) -> Tuner {
        // SAFETY: the compiler produced each pair together, and none is unsafe unless the whole is.
        let candidates =
            tuning.candidates.iter().map(|each| unsafe { Function::new(&each.cuda, &each.plan) }).collect();
        Tuner { tuning, candidates, winners: Mutex::default() }
    }

    /// The candidate to try first, if one has won for these arguments.
    pub fn winner(
        &'static self,
        binding: &Binding<'_>,
        args: &[Argument<'_>],
    ) -> Result<Option<&'static Function>> {
        let Some(stream @ Stream { gpu, .. }) = binding.device.stream() else { return Ok(None) };
        let key: Values = [gpu.ordinal as i64]
            .into_iter()
            .chain(self.tuning.key.iter().map(|&at| binding.values[at]))
            .collect();
        // Held while timing, so that threads which meet on a new key neither repeat nor disturb that.
        let mut winners = lock(&self.winners);
        if let Some(&winner) = winners.get(&key[..]) {
            return Ok(Some(&self.candidates[winner]));
        }
        let texts: Vec<String> = self
            .tuning
            .candidates
            .iter()
            .flat_map(|each| [each.settings.clone(), cache::without_paths(&each.cuda)])
            .collect();
        let about = format!("{} {:?} {:?}", gpu.name, binding.device.capability()?, &key[1..]);
        let entry = cache::Key::new(&["tuned", &about, &texts.join("\0")]);
        let is_named = |settings: &[u8]| -> Option<usize> {
            self.tuning.candidates.iter().position(|each| each.settings.as_bytes() == settings)
        };
        let mut winner = cache::recall(entry).and_then(|entry| is_named(&entry.code));
        let mut is_capturing = stream.is_capturing()?;
        for other in args.iter().filter_map(Argument::as_stream).filter_map(Device::stream) {
            is_capturing |= other.is_capturing()?;
        }
        if winner.is_none() && !is_capturing {
            let values: Vec<String> = self
                .tuning
                .key
                .iter()
                .map(|&at| format!("{} = {}", binding.plan.values[at].name, binding.values[at]))
                .collect();
            let _span = tracing::info_span!("tuning", function = binding.plan.name, key = values.join(", "))
                .entered();
            winner = self.contest(stream, binding, args)?;
            for each in winner.iter().map(|&winner| &self.tuning.candidates[winner]) {
                tracing::info!("chose {}", each.settings);
                cache::remember(
                    entry,
                    &cache::Compiled { code: each.settings.clone().into_bytes(), log: String::new() },
                )?;
            }
        }
        winners.extend(winner.map(|winner| (key.to_vec(), winner)));
        Ok(winner.map(|winner| &self.candidates[winner]))
    }

    /// The first candidate that suits the device and the arguments, or else why the first of all does not.
    pub fn first_valid(&'static self, args: &[Argument<'_>]) -> Result<&'static Function> {
        let mut first_error = None;
        for candidate in &self.candidates {
            match candidate.rehearse(args, false) {
                Ok(()) => return Ok(candidate),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::argument("it has no candidates")))
    }

    /// What `task` makes of each candidate, on all cores.
    pub fn for_each<T: Send>(&'static self, task: impl Fn(&'static Function) -> T + Sync) -> Vec<T> {
        let (next, outcomes) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
        let work = || {
            for at in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&at| at < self.candidates.len())
            {
                let outcome = task(&self.candidates[at]);
                lock(&outcomes).insert(at, outcome);
            }
        };
        std::thread::scope(|scope| {
            // A helper that cannot be started leaves its share to the others.
            (1..crate::cpu::cores().min(self.candidates.len()))
                .for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        std::mem::take(&mut *lock(&outcomes)).into_values().collect()
    }

    /// Those that suit the device and the arguments, compiled.
    fn entrants(&'static self, args: &[Argument<'_>]) -> Vec<usize> {
        let verdicts = self.for_each(|candidate| candidate.rehearse(args, true)).into_iter().enumerate();
        verdicts.filter_map(|(at, verdict)| self.unless_dropped(at, verdict).map(|()| at)).collect()
    }

    fn unless_dropped<T>(&self, at: usize, outcome: Result<T>) -> Option<T> {
        outcome
            .inspect_err(|error| tracing::info!("dropped {}: {error}", self.tuning.candidates[at].settings))
            .ok()
    }

    /// The fastest. With none, a plain call of the first reports why. The arguments end as they began.
    fn contest(
        &'static self,
        stream: &Stream,
        binding: &Binding<'_>,
        args: &[Argument<'_>],
    ) -> Result<Option<usize>> {
        tracing::info!("compiling {} candidates", self.candidates.len());
        let mut field: Vec<(usize, Vec<f32>)> =
            self.entrants(args).into_iter().map(|at| (at, Vec::new())).collect();
        let outputs: Vec<&Memory> = args.iter().filter_map(Argument::written).collect();
        let saved = match outputs.iter().map(|memory| memory.duplicate()).collect::<Result<Vec<Memory>>>() {
            Ok(saved) => saved,
            Err(error) => {
                tracing::warn!("cannot keep copies of the arguments, so the first candidate runs: {error}");
                return Ok(None);
            }
        };
        let restore_one = |(output, saved): (&&Memory, &Memory)| -> Result<()> {
            // SAFETY: the call borrows this tensor exclusively, and its copy has the same size and device.
            unsafe { output.overwrite(saved) }
        };
        let restore = || -> Result<()> { outputs.iter().zip(&saved).try_for_each(restore_one) };
        stream.sync()?;
        let reads_back = binding.plan.reads_back || !binding.overlaps.is_empty();
        let (mut spent, mut rounds) = (0.0, 0);
        while rounds < ROUNDS[0] || (rounds < ROUNDS[1] && spent < BUDGET_SECONDS && field.len() > 1) {
            field.retain_mut(|(at, times)| {
                let mut call = Call::default();
                let mut run = || -> Result<()> { self.candidates[*at].run_on_trial(args, &mut call) };
                // Speed under load is what counts, so runs go back to back unless each needs its arguments restored.
                let runs = times
                    .last()
                    .filter(|_| !reads_back)
                    .map_or(1.0, |last| (BURST_SECONDS / last).clamp(1.0, 64.0).floor());
                // The first keeps the device busy while the others are queued.
                let warm =
                    restore().and_then(|()| run()).and_then(|()| if reads_back { restore() } else { Ok(()) });
                let timed = warm.and_then(|()| stream.time(|| (0..runs as u32).try_for_each(|_| run())));
                let waited = call.wait().and_then(|faults| faults.peek());
                let seconds = self
                    .unless_dropped(*at, waited.and(timed))
                    .inspect(|total| spent += total)
                    .map(|total| total / runs);
                times.extend(seconds);
                seconds.is_some()
            });
            rounds += 1;
            let best = field.iter().map(|(_, times)| typical(times)).fold(f32::MAX, f32::min);
            field
                .retain(|(_, times)| rounds < ROUNDS[0] || times.iter().any(|&time| time <= best * HOPELESS));
        }
        restore()?;
        field.iter().for_each(|(at, times)| {
            tracing::info!("{:.1} µs with {}", typical(times) * 1e6, self.tuning.candidates[*at].settings)
        });
        let best = field.iter().map(|(_, times)| typical(times)).fold(f32::MAX, f32::min);
        Ok(field.iter().find(|(_, times)| typical(times) <= best * TIE).map(|(at, _)| *at))
    }
}

/// The first quartile. Other work on the stream can only make a run slower.
fn typical(times: &[f32]) -> f32 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f32::total_cmp);
    sorted[sorted.len() / 4]
}
