//! A tensor's elements on the host, for indexing and printing.

use std::fmt;
use std::ops::{Index, IndexMut};

use crate::base::element::Element;

/// A tensor with more elements than this is printed with only the ends of each axis.
const PRINTED: usize = 1000;
const END: usize = 3;

/// A copy of a tensor on the host, indexed as `host[[row, column]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostTensor<T> {
    dims: Vec<usize>,
    values: Vec<T>,
}

impl<T: Element> HostTensor<T> {
    pub(crate) fn new(dims: &[usize], values: Vec<T>) -> HostTensor<T> {
        HostTensor { dims: dims.to_vec(), values }
    }

    /// Its extents.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Its elements in row-major order.
    pub fn as_slice(&self) -> &[T] {
        &self.values
    }

    /// The element with this index along each axis, if there is one.
    pub fn get(&self, index: &[usize]) -> Option<T> {
        self.offset(index).map(|offset| self.values[offset])
    }

    fn offset(&self, index: &[usize]) -> Option<usize> {
        let mut axes = (index.len() == self.dims.len()).then(|| index.iter().zip(&self.dims))?;
        axes.try_fold(0, |offset, (&at, &extent)| (at < extent).then(|| offset * extent + at))
    }

    #[track_caller]
    fn offset_or_panic(&self, index: &[usize]) -> usize {
        let Some(offset) = self.offset(index) else {
            panic!("the index {index:?} is out of bounds for shape {:?}", self.dims)
        };
        offset
    }

    /// Prints the elements from `offset` along `axis` and those inside it.
    fn print(&self, axis: usize, offset: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(&extent) = self.dims.get(axis) else { return fmt::Debug::fmt(&self.values[offset], f) };
        let is_cut = self.values.len() > PRINTED && extent > 2 * END;
        let gap = if axis + 1 == self.dims.len() {
            ", ".to_string()
        } else {
            format!(",\n{}", " ".repeat(axis + 1))
        };
        f.write_str("[")?;
        let (head_end, tail_start) = if is_cut { (END, extent - END) } else { (extent, extent) };
        for at in (0..head_end).chain(tail_start..extent) {
            match at {
                0 => {}
                _ if is_cut && at == extent - END => write!(f, "{gap}...{gap}")?,
                _ => f.write_str(&gap)?,
            }
            self.print(axis + 1, offset * extent + at, f)?;
        }
        f.write_str("]")
    }
}

impl<T: Element, const RANK: usize> Index<[usize; RANK]> for HostTensor<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: [usize; RANK]) -> &T {
        &self.values[self.offset_or_panic(&index)]
    }
}

impl<T: Element, const RANK: usize> IndexMut<[usize; RANK]> for HostTensor<T> {
    #[track_caller]
    fn index_mut(&mut self, index: [usize; RANK]) -> &mut T {
        let offset = self.offset_or_panic(&index);
        &mut self.values[offset]
    }
}

/// A width and a precision apply to each element.
impl<T: Element> fmt::Display for HostTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.values.is_empty() { f.write_str("[]") } else { self.print(0, 0, f) }
    }
}
