//! Faults that kernels record, and that the next wait reports.

use std::sync::Mutex;

use croq_core::plan::{INDEX_LIMIT, Plan, fill_in};

use crate::cuda::Stream;
use crate::device::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;

/// The size of the prelude's `Fault`: four 32-bit words, then two 64-bit values.
const RECORD_BYTES: usize = 32;

/// Every plan that has run. A record names one by its position, which a graph may hold on to.
static PLANS: Mutex<Vec<&'static Plan>> = Mutex::new(Vec::new());

/// The number by which the guards of `plan` are to report.
pub(crate) fn register(plan: &'static Plan) -> u64 {
    let mut plans = lock(&PLANS);
    plans.push(plan);
    plans.len() as u64 - 1
}

/// Where the first guard to fail writes.
pub(crate) struct Record {
    pub memory: Memory,
    /// Something may have written it since it was last read.
    is_pending: bool,
}

impl Record {
    pub fn new(stream: Option<&Stream>) -> Result<Record> {
        Ok(Record { memory: Memory::zeroed(stream, RECORD_BYTES, 8)?, is_pending: true })
    }

    fn for_good(home: &Stream) -> Result<Record> {
        // SAFETY: it is never freed.
        let memory =
            unsafe { Memory::borrowed(Some(home), home.gpu.allocate_for_good(RECORD_BYTES)?, RECORD_BYTES) };
        Ok(Record { memory, is_pending: true })
    }

    /// The fault since the last time, if any.
    pub fn take(&mut self) -> Result<Option<Error>> {
        let mut bytes = [0; RECORD_BYTES];
        if std::mem::take(&mut self.is_pending) {
            self.memory.read(&mut bytes)?;
        }
        let word = |at: usize| -> usize {
            u32::from_ne_bytes(std::array::from_fn(|byte| bytes[at + byte])) as usize
        };
        let value = |at: usize| -> String {
            match i64::from_ne_bytes(std::array::from_fn(|byte| bytes[at + byte])) {
                clamped if clamped.unsigned_abs() == INDEX_LIMIT as u64 => format!("{clamped} or beyond"),
                exact => exact.to_string(),
            }
        };
        if word(0) == 0 {
            return Ok(None);
        }
        self.memory.write(&[0; RECORD_BYTES])?;
        let plan = lock(&PLANS)[word(4)];
        let message = fill_in(&plan.guards[word(8)], [&value(16), &value(24)]);
        Ok(Some(Error::new(ErrorKind::Fault, message).in_function(&plan.name)))
    }
}

/// One device's faults.
#[derive(Default)]
pub(crate) struct Faults {
    /// On a GPU, made for the first kernel that has a guard.
    record: Option<Record>,
    /// For those in graphs, which may be replayed at any time, even after the device is dropped.
    captured: Option<Record>,
    /// On the CPU a fault is known at once, but waits to be reported as a GPU's would be.
    pending: Option<Error>,
}

impl Faults {
    /// The record for a launch on `stream`, of a device whose own is `home`.
    pub fn record(&mut self, home: &Stream, stream: &Stream) -> Result<&Record> {
        let is_captured = stream.is_capturing()?;
        let place = if is_captured { &mut self.captured } else { &mut self.record };
        let record = place
            .take()
            .map_or_else(|| if is_captured { Record::for_good(home) } else { Record::new(Some(home)) }, Ok)?;
        Ok(place.insert(Record { is_pending: true, ..record }))
    }

    /// How many it has made, each of which holds its stream.
    pub fn records(&self) -> usize {
        self.record.iter().chain(&self.captured).count()
    }

    pub fn defer(&mut self, fault: Error) {
        self.pending.get_or_insert(fault);
    }

    pub fn take(&mut self) -> Result<()> {
        self.captured.iter_mut().for_each(|record| record.is_pending = true);
        let mut first = self.pending.take();
        for record in self.record.iter_mut().chain(&mut self.captured) {
            first = first.or(record.take()?);
        }
        first.map_or(Ok(()), Err)
    }
}
