//! Runs the host's program: its launches, with the loops and branches around them.

use std::sync::Mutex;

use croq_core::plan::{Action, Test};

use crate::binding::{Binding, Values};
use crate::device::lock;
use crate::error::Result;
use crate::launch::{Ready, prepare};

/// The rehearsal keeps up to this many launches, which then need not be prepared again.
const KEPT: usize = 64;
const RECENT: usize = 32;

type Launcher<'a> = dyn FnMut(&mut Ready<'static>, &Binding<'_>) -> Result<()> + 'a;
type Visitor<'a> = dyn FnMut(Ready<'static>, &Binding<'_>) -> Result<()> + 'a;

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
pub(crate) fn run(binding: &mut Binding<'_>, recent: &Recent, launch: &mut Launcher<'_>) -> Result<()> {
    let (mut key, is_gpu) = (Values::from_slice(&binding.values), binding.device.gpu().is_some());
    key.push(binding.is_misaligned().into());
    if is_gpu {
        let mut calls = lock(&recent.0);
        if let Some(at) = calls.iter().position(|(own, _)| *own == key) {
            calls[..=at].rotate_right(1);
            calls[0].1.iter_mut().try_for_each(|ready| ready.rebind(binding))?;
            return calls[0].1.iter_mut().try_for_each(|ready| launch(ready, binding));
        }
    }
    let (program, mut kept) = (&binding.plan.program, Vec::new());
    let mut keep = |ready: Ready<'static>, _: &Binding<'_>| -> Result<()> {
        kept.extend(Some(ready).filter(|_| kept.len() < KEPT));
        Ok(())
    };
    if perform(program, binding, true, &mut keep)? == Flow::Unknown || kept.len() == KEPT {
        return perform(program, binding, false, &mut |mut ready, binding| launch(&mut ready, binding))
            .map(drop);
    }
    kept.iter_mut().try_for_each(|ready| launch(ready, binding))?;
    if is_gpu {
        let mut calls = lock(&recent.0);
        calls.truncate(RECENT - 1);
        calls.insert(0, (key, kept));
    }
    Ok(())
}

/// Makes the checks of [`run`], and shows `visit` each launch that is sure to happen.
pub(crate) fn rehearse(binding: &mut Binding<'_>, visit: &mut Visitor<'_>) -> Result<()> {
    perform(&binding.plan.program, binding, true, visit).map(drop)
}

fn perform(
    actions: &[Action],
    binding: &mut Binding<'_>,
    is_rehearsal: bool,
    launch: &mut Visitor<'_>,
) -> Result<Flow> {
    for action in actions {
        let flow = match action {
            Action::Launch(index) => prepare(*index, binding)?
                .map_or(Ok(()), |ready| launch(ready, binding))
                .map(|()| Flow::Next)?,
            Action::Require(rule) => binding.check(std::slice::from_ref(rule)).map(|()| Flow::Next)?,
            Action::Repeat(counter, body) => {
                let bound = counter.as_ref().map_or(Ok(i64::MAX), |(_, bound)| binding.evaluate(bound))?;
                let mut flow = Flow::Next;
                for turn in 0..bound {
                    counter.iter().for_each(|(index, _)| binding.values[*index] = turn);
                    flow = perform(body, binding, is_rehearsal, launch)?;
                    if !matches!(flow, Flow::Next | Flow::Continue) {
                        break;
                    }
                }
                if matches!(flow, Flow::Break | Flow::Continue) { Flow::Next } else { flow }
            }
            Action::If(test, arms) => {
                let holds = match test {
                    Test::Known(truth) => binding.evaluate(truth)? != 0,
                    Test::Fetched(..) if is_rehearsal => return Ok(Flow::Unknown),
                    Test::Fetched(cell, wanted) => binding.tensor(*cell).to_vec::<bool>()? == [*wanted],
                };
                perform(&arms[usize::from(!holds)], binding, is_rehearsal, launch)?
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
