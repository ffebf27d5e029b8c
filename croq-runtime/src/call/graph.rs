//! Records calls once, and replays them as one.
//!
//! A capture leaves the device's stream alone: its thread only lists the steps. On a GPU the list then becomes a CUDA graph, and
//! on the CPU a replay goes through it. Either way a replay is ordered, and passes on faults, as one call on all its tensors.

use std::fmt;

use croq_core::plan::Arg;
use parking_lot::Mutex;

use super::faults::{CallFaults, follow_other_writers, inherited};
use super::submit::{faults_argument, run_kernel};
use crate::backend::cpu::checked::Subject;
use crate::backend::cuda::graph::GraphExec;
use crate::backend::cuda::stream::Stream;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::device::faults::record::Record;
use crate::device::memory::{Access, Memory};
use crate::tensor::part::Operands;
use crate::tensor::recording::{self, Kept, Module, RecordedLaunch, Recording, Step};

const RECORD_BYTES: usize = size_of::<Record>();
/// A launch that can be skipped tests one word.
const FLAG_BYTES: usize = size_of::<u32>();

/// Calls that [`Device::capture`] has recorded, with the output `T` of its closure.
///
/// It borrows nothing, and keeps alive the memory of every tensor that the calls use.
pub struct Graph<T = ()> {
    replay: Replay,
    output: T,
}

struct Replay {
    device: Device,
    /// One thread launches it at a time.
    work: Mutex<Work>,
    tensors: Vec<Kept>,
    /// The number of the source of the first launch that must not run on spoiled data.
    skippable: Option<u64>,
}

struct Work {
    on_gpu: Option<OnGpu>,
    /// On a GPU these only keep their modules loaded.
    steps: Vec<Step>,
}

struct OnGpu {
    graph: GraphExec,
    /// The record that all its guards share, and then the flag that skips a launch, if it needs either.
    faults: Option<Memory>,
}

impl Device {
    /// Records the calls, fills and copies that `work` makes on this thread, and runs none of them. Other threads go on using the
    /// device meanwhile.
    ///
    /// Whatever would wait for the device, copy from the host or use borrowed memory is an `Err` inside `work`.
    pub fn capture<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Graph<T>> {
        refuse_in_a_capture(self)?;
        let (Recording { mut steps, tensors, .. }, output) = recording::record(self, work)?;
        let skippable =
            launches(&steps).find(|launch| takes(launch, &Arg::SkipFlag)).map(|launch| launch.function);
        let on_gpu = self.stream().map(|stream| OnGpu::new(stream, &mut steps)).transpose()?;
        let work = Mutex::new(Work { on_gpu, steps });
        Ok(Graph { replay: Replay { device: self.clone(), work, tensors, skippable }, output })
    }
}

impl<T> Graph<T> {
    /// Runs the calls again, on what their tensors hold by then, and returns without waiting. A fault in any of them spoils all
    /// the tensors that the graph writes.
    pub fn launch(&self) -> Result<()> {
        self.replay.launch()
    }

    /// What the closure returned. A tensor that was made in it gets new values from each launch.
    pub fn output(&self) -> &T {
        &self.output
    }

    /// As [`Graph::output`], but exclusively.
    pub fn output_mut(&mut self) -> &mut T {
        &mut self.output
    }

    /// Takes the output away from the graph, which still writes its tensors.
    pub fn into_parts(self) -> (Graph, T) {
        (Graph { replay: self.replay, output: () }, self.output)
    }
}

impl<T> fmt::Debug for Graph<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Graph({} launches on {})",
            launches(&self.replay.work.lock().steps).count(),
            self.replay.device
        )
    }
}

fn refuse_in_a_capture(device: &Device) -> Result<()> {
    if device.is_recording() || device.is_capturing()? {
        return Err(Error::argument(
            "a graph cannot be captured or launched inside a capture; make its calls there instead",
        ));
    }
    Ok(())
}

