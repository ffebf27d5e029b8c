//! Runs blocks, one at a time, with each thread on a fiber.

use std::ffi::{CStr, c_char, c_void};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::machine::{Machine, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Ready;

/// For a kernel's frame and the model's, on top of its `local` buffers.
const STACK_BYTES: usize = 256 * 1024;
/// Swizzles depend on the address, up to this alignment.
const SHARED_ALIGNMENT: usize = 1024;
/// Where the lanes of one warp exchange values: `Exchange` in `model.hpp`.
const EXCHANGE_BYTES: usize = 2 * 32 * 32 + 8 * 32;

/// What `CROQ_ENTRY` defines: it runs one thread of a kernel on an array of parameters.
pub(super) type Entry = unsafe extern "C" fn(&Place, *const *mut c_void);

/// `Place` in `model.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Place {
    request: extern "C" fn(*const Channel, u32, u64, u32),
    channel: *const Channel,
    shared: *mut u8,
    exchange: *mut u8,
    thread: [u32; 3],
    block: [u32; 3],
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
}

enum Pause {
    Request(Request),
    /// It broke a rule of the hardware, and must not be resumed.
    Failed(*const c_char),
    /// Its thread is done, and it can take another.
    Idle,
}

/// An idle fiber is resumed with a thread to run, and a blocked one with nothing.
type Channel = Yielder<Option<Place>, Pause>;

struct Fiber(Coroutine<Option<Place>, Pause, (), DefaultStack>);

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: no frame on its stack, Rust or C++, has a destructor to run.
        unsafe { self.0.force_reset() };
    }
}

extern "C" fn request(channel: *const Channel, kind: u32, first: u64, second: u32) {
    let event = first as u32;
    let pause = match kind {
        0 => Pause::Request(Request::Barrier { id: first as u32, threads: second }),
        1 => Pause::Request(Request::SyncWarp { mask: first as u32 }),
        2 => Pause::Request(Request::InitEvent { event, arrivals: second }),
        3 => Pause::Request(Request::Arrive { event }),
        4 => Pause::Request(Request::Expect { event, bytes: second as i32 }),
        5 => Pause::Request(Request::Wait { event, parity: second }),
        _ => Pause::Failed(first as *const c_char),
    };
    // SAFETY: the model passes back the channel of the fiber that it is running on.
    unsafe { &*channel }.suspend(pause);
}

/// The order in which blocks and threads start.
#[derive(Clone, Copy)]
pub(super) enum Schedule {
    Ascending,
    Descending,
}

impl Schedule {
    pub fn pick(self, turn: u64, count: u64) -> u64 {
        match self {
            Schedule::Ascending => turn,
            Schedule::Descending => count - 1 - turn,
        }
    }

    /// What shared memory starts as. All ones is a NaN in every float type.
    fn poison(self) -> u8 {
        [0xff, 0x55][self as usize]
    }
}

pub(super) fn count(ready: &Ready<'_>) -> u64 {
    ready.grid.iter().map(|&bound| u64::from(bound)).product()
}

pub(super) struct Runner<'a> {
    entry: Entry,
    ready: &'a Ready<'a>,
    schedule: Schedule,
    parameters: Vec<*mut c_void>,
    /// Shared memory with room to align it, then each warp's exchange.
    memory: Vec<u8>,
    /// A thread takes a fiber only when it starts, so a kernel that never blocks needs just one.
    idle: Vec<Fiber>,
}

impl<'a> Runner<'a> {
    /// # Safety
    ///
    /// While the runner lives, it is sound to call `entry` with the parameters of `ready`.
    pub unsafe fn new(entry: Entry, ready: &'a Ready<'a>, schedule: Schedule) -> Runner<'a> {
        let shared_bytes = (ready.launch.shared_bytes as usize).next_multiple_of(16);
        let memory =
            vec![
                0;
                SHARED_ALIGNMENT + shared_bytes + ready.launch.threads.div_ceil(32) as usize * EXCHANGE_BYTES
            ];
        Runner { entry, ready, schedule, parameters: ready.pointers(), memory, idle: Vec::new() }
    }

    fn fiber(&mut self) -> Result<Fiber> {
        if let Some(fiber) = self.idle.pop() {
            return Ok(fiber);
        }
        let stack =
            DefaultStack::new(STACK_BYTES + 2 * self.ready.launch.local_bytes as usize).map_err(|error| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("out of memory for the stacks of a block's threads: {error}"),
                )
            })?;
        let (entry, parameters) = (self.entry, self.parameters.as_ptr());
        Ok(Fiber(Coroutine::with_stack(stack, move |channel: &Channel, mut next: Option<Place>| {
            while let Some(place) = next {
                // SAFETY: by the promise made to `Runner::new`. The runner outlives its fibers.
                unsafe { entry(&Place { channel, ..place }, parameters) };
                next = channel.suspend(Pause::Idle);
            }
        })))
    }

    pub fn run(&mut self, block: u64) -> Result<()> {
        let (threads, shared_bytes, [x, y, _]) =
            (self.ready.launch.threads, self.ready.launch.shared_bytes, self.ready.grid.map(u64::from));
        let (start, length) = (
            self.memory.as_ptr().align_offset(SHARED_ALIGNMENT),
            (shared_bytes as usize).next_multiple_of(16),
        );
        // SAFETY: `new` left room for the alignment.
        let shared = unsafe { self.memory.as_mut_ptr().add(start) };
        // SAFETY: as above.
        unsafe { shared.write_bytes(self.schedule.poison(), length) };
        let grid = self.ready.grid;
        let place = |thread: u32| -> Place {
            let exchange = shared.wrapping_add(length + thread as usize / 32 * EXCHANGE_BYTES);
            let block = [(block % x) as u32, (block / x % y) as u32, (block / x / y) as u32];
            Place {
                request,
                channel: std::ptr::null(),
                shared,
                exchange,
                thread: [thread, 0, 0],
                block,
                grid,
                threads,
                shared_bytes,
            }
        };
        let fault =
            |message: &str| -> Error { Error::new(ErrorKind::Fault, format!("in block {block}, {message}")) };
        let mut machine = Machine::default();
        machine
            .runnable
            .extend((0..threads.into()).map(|turn| self.schedule.pick(turn, threads.into()) as u32));
        let mut started: Vec<Option<Fiber>> =
            std::iter::repeat_with(|| None).take(threads as usize).collect();
        while let Some(thread) = machine.runnable.pop_front() {
            let (mut fiber, work) = match started[thread as usize].take() {
                Some(fiber) => (fiber, None),
                None => (self.fiber()?, Some(place(thread))),
            };
            match fiber.0.resume(work) {
                CoroutineResult::Yield(Pause::Request(request)) => {
                    started[thread as usize] = Some(fiber);
                    machine.handle(thread, request).map_err(|message| fault(&message))?;
                }
                CoroutineResult::Yield(Pause::Failed(message)) => {
                    // SAFETY: the model passes a string literal.
                    return Err(fault(&unsafe { CStr::from_ptr(message) }.to_string_lossy()));
                }
                CoroutineResult::Yield(Pause::Idle) => self.idle.push(fiber),
                CoroutineResult::Return(()) => {}
            }
        }
        let blocked = machine.blocked();
        if blocked.is_empty() {
            Ok(())
        } else {
            Err(fault(&format!("there is a deadlock: {}", blocked.join("; "))))
        }
    }
}
