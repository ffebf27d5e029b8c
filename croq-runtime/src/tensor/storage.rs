//! A tensor without its types.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::Zeroable;
use croq_core::plan::Type;
use smallvec::SmallVec;

use super::part::Part;
use super::recording::{self, Step};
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

/// The extents of a tensor, which are usually too few to need the heap.
pub(crate) type Dims = SmallVec<[usize; 4]>;

/// What a new tensor is to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Zeros,
    /// Every element will be written before any is read.
    Overwritten,
}

/// The memory, the type and the shape of a tensor. The tensor shares it with the graphs that use it.
pub(crate) struct Storage {
    pub(crate) device: Device,
    pub(crate) element: Type,
    pub(crate) dims: Dims,
    /// Where its elements lie in its memory, if another library has laid them out with gaps or in another order.
    window: Option<Box<Window>>,
    pub(crate) memory: Memory,
    /// They own the allocation, so they must be dropped after the memory.
    pub(crate) canaries: Option<Canaries>,
    pub(crate) ownership: Ownership,
    /// It borrows its memory, but unsafe code keeps that for as long as any graph that uses it.
    pub(crate) outlives_graphs: bool,
    pub(crate) taint: TensorTaint,
    /// A [`Graph`](crate::Graph) uses it, or has used it.
    pub(super) is_in_a_graph: AtomicBool,
    pub(super) is_written_by_a_graph: AtomicBool,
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
    pub(crate) fn new(device: &Device, element: Type, dims: &[usize], memory: Memory) -> Storage {
        Storage {
            device: device.clone(),
            element,
            dims: dims.into(),
            window: None,
            memory,
            canaries: None,
            ownership: Ownership::Owned,
            outlives_graphs: false,
            taint: TensorTaint::default(),
            is_in_a_graph: AtomicBool::new(false),
            is_written_by_a_graph: AtomicBool::new(false),
        }
    }

    /// # Safety
    ///
    /// As for [`Memory::borrowed`], of all the elements from `address`.
    pub(crate) unsafe fn borrowed(
        device: &Device,
        element: Type,
        dims: &[usize],
        address: u64,
    ) -> Result<Arc<Storage>> {
        let bytes = byte_size(element, dims)?;
        if bytes > 0 && (address == 0 || !address.is_multiple_of(element.bytes().into())) {
            return Err(Error::argument(format!(
                "the address {address:#x} is null or not aligned for `{element}`"
            )));
        }
        // SAFETY: by the caller's promise.
        let memory = unsafe { Memory::borrowed(device.stream(), address, bytes) };
        Ok(Arc::new(Storage { ownership: Ownership::Raw, ..Storage::new(device, element, dims, memory) }))
    }

    /// No graph may hold it, as none holds one that is borrowed or has just been made outside a capture.
    pub(crate) fn exclusive(self: &mut Arc<Storage>) -> &mut Storage {
        Arc::get_mut(self).expect("no graph holds it")
    }

    /// Gives it the shape and the strides of `window`, which reaches from the first byte of its memory through the last.
    #[cfg(any(feature = "candle", feature = "ndarray"))]
    pub(super) fn set_window(&mut self, window: Window) {
        assert_eq!(window.reach() * self.element.bytes() as usize, self.memory.bytes());
        self.dims = window.dims().into();
        self.window = (!window.is_dense).then(|| Box::new(window));
    }

    /// All its elements.
    pub(crate) fn whole(self: &Arc<Storage>) -> Part<'_> {
        Part { storage: self, window: self.window.as_deref() }
    }

    /// Waits, and gives the faults that a read is to report. Nobody counts as told of them yet.
    pub(crate) fn faults(&self) -> Result<Report> {
        self.device.refuse_in_a_recording("read a tensor")?;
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
        self.device.refuse_in_a_recording("hand a tensor to another library")?;
        if self.device.is_capturing()? {
            self.device.stream().map_or(Ok(()), |stream| self.memory.keep_for_graph(stream))?;
            self.device.ledger().add_untracked(&self.taint.get());
            self.taint.note_feeds_a_graph();
            return Ok(());
        }
        if self.taint.get().is_empty() { Ok(()) } else { self.check() }
    }

    /// On the CPU this is usually the same memory.
    pub(crate) fn into_vec<T: Element>(self: Arc<Storage>) -> Result<Vec<T>> {
        if T::TYPE == Type::Bool || !self.memory.suits_a_vec_of::<T>() {
            return self.whole().to_vec();
        }
        let length = self.whole().len();
        self.check()?;
        match Arc::try_unwrap(self) {
            // SAFETY: the global allocator gave it with the layout of this many, and any pattern is a value of `T`.
            Ok(own) => Ok(unsafe { Vec::from_raw_parts(own.memory.into_raw()? as *mut T, length, length) }),
            Err(shared) => shared.whole().download(),
        }
    }

    /// A tensor of its own. Inside a capture, each replay gives it those contents again.
    pub(crate) fn allocate(
        device: &Device,
        element: Type,
        dims: &[usize],
        contents: Contents,
    ) -> Result<Arc<Storage>> {
        let bytes = byte_size(element, dims)?;
        let new = |contents: Contents| -> Result<Arc<Storage>> {
            let (canaries, memory) = new_memory(device, bytes, element, contents)?;
            Ok(Arc::new(Storage { canaries, ..Storage::new(device, element, dims, memory) }))
        };
        if !device.is_recording() {
            return new(contents);
        }
        // It can be read before the first replay.
        let storage = recording::reuse(device, element, dims, bytes).map_or_else(
            || new(Contents::Zeros).and_then(|storage| recording::keep_new(&storage).map(|()| storage)),
            Ok,
        )?;
        if contents == Contents::Zeros && bytes > 0 {
            recording::push(Step::Fill { rows: storage.whole().longest_rows(), element: vec![0] });
        }
        Ok(storage)
    }

    /// Its memory as one whole allocation, which the caller is to free after the work of its device. That is a copy if a
    /// graph holds the memory.
    pub(crate) fn into_raw(self: Arc<Storage>) -> Result<u64> {
        match Arc::try_unwrap(self) {
            Ok(own) if own.canaries.is_none() => own.memory.into_raw(),
            Ok(own) => own.memory.duplicate()?.into_raw(),
            Err(shared) => shared.memory.duplicate()?.into_raw(),
        }
    }

    /// If it has canaries, this waits and checks them.
    pub(crate) fn check_canaries(&self, function: &str, name: &str) -> Result<()> {
        self.canaries.as_ref().map_or(Ok(()), |canaries| canaries.check(function, name))
    }
}

/// The memory must be dropped before the canaries, if there are any.
fn new_memory(
    device: &Device,
    bytes: usize,
    element: Type,
    contents: Contents,
) -> Result<(Option<Canaries>, Memory)> {
    let home = device.stream();
    if canaries::are_wanted() {
        // SAFETY: a storage drops its memory before its canaries, and so does a failure here.
        let (canaries, mut memory) = unsafe { Canaries::around(home, bytes)? };
        if contents == Contents::Overwritten {
            memory.fill(&[canaries::UNWRITTEN])?;
        }
        return Ok((Some(canaries), memory));
    }
    let allocate = if contents == Contents::Zeros { Memory::zeroed } else { Memory::to_overwrite };
    Ok((None, allocate(home, bytes, element.bytes() as usize)?))
}

pub(crate) fn zeroed_vec<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| out_of_memory(length * size_of::<T>(), "the host"))
}
