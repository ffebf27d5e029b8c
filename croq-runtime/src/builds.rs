//! What one text has been compiled to, for each device, and the launching of that.

use std::sync::Mutex;

use croq_core::plan::{Dialect, Launch, Plan, Type};
use once_cell::sync::OnceCell;

use crate::binding::Binding;
use crate::cuda::nvrtc::Arch;
use crate::cuda::{Gpu, Source, Stream};
use crate::device::{Backend, Device, lock};
use crate::error::{ErrorKind, Result};
use crate::faults::{self, Call, Record};
use crate::launch::{Parameter, Ready};
use crate::memory::Access;
use crate::storage::{Operands, Storage};
use crate::{cpu, cuda, settings};

/// A context, what is compiled for, and whether it is the wide build.
type ModuleKey = (usize, Arch, bool);

pub(crate) struct Builds {
    pub text: &'static str,
    pub plan: Plan,
    /// Narrow and wide, plain and then checked.
    on_cpu: [OnceCell<cpu::Module>; 4],
    on_gpus: Mutex<Vec<(ModuleKey, &'static OnceCell<cuda::Module>)>>,
    /// The number by which its guards report.
    number: OnceCell<u64>,
}

/// Where a launch runs, and what it touches.
pub(crate) struct Setting<'a, O> {
    /// The device of the call's tensors.
    pub device: &'a Device,
    pub runs_on: &'a Device,
    pub operands: O,
    /// What the checked device needs. Without it, nothing is checked.
    pub binding: Option<&'a Binding<'a>>,
}

impl Builds {
    pub fn new(text: &'static str, plan: Plan) -> Builds {
        Builds { text, plan, on_cpu: Default::default(), on_gpus: Mutex::default(), number: OnceCell::new() }
    }

    pub fn source(&'static self, arch: Arch, is_wide: bool) -> Source {
        Source { text: self.text, plan: &self.plan, arch, is_wide }
    }

    /// Compiles and loads it for `device`.
    pub fn prepare(&'static self, device: &Device, is_wide: bool) -> Result<()> {
        match *device.backend() {
            Backend::Cuda(Stream { gpu, .. }) => self.for_gpu(gpu, device, is_wide).map(drop),
            Backend::Cpu { is_checked } => self.for_cpu(is_wide, is_checked).map(drop),
        }
    }

    fn for_cpu(&self, is_wide: bool, is_checked: bool) -> Result<&cpu::Module> {
        let is_checked = is_checked && self.plan.dialect == Dialect::Croqtile;
        let build = || -> Result<cpu::Module> {
            self.building("cpu", |stem| {
                cpu::Module::build(self.text, &self.plan, [is_wide, is_checked], stem)
            })
        };
        self.on_cpu[usize::from(is_wide) + 2 * usize::from(is_checked)].get_or_try_init(build)
    }

