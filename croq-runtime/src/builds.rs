//! What one text has been compiled to, for each device, and the launching of that.

use std::sync::Mutex;

use croq_core::plan::{Dialect, Plan};
use once_cell::sync::OnceCell;

use crate::binding::Binding;
use crate::cuda::nvrtc::Arch;
use crate::cuda::{Gpu, Source, Stream};
use crate::device::{Backend, Device, lock};
use crate::error::{ErrorKind, Result};
use crate::faults::{self, Record};
use crate::launch::Ready;
use crate::memory::Memory;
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
pub(crate) struct Setting<'a, M> {
    /// The device that reports its faults.
    pub device: &'a Device,
    pub runs_on: &'a Device,
    /// Each with whether it may be written.
    pub memories: M,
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

    fn attach(&'static self, ready: &mut Ready<'_>, record: &Record) {
        ready.attach(record, *self.number.get_or_init(|| faults::register(&self.plan)));
    }

    /// # Safety
    ///
    /// The parameters of `ready` were built for this plan, from the memories of `setting`, and those that it writes are
    /// borrowed exclusively.
    pub unsafe fn launch<'a>(
        &'static self,
        ready: &mut Ready<'_>,
        setting: Setting<'a, impl Iterator<Item = (&'a Memory, bool)> + Clone>,
    ) -> Result<()> {
        let Setting { device, runs_on, memories, binding } = setting;
        let waits = device.waits_for_each_launch()?;
        match runs_on.backend() {
            Backend::Cuda(stream) => {
                let module = self.for_gpu(stream.gpu, device, ready.is_wide)?;
                // The lock is held until the launch is queued, so that a wait cannot come between.
                let mut faults = (!self.plan.guards.is_empty()).then(|| device.faults());
                let record = faults
                    .as_mut()
                    .map(|faults| faults.record(device.stream().unwrap_or(stream), stream))
                    .transpose()?;
                record.iter().for_each(|record| self.attach(ready, record));
                memories.clone().try_for_each(|(memory, is_written)| memory.lend(stream, is_written))?;
                record.iter().try_for_each(|record| record.memory.lend(stream, true))?;
                // SAFETY: by the caller's promise, and memory is freed only after the work of the streams that it was lent to.
                unsafe { module.launch(stream, ready)? };
                memories
                    .filter(|(_, is_written)| *is_written)
                    .try_for_each(|(memory, _)| memory.take_back(stream))?;
                record.iter().try_for_each(|record| record.memory.take_back(stream))?;
                drop(faults);
                if !waits || stream.is_capturing()? {
                    return Ok(());
                }
                stream.sync()?;
            }
            &Backend::Cpu { is_checked } => {
                let (module, mut record) = (self.for_cpu(ready.is_wide, is_checked)?, Record::new(None)?);
                self.attach(ready, &record);
                // SAFETY: by the caller's promise.
                let outcome = unsafe {
                    match binding.filter(|_| is_checked) {
                        Some(binding) => module.run_checked(ready, binding),
                        None => module.run(ready),
                    }
                };
                match (record.take()?, outcome) {
                    (Some(fault), outcome) => device.faults().defer(cpu::after_failed_guard(fault, outcome)),
                    (None, Err(error)) if error.kind() == ErrorKind::Fault => {
                        device.faults().defer(error.in_function(self.name_of(ready.index)))
                    }
                    (None, outcome) => outcome?,
                }
            }
        }
        if waits { device.sync() } else { Ok(()) }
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
