//! Hands one prepared launch to a back end, in order with the other uses of its tensors.

use std::sync::Arc;

use croq_core::plan::{Arg, Launch, Type};

use super::faults::{CallFaults, follow_other_writers, inherited};
use crate::backend::cpu;
use crate::backend::cpu::checked::Subject;
use crate::backend::cpu::model::BuildOptions;
use crate::backend::cuda::stream::Stream;
use crate::backend::launch::PreparedLaunch;
use crate::base::error::{Error, ErrorKind, Result};
use crate::device::Device;
use crate::device::faults::record::Record;
use crate::device::faults::taint::Taint;
use crate::device::memory::Access;
use crate::jit::module_cache::ModuleCache;
use crate::tensor::part::{Operands, Part};
use crate::tensor::recording::{self, Module, RecordedLaunch, Step, hold_off_replays};

/// Where a launch runs, and what it touches.
pub(super) struct Submission<'a, O> {
    pub modules: &'a ModuleCache,
    /// The device of the call's tensors.
    pub device: &'a Device,
    /// The device whose stream the launch runs on.
    pub runs_on: &'a Device,
    pub operands: O,
    /// What the checked device needs. Without it, nothing is checked.
    pub subject: Option<Subject<'a>>,
}

impl<'a, O: Operands<'a>> Submission<'a, O> {
    /// An `Err` ends the call's program, and may be a fault that [`CallFaults::finish`] leaves for a reader.
    ///
    /// # Safety
    ///
    /// The parameters of `prepared` were built for the executable of the modules, from the operands, and the operands
    /// that it writes are borrowed exclusively.
    pub unsafe fn launch(self, prepared: &mut PreparedLaunch, faults: &mut CallFaults) -> Result<()> {
        if self.device.is_recording() {
            return self.record(prepared);
        }
        // SAFETY: by the caller's promise.
        unsafe {
            match self.runs_on.stream() {
                Some(stream) => self.launch_on_gpu(stream, prepared, faults),
                None => self.run_on_cpu(prepared, faults),
            }
        }
    }

    /// Adds the launch to the graph that this thread is capturing.
    fn record(self, prepared: &PreparedLaunch) -> Result<()> {
        let module = match self.runs_on.gpu() {
            Some(gpu) => Module::Gpu(self.modules.for_gpu(gpu, self.device, prepared.is_wide)?.clone()),
            None => {
                let outputs = self.subject.as_ref().map(|subject| subject.outputs.clone());
                Module::Cpu(self.cpu_module(prepared)?.clone(), outputs)
            }
        };
        self.operands.clone().try_for_each(|(part, access)| recording::keep(part, access, false))?;
        let function = self.modules.number();
        recording::push(Step::Launch(RecordedLaunch { prepared: prepared.clone(), module, function }));
        for (part, access) in self.operands.clone() {
            if is_written_bool(part, access) && self.may_spoil_bools(prepared.launch()) {
                part.record_normalising_bools()?;
            }
        }
        Ok(())
    }

    fn cpu_module(&self, prepared: &PreparedLaunch) -> Result<&'a Arc<cpu::module::Module>> {
        self.modules.for_cpu(BuildOptions { is_wide: prepared.is_wide, is_checked: self.subject.is_some() })
    }

    /// # Safety
    ///
    /// As for [`Submission::launch`].
    unsafe fn launch_on_gpu(
        self,
        stream: &Stream,
        prepared: &mut PreparedLaunch,
        faults: &mut CallFaults,
    ) -> Result<()> {
        let waits = self.device.waits_for_each_launch()?;
        let module = self.modules.for_gpu(stream.gpu, self.device, prepared.is_wide)?;
        let is_captured = stream.is_capturing()?;
        if is_captured {
            module.pin();
        }
        module.keep_for(stream);
        for (part, access) in self.operands.clone() {
            part.acquire(stream, access)?;
            if is_captured {
                part.storage.memory.keep_for_graph(stream)?;
            }
        }
        if let Some(parameter) = prepared.faults() {
            let record = faults.record_on(self.runs_on, stream, is_captured)?;
            parameter.set(faults_argument(record, self.modules.number()));
        }
        if let Some(parameter) = prepared.skip_flag() {
            let taint = self.taint_of_inputs();
            follow_other_writers(self.operands.clone(), stream)?;
            let function = self.modules.number();
            parameter.set(faults.skip_flag(self.runs_on, stream, is_captured, taint, function)?);
            // Dropping taint can free memory that has waited in another context.
            stream.enter()?;
        }
        // SAFETY: by the caller's promise, and memory is freed only after the work of the streams that have acquired it.
        // Asking whether the stream is capturing has made its context current.
        unsafe { module.launch(stream, prepared)? };
        faults.note_launch(is_captured);

        // The kernel is queued now, so a failure with one tensor must not leave the others out of order.
        let mut outcome = Ok(());
        for (part, access) in self.operands.clone() {
            if is_written_bool(part, access) && self.may_spoil_bools(prepared.launch()) {
                // SAFETY: it is borrowed exclusively, and this stream has acquired it.
                outcome = outcome.and(unsafe { part.normalise_bools(Some(stream)) });
            }
            outcome = outcome.and(part.release(stream, access));
        }
        outcome?;
        if waits && !is_captured {
            stream.sync()?;
            return faults.stop_if_spoiled(self.operands, Some(stream));
        }
        faults.stop_if_long_and_faulty()
    }

    /// # Safety
    ///
    /// As for [`Submission::launch`].
    unsafe fn run_on_cpu(self, prepared: &mut PreparedLaunch, faults: &mut CallFaults) -> Result<()> {
        let module = self.cpu_module(prepared)?;
        // A setting that makes no sense is reported before anything runs.
        self.device.waits_for_each_launch()?;
        if prepared.launch().args.contains(&Arg::SkipFlag)
            && !self.taint_of_inputs().resolve(None)?.is_empty()
        {
            let fault = Record::of_skipped_launch(self.modules.number()).error().expect("it holds a fault");
            faults.note_launch(false);
            return faults.fail(fault, [self.device, self.runs_on]);
        }
        let _replays = hold_off_replays(self.operands.clone().map(|(part, _)| part));
        // SAFETY: by the caller's promise.
        let outcome = unsafe { run_kernel(module, prepared, self.modules.number(), self.subject) };
        faults.note_launch(false);
        for (part, _) in self.operands.filter(|&(part, access)| is_written_bool(part, access)) {
            // SAFETY: it is borrowed exclusively, and is the host's.
            unsafe { part.normalise_bools(None)? };
        }
        outcome?.map_or(Ok(()), |fault| faults.fail(fault, [self.device, self.runs_on]))
    }

    /// The faults that have spoiled a tensor which the call can read, or may have.
    fn taint_of_inputs(&self) -> Taint {
        let reads_back = self.modules.source().executable.reads_back;
        inherited(self.operands.clone().filter(move |(_, access)| reads_back || *access == Access::Read))
    }

    /// Whether a launch can write a `bool` that is neither 0 nor 1: by C++, or from uninitialised shared memory.
    fn may_spoil_bools(&self, launch: &Launch) -> bool {
        self.modules.source().signature.is_unsafe
            || launch.shared.iter().any(|buffer| buffer.element_bytes == 1)
    }
}

