//! A copy from one tensor to another. It is ordered among streams, and passes on faults, as a call of a kernel does.

use super::faults::CallFaults;
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::base::shape::Shape;
use crate::device::Device;
use crate::device::memory::Access;
use crate::tensor::part::Part;
use crate::tensor::storage::Ownership;
use crate::tensor::types::sealed::Sealed;
use crate::tensor::types::{AsView, Tensor, TensorMut, TensorViewMut};

/// # Safety
///
/// Both have one type of element, and `to` is borrowed exclusively.
unsafe fn copy(to: Part<'_>, from: Part<'_>) -> Result<()> {
    let device = &to.storage.device;
    Device::require_together([("source", &from.storage.device), ("self", device)])?;
    if to.dims() != from.dims() {
        return Err(Error::argument(format!(
            "a tensor of shape {:?} cannot be copied to one of shape {:?}",
            from.dims(),
            to.dims()
        )));
    }
    let is_raw = [to, from].iter().any(|part| part.storage.ownership == Ownership::Raw);
    if is_raw && to.overlaps(from) {
        return Err(Error::argument(
            "the source and the destination overlap in memory; copy through another tensor",
        ));
    }
    if device.is_recording() {
        // SAFETY: this only records the copy.
        return unsafe { to.overwrite(from) };
    }
    let is_captured = device.is_capturing()?;
    if let Some(stream) = device.stream() {
        from.acquire(stream, Access::Read)?;
        from.storage.memory.keep_for_graph(stream)?;
    }
    // SAFETY: by the caller's promise and the checks above, and its stream has acquired the source.
    let queued = unsafe { to.overwrite(from) };
    let released = device.stream().map_or(Ok(()), |stream| from.release(stream, Access::Read));
    queued.and(released)?;
    to.note_replaced()?;

    let mut faults = CallFaults::default();
    faults.note_launch(is_captured);
    faults.finish(device, [(from, Access::Read), (to, Access::Write)].into_iter(), Ok(()))
}

macro_rules! copy_from {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T: Element, S: Shape> $name<$($life,)? T, S> {
            /// Replaces every element by that of `source`, which has the same extents and is on the same device. This does
            /// not wait, and a fault that has spoiled `source` spoils this tensor too.
            pub fn copy_from<Other: Shape>(&mut self, source: &impl AsView<T, Other>) -> Result<()> {
                // SAFETY: both hold `T`, and this one is borrowed exclusively.
                unsafe { copy((*self).part(), source.part()) }
            }
        }
    )*};
}
copy_from!(Tensor, TensorViewMut<'_>, TensorMut<'_>);
