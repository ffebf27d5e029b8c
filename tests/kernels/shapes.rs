//! Shapes and tuples as values, loops over bound indices, and the views that give new axes.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, device_for, filled, integers, matrix};

#[test]
fn shapes_are_values() -> Result<()> {
    croq! {
        __co__ auto derived(s32 [?, 6] x, s32 mdspan<1>, s32 [12] out) {
            tile : [2, 3];
            mdspan<2> tiles : cdiv(x.span, tile);
            ituple flipped = tiles {(1), (0) + 10};
            mixed = [x.span [(1) / 2, 7], (x.span * 2 - {1, 2}) % 7];
            s32 [tiles, |x|] unused{4};
            parallel by 1 with {i, j} in tile {
                out.at(0) = flipped(0);
                out.at(1) = flipped(1);
                out.at(2) = |mixed|;
                out.at(3) = mixed(2);
                out.at(4) = j(-1) + 10 * i(1);
                out.at(5) = __alignup(x.span(0), 4) + 100 * __aligndown(x.span(0), 4);
            }
            return unused;
        }
    }
    let device = Device::auto()?;
    let mut out = filled(&device, shape![12], POISON)?;
    let result = derived(&filled(&device, shape![5, 6], 0)?, &filled(&device, shape![1], 0)?, &mut out)?;
    assert_eq!(out.to_vec()?[..6], [2, 13, 3 * 7 * 2 * 3, 2, 12, 408]);
    assert_eq!((result.dims(), result.to_vec()?), (&[3, 2, 30][..], vec![4; 180]));
    Ok(())
}

