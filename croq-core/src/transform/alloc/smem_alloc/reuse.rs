//! Finds room for a buffer in memory that others use at other times, and inserts the barriers that this needs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::analysis::liveness::{Interference, Liveness, Point, is_transparent};
use crate::ir::{Buffer, Id, Level, Space, Stmt, StmtKind, Sync, flatten};

/// How many places the search tries for one buffer. With the next limit, it keeps compile time linear.
const MAX_ATTEMPTS: usize = 256;
/// How often segments are split at the ends of buffers. After that, a buffer holds all of each segment that it touches.
const MAX_SPLITS: usize = 64;

/// Bytes that the same buffers use, one after the other.
#[derive(Clone)]
struct Segment {
    end: u64,
    occupants: BTreeMap<Point, Id<Buffer>>,
}

/// The bytes that pass from one buffer to another at each point.
type Handovers = BTreeMap<Point, Vec<Range<u64>>>;

/// The shared memory that has been handed out so far.
pub(super) struct Memory<'a> {
    liveness: &'a Liveness,
    /// By their first bytes.
    segments: BTreeMap<u64, Segment>,
    splits: usize,
    handovers: Handovers,
    /// The buffers that must keep their memory to themselves.
    is_pinned: &'a dyn Fn(Id<Buffer>) -> bool,
}

/// Why a search has found no place.
#[derive(Default)]
pub(super) struct Miss {
    /// Two buffers that are live one after the other, but cannot share memory.
    pub pair: Option<[Id<Buffer>; 2]>,
}

impl<'a> Memory<'a> {
    pub fn new(liveness: &'a Liveness, is_pinned: &'a dyn Fn(Id<Buffer>) -> bool) -> Memory<'a> {
        Memory { liveness, segments: BTreeMap::new(), splits: 0, handovers: Handovers::new(), is_pinned }
    }

    /// The segments that have some of `bytes`, with their starts.
    fn overlapping(&self, bytes: &Range<u64>) -> impl Iterator<Item = (u64, &Segment)> {
        let first =
            self.segments.range(..=bytes.start).next_back().filter(|(_, segment)| segment.end > bytes.start);
        let start = first.map_or(bytes.start, |(start, _)| *start);
        self.segments.range(start..bytes.end).map(|(start, segment)| (*start, segment))
    }

    /// Where `buffer` would take `segment` from the occupant before it, and pass it to the one after. That is enough, since
    /// barriers already separate those two from the other occupants.
    fn handovers_in(&self, segment: &Segment, buffer: Id<Buffer>, miss: &mut Miss) -> Option<Vec<Point>> {
        let start = self.liveness.start(buffer);
        let before = segment.occupants.range(..=start).next_back().map(|(_, other)| [*other, buffer]);
        let after = segment.occupants.range(start..).next().map(|(_, other)| [buffer, *other]);
        let mut points = Vec::new();
        for pair @ [first, second] in before.into_iter().chain(after) {
            match self.liveness.handover(first, second) {
                Err(Interference::Overlap) => return None,
                Ok(point) if !pair.into_iter().any(self.is_pinned) => points.push(point),
                Ok(_) | Err(Interference::NoBarrier) => {
                    miss.pair.get_or_insert(pair);
                    return None;
                }
            }
        }
        Some(points)
    }

    /// The lowest offset below `end` at which `buffer` can have `size` bytes.
    pub fn find_room(&self, buffer: Id<Buffer>, size: u64, alignment: u64, end: u64) -> Result<u64, Miss> {
        let mut miss = Miss::default();
        let mut start = 0;
        for _ in 0..MAX_ATTEMPTS {
            if start >= end {
                break;
            }
            let bytes = start..start.saturating_add(size);
            match self
                .overlapping(&bytes)
                .find(|(_, segment)| self.handovers_in(segment, buffer, &mut miss).is_none())
            {
                Some((_, taken)) => start = taken.end.next_multiple_of(alignment),
                None => return Ok(start),
            }
        }
        Err(miss)
    }

    /// Gives `bytes` to `buffer`. They are either new, or have come from [`Memory::find_room`].
    pub fn occupy(&mut self, buffer: Id<Buffer>, bytes: Range<u64>) {
        self.split_at(bytes.start);
        self.split_at(bytes.end);
        let mut covered = Vec::new();
        let mut free_from = bytes.start;
        let mut handovers = Vec::new();
        for (start, segment) in self.overlapping(&bytes) {
            let points =
                self.handovers_in(segment, buffer, &mut Miss::default()).expect("the search has tried it");
            let common = start.max(bytes.start)..segment.end.min(bytes.end);
            handovers.extend(points.into_iter().map(|point| (point, common.clone())));
            covered.extend([free_from..start, start..segment.end]);
            free_from = segment.end;
        }
        covered.push(free_from..bytes.end);
        for range in covered.into_iter().filter(|range| !range.is_empty()) {
            let segment = self
                .segments
                .entry(range.start)
                .or_insert(Segment { end: range.end, occupants: BTreeMap::new() });
            segment.occupants.insert(self.liveness.start(buffer), buffer);
        }
        for (point, common) in handovers {
            let ranges = self.handovers.entry(point).or_default();
            match ranges.last_mut() {
                Some(last) if last.end == common.start => last.end = common.end,
                _ => ranges.push(common),
            }
        }
    }

    fn split_at(&mut self, byte: u64) {
        if let Some((_, segment)) = self.segments.range_mut(..byte).next_back()
            && segment.end > byte
            && self.splits < MAX_SPLITS
        {
            let upper = segment.clone();
            segment.end = byte;
            self.segments.insert(byte, upper);
            self.splits += 1;
        }
    }

    /// Before each handover, makes everything that uses shared memory come to rest.
    pub fn insert_barriers(self, body: &mut Vec<Stmt>) {
        if self.handovers.is_empty() {
            return;
        }
        let mut syncs = Vec::new();
        if flatten(body).iter().any(|stmt| stmt.async_unit().is_some()) {
            syncs.extend([Sync::StoreWait(Space::Shared), Sync::ProxyFence(Space::Shared)]);
        }
        syncs.push(Sync::Barrier(Level::Block));
        insert(body, &self.handovers, &syncs, &mut Point { step: 0, partition_step: None });
    }
}

/// `now` is the point at the start of `body`, and is moved to its end.
fn insert(body: &mut Vec<Stmt>, handovers: &Handovers, syncs: &[Sync], now: &mut Point) {
    for mut stmt in std::mem::take(body) {
        if is_transparent(&stmt) {
            insert(stmt.bodies_mut().remove(0), handovers, syncs, now);
            body.push(stmt);
            continue;
        }
        if let Some(ranges) = handovers.get(now) {
            body.extend(syncs.iter().map(|sync| stmt.sibling(StmtKind::Sync(*sync))));
            body.extend(
                ranges
                    .iter()
                    .map(|bytes| stmt.sibling(StmtKind::Renew(bytes.start as u32..bytes.end as u32))),
            );
        }
        match &mut now.partition_step {
            Some(partition_step) => *partition_step += 1,
            None => {
                if stmt.is_partition() {
                    let mut inside = Point { step: now.step, partition_step: Some(0) };
                    insert(stmt.bodies_mut().remove(0), handovers, syncs, &mut inside);
                }
                now.step += 1;
            }
        }
        body.push(stmt);
    }
}
