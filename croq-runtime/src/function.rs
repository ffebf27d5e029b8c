//! A compiled `__co__` function, and the running of its plan.

use std::collections::BTreeMap;
use std::sync::Mutex;

use croq_core::SpecializationSource;
use croq_core::plan::{Dialect, Param, Plan};
use once_cell::sync::OnceCell;

use crate::binding::{Argument, Binding, Values};
use crate::builds::Builds;
use crate::device::{Device, lock};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::faults::Call;
use crate::program;
use crate::shape::Shape;
use crate::storage::Storage;
use crate::tensor::Tensor;
use crate::tuner::Tuner;

/// What a macro expands each `__co__` function to. It is built for a device on its first call there.
pub struct Function {
    cuda: &'static str,
    plan_bytes: &'static [u8],
    builds: OnceCell<&'static Builds>,
    /// For a function with a recipe, what it has become for each set of values.
    specialised: Mutex<BTreeMap<Vec<i64>, &'static Function>>,
    tuner: OnceCell<Tuner>,
    recent: program::Recent,
}

impl Function {
    /// # Safety
    ///
    /// The compiler must have produced both together: the text runs with no further checks.
    /// If the plan is unsafe, only an `unsafe fn` may call the result.
    pub const unsafe fn new(cuda: &'static str, plan_bytes: &'static [u8]) -> Function {
        Function {
            cuda,
            plan_bytes,
            builds: OnceCell::new(),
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

    /// The wrappers of one raw source get the same, so that they share its variables.
    pub(crate) fn builds(&self) -> Result<&'static Builds> {
        static RAW: Mutex<Vec<&'static Builds>> = Mutex::new(Vec::new());
        let read = || -> Result<&'static Builds> {
            let plan = Plan::from_bytes(self.plan_bytes).ok_or_else(|| {
                Error::setup("cannot read a launch plan; use one version of all the croqtile crates")
            })?;
            let new = |plan: Plan| -> &'static Builds { Box::leak(Box::new(Builds::new(self.cuda, plan))) };
            if plan.dialect == Dialect::Croqtile {
                return Ok(new(plan));
            }
            let mut raw = lock(&RAW);
            let known = raw.iter().copied().find(|known| known.text == self.cuda);
            Ok(known.unwrap_or_else(|| {
                raw.push(new(plan));
                raw[raw.len() - 1]
            }))
        };
        self.builds.get_or_try_init(read).copied()
    }

    /// What it does on the host.
    pub fn plan(&self) -> Result<&'static Plan> {
        self.builds().map(|builds| &builds.plan)
    }

    pub(crate) fn tuner(&'static self, plan: &'static Plan) -> Option<&'static Tuner> {
        // SAFETY: by the promise made to `Function::new`.
        plan.tuning.as_ref().map(|tuning| self.tuner.get_or_init(|| unsafe { Tuner::new(tuning) }))
    }

    /// Makes every check of a call that can be made without running it. With `builds`, it compiles it too.
    pub(crate) fn rehearse(&'static self, args: &[Argument<'_>], builds: bool) -> Result<()> {
        let plan = self.plan()?;
        if let Some(function) = self.specialised_for(plan, args)? {
            return function.rehearse(args, builds);
        }
        let mut binding = Binding::new(plan, args)?;
        check_device(plan, &binding.device)?;
        binding.allocate()?;
        program::rehearse(&mut binding, &mut |ready, binding| {
            if builds { self.builds()?.prepare(&binding.device, ready.is_wide) } else { Ok(()) }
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

    pub(crate) fn run(&'static self, args: &[Argument<'_>]) -> Result<Option<Storage>> {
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
            let mut call = Call::default();
            let outcome = program::run(&mut binding, self.builds()?, &self.recent, &mut call);
            let outcome = call.finish(&binding.device, binding.operands(), outcome);
            binding.check_canaries()?;
            outcome?;
            // With no tensor and no stream, the caller has no device to wait on for its faults.
            if plan.result.is_none() && plan.params.iter().all(|param| matches!(param, Param::Scalar(..))) {
                binding.device.sync()?;
            }
            Ok(binding.into_result())
        };
        run().map_err(|error| explained(error, plan))
    }

    /// Runs it for the tuner. Its faults stay in `call`, and taint nothing.
    pub(crate) fn run_on_trial(&'static self, args: &[Argument<'_>], call: &mut Call) -> Result<()> {
        let plan = self.plan()?;
        if let Some(function) = self.specialised_for(plan, args)? {
            return function.run_on_trial(args, call);
        }
        let mut binding = Binding::new(plan, args)?;
        binding.allocate()?;
        program::run(&mut binding, self.builds()?, &self.recent, call)
    }

    /// What to run instead of a plan that has a recipe.
    fn specialised_for(
        &self,
        plan: &'static Plan,
        args: &[Argument<'_>],
    ) -> Result<Option<&'static Function>> {
        let Some(recipe) = &plan.recipe else { return Ok(None) };
        let binding = Binding::new(plan, args)?;
        let values: Values = recipe.values.iter().map(|&index| binding.values[index]).collect();
        self.specialised(plan, recipe, &values).map(Some)
    }

    /// What it becomes with these values of its recipe's.
    pub(crate) fn specialised(
        &self,
        plan: &Plan,
        recipe: &SpecializationSource,
        values: &[i64],
    ) -> Result<&'static Function> {
        let mut known = lock(&self.specialised);
        if let Some(function) = known.get(values) {
            return Ok(function);
        }
        let (cuda, own) = croq_core::specialise(plan, recipe, values).map_err(Error::argument)?;
        if own.recipe.is_some() || (own.is_unsafe && !plan.is_unsafe) {
            return Err(Error::argument(
                "these values change what kind of function it is; make them constants",
            ));
        }
        // SAFETY: the compiler has just produced both, and the plan is unsafe only if this one is.
        let function = Box::leak(Box::new(unsafe { Function::new(cuda.leak(), own.to_bytes().leak()) }));
        Ok(*known.entry(values.to_vec()).or_insert(function))
    }
}

/// With the function's name, and if its C++ does not compile, the likely causes.
pub(crate) fn explained(error: Error, plan: &Plan) -> Error {
    let hints = plan
        .hints
        .iter()
        .filter(|_| error.kind() == ErrorKind::Compile)
        .map(|hint| format!("\nnote: {hint}"))
        .collect::<String>();
    error.and(&hints).in_function(&plan.name)
}

pub(crate) fn check_device(plan: &Plan, device: &Device) -> Result<()> {
    if plan.dialect == Dialect::RawCpp && device.gpu().is_some() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("plain C++ runs only on the CPU, not on {device}; put its tensors on `Device::cpu()`"),
        ));
    }
    device.check_features(plan.features)?;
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
