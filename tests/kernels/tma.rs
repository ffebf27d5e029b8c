//! `tma.copy`. Elements are read and written by threads in between, so that a layout which TMA
//! has differently from the compiler cannot cancel out.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::architectures::has_passed_as_hopper;
use crate::support::{POISON, assert_fails, device_for, filled, integers, matrix};

macro_rules! swizzle_test {
    ($test:ident, $kernel:ident, $swizzle:literal) => {
        croq! {
            __co__ void $kernel(s32 [M, N] x, s32 [M, N] y) {
                parallel i by cdiv(M, 16) : block {
                    shared s32 [16, 64] loaded, changed;
                    foreach j in cdiv(N, 64) {
                        tma.copy.swiz<$swizzle> x.chunkat(i, j) => loaded;
                        parallel {r, c} by [16, 8] : thread
                            foreach k in 8 changed.at(r, c # k) = loaded.at(r, c # k) * 3 + loaded.at(15 - r, 63 - c # k);
                        tma.copy.swiz<$swizzle> changed => y.chunkat(i, j);
                    }
                }
            }
        }

        #[test]
        fn $test() -> Result<()> {
            let device = device_for($kernel::runs_on)?;
            let ((x, xs), mut y) = (integers(&device, shape![37, 204], 1)?, filled(&device, shape![37, 204], POISON)?);
            $kernel(&x, &mut y)?;
            let at = |r: usize, c: usize| -> i32 { if r < 37 && c < 204 { xs[r * 204 + c] } else { 0 } };
            assert_eq!(y.to_vec()?, matrix(37, 204, |r, c| at(r, c) * 3 + at(r ^ 15, c ^ 63)));
            Ok(())
        }
    };
}
swizzle_test!(unswizzled_tiles_fill_and_clip, plain, 0);
swizzle_test!(tiles_with_a_32_byte_swizzle_fill_and_clip, swizzle_32, 32);
swizzle_test!(tiles_with_a_64_byte_swizzle_fill_and_clip, swizzle_64, 64);
swizzle_test!(tiles_with_a_128_byte_swizzle_fill_and_clip, swizzle_128, 128);

#[test]
fn rows_that_tma_cannot_address_are_an_error_that_names_the_argument() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    let device = device_for(plain::runs_on)?;
    let result = plain(&filled(&device, shape![4, 6], 1)?, &mut filled(&device, shape![4, 6], POISON)?);
    assert_fails(result, ErrorKind::Argument, &["`x` has shape [4, 6]", "multiple of 16 bytes, not 24"]);
    Ok(())
}

