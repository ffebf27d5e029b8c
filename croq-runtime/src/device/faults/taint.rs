//! The faults that have spoiled some data, or may have.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::batch::Pending;
use super::fault::{Fault, Report, Thread, next_number};
use super::record::RecordSet;
use super::replay::Replayed;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// Its size depends on the batches in flight and not on the calls, so merging two takes constant time.
#[derive(Clone, Default)]
pub(crate) struct Taint {
    found: Report,
    pending: SmallVec<[Pending; 1]>,
    replayed: Vec<Replayed>,
}

/// Whether some data will be spoiled by the time that a stream comes to it.
pub(crate) enum Spoilage {
    Sure,
    /// It will be if one of these records holds a fault. Each set comes with the start of its allocation.
    Possible(Vec<(u64, RecordSet)>),
}

impl From<Pending> for Taint {
    fn from(pending: Pending) -> Taint {
        Taint { pending: SmallVec::from_buf([pending]), ..Taint::default() }
    }
}

impl From<Replayed> for Taint {
    fn from(replayed: Replayed) -> Taint {
        Taint { replayed: vec![replayed], ..Taint::default() }
    }
}

impl From<Arc<Fault>> for Taint {
    fn from(fault: Arc<Fault>) -> Taint {
        let mut taint = Taint::default();
        taint.found.add(&fault);
        taint
    }
}

impl Taint {
    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && self.pending.is_empty() && self.replayed.is_empty()
    }

    pub fn follows_a_graph(&self) -> bool {
        !self.replayed.is_empty()
    }

    pub(crate) fn merge(&mut self, other: &Taint) {
        self.found.merge(&other.found);
        for pending in &other.pending {
            if !self.pending.iter_mut().any(|known| known.absorb(pending)) {
                self.pending.push(pending.clone());
            }
        }
        for replayed in &other.replayed {
            replayed.merge_into(&mut self.replayed);
        }
    }

    /// Replaces the records that have been read by their faults.
    fn simplify(&mut self) {
        self.pending.retain(|pending| pending.drain_settled(&mut self.found));
    }

    /// Drops the records that were clear, and the faults that `keeps` rejects.
    pub(crate) fn prune(&mut self, keeps: impl Fn(&Fault) -> bool) {
        self.simplify();
        if !self.found.is_empty() {
            self.found.retain(keeps);
        }
    }

    pub(crate) fn take_replayed(&mut self) -> Vec<Replayed> {
        std::mem::take(&mut self.replayed)
    }

    /// Reads the records of its calls, which must be complete, and leaves those of graphs alone.
    pub(crate) fn settle(&self, stream: &Stream) -> Result<()> {
        self.pending.iter().try_for_each(|pending| pending.settle(stream))
    }

    /// What a launch on `stream`, which follows all its calls, must look at. This seldom waits for the stream.
    pub fn spoilage(&mut self, stream: &Stream, is_captured: bool) -> Result<Spoilage> {
        let of_graphs = self.replayed.iter().filter_map(|replayed| replayed.place_on(stream));
        let mut allocations: Vec<(u64, RecordSet)> = of_graphs.collect();
        // A graph outlives the records of plain calls, and may be replayed on other data.
        if is_captured {
            return Ok(Spoilage::Possible(allocations));
        }
        self.prune(|fault| !fault.is_acknowledged_by(Thread::current()));
        if !self.found.is_empty() {
            return Ok(Spoilage::Sure);
        }
        // Another stream could free its records too early, and only a new look tells whether a graph's fault still counts.
        let of_calls: Option<Vec<(u64, RecordSet)>> =
            self.pending.iter().map(|pending| pending.place_on(stream)).collect();
        if let Some(of_calls) = of_calls
            && self.replayed.iter().all(|replayed| replayed.faults().is_empty())
        {
            allocations.extend(of_calls);
            return Ok(Spoilage::Possible(allocations));
        }
        stream.sync()?;
        let is_clean = self.clone().resolve(Some(stream))?.is_empty();
        Ok(if is_clean { Spoilage::Possible(Vec::new()) } else { Spoilage::Sure })
    }

    /// Its faults, but for those that this thread has acknowledged. Its calls must be complete, and on a GPU `stream` is
    /// one that has just been waited for.
    pub fn resolve(mut self, stream: Option<&Stream>) -> Result<Report> {
        if let Some(stream) = stream {
            self.settle(stream)?;
            self.replayed.iter().try_for_each(|replayed| replayed.look(stream))?;
        }
        self.simplify();
        for fault in self.replayed.iter().flat_map(Replayed::faults) {
            self.found.add(&fault);
        }
        self.found.retain(|fault| !fault.is_acknowledged_by(Thread::current()));
        Ok(self.found)
    }
}

