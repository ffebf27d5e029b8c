//! Chooses among the candidates of a function with `#[tune]`.
//!
//! On a GPU the first call for a key times them all, and the winner is remembered on disk for that model.

use croq_core::plan::{Candidate, Signature, Tuning};

use super::launch_cache::Integers;
use super::variant::Variant;
use crate::backend::cuda::gpu::Gpu;
use crate::base::cache::{self, Compiled};
use crate::base::error::{Error, Result};
use crate::base::once_map::OnceMap;
use crate::device::Device;

/// Candidates take turns in rounds, so that all see the same clocks.
const MIN_ROUNDS: usize = 4;
const MAX_ROUNDS: usize = 41;
/// After the minimum, rounds go on until they have taken this long on the device.
const BUDGET_SECONDS: f32 = 1.0;
/// How long a candidate runs back to back in one round.
const BURST_SECONDS: f32 = 0.008;
/// After the minimum of rounds, a candidate this much slower than the best is dropped.
const HOPELESS: f32 = 1.1;
/// Up to this much slower is within the noise, and the earlier candidate wins.
const TIE: f32 = 1.005;

pub(crate) struct Tuner {
    signature: &'static Signature,
    tuning: &'static Tuning,
    pub candidates: Vec<Variant>,
    /// Keyed by the GPU's ordinal, followed by the values of the tuning key.
    winners: OnceMap<Vec<i64>, usize>,
}

/// Why a key has no winner to remember.
enum NoWinner {
    Undecided,
    Failed(Error),
}

/// A candidate that is being timed, with the seconds that one run has taken in each round.
struct Entrant {
    index: usize,
    times: Vec<f32>,
}

impl Entrant {
    /// The first quartile of its times. Other work on the stream can only make a run slower.
    fn typical(&self) -> f32 {
        let mut sorted = self.times.clone();
        sorted.sort_by(f32::total_cmp);
        sorted[sorted.len() / 4]
    }
}

fn best_time(entrants: &[Entrant]) -> f32 {
    entrants.iter().map(Entrant::typical).fold(f32::MAX, f32::min)
}

impl Tuner {
    /// This is `None` if a candidate has candidates of its own, which the compiler never produces.
    pub fn new(signature: &'static Signature, tuning: &'static Tuning) -> Option<Tuner> {
        let variant =
            |each: &'static Candidate| -> Option<Variant> { Variant::new(&each.cuda, signature, &each.body) };
        let candidates = tuning.candidates.iter().map(variant).collect::<Option<Vec<Variant>>>()?;
        Some(Tuner { signature, tuning, candidates, winners: OnceMap::new() })
    }

    /// The values of a candidate's parameters, as `TILE = 64, STAGES = 3`.
    pub fn settings(&self, candidate: usize) -> &'static str {
        &self.tuning.candidates[candidate].settings
    }

    /// The candidate that has won on `device` for these values of the signature's. If none has, `contest` may name one.
    ///
    /// Threads that meet on a new key hold one contest between them. Calls with any other key go on meanwhile.
    pub fn winner(
        &self,
        device: &Device,
        values: &[i64],
        contest: impl FnOnce() -> Result<Option<usize>>,
    ) -> Result<Option<&Variant>> {
        let Some(gpu) = device.gpu() else { return Ok(None) };
        let key_values = self.tuning.key.iter().map(|part| part.evaluate(values));
        let key: Integers = std::iter::once(gpu.ordinal as i64).chain(key_values).collect();
        let decide = || -> Result<usize, NoWinner> {
            self.decide(device, gpu, &key[1..], contest).map_err(NoWinner::Failed)?.ok_or(NoWinner::Undecided)
        };
        match self.winners.get_or_try_init(&key[..], decide) {
            Ok(winner) => Ok(Some(&self.candidates[winner])),
            Err(NoWinner::Undecided) => Ok(None),
            Err(NoWinner::Failed(error)) => Err(error),
        }
    }

    /// Finds the winner for `key` on disk, or else holds the contest and stores its winner there.
    fn decide(
        &self,
        device: &Device,
        gpu: &Gpu,
        key: &[i64],
        contest: impl FnOnce() -> Result<Option<usize>>,
    ) -> Result<Option<usize>> {
        let candidates = &self.tuning.candidates;
        let texts: Vec<String> = candidates
            .iter()
            .flat_map(|each| [each.settings.clone(), cache::without_paths(&each.cuda)])
            .collect();
        let about = format!("{} {:?} {key:?}", gpu.name, device.capability()?);
        let entry = cache::Key::new(&["tuned", &about, &texts.join("\0")]);
        if let Some(stored) = cache::lookup(entry)
            && let Some(winner) = candidates.iter().position(|each| each.settings.as_bytes() == stored.code)
        {
            return Ok(Some(winner));
        }

        let names = self.tuning.key.iter().map(|part| &self.signature.values[part.value].name);
        let named: Vec<String> = names.zip(key).map(|(name, value)| format!("{name} = {value}")).collect();
        let _span =
            tracing::info_span!("tuning", function = self.signature.name, key = named.join(", ")).entered();
        let Some(winner) = contest()? else { return Ok(None) };
        tracing::info!("chose {}", self.settings(winner));
        cache::store(entry, &Compiled { code: self.settings(winner).into(), log: String::new() })?;
        Ok(Some(winner))
    }

    /// Passes on what a candidate has given, or logs that it is dropped.
    pub fn unless_dropped<T>(&self, candidate: usize, outcome: Result<T>) -> Option<T> {
        outcome.inspect_err(|error| tracing::info!("dropped {}: {error}", self.settings(candidate))).ok()
    }

    /// The fastest of `candidates`. `time` gives the seconds that a candidate takes for a number of runs, which is at
    /// most `max_runs`.
    pub fn fastest(
        &self,
        candidates: impl Iterator<Item = usize>,
        max_runs: u32,
        mut time: impl FnMut(usize, u32) -> Result<f32>,
    ) -> Option<usize> {
        let mut entrants: Vec<Entrant> =
            candidates.map(|index| Entrant { index, times: Vec::new() }).collect();
        let mut spent = 0.0;
        for round in 1..=MAX_ROUNDS {
            if round > MIN_ROUNDS && (spent >= BUDGET_SECONDS || entrants.len() <= 1) {
                break;
            }
            entrants.retain_mut(|Entrant { index, times }| {
                let runs = times.last().map_or(1, |last| ((BURST_SECONDS / last) as u32).clamp(1, max_runs));
                let Some(total) = self.unless_dropped(*index, time(*index, runs)) else { return false };
                spent += total;
                times.push(total / runs as f32);
                true
            });
            if round >= MIN_ROUNDS {
                let limit = best_time(&entrants) * HOPELESS;
                entrants.retain(|entrant| entrant.times.iter().any(|&time| time <= limit));
            }
        }
        for entrant in &entrants {
            tracing::info!("{:.1} µs with {}", entrant.typical() * 1e6, self.settings(entrant.index));
        }
        let limit = best_time(&entrants) * TIE;
        entrants.iter().find(|entrant| entrant.typical() <= limit).map(|entrant| entrant.index)
    }
}
