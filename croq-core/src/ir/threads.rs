//! Sets of the threads of one block.

use std::ops::{BitAnd, BitOr, Range, Sub};

use super::Level;

pub(crate) const MAX_THREADS: u32 = 1024;

/// The warpgroups of the largest block.
const WORDS: usize = MAX_THREADS as usize / 128;

/// A set of threads, as one word of bits for each warpgroup.
///
/// Its operations are plain loops, because macros are built without optimisation and the passes use them for every statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Threads([u128; WORDS]);

impl Threads {
    pub fn range(range: Range<u32>) -> Threads {
        let mut words = [0; WORDS];
        let end = range.end.min(MAX_THREADS);
        let mut start = range.start;
        while start < end {
            let word = start / 128;
            let stop = if end / 128 == word { end } else { 128 * (word + 1) };
            words[word as usize] = u128::MAX >> (128 - (stop - start)) << (start % 128);
            start = stop;
        }
        Threads(words)
    }

    pub fn contains(&self, thread: u32) -> bool {
        self.0[thread as usize / 128] >> (thread % 128) & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (self.first()..self.end()).filter(move |&thread| self.contains(thread))
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|mask| mask.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }

    /// The lowest thread, or 0.
    pub fn first(&self) -> u32 {
        let mut word = 0;
        while word < WORDS {
            if self.0[word] != 0 {
                return 128 * word as u32 + self.0[word].trailing_zeros();
            }
            word += 1;
        }
        0
    }

    /// One past the highest thread, or 0.
    pub fn end(&self) -> u32 {
        let mut words = WORDS;
        while words > 0 {
            if self.0[words - 1] != 0 {
                return 128 * words as u32 - self.0[words - 1].leading_zeros();
            }
            words -= 1;
        }
        0
    }

    pub fn is_contiguous(&self) -> bool {
        self.count() == self.end() - self.first()
    }

    pub fn is_within(self, other: Threads) -> bool {
        (self - other).is_empty()
    }

    pub fn meets(self, other: Threads) -> bool {
        !(self & other).is_empty()
    }

    /// The lanes of each warp that has any.
    pub fn masks(self) -> impl Iterator<Item = u32> {
        let lanes = move |warp: u32| -> u32 { (self.0[warp as usize / 4] >> (warp % 4 * 32)) as u32 };
        (self.first() / 32..self.end().div_ceil(32)).map(lanes).filter(|&mask| mask != 0)
    }

    /// The part of this set in each instance of `level`, leaving out empty parts.
    pub fn groups(self, level: Level) -> impl Iterator<Item = Threads> {
        let size = level.threads();
        let group = move |index: u32| -> Threads { self & Threads::range(index * size..(index + 1) * size) };
        (self.first() / size..self.end().div_ceil(size)).map(group).filter(|group| !group.is_empty())
    }

    /// The first thread of this set in each instance of `level`.
    pub fn leaders(self, level: Level) -> Threads {
        if level == Level::Thread { self } else { self.groups(level).map(|group| group.first()).collect() }
    }

    /// Whether it has all the threads of each instance of `level` that it touches.
    pub fn is_whole(self, level: Level) -> bool {
        self.groups(level).all(|group| group.count() == level.threads())
    }

    /// The maximal runs of consecutive threads.
    pub fn runs(self) -> Vec<Range<u32>> {
        let mut runs: Vec<Range<u32>> = Vec::new();
        for thread in self.iter() {
            match runs.last_mut() {
                Some(run) if run.end == thread => run.end += 1,
                _ => runs.push(thread..thread + 1),
            }
        }
        runs
    }

    fn zip(mut self, other: Threads, op: fn(u128, u128) -> u128) -> Threads {
        let mut word = 0;
        while word < WORDS {
            self.0[word] = op(self.0[word], other.0[word]);
            word += 1;
        }
        self
    }
}

impl FromIterator<u32> for Threads {
    fn from_iter<I: IntoIterator<Item = u32>>(threads: I) -> Threads {
        let mut set = Threads::default();
        for thread in threads.into_iter().filter(|&thread| thread < MAX_THREADS) {
            set.0[thread as usize / 128] |= 1 << (thread % 128);
        }
        set
    }
}

impl BitOr for Threads {
    type Output = Threads;
    fn bitor(self, other: Threads) -> Threads {
        self.zip(other, |a, b| a | b)
    }
}

impl BitAnd for Threads {
    type Output = Threads;
    fn bitand(self, other: Threads) -> Threads {
        self.zip(other, |a, b| a & b)
    }
}

impl Sub for Threads {
    type Output = Threads;
    fn sub(self, other: Threads) -> Threads {
        self.zip(other, |a, b| a & !b)
    }
}
