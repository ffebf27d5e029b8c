//! The faults of one call while it runs, and where they go when it returns.

use smallvec::SmallVec;

use crate::backend::cuda::stream::Stream;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::device::faults::fault::{Fault, Origin, Recipient, Report};
use crate::device::faults::record::Record;
use crate::device::faults::replay::Replayed;
use crate::device::faults::taint::{Spoilage, Taint};
use crate::device::memory::Access;
use crate::tensor::part::Operands;
use crate::tensor::storage::Ownership;

/// A call with very many launches waits after this many, so that a fault ends it.
const LAUNCHES_BETWEEN_WAITS: u64 = 4096;

/// What a call has given to one device.
struct Part {
    device: Device,
    taint: Taint,
    /// The address of the record that its launches there share.
    record: Option<u64>,
}

/// Why a call has been cut short.
enum Stop {
    /// It has a fault, which waits for a reader, as it does on a GPU that nobody has waited for.
    Quietly,
    /// It has a fault, and returns that itself.
    WithError(Report),
}

/// Collects the fault records of a call's launches.
#[derive(Default)]
pub(super) struct CallFaults {
    parts: SmallVec<[Part; 1]>,
    launches: u64,
    is_captured: bool,
    stop: Option<Stop>,
}

impl CallFaults {
    /// The address of the record for a launch on the stream of `device`. It is clear unless this call has faulted.
    pub fn record_on(&mut self, device: &Device, stream: &Stream, is_captured: bool) -> Result<u64> {
        if let Some(address) =
            self.parts.iter().filter(|part| part.device.is(device)).find_map(|part| part.record)
        {
            return Ok(address);
        }
        let (taint, address) = take_record(device, stream, is_captured)?;
        self.parts.push(Part { device: device.clone(), taint, record: Some(address) });
        Ok(address)
    }

    /// The flag that keeps a launch on the stream of `device` from running if `inputs` holds a fault, or null if it cannot.
    /// The flag is a record of its own, which then reports that the launch of source number `function` has not run.
    /// The stream must follow those of the call's tensors.
    pub fn skip_flag(
        &mut self,
        device: &Device,
        stream: &Stream,
        is_captured: bool,
        mut inputs: Taint,
        function: u64,
    ) -> Result<u64> {
        let spoilage = inputs.spoilage(stream, is_captured)?;
        if matches!(&spoilage, Spoilage::Possible(allocations) if allocations.is_empty()) {
            return Ok(0);
        }
        let (taint, flag) = take_record(device, stream, is_captured)?;
        self.parts.push(Part { device: device.clone(), taint, record: None });
        let skipped = Record::of_skipped_launch(function);
        match spoilage {
            // SAFETY: the record has just been taken for this stream.
            Spoilage::Sure => unsafe { stream.upload(flag, bytemuck::bytes_of(&skipped))? },
            Spoilage::Possible(allocations) => {
                for (start, records) in allocations {
                    // SAFETY: as above. `inputs` keeps the other records until now, and each allocation is either never
                    // freed, or freed in the order of this stream.
                    unsafe { stream.pass_on_faults(start, records.bits(), flag, skipped.header())? };
                }
            }
        }
        Ok(flag)
    }

    /// A launch has been queued on a GPU, or has run on the CPU.
    pub fn note_launch(&mut self, is_captured: bool) {
        self.launches += 1;
        self.is_captured |= is_captured;
    }

    /// A launch on the CPU has faulted, which these devices are to report. The result ends the call's program.
    pub fn fail(&mut self, error: Error, devices: [&Device; 2]) -> Result<()> {
        let taint = Taint::from(Fault::new(error.clone(), Origin::this_call()));
        for device in devices {
            self.parts.push(Part { device: device.clone(), taint: taint.clone(), record: None });
        }
        self.stop = Some(Stop::Quietly);
        Err(error)
    }

    /// Waits for its launches that have guards, and gives their faults.
    pub fn wait(&mut self) -> Result<Report> {
        let mut report = Report::default();
        for part in &self.parts {
            let stream = part.device.stream();
            stream.map_or(Ok(()), Stream::sync)?;
            report.merge(&part.taint.clone().resolve(stream)?);
        }
        // A record is read only once, so later launches need another. After a fault there are none.
        if report.is_empty() {
            self.parts.clear();
        }
        Ok(report)
    }

    /// Ends a long program soon after a fault. This waits once in many launches.
    pub fn stop_if_long_and_faulty(&mut self) -> Result<()> {
        if self.is_captured || !self.launches.is_multiple_of(LAUNCHES_BETWEEN_WAITS) {
            return Ok(());
        }
        self.wait()?.peek().inspect_err(|_| self.stop = Some(Stop::Quietly))
    }

