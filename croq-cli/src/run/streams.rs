//! The streams of host code, with CUDA's order between the default stream and the blocking ones.
//!
//! The runtime's streams wait for no other, so that order is made here, by an event wherever one side has new work.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use croq_runtime::__command::{is_idle, new_stream, wait_stream};
use croq_runtime::Device;
use parking_lot::Mutex;

use super::capture::Capture;
use super::refusal::{INVALID_HANDLE, Refusal, Served};

/// A `cudaStream_t`. It is a number, which no later stream gets again.
pub type Handle = usize;

pub const DEFAULT: Handle = 0;
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

thread_local! {
    /// The stream that `cudaStreamPerThread` names, once this thread has used it.
    static OWN: Cell<Option<Handle>> = const { Cell::new(None) };
    /// It lasts as long as the thread.
    static LIFE: Arc<()> = Arc::new(());
}

struct Stream {
    device: Device,
    is_blocking: bool,
    /// It has work that the default stream has not been made to wait for.
    is_ahead: bool,
    /// The default stream has work that it has not been made to wait for.
    is_behind: bool,
    /// The life of the thread whose own stream it is.
    owner: Option<Weak<()>>,
    capture: Option<Arc<Capture>>,
}

/// The streams other than the default one.
#[derive(Default)]
struct Table {
    streams: BTreeMap<Handle, Stream>,
    created: usize,
}

/// Its table is never locked while the host waits for a device.
pub struct Streams {
    default: Device,
    table: Mutex<Table>,
}

impl Table {
    fn get(&mut self, handle: Handle) -> Served<&mut Stream> {
        self.streams.get_mut(&handle).ok_or_else(|| Refusal {
            status: INVALID_HANDLE,
            message: "the stream does not come from cudaStreamCreate, or has been destroyed".to_string(),
        })
    }

    fn blocking(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.streams.values_mut().filter(|stream| stream.is_blocking)
    }
}

impl Stream {
    fn is_captured_by_this_thread(&self) -> bool {
        self.capture.as_ref().is_some_and(|capture| capture.is_of_this_thread())
    }
}

impl Streams {
    pub fn new(default: Device) -> Streams {
        Streams { default, table: Mutex::default() }
    }

    pub fn default_device(&self) -> &Device {
        &self.default
    }

    /// Whether the order of the default stream is not the order of all work.
    pub fn has_several(&self) -> bool {
        !self.table.lock().streams.is_empty()
    }

    pub fn create(&self, is_blocking: bool) -> Served<Handle> {
        self.insert(is_blocking, None)
    }

    fn insert(&self, is_blocking: bool, owner: Option<Weak<()>>) -> Served<Handle> {
        let device = new_stream(&self.default)?;
        let mut table = self.table.lock();
        // While there was no other stream, memory was allocated in the order of the default one.
        wait_stream(&device, &self.default)?;
        table.created += 1;
        let handle = PER_THREAD + table.created;
        let stream = Stream { device, is_blocking, is_ahead: false, is_behind: false, owner, capture: None };
        table.streams.insert(handle, stream);
        Ok(handle)
    }

    /// It waits for the stream's work, so that no fault in that is lost.
    pub fn destroy(&self, handle: Handle) -> Served<()> {
        self.table.lock().get(handle)?;
        self.synchronize(handle, "cudaStreamDestroy")?;
        self.table.lock().streams.remove(&handle);
        Ok(())
    }

    fn own(&self) -> Served<Handle> {
        if let Some(own) = OWN.get() {
            return Ok(own);
        }
        let is_orphan = |(_, stream): &(&Handle, &Stream)| -> bool {
            stream.capture.is_none() && stream.owner.as_ref().is_some_and(|owner| owner.strong_count() == 0)
        };
        let orphans: Vec<Handle> =
            self.table.lock().streams.iter().filter(is_orphan).map(|(handle, _)| *handle).collect();
        for orphan in orphans {
            // Another thread may have destroyed it meanwhile.
            self.destroy(orphan)
                .or_else(|refusal| if refusal.status == INVALID_HANDLE { Ok(()) } else { Err(refusal) })?;
        }
        let own = self.insert(true, LIFE.try_with(Arc::downgrade).ok())?;
        OWN.set(Some(own));
        Ok(own)
    }

    /// The one handle of the stream that `handle` names here.
    ///
    /// While a thread captures its own stream, that is its default one, as it always is under nvcc's `--default-stream
    /// per-thread`. Without that option CUDA refuses such a use, so no program means anything else by it.
    pub fn resolve(&self, handle: Handle) -> Served<Handle> {
        let is_capturing =
            |own: &Handle| -> bool { self.table.lock().get(*own).is_ok_and(|own| own.capture.is_some()) };
        match handle {
            DEFAULT => Ok(OWN.get().filter(is_capturing).unwrap_or(LEGACY)),
            PER_THREAD => self.own(),
            other => Ok(other),
        }
    }

    /// The capture that takes the work of a stream, if any.
    pub fn capture_of(&self, handle: Handle) -> Served<Option<Arc<Capture>>> {
        match self.resolve(handle)? {
            LEGACY => Ok(None),
            other => Ok(self.table.lock().get(other)?.capture.clone()),
        }
    }

