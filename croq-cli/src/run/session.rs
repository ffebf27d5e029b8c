//! What the host's threads share, and how each request finds its stream: it runs there, or a capture takes it.

use std::sync::Arc;

use croq_core::plan::Param;
use croq_runtime::__command::Function;
use croq_runtime::Device;

use super::calls::{self, Passed, Returned};
use super::capture::{Capture, Step};
use super::graphs::{Captured, Handles, Instance};
use super::heap::Heap;
use super::refusal::{Refusal, Served};
use super::streams::{DEFAULT, Handle, Streams};

/// No lock on all of it is held while a request is served.
pub struct Session {
    pub heap: Heap,
    pub streams: Streams,
    pub graphs: Handles<Captured>,
    pub instances: Handles<Instance>,
}

impl Session {
    pub fn new(device: Device) -> Session {
        let streams = Streams::new(device);
        Session { heap: Heap::default(), streams, graphs: Handles::default(), instances: Handles::default() }
    }

    pub fn allocate(&self, bytes: usize) -> Served<u64> {
        let device = self.streams.default_device();
        let address = self.heap.allocate(device, bytes)?;
        if self.streams.has_several() {
            device.sync()?;
        }
        Ok(address)
    }

    pub fn free(&self, address: u64) -> Served<()> {
        if address != 0 && self.streams.has_several() {
            self.streams.synchronize_all()?;
        }
        self.heap.free(address)
    }

    pub fn submit(&self, stream: Handle, step: Step) -> Served<()> {
        match self.streams.capture_of(stream)? {
            Some(capture) => capture.add([step]),
            None => self.streams.run(&[stream], |devices| (step.queue)(&devices[0])),
        }
    }

    pub fn set(&'static self, stream: Handle, address: u64, byte: u8, bytes: usize) -> Served<()> {
        if bytes == 0 {
            return Ok(());
        }
        let allocations = self.heap.checked_range(address, bytes, true)?.into_iter().collect();
        let queue = move |device: &Device| -> Served<()> { self.heap.set(device, address, byte, bytes) };
        self.submit(stream, Step { queue: Arc::new(queue), allocations, uses_the_host: false })
    }

    /// The addresses say which way it goes. `on_device` is where the caller has said that each is.
    ///
    /// # Safety
    ///
    /// An address that is not the device's has this many bytes of the host's, whenever the copy runs.
    pub unsafe fn copy(
        &'static self,
        stream: Handle,
        [to, from]: [u64; 2],
        bytes: usize,
        on_device: [bool; 2],
    ) -> Served<()> {
        if bytes == 0 {
            return Ok(());
        }
        let holders = [
            self.heap.checked_range(to, bytes, on_device[0])?,
            self.heap.checked_range(from, bytes, on_device[1])?,
        ];
        // The host is not to read what a fault on any stream before this one has spoiled.
        if holders[0].is_none() && self.streams.capture_of(stream)?.is_none() {
            self.streams.synchronize(stream, "cudaMemcpy")?;
        }
        let queue = move |device: &Device| -> Served<()> {
            // SAFETY: by the caller's promise.
            unsafe { self.heap.copy(device, [to, from], bytes) }
        };
        let uses_the_host = holders.iter().any(Option::is_none);
        let allocations = holders.into_iter().flatten().collect();
        self.submit(stream, Step { queue: Arc::new(queue), allocations, uses_the_host })
    }

    /// Calls a `__co__` function. Its launches that name no stream are on the default one.
    ///
    /// # Safety
    ///
    /// As for [`calls::call`].
    pub unsafe fn call(
        &'static self,
        function: &'static Function,
        waits: bool,
        passed: &[Passed],
        returned: *mut Returned,
    ) -> Served<()> {
        let plan = function.plan()?;
        let about = |refusal: Refusal| -> Refusal { refusal.about(&format!("`{}`", plan.signature.name)) };
        let stream_of = |param: usize| -> Handle { passed[param].word as Handle };
        let is_stream = |param: &usize| -> bool { matches!(plan.signature.params[*param], Param::Stream(_)) };
        let named = (0..passed.len()).filter(is_stream).map(stream_of);
        // The tensors are at home on a stream that the call uses anyway, since each launch is put in order with that.
        let home = plan.body.stream().map_or(DEFAULT, stream_of);
        let handles: Vec<Handle> = named.chain([home]).collect();

        for &handle in &handles {
            if let Some(capture) = self.streams.capture_of(handle).map_err(about)? {
                // SAFETY: by the caller's promise.
                return capture.add([unsafe { calls::step(function, &self.heap, passed).map_err(about)? }]);
            }
        }
        let mut has_begun = false;
        let outcome = self.streams.run(&handles, |devices| {
            has_begun = true;
            let (home, named) = devices.split_last().expect("a call has a home");
            // SAFETY: by the caller's promise.
            unsafe { calls::call(function, home, named, &self.heap, passed, returned)? };
            Ok(devices.iter().filter(|_| waits).try_for_each(Device::sync)?)
        });
        // The call's own errors name it already.
        outcome.map_err(|refusal| if has_begun { refusal } else { about(refusal) })
    }

    pub fn begin_capture(&self, stream: Handle) -> Served<()> {
        self.streams.join(stream, &Arc::new(Capture::new(self.streams.resolve(stream)?)))
    }

    /// Returns the handle of the graph.
    pub fn end_capture(&self, stream: Handle) -> Served<usize> {
        let origin = self.streams.resolve(stream)?;
        let capture =
            self.streams.capture_of(origin)?.filter(|capture| capture.origin == origin).ok_or_else(|| {
                Refusal::fatal(
                    "no capture has begun on this stream; end it on the stream of cudaStreamBeginCapture",
                )
            })?;
        self.streams.release(&capture);
        Ok(self.graphs.insert(Captured { steps: capture.end()?, origin }))
    }
}