    /// Waits, and ends the program with an `Err` if the call has faulted, or has read what a fault has spoiled. The
    /// streams of its tensors must have been waited for, or one that follows them all.
    pub fn stop_if_spoiled<'a>(
        &mut self,
        operands: impl Operands<'a>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let mut report = self.wait()?;
        let taint = inherited(operands.clone());
        if let Some(stream) =
            stream.filter(|_| operands.clone().any(|(tensor, _)| tensor.has_other_writers()))
        {
            follow_other_writers(operands, stream)?;
            stream.sync()?;
        }
        report.merge(&taint.resolve(stream)?);
        report.peek().inspect_err(|_| self.stop = Some(Stop::WithError(report.clone())))
    }

    /// Taints what the call has written, and enters it in the ledgers. `outcome` is how its program ended.
    pub fn finish<'a>(
        &mut self,
        device: &Device,
        operands: impl Operands<'a>,
        outcome: Result<()>,
    ) -> Result<()> {
        self.finish_inheriting(device, operands.clone(), operands, outcome)
    }

    /// The same, where earlier faults are [`inherited`] from `sources`, which are the same tensors.
    pub fn finish_inheriting<'a>(
        &mut self,
        device: &Device,
        operands: impl Operands<'a>,
        sources: impl Operands<'a>,
        outcome: Result<()>,
    ) -> Result<()> {
        let outcome = if matches!(self.stop, Some(Stop::Quietly)) { Ok(()) } else { outcome };
        let is_clean =
            self.parts.is_empty() && operands.clone().all(|(tensor, _)| tensor.storage.taint.is_empty());
        if (is_clean && !self.is_captured)
            || (self.launches == 0 && (outcome.is_err() || device.is_recording()))
        {
            return outcome;
        }
        let mut taint = inherited(sources);
        if self.launches == 0 {
            return outcome;
        }
        let followed = self.keep_outputs_behind_other_writers(operands.clone());
        let pinned = self.pin_replays(&mut taint, device);
        self.publish(&mut taint, operands.clone());
        if let Some(Stop::WithError(report)) = &self.stop {
            return report.deliver(Recipient::Reader);
        }
        outcome.and(followed).and(pinned)?;

        // Nothing here sees the reads of memory that another library has lent, so the call itself must report.
        let is_lent = operands
            .clone()
            .any(|(tensor, access)| access == Access::Write && tensor.storage.ownership == Ownership::Lent);
        if taint.is_empty() || self.is_captured || !(is_lent || device.waits_for_each_launch()?) {
            return Ok(());
        }
        self.wait()?;
        for (tensor, _) in operands {
            tensor.storage.device.stream().map_or(Ok(()), Stream::sync)?;
        }
        taint.resolve(device.stream())?.deliver(Recipient::Reader)
    }

    /// Applies [`follow_other_writers`] to the stream of each tensor that the call has written.
    fn keep_outputs_behind_other_writers<'a>(&self, operands: impl Operands<'a>) -> Result<()> {
        let written = operands.clone().filter(|(_, access)| *access == Access::Write && !self.is_captured);
        let mut streams: SmallVec<[&Stream; 2]> = SmallVec::new();
        for stream in written.filter_map(|(tensor, _)| tensor.storage.device.stream()) {
            if !streams.contains(&stream) {
                streams.push(stream);
            }
        }
        streams.into_iter().try_for_each(|stream| follow_other_writers(operands.clone(), stream))
    }

    /// A call outside a graph depends on the replay before it, and not on later ones. So in place of the graph's records
    /// it takes one of its own, which stands for what those hold when it is read.
    fn pin_replays(&mut self, taint: &mut Taint, device: &Device) -> Result<()> {
        let Some(stream) = device.stream().filter(|_| !self.is_captured) else { return Ok(()) };
        let replayed = taint.take_replayed();
        if replayed.is_empty() {
            return Ok(());
        }
        if stream.is_capturing()? {
            for each in replayed {
                taint.merge(&each.into());
            }
            return Ok(());
        }
        let (pending, _) = device.ledger().take_record(&replayed)?;
        self.parts.push(Part { device: device.clone(), taint: pending.into(), record: None });
        Ok(())
    }

    /// Adds the call's own faults to `taint`, which has those of its arguments, and passes all on.
    fn publish<'a>(&self, taint: &mut Taint, operands: impl Operands<'a>) {
        let has_output = operands.clone().any(|(tensor, access)| access == Access::Write && tensor.len() > 0);
        for part in &self.parts {
            taint.merge(&part.taint);
            part.device.ledger().add(&part.taint);
            if !has_output {
                part.device.ledger().add_untracked(&part.taint);
            }
        }
        for (tensor, access) in operands {
            let storage = tensor.storage;
            if access == Access::Read {
                if self.is_captured {
                    storage.taint.note_feeds_a_graph();
                }
                continue;
            }
            storage.taint.add(taint);
            for part in self.parts.iter().filter(|part| !part.device.is(&storage.device)) {
                storage.device.ledger().add(&part.taint);
            }
            let is_untracked = match storage.ownership {
                Ownership::Owned => storage.taint.feeds_a_graph(),
                Ownership::Lent => self.is_captured,
                Ownership::Raw => true,
            };
            if is_untracked && !taint.is_empty() {
                storage.device.ledger().add_untracked(taint);
            }
        }
    }
}

/// A clear record for a launch on the stream of `device`, as taint, and its address.
fn take_record(device: &Device, stream: &Stream, is_captured: bool) -> Result<(Taint, u64)> {
    if is_captured {
        Replayed::take(stream).map(|(replayed, address)| (replayed.into(), address))
    } else {
        device.ledger().take_record(&[]).map(|(pending, address)| (pending.into(), address))
    }
}

/// The taint that a call takes from its tensors. Those that it writes first lose the faults that have been dealt with,
/// unless it has only a part of one.
pub(super) fn inherited<'a>(operands: impl Operands<'a>) -> Taint {
    let mut taint = Taint::default();
    for (tensor, access) in operands {
        match access {
            Access::Write if tensor.is_whole() => tensor.storage.taint.merge_unreported_into(&mut taint),
            Access::Read | Access::Write => tensor.storage.taint.merge_into(&mut taint),
        }
    }
    taint
}

/// Makes `stream` follow every call whose taint has just been [`inherited`]. Another thread can add to the taint of a
/// tensor at any time, through the other half of a split or by replaying a graph.
pub(super) fn follow_other_writers<'a>(operands: impl Operands<'a>, stream: &Stream) -> Result<()> {
    let shared = operands.filter(|(tensor, _)| tensor.has_other_writers());
    shared
        .filter_map(|(tensor, _)| tensor.storage.device.stream())
        .try_for_each(|home| stream.wait_for_latest(home))
}
