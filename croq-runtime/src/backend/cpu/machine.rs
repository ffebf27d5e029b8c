//! The synchronisation hardware of one block: who is blocked on what, and who may run next.

use std::collections::{BTreeMap, VecDeque};

/// What a thread asks of the hardware. `model.hpp` numbers them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Barrier {
        id: u32,
        threads: u32,
        waits: bool,
    },
    SyncWarp {
        mask: u32,
    },
    /// An mbarrier is known by their shared address.
    InitMBarrier {
        event: u32,
        arrivals: u32,
    },
    Arrive {
        event: u32,
        count: u32,
    },
    /// Bytes now expected, or if negative, delivered.
    Expect {
        event: u32,
        bytes: i32,
    },
    Wait {
        event: u32,
        parity: u32,
    },
    /// A warp's `setmaxnreg`: the registers that each lane takes from the block's pool, or if negative, gives to it.
    MoveRegisters {
        taken: i32,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Cause {
    MBarrier(u32),
    Barrier,
    Warp,
    Registers,
}

struct MBarrier {
    arrivals: u32,
    missing_arrivals: u32,
    missing_bytes: i64,
    /// The parity of the phase in progress.
    parity: u32,
    waiters: Vec<u32>,
}

/// The registers that warps have given back.
#[derive(Default)]
struct Pool {
    free: i32,
    /// Threads, each with the registers that it waits for.
    waiters: Vec<(u32, i32)>,
}

#[derive(Default)]
pub(super) struct Machine {
    /// Threads that can run, the next one first.
    pub runnable: VecDeque<u32>,
    /// How many have come to each barrier, and those of them that wait.
    barriers: BTreeMap<u32, (u32, Vec<u32>)>,
    /// For each warp, the masks being met on and the lanes that have come.
    warps: [Vec<(u32, Vec<u32>)>; 32],
    events: BTreeMap<u32, MBarrier>,
    /// A multiprocessor has four register files, and a warpgroup has one warp in each.
    pools: [Pool; 4],
}

impl Machine {
    /// Carries out a request. Unless it blocks, its thread is the next to run: one that runs as far
    /// ahead as it can shows a missing barrier best.
    pub fn handle(&mut self, thread: u32, request: Request) -> Result<(), String> {
        match request {
            Request::Barrier { id, threads, waits } => {
                let (arrived, waiting) = self.barriers.entry(id).or_default();
                *arrived += 1;
                if waits {
                    waiting.push(thread);
                }
                if *arrived == threads {
                    *arrived = 0;
                    self.runnable.extend(waiting.drain(..));
                }
                if waits {
                    return Ok(());
                }
            }
            Request::SyncWarp { mask } => return self.sync_warp(thread, mask),
            Request::InitMBarrier { event, arrivals } => {
                self.events.insert(
                    event,
                    MBarrier {
                        arrivals,
                        missing_arrivals: arrivals,
                        missing_bytes: 0,
                        parity: 0,
                        waiters: Vec::new(),
                    },
                );
            }
            Request::Arrive { event, count } => self.signal(event, count, 0)?,
            Request::Expect { event, bytes } => self.signal(event, 0, bytes)?,
            Request::MoveRegisters { taken } => {
                self.move_registers(thread, taken);
                return Ok(());
            }
            Request::Wait { event, parity } => {
                let event = self.event(event)?;
                if event.parity == parity {
                    event.waiters.push(thread);
                    return Ok(());
                }
            }
        }
        self.runnable.push_front(thread);
        Ok(())
    }

    fn sync_warp(&mut self, thread: u32, mask: u32) -> Result<(), String> {
        if mask >> (thread % 32) & 1 == 0 {
            return Err(format!("thread {thread} is not in the mask {mask:#x} of its warp barrier"));
        }
        let meetings = &mut self.warps[thread as usize / 32];
        let at = meetings.iter().position(|(known, _)| *known == mask).unwrap_or_else(|| {
            meetings.push((mask, Vec::with_capacity(32)));
            meetings.len() - 1
        });
        let lanes = &mut meetings[at].1;
        lanes.push(thread);
        if lanes.len() == mask.count_ones() as usize {
            while let Some(lane) = lanes.pop() {
                self.runnable.push_front(lane);
            }
        }
        Ok(())
    }

    fn move_registers(&mut self, thread: u32, taken: i32) {
        let pool = &mut self.pools[thread as usize / 32 % 4];
        pool.waiters.push((thread, taken));
        while let Some(next) = pool.waiters.iter().position(|&(_, wanted)| wanted <= pool.free) {
            let (served, wanted) = pool.waiters.remove(next);
            pool.free -= wanted;
            self.runnable.push_front(served);
        }
    }

    fn event(&mut self, address: u32) -> Result<&mut MBarrier, String> {
        self.events.get_mut(&address).ok_or_else(|| "an event is used before it is set up".to_string())
    }

    pub fn signal(&mut self, address: u32, arrivals: u32, bytes: i32) -> Result<(), String> {
        let event = self.event(address)?;
        event.missing_arrivals = event
            .missing_arrivals
            .checked_sub(arrivals)
            .ok_or("an event is triggered again before its loads are complete")?;
        event.missing_bytes += i64::from(bytes);
        if event.missing_arrivals == 0 && event.missing_bytes == 0 {
            (event.missing_arrivals, event.parity) = (event.arrivals, event.parity ^ 1);
            let waiters = std::mem::take(&mut event.waiters);
            self.runnable.extend(waiters);
        }
        Ok(())
    }

    /// Lets a thread go on that waits for an event or at a barrier. Its arrival at that barrier still counts.
    pub fn cancel_wait(&mut self, thread: u32) {
        let at_events = self.events.values_mut().map(|event| &mut event.waiters);
        let at_barriers = self.barriers.values_mut().map(|(_, waiting)| waiting);
        for waiters in at_events.chain(at_barriers) {
            waiters.retain(|&waiter| waiter != thread);
        }
        self.runnable.push_back(thread);
    }

    /// Each thread that waits, and for what.
    pub fn blocked(&self) -> impl Iterator<Item = (u32, Cause)> {
        let at_events =
            self.events.iter().map(|(address, event)| (&event.waiters, Cause::MBarrier(*address)));
        let at_barriers = self.barriers.values().map(|(_, waiting)| (waiting, Cause::Barrier));
        let in_warps = self.warps.iter().flatten().map(|(_, lanes)| (lanes, Cause::Warp));
        let at_pools = self.pools.iter().flat_map(|pool| &pool.waiters);
        at_events
            .chain(at_barriers)
            .chain(in_warps)
            .flat_map(|(threads, cause)| threads.iter().map(move |thread| (*thread, cause)))
            .chain(at_pools.map(|(thread, _)| (*thread, Cause::Registers)))
    }
}
