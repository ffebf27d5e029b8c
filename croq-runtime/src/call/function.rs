//! The entry point of every call.

use std::sync::Arc;

use croq_core::plan::Plan;

use super::arguments::Argument;
use super::binding::Call;
use super::results::Results;
use super::{run, tuning};
use crate::base::error::Result;
use crate::device::Device;
use crate::jit::embedded::{Decoded, Embedded, Implementation};
use crate::jit::kernel::Kernel;
use crate::tensor::storage::Storage;

/// What a macro expands each function to. It is built for a device on its first call there.
pub struct Function(pub(super) Embedded);

impl Function {
    /// # Safety
    ///
    /// The compiler must have produced both together: the text runs with no further checks.
    /// If the plan is unsafe, only an `unsafe fn` may call the result.
    pub const unsafe fn new(cuda: &'static str, plan_bytes: &'static [u8]) -> Function {
        // SAFETY: by the caller's promise.
        Function(unsafe { Embedded::new(cuda, plan_bytes) })
    }

    /// The generated text.
    pub fn cuda_source(&self) -> &'static str {
        self.0.text
    }

    /// The decoded plan.
    pub fn plan(&self) -> Result<&'static Plan> {
        Ok(self.0.decoded()?.plan)
    }

    /// The public handle of the function.
    pub fn kernel(&'static self) -> Kernel {
        Kernel::new(&self.0)
    }

    /// Whether `device` has the instructions and the shared memory that it needs. To tell, this may compile it for
    /// that device's target.
    pub fn runs_on(&self, device: &Device) -> bool {
        self.0.decoded().is_ok_and(|decoded| decoded.variants().iter().any(|variant| variant.runs_on(device)))
    }

    /// Calls a function that returns nothing.
    pub fn call(&self, args: &[Argument<'_>]) -> Result<()> {
        self.run(args).map(drop)
    }

    /// Calls a function that has one or more results.
    pub fn call_for_results(&self, args: &[Argument<'_>]) -> Result<Results> {
        self.run(args).map(|results| Results(results.into_iter()))
    }

    pub(super) fn run(&self, args: &[Argument<'_>]) -> Result<Vec<Arc<Storage>>> {
        let Decoded { plan, implementation } = self.0.decoded()?;
        let outcome = Call::with(&plan.signature, args, |call| match implementation {
            Implementation::Single(variant) => run::run(variant, call),
            Implementation::Tuned(tuner) => tuning::run(tuner, call),
        });
        outcome.map_err(|error| error.in_function(&plan.signature.name))
    }
}