fn launches(steps: &[Step]) -> impl Iterator<Item = &RecordedLaunch> {
    steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
}

fn takes(launch: &RecordedLaunch, arg: &Arg) -> bool {
    launch.prepared.launch().args.contains(arg)
}

impl Step {
    /// Runs it unless it is a launch, which it returns. `stream` is `None` on the CPU.
    ///
    /// # Safety
    ///
    /// Its tensors are on the device of `stream`, and outlive the work.
    unsafe fn run_unless_launch(&mut self, stream: Option<&Stream>) -> Result<Option<&mut RecordedLaunch>> {
        // SAFETY: by the caller's promise, and the borrows of its tensors were checked when it was recorded.
        unsafe {
            match self {
                Step::Fill { rows, element } => rows.fill(element, stream)?,
                Step::Copy { to, from } => to.copy_from(from, stream)?,
                Step::NormaliseBools(row) => {
                    Memory::borrowed(stream, row.address, row.row_bytes).normalise_bools(stream)?
                }
                Step::Launch(launch) => return Ok(Some(launch)),
            }
        }
        Ok(None)
    }
}

impl OnGpu {
    fn new(stream: &Stream, steps: &mut [Step]) -> Result<OnGpu> {
        let can_fault =
            launches(steps).any(|launch| takes(launch, &Arg::Faults) || takes(launch, &Arg::SkipFlag));
        let faults =
            can_fault.then(|| Memory::zeroed(Some(stream), RECORD_BYTES + FLAG_BYTES, 1)).transpose()?;
        let record = faults.as_ref().map_or(0, Memory::address);
        let flag = record + RECORD_BYTES as u64;
        let graph = GraphExec::capture(stream, |capturing| {
            for step in steps {
                // SAFETY: the graph is launched only by a replay, which keeps the tensors.
                let Some(launch) = (unsafe { step.run_unless_launch(Some(capturing))? }) else { continue };
                let RecordedLaunch { prepared, module: Module::Gpu(module), function } = launch else {
                    unreachable!("a recording has the launches of one device")
                };
                if let Some(parameter) = prepared.faults() {
                    parameter.set(faults_argument(record, *function));
                }
                if let Some(parameter) = prepared.skip_flag() {
                    parameter.set(flag);
                    // SAFETY: both lie in `faults`. The launch gets a copy of the record's first word, since its own guards
                    // could change that word before all its threads have tested it.
                    unsafe { capturing.copy(flag, record, FLAG_BYTES)? };
                }
                module.keep_for(stream);
                capturing.enter()?;
                // SAFETY: it was prepared for this module, and a replay keeps both that and the tensors.
                unsafe { module.launch(capturing, prepared)? };
            }
            Ok(())
        })?;
        Ok(OnGpu { graph, faults })
    }
}

