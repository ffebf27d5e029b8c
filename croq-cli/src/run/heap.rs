//! The device memory that host code has allocated, and the copies that it asks for.

use std::collections::{BTreeMap, VecDeque};

use croq_core::plan::Type;
use croq_runtime::__command::Buffer;
use croq_runtime::Device;
use parking_lot::Mutex;

use super::refusal::{Refusal, Served};

/// Each allocation is this much longer than was asked for, so that a pointer just past its end is known for one.
const SLACK: usize = 256;
/// The latest allocations to be freed are held back, up to these limits, so that a use of one is known for that.
const QUARANTINE_BYTES: usize = 256 << 20;
const QUARANTINE_LENGTH: usize = 4096;

struct Allocation {
    buffer: Buffer,
    is_freed: bool,
}

/// Its table is locked only to look an address up or to change an entry, never while the device works.
#[derive(Default)]
pub struct Heap(Mutex<Table>);

#[derive(Default)]
struct Table {
    allocations: BTreeMap<u64, Allocation>,
    /// The addresses of the freed allocations, the oldest first.
    quarantine: VecDeque<u64>,
    quarantined_bytes: usize,
}

impl Table {
    /// Takes freed allocations out of the quarantine until it holds at most `max_bytes`.
    fn evict(&mut self, max_bytes: usize) -> Vec<Allocation> {
        let mut evicted = Vec::new();
        while (self.quarantined_bytes > max_bytes || self.quarantine.len() > QUARANTINE_LENGTH)
            && let Some(address) = self.quarantine.pop_front()
            && let Some(allocation) = self.allocations.remove(&address)
        {
            self.quarantined_bytes -= allocation.buffer.bytes();
            evicted.push(allocation);
        }
        evicted
    }
}

impl Heap {
    pub fn allocate(&self, device: &Device, bytes: usize) -> Served<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        let padded = bytes.saturating_add(SLACK).min(isize::MAX as usize);
        let buffer = Buffer::zeroed(device, Type::U8, vec![padded]).or_else(|_| {
            let evicted = self.0.lock().evict(0);
            drop(evicted);
            Buffer::zeroed(device, Type::U8, vec![padded])
        })?;
        let address = buffer.address();
        self.0.lock().allocations.insert(address, Allocation { buffer, is_freed: false });
        Ok(address)
    }

    pub fn free(&self, address: u64) -> Served<()> {
        if address == 0 {
            return Ok(());
        }
        let mut table = self.0.lock();
        let Some(allocation) = table.allocations.get_mut(&address).filter(|allocation| !allocation.is_freed)
        else {
            let message = format!("{address:#x} does not come from cudaMalloc, or has been freed");
            return Err(Refusal::invalid(message));
        };
        allocation.is_freed = true;
        let bytes = allocation.buffer.bytes();
        table.quarantined_bytes += bytes;
        table.quarantine.push_back(address);
        let evicted = table.evict(QUARANTINE_BYTES);
        // Freeing can wait for the device.
        drop(table);
        drop(evicted);
        Ok(())
    }

    /// The tensor at `address`, if that is in device memory.
    pub fn find(
        &self,
        device: &Device,
        element: Type,
        dims: Vec<usize>,
        address: u64,
    ) -> Served<Option<Buffer>> {
        let table = self.0.lock();
        let Some((start, Allocation { buffer, is_freed })) = table.allocations.range(..=address).next_back()
        else {
            return Ok(None);
        };
        let offset = address - start;
        if offset >= buffer.bytes() as u64 {
            return Ok(None);
        }
        if *is_freed {
            return Err(Refusal::invalid(format!("{address:#x} is in memory that cudaFree has freed")));
        }
        let room = ((buffer.bytes() - SLACK) as u64).saturating_sub(offset);
        // SAFETY: it is given out only if it lies inside the allocation, which is freed in the order of the one stream.
        let part = unsafe { Buffer::at(device, element, dims, address)? };
        match part.bytes() as u64 <= room {
            true => Ok(Some(part)),
            false => Err(Refusal::invalid(format!(
                "{} bytes are asked for at {address:#x}, where cudaMalloc gave only {room}",
                part.bytes()
            ))),
        }
    }

    fn bytes_at(&self, device: &Device, address: u64, bytes: usize) -> Served<Option<Buffer>> {
        if address == 0 {
            Err(Refusal::invalid("a pointer is null".to_string()))
        } else {
            self.find(device, Type::U8, vec![bytes], address)
        }
    }

    pub fn set(&self, device: &Device, address: u64, byte: u8, bytes: usize) -> Served<()> {
        let not_there = || -> Refusal { Refusal::invalid(format!("{address:#x} is not in device memory")) };
        if bytes == 0 {
            Ok(())
        } else {
            Ok(self.bytes_at(device, address, bytes)?.ok_or_else(not_there)?.fill(byte)?)
        }
    }

    /// The addresses say which way it goes. `on_device` is where the caller has said that each is.
    ///
    /// # Safety
    ///
    /// An address that is not the device's has this many bytes of the host's.
    pub unsafe fn copy(
        &self,
        device: &Device,
        [to, from]: [u64; 2],
        bytes: usize,
        on_device: [bool; 2],
    ) -> Served<()> {
        if bytes == 0 {
            return Ok(());
        }
        let target = self.bytes_at(device, to, bytes)?;
        let source = self.bytes_at(device, from, bytes)?;
        if (on_device[0] && target.is_none()) || (on_device[1] && source.is_none()) {
            return Err(Refusal::invalid(
                "the kind of a cudaMemcpy says device memory where the pointer is not".to_string(),
            ));
        }
        // SAFETY: by the caller's promise.
        unsafe {
            match (target, source) {
                (Some(mut target), Some(source)) => target.copy_from(&source)?,
                (Some(mut target), None) => {
                    target.write(std::slice::from_raw_parts(from as *const u8, bytes))?
                }
                (None, Some(source)) => source.read(std::slice::from_raw_parts_mut(to as *mut u8, bytes))?,
                (None, None) => std::ptr::copy(from as *const u8, to as *mut u8, bytes),
            }
        }
        Ok(())
    }
}
