//! The one representation of every tile, chunk, window and element.

use super::{Buffer, Expr, Id};
use crate::base::source::Span;
use crate::base::sym::{Ranges, Sym};

/// A box inside a buffer. Its element `i` lies at `base + Σ (start + i) * stride`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub buffer: Id<Buffer>,
    /// Which buffer of an array such as `tiles[4]`; always in range.
    pub slot: Sym,
    /// Where coordinates count from. It is 0 unless the view has been reshaped.
    pub base: Sym,
    pub axes: Vec<Axis>,
    /// Axes of extent 1 that have been squeezed out. They still have a start and bounds.
    pub squeezed: Vec<Axis>,
    /// Where the statement in hand names it.
    pub span: Span,
    /// The program has given its strides, so two of its coordinates may name one element.
    pub has_own_strides: bool,
    /// The rows that it, or a view that it is part of, may have picked by data, and that no guard has seen yet.
    pub picks: Vec<Pick>,
}

/// An axis of extent 1, whose one coordinate must exist if it comes from data.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub axis: Axis,
    /// Which axis that is of the view at `span`.
    pub position: usize,
    /// Where one of these holds, a `select` has chosen another view.
    pub unless: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Axis {
    /// Which axis of the buffer or the reshape it is, wherever a transpose or a squeeze has moved it.
    pub number: usize,
    /// The coordinate in the buffer of the view's index 0.
    pub start: Sym,
    pub extent: Sym,
    pub stride: Sym,
    /// A coordinate exists only if it is inside all of these half-open ranges. The first is that
    /// of the buffer or the reshape; the others are those of enclosing views that this one may stick out of.
    pub bounds: Vec<[Sym; 2]>,
}

impl View {
    /// A view of all of a row-major buffer.
    pub fn whole(buffer: Id<Buffer>, slot: Sym, shape: &[Sym], span: Span) -> View {
        let axis = |(index, extent): (usize, &Sym)| -> Axis {
            let stride = Sym::product(&shape[index + 1..]);
            let bounds = vec![[0.into(), extent.clone()]];
            Axis { number: index, start: 0.into(), extent: extent.clone(), stride, bounds }
        };
        View {
            buffer,
            slot,
            base: 0.into(),
            axes: shape.iter().enumerate().map(axis).collect(),
            squeezed: Vec::new(),
            span,
            has_own_strides: false,
            picks: Vec::new(),
        }
    }

    /// A view of all of the first slot of `buffer`, whose handle is `id`, with the strides that it has.
    pub fn of_buffer(id: Id<Buffer>, buffer: &Buffer, span: Span) -> View {
        let mut view = View::whole(id, 0.into(), &buffer.shape, span);
        for (axis, &stride) in view.axes.iter_mut().zip(&buffer.outer_strides) {
            axis.stride = stride.into();
        }
        view
    }