impl Replay {
    fn operands(&self) -> impl Operands<'_> {
        self.tensors.iter().map(|kept| (kept.storage.whole(), kept.access))
    }

    /// The tensors as its faults are inherited from them. One loses those that have been reported only if a call would take
    /// them from it too.
    fn sources(&self) -> impl Operands<'_> {
        let access = |kept: &Kept| -> Access {
            if kept.is_first_written_whole { Access::Write } else { Access::Read }
        };
        self.tensors.iter().map(move |kept| (kept.storage.whole(), access(kept)))
    }

    fn launch(&self) -> Result<()> {
        refuse_in_a_capture(&self.device)?;
        let waits = self.device.waits_for_each_launch()?;
        let Work { on_gpu, steps } = &mut *self.work.lock();
        for kept in self.tensors.iter().filter(|kept| kept.is_replaced) {
            kept.storage.taint.clear();
        }
        let mut faults = CallFaults::default();
        let outcome = match on_gpu.as_mut().zip(self.device.stream()) {
            Some((on_gpu, stream)) => self.launch_on_gpu(on_gpu, stream, &mut faults),
            None => self.run_on_cpu(steps, &mut faults),
        };
        let outcome = faults.finish_inheriting(&self.device, self.operands(), self.sources(), outcome);
        for kept in &self.tensors {
            kept.storage.check_canaries("Graph::launch", "one of its tensors")?;
        }
        outcome?;
        self.device.stream().filter(|_| waits).map_or(Ok(()), Stream::sync)
    }

    fn launch_on_gpu(&self, on_gpu: &mut OnGpu, stream: &Stream, faults: &mut CallFaults) -> Result<()> {
        self.operands().try_for_each(|(part, access)| part.acquire(stream, access))?;
        let own_record = on_gpu.faults.as_ref().map(Memory::address);
        let records = own_record
            .map(|own| self.take_record(own, stream, faults).map(|taken| (own, taken)))
            .transpose()?;
        // SAFETY: its modules wait for this stream before they are unloaded, and its tensors are freed only after the work of
        // the streams that have acquired them.
        unsafe { on_gpu.graph.launch(stream)? };
        faults.note_launch(false);

        // The graph is queued now, so a failure must not leave any tensor out of order.
        // SAFETY: both are records that are freed in the order of this stream.
        let mut outcome =
            records.map_or(Ok(()), |(own, taken)| unsafe { stream.copy(taken, own, RECORD_BYTES) });
        for (part, access) in self.operands() {
            outcome = outcome.and(part.release(stream, access));
        }
        outcome
    }

    /// Takes a record for this replay alone, which is to get what the guards leave in the graph's `own`. That starts out clear,
    /// unless the launches that cannot take spoiled data are to be skipped.
    fn take_record(&self, own: u64, stream: &Stream, faults: &mut CallFaults) -> Result<u64> {
        let mut flag = 0;
        if let Some(function) = self.skippable {
            let taint = inherited(self.sources());
            follow_other_writers(self.operands(), stream)?;
            flag = faults.skip_flag(&self.device, stream, false, taint, function)?;
        }
        // SAFETY: both are records that are freed in the order of this stream.
        unsafe {
            if flag != 0 {
                return stream.copy(own, flag, RECORD_BYTES).map(|()| flag);
            }
            stream.set(own, 0, RECORD_BYTES)?;
        }
        faults.record_on(&self.device, stream, false)
    }

    /// No kernel runs after a fault.
    fn run_on_cpu(&self, steps: &mut [Step], faults: &mut CallFaults) -> Result<()> {
        let _lock = recording::lock_for_a_replay();
        faults.note_launch(false);
        let mut fault = None;
        if let Some(function) = self.skippable
            && !inherited(self.sources()).resolve(None)?.is_empty()
        {
            fault = Record::of_skipped_launch(function).error();
        }
        for step in steps {
            // SAFETY: this keeps the tensors, and the lock keeps out their other uses.
            let launch = unsafe { step.run_unless_launch(None)? };
            let Some(launch) = launch.filter(|_| fault.is_none()) else { continue };
            let RecordedLaunch { prepared, module: Module::Cpu(module, outputs), function } = launch else {
                unreachable!("a recording has the launches of one device")
            };
            let code = prepared.code.clone();
            let subject = outputs.clone().map(|outputs| Subject { sites: &code.executable.sites, outputs });
            // SAFETY: as above, and the launch was prepared for this module.
            fault = unsafe { run_kernel(module, prepared, *function, subject)? };
        }
        fault.map_or(Ok(()), |fault| faults.fail(fault, [&self.device; 2]))
    }
}

impl Drop for Replay {
    /// A write that raced with a replay may have made its tensor forget that read, so each is put behind the last replay.
    fn drop(&mut self) {
        let Some(stream) = self.device.stream() else { return };
        for kept in self.tensors.iter().filter(|kept| kept.access == Access::Read) {
            if let Err(error) = kept.storage.memory.release(stream, Access::Write) {
                tracing::warn!("a tensor was not put behind the graph that used it: {error}");
            }
        }
    }
}
