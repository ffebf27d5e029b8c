//! What can be done with a kernel short of launching it.

use std::fmt;
use std::path::Path;

use croq_core::plan::{Dialect, Plan};

use crate::builds::Builds;
use crate::cuda::nvrtc::{self, Arch};
use crate::device::{Device, unsupported};
use crate::error::{Error, ErrorKind, Result};
use crate::function::{Function, check_device, explained};
use crate::settings;

/// A kernel, for compiling ahead of its first call and for asking what it takes. `name::kernel()` gives it.
#[derive(Clone)]
pub struct Kernel {
    function: &'static Function,
    values: Vec<(String, i64)>,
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
    fn read(log: &str, plan: &Plan, index: usize, settings: &str) -> Option<Resources> {
        let (launch, name) = (&plan.launches[index], &nvrtc::symbol(log, &plan.entry(index))?);
        let own = log
            .split("Compiling entry function '")
            .find(|part| part.strip_prefix(name).is_some_and(|rest| rest.starts_with('\'')));
        let count = |unit: &str| -> u32 {
            let before = own.and_then(|own| own.split_once(unit)).map_or("", |(before, _)| before);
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

impl Function {
    /// Its public handle.
    pub fn kernel(&'static self) -> Kernel {
        Kernel { function: self, values: Vec::new() }
    }
}

impl Kernel {
    /// Gives an extent or an `int` argument its value. A kernel needs those that size its buffers or its threads,
    /// since it is compiled for each.
    pub fn with(mut self, name: &str, value: i64) -> Kernel {
        self.values.retain(|(known, _)| known != name);
        self.values.push((name.to_string(), value));
        self
    }

    /// Compiles and loads it for `device`, and launches nothing. Of a tuned kernel, it does so for each candidate.
    pub fn warm_up(&self, device: &Device) -> Result<()> {
        self.for_each_form(|builds| {
            check_device(&builds.plan, device).and_then(|()| builds.prepare(device, false))
        })
        .map(drop)
    }

    /// Compiles it for an architecture such as `sm_90a` into `folder`. That needs NVRTC and no GPU, and a machine with
    /// `CROQ_PRECOMPILED` set to a copy of the folder then needs only the driver.
    pub fn precompile(&self, arch: &str, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let both_widths = |builds: &'static Builds| -> Result<()> {
            let (arch, widths) =
                (suited(builds, arch)?, if builds.plan.dialect == Dialect::Croqtile { 2 } else { 1 });
            [false, true]
                .into_iter()
                .take(widths)
                .try_for_each(|is_wide| builds.source(arch, is_wide).precompile(folder))
        };
        self.for_each_form(both_widths).map(drop)
    }

    /// What each of its launches takes on an architecture such as `sm_90a`. That needs no GPU.
    pub fn resources(&self, arch: &str) -> Result<Vec<Resources>> {
        let forms = self.for_each_form(|builds| {
            Ok((&builds.plan, builds.source(suited(builds, arch)?, false).compiled()?.log))
        })?;
        let each = forms.iter().flat_map(|(settings, (plan, log))| {
            (0..plan.launches.len()).filter_map(|index| Resources::read(log, plan, index, settings))
        });
        Ok(each.collect())
    }

    /// What `task` gives for each text that a call may run, with its settings. Candidates that cannot run are left out.
    fn for_each_form<T: Send>(
        &self,
        task: impl Fn(&'static Builds) -> Result<T> + Sync,
    ) -> Result<Vec<(&'static str, T)>> {
        let plan = self.function.plan()?;
        let run = || -> Result<Vec<(&'static str, T)>> {
            if let Some((unknown, _)) =
                self.values.iter().find(|(name, _)| plan.values.iter().all(|value| value.name != *name))
            {
                return Err(Error::argument(format!(
                    "`{unknown}` is not one of its extents or `int` arguments"
                )));
            }
            let one =
                |function: &'static Function| -> Result<T> { task(self.specialised(function)?.builds()?) };
            let (Some(tuning), Some(tuner)) = (&plan.tuning, self.function.tuner(plan)) else {
                return Ok(vec![("", one(self.function)?)]);
            };
            let (mut forms, mut first_error) = (Vec::new(), None);
            for (candidate, outcome) in tuning.candidates.iter().zip(tuner.for_each(one)) {
                match outcome {
                    Ok(form) => forms.push((&*candidate.settings, form)),
                    Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
            first_error.filter(|_| forms.is_empty()).map_or(Ok(forms), Err)
        };
        run().map_err(|error| explained(error, plan))
    }

    fn specialised(&self, function: &'static Function) -> Result<&'static Function> {
        let plan = function.plan()?;
        let Some(recipe) = &plan.recipe else { return Ok(function) };
        let value = |&index: &usize| -> Result<i64> {
            let name = &plan.values[index].name;
            let given = self.values.iter().find(|(own, _)| own == name).map(|(_, value)| *value);
            given.ok_or_else(|| {
                Error::argument(format!(
                    "it is compiled for each value of `{name}`; give one, as in `.with(\"{name}\", 128)`"
                ))
            })
        };
        function.specialised(plan, recipe, &recipe.values.iter().map(value).collect::<Result<Vec<i64>>>()?)
    }
}

fn suited(builds: &Builds, arch: &str) -> Result<Arch> {
    let capability = settings::capability("the architecture", arch)?;
    if builds.plan.dialect == Dialect::RawCpp {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "plain C++ is compiled only for the CPU that runs it",
        ));
    }
    match builds.plan.features.run_on(capability) {
        true => Ok(Arch { capability, is_virtual: false }),
        false => Err(unsupported(builds.plan.features, &format!("{arch} is asked for"))),
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.function.plan().map_or("", |plan| &plan.name))
    }
}