    pub fn all_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().chain(&self.squeezed)
    }

    /// The same view without its axes of extent 1, though one axis always stays.
    pub fn squeeze(mut self) -> View {
        let (mut units, mut kept): (Vec<Axis>, Vec<Axis>) =
            self.axes.into_iter().partition(|axis| axis.extent.is(1));
        if kept.is_empty() {
            kept.extend(units.pop());
        }
        self.squeezed.extend(units.into_iter().rev());
        View { axes: kept, ..self }
    }

    /// The number of elements of the buffer from the view's first element through its last.
    pub fn reach(&self) -> Sym {
        self.axes.iter().fold(1.into(), |reach: Sym, axis| reach + (&axis.extent - 1) * &axis.stride)
    }

    /// Whether each row has its elements side by side, from a multiple of `alignment`.
    pub fn has_aligned_rows(&self, alignment: u32, ranges: &Ranges) -> bool {
        let Some((last, rows)) = self.axes.split_last() else { return false };
        last.stride.is(1)
            && ranges.proves_multiple(&self.offset(), alignment)
            && rows.iter().all(|axis| ranges.proves_multiple(&axis.stride, alignment))
    }

    pub fn shape(&self) -> Vec<Sym> {
        self.axes.iter().map(|axis| axis.extent.clone()).collect()
    }

    /// The box of `extents` at `offsets`. What sticks out of `self` does not exist in it.
    pub fn window(&self, offsets: &[Sym], extents: &[Sym], ranges: &Ranges) -> View {
        let mut view = self.clone();
        for ((axis, offset), extent) in view.axes.iter_mut().zip(offsets).zip(extents) {
            let own = [axis.start.clone(), &axis.start + &axis.extent];
            let is_inside = || -> bool {
                ranges.proves_nonnegative(offset) && ranges.proves_at_most(&(offset + extent), &axis.extent)
            };
            if !axis.bounds.contains(&own) && !is_inside() {
                axis.bounds.push(own);
            }
            axis.start = &axis.start + offset;
            axis.extent = extent.clone();
        }
        view
    }

    /// The element at `indices`, as a view with every extent 1.
    pub fn element(&self, indices: &[Sym], ranges: &Ranges) -> View {
        self.window(indices, &vec![1.into(); indices.len()], ranges)
    }

    /// Where its first element lies in its slot, counted in elements.
    pub fn offset(&self) -> Sym {
        self.all_axes().fold(self.base.clone(), |sum, axis| sum + &axis.start * &axis.stride).rejoined()
    }

    /// Whether the two are proved to share some elements, though not each with itself.
    pub fn overlaps(&self, other: &View, ranges: &Ranges) -> bool {
        self.meets(other, ranges)
            && !(self.offset() == other.offset()
                && self.axes.iter().zip(&other.axes).all(|(a, b)| a.stride == b.stride))
    }

    /// Whether the two are proved to share some elements.
    pub fn meets(&self, other: &View, ranges: &Ranges) -> bool {
        let meets = |own: &Axis| -> bool {
            let starts_within =
                |a: &Axis, b: &Axis| -> bool { ranges.proves_less(&a.start, &(&b.start + &b.extent)) };
            other
                .all_axes()
                .any(|axis| axis.stride == own.stride && starts_within(own, axis) && starts_within(axis, own))
        };
        let is_dense = |view: &View| -> bool { view.reach() == Sym::product(&view.shape()) };
        let starts_within =
            |a: &View, b: &View| -> bool { ranges.proves_less(&a.offset(), &(b.offset() + b.reach())) };
        let runs_meet = || -> bool {
            is_dense(self) && is_dense(other) && starts_within(self, other) && starts_within(other, self)
        };
        (self.buffer, &self.slot) == (other.buffer, &other.slot)
            && ((self.base == other.base && self.all_axes().all(meets)) || runs_meet())
    }

    /// Whether all of it is proved to exist.
    pub fn is_inside(&self, ranges: &Ranges) -> bool {
        self.all_axes().all(|axis| axis.may_exceed(ranges).is_empty())
    }

    /// What places it in its buffer: its slot, and the start of each axis.
    pub fn coordinates(&self) -> impl Iterator<Item = &Sym> {
        [&self.slot].into_iter().chain(self.all_axes().map(|axis| &axis.start))
    }

    pub fn coordinates_mut(&mut self) -> impl Iterator<Item = &mut Sym> {
        let axes = self.axes.iter_mut().chain(&mut self.squeezed);
        [&mut self.slot].into_iter().chain(axes.map(|axis| &mut axis.start))
    }

    /// The values that describe the view apart from its coordinates: its extents, strides, bounds and base.
    pub fn frame(&self) -> impl Iterator<Item = &Sym> {
        let axes = self.all_axes();
        axes.flat_map(|axis| [&axis.extent, &axis.stride].into_iter().chain(axis.bounds.iter().flatten()))
            .chain([&self.base])
    }

    /// Whether all that its outermost bounds let exist is proved to lie in `buffer`.
    pub fn has_frame_within(&self, buffer: &Buffer, ranges: &Ranges) -> bool {
        let last = self
            .all_axes()
            .fold(self.base.clone(), |last, axis| last + (&axis.bounds[0][1] - 1) * &axis.stride);
        !self.frame().any(Sym::may_divide_by_zero)
            && ranges.proves_nonnegative(&self.base)
            && self.all_axes().all(|axis| ranges.proves_nonnegative(&axis.stride))
            && ranges.proves_less(&last, &View::of_buffer(self.buffer, buffer, self.span).reach())
    }

    /// Whether only their buffers and their coordinates may differ.
    pub fn has_frame_of(&self, other: &View) -> bool {
        let bounds = |view: &View| -> Vec<usize> { view.all_axes().map(|axis| axis.bounds.len()).collect() };
        self.axes.len() == other.axes.len() && bounds(self) == bounds(other) && self.frame().eq(other.frame())
    }

    /// With each of [`View::syms`] replaced.
    pub fn with_syms(&self, replace: &dyn Fn(&Sym) -> Sym) -> View {
        let mut view = View { slot: replace(&self.slot), base: replace(&self.base), ..self.clone() };
        for axis in view.axes.iter_mut().chain(&mut view.squeezed) {
            let own = [&mut axis.start, &mut axis.extent, &mut axis.stride];
            for sym in own.into_iter().chain(axis.bounds.iter_mut().flatten()) {
                *sym = replace(sym);
            }
        }
        view
    }

    /// Every value that decides which elements it covers.
    pub fn syms(&self) -> impl Iterator<Item = &Sym> {
        self.coordinates().chain(self.frame())
    }
}

/// A range of coordinates that a view is not proved to stay within.
pub(crate) struct MayExceed<'a> {
    pub bound: &'a [Sym; 2],
    pub may_start_before: bool,
    pub may_end_after: bool,
}

impl Axis {
    pub fn may_exceed(&self, ranges: &Ranges) -> Vec<MayExceed<'_>> {
        let end = &self.start + &self.extent;
        let may_exceed = self.bounds.iter().map(|bound| MayExceed {
            bound,
            may_start_before: !ranges.proves_at_most(&bound[0], &self.start),
            may_end_after: !ranges.proves_at_most(&end, &bound[1]),
        });
        may_exceed.filter(|risk| risk.may_start_before || risk.may_end_after).collect()
    }
}
