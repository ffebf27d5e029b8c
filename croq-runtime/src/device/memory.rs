//! Untyped memory on a device, and the order of its uses on several streams.
//!
//! Memory on a GPU has a home stream, which sees every write to it. Another stream waits for that only before its
//! first read since the last write, so weights can serve many streams at no cost.

use std::alloc::Layout;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lender::Lender;
use crate::backend::cuda::allocation::{Allocation, SharedWithGraphs, free_postponed};
use crate::backend::cuda::stream::Stream;
use crate::base::error::{Result, out_of_memory};

/// What vector accesses and TMA need.
pub(crate) const ALIGNMENT: usize = 16;
/// Streams come and go, so a list of them must not grow for ever.
const MAX_READERS: usize = 256;

enum Owner {
    Host(Layout),
    Stream(Allocation),
    Lender(Lender),
    Nobody,
}

/// Whether a use of memory may change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The graphs that use some memory.
#[derive(Default)]
struct Graphs {
    shared: Arc<SharedWithGraphs>,
    latest_capture: Option<u64>,
}

/// Bytes on a GPU, or with no stream, on the host.
pub(crate) struct Memory {
    home: Option<Stream>,
    address: u64,
    bytes: usize,
    owner: Owner,
    /// The other streams that have read it since it was last written.
    readers: Mutex<Vec<Stream>>,
    graphs: Mutex<Option<Graphs>>,
}

/// With the layout of a `Vec` of such elements if that happens to be aligned enough, so that it can become one.
fn allocate_on_host(bytes: usize, element_bytes: usize) -> Option<(u64, Layout)> {
    for alignment in [element_bytes, ALIGNMENT] {
        let layout = Layout::from_size_align(bytes, alignment).ok()?;
        // SAFETY: the caller's size is not zero.
        let pointer = std::ptr::NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) })?.as_ptr();
        if pointer.addr().is_multiple_of(ALIGNMENT) {
            return Some((pointer as u64, layout));
        }
        // SAFETY: it was allocated just now, with this layout.
        unsafe { std::alloc::dealloc(pointer, layout) };
    }
    None
}

impl Memory {
    fn new(home: Option<&Stream>, address: u64, bytes: usize, owner: Owner) -> Memory {
        let address = if bytes == 0 { ALIGNMENT as u64 } else { address };
        Memory {
            home: home.cloned(),
            address,
            bytes,
            owner,
            readers: Mutex::default(),
            graphs: Mutex::default(),
        }
    }

    /// # Safety
    ///
    /// The range stays allocated on the stream's device while this lives, and until the work queued by then is done.
    pub unsafe fn borrowed(home: Option<&Stream>, address: u64, bytes: usize) -> Memory {
        Memory::new(home, address, bytes, Owner::Nobody)
    }

    /// # Safety
    ///
    /// The range is one whole allocation, as [`Stream::allocate`] makes them, and nothing else frees it.
    pub unsafe fn adopted(home: &Stream, address: u64, bytes: usize) -> Memory {
        Memory::new(Some(home), address, bytes, Owner::Stream(Allocation { address, capture: None }))
    }

    /// Makes `lender`, who owns this borrowed memory, follow each use of it.
    pub fn set_lender(&mut self, lender: Lender) {
        self.owner = Owner::Lender(lender);
    }

    pub fn has_lender(&self) -> bool {
        matches!(self.owner, Owner::Lender(_))
    }

    pub fn zeroed(home: Option<&Stream>, bytes: usize, element_bytes: usize) -> Result<Memory> {
        let memory = Memory::to_overwrite(home, bytes, element_bytes)?;
        if let Some(stream) = memory.stream() {
            // SAFETY: the range was allocated just now.
            unsafe { stream.set(memory.address, 0, bytes)? };
        }
        Ok(memory)
    }

    /// On a GPU it holds whatever the pool has left there. On the host it holds zeros, since reading anything else is not defined.
    pub fn to_overwrite(home: Option<&Stream>, bytes: usize, element_bytes: usize) -> Result<Memory> {
        match home {
            _ if bytes == 0 => Ok(Memory::new(home, 0, 0, Owner::Nobody)),
            Some(stream) => {
                let allocation = stream.allocate(bytes)?;
                Ok(Memory::new(home, allocation.address, bytes, Owner::Stream(allocation)))
            }
            None => {
                let (address, layout) =
                    allocate_on_host(bytes, element_bytes).ok_or_else(|| out_of_memory(bytes, "the host"))?;
                Ok(Memory::new(None, address, bytes, Owner::Host(layout)))
            }
        }
    }

