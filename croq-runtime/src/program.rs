//! Runs the host's program: its launches, with the loops and branches around them.

use std::sync::Mutex;

use croq_core::plan::{Action, Test};

use crate::binding::{Binding, Values};
use crate::builds::{Builds, Setting};
use crate::device::lock;
use crate::error::Result;
use crate::faults::Call;
use crate::launch::{Ready, prepare};

/// The rehearsal keeps up to this many launches, which then need not be prepared again.
const KEPT: usize = 64;
const RECENT: usize = 32;

type Visitor<'a> = dyn FnMut(Ready<'static>, &Binding<'_>) -> Result<()> + 'a;

/// What carries out the steps of a program that need a device.
trait Performer {
    fn launch(&mut self, ready: Ready<'static>, binding: &Binding<'_>) -> Result<()>;

    /// The one `bool` of a tensor, unless this only rehearses.
    fn fetch(&mut self, cell: usize, binding: &Binding<'_>) -> Result<Option<bool>>;
}

/// It shows each launch to a visitor, and runs nothing.
struct Rehearsal<'a>(&'a mut Visitor<'a>);

impl Performer for Rehearsal<'_> {
    fn launch(&mut self, ready: Ready<'static>, binding: &Binding<'_>) -> Result<()> {
        self.0(ready, binding)
    }

    fn fetch(&mut self, _: usize, _: &Binding<'_>) -> Result<Option<bool>> {
        Ok(None)
    }
}

/// It runs the kernels of `builds`, which must be those of the binding's plan.
struct Performance<'a> {
    builds: &'static Builds,
    call: &'a mut Call,
}

impl Performance<'_> {
    fn run(&mut self, ready: &mut Ready<'_>, binding: &Binding<'_>) -> Result<()> {
        binding.refresh_copies(ready.launch)?;
        let setting = Setting {
            device: &binding.device,
            runs_on: binding.device_for(ready.launch),
            operands: binding.operands(),
            binding: Some(binding),
        };
        // SAFETY: the launch was prepared from this binding, whose arguments are borrowed as its plan needs.
        unsafe { self.builds.launch(ready, setting, self.call) }
    }
}

impl Performer for Performance<'_> {
    fn launch(&mut self, mut ready: Ready<'static>, binding: &Binding<'_>) -> Result<()> {
        self.run(&mut ready, binding)
    }

    /// A condition that comes from spoiled data might never end its loop, so a fault ends the call here.
    fn fetch(&mut self, cell: usize, binding: &Binding<'_>) -> Result<Option<bool>> {
        let cell = binding.tensor(cell);
        let value = cell.download::<bool>()?;
        self.call.stop_if_spoiled(binding.operands(), cell.device.stream())?;
        Ok(Some(value == [true]))
    }
}

/// How a list of actions ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    Break,
    Continue,
    Return,
    /// A rehearsal has met a condition that only the device can decide.
    Unknown,
}

/// The launches of a function's latest calls on a GPU, newest first. They depend only on the values that
/// formulas read and on alignment, so a call with the same needs no more than its own addresses and numbers put in.
pub(crate) struct Recent(Mutex<Vec<(Values, Vec<Ready<'static>>)>>);

impl Recent {
    pub const fn new() -> Recent {
        Recent(Mutex::new(Vec::new()))
    }
}

/// A rehearsal comes first and makes every check that it can, so that a bad argument changes nothing.
pub(crate) fn run(
    binding: &mut Binding<'_>,
    builds: &'static Builds,
    recent: &Recent,
    call: &mut Call,
) -> Result<()> {
    let mut performance = Performance { builds, call };
    // Launches that were checked for other addresses say nothing of tensors that overlap.
    let is_cached = binding.device.gpu().is_some() && binding.overlaps.is_empty();
    let mut key = Values::from_slice(&binding.values);
    key.push(binding.is_misaligned().into());
    if is_cached {
        let mut calls = lock(&recent.0);
        if let Some(at) = calls.iter().position(|(own, _)| *own == key) {
            calls[..=at].rotate_right(1);
            calls[0].1.iter_mut().try_for_each(|ready| ready.rebind(binding))?;
            return calls[0].1.iter_mut().try_for_each(|ready| performance.run(ready, binding));
        }
    }
    let (program, mut kept) = (&binding.plan.program, Vec::new());
    let mut keep = |ready: Ready<'static>, _: &Binding<'_>| -> Result<()> {
        kept.extend(Some(ready).filter(|_| kept.len() < KEPT));
        Ok(())
    };
    if perform(program, binding, &mut Rehearsal(&mut keep))? == Flow::Unknown || kept.len() == KEPT {
        return perform(program, binding, &mut performance).map(drop);
    }
    kept.iter_mut().try_for_each(|ready| performance.run(ready, binding))?;
    if is_cached {
        let mut calls = lock(&recent.0);
        calls.truncate(RECENT - 1);
        calls.insert(0, (key, kept));
    }
    Ok(())
}

/// Makes the checks of [`run`], and shows `visit` each launch that is sure to happen.
pub(crate) fn rehearse<'a>(binding: &mut Binding<'_>, visit: &'a mut Visitor<'a>) -> Result<()> {
    perform(&binding.plan.program, binding, &mut Rehearsal(visit)).map(drop)
}

fn perform(actions: &[Action], binding: &mut Binding<'_>, performer: &mut dyn Performer) -> Result<Flow> {
    for action in actions {
        let flow = match action {
            Action::Launch(index) => prepare(*index, binding)?
                .map_or(Ok(()), |ready| performer.launch(ready, binding))
                .map(|()| Flow::Next)?,
            Action::Require(rule) => binding.check(std::slice::from_ref(rule)).map(|()| Flow::Next)?,
            Action::Repeat(counter, body) => {
                let bound = counter.as_ref().map_or(Ok(i64::MAX), |(_, bound)| binding.evaluate(bound))?;
                let mut flow = Flow::Next;
                for turn in 0..bound {
                    counter.iter().for_each(|(index, _)| binding.values[*index] = turn);
                    flow = perform(body, binding, performer)?;
                    if !matches!(flow, Flow::Next | Flow::Continue) {
                        break;
                    }
                }
                if matches!(flow, Flow::Break | Flow::Continue) { Flow::Next } else { flow }
            }
            Action::If(test, arms) => {
                let holds = match test {
                    Test::Known(truth) => binding.evaluate(truth)? != 0,
                    Test::Fetched(cell, wanted) => match performer.fetch(*cell, binding)? {
                        Some(value) => value == *wanted,
                        None => return Ok(Flow::Unknown),
                    },
                };
                perform(&arms[usize::from(!holds)], binding, performer)?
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
