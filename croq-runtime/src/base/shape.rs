//! Shapes as types: a tuple with one [`Const`] or `usize` for each axis.

use std::fmt;

use super::error::{Error, Result};

mod sealed {
    /// What the runtime needs of a [`super::Dim`].
    pub trait SealedDim: Sized {
        /// The extent, if the type fixes it.
        const FIXED: Option<usize>;
        fn from_size(size: usize) -> Option<Self>;
    }

    /// What the runtime needs of a [`super::Shape`].
    pub trait SealedShape: Sized {
        /// The extent of each axis, if the type fixes it.
        const FIXED: &'static [Option<usize>];
        fn extents(self) -> Vec<usize>;
        fn from_extents(extents: &[usize]) -> Option<Self>;
    }
}

/// An extent that is known at compile time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Const<const N: usize>;

impl<const N: usize> fmt::Debug for Const<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Const<{N}>")
    }
}

/// The extent of one axis: a [`Const`], or a `usize` known at run time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extent",
    note = "an extent is a `usize` or a `Const<N>`"
)]
pub trait Dim: sealed::SealedDim + Copy + Send + Sync + fmt::Debug + 'static {
    /// The number of elements along the axis.
    fn size(self) -> usize;
}

impl sealed::SealedDim for usize {
    const FIXED: Option<usize> = None;

    fn from_size(size: usize) -> Option<usize> {
        Some(size)
    }
}

impl Dim for usize {
    fn size(self) -> usize {
        self
    }
}

impl<const N: usize> sealed::SealedDim for Const<N> {
    const FIXED: Option<usize> = Some(N);

    fn from_size(size: usize) -> Option<Const<N>> {
        (size == N).then_some(Const)
    }
}

impl<const N: usize> Dim for Const<N> {
    fn size(self) -> usize {
        N
    }
}

/// Two extents that can be equal. Where either is a `usize`, the call checks that they are.
pub trait Agrees<Other> {}
impl<const N: usize> Agrees<Const<N>> for Const<N> {}
impl<const N: usize> Agrees<usize> for Const<N> {}
impl<const N: usize> Agrees<Const<N>> for usize {}
impl Agrees<usize> for usize {}

/// A tuple of one to eight [`Dim`]s, as [`shape!`](crate::shape!) writes them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "write one to eight extents as `shape![rows, columns]`"
)]
pub trait Shape: sealed::SealedShape + Copy + Send + Sync + fmt::Debug + 'static {
    /// The shape with as many axes, all of whose extents are known only at run time.
    type Dynamic: Shape;
}

/// A shape with two or more axes, so that an index on the first leaves a tensor.
#[diagnostic::on_unimplemented(
    message = "a tensor of shape `{Self}` has no axis left after an index",
    note = "take one element of a vector with `narrow(0, index, 1)`"
)]
pub trait Indexable: Shape {
    /// The shape without its first axis.
    type Inner: Shape;
}

/// The shape of type `S` that has these extents.
pub(crate) fn checked<S: Shape>(extents: &[usize]) -> Result<S> {
    S::from_extents(extents).ok_or_else(|| {
        let wanted: Vec<String> =
            S::FIXED.iter().map(|fixed| fixed.map_or("_".to_string(), |size| size.to_string())).collect();
        Error::argument(format!(
            "the tensor has shape {extents:?}, but its type is to say [{}]",
            wanted.join(", ")
        ))
    })
}

/// The index along each axis of the element at `offset` in row-major order.
pub(crate) fn coordinates(mut offset: usize, extents: &[usize]) -> Vec<usize> {
    let mut index = vec![0; extents.len()];
    for (coordinate, extent) in index.iter_mut().zip(extents).rev() {
        *coordinate = offset % extent;
        offset /= extent;
    }
    index
}

macro_rules! shapes {
    ($($dim:ident)+) => {
        impl<$($dim: Dim),+> Shape for ($($dim,)+) {
            type Dynamic = ($(shapes!(@dynamic $dim),)+);
        }
        impl<$($dim: Dim),+> sealed::SealedShape for ($($dim,)+) {
            #[allow(non_snake_case)]
            fn extents(self) -> Vec<usize> {
                let ($($dim,)+) = self;
                vec![$($dim.size()),+]
            }

            #[allow(non_snake_case)]
            fn from_extents(extents: &[usize]) -> Option<Self> {
                let &[$($dim),+] = extents else { return None };
                Some(($($dim::from_size($dim)?,)+))
            }

            const FIXED: &'static [Option<usize>] = &[$($dim::FIXED),+];
        }
        shapes!(@shorter $($dim)+);
    };
    (@dynamic $dim:ident) => { usize };
    (@shorter $only:ident) => {};
    (@shorter $first:ident $($rest:ident)+) => {
        impl<$first: Dim, $($rest: Dim),+> Indexable for ($first, $($rest,)+) {
            type Inner = ($($rest,)+);
        }
        shapes!($($rest)+);
    };
}
shapes!(A B C D E F G H);

/// A shape. A literal or a `{CONSTANT}` becomes a [`Const`], and any other expression a `usize`.
///
/// ```
/// # use croq_runtime::{Const, shape};
/// const WIDTH: usize = 8;
/// let batch = 3;
/// let _: (usize, Const<4>, Const<8>) = shape![batch, 4, { WIDTH }];
/// ```
#[macro_export]
macro_rules! shape {
    (@axes [$($done:tt)*]) => { ($($done)*) };
    (@axes [$($done:tt)*] $extent:literal $(, $($rest:tt)*)?) => {
        $crate::shape!(@axes [$($done)* $crate::Const::<$extent>,] $($($rest)*)?)
    };
    (@axes [$($done:tt)*] { $extent:expr } $(, $($rest:tt)*)?) => {
        $crate::shape!(@axes [$($done)* $crate::Const::<{ $extent }>,] $($($rest)*)?)
    };
    (@axes [$($done:tt)*] $extent:expr $(, $($rest:tt)*)?) => {
        $crate::shape!(@axes [$($done)* ::core::convert::identity::<usize>($extent),] $($($rest)*)?)
    };
    (@axes $($unknown:tt)*) => { ::core::compile_error!("`shape!` takes extents with commas between them") };
    ($($extents:tt)+) => { $crate::shape!(@axes [] $($extents)+) };
}
