//! The tensor types, and the traits by which a kernel takes any of them.
//!
//! The two view types have no destructor, so that a borrow of a tensor ends with the view's last use. The two types over
//! another library's memory need one, to hand that memory back in order.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::SyncOnDrop;

use super::part::Part;
use super::storage::Storage;
use super::window::Window;
use crate::backend::cuda::stream::Stream;

pub(crate) mod sealed {
    /// Implemented for the tensor types, and for pointers to them.
    pub trait Sealed {
        /// The elements that it covers.
        fn part(&self) -> super::Part<'_>;
    }
}

/// A dense row-major array of `T` on a [`Device`](crate::Device), with its shape `S` in its type.
pub struct Tensor<T, S> {
    pub(crate) storage: Arc<Storage>,
    pub(super) types: PhantomData<(T, S)>,
}

/// A shared borrow of some or all of a tensor's elements. Its last axis is contiguous, and the others may have gaps.
#[derive(Clone, Copy)]
pub struct TensorView<'a, T, S> {
    pub(super) storage: &'a Arc<Storage>,
    pub(super) window: Window,
    pub(super) types: PhantomData<(T, S)>,
}

/// An exclusive borrow of some or all of a tensor's elements. Its last axis is contiguous, and the others may have gaps.
pub struct TensorViewMut<'a, T, S> {
    /// Other views may share this, but none that can still be used has an element of this window.
    pub(super) storage: &'a Arc<Storage>,
    pub(super) window: Window,
    pub(super) types: PhantomData<(T, S)>,
}

/// A tensor over memory that it only borrows. A kernel can read it.
pub struct TensorRef<'a, T, S> {
    pub(crate) storage: Arc<Storage>,
    /// It ends after the storage's own uses have been gathered on one stream.
    pub(super) loan: Option<Loan<'a>>,
    pub(super) types: PhantomData<(&'a [T], S)>,
}

/// A tensor over memory that it borrows exclusively. A kernel can write it.
pub struct TensorMut<'a, T, S> {
    pub(crate) storage: Arc<Storage>,
    pub(super) _loan: Option<Loan<'a>>,
    pub(super) types: PhantomData<(&'a mut [T], S)>,
}

/// Holds a slice's borrow until the tensor's memory has been dropped. The order of its uses does not rest on this being
/// dropped: see `Lender`.
pub(super) struct Loan<'a> {
    /// It may refer to the stream, which outlives it.
    pub _guard: SyncOnDrop<'a>,
    pub _stream: Stream,
}

/// A tensor or a view that a kernel can read. It is sealed, so only this crate implements it.
#[diagnostic::on_unimplemented(
    message = "expected a tensor of `{T}` with shape `{S}`, found `{Self}`",
    label = "wrong element type or rank"
)]
pub trait AsView<T, S>: sealed::Sealed {
    /// Borrows its elements.
    fn as_view(&self) -> TensorView<'_, T, S>;
}

/// A tensor or a view that a kernel can write. It is sealed, so only this crate implements it.
#[diagnostic::on_unimplemented(
    message = "expected a writable tensor of `{T}` with shape `{S}`, found `{Self}`",
    label = "wrong element type or rank, or a read-only view"
)]
pub trait AsViewMut<T, S>: sealed::Sealed {
    /// Borrows its elements exclusively.
    fn as_view_mut(&mut self) -> TensorViewMut<'_, T, S>;
}

impl<T, S> Tensor<T, S> {
    pub(crate) fn from_storage(storage: Arc<Storage>) -> Tensor<T, S> {
        Tensor { storage, types: PhantomData }
    }
}

macro_rules! sealed {
    ($([$($generic:tt)*] $ty:ty, |$this:ident| $part:expr;)*) => {$(
        impl<$($generic)*> sealed::Sealed for $ty {
            fn part(&self) -> Part<'_> {
                let $this = self;
                $part
            }
        }
    )*};
}
sealed! {
    [T, S] Tensor<T, S>, |tensor| tensor.storage.whole();
    [T, S] TensorRef<'_, T, S>, |tensor| tensor.storage.whole();
    [T, S] TensorMut<'_, T, S>, |tensor| tensor.storage.whole();
    [T, S] TensorView<'_, T, S>, |view| Part { storage: view.storage, window: Some(&view.window) };
    [T, S] TensorViewMut<'_, T, S>, |view| Part { storage: view.storage, window: Some(&view.window) };
    [V: sealed::Sealed] &V, |pointer| V::part(pointer);
    [V: sealed::Sealed] &mut V, |pointer| V::part(pointer);
    [V: sealed::Sealed] Box<V>, |pointer| V::part(pointer);
    [V: sealed::Sealed] Rc<V>, |pointer| V::part(pointer);
    [V: sealed::Sealed] Arc<V>, |pointer| V::part(pointer);
}

/// A generic parameter gets no deref coercion, so `&Arc<Tensor>` and the like need these.
macro_rules! pointers {
    ($trait:ident, $method:ident, $receiver:ty, $view:ident: $($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T, S, V: $trait<T, S>> $trait<T, S> for $pointer {
            fn $method(self: $receiver) -> $view<'_, T, S> {
                (**self).$method()
            }
        }
    )*};
}
pointers!(AsView, as_view, &Self, TensorView: &V, &mut V, Box<V>, Rc<V>, Arc<V>);
pointers!(AsViewMut, as_view_mut, &mut Self, TensorViewMut: &mut V, Box<V>);