    pub fn home(&self) -> Option<&Stream> {
        self.home.as_ref()
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it is the host's, and laid out as a `Vec<T>` of its size is.
    pub fn suits_a_vec_of<T>(&self) -> bool {
        matches!(self.owner, Owner::Host(layout) if layout.align() == align_of::<T>())
    }

    /// Leaves the freeing to the caller, after the home stream's work.
    pub fn into_raw(mut self) -> Result<u64> {
        self.join_readers()?;
        self.owner = Owner::Nobody;
        Ok(self.address)
    }

    /// The stream for work on its bytes, of which an empty tensor needs none.
    fn stream(&self) -> Option<&Stream> {
        self.home.as_ref().filter(|_| self.bytes > 0)
    }

    /// Makes the home stream wait for every read so far on other streams.
    pub fn join_readers(&self) -> Result<()> {
        let Some(home) = self.home() else { return Ok(()) };
        let mut readers = self.readers.lock();
        readers.iter().try_for_each(|reader| home.wait_stream(reader))?;
        readers.clear();
        Ok(())
    }

    /// Makes `stream` wait for the earlier uses that conflict with its next one. [`Memory::release`] must follow that work.
    pub fn acquire(&self, stream: &Stream, access: Access) -> Result<()> {
        let Some(home) = self.home() else { return Ok(()) };
        if access == Access::Write {
            return self.join_readers().and_then(|()| stream.wait_stream(home));
        }
        if home == stream || self.readers.lock().contains(stream) {
            return Ok(());
        }
        // In a capture this waits on the host, so the list is not locked meanwhile.
        stream.wait_stream(home)?;
        let mut readers = self.readers.lock();
        if !readers.contains(stream) {
            readers.push(stream.clone());
        }
        let evicted = (readers.len() > MAX_READERS).then(|| readers[0].clone());
        drop(readers);
        if let Some(evicted) = evicted {
            home.wait_stream(&evicted)?;
            self.readers.lock().retain(|reader| *reader != evicted);
        }
        Ok(())
    }

    /// Makes later uses wait for the work that `stream` has just been given.
    pub fn release(&self, stream: &Stream, access: Access) -> Result<()> {
        let Some(home) = self.home() else { return Ok(()) };
        if access == Access::Write || self.has_lender() {
            home.wait_for_latest(stream)?;
        }
        self.update_lender()
    }

    /// Puts its lender, if it has one, behind the work of the home stream.
    pub fn update_lender(&self) -> Result<()> {
        match (&self.owner, self.stream()) {
            (Owner::Lender(lender), Some(home)) => lender.wait_stream(home),
            _ => Ok(()),
        }
    }

    /// If `stream` is capturing a graph, this memory stays allocated for as long as that graph can run.
    pub fn keep_for_graph(&self, stream: &Stream) -> Result<()> {
        let Owner::Stream(Allocation { capture: None, .. }) = self.owner else { return Ok(()) };
        let Some(capture) = stream.capture()? else { return Ok(()) };
        let mut graphs = self.graphs.lock();
        let graphs = graphs.get_or_insert_default();
        if graphs.latest_capture.replace(capture.id) == Some(capture.id) {
            return Ok(());
        }
        capture.retain(graphs.shared.clone())
    }

    /// Makes each of its bytes 0 or 1, after the work so far on `stream`, which is `None` on the host.
    ///
    /// # Safety
    ///
    /// Nothing else uses it, and it has been acquired by that stream for writing.
    pub unsafe fn normalise_bools(&self, stream: Option<&Stream>) -> Result<()> {
        match stream {
            _ if self.bytes == 0 => {}
            // SAFETY: the range is this allocation.
            Some(stream) => unsafe { stream.normalise_bools(self.address, self.bytes)? },
            None => {
                // SAFETY: the range is this allocation, and the caller promises that nothing else uses it.
                let bytes = unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) };
                for byte in bytes {
                    *byte = u8::from(*byte != 0);
                }
            }
        }
        Ok(())
    }

    /// A copy on the same device, after the work queued so far.
    pub fn duplicate(&self) -> Result<Memory> {
        let copy = Memory::zeroed(self.home.as_ref(), self.bytes, 1)?;
        // SAFETY: it is new, and like this one.
        unsafe { copy.overwrite(self) }.map(|()| copy)
    }

    /// # Safety
    ///
    /// Nothing else uses it, and `from` is other memory of its size, which has its home or has been acquired by that.
    pub unsafe fn overwrite(&self, from: &Memory) -> Result<()> {
        self.join_readers()?;
        // SAFETY: by the caller's promise.
        unsafe { self.copy(self.address, from.address, self.bytes)? };
        self.update_lender()?;
        from.update_lender()
    }

    /// # Safety
    ///
    /// The ranges are on its device, and do not overlap.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match self.stream() {
                Some(stream) => stream.copy(to, from, bytes),
                None => {
                    std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes);
                    Ok(())
                }
            }
        }
    }

    /// Lets `queue` give the home stream some writes to it, in order with its other uses.
    pub fn change(&self, queue: impl FnOnce(Option<&Stream>) -> Result<()>) -> Result<()> {
        self.join_readers()?;
        self.stream().map_or(Ok(()), |stream| self.keep_for_graph(stream))?;
        let queued = queue(self.stream());
        self.update_lender().and(queued)
    }

    /// Repeats `element` all through it, without waiting.
    pub fn fill(&mut self, element: &[u8]) -> Result<()> {
        assert!(self.bytes.is_multiple_of(element.len()));
        self.change(|_| self.queue_fill(element))
    }

    /// Its caller has borrowed it exclusively.
    fn queue_fill(&self, element: &[u8]) -> Result<()> {
        let set = |offset: usize, byte: u8, bytes: usize| -> Result<()> {
            let address = self.address + offset as u64;
            // SAFETY: the range is in this allocation, which is borrowed exclusively.
            unsafe {
                match self.stream() {
                    Some(stream) => stream.set(address, byte, bytes),
                    None => {
                        (address as *mut u8).write_bytes(byte, bytes);
                        Ok(())
                    }
                }
            }
        };
        if self.bytes == 0 || element.iter().all(|byte| *byte == element[0]) {
            return set(0, element[0], self.bytes);
        }
        element.iter().enumerate().try_for_each(|(offset, byte)| set(offset, *byte, 1))?;
        let mut done = element.len();
        while done < self.bytes {
            let more = done.min(self.bytes - done);
            // SAFETY: as above, and the second range starts where the first can at most end.
            unsafe { self.copy(self.address + done as u64, self.address, more)? };
            done += more;
        }
        Ok(())
    }

    /// Replaces all of it, after the work queued so far.
    pub fn write(&mut self, from: &[u8]) -> Result<()> {
        assert_eq!(from.len(), self.bytes);
        self.join_readers()?;
        // SAFETY: the range is this allocation, which is borrowed exclusively, so `from` cannot overlap it.
        unsafe {
            match self.stream() {
                Some(stream) => stream.upload(self.address, from),
                None => self.copy(self.address, from.as_ptr() as u64, self.bytes),
            }
        }
    }

    /// Copies all of it, after the work queued so far.
    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        assert_eq!(to.len(), self.bytes);
        // SAFETY: the range is this allocation. A kernel on the CPU writes it only while it is borrowed exclusively.
        unsafe {
            match self.stream() {
                Some(stream) => stream.download(self.address, to),
                None => self.copy(to.as_mut_ptr() as u64, self.address, self.bytes),
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // If other streams may still be reading it, it is better lost than freed.
        if self.join_readers().is_err() {
            return;
        }
        let graphs = self.graphs.lock().take();
        match (&self.owner, &self.home) {
            (&Owner::Stream(allocation), Some(stream)) => match graphs {
                // SAFETY: this stream owns it, and frees it only after the work that is queued.
                None => unsafe { stream.free(allocation) },
                Some(Graphs { shared, .. }) => {
                    // SAFETY: as above, and only these graphs can use it later.
                    unsafe { shared.take_over(stream, allocation) };
                    drop(shared);
                    free_postponed();
                }
            },
            // This covers what others have queued through its address.
            (Owner::Lender(_), _) => self.update_lender().unwrap_or_else(|error| {
                tracing::warn!("a slice was not put behind the work that borrowed it: {error}");
            }),
            // SAFETY: it was allocated with this layout, and kernels on the CPU are done when they return.
            (Owner::Host(layout), _) => unsafe { std::alloc::dealloc(self.address as *mut u8, *layout) },
            _ => {}
        }
    }
}
