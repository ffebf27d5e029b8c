//! Events between warp-specialised roles.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::architectures::{has_passed_as_hopper, target_is_roomy};
use crate::support::{POISON, assert_fails, device_for, filled, integers, matrix};

#[test]
fn slots_keep_their_phases_across_the_rows_of_a_persistent_kernel() -> Result<()> {
    croq! {
        __co__ void ring_sums(s32 [R, N] x, s32 [R, 64] sums) {
            parallel by 1 : block {
                shared s32 [1, 64] stages[3];
                shared event full[3], empty[3];
                parallel w by 3 : group, t by 32 : thread {
                    inthreads.async (w == 0)
                        foreach r in R, k in cdiv(N, 64) {
                            wait empty[k % 3];
                            dma.copy x.subspan(1, 64).at(r, k) => stages[k % 3];
                            trigger full[k % 3];
                        }
                    inthreads.async (w > 0) {
                        foreach s in 3 trigger empty[s];
                        foreach r in R {
                            s32 sum = 0;
                            foreach k in cdiv(N, 64) {
                                wait full[k % 3];
                                sum += stages[k % 3].at(0, (w - 1) # t);
                                trigger empty[k % 3];
                            }
                            sums.at(r, (w - 1) # t) = sum;
                        }
                    }
                }
            }
        }
    }
    let device = device_for(ring_sums::runs_on)?;
    for n in [0, 1, 100, 64 * 5, 64 * 7 - 3] {
        let ((x, xs), mut sums) =
            (integers(&device, shape![4, n], 1)?, filled(&device, shape![4, 64], POISON)?);
        ring_sums(&x, &mut sums)?;
        assert_eq!(
            sums.to_vec()?,
            matrix(4, 64, |r, c| xs[r * n..][..n].iter().skip(c).step_by(64).sum::<i32>())
        );
    }
    Ok(())
}

#[test]
fn a_mutable_counter_names_generations_for_two_separate_consumers() -> Result<()> {
    croq! {
        __co__ void broadcast(s32 [N] x, s32 [2, N] out) {
            parallel by 1 : block {
                shared s32 [2] mail{0};
                shared event full[2], empty[2] = ready;
                mutable int order = 0;
                parallel w by 3 : group {
                    is_producer = w == 0;
                    inthreads.async (is_producer) foreach i in N {
                        wait empty.at(order);
                        mail.at(order % 2) += x.at(i);
                        trigger full.at(order++);
                    }
                    inthreads.async (w == 1) foreach i in N {
                        wait full.at(order);
                        out.at(0, i) = mail.at(order % 2);
                        trigger empty.at(order++);
                    }
                    if (w == 2) foreach i in N {
                        wait full.at(i);
                        out.at(1, i) = -mail.at(i & 1);
                        trigger empty.at(i);
                    }
                }
            }
        }
    }
    let device = device_for(broadcast::runs_on)?;
    let ((x, xs), mut out) = (integers(&device, shape![9], 2)?, filled(&device, shape![2, 9], POISON)?);
    broadcast(&x, &mut out)?;
    assert_eq!(
        out.to_vec()?,
        matrix(2, 9, |row, i| [1, -1][row] * xs[..=i].iter().rev().step_by(2).sum::<i32>())
    );
    Ok(())
}

#[test]
fn single_events_take_credits_from_the_block_and_slots_count_their_own_threads() -> Result<()> {
    croq! {
        __co__ void relay(s32 [2, 32] x, s32 [32] out) {
            parallel by 1 : block {
                shared s32 [2, 32] box;
                shared event free, written[2];
                trigger free;
                parallel w by 3 : group, t by 32 : thread {
                    inthreads.async (w < 2) foreach round in 3 {
                        wait free;
                        box.at(w, t) = x.at(w, t) * round;
                        trigger written[w];
                    }
                    inthreads.async (w == 2) {
                        out.at(t) = 0;
                        foreach round in 3 {
                            wait written[0], written[1];
                            out.at(t) += box.at(0, 31 - t) - box.at(1, t);
                            trigger free;
                        }
                    }
                }
            }
        }
    }
    let device = device_for(relay::runs_on)?;
    let ((x, xs), mut out) = (integers(&device, shape![2, 32], 3)?, filled(&device, shape![32], POISON)?);
    relay(&x, &mut out)?;
    assert_eq!(out.to_vec()?, (0..32).map(|t| 3 * (xs[31 - t] - xs[32 + t])).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn the_cpu_reports_a_deadlock_instead_of_hanging() -> Result<()> {
    croq! {
        __co__ void starved(s32 [1] x) {
            parallel w by 2 : group {
                shared event signal;
                inthreads.async (w == 0) foreach k in x.at(0) trigger signal;
                inthreads.async (w == 1) { wait signal; x.at(0) = 7; }
            }
        }
    }
    let mut x = filled(&Device::cpu(), shape![1], 0)?;
    starved(&mut x)?;
    assert_fails(x.to_vec(), ErrorKind::Fault, &["deadlock", "threads 32 to 63 wait for an event"]);
    Ok(())
}

#[test]
fn a_deadlock_names_only_the_threads_that_wait() -> Result<()> {
    croq! {
        __co__ void starved(s32 [1] x, int senders) {
            parallel t by 64 : thread {
                shared event<1> signal;
                if (t < senders) trigger signal;
                if (t % 32 >= 30 || t == 7) wait signal;
                if (t == 7) x.at(0) = 0;
            }
        }
    }
    let mut x = filled(&Device::cpu(), shape![1], 0)?;
    starved(&mut x, 0)?;
    assert_fails(x.to_vec(), ErrorKind::Fault, &["threads 7, 30 to 31, 62 to 63 wait for an event"]);
    Ok(())
}

#[test]
fn lanes_may_wait_for_what_the_rest_of_their_warp_does_after_a_trigger() -> Result<()> {
    croq! {
        __co__ void halves_of_a_count(s32 [64]& y) {
            parallel w by 2 : group, t by 32 : thread {
                shared event<32> half;
                if (t >= 16) wait half;
                trigger half;
                y.at(w # t) = w # t;
            }
        }
        __co__ void through_another_event(s32 [64]& y) {
            parallel w by 2 : group, t by 32 : thread {
                shared event all, early;
                if (t >= 16) wait early;
                trigger all;
                if (t < 16) trigger early;
                wait all;
                y.at(w # t) = w # t;
            }
        }
        __co__ void through_a_flag(s32 [1] flag, s32 [64]& y) {
            parallel w by 2 : group, t by 32 : thread {
                shared event all;
                if (t == 31) while (__atomic_or(flag.at(0), 0) == 0) {}
                trigger all;
                if (t == 0) __atomic_or(flag.at(0), 1);
                wait all;
                y.at(w # t) = w # t;
            }
        }
    }
    let device = device_for(halves_of_a_count::runs_on)?;
    let poisoned = || filled(&device, shape![64], POISON);
    let mut results = [poisoned()?, poisoned()?, poisoned()?];
    halves_of_a_count(&mut results[0])?;
    through_another_event(&mut results[1])?;
    through_a_flag(&mut filled(&device, shape![1], 0)?, &mut results[2])?;
    for y in results {
        assert_eq!(y.to_vec()?, (0..64).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn arrivals_are_counted_by_slot_or_given_by_the_program() -> Result<()> {
    croq! {
        __co__ void counted(s32 [128] x, int chosen) {
            parallel w by 4 : group, t by 32 : thread {
                shared event pairs[4], lanes[4];
                shared event<1> single;
                foreach k in 2 { trigger pairs[2 * k + w / 2]; wait pairs[2 * k + w / 2]; }
                if (w # t < __min(chosen, 4)) { trigger lanes[w # t]; wait lanes[w # t]; }
                if (w # t == chosen) trigger single;
                wait single;
                x.at(w # t) = w;
            }
        }
    }
    let mut x = filled(&device_for(counted::runs_on)?, shape![128], POISON)?;
    counted(&mut x, 77)?;
    assert_eq!(x.to_vec()?, matrix(4, 32, |w, _| w as i32));
    Ok(())
}

#[test]
fn a_given_count_is_of_threads_where_data_picks_whole_warps() -> Result<()> {
    croq! {
        __co__ void gathered(s32 [128] x, s32 [128]& y, int first) {
            parallel w by 4 : group, t by 32 : thread {
                shared s32 [64] box;
                shared event<64> filled;
                if (w == first || w == 3) {
                    box.at((w == 3 ? 32 : 0) + t) = x.at(w # t);
                    trigger filled;
                }
                wait filled;
                y.at(w # t) = box.at(63 - (w # t) % 64);
            }
        }
    }
    let device = device_for(gathered::runs_on)?;
    let (x, xs) = integers(&device, shape![128], 1)?;
    let mut y = filled(&device, shape![128], POISON)?;
    gathered(&x, &mut y, 1)?;
    let reversed: Vec<i32> = xs[32..64].iter().chain(&xs[96..]).rev().copied().collect();
    assert_eq!(y.to_vec()?, reversed.repeat(2));
    Ok(())
}

croq! {
    // The stages and the buffer for the result do not fit side by side.
    __co__ void sums_through_the_stages(s32 [N, 128, 128] x, s32 [128, 256] y) {
        parallel by 1 : block {
            shared s32 [128, 128] stages[2];
            shared event full[2], empty[2] = ready;
            parallel role by 3 : group-4, t by 128 : thread {
                inthreads.async (role == 0) foreach k in N {
                    wait empty.at(k);
                    load = tma.load.async x.view(1, _, _).from(k, 0, 0) => stages[k % 2];
                    trigger full.at(k) after load;
                }
                inthreads.async (role > 0) {
                    s32 sum = 0;
                    foreach k in N {
                        wait full.at(k);
                        sum += stages[k % 2].at(127 - t, 128 - role);
                        trigger empty.at(k);
                    }
                    shared s32 [64, 256] result[2];
                    foreach i in 128 result[role - 1].at(i / 2, i % 2 * 128 + t) = sum + i / 2;
                    tma.copy result[role - 1] => y.subspan(64, 256).at(role - 1, 0);
                }
            }
        }
    }
}

#[test]
fn a_role_s_result_takes_the_place_of_its_stages() -> Result<()> {
    if !target_is_roomy() && has_passed_as_hopper(Feature::Wgmma)? {
        return Ok(());
    }
    let (device, turns) = (device_for(sums_through_the_stages::runs_on)?, 5);
    let ((x, xs), mut y) =
        (integers(&device, shape![turns, 128, 128], 1)?, Tensor::full(&device, shape![128, 256], POISON)?);
    sums_through_the_stages(&x, &mut y)?;
    let sum = |row: usize, column: usize| -> i32 {
        (0..turns).map(|k| xs[(128 * k + 127 - column % 128) * 128 + 127 - row / 64]).sum()
    };
    assert_eq!(
        y.to_vec()?,
        crate::support::matrix(128, 256, |row, column| sum(row, column) + row as i32 % 64)
    );
    Ok(())
}
