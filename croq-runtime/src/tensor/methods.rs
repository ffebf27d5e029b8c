//! The methods that all tensor types share, and those that the writable ones do.

use std::fmt;
use std::marker::PhantomData;

use super::host_tensor::HostTensor;
use super::interop::cudarc::{CudaMut, CudaRef};
use super::types::{AsView, AsViewMut, Tensor, TensorMut, TensorRef, TensorView, TensorViewMut, sealed};
use crate::base::element::Element;
use crate::base::error::Result;
use crate::base::shape::{self, Shape};
use crate::device::Device;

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

        impl<T, S> sealed::Sealed for $name<$($life,)? T, S> {}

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
