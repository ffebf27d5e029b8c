//! A compiled `__co__` function, and the running of its plan.

use std::collections::BTreeMap;
use std::sync::Mutex;

use croq_core::plan::{Param, Plan};
use once_cell::sync::OnceCell;

use crate::binding::{Argument, Binding, Values};
use crate::cuda::nvrtc::Arch;
use crate::device::{Backend, Device, lock};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::faults::Record;
use crate::launch::Ready;
use crate::shape::Shape;
use crate::tensor::{Storage, Tensor};
use crate::tuner::Tuner;
use crate::{cpu, cuda, program, settings};

/// What a macro expands each `__co__` function to. It is built for a device on its first call there.
pub struct Function {
    cuda: &'static str,
    plan_bytes: &'static [u8],
    plan: OnceCell<Plan>,
    /// With 32-bit and with 64-bit indices, plain and then checked.
    cpu_modules: [OnceCell<cpu::Module>; 4],
    gpu_modules: Mutex<Vec<(ModuleKey, &'static cuda::Module)>>,
    /// For a function with a recipe, what it has become for each set of values.
    specialised: Mutex<BTreeMap<Vec<i64>, &'static Function>>,
    tuner: OnceCell<Tuner>,
    recent: program::Recent,
}

/// A GPU's ordinal, what is compiled for, and whether indices are wide.
type ModuleKey = (usize, Arch, bool);

impl Function {
    /// # Safety
    ///
    /// The compiler must have produced both together: the text runs with no further checks.
    /// If the plan is unsafe, only an `unsafe fn` may call the result.
    pub const unsafe fn new(cuda: &'static str, plan_bytes: &'static [u8]) -> Function {
        Function {
            cuda,
            plan_bytes,
            plan: OnceCell::new(),
            cpu_modules: [const { OnceCell::new() }; 4],
            gpu_modules: Mutex::new(Vec::new()),
            specialised: Mutex::new(BTreeMap::new()),
            tuner: OnceCell::new(),
            recent: program::Recent::new(),
        }
    }

    /// The generated text.
    pub fn cuda_source(&self) -> &'static str {
        self.cuda
    }

    /// Whether `device` has the instructions and the shared memory that it needs.
    pub fn runs_on(&'static self, device: &Device) -> bool {
        self.plan().is_ok_and(|plan| match self.tuner(plan) {
            Some(tuner) => tuner.candidates.iter().any(|candidate| candidate.runs_on(device)),
            None => check_device(plan, device).is_ok(),
        })
    }

