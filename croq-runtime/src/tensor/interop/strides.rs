//! Tensors over memory that another library has laid out with strides of its own.

use std::fmt::Debug;
use std::marker::PhantomData;

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::{self, Shape};
use crate::tensor::storage::byte_size;
use crate::tensor::types::{TensorMut, TensorRef};
use crate::tensor::window::Window;

/// The window from the first element of such a tensor, if its extents suit `S` and kernels can take its strides. `cure` is
/// the library's call that makes a dense copy.
pub(super) fn window_of<T: Element, S: Shape>(
    dims: &[usize],
    strides: &[impl TryInto<usize> + Copy + Debug],
    cure: &str,
) -> Result<Window> {
    shape::checked::<S>(dims)?;
    byte_size(T::TYPE, dims)?;
    let refusal = |fault: &str| -> Error {
        Error::argument(format!(
            "a tensor of shape {dims:?} with strides {strides:?} {fault}, which kernels do not take; call `{cure}` first"
        ))
    };
    let mut forward = Vec::new();
    for (&extent, &stride) in dims.iter().zip(strides) {
        let is_stepped_along = extent > 1 && !dims.contains(&0);
        let stride = if is_stepped_along { stride.try_into().ok() } else { Some(0) };
        forward.push(stride.ok_or_else(|| refusal("has an axis that runs backwards"))?);
    }
    let window = Window::new(0, dims, &forward);
    if window.strides().last() != Some(&1) {
        return Err(refusal("is strided along its last axis"));
    }
    Ok(window)
}

/// As [`window_of`], for a tensor that is to be written. Each axis must step over all that those with smaller strides reach.
pub(super) fn exclusive_window_of<T: Element, S: Shape>(
    dims: &[usize],
    strides: &[impl TryInto<usize> + Copy + Debug],
    cure: &str,
) -> Result<Window> {
    let window = window_of::<T, S>(dims, strides, cure)?;
    if window.is_dense {
        return Ok(window);
    }
    let mut axes: Vec<(usize, usize)> = window.strides().iter().copied().zip(dims.iter().copied()).collect();
    axes.sort_unstable();
    let mut reach: usize = 1;
    for (stride, extent) in axes.into_iter().filter(|&(_, extent)| extent > 1) {
        if stride < reach {
            return Err(Error::argument(format!(
                "a tensor of shape {dims:?} with strides {strides:?} may have two elements in one place, so it cannot be \
                 written; call `{cure}` first"
            )));
        }
        reach = reach.saturating_add(stride.saturating_mul(extent - 1));
    }
    Ok(window)
}

impl<'a, T> TensorRef<'a, T, (usize,)> {
    /// The tensor that `window` picks from these elements, which are just those that it reaches.
    pub(super) fn through<S>(mut self, window: Window) -> TensorRef<'a, T, S> {
        self.storage.exclusive().set_window(window);
        TensorRef { storage: self.storage, loan: self.loan, types: PhantomData }
    }
}

impl<'a, T> TensorMut<'a, T, (usize,)> {
    /// As [`TensorRef::through`], with a window from [`exclusive_window_of`].
    pub(super) fn through<S>(mut self, window: Window) -> TensorMut<'a, T, S> {
        self.storage.exclusive().set_window(window);
        TensorMut { storage: self.storage, _loan: self._loan, types: PhantomData }
    }
}