/// `Faults` in `guards.cuh`, for the record at this address and the source with this number.
pub(super) fn faults_argument(record: u64, function: u64) -> [u64; 2] {
    [record, function]
}

/// Runs a launch of source number `function` on the CPU, and gives its fault.
///
/// # Safety
///
/// As for [`cpu::module::Module::run`].
pub(super) unsafe fn run_kernel(
    module: &cpu::module::Module,
    prepared: &mut PreparedLaunch,
    function: u64,
    subject: Option<Subject<'_>>,
) -> Result<Option<Error>> {
    let mut record = Record::default();
    if let Some(parameter) = prepared.faults() {
        parameter.set(faults_argument((&raw mut record).expose_provenance() as u64, function));
    }
    // SAFETY: by the caller's promise, and the kernel is done with the record when it returns.
    let outcome = unsafe { module.run(prepared, subject) };
    match (record.error(), outcome) {
        (Some(fault), outcome) => Ok(Some(after_failed_guard(fault, outcome))),
        (None, Err(error)) if error.kind() == ErrorKind::Fault => {
            Ok(Some(error.in_function(prepared.code.source().function_name(prepared.index))))
        }
        (None, outcome) => outcome.map(|()| None),
    }
}

fn is_written_bool(part: Part<'_>, access: Access) -> bool {
    access == Access::Write && part.storage.element == Type::Bool
}

/// The error of a launch on the CPU in which a guard has failed. Whatever else went wrong only follows from that, but
/// a deadlock is reported too, since a GPU would hang there.
fn after_failed_guard(fault: Error, outcome: Result<()>) -> Error {
    match outcome {
        Err(later) if later.is_deadlock() => fault.and(&format!("\nAfter that, {later}")),
        _ => fault,
    }
}
