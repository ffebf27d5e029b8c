//! Reductions, scans, shuffles and ballots of per-thread values.

use croqtile::Result;
use croqtile::prelude::*;

use super::checked_device;
use crate::support::{POISON, assert_close, filled, floats, integers, kernels, matrix, widened};

/// The values of the threads in the instance of `size` threads that holds `thread`, and its position there.
fn instance<T>(values: &[T], thread: usize, size: usize) -> (&[T], usize) {
    (values.chunks(size).nth(thread / size).expect("the thread exists"), thread % size)
}

/// Each iteration reuses the shared memory of the last, so the checked device also tests the barriers between them.
#[test]
fn each_level_reduces_and_scans_in_a_loop_whatever_the_size_of_the_block() -> Result<()> {
    croq! {
        __co__ void every_level(s32 [R, T] x, s32 [R, T, 12]& out) {
            parallel t by T : thread foreach r in R {
                v = x.at(r, t);
                o = out.subspan(1, 1, 12).at(r, t, 0).sqz();
                o.at(0) = reduce_sum<group>(v); o.at(1) = reduce_max<group>(v);
                o.at(2) = reduce_min<group>(v); o.at(3) = scan_sum<group>(v);
                o.at(4) = reduce_sum<group-4>(v); o.at(5) = reduce_max<group-4>(v);
                o.at(6) = reduce_min<group-4>(v); o.at(7) = scan_sum<group-4>(v);
                o.at(8) = reduce_sum<block>(v); o.at(9) = reduce_max<block>(v);
                o.at(10) = reduce_min<block>(v); o.at(11) = scan_sum<block>(v);
            }
        }
    }
    let device = checked_device(every_level::runs_on)?;
    for threads in [19, 203, 256] {
        let (x, xs) = integers(&device, shape![3, threads], 1)?;
        let mut out = filled(&device, shape![3, threads, 12], POISON)?;
        every_level(&x, &mut out)?;
        let expected = matrix(3 * threads, 12, |at, column| {
            let row = &xs[at / threads * threads..][..threads];
            let (own, position) = instance(row, at % threads, [32, 128, 1024][column / 4]);
            match column % 4 {
                0 => own.iter().sum(),
                1 => own.iter().copied().fold(i32::MIN, i32::max),
                2 => own.iter().copied().fold(i32::MAX, i32::min),
                _ => own[..=position].iter().sum(),
            }
        });
        assert_eq!(out.to_vec()?, expected, "with {threads} threads");
    }
    Ok(())
}

