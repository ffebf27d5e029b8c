//! What can be done with a kernel short of launching it.

use std::fmt;
use std::path::Path;

use croq_core::Target;
use croq_core::plan::{Dialect, Formula, Signature, Step};

use super::embedded::{Decoded, Embedded, Implementation};
use super::runnable::Runnable;
use super::variant::{Selected, Variant};
use crate::backend::cuda::nvrtc::{self, Arch};
use crate::backend::source::ModuleSource;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{parallel, settings};
use crate::device::{Device, unsupported};

/// A kernel, for compiling ahead of its first call and for asking what it takes. `name::kernel()` gives it.
#[derive(Clone)]
pub struct Kernel {
    function: &'static Embedded,
    values: Vec<(String, i64)>,
    /// The names of the arguments that are to be strided views.
    strided: Vec<String>,
}

/// What ptxas has made of one launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// What a profiler calls it.
    pub name: String,
    /// The values of its `#[tune]`, as `TILE = 64, STAGES = 3`, or nothing.
    pub settings: String,
    /// The registers that each thread starts with.
    pub registers: u32,
    /// The bytes that a thread stores because it lacks registers. Any at all usually cost speed.
    pub spill_bytes: u32,
    /// The local memory of each thread.
    pub stack_bytes: u32,
    /// The shared memory of each block, apart from what a raw kernel asks for at its launch.
    pub shared_bytes: u32,
}

impl Resources {
    /// Reads the figures of one launch from ptxas's log.
    fn read(log: &str, source: ModuleSource<'_>, index: usize, settings: &str) -> Option<Resources> {
        let launch = &source.executable.launches[index];
        let symbol = nvrtc::symbol(log, &source.entry(index))?;
        let section = log
            .split("Compiling entry function '")
            .find(|part| part.strip_prefix(&symbol).is_some_and(|rest| rest.starts_with('\'')));
        let count = |unit: &str| -> u32 {
            let before =
                section.and_then(|section| section.split_once(unit)).map_or("", |(before, _)| before);
            before.split_whitespace().next_back().and_then(|number| number.parse().ok()).unwrap_or(0)
        };
        Some(Resources {
            name: launch.name().to_string(),
            settings: settings.to_string(),
            registers: count(" registers"),
            spill_bytes: count(" bytes spill stores"),
            stack_bytes: count(" bytes stack frame"),
            shared_bytes: count(" bytes smem") + launch.shared_bytes,
        })
    }
}

impl Kernel {
    pub(crate) fn new(function: &'static Embedded) -> Kernel {
        Kernel { function, values: Vec::new(), strided: Vec::new() }
    }

    /// Gives an extent or an `int` argument its value. A kernel needs those that size its buffers or its threads,
    /// since it is compiled for each. A length of row that is no multiple of 16 bytes selects the code that such a
    /// call runs.
    pub fn with(mut self, name: &str, value: i64) -> Kernel {
        self.values.retain(|(known, _)| known != name);
        self.values.push((name.to_string(), value));
        self
    }

    /// Selects the code for calls in which the tensor argument `name` is a strided view.
    pub fn with_strided(mut self, name: &str) -> Kernel {
        self.strided.push(name.to_string());
        self
    }

