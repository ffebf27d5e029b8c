//! Runs the host's program: its launches, with the loops and branches around them.

use croq_core::plan::{Action, Formula, Launch, Test};

use super::binding::Binding;
use super::faults::CallFaults;
use super::prepare::{prepare, rebind};
use super::submit::Submission;
use crate::backend::cpu::checked::{Output, Subject};
use crate::backend::launch::PreparedLaunch;
use crate::base::error::Result;
use crate::device::Backend;
use crate::jit::launch_cache::{Found, Key};
use crate::jit::runnable::Runnable;

/// A program with fewer launches than this keeps them from its dry run, and need not prepare them again.
const MAX_KEPT_LAUNCHES: usize = 64;

/// Carries out the steps of a program that need a device.
trait Executor {
    /// Takes the launch with this index in the executable.
    fn launch(&mut self, index: usize, binding: &Binding<'_>) -> Result<()>;

    /// Reads the one `bool` of a tensor, unless this is a dry run.
    fn fetch(&mut self, _tensor: usize, _binding: &Binding<'_>) -> Result<Option<bool>> {
        Ok(None)
    }
}

/// The launch with this index, unless it has no blocks.
fn prepared(index: usize, binding: &Binding<'_>) -> Result<Option<PreparedLaunch>> {
    let mut prepared = PreparedLaunch::blank(binding.code, index);
    Ok(prepare(&mut prepared, binding)?.then_some(prepared))
}

/// Shows each launch to a visitor, and runs nothing.
struct DryRun<V>(V);

impl<V: FnMut(PreparedLaunch) -> Result<()>> Executor for DryRun<V> {
    fn launch(&mut self, index: usize, binding: &Binding<'_>) -> Result<()> {
        prepared(index, binding)?.map_or(Ok(()), &mut self.0)
    }
}

/// A dry run that keeps its first launches. It prepares them in the place of an earlier call's, and so allocates nothing.
struct Keeper {
    launches: Vec<PreparedLaunch>,
    /// How many of those are this call's.
    count: usize,
}

impl Executor for Keeper {
    fn launch(&mut self, index: usize, binding: &Binding<'_>) -> Result<()> {
        if self.launches.get(self.count).is_none_or(|earlier| earlier.index != index) {
            self.launches.truncate(self.count);
            self.launches.push(PreparedLaunch::blank(binding.code, index));
        }
        if prepare(&mut self.launches[self.count], binding)? && self.count < MAX_KEPT_LAUNCHES {
            self.count += 1;
        }
        Ok(())
    }
}

/// Runs the kernels of `runnable`, whose executable must be that of the binding.
struct Launcher<'a> {
    runnable: &'a Runnable,
    faults: &'a mut CallFaults,
}

impl Launcher<'_> {
    fn run(&mut self, prepared: &mut PreparedLaunch, binding: &Binding<'_>) -> Result<()> {
        binding.refresh_copies(prepared.launch())?;
        let runs_on = binding.call.device_for(prepared.launch());
        let is_checked = matches!(runs_on.backend(), Backend::Cpu { is_checked: true });
        let submission = Submission {
            modules: &self.runnable.modules,
            device: &binding.call.device,
            runs_on,
            operands: binding.operands(),
            subject: is_checked.then(|| subject(prepared.launch(), binding)),
        };
        // SAFETY: the launch was prepared from this binding, whose arguments are borrowed as the signature asks.
        unsafe { submission.launch(prepared, self.faults) }
    }

    fn run_all(&mut self, launches: &mut [PreparedLaunch], binding: &Binding<'_>) -> Result<()> {
        launches.iter_mut().try_for_each(|prepared| self.run(prepared, binding))
    }
}

impl Executor for Launcher<'_> {
    fn launch(&mut self, index: usize, binding: &Binding<'_>) -> Result<()> {
        prepared(index, binding)?.map_or(Ok(()), |mut prepared| self.run(&mut prepared, binding))
    }

    /// A condition that comes from spoiled data might never end its loop, so a fault ends the call here.
    fn fetch(&mut self, tensor: usize, binding: &Binding<'_>) -> Result<Option<bool>> {
        let cell = binding.tensor(tensor);
        let value = cell.download::<bool>()?;
        self.faults.stop_if_spoiled(binding.operands(), cell.storage.device.stream())?;
        Ok(Some(value == [true]))
    }
}

