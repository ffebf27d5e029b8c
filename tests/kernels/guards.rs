//! What cannot be proved is guarded, and a failed guard is an error at the next wait.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::sources::assert_refused;
use crate::support::{POISON, assert_fails, filled, integers, kernels};

const GATHER_LINE: u32 = line!() + 4;
croq! {
    __co__ void gather(s32 [N] table, s64 [8] picks, s32 [8] out) {
        parallel i by 8
            out.at(i) = table.at(picks.at(i));
    }
    __co__ void scatter(s32 [8] picks, s32 [4, N] out) {
        parallel i by 8 out.subspan(2, N).at(0, 0).at(picks.at(i), i) = 1;
    }
}

#[test]
fn a_wild_read_names_its_line_index_and_extent_and_leaves_the_device_usable() -> Result<()> {
    let device = Device::auto()?;
    let ((table, values), mut out) = (integers(&device, shape![50], 1)?, filled(&device, shape![8], POISON)?);
    for wild in [50, -1, 1 << 32] {
        gather(&table, &Tensor::from_slice(&device, shape![8], &[0, 1, 2, wild, 4, 5, 6, 7])?, &mut out)?;
        let message = format!("guards.rs:{GATHER_LINE}: index {wild} is out of bounds for extent 50");
        assert_fails(out.to_vec(), ErrorKind::Fault, &["`gather`", &message, "table.at(picks.at(i))"]);
    }
    gather(&table, &Tensor::from_slice(&device, shape![8], &[i64::MAX; 8])?, &mut out)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["index 1099511627776 or beyond is out of bounds"]);
    let picks = [49, 0, 7, 7, 3, 21, 48, 1];
    gather(&table, &Tensor::from_slice(&device, shape![8], &picks)?, &mut out)?;
    assert_eq!(out.to_vec()?, picks.map(|pick| values[pick as usize]));
    Ok(())
}

#[test]
fn a_write_outside_its_view_is_skipped() -> Result<()> {
    let device = Device::auto()?;
    let mut out = filled(&device, shape![4, 8], 0)?;
    scatter(&Tensor::from_slice(&device, shape![8], &[0, 0, 0, 2, 0, 0, 0, 0])?, &mut out)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["index 2 is out of bounds for extent 2, on axis 0"]);
    assert_eq!(out.to_vec()?, [&[1, 1, 1, 0, 1, 1, 1, 1][..], &[0; 24]].concat());
    Ok(())
}

#[test]
fn an_operand_that_is_not_evaluated_cannot_fault() -> Result<()> {
    croq! {
        __co__ void careful(s32 [N] links, s32 [8] out, int divisor) {
            parallel i by 8
                out.at(i) = (i < N && links.at(links.at(i)) > 0) + (divisor != 0 ? 60 / divisor : 0);
        }
    }
    let device = Device::auto()?;
    let (links, mut out) =
        (Tensor::from_slice(&device, shape![3], &[1, 2, 0])?, filled(&device, shape![8], POISON)?);
    for (divisor, quotient) in [(0, 0), (-7, -8)] {
        careful(&links, &mut out, divisor)?;
        assert_eq!(out.to_vec()?, [1, 0, 1, 0, 0, 0, 0, 0].map(|flag| flag + quotient));
    }
    Ok(())
}

#[test]
fn division_by_zero_and_a_wild_slot_are_faults() -> Result<()> {
    croq! {
        __co__ void risky(s32 [3] x, s32 [2] out) {
            parallel by 1 {
                local s32 [1] slots[2]{5};
                out.at(0) = x.at(0) / x.at(1);
                out.at(1) = slots[x.at(2)].at(0);
            }
        }
    }
    let device = Device::auto()?;
    let run = |x: [i32; 3]| -> Result<Vec<i32>> {
        let mut out = filled(&device, shape![2], POISON)?;
        risky(&Tensor::from_slice(&device, shape![3], &x)?, &mut out).and_then(|()| out.to_vec())
    };
    assert_fails(run([1, 0, 0]), ErrorKind::Fault, &["division by zero: `x.at(1)` is 0"]);
    assert_fails(run([1, 1, 2]), ErrorKind::Fault, &["slot 2 is out of bounds: `slots` has 2"]);
    assert_eq!(run([i32::MIN, -1, 1])?, [i32::MIN, 5]);
    Ok(())
}