/// The taint of one tensor.
#[derive(Default)]
pub(crate) struct TensorTaint {
    /// Whether the taint is not empty, so that a call on clean tensors takes no lock.
    is_set: AtomicBool,
    /// A graph reads it, and taint cannot follow a replay.
    feeds_a_graph: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taint: Taint,
    /// A read of the tensor has reported its faults up to this number.
    reported: u64,
}

impl State {
    fn forget_reported(&mut self) {
        let reported = std::mem::take(&mut self.reported);
        let is_reported = |fault: &Fault| -> bool {
            fault.origin.number <= reported || fault.is_known_to(Thread::current())
        };
        self.taint.prune(|fault| !is_reported(fault));
        for replayed in &mut self.taint.replayed {
            for fault in replayed.faults().iter().filter(|fault| is_reported(fault)) {
                replayed.dismissed = replayed.dismissed.max(fault.origin.number);
            }
        }
    }
}

impl TensorTaint {
    pub fn is_empty(&self) -> bool {
        !self.is_set.load(Ordering::Acquire)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.is_set.store(!state.taint.is_empty(), Ordering::Release);
    }

    pub fn get(&self) -> Taint {
        let mut copy = Taint::default();
        self.merge_into(&mut copy);
        copy
    }

    pub(crate) fn merge_into(&self, all: &mut Taint) {
        if !self.is_empty() {
            self.change(|state| {
                state.taint.simplify();
                all.merge(&state.taint);
            });
        }
    }

    pub(crate) fn add(&self, taint: &Taint) {
        self.change(|state| state.taint.merge(taint));
    }

    /// A read of the tensor has given this report.
    pub fn note_reported(&self, report: &Report) {
        if !report.is_empty() {
            self.change(|state| state.reported = report.latest());
        }
    }

    /// This thread is writing the tensor anew. It is taken to be dealing with the faults that it knows of, and with
    /// those that a read of the tensor has reported. Any other stays, since the write may cover only a part.
    pub fn forget_reported(&self) {
        if self.is_empty() {
            return;
        }
        self.change(State::forget_reported);
    }

    /// As [`TensorTaint::forget_reported`] and then [`TensorTaint::merge_into`], for a call that writes the tensor.
    pub(crate) fn merge_unreported_into(&self, all: &mut Taint) {
        if !self.is_empty() {
            self.change(|state| {
                state.forget_reported();
                all.merge(&state.taint);
            });
        }
    }

    /// All its elements have been replaced. A graph that writes it may still spoil them later.
    pub fn clear(&self) {
        if self.is_empty() {
            return;
        }
        self.change(|state| {
            let mut replayed = state.taint.take_replayed();
            for each in &mut replayed {
                each.dismissed = next_number();
            }
            *state = State { taint: Taint { replayed, ..Taint::default() }, reported: 0 };
        });
    }

    pub(crate) fn feeds_a_graph(&self) -> bool {
        self.feeds_a_graph.load(Ordering::Relaxed)
    }

    pub fn note_feeds_a_graph(&self) {
        self.feeds_a_graph.store(true, Ordering::Relaxed);
    }
}
