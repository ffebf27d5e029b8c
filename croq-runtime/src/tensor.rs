//! Tensors and borrowed views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use croq_core::plan::Type;

use crate::device::Device;
use crate::element::{Element, bytes_of};
use crate::error::{Error, Result};
use crate::memory::{Memory, out_of_memory};
use crate::shape::Shape;

/// A tensor without its types.
pub struct Storage {
    pub(crate) device: Device,
    pub(crate) element: Type,
    pub(crate) dims: Vec<usize>,
    pub(crate) memory: Memory,
}

/// The size of a tensor. The extents of an empty one must multiply without overflow too.
fn byte_size(element: Type, dims: &[usize]) -> Result<usize> {
    let size = dims.iter().try_fold(element.bytes() as isize, |size, &extent| {
        size.checked_mul(isize::try_from(extent.max(1)).ok()?)
    });
    let size =
        size.ok_or_else(|| Error::argument(format!("a tensor of shape {dims:?} is too large to address")))?;
    Ok(if dims.contains(&0) { 0 } else { size as usize })
}

impl Storage {
    pub(crate) fn zeroed(device: &Device, element: Type, dims: Vec<usize>) -> Result<Storage> {
        let memory = Memory::zeroed(device.gpu(), byte_size(element, &dims)?)?;
        Ok(Storage { device: device.clone(), element, dims, memory })
    }

    pub(crate) fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = zeroed_vec::<T>(self.memory.bytes() / size_of::<T>())?;
        self.device.sync()?;
        // SAFETY: the bytes are the vector's own. Any pattern is a value of `T`, or is made one below
        // before the vector is used, and dropping it on an error reads none.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast::<u8>(), self.memory.bytes()) };
        self.memory.read(bytes)?;
        if T::TYPE == Type::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(values)
    }

    fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{name}({} {:?} on {})", self.element, self.dims, self.device)
    }
}

fn zeroed_vec<T: Element>(length: usize) -> Result<Vec<T>> {
    let mut values = Vec::<T>::new();
    values.try_reserve_exact(length).map_err(|_| out_of_memory(length * size_of::<T>(), "the host"))?;
    // SAFETY: the capacity is there, and zero bytes are a value of every element type.
    unsafe {
        values.as_mut_ptr().write_bytes(0, length);
        values.set_len(length);
    }
    Ok(values)
}

/// A dense row-major array of `T` on a [`Device`], with its shape `S` in its type.
pub struct Tensor<T, S> {
    storage: Storage,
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
        let dims = shape.extents();
        let count = byte_size(T::TYPE, &dims)? / size_of::<T>();
        if count != data.len() {
            return Err(Error::argument(format!(
                "a tensor of shape {dims:?} has {count} elements, but the data has {}",
                data.len()
            )));
        }
        let mut tensor = Tensor::zeros(device, shape)?;
        tensor.storage.memory.write(bytes_of(data))?;
        Ok(tensor)
    }

    /// Uniform values in `range`, such as `-1.0..1.0` or `0..10`. A seed gives the same values on
    /// every device.
    pub fn random(device: &Device, shape: S, range: Range<impl Element>, seed: u64) -> Result<Tensor<T, S>> {
        let mut tensor = Tensor::zeros(device, shape)?;
        let mut values = zeroed_vec::<T>(tensor.storage.memory.bytes() / size_of::<T>())?;
        crate::random::fill(&mut values, range.start.widened()..range.end.widened(), seed)?;
        tensor.storage.memory.write(bytes_of(&values))?;
        Ok(tensor)
    }

    /// Its address on its device, for handing to another library.
    #[doc(hidden)]
    pub fn address(&self) -> u64 {
        self.storage.memory.address()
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

            /// Its elements in row-major order. This waits, and reports faults, as [`Device::sync`] does.
            pub fn to_vec(&self) -> Result<Vec<T>> {
                self.storage.to_vec()
            }
        }

        impl<T, S> AsView<T, S> for $name<$($life,)? T, S> {
            fn as_view(&self) -> TensorView<'_, T, S> {
                TensorView { storage: &self.storage, types: PhantomData }
            }
        }

        impl<T, S> fmt::Debug for $name<$($life,)? T, S> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.storage.describe(stringify!($name), f)
            }
        }
    )*};
}
readable!(Tensor, TensorView<'_>, TensorViewMut<'_>);

macro_rules! writable {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Borrows its elements exclusively.
            pub fn view_mut(&mut self) -> TensorViewMut<'_, T, S> {
                self.as_view_mut()
            }
        }

        impl<T, S> AsViewMut<T, S> for $name<$($life,)? T, S> {
            fn as_view_mut(&mut self) -> TensorViewMut<'_, T, S> {
                TensorViewMut { storage: &mut self.storage, types: PhantomData }
            }
        }
    )*};
}
writable!(Tensor, TensorViewMut<'_>);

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
