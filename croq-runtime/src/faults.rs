//! Faults that kernels record, and that the next wait reports.

use croq_core::plan::{INDEX_LIMIT, Plan, fill_in};

use crate::cuda::Gpu;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Memory;

/// The size of the prelude's `Fault`: four 32-bit words, then two 64-bit values.
const RECORD_BYTES: usize = 32;

/// Where the first guard to fail writes, and the functions that may have.
pub(crate) struct Record {
    memory: Memory,
    functions: Vec<&'static Plan>,
}

impl Record {
    pub fn new(gpu: Option<&'static Gpu>) -> Result<Record> {
        Ok(Record { memory: Memory::zeroed(gpu, RECORD_BYTES)?, functions: Vec::new() })
    }

    /// The prelude's `Faults`, for a launch of `plan`.
    pub fn argument(&mut self, plan: &'static Plan) -> [u64; 2] {
        let index = self.functions.iter().position(|known| std::ptr::eq(*known, plan)).unwrap_or_else(|| {
            self.functions.push(plan);
            self.functions.len() - 1
        });
        [self.memory.address(), index as u64]
    }

    /// The fault since the last time, if any.
    pub fn take(&mut self) -> Result<Option<Error>> {
        let functions = std::mem::take(&mut self.functions);
        let mut bytes = [0; RECORD_BYTES];
        if !functions.is_empty() {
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
        let plan = functions[word(4)];
        let message = fill_in(&plan.guards[word(8)], [&value(16), &value(24)]);
        Ok(Some(Error::new(ErrorKind::Fault, message).in_function(&plan.name)))
    }
}

/// One device's faults.
#[derive(Default)]
pub(crate) struct Faults {
    /// On a GPU, made for the first kernel that has a guard.
    record: Option<Record>,
    /// On the CPU a fault is known at once, but waits to be reported as a GPU's would be.
    pending: Option<Error>,
}

impl Faults {
    pub fn record(&mut self, gpu: &'static Gpu) -> Result<&mut Record> {
        let record = self.record.take().map_or_else(|| Record::new(Some(gpu)), Ok)?;
        Ok(self.record.insert(record))
    }

    pub fn defer(&mut self, fault: Error) {
        self.pending.get_or_insert(fault);
    }

    pub fn take(&mut self) -> Result<()> {
        let recorded = self.record.as_mut().map(Record::take).transpose()?.flatten();
        self.pending.take().or(recorded).map_or(Ok(()), Err)
    }
}