#[test]
fn a_lone_reduction_in_a_loop_does_not_overwrite_what_the_last_still_reads() -> Result<()> {
    croq! {
        __co__ void row_sums(s32 [R, 256] x, s32 [2]& halves, s32 [R]& sums) {
            parallel by 1 : block {
                parallel g by 2 : group-4 {
                    s32 total = 0;
                    parallel t by 128 : thread foreach r in R total += reduce_sum<group-4>(x.at(r, g # t));
                    halves.at(g) = total;
                }
                // This level has fewer threads than the block, and no whole number of warps.
                parallel t by 70 : thread foreach r in R {
                    sum = reduce_sum<block>(x.at(r, t));
                    if (t == 69) sums.at(r) = sum;
                }
            }
        }
    }
    let device = checked_device(row_sums::runs_on)?;
    let (x, xs) = integers(&device, shape![5, 256], 2)?;
    let mut halves = filled(&device, shape![2], POISON)?;
    let mut sums = filled(&device, shape![5], POISON)?;
    row_sums(&x, &mut halves, &mut sums)?;
    let half = |first: usize| -> i32 { xs.chunks(128).skip(first).step_by(2).flatten().sum() };
    assert_eq!(halves.to_vec()?, [half(0), half(1)]);
    assert_eq!(sums.to_vec()?, xs.chunks(256).map(|row| row[..70].iter().sum()).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn sums_are_wider_than_narrow_values_and_extremes_keep_their_type() -> Result<()> {
    croq! {
        __co__ void typed(f32 [96] x, f64 [96, 12]& out) {
            parallel t by 96 : thread {
                v = x.at(t);
                o = out.chunkat(t, _).sqz();
                o.at(0) = reduce_sum<block>(__to<u8>(200));
                o.at(1) = reduce_sum<block>(v > 0);
                o.at(2) = reduce_sum<block>(__to<bf16>(v));
                o.at(3) = reduce_sum<block>(__to<s64>(t) << 40);
                o.at(4) = reduce_sum<block>(__to<f64>(v) / 3);
                o.at(5) = reduce_max<block>(__to<u32>(t - 1));
                o.at(6) = __bitcast<u16>(reduce_min<block>(__to<f16>(v)));
                o.at(7) = reduce_max<block>(t == 70);
                o.at(8) = reduce_max<block>(t % 2 == 0 ? inf - inf : v);
                o.at(9) = reduce_min<block>(__to<s8>(t - 5));
                o.at(10) = scan_sum<block>(__to<f16>(v));
                o.at(11) = reduce_max<block>(__to<f8_e4m3>(v));
            }
        }
    }
    let device = checked_device(typed::runs_on)?;
    let (x, xs) = floats::<f32, _>(&device, shape![96], 3)?;
    let mut out = filled(&device, shape![96, 12], f64::NAN)?;
    typed(&x, &mut out)?;
    let greatest = |step: usize| -> f64 { xs.iter().rev().step_by(step).copied().fold(f64::MIN, f64::max) };
    let row = |thread: usize| -> [f64; 12] {
        [
            200.0 * 96.0,
            xs.iter().filter(|&&v| v > 0.0).count() as f64,
            xs.iter().map(|&v| bf16::from_f32(v as f32).to_f64()).sum(),
            ((95 * 48_i64) << 40) as f64,
            xs.iter().sum::<f64>() / 3.0,
            u32::MAX.into(),
            f16::from_f32(xs.iter().copied().fold(f64::MAX, f64::min) as f32).to_bits().into(),
            1.0,
            greatest(2),
            -5.0,
            xs[..=thread].iter().map(|&v| f16::from_f32(v as f32).to_f64()).sum(),
            F8E4M3::from_f32(greatest(1) as f32).to_f64(),
        ]
    };
    assert_close(&out.to_vec()?, &(0..96).flat_map(row).collect::<Vec<f64>>(), 1e-6);
    Ok(())
}

#[test]
fn shuffles_and_ballots_stay_in_their_warp_and_a_missing_lane_gives_zero() -> Result<()> {
    croq! {
        __co__ void exchange(s32 [75] x, s64 [75, 6]& out) {
            parallel t by 75 : thread {
                v = x.at(t);
                o = out.chunkat(t, _).sqz();
                o.at(0) = __shuffle(v, v);
                o.at(1) = __shuffle(__to<s64>(v) << 33, t - 1);
                o.at(2) = __shuffle_xor(__to<f16>(v), 5);
                o.at(3) = __shuffle_xor(__to<s8>(v), 16);
                o.at(4) = __shuffle(v > 0, 3);
                o.at(5) = __ballot(v > 0);
            }
        }
    }
    let device = checked_device(exchange::runs_on)?;
    let (x, xs) = integers(&device, shape![75], 4)?;
    let mut out = filled(&device, shape![75, 6], i64::from(POISON))?;
    exchange(&x, &mut out)?;
    let row = |thread: usize| -> [i64; 6] {
        let (warp, lane) = instance(&xs, thread, 32);
        let of = |lane: usize| -> i64 { warp.get(lane % 32).copied().unwrap_or(0).into() };
        [
            of(warp[lane] as usize),
            of(lane + 31) << 33,
            of(lane ^ 5),
            (of(lane ^ 16) as i8).into(),
            (of(3) > 0).into(),
            (0..32).map(|lane| i64::from(of(lane) > 0) << lane).sum(),
        ]
    };
    assert_eq!(out.to_vec()?, (0..75).flat_map(row).collect::<Vec<i64>>());
    Ok(())
}

#[test]
fn the_result_of_a_reduction_steers_all_its_threads_alike() -> Result<()> {
    croq! {
        __co__ void halvings(s32 [B, 64] x, s32 [B]& counts, s32 [B, 2]& chosen) {
            parallel b by B : block {
                s32 count = 0;
                parallel w by 2 : group {
                    s32 v = 0;
                    parallel lane by 32 : thread v = x.at(b, w # lane);
                    // Only the second warp evaluates the sum, and the first lane's value picks the arm.
                    chosen.at(b, w) = w == 1 && __shuffle(v, 0) > 0 ? reduce_sum<group>(v) : -1;
                    while (reduce_max<block>(v) > 0) {
                        v /= 2;
                        sync.barrier : block;
                        count++;
                    }
                }
                counts.at(b) = count;
            }
        }
    }
    let device = checked_device(halvings::runs_on)?;
    let (x, xs) = integers(&device, shape![6, 64], 5)?;
    let mut counts = filled(&device, shape![6], POISON)?;
    let mut chosen = filled(&device, shape![6, 2], POISON)?;
    halvings(&x, &mut counts, &mut chosen)?;
    let count = |row: &[i32]| -> i32 { row.iter().copied().fold(1, i32::max).ilog2() as i32 + 1 };
    assert_eq!(counts.to_vec()?, xs.chunks(64).map(count).collect::<Vec<i32>>());
    let choice = |row: &[i32]| -> [i32; 2] { [-1, if row[32] > 0 { row[32..].iter().sum() } else { -1 }] };
    assert_eq!(chosen.to_vec()?, xs.chunks(64).flat_map(choice).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn two_reductions_in_a_loop_take_one_barrier_each() -> Result<()> {
    croq! {
        __co__ void softmax(f32 [R, 128] x, f32 [R, 128]& y) {
            parallel t by 128 : thread foreach r in R {
                e = __exp(x.at(r, t) - reduce_max<block>(x.at(r, t)));
                y.at(r, t) = e / reduce_sum<block>(e);
            }
        }
    }
    let text = kernels(softmax::cuda_source());
    assert_eq!(text.matches("__syncthreads").count(), 2, "{text}");
    let device = checked_device(softmax::runs_on)?;
    let (x, xs) = floats::<f32, _>(&device, shape![3, 128], 6)?;
    let mut y = filled(&device, shape![3, 128], f32::NAN)?;
    softmax(&x, &mut y)?;
    let total = |row: usize| -> f64 { xs[row * 128..][..128].iter().map(|v| v.exp()).sum() };
    assert_close(&widened(&y)?, &matrix(3, 128, |row, t| xs[row * 128 + t].exp() / total(row)), 1e-7);
    Ok(())
}
