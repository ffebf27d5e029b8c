//! A tensor's elements on the host: indexing, printing and comparing them.

use std::fmt;
use std::ops::{Index, IndexMut};

use crate::element::Element;
use crate::shape::Shape;
use crate::tensor::AsView;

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
        for at in
            (0..if is_cut { END } else { extent }).chain(if is_cut { extent - END } else { extent }..extent)
        {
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

/// The index along each axis of the element at `offset`.
pub(crate) fn coordinates(mut offset: usize, extents: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
    let own = |extent: usize| -> usize {
        let outer = offset / extent;
        std::mem::replace(&mut offset, outer) % extent
    };
    let innermost_first: Vec<usize> = extents.rev().map(own).collect();
    innermost_first.into_iter().rev().collect()
}

/// Asserts that each element is within `absolute + relative * |expected|` of the `expected` one, in row-major order.
///
/// Elements are compared as `f64`. A NaN matches nothing, and an infinity only itself.
///
/// # Panics
///
/// With the worst element and the number that are off, or with the error that waiting for the tensor gives.
#[track_caller]
pub fn assert_close<T: Element, S: Shape>(
    actual: &impl AsView<T, S>,
    expected: &[impl Element],
    relative: f64,
    absolute: f64,
) {
    let host = match actual.as_view().to_host() {
        Ok(host) => host,
        Err(error) => panic!("{error}"),
    };
    let (dims, count) = (&host.dims, host.values.len());
    assert!(
        count == expected.len(),
        "a tensor of shape {dims:?} has {count} elements, but {} are expected",
        expected.len()
    );
    let misses = host.values.iter().zip(expected).enumerate().filter_map(|(offset, (own, wanted))| {
        let (own, wanted) = (own.widened(), wanted.widened());
        let (error, allowed) = ((own - wanted).abs(), absolute + relative * wanted.abs());
        let is_close = own == wanted || (error.is_finite() && error <= allowed);
        (!is_close).then_some((
            if error.is_finite() { [error / allowed, error] } else { [f64::INFINITY; 2] },
            offset,
            allowed,
        ))
    });
    let worst = misses.clone().reduce(|worst, next| if next.0 > worst.0 { next } else { worst });
    if let Some((_, offset, allowed)) = worst {
        let (own, wanted) = (host.values[offset], expected[offset]);
        panic!(
            "{} of {count} elements are off. The worst is {:?}: {own:?} instead of {wanted:?}, which is {:.3e} away where {allowed:.3e} is allowed",
            misses.count(),
            coordinates(offset, dims.iter().copied()),
            (own.widened() - wanted.widened()).abs(),
        );
    }
}
