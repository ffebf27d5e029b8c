//! The record that a failed guard writes, and sets of such records.

use std::ops::Range;
use std::sync::Mutex;

use croq_core::plan::{INDEX_LIMIT, Plan, fill_in};

use crate::device::lock;
use crate::error::{Error, ErrorKind, Result};

/// Every plan that has run. A record names one by its position, which a graph may hold on to.
static PLANS: Mutex<Vec<&'static Plan>> = Mutex::new(Vec::new());

/// The number by which the guards of `plan` are to report.
pub(crate) fn register(plan: &'static Plan) -> u64 {
    let mut plans = lock(&PLANS);
    plans.push(plan);
    plans.len() as u64 - 1
}

/// `Fault` in `guards.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Record {
    is_taken: u32,
    function: u32,
    guard: u32,
    /// Kernels leave it alone. A graph sets it in each replay.
    pub(super) is_replayed: u32,
    values: [i64; 2],
}

impl Record {
    /// The fault in it, if a guard has failed.
    pub fn error(&self) -> Option<Error> {
        if self.is_taken == 0 {
            return None;
        }
        let [first, second] = self.values.map(|value| match value.unsigned_abs() == INDEX_LIMIT as u64 {
            true => format!("{value} or beyond"),
            false => value.to_string(),
        });
        let plan = lock(&PLANS).get(self.function as usize).copied();
        Some(match plan.and_then(|plan| Some((&plan.name, plan.guards.get(self.guard as usize)?))) {
            Some((name, guard)) => {
                Error::new(ErrorKind::Fault, fill_in(guard, [&first, &second])).in_function(name)
            }
            // A replay that nobody has waited for may be writing it just now.
            None => Error::new(ErrorKind::Fault, "a guard has failed in a kernel that is still running"),
        })
    }
}

/// The records in one allocation on a GPU.
pub(super) const RECORDS: usize = 1024;
pub(super) const ALLOCATION_BYTES: usize = RECORDS * size_of::<Record>();

/// Where a record lies in the allocation at `start`.
pub(super) fn address_of(start: u64, index: usize) -> u64 {
    start + (index * size_of::<Record>()) as u64
}

/// The records that `wanted` names, each with its index, from the allocation at `start`. `copy` is called at most
/// once, with an address inside that allocation and room for bytes that do not reach past its end.
pub(super) fn download(
    start: u64,
    wanted: &RecordSet,
    copy: impl FnOnce(u64, &mut [u8]) -> Result<()>,
) -> Result<Vec<(usize, Record)>> {
    let span = wanted.span();
    if span.is_empty() {
        return Ok(Vec::new());
    }
    let mut records = vec![Record::default(); span.len()];
    // SAFETY: a record is integers without padding, so any bytes are one.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(records.as_mut_ptr().cast(), size_of_val(&records[..])) };
    copy(address_of(start, span.start), bytes)?;
    Ok(span.zip(records).filter(|(index, _)| wanted.contains(*index)).collect())
}

/// Some of the records of one allocation, as a bit for each.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordSet([u64; RECORDS / 64]);

impl RecordSet {
    pub fn of(index: usize) -> RecordSet {
        let mut set = RecordSet::default();
        set.0[index / 64] = 1 << (index % 64);
        set
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; RECORDS / 64]
    }

    pub fn add(&mut self, other: &RecordSet) {
        for (word, added) in self.0.iter_mut().zip(&other.0) {
            *word |= added;
        }
    }

    pub fn remove(&mut self, other: &RecordSet) {
        for (word, removed) in self.0.iter_mut().zip(&other.0) {
            *word &= !removed;
        }
    }

    /// From its first record through its last.
    fn span(&self) -> Range<usize> {
        let (Some(first), Some(last)) =
            (self.0.iter().position(|&word| word != 0), self.0.iter().rposition(|&word| word != 0))
        else {
            return 0..0;
        };
        let start = 64 * first + self.0[first].trailing_zeros() as usize;
        let end = 64 * (last + 1) - self.0[last].leading_zeros() as usize;
        start..end
    }
}
