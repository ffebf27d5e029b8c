//! What host code can ask for: `Services` in `cuda.hpp`.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use croq_core::Severity;
use croq_runtime::__command::{Function, capability};
use croq_runtime::Device;

use super::calls::{Passed, Returned};
use super::events::Moment;
use super::graphs::Instance;
use super::launches::{Configuration, Kernels, Parameter};
use super::refusal::{FATAL, Refusal, Served, Status};
use super::session::Session;
use super::streams::{Handle, not_in_a_capture};
use crate::report::Format;

/// The device's part of the program.
#[derive(Default)]
struct Code {
    functions: Vec<&'static Function>,
    kernels: Kernels,
}

static CODE: OnceLock<Code> = OnceLock::new();
/// Opened by the first call that needs a device.
static SESSION: OnceLock<Session> = OnceLock::new();

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// This must come before any host code runs.
pub fn start(functions: Vec<&'static Function>, kernels: Kernels) {
    CODE.get_or_init(|| Code { functions, kernels });
}

fn code() -> &'static Code {
    CODE.get_or_init(Code::default)
}

/// Waits for what is still running, so that its output and its faults are not lost, however the program ends.
extern "C" fn finish() {
    or_die(|session| session.streams.synchronize_all());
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

fn served(work: impl FnOnce(&'static Session) -> Served<()>) -> Served<()> {
    if let Some(session) = SESSION.get() {
        return work(session);
    }
    let device = Device::auto()?;
    work(SESSION.get_or_init(|| {
        // SAFETY: it is a function of the executable. Coming after the driver's own, it runs before that.
        unsafe { libc::atexit(finish) };
        Session::new(device)
    }))
}

/// For what has no way to return an error.
fn or_die(work: impl FnOnce(&'static Session) -> Served<()>) {
    served(work).unwrap_or_else(|refusal| die(&refusal.message));
}

fn status_of(work: impl FnOnce(&'static Session) -> Served<()>) -> Status {
    match served(work) {
        Ok(()) => 0,
        Err(Refusal { status: FATAL, message }) => die(&message),
        Err(Refusal { status, message }) => {
            // A thread that is ending has nowhere to keep it.
            _ = LAST_MESSAGE.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
            status
        }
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
    call: unsafe extern "C" fn(usize, bool, *const Passed, usize, *mut Returned),
    declare_kernel: unsafe extern "C" fn(*const c_char) -> usize,
    launch: unsafe extern "C" fn(usize, &Configuration, *const Parameter, usize),
    allocate: extern "C" fn(&mut u64, usize) -> Status,
    free: extern "C" fn(u64) -> Status,
    copy: unsafe extern "C" fn(Handle, u64, u64, usize, bool, bool) -> Status,
    set: extern "C" fn(Handle, u64, u8, usize) -> Status,
    wait: extern "C" fn() -> Status,
    join_all: extern "C" fn() -> Status,
    create_stream: extern "C" fn(&mut Handle, bool) -> Status,
    destroy_stream: extern "C" fn(Handle) -> Status,
    wait_for_stream: extern "C" fn(Handle) -> Status,
    query_stream: extern "C" fn(Handle, &mut bool) -> Status,
    refuse_in_a_capture: unsafe extern "C" fn(Handle, *const c_char) -> Status,
    record: extern "C" fn(Handle, &mut Option<Box<Moment>>) -> Status,
    forget: extern "C" fn(Option<Box<Moment>>),
    hold_back: extern "C" fn(Handle, &Moment) -> Status,
    wait_for_event: extern "C" fn(&Moment) -> Status,
    query_event: extern "C" fn(&Moment, &mut bool) -> Status,
    elapsed: extern "C" fn(&mut f32, Option<&Moment>, Option<&Moment>) -> Status,
    begin_capture: extern "C" fn(Handle) -> Status,
    is_capturing: extern "C" fn(Handle, &mut bool) -> Status,
    end_capture: extern "C" fn(Handle, &mut usize) -> Status,
    instantiate: extern "C" fn(&mut usize, usize) -> Status,
    launch_graph: extern "C" fn(usize, Handle) -> Status,
    destroy_graph: extern "C" fn(usize) -> Status,
    destroy_instance: extern "C" fn(usize) -> Status,
    describe: extern "C" fn(&mut Facts) -> Status,
    last_message: extern "C" fn() -> *const c_char,
}

pub static TABLE: Table = Table {
    call,
    declare_kernel,
    launch,
    allocate,
    free,
    copy,
    set,
    wait,
    join_all,
    create_stream,
    destroy_stream,
    wait_for_stream,
    query_stream,
    refuse_in_a_capture,
    record,
    forget,
    hold_back,
    wait_for_event,
    query_event,
    elapsed,
    begin_capture,
    is_capturing,
    end_capture,
    instantiate,
    launch_graph,
    destroy_graph,
    destroy_instance,
    describe,
    last_message,
};

/// # Safety
///
/// Unless `count` is 0, there are that many live values from `first` on.
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

unsafe extern "C" fn call(
    function: usize,
    waits: bool,
    passed: *const Passed,
    count: usize,
    returned: *mut Returned,
) {
    // SAFETY: the function's stub was generated from its plan, and the rest is the program's promise.
    or_die(|session| unsafe {
        session.call(code().functions[function], waits, slice(passed, count), returned)
    });
}

unsafe extern "C" fn declare_kernel(name: *const c_char) -> usize {
    // SAFETY: the kernel's stub passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    code().kernels.declare(&name).unwrap_or_else(|refusal| die(&refusal.message))
}

unsafe extern "C" fn launch(
    kernel: usize,
    configuration: &Configuration,
    parameters: *const Parameter,
    count: usize,
) {
    or_die(|session| {
        // SAFETY: the kernel's stub has its parameters, and the rest is the program's promise.
        let step =
            unsafe { code().kernels.step(kernel, configuration, slice(parameters, count), &session.heap)? };
        session.submit(configuration.stream, step)
    });
}

extern "C" fn allocate(address: &mut u64, bytes: usize) -> Status {
    status_of(|session| session.allocate(bytes).map(|allocated| *address = allocated))
}

extern "C" fn free(address: u64) -> Status {
    status_of(|session| session.free(address))
}

unsafe extern "C" fn copy(
    stream: Handle,
    to: u64,
    from: u64,
    bytes: usize,
    is_to_device: bool,
    is_from_device: bool,
) -> Status {
    // SAFETY: this is what `cudaMemcpy` asks of its callers.
    status_of(|session| unsafe { session.copy(stream, [to, from], bytes, [is_to_device, is_from_device]) })
}

extern "C" fn set(stream: Handle, address: u64, byte: u8, bytes: usize) -> Status {
    status_of(|session| session.set(stream, address, byte, bytes))
}

extern "C" fn wait() -> Status {
    status_of(|Session { streams, .. }| match streams.is_this_thread_capturing() {
        true => Err(not_in_a_capture("cudaDeviceSynchronize")),
        false => streams.synchronize_all(),
    })
}

extern "C" fn join_all() -> Status {
    status_of(|session| session.streams.join_all())
}

extern "C" fn create_stream(stream: &mut Handle, is_blocking: bool) -> Status {
    status_of(|session| session.streams.create(is_blocking).map(|created| *stream = created))
}

extern "C" fn destroy_stream(stream: Handle) -> Status {
    status_of(|session| session.streams.destroy(stream))
}

extern "C" fn wait_for_stream(stream: Handle) -> Status {
    status_of(|session| session.streams.synchronize(stream, "cudaStreamSynchronize"))
}

extern "C" fn query_stream(stream: Handle, is_idle: &mut bool) -> Status {
    status_of(|session| session.streams.is_idle(stream).map(|answer| *is_idle = answer))
}

unsafe extern "C" fn refuse_in_a_capture(stream: Handle, call: *const c_char) -> Status {
    // SAFETY: `cuda.hpp` passes a literal.
    let call = unsafe { CStr::from_ptr(call) }.to_string_lossy();
    status_of(|session| session.streams.refuse_in_a_capture(stream, &call))
}

extern "C" fn record(stream: Handle, event: &mut Option<Box<Moment>>) -> Status {
    status_of(|session| {
        Moment::record(stream, &session.streams).map(|moment| *event = Some(Box::new(moment)))
    })
}

extern "C" fn forget(_: Option<Box<Moment>>) {}

extern "C" fn hold_back(stream: Handle, event: &Moment) -> Status {
    status_of(|session| event.hold_back(stream, &session.streams))
}

extern "C" fn wait_for_event(event: &Moment) -> Status {
    status_of(|session| event.wait(&session.streams))
}

extern "C" fn query_event(event: &Moment, is_complete: &mut bool) -> Status {
    status_of(|session| event.is_complete(&session.streams).map(|answer| *is_complete = answer))
}

extern "C" fn elapsed(milliseconds: &mut f32, start: Option<&Moment>, end: Option<&Moment>) -> Status {
    status_of(|session| {
        let (start, end) =
            start.zip(end).ok_or_else(|| Refusal::invalid("an event has not been recorded".to_string()))?;
        start.wait(&session.streams)?;
        end.wait(&session.streams)?;
        *milliseconds = start.queued()?.milliseconds_until(end.queued()?)?;
        Ok(())
    })
}

extern "C" fn begin_capture(stream: Handle) -> Status {
    status_of(|session| session.begin_capture(stream))
}

extern "C" fn is_capturing(stream: Handle, answer: &mut bool) -> Status {
    status_of(|session| session.streams.capture_of(stream).map(|capture| *answer = capture.is_some()))
}

extern "C" fn end_capture(stream: Handle, graph: &mut usize) -> Status {
    status_of(|session| session.end_capture(stream).map(|made| *graph = made))
}

extern "C" fn instantiate(instance: &mut usize, graph: usize) -> Status {
    status_of(|Session { graphs, instances, streams, .. }| {
        Instance::new(graphs.get(graph)?, streams).map(|made| *instance = instances.insert(made))
    })
}

extern "C" fn launch_graph(instance: usize, stream: Handle) -> Status {
    status_of(|session| session.instances.get(instance)?.launch(stream, &session.streams))
}

extern "C" fn destroy_graph(graph: usize) -> Status {
    status_of(|session| session.graphs.remove(graph))
}

extern "C" fn destroy_instance(instance: usize) -> Status {
    status_of(|session| session.instances.remove(instance))
}

extern "C" fn describe(facts: &mut Facts) -> Status {
    status_of(|session| {
        let device = session.streams.default_device();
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
