//! What the checked device makes of each way to order threads, used rightly and wrongly.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::architectures::{has_passed_as_hopper, needing};
use crate::support::{assert_fails, filled};

croq! {
    __co__ void hand_over(s32 [4] x, s32 [4] y, int mistake) {
        parallel b by 2 : block, by 1 : thread {
            if (b == 0) {
                if (mistake != 1) x.at(1) = 5;
                if (mistake == 2) { sync.fence : thread; } else if (mistake != 3) { sync.fence : block; }
                if (mistake == 1) x.at(1) = 5;
                __atomic_add(x.at(2), 1);
                __atomic_exch(x.at(0), 1);
            } else {
                if (mistake == 4) sync.fence : block;
                s32 flag = __atomic_add(x.at(0), 0);
                if (mistake == 5) { sync.fence : thread; } else if (mistake != 4) { sync.fence : block; }
                if (flag == 1) y.at(0) = x.at(1);
            }
        }
    }

    __co__ void last_block_sums(s32 [4] x, s32 [4] y) {
        s32 [4, 8] parts;
        parallel b by 4 : block {
            shared s32 [1] ticket;
            parallel t by 8 : thread {
                if (t > 0) { parts.at(b, t) = b + t; sync.fence : block; }
                sync.barrier : block;
                if (t == 0) ticket.at(0) = __atomic_add(x.at(0), 1);
                sync.barrier : block;
                sync.fence : block;
                if (ticket.at(0) == 3) foreach k in 4 __atomic_add(y.at(0), parts.at(k, t));
            }
        }
    }

    __co__ void many_flags(s32 [4] x, s32 [4] y, int read) {
        s32 [300] flags;
        parallel b by 2 : block, by 1 : thread {
            if (b == 0) foreach k in 300 {
                if (k == 200) x.at(1) = 5;
                sync.fence : block;
                __atomic_exch(flags.at(k), 1);
            } else {
                s32 flag = __atomic_add(flags.at(read), 0);
                sync.fence : block;
                y.at(0) = x.at(1) * flag;
            }
        }
    }

    // Each block hears only from the one before it, and the last reads what the first wrote.
    __co__ void relay(s32 [4] x, s32 [4] y, int careless) {
        s32 [100] flags;
        parallel b by 100 : block, by 1 : thread {
            s32 is_due = 0;
            if (b == 0) x.at(1) = 5; else while (is_due == 0) { is_due = __atomic_add(flags.at(b - 1), 0); }
            if (b != careless) sync.fence : block;
            __atomic_exch(flags.at(b), 1);
            if (b == 99) y.at(0) = x.at(1);
        }
    }

    __co__ void poll(s32 [4] x, s32 [4] y, int value) {
        parallel by 1 : block, w by 2 : group, t by 32 : thread {
            inthreads.async (w == 0) { s32 seen = 0; while (seen == 0) { seen = __atomic_add(x.at(0), 0); } y.at(0) = seen; }
            inthreads.async (w == 1) if (t == 0) __atomic_exch(x.at(0), value);
        }
    }

    // The last block to take a ticket overwrites what all have read.
    __co__ void last_one_resets(s32 [4] x, s32 [4] y, int careless) {
        s32 [32] seen;
        parallel b by 32 : block, by 1 : thread {
            if (b != careless) seen.at(b) = x.at(0);
            sync.fence : block;
            s32 ticket = __atomic_add(y.at(0), 1);
            if (b == careless) seen.at(b) = x.at(0);
            if (ticket == 31) { sync.fence : block; x.at(0) = 9; }
        }
    }

    __co__ void lock_each(s32 [4] x, s32 [4] y, int count) {
        s32 [count] locks, sums;
        parallel b by 2 : block, by 1 : thread foreach k in count {
            s32 is_held = 1;
            while (is_held != 0) { is_held = __atomic_cas(locks.at(k), 0, 1); }
            sync.fence : block;
            sums.at(k) += 1 + x.at(0);
            __atomic_add(y.at(0), sums.at(k));
            sync.fence : block;
            __atomic_exch(locks.at(k), 0);
        }
    }

    // Neither loop is stuck, though the atomics of the first change nothing, and the second has some that do.
    __co__ void keep_busy(s32 [4] x, s32 [4] y) {
        parallel by 1 : block, w by 2 : group, t by 32 : thread {
            inthreads.async (w == 0) if (t == 0) {
                s32 seen = 0;
                while (seen < 5000) { __atomic_max(x.at(0), 0); seen += 1; }
                while (seen != 7) { seen = __atomic_add(y.at(0), 0); __atomic_add(x.at(1), 1); }
            }
            inthreads.async (w == 1) if (t == 0) foreach k in 20000 __atomic_exch(y.at(0), k / 19999 * 7);
        }
    }

    __co__ void stale(s32 [4] x, s32 [4] y, int skipped) {
        parallel by 1 : block, t by 4 : thread foreach trip in 3 {
            shared s32 [4] staged;
            if (trip != skipped) staged.at(t) = trip + x.at(t);
            y.at(t) += staged.at(3 - t);
        }
    }

    __co__ void inherited(s32 [4] x, s32 [4] y, int skipped) {
        parallel by 1 : block {
            shared s32 [8192] early{1}, late;
            parallel t by 4 : thread x.at(t) = early.at(t);
            parallel t by 4 : thread if (t != skipped) late.at(t) = 7;
            parallel t by 4 : thread y.at(t) = late.at(t);
        }
    }

    __co__ void across_a_cluster(s32 [4] x, s32 [4] y, int partner) {
        parallel r by 2 : cluster, b by 4 : block, by 1 : thread {
            x.at(b) = 5;
            sync.barrier : cluster;
            y.at(b) = x.at(b ^ partner);
        }
    }

    __co__ void across_a_grid(s32 [4] x, s32 [4] y, int meets) {
        parallel b by 2 : block<cooperative>, by 1 : thread {
            x.at(b) = 5;
            if (meets == 1) sync.barrier : block;
            y.at(b) = x.at(1 - b);
        }
    }

    __co__ void named_barrier(s32 [4] x, s32 [4] y, int warps) {
        parallel by 1 : block, w by 2 : group, t by 32 : thread {
            if (w < warps) __bar_sync(1, 64);
            if (w # t == 0) y.at(0) = x.at(0) + 5;
        }
    }

    __co__ void announce_a_fetch(s32 [4] x, s32 [4] y, int is_early) {
        parallel by 1 : block {
            shared s32 [4] staged{1};
            shared event full;
            parallel w by 2 : group, t by 32 : thread {
                inthreads.async (w == 0) {
                    f = dma.copy.async x => staged;
                    if (is_early == 0) { wait f; trigger full; } else { trigger full; wait f; }
                }
                inthreads.async (w == 1) { wait full; if (t < 4) y.at(t) = staged.at(t) + 5; }
            }
        }
    }

    __co__ void load_and_leave(s32 [4] x, s32 [4] y, int waits) {
        parallel by 1 : block {
            shared s32 [4] staged;
            shared event full;
            parallel w by 2 : group, t by 32 : thread {
                inthreads.async (w == 0) { f = tma.load.async x => staged; trigger full after f; }
                inthreads.async (w == 1) if (waits == 1) { wait full; if (t < 4) y.at(t) = staged.at(t) + 5; }
            }
        }
    }

    __co__ void set_together(s32 [4] x, s32 [4] y, int step) {
        parallel b by 2 : block, by 1 : thread {
            if (b == 0) { y.at(0) = 1; } else { foreach k in 2 y.at(x.at(k)) = 1 + k * step; }
        }
    }
}

type Four = Tensor<i32, (Const<4>,)>;

/// The first element of `y`, after a run on zeros.
fn first(run: impl FnOnce(&mut Four, &mut Four) -> Result<()>) -> Result<i32> {
    let device = Device::cpu_checked();
    let (mut x, mut y) = (filled(&device, (Const,), 0)?, filled(&device, (Const,), 0)?);
    run(&mut x, &mut y)?;
    Ok(y.to_vec()?[0])
}

#[test]
fn a_flag_needs_a_wide_fence_between_it_and_the_data() -> Result<()> {
    assert_eq!(first(|x, y| hand_over(x, y, 0))?, 5);
    for mistake in 1..6 {
        assert_fails(
            first(|x, y| hand_over(x, y, mistake)),
            ErrorKind::Fault,
            &["race on element [1] of `x`, between blocks"],
        );
    }
    Ok(())
}

#[test]
fn one_thread_may_raise_the_flag_for_all_that_fenced_before_a_barrier() -> Result<()> {
    assert_eq!(
        first(last_block_sums)?,
        (0..32).filter(|at| at % 8 > 0).map(|at| at / 8 + at % 8).sum::<i32>()
    );
    Ok(())
}

#[test]
fn unordered_writes_pass_only_while_they_agree() -> Result<()> {
    assert_eq!(first(|x, y| set_together(&*x, y, 0))?, 1);
    assert_fails(first(|x, y| set_together(&*x, y, 1)), ErrorKind::Fault, &["race on element [0] of `y`"]);
    Ok(())
}

#[test]
fn each_of_many_flags_hands_over_only_its_own_past() -> Result<()> {
    assert_eq!(first(|x, y| many_flags(x, y, 200))?, 5);
    assert_fails(first(|x, y| many_flags(x, y, 199)), ErrorKind::Fault, &["race on element [1] of `x`"]);
    Ok(())
}

#[test]
fn a_past_travels_along_a_chain_of_flags() -> Result<()> {
    assert_eq!(first(|x, y| relay(x, y, -1))?, 5);
    assert_fails(
        first(|x, y| relay(x, y, 50)),
        ErrorKind::Fault,
        &["race", "block 0 writes", "block 99 reads"],
    );
    Ok(())
}

#[test]
fn a_thread_that_polls_gives_way_and_one_that_polls_for_ever_is_a_deadlock() -> Result<()> {
    assert_eq!(first(keep_busy)?, 7);
    assert_eq!(first(|x, y| poll(x, y, 5))?, 5);
    assert_fails(
        first(|x, y| poll(x, y, 0)),
        ErrorKind::Fault,
        &["deadlock", "threads 0 to 31 wait for an atomic", "races.rs:"],
    );
    Ok(())
}

#[test]
fn what_an_earlier_trip_or_buffer_left_is_uninitialised() -> Result<()> {
    assert_eq!(first(|x, y| stale(&*x, y, -1))?, 3);
    assert_fails(first(|x, y| stale(&*x, y, 1)), ErrorKind::Fault, &["of `staged` is uninitialised"]);
    assert_eq!(first(|x, y| inherited(x, y, -1))?, 7);
    assert_fails(
        first(|x, y| inherited(x, y, 2)),
        ErrorKind::Fault,
        &["element [2] of `late`", "uninitialised"],
    );
    Ok(())
}

#[test]
fn a_barrier_orders_only_those_who_meet_at_it() -> Result<()> {
    let in_a_cluster = first(|x, y| across_a_cluster(x, y, 1)).map(|value| {
        assert_eq!(value, 5);
        assert_fails(first(|x, y| across_a_cluster(x, y, 2)), ErrorKind::Fault, &["race", "between blocks"]);
    });
    needing(Feature::Clusters, in_a_cluster)?;
    assert_eq!(first(|x, y| across_a_grid(x, y, 1))?, 5);
    assert_fails(first(|x, y| across_a_grid(x, y, 0)), ErrorKind::Fault, &["race on element [1] of `x`"]);
    assert_eq!(first(|x, y| named_barrier(&*x, y, 2))?, 5);
    let alone = ["deadlock", "threads 0 to 31 wait at a barrier that others do not reach", "races.rs:"];
    assert_fails(first(|x, y| named_barrier(&*x, y, 1)), ErrorKind::Fault, &alone);
    Ok(())
}

#[test]
fn a_copy_holds_its_buffer_until_its_wait() -> Result<()> {
    assert_eq!(first(|x, y| announce_a_fetch(&*x, y, 0))?, 5);
    assert_fails(
        first(|x, y| announce_a_fetch(&*x, y, 1)),
        ErrorKind::Fault,
        &["race", "starts a copy into it"],
    );
    assert_eq!(first(|x, y| load_and_leave(&*x, y, 1))?, 5);
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    assert_fails(
        first(|x, y| load_and_leave(&*x, y, 0)),
        ErrorKind::Fault,
        &["leaves with a load in flight"],
    );
    Ok(())
}

#[test]
fn any_one_of_many_readers_can_be_the_one_that_races() -> Result<()> {
    assert_eq!(first(|x, y| last_one_resets(x, y, -1))?, 32);
    for careless in [0, 5, 20, 30] {
        assert_fails(
            first(|x, y| last_one_resets(x, y, careless)),
            ErrorKind::Fault,
            &["race", &format!("block {careless} reads")],
        );
    }
    Ok(())
}

#[test]
fn twenty_thousand_locks_are_no_burden() -> Result<()> {
    assert_eq!(first(|x, y| lock_each(&*x, y, 20_000))?, 3 * 20_000);
    Ok(())
}
