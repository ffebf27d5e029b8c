//! A view without its types: some elements of a [`Storage`], and the reads and writes of just those.
//!
//! Faults and the order of streams are tracked for the storage as a whole.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::recording::{self, Step, hold_off_replays};
use super::storage::{Contents, Storage, checked_size, zeroed_vec};
use super::window::{Window, dense_strides};
use crate::backend::cuda::stream::Stream;
use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::device::memory::{ALIGNMENT, Access, Memory};
use crate::device::rows::{RowAxis, Rows};

/// The elements that a tensor or a view covers.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub(crate) storage: &'a Arc<Storage>,
    /// Without one, it is all of a dense storage.
    pub(super) window: Option<&'a Window>,
}

/// The tensors of a call, each with what the call may do to it.
pub(crate) trait Operands<'a>: Iterator<Item = (Part<'a>, Access)> + Clone {}

impl<'a, I: Iterator<Item = (Part<'a>, Access)> + Clone> Operands<'a> for I {}

impl<'a> Part<'a> {
    pub(crate) fn dims(self) -> &'a [usize] {
        self.window.map_or(&self.storage.dims, Window::dims)
    }

    /// The elements from one index to the next, along each axis.
    pub(crate) fn strides(self) -> Vec<usize> {
        self.window.map_or_else(|| dense_strides(self.dims()), |window| window.strides().to_vec())
    }

    pub(crate) fn stride(self, axis: usize) -> usize {
        self.window.map_or_else(|| self.dims()[axis + 1..].iter().product(), |window| window.strides()[axis])
    }

    pub(super) fn to_window(self) -> Window {
        self.window.map_or_else(|| Window::dense(self.dims()), |window| *window)
    }

    pub(crate) fn len(self) -> usize {
        self.dims().iter().product()
    }

    pub(crate) fn is_dense(self) -> bool {
        self.window.is_none_or(|window| window.is_dense)
    }

    /// Whether it has every element of its storage.
    pub(crate) fn is_whole(self) -> bool {
        self.window.is_none() || self.len() == self.storage.dims.iter().product::<usize>()
    }

    /// Whether another thread may be writing its storage: the other half of a split, or any of it by replaying a graph.
    pub(crate) fn has_other_writers(self) -> bool {
        self.window.is_some_and(|window| window.is_split)
            || self.storage.is_written_by_a_graph.load(Ordering::Relaxed)
    }

    fn element_bytes(self) -> usize {
        self.storage.element.bytes() as usize
    }

    /// The address of its first element. If it has none, any address that is aligned.
    pub(crate) fn address(self) -> u64 {
        match self.window {
            None => self.storage.memory.address(),
            Some(window) if window.dims().contains(&0) => ALIGNMENT as u64,
            Some(window) => self.storage.memory.address() + (window.offset * self.element_bytes()) as u64,
        }
    }

    /// The bytes from its first element through its last, with the gaps.
    pub(crate) fn reach(self) -> usize {
        self.window.map_or(self.storage.memory.bytes(), |window| window.reach() * self.element_bytes())
    }

    /// It must have elements.
    pub(crate) fn rows(self) -> Rows {
        let (row, outer) = self.dims().split_last().expect("a tensor has an axis");
        let axis = |(axis, &extent): (usize, &usize)| -> RowAxis {
            RowAxis { extent, stride: self.stride(axis) * self.element_bytes() }
        };
        let axes = outer.iter().enumerate().rev().map(axis).collect();
        Rows { address: self.address(), row_bytes: row * self.element_bytes(), axes }
    }

    /// As [`Part::rows`], but a dense part is one row.
    pub(super) fn longest_rows(self) -> Rows {
        match self.is_dense() {
            true => Rows { address: self.address(), row_bytes: self.reach(), axes: Default::default() },
            false => self.rows(),
        }
    }

    /// Its bytes, if it is dense. The result must not outlive it, and tells the storage of no use.
    fn dense_memory(self) -> Option<Memory> {
        let home = self.storage.memory.home();
        // SAFETY: the range lies in the storage, which stays allocated for as long.
        self.is_dense().then(|| unsafe { Memory::borrowed(home, self.address(), self.reach()) })
    }

    /// The error for a part that is not dense. `subject` names it, and `reason` says why it must be.
    pub(crate) fn not_dense(self, subject: &str, reason: &str) -> Error {
        Error::argument(format!(
            "{subject} is a strided view, of shape {:?} with strides {:?}, but {reason}; copy it to a tensor of its own \
             with `copy_from`",
            self.dims(),
            self.strides()
        ))
    }

    /// How a use is ordered among streams. A write beside this part could make the storage forget a read of it, so such a
    /// read counts as a write.
    fn ordering(self, access: Access) -> Access {
        if self.has_other_writers() { Access::Write } else { access }
    }

    /// As [`Memory::acquire`].
    pub(crate) fn acquire(self, stream: &Stream, access: Access) -> Result<()> {
        self.storage.memory.acquire(stream, self.ordering(access))
    }

    /// As [`Memory::release`].
    pub(crate) fn release(self, stream: &Stream, access: Access) -> Result<()> {
        self.storage.memory.release(stream, self.ordering(access))
    }

    pub(crate) fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        self.storage.check()?;
        self.download()
    }

    /// Its elements after the work so far, whether or not a fault has spoiled them.
    pub(crate) fn download<T: Element>(self) -> Result<Vec<T>> {
        self.storage.device.refuse_in_a_recording("read a tensor")?;
        let _replays = hold_off_replays([self]);
        let Some(memory) = self.dense_memory() else { return self.duplicate()?.whole().download() };
        let mut values = zeroed_vec::<T::Plain>(self.len())?;
        memory.read(bytemuck::cast_slice_mut(&mut values))?;
        Ok(T::from_plain(values))
    }

    /// A dense copy on the same device, after the work so far. It takes none of the faults.
    pub(crate) fn duplicate(self) -> Result<Arc<Storage>> {
        let copy = Storage::allocate(
            &self.storage.device,
            self.storage.element,
            self.dims(),
            Contents::Overwritten,
        )?;
        // SAFETY: it is new, and has this part's shape and stream.
        unsafe { copy.whole().overwrite(self) }.map(|()| copy)
    }

    /// Replaces its elements by those of `from`, and leaves the faults of both as they are.
    ///
    /// # Safety
    ///
    /// Nothing else uses its elements. `from` has its shape and type and none of those elements, and has its stream or has
    /// been acquired by that.
    pub(crate) unsafe fn overwrite(self, from: Part<'_>) -> Result<()> {
        if self.len() == 0 {
            return Ok(());
        }
        if self.storage.device.is_recording() {
            recording::keep(from, Access::Read, false)?;
            recording::keep(self, Access::Write, true)?;
            recording::push(Step::Copy { to: self.rows(), from: from.rows() });
            return Ok(());
        }
        let _replays = hold_off_replays([self, from]);
        // SAFETY: by the caller's promise.
        self.storage.memory.change(|home| unsafe { self.rows().copy_from(&from.rows(), home) })?;
        from.storage.memory.update_lender()
    }

    /// # Safety
    ///
    /// Nothing else uses its elements.
    pub(crate) unsafe fn write<T: Element>(self, data: &[T]) -> Result<()> {
        checked_size(self.storage.element, self.dims(), data.len())?;
        // SAFETY: by the caller's promise.
        unsafe { self.write_bytes(bytemuck::cast_slice(data)) }
    }

    /// # Safety
    ///
    /// Nothing else uses its elements, of which `bytes` holds a value for each.
    pub(super) unsafe fn write_bytes(self, bytes: &[u8]) -> Result<()> {
        self.storage.device.refuse_in_a_recording("copy from the host")?;
        let _replays = hold_off_replays([self]);
        if let Some(mut memory) = self.dense_memory() {
            self.storage.memory.join_readers()?;
            memory.write(bytes)?;
        } else {
            let Storage { device, element, .. } = &**self.storage;
            let wait = || -> Result<()> { device.stream().map_or(Ok(()), Stream::sync) };
            // A capture refuses this before it has been given an allocation.
            wait()?;
            let mut dense = Storage::allocate(device, *element, self.dims(), Contents::Overwritten)?;
            dense.exclusive().memory.write(bytes)?;
            // SAFETY: by the caller's promise, and the dense copy is new and has this part's shape and stream.
            unsafe { self.overwrite(dense.whole())? };
            wait()?;
        }
        self.note_replaced()
    }

    /// # Safety
    ///
    /// Nothing else uses its elements.
    pub(crate) unsafe fn fill<T: Element>(self, value: T) -> Result<()> {
        let element = bytemuck::bytes_of(&value);
        if self.storage.device.is_recording() {
            recording::keep(self, Access::Write, true)?;
            if self.len() > 0 {
                recording::push(Step::Fill { rows: self.longest_rows(), element: element.to_vec() });
            }
            return Ok(());
        }
        let _replays = hold_off_replays([self]);
        self.storage.memory.change(|home| match self.dense_memory() {
            Some(mut memory) => memory.fill(element),
            // SAFETY: by the caller's promise.
            None => unsafe { self.rows().fill(element, home) },
        })?;
        self.note_replaced()
    }

    /// Each of its elements has a new value. If those are all of the storage, that loses its faults.
    pub(crate) fn note_replaced(self) -> Result<()> {
        let Storage { taint, device, .. } = &**self.storage;
        // What is captured has not replaced anything yet.
        if !taint.is_empty() && self.is_whole() && !device.is_capturing()? {
            taint.clear();
        }
        Ok(())
    }

    /// Waits, and from then on takes the elements of the storage as they are.
    pub(crate) fn clear_fault(self) -> Result<()> {
        if !self.is_whole() {
            return Err(Error::argument(
                "a fault spoils a whole tensor, so it cannot be cleared through a part; call `clear_fault` on the tensor",
            ));
        }
        self.storage.faults()?;
        self.storage.taint.clear();
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Memory::normalise_bools`], of its own elements.
    pub(crate) unsafe fn normalise_bools(self, stream: Option<&Stream>) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.dense_memory() {
                Some(memory) => memory.normalise_bools(stream),
                None => self.rows().normalise_bools(stream),
            }
        }
    }

    /// Records the steps that make each of its elements 0 or 1. It has been kept for writing.
    pub(crate) fn record_normalising_bools(self) -> Result<()> {
        if !self.is_dense() {
            let dense = self.duplicate()?;
            dense.whole().record_normalising_bools()?;
            // SAFETY: this only records the copy, which has its shape and type.
            return unsafe { self.overwrite(dense.whole()) };
        }
        if self.len() > 0 {
            recording::push(Step::NormaliseBools(self.longest_rows()));
        }
        Ok(())
    }

    /// Whether some byte belongs to an element of each.
    pub(crate) fn overlaps(self, other: Part<'_>) -> bool {
        let end = |part: Part<'_>| -> u64 { part.address().saturating_add(part.reach() as u64) };
        if self.address().max(other.address()) >= end(self).min(end(other)) {
            return false;
        }
        let runs = |part: Part<'_>| -> (Vec<u64>, u64) {
            if part.is_dense() {
                return (vec![part.address()], part.reach() as u64);
            }
            let rows = part.rows();
            (rows.starts(), rows.row_bytes as u64)
        };
        let (starts, length) = runs(self);
        let (other_starts, other_length) = runs(other);
        starts.iter().any(|&start| {
            let next = other_starts.partition_point(|other| other + other_length <= start);
            other_starts.get(next).is_some_and(|&other| other < start + length)
        })
    }
}
