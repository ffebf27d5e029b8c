//! Which elements of a tensor's memory a view covers, and the arithmetic of taking one view from another.
//!
//! ```text
//! a tensor                offset 0     extents [4, 6]       strides [6, 1]
//! .narrow(1, 2, 4)        offset 2     extents [4, 4]       strides [6, 1]
//! .reshape([4, 2, 2])     offset 2     extents [4, 2, 2]    strides [6, 2, 1]
//! .index(3)               offset 20    extents [2, 2]       strides [2, 1]
//! ```
//!
//! Invariant: the last stride is 1, and a window covers no element that the one it was taken from does not.

use crate::base::error::{Error, Result};

/// The most axes that a [`Shape`](crate::Shape) has.
const MAX_RANK: usize = 8;

/// An offset, extents and strides, all in elements. It needs no destructor, so that a view's borrow ends with its last use.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub offset: usize,
    rank: usize,
    dims: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
    /// Its elements follow each other in row-major order.
    pub is_dense: bool,
    /// It comes from `split_at_mut`, so another thread may be writing other elements of the same tensor.
    pub is_split: bool,
}

/// The strides of a dense row-major tensor.
pub(crate) fn dense_strides(dims: &[usize]) -> Vec<usize> {
    (0..dims.len()).map(|axis| dims[axis + 1..].iter().product()).collect()
}

impl Window {
    /// All of a dense tensor.
    pub fn dense(dims: &[usize]) -> Window {
        let mut window = Window {
            offset: 0,
            rank: dims.len(),
            dims: [0; MAX_RANK],
            strides: [0; MAX_RANK],
            is_dense: true,
            is_split: false,
        };
        let mut stride = 1;
        for (axis, &extent) in dims.iter().enumerate().rev() {
            window.dims[axis] = extent;
            window.strides[axis] = stride;
            stride *= extent;
        }
        window
    }

    /// A stride that is never stepped along, as that of an axis of extent 1, becomes what it would be with no gap.
    pub fn new(offset: usize, dims: &[usize], strides: &[usize]) -> Window {
        let mut window = Window::dense(dims);
        if dims.contains(&0) {
            return window;
        }
        window.offset = offset;
        let mut gapless = 1;
        for (axis, &extent) in dims.iter().enumerate().rev() {
            let stride = if extent == 1 { gapless } else { strides[axis] };
            window.is_dense &= stride == gapless;
            window.strides[axis] = stride;
            gapless = stride.saturating_mul(extent);
        }
        window
    }

    fn derived(&self, offset: usize, dims: &[usize], strides: &[usize]) -> Window {
        Window { is_split: self.is_split, ..Window::new(self.offset + offset, dims, strides) }
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank]
    }

    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    /// The number of elements from its first through its last, with the gaps.
    pub fn reach(&self) -> usize {
        if self.dims().contains(&0) {
            return 0;
        }
        let steps = self.dims().iter().zip(self.strides());
        steps.fold(1, |reach, (extent, stride)| reach.saturating_add(stride.saturating_mul(extent - 1)))
    }

    fn extent(&self, axis: usize) -> Result<usize> {
        let dims = self.dims();
        let missing =
            || -> Error { Error::argument(format!("a tensor of shape {dims:?} has no axis {axis}")) };
        dims.get(axis).copied().ok_or_else(missing)
    }

    fn out_of_range(&self, wanted: &str, axis: usize) -> Error {
        Error::argument(format!(
            "{wanted} is out of range for axis {axis} of a tensor of shape {:?}",
            self.dims()
        ))
    }

    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<Window> {
        let extent = self.extent(axis)?;
        if start > extent || length > extent - start {
            return Err(self.out_of_range(&format!("a length of {length} from {start}"), axis));
        }
        let mut dims = self.dims;
        dims[axis] = length;
        Ok(self.derived(start * self.strides[axis], &dims[..self.rank], self.strides()))
    }

    /// It must have two axes or more.
    pub fn index(&self, index: usize) -> Result<Window> {
        if index >= self.dims[0] {
            return Err(self.out_of_range(&format!("index {index}"), 0));
        }
        Ok(self.derived(index * self.strides[0], &self.dims()[1..], &self.strides()[1..]))
    }

    pub fn split_at(&self, axis: usize, middle: usize) -> Result<[Window; 2]> {
        let rest = self.extent(axis)?.checked_sub(middle);
        let rest = rest.ok_or_else(|| self.out_of_range(&format!("a split at {middle}"), axis))?;
        let split = Window { is_split: true, ..*self };
        Ok([split.narrow(axis, 0, middle)?, split.narrow(axis, middle, rest)?])
    }

    /// The same elements in the same row-major order. The new extents must multiply without overflow.
    pub fn reshape(&self, dims: &[usize]) -> Result<Window> {
        let own = self.dims();
        let count: usize = own.iter().product();
        let wanted: usize = dims.iter().product();
        if count != wanted {
            return Err(Error::argument(format!(
                "a tensor of shape {own:?} has {count} elements, so it cannot become {dims:?}, with {wanted}"
            )));
        }
        if self.is_dense {
            return Ok(Window { offset: self.offset, is_split: self.is_split, ..Window::dense(dims) });
        }
        match self.strides_for(dims).map(|strides| self.derived(0, dims, &strides)) {
            Some(window) if window.strides[window.rank - 1] == 1 => Ok(window),
            _ => Err(Error::argument(format!(
                "a view of shape {own:?} with strides {:?} cannot become {dims:?}, since an axis would cross a gap; \
                 copy it to a tensor of its own with `copy_from`",
                self.strides()
            ))),
        }
    }

    /// The strides with which `dims` go through its elements, unless one of those axes would take unequal steps.
    fn strides_for(&self, dims: &[usize]) -> Option<[usize; MAX_RANK]> {
        let mut own_axes = self.dims().iter().zip(self.strides()).rev().filter(|(extent, _)| **extent > 1);
        let mut strides = [0; MAX_RANK];
        // These describe the steps that have been taken from its own axes, and not yet given to a new one.
        let mut steps: usize = 1;
        let mut step = 1;
        for (axis, &extent) in dims.iter().enumerate().rev() {
            while !steps.is_multiple_of(extent) {
                let (&more, &stride) = own_axes.next()?;
                if steps == 1 {
                    step = stride;
                } else if stride != step * steps {
                    return None;
                }
                steps *= more;
            }
            strides[axis] = step;
            steps /= extent;
            step *= extent;
        }
        Some(strides)
    }
}
