//! Rows of bytes with gaps between them, and the copies between two such places on one device.

use smallvec::SmallVec;

use super::memory::Memory;
use crate::backend::cuda::own_kernels::CopyAxis;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// One of the axes along which rows are laid out.
#[derive(Clone, Copy)]
pub(crate) struct RowAxis {
    pub extent: usize,
    /// The bytes from one index to the next.
    pub stride: usize,
}

/// Where the rows of a tensor lie. There is at least one, and none is empty.
#[derive(Clone)]
pub(crate) struct Rows {
    pub address: u64,
    pub row_bytes: usize,
    /// The innermost axis comes first.
    pub axes: SmallVec<[RowAxis; 8]>,
}

impl Rows {
    /// Rows of the same number and length that follow each other from `address`.
    pub fn packed_at(&self, address: u64) -> Rows {
        let mut packed = Rows { address, ..self.clone() };
        let mut stride = self.row_bytes;
        for axis in &mut packed.axes {
            axis.stride = stride;
            stride *= axis.extent;
        }
        packed
    }

    /// The address of each row, in ascending order.
    pub fn starts(&self) -> Vec<u64> {
        let mut starts = vec![self.address];
        for &RowAxis { extent, stride } in &self.axes {
            let mut all = Vec::with_capacity(starts.len() * extent);
            for index in 0..extent {
                all.extend(starts.iter().map(|start| start + (index * stride) as u64));
            }
            starts = all;
        }
        starts.sort_unstable();
        starts
    }

    /// Replaces the rows by those of `from`, after the work so far on `stream`, which is `None` on the host.
    ///
    /// # Safety
    ///
    /// Both lie on that device and have the same extents. Nothing else uses these rows, and none of them overlaps a row of
    /// `from` other than the one that it is given.
    pub unsafe fn copy_from(&self, from: &Rows, stream: Option<&Stream>) -> Result<()> {
        let axes = self.joined_axes(from);
        // SAFETY: by the caller's promise, and the axes cover just the rows of each.
        unsafe {
            match (stream, &axes[..]) {
                (Some(_), [_]) if self.address == from.address => Ok(()),
                (Some(stream), [run]) => stream.copy(self.address, from.address, run.extent as usize),
                (Some(stream), _) => stream.copy_strided(self.address, from.address, &axes),
                (None, _) => {
                    copy_on_host(self.address, from.address, &axes);
                    Ok(())
                }
            }
        }
    }

    /// The axes of a copy from `from`, with the bytes of a row as the first. An axis that carries on from the one before it
    /// on both sides becomes part of that one.
    fn joined_axes(&self, from: &Rows) -> SmallVec<[CopyAxis; 8]> {
        let mut joined = SmallVec::new();
        let mut last = CopyAxis { extent: self.row_bytes as u64, to_stride: 1, from_stride: 1 };
        for (to, from) in self.axes.iter().zip(&from.axes).filter(|(axis, _)| axis.extent > 1) {
            let next = CopyAxis {
                extent: to.extent as u64,
                to_stride: to.stride as u64,
                from_stride: from.stride as u64,
            };
            if next.to_stride == last.to_stride * last.extent
                && next.from_stride == last.from_stride * last.extent
            {
                last.extent *= next.extent;
            } else {
                joined.push(std::mem::replace(&mut last, next));
            }
        }
        joined.push(last);
        joined
    }

    /// Repeats `element` all through the rows, without waiting.
    ///
    /// # Safety
    ///
    /// They lie on the device of `stream`, and nothing else uses them.
    pub unsafe fn fill(&self, element: &[u8], stream: Option<&Stream>) -> Result<()> {
        let mut first_row = self.clone();
        for axis in &mut first_row.axes {
            axis.stride = 0;
        }
        // SAFETY: by the caller's promise, and the first row is given its own bytes.
        unsafe {
            Memory::borrowed(stream, self.address, self.row_bytes).fill(element)?;
            self.copy_from(&first_row, stream)
        }
    }

    /// Makes each byte of the rows 0 or 1, and leaves the gaps alone.
    ///
    /// # Safety
    ///
    /// As for [`Rows::fill`].
    pub unsafe fn normalise_bools(&self, stream: Option<&Stream>) -> Result<()> {
        let bytes = self.axes.iter().fold(self.row_bytes, |bytes, axis| bytes * axis.extent);
        let spare = Memory::zeroed(stream, bytes, 1)?;
        let packed = self.packed_at(spare.address());
        // SAFETY: by the caller's promise, and the spare memory is new and holds as many rows.
        unsafe {
            packed.copy_from(self, stream)?;
            spare.normalise_bools(stream)?;
            self.copy_from(&packed, stream)
        }
    }
}

/// # Safety
///
/// As for [`Rows::copy_from`], of the host's memory that these axes reach. The first counts neighbouring bytes.
unsafe fn copy_on_host(to: u64, from: u64, axes: &[CopyAxis]) {
    // SAFETY: by the caller's promise.
    unsafe {
        match axes {
            [] => {}
            [run] => std::ptr::copy(from as *const u8, to as *mut u8, run.extent as usize),
            [inner @ .., outer] => {
                for index in 0..outer.extent {
                    copy_on_host(to + index * outer.to_stride, from + index * outer.from_stride, inner);
                }
            }
        }
    }
}
