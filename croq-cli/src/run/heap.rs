//! The device memory that host code has allocated, and the copies that it asks for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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

/// The graphs that use it keep it, even once it has been freed.
pub struct Allocation {
    buffer: Buffer,
    is_freed: AtomicBool,
}

impl Allocation {
    pub fn is_freed(&self) -> bool {
        self.is_freed.load(Ordering::Relaxed)
    }

    /// Requires that it has `bytes` from `address` on.
    fn check_room(&self, address: u64, bytes: usize) -> Served<()> {
        let room = (self.buffer.address() + (self.buffer.bytes() - SLACK) as u64).saturating_sub(address);
        match bytes as u64 <= room {
            true => Ok(()),
            false => Err(Refusal::invalid(format!(
                "{bytes} bytes are asked for at {address:#x}, where cudaMalloc gave only {room}"
            ))),
        }
    }
}

/// Its table is locked only to look an address up or to change an entry, never while the device works.
#[derive(Default)]
pub struct Heap(Mutex<Table>);

#[derive(Default)]
struct Table {
    allocations: BTreeMap<u64, Arc<Allocation>>,
    /// The addresses of the freed allocations, the oldest first.
    quarantine: VecDeque<u64>,
    quarantined_bytes: usize,
}

impl Table {
    /// Takes freed allocations out of the quarantine until it holds at most `max_bytes`.
    fn evict(&mut self, max_bytes: usize) -> Vec<Arc<Allocation>> {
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
        self.0.lock().allocations.insert(address, Arc::new(Allocation { buffer, is_freed: false.into() }));
        Ok(address)
    }

    /// No stream but that of the allocation may still be using it.
    pub fn free(&self, address: u64) -> Served<()> {
        if address == 0 {
            return Ok(());
        }
        let mut table = self.0.lock();
        let Some(allocation) = table.allocations.get(&address).filter(|allocation| !allocation.is_freed())
        else {
            let message = format!("{address:#x} does not come from cudaMalloc, or has been freed");
            return Err(Refusal::invalid(message));
        };
        allocation.is_freed.store(true, Ordering::Relaxed);
        let bytes = allocation.buffer.bytes();
        table.quarantined_bytes += bytes;
        table.quarantine.push_back(address);
        let evicted = table.evict(QUARANTINE_BYTES);
        // Freeing can wait for the device.
        drop(table);
        drop(evicted);
        Ok(())
    }

    /// The allocation that `address` is in, if that is device memory.
    pub fn holder(&self, address: u64) -> Served<Option<Arc<Allocation>>> {
        let table = self.0.lock();
        match table.allocations.range(..=address).next_back() {
            Some((start, allocation)) if address - start >= allocation.buffer.bytes() as u64 => Ok(None),
            Some((_, allocation)) if allocation.is_freed() => {
                Err(Refusal::invalid(format!("{address:#x} is in memory that cudaFree has freed")))
            }
            found => Ok(found.map(|(_, allocation)| allocation.clone())),
        }
    }

    /// The allocation that holds all these bytes, or `None` if they are the host's and need not be `on_device`.
    pub fn checked_range(
        &self,
        address: u64,
        bytes: usize,
        on_device: bool,
    ) -> Served<Option<Arc<Allocation>>> {
        if address == 0 {
            return Err(Refusal::invalid("a pointer is null".to_string()));
        }
        match self.holder(address)? {
            Some(holder) => holder.check_room(address, bytes).map(|()| Some(holder)),
            None if on_device => Err(Refusal::invalid(format!("{address:#x} is not in device memory"))),
            None => Ok(None),
        }
    }

    /// The tensor at `address`, if that is in device memory. It is in order with the other work of `device` alone.
    pub fn find(
        &self,
        device: &Device,
        element: Type,
        dims: Vec<usize>,
        address: u64,
    ) -> Served<Option<Buffer>> {
        if self.checked_range(address, Buffer::size_of(element, &dims)?, false)?.is_none() {
            return Ok(None);
        }
        // SAFETY: it lies inside the allocation, which is freed after the work of all streams, and which graphs keep.
        Ok(Some(unsafe { Buffer::at(device, element, dims, address)? }))
    }

    /// The address is in device memory.
    pub fn set(&self, device: &Device, address: u64, byte: u8, bytes: usize) -> Served<()> {
        Ok(self
            .find(device, Type::U8, vec![bytes], address)?
            .map_or(Ok(()), |mut target| target.fill(byte))?)
    }

    /// The addresses say which way it goes.
    ///
    /// # Safety
    ///
    /// An address that is not the device's has this many bytes of the host's.
    pub unsafe fn copy(&self, device: &Device, [to, from]: [u64; 2], bytes: usize) -> Served<()> {
        let target = self.find(device, Type::U8, vec![bytes], to)?;
        let source = self.find(device, Type::U8, vec![bytes], from)?;
        // SAFETY: by the caller's promise.
        unsafe {
            match (target, source) {
                (Some(mut target), Some(source)) => target.copy_from(&source)?,
                (Some(mut target), None) => {
                    target.write(std::slice::from_raw_parts(from as *const u8, bytes))?
                }
                (None, Some(source)) => source.read(std::slice::from_raw_parts_mut(to as *mut u8, bytes))?,
                (None, None) => {
                    device.sync().map(|()| std::ptr::copy(from as *const u8, to as *mut u8, bytes))?
                }
            }
        }
        Ok(())
    }
}
