//! Tensors and borrowed views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use crate::device::Device;
use crate::element::Element;
use crate::error::Result;
use crate::host::HostTensor;
use crate::interop::{CudaMut, CudaRef, TensorMut, TensorRef};
use crate::shape::{self, Shape};
use crate::storage::{Storage, checked_size, zeroed_vec};

/// A dense row-major array of `T` on a [`Device`], with its shape `S` in its type.
pub struct Tensor<T, S> {
    pub(crate) storage: Storage,
    types: PhantomData<(T, S)>,
}

/// A shared borrow of a tensor's elements.
#[derive(Clone, Copy)]
pub struct TensorView<'a, T, S> {
    storage: &'a Storage,
    types: PhantomData<(T, S)>,
}

/// An exclusive borrow of a tensor's elements.
pub struct TensorViewMut<'a, T, S> {
    storage: &'a mut Storage,
    types: PhantomData<(T, S)>,
}

impl<T: Element, S: Shape> Tensor<T, S> {
    pub(crate) fn from_storage(storage: Storage) -> Tensor<T, S> {
        Tensor { storage, types: PhantomData }
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, shape: S) -> Result<Tensor<T, S>> {
        Storage::zeroed(device, T::TYPE, shape.extents()).map(Tensor::from_storage)
    }

    /// A copy of `data`, which holds every element in row-major order.
    pub fn from_slice(device: &Device, shape: S, data: &[T]) -> Result<Tensor<T, S>> {
        checked_size(T::TYPE, &shape.extents(), data.len())?;
        let mut tensor = Tensor::zeros(device, shape)?;
        tensor.storage.write(data).map(|()| tensor)
    }

    /// A tensor with `value` in every element.
    pub fn full(device: &Device, shape: S, value: T) -> Result<Tensor<T, S>> {
        let mut tensor = Tensor::zeros(device, shape)?;
        tensor.fill(value).map(|()| tensor)
    }

    /// Uniform values in `range`, such as `-1.0..1.0` or `0..10`. A seed gives the same values on
    /// every device.
    pub fn random(device: &Device, shape: S, range: Range<impl Element>, seed: u64) -> Result<Tensor<T, S>> {
        let mut tensor = Tensor::zeros(device, shape)?;
        let mut values = zeroed_vec::<T>(tensor.storage.len())?;
        crate::random::fill(&mut values, range.start.widened()..range.end.widened(), seed)?;
        tensor.storage.write(&values).map(|()| tensor)
    }

    /// The same tensor with another type for its shape, such as `(usize, Const<8>)`, if its extents suit that.
    /// Otherwise it is dropped; [`Tensor::view_as`] only borrows it.
    pub fn into_shape<Other: Shape>(self) -> Result<Tensor<T, Other>> {
        shape::checked::<Other>(self.dims()).map(|_| Tensor::from_storage(self.storage))
    }

    /// As [`Tensor::to_vec`], but on the CPU the memory usually just changes hands.
    pub fn into_vec(self) -> Result<Vec<T>> {
        self.storage.into_vec()
    }
}

/// A tensor or a view that a kernel can read.
#[diagnostic::on_unimplemented(
    message = "expected a tensor of `{T}` with shape `{S}`, found `{Self}`",
    label = "wrong element type or rank"
)]
pub trait AsView<T, S> {
    /// Borrows its elements.
    fn as_view(&self) -> TensorView<'_, T, S>;
}

/// A tensor or a view that a kernel can write.
#[diagnostic::on_unimplemented(
    message = "expected a writable tensor of `{T}` with shape `{S}`, found `{Self}`",
    label = "wrong element type or rank, or a read-only view"
)]
pub trait AsViewMut<T, S> {
    /// Borrows its elements exclusively.
    fn as_view_mut(&mut self) -> TensorViewMut<'_, T, S>;
}

impl<'a, T, S> TensorView<'a, T, S> {
    pub(crate) fn storage(self) -> &'a Storage {
        self.storage
    }
}

impl<'a, T, S> TensorViewMut<'a, T, S> {
    pub(crate) fn storage(self) -> &'a Storage {
        self.storage
    }
}

