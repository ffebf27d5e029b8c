//! What host code can ask for: `Services` in `cuda.hpp`. All its streams are the one stream of one device.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use croq_core::Severity;
use croq_runtime::__command::{Function, TimingEvent, capability};
use croq_runtime::Device;

use super::calls::{self, Passed, Returned};
use super::heap::Heap;
use super::refusal::{INVALID_VALUE, OUT_OF_MEMORY, Refusal, Served, Status};
use crate::report::Format;

/// What the host's threads share. No lock on it is held while a request is served.
#[derive(Default)]
struct Session {
    functions: Vec<&'static Function>,
    /// Opened by the first call that needs it.
    device: OnceLock<Device>,
    heap: Heap,
}

static SESSION: OnceLock<Session> = OnceLock::new();

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// This must come before any host code runs.
pub fn start(functions: Vec<&'static Function>) {
    SESSION.get_or_init(|| Session { functions, ..Session::default() });
}

/// Waits for what is still running, so that its output and its faults are not lost, however the program ends.
extern "C" fn finish() {
    wait();
}

/// It may be called while the program is ending already.
fn die(message: &str) -> ! {
    // SAFETY: neither has any precondition.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        Format::Human.message(Severity::Error, message);
        libc::_exit(1)
    }
}

fn served(work: impl FnOnce(&Session, &Device) -> Served<()>) -> Served<()> {
    let session = SESSION.get_or_init(Session::default);
    if let Some(device) = session.device.get() {
        return work(session, device);
    }
    let opened = Device::auto()?;
    let device = session.device.get_or_init(|| {
        // SAFETY: it is a function of the executable. Coming after the driver's own, it runs before that.
        unsafe { libc::atexit(finish) };
        opened
    });
    work(session, device)
}

fn status_of(work: impl FnOnce(&Session, &Device) -> Served<()>) -> Status {
    match served(work) {
        Ok(()) => 0,
        Err(Refusal { status: status @ (INVALID_VALUE | OUT_OF_MEMORY), message }) => {
            // A thread that is ending has nowhere to keep it.
            _ = LAST_MESSAGE.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
            status
        }
        Err(fatal) => die(&fatal.message),
    }
}

/// `Facts` in `cuda.hpp`.
#[repr(C)]
pub struct Facts {
    name: [u8; 256],
    capability: i32,
    multiprocessors: i32,
}

#[repr(C)]
pub struct Table {
    call: unsafe extern "C" fn(usize, bool, *const Passed, *mut Returned),
    allocate: extern "C" fn(&mut u64, usize) -> Status,
    free: extern "C" fn(u64) -> Status,
    copy: unsafe extern "C" fn(u64, u64, usize, bool, bool) -> Status,
    set: extern "C" fn(u64, u8, usize) -> Status,
    wait: extern "C" fn() -> Status,
    record: extern "C" fn(&mut Option<Box<TimingEvent>>) -> Status,
    forget: extern "C" fn(Option<Box<TimingEvent>>),
    elapsed: extern "C" fn(&mut f32, Option<&TimingEvent>, Option<&TimingEvent>) -> Status,
    describe: extern "C" fn(&mut Facts) -> Status,
    last_message: extern "C" fn() -> *const c_char,
}

pub static TABLE: Table =
    Table { call, allocate, free, copy, set, wait, record, forget, elapsed, describe, last_message };

/// A `__co__` function has no way to return an error.
unsafe extern "C" fn call(function: usize, waits: bool, passed: *const Passed, returned: *mut Returned) {
    let outcome = served(|session, device| {
        // SAFETY: the function's stub was generated from its plan, and the rest is the program's promise.
        unsafe { calls::call(session.functions[function], device, &session.heap, passed, returned)? };
        Ok(if waits { device.sync() } else { Ok(()) }?)
    });
    outcome.unwrap_or_else(|refusal| die(&refusal.message));
}

extern "C" fn allocate(address: &mut u64, bytes: usize) -> Status {
    status_of(|session, device| session.heap.allocate(device, bytes).map(|allocated| *address = allocated))
}

extern "C" fn free(address: u64) -> Status {
    status_of(|session, _| session.heap.free(address))
}

unsafe extern "C" fn copy(
    to: u64,
    from: u64,
    bytes: usize,
    is_to_device: bool,
    is_from_device: bool,
) -> Status {
    // SAFETY: this is what `cudaMemcpy` asks of its callers.
    status_of(|session, device| unsafe {
        session.heap.copy(device, [to, from], bytes, [is_to_device, is_from_device])
    })
}

extern "C" fn set(address: u64, byte: u8, bytes: usize) -> Status {
    status_of(|session, device| session.heap.set(device, address, byte, bytes))
}

extern "C" fn wait() -> Status {
    status_of(|_, device| Ok(device.sync()?))
}

extern "C" fn record(event: &mut Option<Box<TimingEvent>>) -> Status {
    status_of(|_, device| Ok(TimingEvent::record(device).map(|recorded| *event = Some(Box::new(recorded)))?))
}

extern "C" fn forget(_: Option<Box<TimingEvent>>) {}

extern "C" fn elapsed(
    milliseconds: &mut f32,
    start: Option<&TimingEvent>,
    end: Option<&TimingEvent>,
) -> Status {
    status_of(|_, device| {
        let (start, end) =
            start.zip(end).ok_or_else(|| Refusal::invalid("an event has not been recorded".to_string()))?;
        *milliseconds = device.sync().and_then(|()| start.milliseconds_until(end))?;
        Ok(())
    })
}

extern "C" fn describe(facts: &mut Facts) -> Status {
    status_of(|_, device| {
        let name = device.to_string();
        // The CPU has every instruction of Hopper.
        let capability = device.arch().map_or(Ok(90), |arch| capability("the device", &arch))? as i32;
        let name =
            std::array::from_fn(|at| name.as_bytes().get(at).filter(|_| at < 255).copied().unwrap_or(0));
        *facts = Facts { name, capability, multiprocessors: device.multiprocessors() as i32 };
        Ok(())
    })
}

extern "C" fn last_message() -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
