//! The methods that all tensor types share, and those that the writable ones do.

use std::fmt;
use std::marker::PhantomData;

use super::host_tensor::HostTensor;
use super::interop::cudarc::{CudaMut, CudaRef};
use super::types::sealed::Sealed;
use super::types::{AsView, AsViewMut, Tensor, TensorMut, TensorRef, TensorView, TensorViewMut};
use crate::base::element::Element;
use crate::base::error::Result;
use crate::base::shape::{self, Shape};
use crate::device::Device;

macro_rules! readable {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Its extents.
            pub fn dims(&self) -> &[usize] {
                self.part().dims()
            }

            /// The number of elements from one index to the next, along each axis. The last is 1.
            pub fn strides(&self) -> Vec<usize> {
                self.part().strides()
            }

            /// Whether its elements follow each other in row-major order, with no gaps.
            pub fn is_dense(&self) -> bool {
                self.part().is_dense()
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
                self.part().to_vec()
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
                shape::checked::<Other>(self.dims())?;
                let TensorView { storage, window, .. } = self.view();
                Ok(TensorView { storage, window, types: PhantomData })
            }

            /// The address of its first element on its device, for handing to another library.
            pub fn address(&self) -> u64 {
                self.part().address()
            }

            /// Lends it to cudarc, for cuBLAS, NCCL or a kernel of your own to read. It must be dense and on a GPU.
            /// If a guard may have spoiled it, this waits and fails as `to_vec` does.
            pub fn as_cuda(&self) -> Result<CudaRef<'_, T>> {
                CudaRef::new(self.part())
            }
        }

        impl<T, S> AsView<T, S> for $name<$($life,)? T, S> {
            fn as_view(&self) -> TensorView<'_, T, S> {
                TensorView { storage: self.part().storage, window: self.part().to_window(), types: PhantomData }
            }
        }

        /// Waits, and prints the elements, or the error that the wait gives.
        impl<T: Element, S: Shape> fmt::Display for $name<$($life,)? T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                // Printing a fault must not count as reporting it.
                let faults = self.storage.faults().and_then(|report| report.peek());
                match faults.and_then(|()| self.part().download::<T>()) {
                    Ok(values) => fmt::Display::fmt(&HostTensor::new(self.dims(), values), f),
                    Err(error) => write!(f, "<{error}>"),
                }
            }
        }

        impl<T, S> fmt::Debug for $name<$($life,)? T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let part = self.part();
                write!(f, "{}({} {:?} on {})", stringify!($name), part.storage.element, part.dims(), part.storage.device)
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
                shape::checked::<Other>(self.dims())?;
                let TensorViewMut { storage, window, .. } = self.view_mut();
                Ok(TensorViewMut { storage, window, types: PhantomData })
            }

            /// Sets every element, without waiting.
            pub fn fill(&mut self, value: T) -> Result<()> {
                // SAFETY: its elements are borrowed exclusively.
                unsafe { (*self).part().fill(value) }
            }

            /// Waits, and forgets the faults that have spoiled it, so that what a faulty call has left can be read.
            /// [`Device::sync`] still reports those that nobody has been told of. A view must cover its whole tensor.
            pub fn clear_fault(&mut self) -> Result<()> {
                (*self).part().clear_fault()
            }

            /// Replaces every element, in row-major order, and keeps its address. This waits for the device.
            pub fn copy_from_slice(&mut self, data: &[T]) -> Result<()> {
                // SAFETY: its elements are borrowed exclusively.
                unsafe { (*self).part().write(data) }
            }

            /// Lends it to cudarc, for cuBLAS, NCCL or a kernel of your own to write. It must be dense and on a GPU.
            pub fn as_cuda_mut(&mut self) -> Result<CudaMut<'_, T>> {
                CudaMut::new((*self).part())
            }
        }

        impl<T, S> AsViewMut<T, S> for $name<$($life,)? T, S> {
            fn as_view_mut(&mut self) -> TensorViewMut<'_, T, S> {
                let part = (*self).part();
                TensorViewMut { storage: part.storage, window: part.to_window(), types: PhantomData }
            }
        }
    )*};
}
writable!(Tensor, TensorViewMut<'_>, TensorMut<'_>);
