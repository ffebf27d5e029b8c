//! Runs blocks, with each thread on a fiber.
//!
//! A group is the blocks that must run at once: a cluster, a cooperative grid, or else a single block. The blocks of a
//! group take turns on one core.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::checked::{Checker, Note, Subject, shared_element};
use super::machine::{Cause, Machine, Request};
use super::progress::{Progress, Share};
use crate::backend::launch::PreparedLaunch;
use crate::base::error::{Error, ErrorKind, Result};

/// For a kernel's frame and the model's, on top of its `local` buffers, and twice what a GPU gives a thread's C++.
/// Only the pages that are touched cost memory.
const STACK_BYTES: usize = 1 << 20;
/// Swizzles depend on the address, up to this alignment.
const SHARED_ALIGNMENT: usize = 1024;
/// Where the lanes of one warp exchange values: `Exchange` in `model.hpp`.
const EXCHANGE_BYTES: usize = 2 * 32 * 32 + 8 * 32;

/// What shared memory starts as: a NaN in every float type.
const POISON: u8 = 0xff;
/// `SHARED_BASE` in `model.hpp`.
const SHARED_BASE: u32 = 1024;
/// Each fiber is two mappings of memory, of which Linux allows a process 65,530.
const MAX_GROUP_THREADS: u64 = 16_384;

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
    /// The threads along each axis, of which `thread` counts all in a row.
    shape: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    rank: u32,
    /// From the shared memory of one block of the group to that of the next.
    block_bytes: u32,
    note: Option<Note>,
    checker: *mut c_void,
    /// Where the thread keeps the site of its statement.
    site: *mut u32,
}

/// What `unless_cancelled` in `model.hpp` tells of a wait.
#[repr(C)]
struct Watch {
    has_failed: *const AtomicU32,
    is_cancelled: *mut bool,
}

enum Pause {
    Request(Request),
    /// Arrivals and bytes for an event in the block of this rank.
    Remote {
        rank: u32,
        event: u32,
        arrivals: u32,
        bytes: i32,
    },
    GroupBarrier,
    /// It starts a wait that a fault can cancel, or with null, has ended one.
    Watch(*const Watch),
    /// It gives way, and may have done nothing but poll in vain since it last did.
    Spin {
        is_stuck: bool,
    },
    /// The checker has found something, and it must not be resumed.
    Found,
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
        0 | 6 => Pause::Request(Request::Barrier { id: first as u32, threads: second, waits: kind == 0 }),
        1 => Pause::Request(Request::SyncWarp { mask: first as u32 }),
        2 => Pause::Request(Request::InitMBarrier { event, arrivals: second }),
        3 => Pause::Request(Request::Arrive { event, count: second }),
        4 => Pause::Request(Request::Expect { event, bytes: second as i32 }),
        5 => Pause::Request(Request::Wait { event, parity: second }),
        7 => Pause::Remote { rank: (first >> 32) as u32, event, arrivals: 1, bytes: 0 },
        8 => Pause::Remote { rank: (first >> 32) as u32, event, arrivals: 0, bytes: second as i32 },
        9 => Pause::GroupBarrier,
        10 => Pause::Found,
        11 => Pause::Spin { is_stuck: first != 0 },
        13 => Pause::Request(Request::MoveRegisters { taken: second as i32 }),
        14 => Pause::Watch(first as *const Watch),
        _ => Pause::Failed(first as *const c_char),
    };
    // SAFETY: the model passes back the channel of the fiber that it is running on.
    unsafe { &*channel }.suspend(pause);
}

/// How the blocks of a launch divide into groups.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    /// The blocks in each group.
    pub size: u64,
    pub count: u64,
}

impl Groups {
    pub fn of(prepared: &PreparedLaunch) -> Result<Groups> {
        let size = if prepared.launch().is_cooperative {
            prepared.blocks()
        } else {
            prepared.launch().cluster.into()
        };
        if size * u64::from(prepared.threads()) > MAX_GROUP_THREADS {
            return Err(prepared.too_large_to_cooperate());
        }
        Ok(Groups { size, count: prepared.blocks() / size })
    }
}

