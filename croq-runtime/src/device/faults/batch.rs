//! The records of the calls on one stream. Each serves one call, and is read once, after that call is complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::fault::{Fault, Origin, Report};
use super::record;
use super::record::{ALLOCATION_BYTES, RECORDS, RecordSet};
use super::replay::Replayed;
use crate::backend::cuda::allocation::Allocation;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// One allocation of records, which are handed out in order.
pub(crate) struct Batch {
    stream: Arc<Stream>,
    allocation: Allocation,
    /// Whether any record has been read. Until then, a call that passes taint on need not lock the state.
    is_any_settled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each record that has been handed out, its call.
    origins: Vec<Origin>,
    /// The records that have been read.
    settled: RecordSet,
    faults: Vec<(usize, Arc<Fault>)>,
    /// The records of graphs whose output the call of a record has read. What they hold counts as that call's.
    sources: Vec<(usize, Replayed)>,
}

impl Batch {
    /// The stream must not be capturing.
    pub fn new(stream: &Arc<Stream>) -> Result<Arc<Batch>> {
        let allocation = stream.allocate(ALLOCATION_BYTES)?;
        let batch = Batch {
            stream: stream.clone(),
            allocation,
            is_any_settled: AtomicBool::new(false),
            state: Mutex::default(),
        };
        // SAFETY: the range was allocated just now.
        unsafe { stream.set(allocation.address, 0, ALLOCATION_BYTES)? };
        Ok(Arc::new(batch))
    }

    /// A clear record for a call of this thread, and its address, unless none is left.
    pub fn take(self: &Arc<Batch>, sources: &[Replayed]) -> Option<(Pending, u64)> {
        let mut state = self.state.lock();
        let index = state.origins.len();
        if index == RECORDS {
            return None;
        }
        state.origins.push(Origin::this_call());
        state.sources.extend(sources.iter().map(|source| (index, source.clone())));
        let pending = Pending { batch: self.clone(), records: RecordSet::of(index) };
        Some((pending, record::address_of(self.allocation.address, index)))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: only launches on this stream were given its records, and no call holds one any more.
        unsafe { self.stream.free(self.allocation) };
    }
}

/// Records of one batch that may not have been read yet.
#[derive(Clone)]
pub(crate) struct Pending {
    batch: Arc<Batch>,
    records: RecordSet,
}

impl Pending {
    /// Takes in the records of `other`, if they are of the same batch.
    pub fn absorb(&mut self, other: &Pending) -> bool {
        let is_same_batch = Arc::ptr_eq(&self.batch, &other.batch);
        if is_same_batch {
            self.records.add(&other.records);
        }
        is_same_batch
    }

    /// The start of their allocation and the records there, if their calls ran on `stream`.
    pub fn place_on(&self, stream: &Stream) -> Option<(u64, RecordSet)> {
        (*self.batch.stream == *stream).then_some((self.batch.allocation.address, self.records))
    }

    /// Gives up the records that have been read, and adds their faults to `found`. It returns whether any are left.
    pub fn drain_settled(&mut self, found: &mut Report) -> bool {
        if !self.batch.is_any_settled.load(Ordering::Acquire) {
            return true;
        }
        let state = self.batch.state.lock();
        for (_, fault) in state.faults.iter().filter(|(index, _)| self.records.contains(*index)) {
            found.add(fault);
        }
        self.records.remove(&state.settled);
        !self.records.is_empty()
    }

    /// Reads the records, whose calls must be complete. `idle` is any stream of their context that is not capturing.
    pub fn settle(&self, idle: &Stream) -> Result<()> {
        let Batch { stream, allocation, .. } = &*self.batch;
        let mut unread = self.records;
        // One look at each graph serves all the calls that have read its output.
        let mut graphs = Vec::new();
        {
            let state = self.batch.state.lock();
            unread.remove(&state.settled);
            for (_, source) in state.sources.iter().filter(|(index, _)| unread.contains(*index)) {
                source.merge_into(&mut graphs);
            }
        }
        if unread.is_empty() {
            return Ok(());
        }

        // New calls take their records from this batch, so it is not locked while the host waits.
        let records = record::download(allocation.address, &unread, |address, bytes| {
            // SAFETY: the range is in the batch's allocation, which the stream had made before those calls.
            unsafe { stream.gpu.download_aside(address, bytes) }
        })?;
        graphs.iter().try_for_each(|graph| graph.look(idle))?;

        // Another thread may have read some of the same records meanwhile.
        let mut state = self.batch.state.lock();
        unread.remove(&state.settled);
        let mut found = Vec::new();
        for (index, record) in records.into_iter().filter(|(index, _)| unread.contains(*index)) {
            if let Some(error) = record.error() {
                found.push((index, Fault::new(error, state.origins[index])));
            }
        }
        for (index, source) in state.sources.iter().filter(|(index, _)| unread.contains(*index)) {
            found.extend(source.faults().into_iter().map(|fault| (*index, fault)));
        }
        state.faults.extend(found);
        state.sources.retain(|(index, _)| !unread.contains(*index));
        state.settled.add(&unread);
        self.batch.is_any_settled.store(true, Ordering::Release);
        Ok(())
    }
}
