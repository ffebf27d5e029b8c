//! A tensor without its types.

use bytemuck::Zeroable;
use croq_core::plan::Type;

use super::part::Part;
use super::window::Window;
use crate::base::element::Element;
use crate::base::error::{Error, Result, out_of_memory};
use crate::device::canaries::Canaries;
use crate::device::faults::fault::{Recipient, Report};
use crate::device::faults::taint::TensorTaint;
use crate::device::memory::Memory;
use crate::device::{Device, canaries};

/// Whose memory a tensor is over, which decides how the fault of a call that writes it is reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// Its own, so every read goes through it.
    Owned,
    /// Safe code has lent it, and will read it directly.
    Lent,
    /// Unsafe code has given its address, and is to wait for the device before it reads.
    Raw,
}

/// The memory, the type and the shape of a tensor.
pub(crate) struct Storage {
    pub(crate) device: Device,
    pub(crate) element: Type,
    pub(crate) dims: Vec<usize>,
    /// Where its elements lie in its memory, if another library has laid them out with gaps or in another order.
    window: Option<Box<Window>>,
    pub(crate) memory: Memory,
    /// They own the allocation, so they must be dropped after the memory.
    pub(crate) canaries: Option<Canaries>,
    pub(crate) ownership: Ownership,
    pub(crate) taint: TensorTaint,
}

/// The size of a tensor. The extents of an empty one must multiply without overflow too.
pub(crate) fn byte_size(element: Type, dims: &[usize]) -> Result<usize> {
    let size = dims.iter().try_fold(element.bytes() as isize, |size, &extent| {
        size.checked_mul(isize::try_from(extent.max(1)).ok()?)
    });
    let size =
        size.ok_or_else(|| Error::argument(format!("a tensor of shape {dims:?} is too large to address")))?;
    Ok(if dims.contains(&0) { 0 } else { size as usize })
}

/// The size of a tensor, which must have `length` elements.
pub(crate) fn checked_size(element: Type, dims: &[usize], length: usize) -> Result<usize> {
    let bytes = byte_size(element, dims)?;
    match bytes / element.bytes() as usize {
        count if count == length => Ok(bytes),
        count => Err(Error::argument(format!(
            "a tensor of shape {dims:?} has {count} elements, but the data has {length}"
        ))),
    }
}

impl Storage {
    pub(crate) fn new(device: &Device, element: Type, dims: Vec<usize>, memory: Memory) -> Storage {
        Storage {
            device: device.clone(),
            element,
            dims,
            window: None,
            memory,
            canaries: None,
            ownership: Ownership::Owned,
            taint: TensorTaint::default(),
        }
    }

    /// # Safety
    ///
    /// As for [`Memory::borrowed`], of all the elements from `address`.
    pub(crate) unsafe fn borrowed(
        device: &Device,
        element: Type,
        dims: Vec<usize>,
        address: u64,
    ) -> Result<Storage> {
        let bytes = byte_size(element, &dims)?;
        if bytes > 0 && (address == 0 || !address.is_multiple_of(element.bytes().into())) {
            return Err(Error::argument(format!(
                "the address {address:#x} is null or not aligned for `{element}`"
            )));
        }
        // SAFETY: by the caller's promise.
        let memory = unsafe { Memory::borrowed(device.stream(), address, bytes) };
        Ok(Storage { ownership: Ownership::Raw, ..Storage::new(device, element, dims, memory) })
    }

    /// Gives it the shape and the strides of `window`, which reaches from the first byte of its memory through the last.
    #[cfg(any(feature = "candle", feature = "ndarray"))]
    pub(super) fn set_window(&mut self, window: Window) {
        assert_eq!(window.reach() * self.element.bytes() as usize, self.memory.bytes());
        self.dims = window.dims().to_vec();
        self.window = (!window.is_dense).then(|| Box::new(window));
    }

    /// All its elements.
    pub(crate) fn whole(&self) -> Part<'_> {
        Part { storage: self, window: self.window.as_deref() }
    }

    /// Waits, and gives the faults that a read is to report. Nobody counts as told of them yet.
    pub(crate) fn faults(&self) -> Result<Report> {
        let taint = self.taint.get();
        if taint.follows_a_graph() {
            // The calls that have read this replay's output must learn of its fault before the next replay replaces that.
            self.device.ledger().wait_for_all()?;
        }
        let mut report = self.device.ledger().wait_to_read()?;
        report.merge(&taint.resolve(self.device.stream())?);
        Ok(report)
    }

    /// Waits, and fails if a fault has spoiled it.
    pub(crate) fn check(&self) -> Result<()> {
        let report = self.faults()?;
        self.taint.note_reported(&report);
        report.deliver(Recipient::Reader)
    }

    /// Prepares for another library to read it, where taint cannot follow. This waits only if it may be spoiled.
    pub(crate) fn export(&self) -> Result<()> {
        if self.device.is_capturing()? {
            self.device.stream().map_or(Ok(()), |stream| self.memory.keep_for_graph(stream))?;
            self.device.ledger().add_untracked(&self.taint.get());
            self.taint.note_feeds_a_graph();
            return Ok(());
        }
        if self.taint.get().is_empty() { Ok(()) } else { self.check() }
    }

    /// On the CPU this is usually the same memory.
    pub(crate) fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        if T::TYPE == Type::Bool || !self.memory.suits_a_vec_of::<T>() {
            return self.whole().to_vec();
        }
        let length = self.whole().len();
        self.check()?;
        // SAFETY: the global allocator gave it with the layout of this many, and any pattern is a value of `T`.
        Ok(unsafe { Vec::from_raw_parts(self.memory.into_raw()? as *mut T, length, length) })
    }

    pub(crate) fn zeroed(device: &Device, element: Type, dims: Vec<usize>) -> Result<Storage> {
        let bytes = byte_size(element, &dims)?;
        if canaries::are_wanted() {
            // SAFETY: a storage drops its memory before its canaries.
            let (canaries, memory) = unsafe { Canaries::around(device.stream(), bytes)? };
            return Ok(Storage { canaries: Some(canaries), ..Storage::new(device, element, dims, memory) });
        }
        let memory = Memory::zeroed(device.stream(), bytes, element.bytes() as usize)?;
        Ok(Storage::new(device, element, dims, memory))
    }

    /// Its memory as one whole allocation, which the caller is to free after the work of its device.
    pub(crate) fn into_raw(self) -> Result<u64> {
        if self.canaries.is_some() { self.memory.duplicate()?.into_raw() } else { self.memory.into_raw() }
    }

    /// If it has canaries, this waits and checks them.
    pub(crate) fn check_canaries(&self, function: &str, name: &str) -> Result<()> {
        self.canaries.as_ref().map_or(Ok(()), |canaries| canaries.check(function, name))
    }
}

pub(crate) fn zeroed_vec<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| out_of_memory(length * size_of::<T>(), "the host"))
}
