//! `cudaGraph_t` and `cudaGraphExec_t`, on the runtime's graphs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use croq_runtime::__command::wait_stream;
use croq_runtime::{Device, Graph};
use parking_lot::Mutex;

use super::capture::Step;
use super::refusal::{Refusal, Served};
use super::streams::{Handle, Streams};

/// A graph of the runtime belongs to one stream, so an instance keeps one for each of this many.
const MAX_STREAMS: usize = 8;

/// A `cudaGraph_t`.
pub struct Captured {
    pub steps: Vec<Step>,
    /// The stream on which its capture began, and on which it is most likely to be launched.
    pub origin: Handle,
}

enum Segment {
    Graph(Graph),
    /// A copy to or from the host.
    Step(Step),
}

struct OnStream {
    stream: Handle,
    device: Device,
    segments: Vec<Segment>,
}

/// A `cudaGraphExec_t`.
pub struct Instance {
    /// The one that was launched last is at the back.
    built: Mutex<VecDeque<OnStream>>,
    /// It keeps the memory of those graphs, so it is dropped after them.
    captured: Arc<Captured>,
}

impl Captured {
    fn check_memory(&self) -> Served<()> {
        match self.steps.iter().flat_map(|step| &step.allocations).any(|allocation| allocation.is_freed()) {
            true => Err(Refusal::fatal(
                "a graph uses memory that cudaFree has freed; free it after the last launch",
            )),
            false => Ok(()),
        }
    }

    /// Checks and compiles each step, and runs none.
    fn build(&self, stream: Handle, device: &Device) -> Served<OnStream> {
        let mut segments = Vec::new();
        for steps in self.steps.chunk_by(|a, b| !a.uses_the_host && !b.uses_the_host) {
            if steps[0].uses_the_host {
                segments.push(Segment::Step(steps[0].clone()));
                continue;
            }
            let graph = device.capture(|| Ok(steps.iter().try_for_each(|step| (step.queue)(device))))?;
            let (graph, outcome) = graph.into_parts();
            outcome.map_err(Refusal::into_fatal)?;
            segments.push(Segment::Graph(graph));
        }
        Ok(OnStream { stream, device: device.clone(), segments })
    }
}

impl Instance {
    pub fn new(captured: Arc<Captured>, streams: &Streams) -> Served<Instance> {
        captured.check_memory()?;
        // If that stream is gone, the first launch builds it.
        let first =
            streams.device(captured.origin).ok().map(|device| captured.build(captured.origin, &device));
        Ok(Instance { built: Mutex::new(first.into_iter().collect::<Served<_>>()?), captured })
    }

    /// Its launches run one after another, whichever streams they are on.
    pub fn launch(&self, stream: Handle, streams: &Streams) -> Served<()> {
        self.captured.check_memory()?;
        if let Some(capture) = streams.capture_of(stream)? {
            return capture.add(self.captured.steps.iter().cloned());
        }
        let stream = streams.resolve(stream)?;
        streams.run(&[stream], |devices| {
            let device = &devices[0];
            let mut built = self.built.lock();
            built.back().map_or(Ok(()), |last| wait_stream(device, &last.device))?;
            let known = built.iter().position(|each| each.stream == stream).and_then(|at| built.remove(at));
            let own = known.map_or_else(|| self.captured.build(stream, device), Ok)?;
            let outcome = own.segments.iter().try_for_each(|segment| match segment {
                Segment::Graph(graph) => Ok(graph.launch()?),
                Segment::Step(step) => (step.queue)(device),
            });
            if built.len() == MAX_STREAMS {
                built.pop_front();
            }
            built.push_back(own);
            outcome
        })
    }
}

/// The graphs or the instances that host code holds, by numbers that are never given out again.
pub struct Handles<T>(Mutex<(BTreeMap<usize, Arc<T>>, usize)>);

impl<T> Default for Handles<T> {
    fn default() -> Handles<T> {
        Handles(Mutex::default())
    }
}

fn unknown() -> Refusal {
    Refusal::invalid("the graph has not been made, or has been destroyed".to_string())
}

impl<T> Handles<T> {
    pub fn insert(&self, value: T) -> usize {
        let (values, made) = &mut *self.0.lock();
        *made += 1;
        values.insert(*made, Arc::new(value));
        *made
    }

    pub fn get(&self, handle: usize) -> Served<Arc<T>> {
        self.0.lock().0.get(&handle).cloned().ok_or_else(unknown)
    }

    pub fn remove(&self, handle: usize) -> Served<()> {
        let removed = self.0.lock().0.remove(&handle);
        removed.map(drop).ok_or_else(unknown)
    }
}