/// Describes a launch to the checked device.
fn subject<'a>(launch: &Launch, binding: &'a Binding<'_>) -> Subject<'a> {
    let output = |&number: &usize| -> Output {
        let part = binding.tensor(number);
        Output {
            name: binding.tensor_name(number).to_string(),
            address: part.address(),
            bytes: part.reach() as u64,
            element_bytes: part.storage.element.bytes(),
            dims: part.dims().to_vec(),
            strides: part.strides(),
        }
    };
    Subject { sites: &binding.executable.sites, outputs: launch.outputs.iter().map(output).collect() }
}

/// How a list of actions ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    Break,
    Continue,
    Return,
    /// A dry run has met a condition that only the device can decide.
    Unknown,
}

/// Runs the program. A dry run comes first and makes every check that it can, so that a bad argument changes nothing.
pub(super) fn run(binding: &mut Binding<'_>, runnable: &Runnable, faults: &mut CallFaults) -> Result<()> {
    let mut launcher = Launcher { runnable, faults };
    // Launches that were checked for other addresses say nothing of tensors that overlap.
    let cached_for = binding.call.device.gpu().filter(|_| binding.call.overlaps.is_empty());
    let found = cached_for.map(|gpu| {
        let is_misaligned = binding.call.is_misaligned();
        runnable.launches.take(Key {
            values: &binding.values.numbers,
            is_misaligned,
            capability: gpu.capability,
        })
    });
    let mut spare = match found {
        Some(Found::Ready(mut entry)) => {
            let rebound = entry.launches.iter_mut().try_for_each(|prepared| rebind(prepared, binding));
            let outcome = rebound.and_then(|()| launcher.run_all(&mut entry.launches, binding));
            runnable.launches.put(entry);
            return outcome;
        }
        Some(Found::Spare(entry)) => Some(entry),
        None => None,
    };

    let launches = spare.as_mut().map_or(Vec::new(), |entry| std::mem::take(&mut entry.launches));
    let mut keeper = Keeper { launches, count: 0 };
    let program = &binding.executable.program;
    let flow = execute(program, binding, &mut keeper)?;
    let Keeper { mut launches, count } = keeper;
    if flow == Flow::Unknown || count == MAX_KEPT_LAUNCHES {
        return execute(program, binding, &mut launcher).map(drop);
    }
    launches.truncate(count);
    launcher.run_all(&mut launches, binding)?;
    if let Some(mut entry) = spare {
        entry.launches = launches;
        runnable.launches.put(entry);
    }
    Ok(())
}

/// Makes the checks of [`run`], and shows `visit` each launch that is sure to happen.
pub(super) fn dry_run(
    binding: &mut Binding<'_>,
    visit: impl FnMut(PreparedLaunch) -> Result<()>,
) -> Result<()> {
    execute(&binding.executable.program, binding, &mut DryRun(visit)).map(drop)
}

fn execute(actions: &[Action], binding: &mut Binding<'_>, executor: &mut dyn Executor) -> Result<Flow> {
    for action in actions {
        let flow = match action {
            Action::Launch(index) => {
                executor.launch(*index, binding)?;
                Flow::Next
            }
            Action::Require(requirement) => {
                binding.values.check(std::slice::from_ref(requirement))?;
                Flow::Next
            }
            Action::Repeat(counter, body) => repeat(counter.as_ref(), body, binding, executor)?,
            Action::If(test, [then, otherwise]) => {
                let holds = match test {
                    Test::Known(truth) => binding.values.evaluate(truth)? != 0,
                    Test::Fetched(tensor, wanted) => match executor.fetch(*tensor, binding)? {
                        Some(value) => value == *wanted,
                        None => return Ok(Flow::Unknown),
                    },
                };
                execute(if holds { then } else { otherwise }, binding, executor)?
            }
            Action::Break => Flow::Break,
            Action::Continue => Flow::Continue,
            Action::Return => Flow::Return,
        };
        if flow != Flow::Next {
            return Ok(flow);
        }
    }
    Ok(Flow::Next)
}

fn repeat(
    counter: Option<&(usize, Formula)>,
    body: &[Action],
    binding: &mut Binding<'_>,
    executor: &mut dyn Executor,
) -> Result<Flow> {
    let bound = counter.map_or(Ok(i64::MAX), |(_, bound)| binding.values.evaluate(bound))?;
    for iteration in 0..bound {
        if let Some((index, _)) = counter {
            binding.values.numbers[*index] = iteration;
        }
        match execute(body, binding, executor)? {
            Flow::Next | Flow::Continue => {}
            Flow::Break => break,
            flow @ (Flow::Return | Flow::Unknown) => return Ok(flow),
        }
    }
    Ok(Flow::Next)
}
