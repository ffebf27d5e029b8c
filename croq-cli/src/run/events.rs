//! What a `cudaEvent_t` holds once it has been recorded.

use std::sync::Arc;

use croq_runtime::__command::{Calls, TimingEvent};

use super::capture::Capture;
use super::refusal::{Refusal, Served};
use super::streams::{Handle, Streams};

pub enum Moment {
    /// With the calls that come before it, whose faults pass to whatever waits for it.
    Queued(TimingEvent, Calls),
    /// It only lets another stream join this capture.
    Captured(Arc<Capture>),
}

impl Moment {
    pub fn record(stream: Handle, streams: &Streams) -> Served<Moment> {
        match streams.capture_of(stream)? {
            Some(capture) => Ok(Moment::Captured(capture)),
            None => streams.run(&[stream], |devices| {
                // Any later, another thread could have added a call that comes after the event.
                let calls = Calls::of(&devices[0]);
                Ok(Moment::Queued(TimingEvent::record(&devices[0])?, calls))
            }),
        }
    }

    pub fn queued(&self) -> Served<&TimingEvent> {
        match self {
            Moment::Queued(event, _) => Ok(event),
            Moment::Captured(_) => Err(Refusal::fatal(
                "the host cannot wait for or time an event that was recorded in a capture; record events around cudaGraphLaunch",
            )),
        }
    }

    pub fn wait(&self, streams: &Streams) -> Served<()> {
        self.queued()?.wait()?;
        self.pass_to_all(streams);
        streams.report_faults()
    }

    pub fn is_complete(&self, streams: &Streams) -> Served<bool> {
        let is_complete = self.queued()?.is_complete()?;
        if is_complete {
            self.pass_to_all(streams);
        }
        Ok(is_complete)
    }

    /// Once the host has seen it pass, the later work of any stream may use what came before it.
    fn pass_to_all(&self, streams: &Streams) {
        if let Moment::Queued(_, calls) = self {
            streams.devices().iter().for_each(|device| calls.pass_to(device));
        }
    }

    /// Makes the later work of `stream` wait for it.
    pub fn hold_back(&self, stream: Handle, streams: &Streams) -> Served<()> {
        match self {
            Moment::Captured(capture) => capture.add([]).and_then(|()| streams.join(stream, capture)),
            Moment::Queued(..) if streams.capture_of(stream)?.is_some() => Err(Refusal::fatal(
                "a graph cannot wait for an event from outside its capture; wait for it before cudaGraphLaunch",
            )),
            Moment::Queued(event, calls) => streams.run(&[stream], |devices| {
                Ok(event.hold_back(&devices[0]).map(|()| calls.pass_to(&devices[0]))?)
            }),
        }
    }
}