    /// Compiles and loads it for `device`, and launches nothing. Of a tuned kernel, it does so for each candidate.
    pub fn warm_up(&self, device: &Device) -> Result<()> {
        self.for_each_executable(|runnable, _| {
            let runnable = self.for_given_strides(self.for_given_views(runnable.for_device(device)?)?)?;
            runnable.check_device(device)?;
            let is_misaligned = |remainder: &Formula| -> bool {
                self.evaluate(remainder, runnable).is_some_and(|remainder| remainder != 0)
            };
            // A raw source is one module, which may have only templates.
            if runnable.source().is_raw() {
                return runnable.modules.load(device, false);
            }
            for launch in &runnable.source().executable.launches {
                runnable.modules.load(device, launch.remainders.iter().any(is_misaligned))?;
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Compiles it for an architecture such as `sm_90a` into `folder`. That needs NVRTC and no GPU, and a machine with
    /// `CROQ_PRECOMPILED` set to a copy of the folder then needs only the driver.
    pub fn precompile(&self, arch: &str, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        self.for_each_executable(|runnable, _| {
            let (runnable, arch) = suited(runnable, arch)?;
            let runnable = self.for_given_views(runnable)?;
            runnable.modules.precompile(arch, folder)?;
            // Whatever its sizes, a call may pass a view that TMA cannot reach.
            if !runnable.optional_maps.is_empty()
                && let Ok(fallback) = runnable.without_optional_maps()
            {
                fallback.modules.precompile(arch, folder)?;
            }
            Ok(())
        })?;
        Ok(())
    }

    /// What each of its launches takes on an architecture such as `sm_90a`. That needs no GPU.
    pub fn resources(&self, arch: &str) -> Result<Vec<Resources>> {
        let each = self.for_each_executable(|runnable, settings| -> Result<Vec<Resources>> {
            let (runnable, arch) = suited(runnable, arch)?;
            let runnable = self.for_given_views(runnable)?;
            let runnable = self.for_given_strides(runnable)?;
            let log = runnable.modules.compile(arch)?.log;
            let launches = 0..runnable.source().executable.launches.len();
            Ok(launches
                .filter_map(|index| Resources::read(&log, runnable.source(), index, settings))
                .collect())
        })?;
        Ok(each.concat())
    }

    /// Gives `task` each executable that a call may run, with its settings. Candidates that fail are left out.
    fn for_each_executable<T: Send>(
        &self,
        task: impl Fn(&Runnable, &str) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Decoded { plan, implementation } = self.function.decoded()?;
        let run = |variant: &Variant, settings: &str| -> Result<T> {
            let runnable = self.runnable(&plan.signature, variant)?;
            task(&runnable, settings)
        };
        let outcomes = self.check_names(&plan.signature).map(|()| match implementation {
            Implementation::Single(variant) => vec![run(variant, "")],
            Implementation::Tuned(tuner) => {
                let candidates = tuner.candidates.iter().enumerate();
                parallel::map(candidates, |(index, variant)| run(variant, tuner.settings(index)))
            }
        });
        outcomes.and_then(successes).map_err(|error| error.in_function(&plan.signature.name))
    }

    fn check_names(&self, signature: &Signature) -> Result<()> {
        for (name, _) in &self.values {
            if signature.values.iter().all(|value| value.name != *name) {
                return Err(Error::argument(format!(
                    "`{name}` is not one of its extents or `int` arguments"
                )));
            }
        }
        for name in &self.strided {
            if !signature.tensors.iter().any(|tensor| tensor.name == *name && tensor.shape.len() > 1) {
                return Err(Error::argument(format!(
                    "`{name}` is not one of its tensors with two or more axes"
                )));
            }
        }
        Ok(())
    }

    /// `runnable`, or the executable that takes its place for the strided views that have been named.
    fn for_given_views<'a>(&self, runnable: &'a Runnable) -> Result<&'a Runnable> {
        let tensors = &runnable.source().signature.tensors;
        let strided = (0..tensors.len()).filter(|&number| self.strided.contains(&tensors[number].name));
        runnable.for_strided(&strided.collect::<Vec<usize>>())
    }

    /// The executable of `variant` for the values that have been given.
    fn runnable<'a>(&self, signature: &Signature, variant: &'a Variant) -> Result<Selected<'a>> {
        let specialiser = match variant {
            Variant::Fixed(runnable) => return Ok(Selected::Fixed(runnable)),
            Variant::Specialised(specialiser) => specialiser,
        };
        let mut constants = Vec::new();
        for &index in &specialiser.source.values {
            let name = &signature.values[index].name;
            let Some(value) = self.given(name) else {
                let fix = format!("give one, as in `.with(\"{name}\", 128)`");
                return Err(Error::argument(format!("it is compiled for each value of `{name}`; {fix}")));
            };
            constants.push(value);
        }
        specialiser.for_constants(&constants)
    }

    /// `runnable`, or the executable that takes its place if the values that have been given rule out its use of TMA.
    fn for_given_strides<'a>(&self, runnable: &'a Runnable) -> Result<&'a Runnable> {
        let evaluate = |formula: &Formula| -> Option<i64> { self.evaluate(formula, runnable) };
        let is_ruled_out = runnable.optional_maps.iter().any(|map| map.is_ruled_out(evaluate));
        if is_ruled_out { runnable.without_optional_maps() } else { Ok(runnable) }
    }

    /// The value of a formula of `runnable`, if all the values that it reads have been given.
    fn evaluate(&self, formula: &Formula, runnable: &Runnable) -> Option<i64> {
        let named = &runnable.source().executable.values;
        let with_given = |step: &Step| -> Option<Step> {
            let Step::Value(index) = *step else { return Some(*step) };
            self.given(&named.get(index)?.name).map(Step::Constant)
        };
        Formula(formula.0.iter().map(with_given).collect::<Option<Vec<Step>>>()?).evaluate(&[])
    }

    fn given(&self, name: &str) -> Option<i64> {
        self.values.iter().find(|(given, _)| given == name).map(|(_, value)| *value)
    }
}

/// The outcomes that are `Ok`. It is an error if there are none, or if the machine lacks something.
fn successes<T>(outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let mut first_error = None;
    for outcome in outcomes {
        match outcome {
            Ok(value) => values.push(value),
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) if values.is_empty() => Err(error),
        _ => Ok(values),
    }
}

/// The executable that runs in place of `runnable` on the architecture named `arch`, with that architecture.
fn suited<'a>(runnable: &'a Runnable, arch: &str) -> Result<(&'a Runnable, Arch)> {
    let capability = settings::capability("the architecture", arch)?;
    let runnable = Target::of(capability).map_or(Ok(runnable), |target| runnable.for_target(target))?;
    let ModuleSource { signature, executable, .. } = runnable.source();
    if signature.dialect == Dialect::RawCpp {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "plain C++ is compiled only for the CPU that runs it",
        ));
    }
    if !executable.features.run_on(capability) {
        return Err(unsupported(executable.features, &format!("{arch} is asked for")));
    }
    Ok((runnable, Arch { capability, is_virtual: false }))
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.function.decoded().map_or("", |decoded| &decoded.plan.signature.name))
    }
}
