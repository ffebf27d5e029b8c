//! What a `cudaEvent_t` holds once it has been recorded.

use std::sync::Arc;

use croq_runtime::__command::TimingEvent;

use super::capture::Capture;
use super::refusal::{Refusal, Served};
use super::streams::{Handle, Streams};

pub enum Moment {
    Queued(TimingEvent),
    /// It only lets another stream join this capture.
    Captured(Arc<Capture>),
}

impl Moment {
    pub fn record(stream: Handle, streams: &Streams) -> Served<Moment> {
        match streams.capture_of(stream)? {
            Some(capture) => Ok(Moment::Captured(capture)),
            None => streams.run(&[stream], |devices| Ok(Moment::Queued(TimingEvent::record(&devices[0])?))),
        }
    }

    pub fn queued(&self) -> Served<&TimingEvent> {
        match self {
            Moment::Queued(event) => Ok(event),
            Moment::Captured(_) => Err(Refusal::fatal(
                "the host cannot wait for or time an event that was recorded in a capture; record events around cudaGraphLaunch",
            )),
        }
    }

    pub fn wait(&self, streams: &Streams) -> Served<()> {
        self.queued()?.wait()?;
        streams.report_faults()
    }

    /// Makes the later work of `stream` wait for it.
    pub fn hold_back(&self, stream: Handle, streams: &Streams) -> Served<()> {
        match self {
            Moment::Captured(capture) => capture.add([]).and_then(|()| streams.join(stream, capture)),
            Moment::Queued(_) if streams.capture_of(stream)?.is_some() => Err(Refusal::fatal(
                "a graph cannot wait for an event from outside its capture; wait for it before cudaGraphLaunch",
            )),
            Moment::Queued(event) => streams.run(&[stream], |devices| Ok(event.hold_back(&devices[0])?)),
        }
    }
}
