//! The records of calls in graphs. A graph may be replayed at any time, so these are never freed, and are read anew
//! by each wait that concerns them.
//!
//! The host clears a record when it finds a fault there, and keeps the fault. The graph marks the record in each
//! replay. So a record that is marked and has no fault shows that the latest replay went well.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fault::{Fault, Origin};
use super::record;
use super::record::{ALLOCATION_BYTES, RECORDS, Record, RecordSet};
use crate::backend::cuda::gpu::Gpu;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// One allocation of records.
struct Page {
    gpu: &'static Gpu,
    address: u64,
    /// Held from reading records to clearing them, so that each fault is found once. No launch takes it.
    reading: Mutex<()>,
    /// The fault of the latest replay, for each record that has one.
    faults: Mutex<BTreeMap<usize, Arc<Fault>>>,
}

/// For each context, the page that records are being taken from, and how many have been.
static OPEN: Mutex<Vec<(&'static Page, usize)>> = Mutex::new(Vec::new());

/// Records of one page.
#[derive(Clone)]
pub(crate) struct Replayed {
    page: &'static Page,
    records: RecordSet,
    /// Faults up to this number do not count, since the data that they spoiled has been replaced.
    pub dismissed: u64,
}

impl Replayed {
    /// A record for a call that `stream` is capturing, and its address.
    pub fn take(stream: &Stream) -> Result<(Replayed, u64)> {
        let mut open = OPEN.lock();
        open.retain(|(_, taken)| *taken < RECORDS);
        let at = match open.iter().position(|(page, _)| std::ptr::eq(page.gpu, stream.gpu)) {
            Some(at) => at,
            None => {
                let address = stream.gpu.allocate_for_good(ALLOCATION_BYTES)?;
                let page =
                    Page { gpu: stream.gpu, address, reading: Mutex::new(()), faults: Mutex::default() };
                open.push((Box::leak(Box::new(page)), 0));
                open.len() - 1
            }
        };
        let (page, index) = open[at];
        open[at].1 += 1;
        let address = record::address_of(page.address, index);
        // SAFETY: the byte is in the page, which is never freed.
        unsafe { stream.set(address + offset_of!(Record, is_replayed) as u64, 1, 1)? };
        Ok((Replayed { page, records: RecordSet::of(index), dismissed: 0 }, address))
    }

    pub fn merge_into(&self, all: &mut Vec<Replayed>) {
        match all.iter_mut().find(|other| std::ptr::eq(other.page, self.page)) {
            Some(other) => {
                other.records.add(&self.records);
                other.dismissed = other.dismissed.min(self.dismissed);
            }
            None => all.push(self.clone()),
        }
    }

    /// The start of their page and the records there, if that is in the context of `stream`.
    pub fn place_on(&self, stream: &Stream) -> Option<(u64, RecordSet)> {
        std::ptr::eq(self.page.gpu, stream.gpu).then_some((self.page.address, self.records))
    }

    /// Waits for `stream`, and reads the records.
    pub fn look(&self, stream: &Stream) -> Result<()> {
        let _reading = self.page.reading.lock();
        let records = record::download(self.page.address, &self.records, |address, bytes| {
            // SAFETY: the range is in the page, which is never freed.
            unsafe { stream.download(address, bytes) }
        })?;
        for (index, record) in records {
            if let Some(error) = record.error() {
                self.page.faults.lock().insert(index, Fault::new(error, Origin::a_replay()));
                let address = record::address_of(self.page.address, index);
                // SAFETY: as above.
                unsafe { stream.upload(address, &[0; size_of::<Record>()])? };
            } else if record.is_replayed != 0 {
                let mut faults = self.page.faults.lock();
                if faults.get(&index).is_some_and(|old| old.is_known_to_anyone()) {
                    faults.remove(&index);
                }
            }
        }
        Ok(())
    }

    /// The faults that they held when they were last read.
    pub fn faults(&self) -> Vec<Arc<Fault>> {
        let faults = self.page.faults.lock();
        let held = faults.iter().filter(|(index, _)| self.records.contains(**index)).map(|(_, fault)| fault);
        held.filter(|fault| fault.origin.number > self.dismissed).cloned().collect()
    }
}
