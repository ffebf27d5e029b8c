//! Taking views of a part of a tensor, or of its elements in another shape. Nothing here copies.

use std::marker::PhantomData;

use super::storage::byte_size;
use super::types::{Tensor, TensorMut, TensorRef, TensorView, TensorViewMut};
use super::window::Window;
use crate::base::element::Element;
use crate::base::error::Result;
use crate::base::shape::{Indexable, Shape};

/// The two views that `split_at_mut` gives.
type Halves<'a, T, S> =
    (TensorViewMut<'a, T, <S as Shape>::Dynamic>, TensorViewMut<'a, T, <S as Shape>::Dynamic>);

fn reshaped<T: Element>(window: &Window, shape: impl Shape) -> Result<Window> {
    let dims = shape.extents();
    byte_size(T::TYPE, &dims)?;
    window.reshape(&dims)
}

impl<'a, T: Element, S: Shape> TensorView<'a, T, S> {
    fn through<Other>(&self, window: Window) -> TensorView<'a, T, Other> {
        TensorView { storage: self.storage, window, types: PhantomData }
    }

    /// The `length` indices from `start` along `axis`. All the extents of the result are run-time ones.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<TensorView<'a, T, S::Dynamic>> {
        Ok(self.through(self.window.narrow(axis, start, length)?))
    }

    /// The same elements in another shape. It is an `Err` if an axis would cross a gap of a strided view.
    pub fn reshape<Other: Shape>(&self, shape: Other) -> Result<TensorView<'a, T, Other>> {
        Ok(self.through(reshaped::<T>(&self.window, shape)?))
    }

    /// The elements with this index on the first axis, which the result does not have.
    pub fn index(&self, index: usize) -> Result<TensorView<'a, T, S::Inner>>
    where
        S: Indexable,
    {
        Ok(self.through(self.window.index(index)?))
    }
}

/// These take the view itself, so that a chain of them borrows only the tensor. Call `view_mut()` first to keep it.
impl<'a, T: Element, S: Shape> TensorViewMut<'a, T, S> {
    /// The callers give up this view, and make no two whose windows share an element.
    fn through<Other>(&self, window: Window) -> TensorViewMut<'a, T, Other> {
        TensorViewMut { storage: self.storage, window, types: PhantomData }
    }

    /// As [`TensorView::narrow`], but exclusively.
    pub fn narrow_mut(
        self,
        axis: usize,
        start: usize,
        length: usize,
    ) -> Result<TensorViewMut<'a, T, S::Dynamic>> {
        Ok(self.through(self.window.narrow(axis, start, length)?))
    }

    /// As [`TensorView::reshape`], but exclusively.
    pub fn reshape_mut<Other: Shape>(self, shape: Other) -> Result<TensorViewMut<'a, T, Other>> {
        Ok(self.through(reshaped::<T>(&self.window, shape)?))
    }

    /// As [`TensorView::index`], but exclusively.
    pub fn index_mut(self, index: usize) -> Result<TensorViewMut<'a, T, S::Inner>>
    where
        S: Indexable,
    {
        Ok(self.through(self.window.index(index)?))
    }

    /// The indices before `middle` along `axis`, and those from it on. Both can be written, even by one call.
    pub fn split_at_mut(self, axis: usize, middle: usize) -> Result<Halves<'a, T, S>> {
        let [first, second] = self.window.split_at(axis, middle)?;
        Ok((self.through(first), self.through(second)))
    }
}

macro_rules! shared_views {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Borrows the `length` indices from `start` along `axis`. All the extents of the result are run-time ones.
            pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<TensorView<'_, T, S::Dynamic>> {
                self.view().narrow(axis, start, length)
            }

            /// Borrows its elements in another shape. It is an `Err` if an axis would cross a gap of a strided view.
            pub fn reshape<Other: Shape>(&self, shape: Other) -> Result<TensorView<'_, T, Other>> {
                self.view().reshape(shape)
            }

            /// Borrows the elements with this index on the first axis, which the result does not have.
            pub fn index(&self, index: usize) -> Result<TensorView<'_, T, S::Inner>>
            where
                S: Indexable,
            {
                self.view().index(index)
            }
        }
    )*};
}
shared_views!(Tensor, TensorViewMut<'_>, TensorRef<'_>, TensorMut<'_>);

macro_rules! exclusive_views {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// As `narrow`, but exclusively.
            pub fn narrow_mut(
                &mut self,
                axis: usize,
                start: usize,
                length: usize,
            ) -> Result<TensorViewMut<'_, T, S::Dynamic>> {
                self.view_mut().narrow_mut(axis, start, length)
            }

            /// As `reshape`, but exclusively.
            pub fn reshape_mut<Other: Shape>(&mut self, shape: Other) -> Result<TensorViewMut<'_, T, Other>> {
                self.view_mut().reshape_mut(shape)
            }

            /// As `index`, but exclusively.
            pub fn index_mut(&mut self, index: usize) -> Result<TensorViewMut<'_, T, S::Inner>>
            where
                S: Indexable,
            {
                self.view_mut().index_mut(index)
            }

            /// Borrows the indices before `middle` along `axis`, and those from it on. Both can be written, even by one call.
            pub fn split_at_mut(&mut self, axis: usize, middle: usize) -> Result<Halves<'_, T, S>> {
                self.view_mut().split_at_mut(axis, middle)
            }
        }
    )*};
}
exclusive_views!(Tensor, TensorMut<'_>);