#[test]
fn loops_run_over_ranges_of_bound_indices_and_can_be_left() -> Result<()> {
    croq! {
        __co__ void loops(s32 [N] x, s32 [4, 7] out) {
            parallel t by 4 {
                local s32 [7] sums;
                with k in N, both = {i, j} in [2, 3] {
                    foreach k(2:-1:3) sums.at(0) += x.at(k);
                    foreach from = k(t::) : unroll(2) sums.at(1) += x.at(from);
                    foreach both : unroll sums.at(2) = sums.at(2) * 6 + i # j;
                    foreach j(1:) sums.at(3) = sums.at(3) * 10 + both(1) + k;
                    foreach k {
                        if (k % 2 == t) continue;
                        if (k > 2 * t + 3) break;
                        sums.at(4) += k;
                    }
                }
                mutable n = 27 + t;
                while (n != 1) { n = n % 2 ? 3 * n + 1 : n / 2; sums.at(5) += 1; }
                dma.copy sums => out.chunkat(t, _);
                if (t >= 2) yield;
                out.at(t, 6) = x.subspan(2).at(0).at(t);
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![12], 1)?, filled(&device, shape![4, 7], POISON)?);
    loops(&x, &mut out)?;
    let row = |t: usize| -> [i32; 7] {
        let early = (0..=2 * t + 3).filter(|k| k % 2 != t).sum::<usize>() as i32;
        [
            xs[2] + xs[5] + xs[8],
            xs[t..].iter().sum(),
            1865,
            12,
            early,
            [111, 18, 18, 18][t],
            if t < 2 { xs[t] } else { 0 },
        ]
    };
    assert_eq!(out.to_vec()?, (0..4).flat_map(row).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_break_does_not_carry_a_write_past_its_barrier() -> Result<()> {
    croq! {
        __co__ void until(s32 [64] x, int last) {
            parallel t by 64 {
                shared s32 [64] staged;
                foreach k in 3 {
                    staged.at(t) = x.at(t) + k;
                    if (k == last) break;
                    sync.shared;
                }
                x.at(t) = staged.at(63 - t);
            }
        }
    }
    let (mut x, xs) = integers(&Device::auto()?, shape![64], 5)?;
    until(&mut x, 1)?;
    assert_eq!(x.to_vec()?, xs.iter().rev().map(|x| x + 1).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn views_reshape_squeeze_and_stride() -> Result<()> {
    croq! {
        __co__ void reshaped(s32 [A, 4, 6] x, s32 [3, 8] flat, s32 [A, 6] squeezed, s32 [3, 2] strided, s32 [2, 3] chunk, int which) {
            parallel by 32 {
                shared s32 [3, 8] staged[2][3];
                dma.copy x.subspan(1, _, _).at(which, 0, 0).span_as([3, 8]) => staged[1][2];
                dma.copy staged[1][2] => flat;
                dma.copy x.subspan(_, 1, _).at(0, 2, 0).sqz() => squeezed;
                dma.copy x.span_as(4 * A, 6).view(3, 2 : 7, 2).from(1, 1) => strided;
                dma.copy x.chunk(A, 2, 2).at(1, 1, 0) => chunk;
            }
        }
    }
    let device = Device::auto()?;
    let (x, xs) = integers(&device, shape![3, 4, 6], 2)?;
    let (mut flat, mut squeezed) =
        (filled(&device, shape![3, 8], POISON)?, filled(&device, shape![3, 6], POISON)?);
    let (mut strided, mut chunk) =
        (filled(&device, shape![3, 2], POISON)?, filled(&device, shape![2, 3], POISON)?);
    assert_fails(
        reshaped(&x, &mut flat, &mut squeezed, &mut strided, &mut chunk, 3),
        ErrorKind::Argument,
        &["sticks out"],
    );
    reshaped(&x, &mut flat, &mut squeezed, &mut strided, &mut chunk, 2)?;
    assert_eq!(flat.to_vec()?, xs[48..]);
    assert_eq!(squeezed.to_vec()?, matrix(3, 6, |a, c| xs[a * 24 + 12 + c]));
    assert_eq!(strided.to_vec()?, matrix(3, 2, |r, c| xs[7 + 7 * r + 2 * c]));
    assert_eq!(chunk.to_vec()?, matrix(2, 3, |r, c| xs[24 + (2 + r) * 6 + c]));
    Ok(())
}

#[test]
fn a_reshape_that_data_puts_out_of_bounds_is_empty() -> Result<()> {
    croq! {
        __co__ void picked(s32 [1] pick, s32 [3, 4] x) {
            parallel {r, c} by [2, 2] x.subspan(1, 4).at(pick.at(0), 0).span_as(2, 2).at(r, c) = 1;
        }
    }
    let device = Device::auto()?;
    let mut x = filled(&device, shape![3, 4], 0)?;
    picked(&filled(&device, shape![1], 1)?, &mut x)?;
    picked(&filled(&device, shape![1], 1 << 28)?, &mut x)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["sticks out of its tensor"]);
    assert_eq!(x.to_vec()?, matrix(3, 4, |r, _| i32::from(r == 1)));
    Ok(())
}

#[test]
fn copies_transpose_and_pad() -> Result<()> {
    croq! {
        __co__ void rearranged(s32 [2, 3, 5] x, s32 [5, 2, 3] moved, s32 [2, 6, 8] padded, s32 [2, 3, 5] same) {
            parallel by 32 {
                turned = dma.transp<2, 0, 1>.async x => shared;
                framed = dma.pad<{0, 1, 2}, {0, 2, 1}, {0, 0, 0}, -7> x => shared;
                wait turned;
                dma.copy turned => moved;
                dma.copy framed => padded;
            }
            sync.global;
            dma.transp<1, 2, 0> moved => same;
        }
    }
    let device = device_for(rearranged::runs_on)?;
    let ((x, xs), mut same) =
        (integers(&device, shape![2, 3, 5], 3)?, filled(&device, shape![2, 3, 5], POISON)?);
    let (mut moved, mut padded) =
        (filled(&device, shape![5, 2, 3], POISON)?, filled(&device, shape![2, 6, 8], POISON)?);
    rearranged(&x, &mut moved, &mut padded, &mut same)?;
    assert_eq!(moved.to_vec()?, matrix(5, 6, |c, row| xs[row * 5 + c]));
    let inside = |row: usize, c: usize| -> bool { (1..4).contains(&(row % 6)) && (2..7).contains(&c) };
    assert_eq!(
        padded.to_vec()?,
        matrix(12, 8, |row, c| if inside(row, c) { xs[(row / 6 * 3 + row % 6 - 1) * 5 + c - 2] } else { -7 })
    );
    assert_eq!(same.to_vec()?, xs);
    Ok(())
}

#[test]
fn tma_takes_squeezed_and_reshaped_tensors() -> Result<()> {
    croq! {
        __co__ void heads(s32 [B, S, 3, 8] x, s32 [B, 3, S, 8] y) {
            parallel {b, h, s} by [B, 3, cdiv(S, 4)] : block {
                tile = tma.copy x.subspan(1, _, 1, _).at(b, 0, h, 0).sqz().subspan(4, 8).at(s, 0) => shared;
                tma.copy tile => y.span_as(3 * B, S, 8).subspan(1, 4, 8).at(b # h, s, 0);
            }
        }
    }
    let device = device_for(heads::runs_on)?;
    let ((x, xs), mut y) =
        (integers(&device, shape![2, 7, 3, 8], 4)?, filled(&device, shape![2, 3, 7, 8], POISON)?);
    heads(&x, &mut y)?;
    assert_eq!(y.to_vec()?, matrix(42, 8, |row, c| xs[((row / 21 * 7 + row % 7) * 3 + row / 7 % 3) * 8 + c]));
    Ok(())
}
