//! What one device knows of the faults of its calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::{Batch, Pending};
use super::fault::{Fault, Report, Thread};
use super::replay::Replayed;
use super::taint::Taint;
use crate::backend::cuda::event::Event;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

pub(crate) struct Ledger {
    /// Its batches share this, so a ledger always holds its stream exactly once.
    stream: Option<Arc<Stream>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The batch that records are being taken from.
    open: Option<Arc<Batch>>,
    /// The calls whose faults a wait for the device is to report.
    calls: Taint,
    /// Faults that have spoiled data which taint cannot follow, such as memory behind a raw address. The next read of
    /// any tensor of the device by this thread reports them, or with no thread, by any.
    untracked: BTreeMap<Option<Thread>, Taint>,
    /// Calls that are complete once the event is. A program may never wait, and its records must still be read.
    checkpoint: Option<(Event, Taint)>,
}

impl State {
    fn prune(&mut self) {
        self.calls.prune(Fault::is_due_to_anyone);
        self.untracked.retain(|_, taint| {
            taint.prune(Fault::is_due_to_anyone);
            !taint.is_empty()
        });
    }
}

impl Ledger {
    pub fn new(stream: Option<&Stream>) -> Ledger {
        Ledger { stream: stream.cloned().map(Arc::new), state: Mutex::default() }
    }

    /// A clear record and its address, for a call that is to run on the device's stream, which is not capturing.
    /// The stream's context must be current, and stays so.
    pub(crate) fn take_record(&self, sources: &[Replayed]) -> Result<(Pending, u64)> {
        let stream = self.stream.as_ref().expect("only a GPU has records");
        loop {
            if let Some(taken) = self.state.lock().open.as_ref().and_then(|batch| batch.take(sources)) {
                return Ok(taken);
            }
            // Threads that find a batch full together each open one, and the last of those stays open.
            let batch = Batch::new(stream)?;
            let full = self.state.lock().open.replace(batch);
            if let Some(full) = full {
                drop(full);
                self.advance_checkpoint(stream)?;
            }
            // Freeing a batch can free memory that has waited in another context.
            stream.enter()?;
        }
    }

    /// Reads the records of the last checkpoint, if the device has passed it, and sets the next.
    fn advance_checkpoint(&self, stream: &Stream) -> Result<()> {
        let checkpoint = self.state.lock().checkpoint.take();
        if let Some((event, calls)) = checkpoint {
            if !event.is_complete()? {
                self.state.lock().checkpoint = Some((event, calls));
                return Ok(());
            }
            calls.settle(stream)?;
        }
        let mut state = self.state.lock();
        state.prune();
        state.checkpoint = Some((Event::after(stream)?, state.calls.clone()));
        Ok(())
    }

    /// Enters calls that the device's stream runs, or has been made to follow.
    pub(crate) fn add(&self, calls: &Taint) {
        self.state.lock().calls.merge(calls);
    }

    /// The calls whose faults a wait for the device would report.
    pub(crate) fn calls(&self) -> Taint {
        self.state.lock().calls.clone()
    }

    /// As [`Ledger::add`], for those of another ledger. A device may only ever follow, so this drops what has been read since.
    pub(crate) fn follow(&self, calls: &Taint) {
        let mut state = self.state.lock();
        state.calls.merge(calls);
        state.prune();
    }

    /// Enters taint that the next read by this thread is to report, whichever tensor of the device it is of.
    pub fn add_untracked(&self, taint: &Taint) {
        let mut calls = taint.clone();
        let replayed = calls.take_replayed();
        let mut state = self.state.lock();
        for each in replayed {
            state.untracked.entry(None).or_default().merge(&each.into());
        }
        state.untracked.entry(Some(Thread::current())).or_default().merge(&calls);
    }

    /// Waits for the device, and gives the faults of its calls that are due to this thread.
    pub fn wait_for_all(&self) -> Result<Report> {
        self.wait_for(self.calls())
    }

    /// Waits for the device, and gives the faults that any read by this thread is to report.
    pub fn wait_to_read(&self) -> Result<Report> {
        let mut untracked = Taint::default();
        let state = self.state.lock();
        for taint in [None, Some(Thread::current())].iter().filter_map(|key| state.untracked.get(key)) {
            untracked.merge(taint);
        }
        drop(state);
        self.wait_for(untracked)
    }

    fn wait_for(&self, taint: Taint) -> Result<Report> {
        let stream = self.stream.as_deref();
        stream.map_or(Ok(()), Stream::sync)?;
        let mut report = taint.resolve(stream)?;
        report.retain(|fault| fault.is_due_to(Thread::current()));
        self.state.lock().prune();
        Ok(report)
    }
}
