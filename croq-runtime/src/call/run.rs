//! The steps of a call of one variant: select an executable, bind, allocate, run the host's program, and pass on the faults.

use std::sync::Arc;

use super::binding::{Binding, Call};
use super::faults::CallFaults;
use super::host_program;
use crate::base::error::Result;
use crate::jit::launch_cache::Integers;
use crate::jit::runnable::Runnable;
use crate::jit::variant::{Selected, Variant};
use crate::tensor::storage::Storage;

/// Specialises `variant` for this call, if it needs that.
fn select<'a>(variant: &'a Variant, call: &Call<'_>) -> Result<Selected<'a>> {
    match variant {
        Variant::Fixed(runnable) => Ok(Selected::Fixed(runnable)),
        Variant::Specialised(specialiser) => {
            call.values.check(&specialiser.source.requirements)?;
            let indices = specialiser.source.values.iter();
            let constants: Integers = indices.map(|&index| call.values.numbers[index]).collect();
            specialiser.for_constants(&constants)
        }
    }
}

/// Finds the form of `variant` that suits this call, makes its checks, allocates its tensors, and gives both to `work`.
fn with_binding<T>(
    variant: &Variant,
    call: &Call<'_>,
    work: impl FnOnce(&Runnable, &mut Binding<'_>) -> Result<T>,
) -> Result<T> {
    let selected = select(variant, call)?;
    let mut runnable = selected.for_device(&call.device)?.for_strided(&call.strided)?;
    let mut binding = Binding::new(call, &runnable.modules.code);
    binding.check()?;
    if !runnable.optional_maps.iter().all(|map| binding.suits(map)) {
        runnable = runnable.without_optional_maps()?;
        binding = Binding::new(call, &runnable.modules.code);
        binding.check()?;
    }
    runnable.check_device(&call.device)?;
    binding.allocate()?;
    work(runnable, &mut binding)
}

/// Makes the call, and returns its results.
pub(super) fn run(variant: &Variant, call: &Call<'_>) -> Result<Vec<Arc<Storage>>> {
    with_binding(variant, call, |runnable, binding| {
        let mut faults = CallFaults::default();
        let outcome = host_program::run(binding, runnable, &mut faults);
        let outcome = faults.finish(&call.device, binding.operands(), outcome);
        binding.check_canaries()?;
        outcome?;
        if call.leaves_nothing_to_wait_on() && !call.device.is_recording() {
            call.device.sync()?;
        }
        Ok(binding.results())
    })
}

/// Makes the call for the tuner. Its faults stay in `faults`, and taint nothing.
pub(super) fn run_on_trial(variant: &Variant, call: &Call<'_>, faults: &mut CallFaults) -> Result<()> {
    with_binding(variant, call, |runnable, binding| host_program::run(binding, runnable, faults))
}

/// Makes every check of the call that can be made without running it.
pub(super) fn dry_run(variant: &Variant, call: &Call<'_>) -> Result<()> {
    with_binding(variant, call, |_, binding| host_program::dry_run(binding, |_| Ok(())))
}

/// As [`dry_run`], and also builds the modules that the call needs. It returns whether the call can read what it writes.
pub(super) fn build(variant: &Variant, call: &Call<'_>) -> Result<bool> {
    with_binding(variant, call, |runnable, binding| {
        host_program::dry_run(binding, |prepared| runnable.modules.load(&call.device, prepared.is_wide))?;
        Ok(binding.executable.reads_back)
    })
}