#[test]
fn tiles_of_any_rank_and_past_256_elements_a_side() -> Result<()> {
    croq! {
        __co__ void shapes(s32 [N] line, s32 [N] doubled, s32 [A, B, 8] cube, s32 [2, 320, 8] slab) {
            parallel t by 64 {
                long = tma.copy.async.evict_first line.subspan(640) => shared;
                tall = tma.load.async.evict_last cube.view(2, 320, 8).from(1, -3, 0) => shared;
                wait long, tall;
                foreach k in 10 long.at(k # t) *= 2;
                tma.copy long => doubled.subspan(640);
                dma.copy tall.data => slab;
            }
        }
    }
    let device = device_for(shapes::runs_on)?;
    let ((line, lines), (cube, cubes)) =
        (integers(&device, shape![601], 2)?, integers(&device, shape![3, 300, 8], 3)?);
    let (mut doubled, mut slab) =
        (filled(&device, shape![601], POISON)?, filled(&device, shape![2, 320, 8], POISON)?);
    shapes(&line, &mut doubled, &cube, &mut slab)?;
    assert_eq!(doubled.to_vec()?, lines.iter().map(|x| 2 * x).collect::<Vec<i32>>());
    let expected = matrix(640, 8, |row, c| {
        if (3..303).contains(&(row % 320)) {
            cubes[((1 + row / 320) * 300 + row % 320 - 3) * 8 + c]
        } else {
            0
        }
    });
    assert_eq!(slab.to_vec()?, expected);
    Ok(())
}

#[test]
fn each_warp_can_load_its_own_tile_from_a_window() -> Result<()> {
    croq! {
        __co__ void by_warp(s32 [M, 32] x, s32 [4, 32] sums, int rows) {
            parallel w by 4 : group, t by 32 : thread {
                tile = tma.copy x.view(rows, 32).subspan(8, 32).at(w, 0) => shared;
                s32 sum = 0;
                foreach r in 8 sum += tile.at(r, t);
                sums.at(w, t) = sum;
            }
        }
    }
    let device = device_for(by_warp::runs_on)?;
    let (x, xs) = integers(&device, shape![27, 32], 4)?;
    for rows in [0, 13, 40] {
        let mut sums = filled(&device, shape![4, 32], POISON)?;
        by_warp(&x, &mut sums, rows as i32)?;
        assert_eq!(
            sums.to_vec()?,
            matrix(4, 32, |w, t| (8 * w..rows.min(27).min(8 * w + 8)).map(|r| xs[r * 32 + t]).sum::<i32>())
        );
    }
    Ok(())
}

#[test]
fn tma_and_threads_see_each_other_through_global_memory() -> Result<()> {
    croq! {
        __co__ void round_trip(s32 [64] x, s32 [64] y) {
            parallel t by 64 {
                x.at(t) += t;
                tile = tma.copy x => shared;
                tma.copy tile => y;
                x.at(t) = y.at(63 - t);
            }
        }
    }
    let device = device_for(round_trip::runs_on)?;
    let ((mut x, xs), mut y) = (integers(&device, shape![64], 5)?, filled(&device, shape![64], POISON)?);
    round_trip(&mut x, &mut y)?;
    assert_eq!(x.to_vec()?, (0..64).rev().map(|t| xs[t] + t as i32).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_misaligned_start_is_an_error_that_names_the_argument() -> Result<()> {
    croq! {
        __co__ void shifted(s32 [4, 32] x, s32 [4, 32] y, int from, s32 [1] to) {
            parallel by 1 : block {
                tile = tma.copy x.view(4, 8).from(0, from) => shared;
                tma.copy tile => y.view(4, 8).from(0, to.at(0));
            }
        }
    }
    let device = device_for(shifted::runs_on)?;
    let ((x, xs), mut y) = (integers(&device, shape![4, 32], 1)?, filled(&device, shape![4, 32], POISON)?);
    let (aligned, misaligned) = (filled(&device, shape![1], 12)?, filled(&device, shape![1], 13)?);
    let rule = "to start a multiple of 16 bytes into a row";
    assert_fails(shifted(&x, &mut y, 6, &aligned), ErrorKind::Argument, &["a tile of `x`", rule, "from = 6"]);
    shifted(&x, &mut y, 4, &misaligned)?;
    assert_fails(device.sync(), ErrorKind::Fault, &["a tile of `y`", rule, "starts 1 past"]);
    assert_eq!(y.to_vec()?, [POISON; 128]);
    shifted(&x, &mut y, 4, &aligned)?;
    assert_eq!(
        y.to_vec()?,
        matrix(4, 32, |i, j| if (12..20).contains(&j) { xs[i * 32 + j - 8] } else { POISON })
    );
    Ok(())
}

#[test]
fn calls_of_one_size_each_get_their_own_tensors_and_numbers() -> Result<()> {
    croq! {
        __co__ auto scaled(s32 [M, 32] x, s64 factor) {
            s32 [M, 32] y;
            parallel row by M : block, t by 32 : thread {
                tile = tma.copy x.chunkat(row, _) => shared;
                y.at(row, t) = tile.at(0, t) * factor;
            }
            return y;
        }
    }
    let device = device_for(scaled::runs_on)?;
    let inputs = [3, 3, 5]
        .into_iter()
        .zip(1..)
        .map(|(rows, seed)| integers(&device, shape![rows, 32], seed))
        .collect::<Result<Vec<_>>>()?;
    for ((x, xs), factor) in inputs.iter().cycle().zip(1..8) {
        assert_eq!(scaled(x, factor.into())?.to_vec()?, xs.iter().map(|x| x * factor).collect::<Vec<i32>>());
    }
    Ok(())
}
