//! Functions that take views and futures, and hold copies and levels.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, filled, integers};

/// The GPU, or else the device that finds a missing barrier.
fn strict_device() -> Result<Device> {
    let device = Device::auto()?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

#[test]
fn a_body_holds_copies_levels_and_returns_around_barriers() -> Result<()> {
    croq! {
        __co__ inline auto staged(auto [N] x) {
            f = dma.copy.async x => shared;
            wait f;
            return f.data;
        }
        __co__ inline void reverse(s32 [N] x, s32 [N]& y) {
            parallel t by N : thread y.at(t) = x.at(N - 1 - t);
        }
        // Only some threads come to the exchange.
        __co__ inline s32 from_neighbour(s32 [N] line, s32 v, int t, int active) {
            if (t >= active) return -1;
            line.at(t) = v;
            s32 other = line.at((t + 1) % active);
            return other;
        }
        __co__ inline void finish(auto copy) { wait copy; }
        __co__ void run(s32 [M, 64] x, s32 [M, 64] y, s32 [M, 64] z, int active) {
            parallel b by M {
                row = x.subspan(1, 64).at(b, 0).sqz();
                reverse(staged(row), y.subspan(1, 64).at(b, 0).sqz());
                f = dma.copy.async row => shared;
                finish(f);
                shared s32 [64] line;
                parallel t by 64 : thread z.at(b, t) = from_neighbour(line, f.data.at(t), t, active);
            }
        }
    }
    let device = strict_device()?;
    let (x, values) = integers(&device, (3, Const::<64>), 1)?;
    let mut y = filled(&device, (3, Const::<64>), POISON)?;
    let mut z = filled(&device, (3, Const::<64>), POISON)?;
    run(&x, &mut y, &mut z, 41)?;
    let rows = || -> _ { values.chunks(64) };
    assert_eq!(y.to_vec()?, rows().flat_map(|row| row.iter().rev().copied()).collect::<Vec<i32>>());
    let neighbours = rows().flat_map(|row| (0..64).map(|t| if t < 41 { row[(t + 1) % 41] } else { -1 }));
    assert_eq!(z.to_vec()?, neighbours.collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn the_extents_of_a_parameter_are_bound_solved_and_checked() -> Result<()> {
    croq! {
        __co__ inline s32 gated(s32 [2 * I] both, int i) { return both.at(i) * both.at(I + i); }
        __co__ inline s32 dot(s32 [K] a, s32 [K] b) {
            s32 sum = 0;
            foreach k in K sum += a.at(k) * b.at(k);
            return sum;
        }
        __co__ inline int segments(s32 [S + 1] offsets) { return S; }
        __co__ void run(s32 [A] a, s32 [B] b, s32 [3] y) {
            parallel by 1 {
                y.at(0) = gated(a, 1);
                y.at(1) = dot(a, b);
                y.at(2) = segments(b);
            }
        }
    }
    let device = Device::auto()?;
    let mut y = filled(&device, shape![3], POISON)?;
    let (a, left) = integers(&device, (10,), 1)?;
    let (b, right) = integers(&device, (10,), 2)?;
    let (odd, _) = integers(&device, (9,), 3)?;
    run(&a, &b, &mut y)?;
    assert_eq!(y.to_vec()?, [left[1] * left[6], left.iter().zip(&right).map(|(a, b)| a * b).sum(), 9]);
    assert_fails(
        run(&a, &odd, &mut y),
        ErrorKind::Argument,
        &["`b` has shape [B], but `s32 [K]` is needed (9 against 10)"],
    );
    assert_fails(run(&odd, &odd, &mut y), ErrorKind::Argument, &["`s32 [2 * I]` is needed (9 against 8)"]);
    Ok(())
}

#[test]
fn the_futures_of_a_function_are_not_its_callers_of_the_same_name() -> Result<()> {
    croq! {
        __co__ inline void exchange(auto& theirs, s32 [32] source) {
            f = dma.copy.async source => shared;
            swap(f, theirs);
            wait f;
        }
        __co__ void run(s32 [64] x, s32 [32] y) {
            parallel by 1 : block {
                f = dma.copy.async x.subspan(32).at(0) => shared;
                exchange(f, x.subspan(32).at(1));
                wait f;
                parallel t by 32 : thread y.at(t) = f.data.at(t);
            }
        }
    }
    let device = strict_device()?;
    let (x, values) = integers(&device, shape![64], 1)?;
    let mut y = filled(&device, shape![32], POISON)?;
    run(&x, &mut y)?;
    assert_eq!(y.to_vec()?, values[32..]);
    Ok(())
}

#[test]
fn a_body_holds_collectives_and_names_a_table_of_the_file() -> Result<()> {
    croq! {
        const s32 [4] weights = {1, 10, 100, 1000};

        __co__ inline s32 weighted(s32 v, int t) { return v * weights.at(t % 4); }
        __co__ inline s32 total(s32 v, int mode) {
            if (mode == 0) return reduce_sum<group>(v);
            return reduce_sum<block>(v);
        }
        __co__ void run(s32 [64] x, s32 [64, 2] y, int mode) {
            parallel t by 64 : thread {
                y.at(t, 0) = total(weighted(x.at(t), t), mode);
                y.at(t, 1) = mode < 2 ? total(weighted(x.at(t), t + 1), 1 - mode) : 0;
            }
        }
    }
    let device = strict_device()?;
    let (x, values) = integers(&device, shape![64], 1)?;
    let mut y = filled(&device, shape![64, 2], POISON)?;
    run(&x, &mut y, 0)?;
    let sum = |threads: std::ops::Range<usize>, shift: usize| -> i32 {
        threads.map(|t| values[t] * [1, 10, 100, 1000][(t + shift) % 4]).sum()
    };
    let expected = (0..64).flat_map(|t| [sum(t / 32 * 32..t / 32 * 32 + 32, 0), sum(0..64, 1)]);
    assert_eq!(y.to_vec()?, expected.collect::<Vec<i32>>());
    Ok(())
}
