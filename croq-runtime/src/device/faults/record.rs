//! The record that a failed guard writes, and sets of such records.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use croq_core::plan::{INDEX_LIMIT, fill_in};
use parking_lot::Mutex;

use crate::backend::source::ModuleSource;
use crate::base::error::{Error, ErrorKind, Result};

/// What the faults of a source say. It outlasts a specialisation, and those of one function mostly share it.
struct Messages {
    function: &'static str,
    guards: Vec<String>,
}

/// Those of every source with guards that has run. A record names them by their position, which a graph may hold on to.
static SOURCES: Mutex<Vec<Messages>> = Mutex::new(Vec::new());

/// The number by which the guards of `source` are to report.
pub(crate) fn register(source: ModuleSource<'_>) -> u64 {
    let function = source.signature.name.as_str();
    let guards = &source.executable.guards;
    let mut sources = SOURCES.lock();
    let known = sources.iter().position(|known| known.function == function && known.guards == *guards);
    known.unwrap_or_else(|| {
        sources.push(Messages { function, guards: guards.clone() });
        sources.len() - 1
    }) as u64
}

/// `Fault` in `guards.cuh`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Record {
    is_taken: u32,
    function: u32,
    guard: u32,
    /// Kernels leave it alone. A graph sets it in each replay.
    pub(crate) is_replayed: u32,
    values: [i64; 2],
}

/// The number that stands for a guard in the record of a launch that has not run.
const SKIPPED: u32 = u32::MAX;

impl Record {
    /// The record of a launch of source number `function` that has not run, since its arguments are spoiled.
    pub fn of_skipped_launch(function: u64) -> Record {
        Record { is_taken: 1, function: function as u32, guard: SKIPPED, ..Record::default() }
    }

    /// Its first three words, which say which fault it holds.
    pub fn header(&self) -> [u32; 3] {
        [self.is_taken, self.function, self.guard]
    }

    /// The fault in it, if a guard has failed.
    pub fn error(&self) -> Option<Error> {
        if self.is_taken == 0 {
            return None;
        }
        let [first, second] = self.values.map(|value| match value.unsigned_abs() == INDEX_LIMIT as u64 {
            true => format!("{value} or beyond"),
            false => value.to_string(),
        });
        let sources = SOURCES.lock();
        let source = sources.get(self.function as usize);
        let guard = match self.guard {
            SKIPPED => {
                Some("it has not run, since it could loop for ever on the data that a fault has spoiled")
            }
            guard => source.and_then(|source| source.guards.get(guard as usize)).map(String::as_str),
        };
        Some(match source.map(|source| source.function).zip(guard) {
            Some((name, guard)) => {
                Error::new(ErrorKind::Fault, fill_in(guard, [&first, &second])).in_function(name)
            }
            // A replay that nobody has waited for may be writing it just now.
            None => Error::new(ErrorKind::Fault, "a guard has failed in a kernel that is still running"),
        })
    }
}

// `faults.ptx` steps through records of this size.
const _: () = assert!(size_of::<Record>() == 32);

/// The records in one allocation on a GPU.
pub(crate) const RECORDS: usize = 1024;
pub(crate) const ALLOCATION_BYTES: usize = RECORDS * size_of::<Record>();

/// Where a record lies in the allocation at `start`.
pub(crate) fn address_of(start: u64, index: usize) -> u64 {
    start + (index * size_of::<Record>()) as u64
}

/// The records that `wanted` names, each with its index, from the allocation at `start`. `copy` is called at most
/// once, with an address inside that allocation and room for bytes that do not reach past its end.
pub(crate) fn download(
    start: u64,
    wanted: &RecordSet,
    copy: impl FnOnce(u64, &mut [u8]) -> Result<()>,
) -> Result<Vec<(usize, Record)>> {
    let span = wanted.span();
    if span.is_empty() {
        return Ok(Vec::new());
    }
    let mut records = vec![Record::default(); span.len()];
    copy(address_of(start, span.start), bytemuck::cast_slice_mut(&mut records))?;
    Ok(span.zip(records).filter(|(index, _)| wanted.contains(*index)).collect())
}

/// Some of the records of one allocation, as a bit for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecordSet([u64; RECORDS / 64]);

impl RecordSet {
    pub fn of(index: usize) -> RecordSet {
        let mut set = RecordSet::default();
        set.0[index / 64] = 1 << (index % 64);
        set
    }

    pub fn bits(&self) -> [u64; RECORDS / 64] {
        self.0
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