    /// Calls a function that returns nothing.
    pub fn call(&'static self, args: &[Argument<'_>]) -> Result<()> {
        self.run(args).map(drop)
    }

    /// Calls a function that returns a tensor.
    pub fn call_returning<T: Element, S: Shape>(
        &'static self,
        args: &[Argument<'_>],
    ) -> Result<Tensor<T, S>> {
        let result = self.run(args)?.filter(|result| result.element == T::TYPE);
        result
            .map(Tensor::from_storage)
            .ok_or_else(|| Error::argument("the function does not return such a tensor"))
    }

    /// Calls a function that returns a number, and waits for it.
    pub fn call_for_scalar<T: Element>(&'static self, args: &[Argument<'_>]) -> Result<T> {
        let values = self.call_returning::<T, (usize,)>(args)?.to_vec()?;
        values.first().copied().ok_or_else(|| Error::argument("the function does not return a number"))
    }

    fn plan(&'static self) -> Result<&'static Plan> {
        self.plan.get_or_try_init(|| {
            Plan::from_bytes(self.plan_bytes).ok_or_else(|| {
                Error::setup("cannot read a launch plan; use one version of all the croqtile crates")
            })
        })
    }

    fn tuner(&'static self, plan: &'static Plan) -> Option<&'static Tuner> {
        // SAFETY: by the promise made to `Function::new`.
        plan.tuning.as_ref().map(|tuning| self.tuner.get_or_init(|| unsafe { Tuner::new(tuning) }))
    }

    /// Makes every check of a call that can be made without running it. With `builds`, it compiles it for a GPU too.
    pub(crate) fn rehearse(&'static self, args: &[Argument<'_>], builds: bool) -> Result<()> {
        let plan = self.plan()?;
        if let Some(function) = self.specialised_for(plan, args)? {
            return function.rehearse(args, builds);
        }
        let mut binding = Binding::new(plan, args)?;
        check_device(plan, &binding.device)?;
        binding.allocate()?;
        program::rehearse(&mut binding, &mut |ready, binding| match binding.device.gpu().filter(|_| builds) {
            Some(gpu) => self.gpu_module(gpu, binding.device.capability()?, ready.is_wide, plan).map(drop),
            None => Ok(()),
        })
    }

    /// A winner may not suit every call with its key, and then gives way to one that does.
    fn run_tuned(
        tuner: &'static Tuner,
        plan: &'static Plan,
        args: &[Argument<'_>],
    ) -> Result<Option<Storage>> {
        let named = |error: Error| -> Error { error.in_function(&plan.name) };
        match Binding::new(plan, args).and_then(|binding| tuner.winner(&binding, args)).map_err(named)? {
            Some(winner) => winner.run(args).or_else(|error| match winner.rehearse(args, false) {
                Err(early) if matches!(early.kind(), ErrorKind::Argument | ErrorKind::Unsupported) => {
                    tuner.first_valid(args).map_err(named)?.run(args)
                }
                _ => Err(error),
            }),
            None => tuner.first_valid(args).map_err(named)?.run(args),
        }
    }

    fn run(&'static self, args: &[Argument<'_>]) -> Result<Option<Storage>> {
        let plan = self.plan()?;
        if let Some(tuner) = self.tuner(plan) {
            return Function::run_tuned(tuner, plan, args);
        }
        if let Some(function) =
            self.specialised_for(plan, args).map_err(|error| error.in_function(&plan.name))?
        {
            return function.run(args);
        }
        let run = || -> Result<Option<Storage>> {
            let mut binding = Binding::new(plan, args)?;
            check_device(plan, &binding.device)?;
            binding.allocate()?;
            program::run(&mut binding, &self.recent, &mut |ready, binding| self.launch(ready, binding))?;
            // With no tensor and no stream, the caller has no device to wait on for its faults.
            if plan.result.is_none() && plan.params.iter().all(|param| matches!(param, Param::Scalar(..))) {
                binding.device.sync()?;
            }
            Ok(binding.into_result())
        };
        let with_hints = |error: Error| -> Error {
            let hints = plan
                .hints
                .iter()
                .filter(|_| error.kind() == ErrorKind::Compile)
                .map(|hint| format!("\nnote: {hint}"));
            Error::new(error.kind(), hints.fold(error.to_string(), |message, hint| message + &hint))
        };
        run().map_err(|error| with_hints(error).in_function(&plan.name))
    }

    /// What to run instead of a plan that has a recipe. With nothing to write, that plan itself will do.
    fn specialised_for(
        &self,
        plan: &'static Plan,
        args: &[Argument<'_>],
    ) -> Result<Option<&'static Function>> {
        let Some(recipe) = &plan.recipe else { return Ok(None) };
        let binding = Binding::new(plan, args)?;
        let is_empty = |tensor: &croq_core::plan::Tensor| -> bool {
            tensor.shape.iter().any(|extent| extent.evaluate(&binding.values) == Some(0))
        };
        let mut outputs = plan.tensors.iter().filter(|tensor| tensor.is_mutable).peekable();
        if outputs.peek().is_some() && outputs.all(is_empty) {
            return Ok(None);
        }
        let values: Values = recipe.values.iter().map(|&index| binding.values[index]).collect();
        let mut known = lock(&self.specialised);
        if let Some(function) = known.get(&values[..]) {
            return Ok(Some(function));
        }
        let (cuda, own) = croq_core::specialise(plan, recipe, &values).map_err(Error::argument)?;
        if own.recipe.is_some() || (own.is_unsafe && !plan.is_unsafe) {
            return Err(Error::argument(
                "these values change what kind of function it is; make them constants",
            ));
        }
        // SAFETY: the compiler has just produced both, and the plan is unsafe only if this one is.
        let function = Box::leak(Box::new(unsafe { Function::new(cuda.leak(), own.to_bytes().leak()) }));
        Ok(Some(*known.entry(values.to_vec()).or_insert(function)))
    }

    fn launch(&self, ready: &mut Ready<'_>, binding: &Binding<'_>) -> Result<()> {
        let (plan, device) = (binding.plan, &binding.device);
        match binding.device_for(ready.launch).backend() {
            Backend::Cuda(gpu) => {
                let module = self.gpu_module(gpu, device.capability()?, ready.is_wide, plan)?;
                // The lock is held until the launch is queued, so that a wait cannot come between.
                let mut faults = (!plan.guards.is_empty()).then(|| device.faults());
                if let Some(faults) = &mut faults {
                    ready.attach(plan, || faults.record(gpu))?;
                }
                // SAFETY: the parameters were built for this launch of this plan, from live tensors on
                // this GPU, which frees memory only after the work queued on it.
                unsafe { module.launch(gpu, ready) }
            }
            Backend::Cpu { is_checked } => {
                let build = || -> Result<cpu::Module> {
                    self.dumping(plan, |stem| {
                        cpu::Module::build(self.cuda, plan, [ready.is_wide, is_checked], stem)
                    })
                };
                let module = self.cpu_modules[usize::from(ready.is_wide) + 2 * usize::from(is_checked)]
                    .get_or_try_init(build)?;
                let mut record = Record::new(None)?;
                ready.attach(plan, || Ok(&mut record))?;
                // SAFETY: as above. The tensors that it writes are borrowed exclusively until it returns.
                let outcome = unsafe {
                    if is_checked { module.run_checked(ready, binding) } else { module.run(ready) }
                };
                match (record.take()?, outcome) {
                    (Some(fault), _) => device.faults().defer(fault),
                    (None, Err(error)) if error.kind() == ErrorKind::Fault => {
                        device.faults().defer(error.in_function(&plan.name))
                    }
                    (None, outcome) => outcome?,
                }
                Ok(())
            }
        }
    }

    fn gpu_module(
        &self,
        gpu: &'static cuda::Gpu,
        capability: Option<u32>,
        is_wide: bool,
        plan: &Plan,
    ) -> Result<&'static cuda::Module> {
        let capability = capability.unwrap_or(gpu.capability);
        let key = (gpu.ordinal, Arch { capability, is_virtual: capability != gpu.capability }, is_wide);
        // Held while compiling, so that threads which meet on a cold kernel compile it once.
        let mut modules = lock(&self.gpu_modules);
        if let Some((_, module)) = modules.iter().find(|(known, _)| *known == key) {
            return Ok(module);
        }
        let module = Box::leak(Box::new(
            self.dumping(plan, |stem| cuda::Module::build(gpu, self.cuda, plan, key.1, is_wide, stem))?,
        ));
        modules.push((key, module));
        Ok(module)
    }

    /// Writes its text to `CROQ_DUMP`, and its plan too if it builds. `build` gets the name that its files share.
    fn dumping<T>(&self, plan: &Plan, build: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let stem = format!("{}-{:08x}", plan.name, xxhash_rust::xxh3::xxh3_64(self.cuda.as_bytes()) as u32);
        settings::dump(&format!("{stem}.cu"), self.cuda)?;
        let built = build(&stem)?;
        settings::dump(&format!("{stem}.plan"), self.plan_bytes).map(|()| built)
    }
}

fn check_device(plan: &Plan, device: &Device) -> Result<()> {
    device.check_target(&plan.target)?;
    let needed = plan.launches.iter().map(|launch| launch.shared_bytes).max().unwrap_or(0);
    match device.gpu().filter(|gpu| needed > gpu.max_shared_bytes) {
        None => Ok(()),
        Some(gpu) => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "a block needs {needed} bytes of shared memory, but {device} has {}; use smaller tiles or fewer stages",
                gpu.max_shared_bytes
            ),
        )),
    }
}
