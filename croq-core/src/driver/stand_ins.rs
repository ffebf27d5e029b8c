//! Stand-in values for a function that is compiled for each value of some extents or arguments.
//!
//! Its signature and its errors are needed before any call, so it is compiled once for values that suit
//! it. Round numbers suit most functions. For the rest, the numbers in the function's own text say what
//! else to try: a multiply whose K is `C / 3` fails for every power of two, and compiles with `C = 3 * 64`.

use std::collections::HashSet;

use crate::driver::tuning::Settings;

/// Tried first, in turn: the value of the first name, and the step from each name to the next.
const USUAL: [(i64, i64); 11] = [
    (64, 0),
    (256, 0),
    (16, 0),
    (4, 0),
    (1, 0),
    (32, 0),
    (128, 0),
    (512, 0),
    (16, 16),
    (128, -16),
    (1024, 0),
];

/// The sizes that instructions and levels take, which derived values aim at.
const ROUND_SIZES: [i64; 3] = [64, 16, 128];

/// How many of a function's numbers are used alone, and how many of those in pairs.
const MAX_NUMBERS: usize = 48;
const MAX_PAIRED_NUMBERS: usize = 6;

/// How far a failed attempt got. A later stage, and then a later statement, is further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Progress {
    pub is_checked: bool,
    pub first_error: usize,
}

/// Proposes values one after another. After the usual ones, it varies those that have got furthest.
pub(crate) struct Search {
    names: Vec<String>,
    /// The numbers in the function's text.
    numbers: Vec<i64>,
    /// How many of [`USUAL`] have failed.
    usual_failures: usize,
    best: Option<(Progress, Vec<i64>)>,
    /// The variations of the best that are still to be tried, last first.
    variations: Vec<Vec<i64>>,
    failed: HashSet<Vec<i64>>,
}

impl Search {
    pub fn new(names: Vec<String>, numbers: impl IntoIterator<Item = i64>) -> Search {
        let mut numbers = distinct(numbers.into_iter().filter(|&number| number > 1 && is_possible(number)));
        // The usual values already cover the small powers of two.
        numbers.sort_by_key(|number| number.count_ones() == 1);
        numbers.truncate(MAX_NUMBERS);
        Search {
            names,
            numbers,
            usual_failures: 0,
            best: None,
            variations: Vec::new(),
            failed: HashSet::new(),
        }
    }

    /// Whether every usual value has failed.
    pub fn is_past_the_usual(&self) -> bool {
        self.usual_failures == USUAL.len()
    }

    /// The values to try now, unless all have failed.
    pub fn proposal(&mut self) -> Option<Settings> {
        let values = self.values()?;
        Some(self.names.iter().cloned().zip(values).collect())
    }

    /// The last proposal has shown that these are needed as constants too.
    pub fn add_names(&mut self, names: Vec<String>) {
        self.names.extend(names);
    }

    /// The last proposal has failed. Returns whether it got further than all before it.
    pub fn reject(&mut self, progress: Progress) -> bool {
        let Some(values) = self.values() else { return false };
        self.failed.insert(values.clone());
        let is_further = self.best.as_ref().is_none_or(|(best, _)| progress > *best);
        if is_further {
            self.best = Some((progress, values));
        }
        let was_usual = !self.is_past_the_usual();
        self.usual_failures += usize::from(was_usual);
        if self.is_past_the_usual() && (was_usual || is_further) {
            self.variations = self.variations_of_best();
            self.variations.reverse();
        }
        is_further
    }

    fn values(&mut self) -> Option<Vec<i64>> {
        if let Some((first, step)) = USUAL.get(self.usual_failures) {
            return Some((0..).take(self.names.len()).map(|index: i64| first + step * index).collect());
        }
        loop {
            let values = self.variations.last_mut()?;
            values.resize(self.names.len(), ROUND_SIZES[0]);
            if !self.failed.contains(values) {
                return Some(values.clone());
            }
            self.variations.pop();
        }
    }

    /// The likeliest come first.
    fn variations_of_best(&self) -> Vec<Vec<i64>> {
        let Some((_, best)) = &self.best else { return Vec::new() };
        let mut best = best.clone();
        best.resize(self.names.len(), ROUND_SIZES[0]);
        let with = |values: &[i64], at: usize, value: i64| -> Vec<i64> {
            let mut values = values.to_vec();
            values[at] = value;
            values
        };
        // A name that divides another does least harm as 1, and most names suit a round size.
        let starts = [best.clone(), vec![1; best.len()], vec![ROUND_SIZES[0]; best.len()]];
        let one_changed = |values: &[i64]| -> Vec<Vec<i64>> {
            let mut all = Vec::new();
            for &value in values {
                all.push(vec![value; best.len()]);
                for start in &starts {
                    all.extend((0..best.len()).map(|at| with(start, at, value)));
                }
            }
            all
        };
        let simple = self.values_of_one_step();
        let mut variations = one_changed(&simple);
        // Two extents of one statement can each need a value of their own.
        let likeliest = &simple[..simple.len().min(MAX_PAIRED_NUMBERS)];
        for at in 0..best.len().min(MAX_PAIRED_NUMBERS) {
            for &own in likeliest {
                variations.extend(likeliest.iter().map(|&other| with(&vec![other; best.len()], at, own)));
            }
        }
        variations.extend(one_changed(&self.values_of_two_steps()));
        variations.extend(one_changed(&(1..=256).collect::<Vec<i64>>()));
        variations
    }

    /// Values that one operation with a number of the function makes round, and those numbers themselves.
    fn values_of_one_step(&self) -> Vec<i64> {
        let mut values = Vec::new();
        for size in ROUND_SIZES {
            values.extend(self.numbers.iter().map(|number| size * number));
            values.extend([size, 1]);
            values.extend(self.numbers.iter().flat_map(|&number| [number, size + number, size - number]));
        }
        values.extend((1..=16).map(|power| 1 << power));
        values.extend(ROUND_SIZES.into_iter().flat_map(|size| [size + 1, size - 1]));
        distinct(values.into_iter().filter(|&value| is_possible(value)))
    }

    /// Values that two such operations make round.
    fn values_of_two_steps(&self) -> Vec<i64> {
        let numbers: Vec<i64> = self.numbers.iter().copied().take(MAX_PAIRED_NUMBERS).chain([1]).collect();
        let mut values = Vec::new();
        for size in ROUND_SIZES {
            for &a in &numbers {
                for &b in &numbers {
                    let scaled = size * a;
                    values.extend([scaled.saturating_mul(b), scaled + b, scaled - b, scaled / b]);
                    values.extend([(size + b) * a, (size - b) * a]);
                }
            }
        }
        distinct(values.into_iter().filter(|&value| is_possible(value)))
    }
}

/// Whether both an extent and an `int` argument can have this value.
fn is_possible(value: i64) -> bool {
    (1..=i32::MAX.into()).contains(&value)
}

fn distinct(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut seen = HashSet::new();
    values.filter(|&value| seen.insert(value)).collect()
}
