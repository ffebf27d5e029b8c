//! Layouts: which thread holds each element of a tile, and in which register.
//!
//! A coordinate is written in mixed radix, and each of its digits is read from the thread's index or from the register's.
//! This is a `[4, 1000]` tile over 128 threads, with one row for each warp:
//!
//! ```text
//! row    = thread / 32 % 4
//! column = (register / 8 % 4) * 256 + (thread % 32) * 8 + register % 8
//! ```
//!
//! The digits of an axis may reach past its extent, as they reach 1024 here. The registers there are *padding*, and may
//! hold anything. Threads that no digit tells apart hold *replicas* of the same elements.

use crate::base::sym::{Ranges, Sym};

pub(crate) const WARP: u32 = 32;

/// Where the value of a digit is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Register,
    Thread,
}

/// One digit of a coordinate. Its value is `index / stride % size`, for the index of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub axis: usize,
    pub source: Source,
    pub stride: u32,
    pub size: u32,
}

impl Digit {
    pub fn register(axis: usize, stride: u32, size: u32) -> Digit {
        Digit { axis, source: Source::Register, stride, size }
    }

    pub fn thread(axis: usize, stride: u32, size: u32) -> Digit {
        Digit { axis, source: Source::Thread, stride, size }
    }

    pub fn is_register(&self) -> bool {
        self.source == Source::Register
    }

    /// Whether it tells the lanes of a warp apart.
    pub fn is_lane(&self) -> bool {
        self.source == Source::Thread && self.stride < WARP
    }

    /// Whether it tells warps apart.
    pub fn is_warp(&self) -> bool {
        self.source == Source::Thread && self.stride >= WARP
    }

    /// The two digits that it consists of, of which the second has `low` values.
    fn split(self, low: u32) -> [Digit; 2] {
        [Digit { stride: self.stride * low, size: self.size / low, ..self }, Digit { size: low, ..self }]
    }
}

/// The indices of a thread within its block.
#[derive(Clone)]
pub(crate) struct ThreadIndices {
    pub lane: Sym,
    pub warp: Sym,
    pub warpgroup: Sym,
}