/// One block of the group that is running.
struct Block {
    machine: Machine,
    started: Vec<Option<Fiber>>,
    /// The threads at the group's barrier.
    gathered: Vec<u32>,
    /// Those that have given way while they poll an atomic.
    spinning: Vec<u32>,
    /// Those in a wait that a fault can cancel.
    watches: BTreeMap<u32, *const Watch>,
}

impl Block {
    /// Once a guard has failed, ends the waits that can be cancelled. No thread may be able to run.
    fn cancel_waits(&mut self) {
        for (&thread, &watch) in &self.watches {
            // SAFETY: the watch and the flag are on the stack of a thread that is suspended in its wait, and the
            // fault record outlives the launch.
            unsafe {
                if (*(*watch).has_failed).load(Ordering::Relaxed) != 0 {
                    *(*watch).is_cancelled = true;
                    self.machine.cancel_wait(thread);
                }
            }
        }
    }
}

pub(super) struct Runner<'a> {
    entry: Entry,
    prepared: &'a PreparedLaunch,
    checker: Option<Checker<'a>>,
    progress: Share<'a>,
    /// Something has happened in this round, beyond polling.
    has_moved: bool,
    /// For each thread of a group, the site of its statement.
    sites: Vec<u32>,
    parameters: Vec<*mut c_void>,
    /// Room to align, then for each block of a group its shared memory and each warp's exchange.
    memory: Vec<u8>,
    group_size: u64,
    block_bytes: usize,
    /// A thread takes a fiber only when it starts, so a kernel that never blocks needs just one.
    idle: Vec<Fiber>,
}