macro_rules! readable {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Its extents.
            pub fn dims(&self) -> &[usize] {
                &self.storage.dims
            }

            /// The device that holds it.
            pub fn device(&self) -> &Device {
                &self.storage.device
            }

            /// Borrows its elements.
            pub fn view(&self) -> TensorView<'_, T, S> {
                self.as_view()
            }

            /// Its elements in row-major order. This waits, and is an `Err` if a call that has written it, or
            /// anything that it was computed from, has faulted.
            pub fn to_vec(&self) -> Result<Vec<T>> {
                self.storage.to_vec()
            }

            /// A copy on the host, whose elements can be indexed. This waits as `to_vec` does.
            pub fn to_host(&self) -> Result<HostTensor<T>> {
                Ok(HostTensor::new(self.dims(), self.to_vec()?))
            }

            /// Its extents as a shape, for making a tensor like it.
            pub fn shape(&self) -> S {
                S::from_extents(self.dims()).expect("its type suits its extents")
            }

            /// Borrows it with another type for its shape, such as `(usize, Const<8>)`, if its extents suit that.
            pub fn view_as<Other: Shape>(&self) -> Result<TensorView<'_, T, Other>> {
                shape::checked::<Other>(self.dims()).map(|_| TensorView { storage: &self.storage, types: PhantomData })
            }

            /// Its address on its device, for handing to another library.
            pub fn address(&self) -> u64 {
                self.storage.memory.address()
            }

            /// Lends it to cudarc, for cuBLAS, NCCL or a kernel of your own to read. It must be on a GPU.
            /// If a guard may have spoiled it, this waits and fails as `to_vec` does.
            pub fn as_cuda(&self) -> Result<CudaRef<'_, T>> {
                CudaRef::new(&self.storage)
            }
        }

        impl<T, S> AsView<T, S> for $name<$($life,)? T, S> {
            fn as_view(&self) -> TensorView<'_, T, S> {
                TensorView { storage: &self.storage, types: PhantomData }
            }
        }

        /// Waits, and prints the elements, or the error that the wait gives.
        impl<T: Element, S: Shape> fmt::Display for $name<$($life,)? T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                // Printing a fault must not count as reporting it.
                let faults = self.storage.faults().and_then(|report| report.peek());
                match faults.and_then(|()| self.storage.download::<T>()) {
                    Ok(values) => fmt::Display::fmt(&HostTensor::new(self.dims(), values), f),
                    Err(error) => write!(f, "<{error}>"),
                }
            }
        }

        impl<T, S> fmt::Debug for $name<$($life,)? T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.storage.describe(stringify!($name), f)
            }
        }
    )*};
}
readable!(Tensor, TensorView<'_>, TensorViewMut<'_>, TensorRef<'_>, TensorMut<'_>);

macro_rules! writable {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Borrows its elements exclusively.
            pub fn view_mut(&mut self) -> TensorViewMut<'_, T, S> {
                self.as_view_mut()
            }

            /// As `view_as`, but exclusively.
            pub fn view_mut_as<Other: Shape>(&mut self) -> Result<TensorViewMut<'_, T, Other>> {
                shape::checked::<Other>(self.dims()).map(|_| TensorViewMut { storage: &mut self.storage, types: PhantomData })
            }

            /// Sets every element, without waiting.
            pub fn fill(&mut self, value: T) -> Result<()> {
                self.storage.fill(value)
            }

            /// Waits, and forgets the faults that have spoiled it, so that what a faulty call has left can be read.
            /// [`Device::sync`] still reports those that nobody has been told of.
            pub fn clear_fault(&mut self) -> Result<()> {
                self.storage.clear_fault()
            }

            /// Replaces every element, in row-major order, and keeps its address. This waits for the device.
            pub fn copy_from_slice(&mut self, data: &[T]) -> Result<()> {
                self.storage.write(data)
            }

            /// Lends it to cudarc, for cuBLAS, NCCL or a kernel of your own to write. It must be on a GPU.
            pub fn as_cuda_mut(&mut self) -> Result<CudaMut<'_, T>> {
                CudaMut::new(&mut self.storage)
            }
        }

        impl<T, S> AsViewMut<T, S> for $name<$($life,)? T, S> {
            fn as_view_mut(&mut self) -> TensorViewMut<'_, T, S> {
                TensorViewMut { storage: &mut self.storage, types: PhantomData }
            }
        }
    )*};
}
writable!(Tensor, TensorViewMut<'_>, TensorMut<'_>);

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
pointers!(AsView, as_view, &Self, TensorView: &V, &mut V, Box<V>, std::rc::Rc<V>, std::sync::Arc<V>);
pointers!(AsViewMut, as_view_mut, &mut Self, TensorViewMut: &mut V, Box<V>);