    /// Makes `capture` take the work of a stream.
    pub fn join(&self, handle: Handle, capture: &Arc<Capture>) -> Served<()> {
        let handle = self.resolve(handle)?;
        if handle == LEGACY {
            return Err(Refusal::fatal(
                "the default stream cannot be captured; use one from cudaStreamCreate, or cudaStreamPerThread",
            ));
        }
        match Arc::ptr_eq(self.table.lock().get(handle)?.capture.get_or_insert(capture.clone()), capture) {
            true => Ok(()),
            false => Err(Refusal::fatal("the stream is capturing a graph already; end that capture first")),
        }
    }

    /// Gives all the streams of `capture` back.
    pub fn release(&self, capture: &Arc<Capture>) {
        for stream in self.table.lock().streams.values_mut() {
            stream.capture.take_if(|own| Arc::ptr_eq(own, capture));
        }
    }

    /// Fails if the stream is capturing, since the CUDA function `call` cannot be part of a graph.
    pub fn refuse_in_a_capture(&self, handle: Handle, call: &str) -> Served<()> {
        self.capture_of(handle)?.map_or(Ok(()), |_| Err(not_in_a_capture(call)))
    }

    pub fn is_this_thread_capturing(&self) -> bool {
        self.table.lock().streams.values().any(Stream::is_captured_by_this_thread)
    }

    /// The device of a stream, which is not put in order with any other.
    pub fn device(&self, handle: Handle) -> Served<Device> {
        match self.resolve(handle)? {
            LEGACY => Ok(self.default.clone()),
            other => Ok(self.table.lock().get(other)?.device.clone()),
        }
    }

    /// Lets `queue` give work to these streams, none of which is capturing. It gets their devices in the same order.
    pub fn run<T>(&self, handles: &[Handle], queue: impl FnOnce(&[Device]) -> Served<T>) -> Served<T> {
        let handles = handles.iter().map(|handle| self.resolve(*handle)).collect::<Served<Vec<Handle>>>()?;
        let devices = handles.iter().map(|handle| self.catch_up(*handle)).collect::<Served<Vec<Device>>>()?;
        let outcome = queue(&devices);
        // Any earlier, another thread could wait for a stream before it had this work.
        let mut table = self.table.lock();
        for handle in handles {
            if handle == LEGACY {
                table.blocking().for_each(|stream| stream.is_behind = true);
            } else if let Ok(stream) = table.get(handle) {
                stream.is_ahead = true;
            }
        }
        outcome
    }

    /// Makes a stream wait for the work that CUDA puts before its next, and gives its device.
    fn catch_up(&self, handle: Handle) -> Served<Device> {
        let mut table = self.table.lock();
        if handle != LEGACY {
            let stream = table.get(handle)?;
            if stream.is_blocking && std::mem::take(&mut stream.is_behind) {
                wait_stream(&stream.device, &self.default)?;
            }
            return Ok(stream.device.clone());
        }
        for stream in table.blocking() {
            if stream.is_captured_by_this_thread() {
                return Err(Refusal::fatal(
                    "the default stream cannot be used while this thread captures a blocking stream; name that stream, \
                     as in `parallel.async<s>` or `<<<grid, block, 0, s>>>`",
                ));
            }
            if std::mem::take(&mut stream.is_ahead) {
                wait_stream(&self.default, &stream.device)?;
            }
        }
        Ok(self.default.clone())
    }

    /// Waits for a stream, and reports its faults. The default one includes the blocking ones.
    pub fn synchronize(&self, handle: Handle, call: &str) -> Served<()> {
        self.refuse_in_a_capture(handle, call)?;
        let handle = self.resolve(handle)?;
        let mut devices = vec![self.catch_up(handle)?];
        if handle == LEGACY {
            devices.extend(self.table.lock().blocking().map(|stream| stream.device.clone()));
        }
        Ok(devices.iter().try_for_each(Device::sync)?)
    }

    /// Whether a stream has done all its work. If so, this reports the faults in that.
    pub fn is_idle(&self, handle: Handle) -> Served<bool> {
        self.refuse_in_a_capture(handle, "cudaStreamQuery")?;
        let is_idle = is_idle(&self.catch_up(self.resolve(handle)?)?)?;
        if is_idle {
            self.synchronize(handle, "cudaStreamQuery")?;
        }
        Ok(is_idle)
    }

    /// Reports the faults of the streams that have done all their work, and waits for no other.
    pub fn report_faults(&self) -> Served<()> {
        for device in self.devices() {
            if is_idle(&device)? {
                device.sync()?;
            }
        }
        Ok(())
    }

    pub fn devices(&self) -> Vec<Device> {
        self.table
            .lock()
            .streams
            .values()
            .map(|stream| &stream.device)
            .chain([&self.default])
            .cloned()
            .collect()
    }

    /// Makes the default stream wait for all the work so far.
    pub fn join_all(&self) -> Served<()> {
        Ok(self.devices().iter().try_for_each(|device| wait_stream(&self.default, device))?)
    }

    /// Waits for all the work so far, and reports its faults.
    pub fn synchronize_all(&self) -> Served<()> {
        Ok(self.devices().iter().try_for_each(Device::sync)?)
    }
}

pub fn not_in_a_capture(call: &str) -> Refusal {
    Refusal::fatal(&format!(
        "`{call}` cannot be part of a graph; call it before the capture begins, or after it ends"
    ))
}