#[test]
fn an_access_that_is_proved_has_no_guard() -> Result<()> {
    croq! {
        __co__ void flat(s32 [M, N] x) {
            parallel b by cdiv(M * N, 64), t by 64
                if (b # t < M * N) x.at(b # t / N, b # t % N) = b # t;
        }
    }
    assert!(!kernels(flat::cuda_source()).contains("faults"), "{}", kernels(flat::cuda_source()));
    let mut x = filled(&Device::auto()?, shape![13, 11], POISON)?;
    flat(&mut x)?;
    assert_eq!(x.to_vec()?, (0..143).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn an_index_that_overflows_is_still_guarded() -> Result<()> {
    croq! {
        __co__ void squared(s32 [1] x, s32 [N] y) { parallel by 1 { v = x.at(0); y.at(v * v) = 1; } }
        __co__ void negated(s32 [1] x, s32 [7] y) { parallel by 1 { j = cdiv(x.at(0), 1); if (j < 0) y.at(-j % 7) = 1; } }
        __co__ void chosen(s32 [N] x, int d) { parallel by 1 x.at((N >= 100 ? (d > 0 ? N - 100 : 0) : 0) + 50) = 1; }
        __co__ void cubed(s32 [N] x, s32 [7] y) { parallel by 1 { h = N / 2; if (h < 4) y.at(h) = 0; y.at(h * h * h % 7) = 2; } }
    }
    let device = Device::auto()?;
    let mut y = filled(&device, shape![7], 0)?;
    squared(&filled(&device, shape![1], 50_000)?, &mut y)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["index -1794967296 is out of bounds"]);
    chosen(&mut y, 1)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["index 50 is out of bounds for extent 7"]);
    negated(&filled(&device, shape![1], i32::MIN)?, &mut y)?;
    cubed(&filled(&device, shape![3000], 0)?, &mut y)?;
    assert_eq!(y.to_vec()?, [0, 2, 1, 0, 0, 0, 0], "1500³ % 7 is 1, and 2³¹ % 7 is 2");
    Ok(())
}

#[test]
fn negative_extents_copy_nothing() -> Result<()> {
    croq! {
        __co__ void oversized(s32 [M, N] x, s32 [M, N] y) {
            parallel {p, q} by [9, 9] : block {
                tile : [__min(8, M - p * 8), __min(8, N - q * 8)];
                local s32 [8, 8] staged;
                dma.copy x.view(tile).from(p * 8, q * 8) => staged.view(tile);
                dma.copy staged.view(tile) => y.view(tile).from(p * 8, q * 8);
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut y) = (integers(&device, shape![11, 9], 2)?, filled(&device, shape![11, 9], POISON)?);
    oversized(&x, &mut y)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["an extent cannot be negative"]);
    assert_eq!(y.to_vec()?, xs);
    Ok(())
}

#[test]
fn a_rule_does_not_apply_to_a_branch_that_the_arguments_switch_off() -> Result<()> {
    croq! {
        __co__ void optional(s32 [N] x, s32 [N] y, int mode) {
            parallel p by 4 : block if (mode == 1) dma.copy x.chunkat(p) => y.chunkat(p);
        }
    }
    let device = Device::auto()?;
    let (x, mut y) = (filled(&device, shape![6], 1)?, filled(&device, shape![6], POISON)?);
    optional(&x, &mut y, 0)?;
    assert_eq!(y.to_vec()?, [POISON; 6]);
    assert_fails(optional(&x, &mut y, 1).and_then(|()| device.sync()), ErrorKind::Fault, &["2 left over"]);
    Ok(())
}

#[test]
fn a_future_is_not_used_on_the_strength_of_a_branch_that_was_not_taken() -> Result<()> {
    croq! {
        __co__ void slotted(s32 [4] x, s32 [4] y, int n) {
            parallel by 1 : block {
                shared s32 [4] s[2]{0};
                f = dma.any;
                if (n >= 0 && n < 2) f = dma.copy x => s[n];
                f.at(3) = 7;
                dma.copy s[0] => y;
            }
        }
        __co__ void divided(s32 [4] x, s32 [16] y, int n) {
            parallel by 1 : block {
                f = dma.any;
                if (n > 0) f = dma.copy x => y.view(4).from(8 / n);
                f.at(3) = 7;
            }
        }
    }
    let device = Device::auto()?;
    let (x, mut y, mut wide) = (
        filled(&device, shape![4], 1)?,
        filled(&device, shape![4], POISON)?,
        filled(&device, shape![16], 0)?,
    );
    slotted(&x, &mut y, 100_000_000)?;
    assert_eq!(y.to_vec()?, [0, 0, 0, 7]);
    divided(&x, &mut wide, 0)?;
    assert_eq!(wide.to_vec()?.iter().sum::<i32>(), 7);

    Ok(())
}

#[test]
fn a_64_bit_index_can_pick_among_long_rows() -> Result<()> {
    croq! {
        __co__ void mark(u8 [R, C] table, s64 [1] row) { parallel by 1 table.at(row.at(0), C - 1) = 1; }
    }
    let (device, columns) = (Device::auto()?, 1 << 24);
    let mut table = Tensor::<u8, _>::zeros(&device, shape![2, columns])?;
    mark(&mut table, &filled(&device, shape![1], 1)?)?;
    assert_eq!(table.to_vec()?[2 * columns - 2..], [0, 1]);
    Ok(())
}

#[test]
fn an_index_that_is_always_out_of_bounds_does_not_compile() {
    assert_refused("__co__ void k(s32 [4] x) { parallel t by 4 x.at(t + 4) = 0; }", &["out of bounds"]);
}