impl<'a> Runner<'a> {
    /// # Safety
    ///
    /// While the runner lives, it is sound to call `entry` with the parameters of `prepared`.
    pub unsafe fn new(
        entry: Entry,
        prepared: &'a PreparedLaunch,
        group_size: u64,
        progress: &'a Progress,
    ) -> Runner<'a> {
        let shared_bytes = (prepared.shared_bytes as usize).next_multiple_of(16);
        let block_bytes = (shared_bytes + prepared.threads().div_ceil(32) as usize * EXCHANGE_BYTES)
            .next_multiple_of(SHARED_ALIGNMENT);
        let memory = vec![0; SHARED_ALIGNMENT + group_size as usize * block_bytes];
        Runner {
            entry,
            prepared,
            checker: None,
            progress: progress.join(),
            has_moved: false,
            sites: vec![0; group_size as usize * prepared.threads() as usize],
            parameters: prepared.pointers().into_vec(),
            memory,
            group_size,
            block_bytes,
            idle: Vec::new(),
        }
    }

    /// From now on, the kernel's accesses go to a checker.
    pub fn check(&mut self, subject: Subject<'a>) -> Result<()> {
        let blocks = (0..self.group_size).map(|rank| self.prepare(0, rank).shared as u64).collect();
        self.checker = Some(Checker::new(subject, self.prepared.launch(), blocks)?);
        Ok(())
    }

    fn fiber(&mut self) -> Result<Fiber> {
        if let Some(fiber) = self.idle.pop() {
            return Ok(fiber);
        }
        let stack = DefaultStack::new(STACK_BYTES + 2 * self.prepared.launch().local_bytes as usize)
            .map_err(|error| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("out of memory for the stacks of a block's threads: {error}"),
                )
            })?;
        let entry = self.entry;
        let parameters = self.parameters.as_ptr();
        Ok(Fiber(Coroutine::with_stack(stack, move |channel: &Channel, mut next: Option<Place>| {
            while let Some(place) = next {
                // SAFETY: by the promise made to `Runner::new`. The runner outlives its fibers.
                unsafe { entry(&Place { channel, ..place }, parameters) };
                next = channel.suspend(Pause::Idle);
            }
        })))
    }

    /// Where thread 0 of the block of this rank in `group` runs. Its shared memory starts anew.
    fn prepare(&mut self, group: u64, rank: u64) -> Place {
        let PreparedLaunch { shared_bytes, grid, .. } = *self.prepared;
        let threads = self.prepared.threads();
        let block = group * self.group_size + rank;
        let [x, y, _] = grid.map(u64::from);
        let start = self.memory.as_ptr().align_offset(SHARED_ALIGNMENT) + rank as usize * self.block_bytes;
        let shared = self.memory.as_mut_ptr().wrapping_add(start);
        let length = (shared_bytes as usize).next_multiple_of(16);
        // SAFETY: `new` left room for the alignment, and for each block of a group.
        unsafe { shared.write_bytes(POISON, length) };
        Place {
            request,
            channel: std::ptr::null(),
            shared,
            exchange: shared.wrapping_add(length),
            thread: [0; 3],
            block: [(block % x) as u32, (block / x % y) as u32, (block / x / y) as u32],
            grid,
            shape: self.prepared.block,
            threads,
            shared_bytes,
            rank: rank as u32,
            block_bytes: self.block_bytes as u32,
            note: self.checker.as_ref().map(|checker| checker.hook().0),
            checker: self.checker.as_ref().map_or(std::ptr::null_mut(), |checker| checker.hook().1),
            site: self.sites.as_mut_ptr().wrapping_add(rank as usize * threads as usize),
        }
    }

    pub fn run(&mut self, group: u64) -> Result<()> {
        let threads = self.prepared.threads();
        let size = self.group_size;
        if let Some(checker) = &self.checker {
            checker.start_group(group);
        }
        let places: Vec<Place> = (0..size).map(|rank| self.prepare(group, rank)).collect();
        let new_block = |_| -> Block {
            let mut machine = Machine::default();
            machine.runnable.extend(0..threads);
            Block {
                machine,
                started: (0..threads).map(|_| None).collect(),
                gathered: Vec::new(),
                spinning: Vec::new(),
                watches: BTreeMap::new(),
            }
        };
        let mut blocks: Vec<Block> = (0..size).map(new_block).collect();
        let in_block = |rank: usize, message: &str| -> String {
            format!("in block {}, {message}", group * size + rank as u64)
        };
        // Each block runs as far ahead of the others as it can, which shows a missing wait best.
        while blocks.iter().any(|block| !block.machine.runnable.is_empty()) {
            for rank in 0..size as usize {
                while let Some(thread) = blocks[rank].machine.runnable.pop_front() {
                    let outcome = self.resume(&mut blocks, places[rank], thread)?;
                    if let Err(broken_rule) = outcome {
                        let message = broken_rule + &self.site(rank, thread);
                        return Err(Error::new(ErrorKind::Fault, in_block(rank, &message)));
                    }
                }
            }
            // A thread that has exited counts as having arrived at the group's barrier.
            if blocks.iter().all(|block| block.gathered.len() == block.started.iter().flatten().count()) {
                for block in &mut blocks {
                    block.machine.runnable.extend(block.gathered.drain(..));
                }
            }
            if blocks.iter().all(|block| block.spinning.is_empty())
                || !self.progress.is_hopeless(std::mem::take(&mut self.has_moved))
            {
                for block in &mut blocks {
                    block.machine.runnable.extend(block.spinning.drain(..));
                }
            }
            if blocks.iter().all(|block| block.machine.runnable.is_empty()) {
                for block in &mut blocks {
                    block.cancel_waits();
                }
            }
        }
        for (rank, block) in blocks.iter().enumerate() {
            let waiters = self.waiters(rank, block);
            if !waiters.is_empty() {
                let message = format!("there is a deadlock:\n  {}", waiters.join("\n  "));
                return Err(Error::deadlock(in_block(rank, &message)));
            }
        }
        self.checker.as_ref().map_or(Ok(()), Checker::check_ended_group)
    }

    /// Where a thread stands in the source, which only the checked device knows.
    fn site(&self, rank: usize, thread: u32) -> String {
        let site = self.sites[rank * self.prepared.threads() as usize + thread as usize] as usize;
        self.checker
            .as_ref()
            .and_then(|checker| checker.site(site))
            .map(|site| format!(", at {site}"))
            .unwrap_or_default()
    }

    /// Who waits for what, once nobody can run. Empty if every thread of the block has finished.
    fn waiters(&self, rank: usize, block: &Block) -> Vec<String> {
        let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (thread, cause) in block.machine.blocked() {
            let cause = match cause {
                Cause::MBarrier(address) => {
                    format!("for an event, {}", shared_element(self.prepared.launch(), address - SHARED_BASE))
                }
                Cause::Barrier => "at a barrier that others do not reach".to_string(),
                Cause::Warp => "for the rest of a warp".to_string(),
                Cause::Registers => "in `setreg.inc`, for registers that no warpgroup gives back".to_string(),
            };
            groups.entry(cause + &self.site(rank, thread)).or_default().push(thread);
        }
        for &thread in &block.spinning {
            let cause = "for an atomic that nothing changes; a block may wait for a later one only in a cooperative launch";
            groups.entry(cause.to_string() + &self.site(rank, thread)).or_default().push(thread);
        }
        let describe = |(cause, mut threads): (String, Vec<u32>)| -> String {
            if let [thread] = threads[..] {
                return format!("thread {thread} waits {cause}");
            }
            threads.sort_unstable();
            let runs: Vec<String> = threads
                .chunk_by(|thread, next| thread + 1 == *next)
                .map(|run| match run {
                    [first, .., last] => format!("{first} to {last}"),
                    _ => run[0].to_string(),
                })
                .collect();
            format!("threads {} wait {cause}", runs.join(", "))
        };
        groups.into_iter().map(describe).collect()
    }

    /// Runs a thread of the block at `place` until it pauses. The inner error is a rule that it broke.
    fn resume(
        &mut self,
        blocks: &mut [Block],
        place: Place,
        thread: u32,
    ) -> Result<std::result::Result<(), String>> {
        let block = &mut blocks[place.rank as usize];
        let (mut fiber, work) = match block.started[thread as usize].take() {
            Some(fiber) => (fiber, None),
            None => {
                let exchange = place.exchange.wrapping_add(thread as usize / 32 * EXCHANGE_BYTES);
                (
                    self.fiber()?,
                    Some(Place {
                        thread: [thread, 0, 0],
                        exchange,
                        site: place.site.wrapping_add(thread as usize),
                        ..place
                    }),
                )
            }
        };
        let CoroutineResult::Yield(pause) = fiber.0.resume(work) else { return Ok(Ok(())) };
        self.has_moved |= !matches!(pause, Pause::Spin { is_stuck: true });
        match pause {
            Pause::Idle => self.idle.push(fiber),
            _ => block.started[thread as usize] = Some(fiber),
        }
        Ok(match pause {
            Pause::Request(request) => block.machine.handle(thread, request),
            Pause::Remote { rank, event, arrivals, bytes } => {
                block.machine.runnable.push_front(thread);
                blocks[rank as usize].machine.signal(event, arrivals, bytes)
            }
            Pause::Spin { .. } => {
                block.spinning.push(thread);
                Ok(())
            }
            Pause::Watch(watch) => {
                if watch.is_null() {
                    block.watches.remove(&thread);
                } else {
                    block.watches.insert(thread, watch);
                }
                block.machine.runnable.push_front(thread);
                Ok(())
            }
            Pause::GroupBarrier => {
                block.gathered.push(thread);
                Ok(())
            }
            // SAFETY: the model passes a string literal.
            Pause::Failed(message) => Err(unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned()),
            Pause::Found => {
                return self.checker.as_ref().map_or(Ok(()), Checker::check_accesses).map(Ok);
            }
            Pause::Idle => Ok(()),
        })
    }
}