    fn for_gpu(
        &'static self,
        gpu: &'static Gpu,
        device: &Device,
        is_wide: bool,
    ) -> Result<&'static cuda::Module> {
        let capability = device.capability()?.unwrap_or(gpu.capability);
        let arch = Arch { capability, is_virtual: capability != gpu.capability };
        let (key, mut modules) = ((std::ptr::from_ref(gpu).addr(), arch, is_wide), lock(&self.on_gpus));
        let at = modules.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            modules.push((key, Box::leak(Box::default())));
            modules.len() - 1
        });
        let module = modules[at].1;
        drop(modules);
        // Threads that meet on a cold kernel compile it once, and hold up no other build.
        module.get_or_try_init(|| {
            self.building(&arch.to_string(), |stem| {
                cuda::Module::build(gpu, self.source(arch, is_wide), stem)
            })
        })
    }

    /// Writes its text to `CROQ_DUMP`, and its plan too if it builds. `build` gets the name that its files share.
    fn building<T>(&self, target: &str, build: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let _span = tracing::warn_span!("kernel", name = self.plan.name, target).entered();
        let stem =
            format!("{}-{:08x}", self.plan.name, xxhash_rust::xxh3::xxh3_64(self.text.as_bytes()) as u32);
        if self.plan.dialect == Dialect::RawCpp || settings::path("CROQ_DUMP").is_none() {
            return build(&stem);
        }
        settings::dump(&format!("{stem}.cu"), self.text)?;
        let built = build(&stem)?;
        settings::dump(&format!("{stem}.plan"), self.plan.to_bytes()).map(|()| built)
    }

    /// `Faults` in `guards.cuh`, for the record at this address.
    fn faults_argument(&'static self, record: u64) -> Parameter {
        Parameter::new([record, *self.number.get_or_init(|| faults::register(&self.plan))])
    }

    /// Whether a launch can write a `bool` that is neither 0 nor 1: by C++, or from shared memory that nothing has written.
    fn may_spoil_bools(&self, launch: &Launch) -> bool {
        self.plan.is_unsafe
            || self.plan.dialect != Dialect::Croqtile
            || launch.shared.iter().any(|buffer| buffer.element_bytes == 1)
    }

    /// An `Err` ends the call's program, and may be a fault that [`Call::finish`] leaves for a reader.
    ///
    /// # Safety
    ///
    /// The parameters of `ready` were built for this plan, from the tensors of `setting`, and those that it writes are
    /// borrowed exclusively.
    pub unsafe fn launch<'a>(
        &'static self,
        ready: &mut Ready<'_>,
        setting: Setting<'a, impl Operands<'a>>,
        call: &mut Call,
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            match setting.runs_on.backend() {
                Backend::Cuda(stream) => self.launch_on_gpu(stream, ready, setting, call),
                &Backend::Cpu { is_checked } => {
                    let module = self.for_cpu(ready.is_wide, is_checked)?;
                    let setting = Setting { binding: setting.binding.filter(|_| is_checked), ..setting };
                    self.run_on_cpu(module, ready, setting, call)
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Builds::launch`].
    unsafe fn launch_on_gpu<'a>(
        &'static self,
        stream: &Stream,
        ready: &mut Ready<'_>,
        Setting { device, runs_on, operands, .. }: Setting<'a, impl Operands<'a>>,
        call: &mut Call,
    ) -> Result<()> {
        let waits = device.waits_for_each_launch()?;
        let module = self.for_gpu(stream.gpu, device, ready.is_wide)?;
        let is_captured = stream.is_capturing()?;
        for (storage, access) in operands.clone() {
            storage.memory.lend(stream, access)?;
            if is_captured {
                storage.memory.keep_for_graph(stream)?;
            }
        }
        if let Some(parameter) = ready.faults_parameter() {
            *parameter = self.faults_argument(call.record_on(runs_on, stream, is_captured)?);
            // Taking a record can free memory that has waited in another context.
            stream.enter()?;
        }
        // SAFETY: by the caller's promise, and memory is freed only after the work of the streams that it was lent to.
        unsafe { module.launch(stream, ready)? };
        call.note_launch(is_captured);

        // The kernel is queued now, so a failure with one tensor must not leave the others out of order.
        let mut outcome = Ok(());
        for (storage, access) in operands.clone() {
            if is_written_bool(storage, access) && self.may_spoil_bools(ready.launch) {
                // SAFETY: it is borrowed exclusively, and lent to this stream.
                outcome = outcome.and(unsafe { storage.memory.normalise_bools(Some(stream)) });
            }
            outcome = outcome.and(storage.memory.take_back(stream, access));
        }
        outcome?;
        if waits && !is_captured {
            stream.sync()?;
            return call.stop_if_spoiled(operands, Some(stream));
        }
        call.stop_if_long_and_faulty()
    }

    /// # Safety
    ///
    /// As for [`Builds::launch`]. The module is this one's, and is the checked one if the setting has a binding.
    unsafe fn run_on_cpu<'a>(
        &'static self,
        module: &cpu::Module,
        ready: &mut Ready<'_>,
        Setting { device, runs_on, operands, binding }: Setting<'a, impl Operands<'a>>,
        call: &mut Call,
    ) -> Result<()> {
        // A setting that makes no sense is reported before anything runs.
        device.waits_for_each_launch()?;
        let mut record = Record::default();
        if let Some(parameter) = ready.faults_parameter() {
            *parameter = self.faults_argument((&raw mut record).expose_provenance() as u64);
        }
        // SAFETY: by the caller's promise, and the kernel is done with the record when it returns.
        let outcome = unsafe {
            match binding {
                Some(binding) => module.run_checked(ready, binding),
                None => module.run(ready),
            }
        };
        call.note_launch(false);
        for (storage, _) in operands.filter(|&(storage, access)| is_written_bool(storage, access)) {
            // SAFETY: it is borrowed exclusively, and is the host's.
            unsafe { storage.memory.normalise_bools(None)? };
        }
        let fault = match (record.error(), outcome) {
            (Some(fault), outcome) => cpu::after_failed_guard(fault, outcome),
            (None, Err(error)) if error.kind() == ErrorKind::Fault => {
                error.in_function(self.name_of(ready.index))
            }
            (None, outcome) => return outcome,
        };
        call.fail(fault, [device, runs_on])
    }

    /// The function that the user calls for this launch.
    pub fn name_of(&self, launch: usize) -> &str {
        if self.plan.dialect == Dialect::Croqtile {
            &self.plan.name
        } else {
            self.plan.launches[launch].name()
        }
    }
}

fn is_written_bool(storage: &Storage, access: Access) -> bool {
    access == Access::Write && storage.element == Type::Bool
}
