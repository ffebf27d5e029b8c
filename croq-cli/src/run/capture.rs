//! The work that streams are given between `cudaStreamBeginCapture` and `cudaStreamEndCapture`.
//!
//! It is only listed, so no stream of the driver is capturing meanwhile, and host code can allocate and compile as usual.

use std::sync::Arc;
use std::thread::ThreadId;

use croq_runtime::Device;
use parking_lot::Mutex;

use super::heap::Allocation;
use super::refusal::{Refusal, Served};
use super::streams::Handle;

/// Gives some work to a stream.
type Queue = dyn Fn(&Device) -> Served<()> + Send + Sync;

/// A call, a launch, a fill or a copy, with the values that its arguments had.
#[derive(Clone)]
pub struct Step {
    pub queue: Arc<Queue>,
    /// The device memory that it uses.
    pub allocations: Vec<Arc<Allocation>>,
    /// It copies to or from the host's memory, which the runtime's graphs cannot.
    pub uses_the_host: bool,
}

/// The steps of all its streams are in the order in which they were asked for, which any events between them allow.
pub struct Capture {
    /// The stream on which it began.
    pub origin: Handle,
    thread: ThreadId,
    /// `None` once it has ended.
    steps: Mutex<Option<Vec<Step>>>,
}

fn has_ended() -> Refusal {
    Refusal::fatal("the event was recorded in a capture that has ended; record it again")
}

impl Capture {
    pub fn new(origin: Handle) -> Capture {
        Capture { origin, thread: std::thread::current().id(), steps: Mutex::new(Some(Vec::new())) }
    }

    pub fn is_of_this_thread(&self) -> bool {
        self.thread == std::thread::current().id()
    }

    /// Fails if it has ended, even with no steps.
    pub fn add(&self, steps: impl IntoIterator<Item = Step>) -> Served<()> {
        self.steps.lock().as_mut().map(|all| all.extend(steps)).ok_or_else(has_ended)
    }

    pub fn end(&self) -> Served<Vec<Step>> {
        self.steps.lock().take().ok_or_else(has_ended)
    }
}
