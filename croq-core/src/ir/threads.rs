//! Sets of the threads of one block.

use std::ops::{BitAnd, BitOr, Range, Sub};

use super::Level;

pub(crate) const MAX_THREADS: u32 = 1024;

/// A set of threads, as one mask of lanes for each warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Threads([u32; 32]);

impl Threads {
    pub fn range(range: Range<u32>) -> Threads {
        let below = |end: u32, warp: usize| -> u32 {
            ((1_u64 << end.saturating_sub(32 * warp as u32).min(32)) - 1) as u32
        };
        Threads(std::array::from_fn(|warp| below(range.end, warp) & !below(range.start, warp)))
    }

    pub fn contains(&self, thread: u32) -> bool {
        self.0[thread as usize / 32] >> (thread % 32) & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (self.first()..self.end()).filter(move |&thread| self.contains(thread))
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|mask| mask.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; 32]
    }

    /// The lowest thread, or 0.
    pub fn first(&self) -> u32 {
        self.0
            .iter()
            .position(|&mask| mask != 0)
            .map_or(0, |warp| 32 * warp as u32 + self.0[warp].trailing_zeros())
    }

    /// One past the highest thread, or 0.
    pub fn end(&self) -> u32 {
        self.0
            .iter()
            .rposition(|&mask| mask != 0)
            .map_or(0, |warp| 32 * warp as u32 + 32 - self.0[warp].leading_zeros())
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
        self.0.into_iter().filter(|&mask| mask != 0)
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

    fn zip(self, other: Threads, op: fn(u32, u32) -> u32) -> Threads {
        Threads(std::array::from_fn(|warp| op(self.0[warp], other.0[warp])))
    }
}

impl FromIterator<u32> for Threads {
    fn from_iter<I: IntoIterator<Item = u32>>(threads: I) -> Threads {
        let mut set = Threads::default();
        for thread in threads.into_iter().filter(|&thread| thread < MAX_THREADS) {
            set.0[thread as usize / 32] |= 1 << (thread % 32);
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