impl ThreadIndices {
    /// The value of a digit for this thread and its `register`. It is read from the widest index that decides it, so
    /// that the analysis of uniformity knows which threads agree on it.
    pub fn value(&self, digit: &Digit, register: &Sym, ranges: &Ranges) -> Sym {
        let (index, stride) = match digit.source {
            Source::Register => (register, digit.stride),
            Source::Thread if digit.stride.is_multiple_of(4 * WARP) => {
                (&self.warpgroup, digit.stride / (4 * WARP))
            }
            Source::Thread if digit.stride >= WARP => (&self.warp, digit.stride / WARP),
            Source::Thread => (&self.lane, digit.stride),
        };
        ranges.rem(&ranges.div(index, &stride.into()), &digit.size.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub rank: usize,
    /// By axis, and within an axis from the most significant. None has one value, or spans both lanes and warps.
    pub digits: Vec<Digit>,
}

impl Layout {
    pub fn new(rank: usize, digits: impl IntoIterator<Item = Digit>) -> Layout {
        let mut all = Vec::new();
        for digit in digits {
            if digit.is_lane() && digit.stride * digit.size > WARP {
                all.extend(digit.split(WARP / digit.stride));
            } else {
                all.push(digit);
            }
        }
        all.retain(|digit| digit.size > 1);
        all.sort_by_key(|digit| digit.axis);
        Layout { rank, digits: all }
    }

    /// The layout of the accumulators of `mma.sync` and WGMMA, for `warps` warps that lie above each other. A tile with
    /// no columns is a vector, with one value for each row.
    pub fn of_accumulator(bands: u32, warps: u32, columns: u32) -> Layout {
        let row = if columns == 0 { 1 } else { 2 };
        let mut digits = vec![
            Digit::register(0, (columns / 2).max(2), bands),
            Digit::thread(0, WARP, warps),
            Digit::register(0, row, 2),
            Digit::thread(0, 4, 8),
        ];
        if columns == 0 {
            return Layout::new(1, digits);
        }
        digits.extend([Digit::register(1, 4, columns / 8), Digit::thread(1, 1, 4), Digit::register(1, 1, 2)]);
        Layout::new(2, digits)
    }

    pub fn along(&self, axis: usize) -> impl DoubleEndedIterator<Item = &Digit> {
        self.digits.iter().filter(move |digit| digit.axis == axis)
    }

    /// The extent of an axis with its padding.
    pub fn extent(&self, axis: usize) -> u32 {
        self.along(axis).map(|digit| digit.size).product()
    }

    /// The elements that each thread holds.
    pub fn registers(&self) -> u32 {
        self.digits.iter().filter(|digit| digit.is_register()).map(|digit| digit.size).product()
    }

    /// How many neighbours along the last axis lie in neighbouring registers.
    pub fn run(&self) -> u32 {
        let mut length = 1;
        for digit in self.along(self.rank - 1).rev() {
            if !digit.is_register() || digit.stride != length {
                break;
            }
            length *= digit.size;
        }
        length
    }

    /// Whether each thread holds the same elements in both, in whatever order.
    pub fn is_like(&self, other: &Layout) -> bool {
        let agree = |(a, b): (&Digit, &Digit)| -> bool {
            (a.axis, a.source, a.size) == (b.axis, b.source, b.size)
                && (a.is_register() || a.stride == b.stride)
        };
        self.digits.len() == other.digits.len() && self.digits.iter().zip(&other.digits).all(agree)
    }

    /// The layout with only the digits that `keeps` accepts by their positions, and no gaps between its registers.
    pub fn keeping(&self, keeps: impl Fn(usize) -> bool) -> Layout {
        let kept = self.digits.iter().enumerate().filter(|(position, _)| keeps(*position));
        Layout::packed(self.rank, kept.map(|(_, digit)| *digit).collect())
    }

    /// Numbers the registers of `digits` anew, in the same order and with no gaps.
    pub fn packed(rank: usize, mut digits: Vec<Digit>) -> Layout {
        let mut registers: Vec<&mut Digit> = digits.iter_mut().filter(|digit| digit.is_register()).collect();
        registers.sort_by_key(|digit| digit.stride);
        let mut stride = 1;
        for digit in registers {
            digit.stride = stride;
            stride *= digit.size;
        }
        Layout::new(rank, digits)
    }

    /// The layout of a reduction along `axes`, which is also that of an operand that stretches along them.
    pub fn without(&self, axes: &[usize]) -> Layout {
        self.keeping(|position| !axes.contains(&self.digits[position].axis))
    }

    /// The coordinates of the element in a thread's `register`.
    pub fn coordinates(&self, register: &Sym, thread: &ThreadIndices, ranges: &Ranges) -> Vec<Sym> {
        let mut coordinates = vec![Sym::default(); self.rank];
        for digit in &self.digits {
            let coordinate = &mut coordinates[digit.axis];
            *coordinate = &*coordinate * digit.size + thread.value(digit, register, ranges);
        }
        coordinates
    }

    /// The register in `other` that goes with `register` here. The digits of `other` are like those here that `keeps`
    /// accepts.
    pub fn register_in(
        &self,
        other: &Layout,
        keeps: impl Fn(usize) -> bool,
        register: &Sym,
        ranges: &Ranges,
    ) -> Sym {
        if self == other {
            return register.clone();
        }
        let kept = self.digits.iter().enumerate().filter(|(position, _)| keeps(*position));
        let mut index = Sym::default();
        for ((_, here), there) in kept.zip(&other.digits).filter(|(_, there)| there.is_register()) {
            let value = ranges.rem(&ranges.div(register, &here.stride.into()), &here.size.into());
            index = index + value * there.stride;
        }
        index
    }

    /// The pairs of values that are equal only in the first of each set of replicas. `threads` hold the tile, which are
    /// a whole number of warps.
    pub fn first_replica(&self, threads: u32, thread: &ThreadIndices, ranges: &Ranges) -> Vec<[Sym; 2]> {
        let warps = threads / WARP;
        let warp = ranges.rem(&thread.warp, &warps.into());
        let lanes: Vec<&Digit> = self.digits.iter().filter(|digit| digit.is_lane()).collect();
        let others: Vec<&Digit> = self.digits.iter().filter(|digit| digit.is_warp()).collect();
        let mut pairs = Vec::new();
        for (digits, index, unit, count) in [(lanes, &thread.lane, 1, WARP), (others, &warp, WARP, warps)] {
            if digits.iter().map(|digit| digit.size).product::<u32>() < count {
                let part =
                    |digit: &&Digit| -> Sym { thread.value(digit, index, ranges) * (digit.stride / unit) };
                pairs.push([
                    index.clone(),
                    digits.iter().map(part).fold(Sym::default(), |sum, next| sum + next),
                ]);
            }
        }
        pairs
    }

    /// The layout in which the same registers hold the tile with its last two axes swapped.
    pub fn transposed(&self) -> Layout {
        let [rows, columns] = [self.rank - 2, self.rank - 1];
        let swap = |digit: &Digit| -> Digit {
            let axis = if digit.axis < rows { digit.axis } else { rows + columns - digit.axis };
            Digit { axis, ..*digit }
        };
        Layout::new(self.rank, self.digits.iter().map(swap))
    }

    /// The layout in which the same registers hold a tile of shape `from` as one of shape `to`, if there is one.
    pub fn reshaped(&self, from: &[u32], to: &[u32]) -> Option<Layout> {
        if (0..self.rank).any(|axis| from[axis] == 1 && self.extent(axis) > 1) {
            return None;
        }
        let mut old_axes = (0..from.len()).filter(|&axis| from[axis] > 1);
        let mut new_axes = (0..to.len()).filter(|&axis| to[axis] > 1);
        let mut digits = Vec::new();
        // Each turn takes the fewest axes of each shape that have as many elements.
        while let Some(first) = old_axes.next() {
            let mut old = vec![first];
            let mut new = vec![new_axes.next()?];
            let count = |axes: &[usize], shape: &[u32]| -> u64 {
                axes.iter().map(|&axis| u64::from(shape[axis])).product()
            };
            while count(&old, from) != count(&new, to) {
                if count(&old, from) < count(&new, to) {
                    old.push(old_axes.next()?);
                } else {
                    new.push(new_axes.next()?);
                }
            }
            // Padding can only stay where it is at the end of the group.
            if old[1..].iter().any(|&axis| self.extent(axis) != from[axis]) {
                return None;
            }
            let mut rest: Vec<Digit> = old.iter().flat_map(|&axis| self.along(axis)).copied().collect();
            let mut inner = Vec::new();
            for &axis in new[1..].iter().rev() {
                let taken = take_low_digits(&mut rest, to[axis])?;
                inner.splice(..0, taken.into_iter().map(|digit| Digit { axis, ..digit }));
            }
            digits.extend(rest.into_iter().map(|digit| Digit { axis: new[0], ..digit }).chain(inner));
        }
        Some(Layout::new(to.len(), digits))
    }

    /// The layout of a slice of a tile of shape `whole`, if each thread has its part of that already.
    pub fn sliced(&self, whole: &[u32], offsets: &[u32], extents: &[u32]) -> Option<Slice> {
        let mut window = self.clone();
        let mut first_register = 0;
        for axis in (0..self.rank).filter(|&axis| extents[axis] != whole[axis]) {
            let top =
                window.digits.iter_mut().find(|digit| digit.axis == axis).filter(|top| top.is_register())?;
            let step = self.extent(axis) / top.size;
            if !offsets[axis].is_multiple_of(step) {
                return None;
            }
            top.size = extents[axis].div_ceil(step);
            first_register += offsets[axis] / step * top.stride;
        }
        let window = Layout::new(self.rank, window.digits);
        Some(Slice { layout: window.keeping(|_| true), window, first_register })
    }

    /// The layout once each element has become `ratio` neighbours along the last axis, in neighbouring registers.
    pub fn widened(&self, ratio: u32) -> Layout {
        let spread = |digit: &Digit| -> Digit {
            Digit { stride: if digit.is_register() { digit.stride * ratio } else { digit.stride }, ..*digit }
        };
        Layout::new(
            self.rank,
            self.digits.iter().map(spread).chain([Digit::register(self.rank - 1, 1, ratio)]),
        )
    }

    /// The reverse of [`Layout::widened`], if each `ratio` neighbours lie in neighbouring registers.
    pub fn narrowed(&self, ratio: u32) -> Option<Layout> {
        if !self.run().is_multiple_of(ratio) {
            return None;
        }
        let mut digits = self.digits.clone();
        take_low_digits(&mut digits, ratio)?;
        Some(Layout::packed(self.rank, digits))
    }
}

/// A part of a tile that needs no exchange between threads.
pub(crate) struct Slice {
    pub layout: Layout,
    /// A layout like it, with the strides that its registers have in the whole tile, from `first_register` on.
    pub window: Layout,
    pub first_register: u32,
}

/// Removes the least significant digits, which count to `extent`, and returns them.
fn take_low_digits(digits: &mut Vec<Digit>, mut extent: u32) -> Option<Vec<Digit>> {
    let mut taken = Vec::new();
    while extent > 1 {
        let mut digit = digits.pop()?;
        if !extent.is_multiple_of(digit.size) {
            if !digit.size.is_multiple_of(extent) {
                return None;
            }
            let [high, low] = digit.split(extent);
            digits.push(high);
            digit = low;
        }
        extent /= digit.size;
        taken.insert(0, digit);
    }
    Some(taken)
}

/// The coordinates of point number `flat` of a row-major grid.
pub(crate) fn unravel(mut flat: Sym, grid: &[u32], ranges: &Ranges) -> Vec<Sym> {
    let mut point = vec![Sym::default(); grid.len()];
    for axis in (0..grid.len()).rev() {
        (flat, point[axis]) = ranges.divide(&flat, &grid[axis].into());
    }
    point
}
