//! The less usual multiplies: small shapes, operands in registers, arrays of accumulators, and sparsity.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{Element, Result};

use crate::architectures::needing;
use crate::support::{assert_close, device_for, filled, floats, matrix, product, transposed, widened};

macro_rules! small {
    ($name:ident, $ty:ident => $sum:ident, $rows:literal, $depth:literal) => {
        croq! {
            __co__ void $name($ty [M, K] a, $ty [K, N] b, $sum [M, N] c) {
                parallel {i, j} by [cdiv(M, 2 * $rows), cdiv(N, 8)] : block, w by 2 : group {
                    tile = c.subspan($rows, 8).at(i # w, j);
                    sum = mma.load tile;
                    foreach k in cdiv(K, $depth)
                        mma.row.col sum, a.subspan($rows, $depth).at(i # w, k), b.chunkat(k, j);
                    mma.store sum, tile;
                }
            }
        }
    };
}
small!(m8n8k4, f16 => f32, 8, 4);
small!(m16n8k8, f16 => f32, 16, 8);
small!(m8n8k16, s8 => s32, 8, 16);

macro_rules! quarters {
    ($name:ident, $rows:literal, $($level:tt)+) => {
        croq! {
            __co__ void $name(f16 [M, K] a, f16 [N, K] b, f32 [M, N] c, int first) {
                parallel {i, j} by [cdiv(M, 2 * $rows), cdiv(N, 32)] : block {
                    frag.f32 sums[2][2] {1};
                    parallel by 1 : $($level)+ {
                        foreach k in cdiv(K, 32) {
                            x = dma.copy a.chunkat(i, k) => shared;
                            y = dma.copy b.chunkat(j, k) => shared;
                            foreach {m, n} in [2, 2] mma.row.row sums[m][n], x.chunkat(m, _), y.chunkat(n, _);
                        }
                        foreach {m, n} in [2, 2] {
                            sums[m][n] -= 1;
                            half = (m + first) % 2;
                            mma.store sums[half][n], c.chunkat(i, j).chunk(2, 2).at(half, n);
                        }
                    }
                }
            }
        }
    };
}
quarters!(warp_quarters, 16, group);
quarters!(warpgroup_quarters, 64, group - 4);

croq! {

    #[instantiate(T = [bf16, f32, f8_e4m3])]
    __co__ void a_in_registers(T [M, K] a, T [N, K] b, f32 [M, N] c) {
        parallel {i, j} by [cdiv(M, 128), cdiv(N, 32)] : block {
            frag T [128, 32] tile;
            sum = mma.fill.f32 0;
            foreach k in cdiv(K, 32) {
                x = dma.copy a.chunkat(i, k) => shared;
                y = dma.copy b.chunkat(j, k) => shared;
                parallel by 1 : group-4 {
                    from_shared = mma.load.frag x;
                    mma.row.row sum, from_shared, y;
                    mma.row.row sum, a.chunkat(i, k), y;
                    mma.load x, tile;
                    mma.row.row sum, tile, y;
                }
            }
            sum /= 3;
            mma.store sum, c.chunkat(i, j);
        }
    }



    __co__ void row_statistics(f32 [37, 24] x, f32 [37] sums, f32 [37, 24] y) {
        parallel t by 96 : thread {
            frag f32 [37, 24] tile;
            frag f32 [37] sum, most;
            mma.load x, tile;
            apply {i, j} in tile.span {
                square = tile.at(i, j) * tile.at(i, j);
                sum.at(i) += square;
            }
            all_reduce_sum(sum);
            reduce_max(most, tile, 1);
            tile = tile * 2 - most;
            apply i in sum.span sums.at(i) = sum.at(i);
            mma.store tile, y;
        }
    }
}

/// Ragged on every axis.
const SIZE: [usize; 3] = [140, 44, 70];

#[test]
fn small_shapes_add_to_a_loaded_accumulator() -> Result<()> {
    let (device, [m, n, k]) = (device_for(m8n8k4::runs_on)?, SIZE);
    let ((a, left), (b, right)) = (floats(&device, shape![m, k], 1)?, floats(&device, shape![k, n], 2)?);
    let (mut c, before) = floats(&device, shape![m, n], 3)?;
    m8n8k4(&a, &b, &mut c)?;
    m16n8k8(&a, &b, &mut c)?;
    let once = product(&left, &transposed(&right, k, n), SIZE);
    assert_close(&widened(&c)?, &matrix(1, m * n, |_, at| before[at] + 2.0 * once[at]), 1e-4);

    let (a, b) = (
        Tensor::random(&device, shape![m, k], -99..99, 4)?,
        Tensor::random(&device, shape![k, n], -99..99, 5)?,
    );
    let mut c = filled(&device, shape![m, n], 7)?;
    m8n8k16(&a, &b, &mut c)?;
    let once = product(&widened(&a)?, &transposed(&widened(&b)?, k, n), SIZE);
    assert_eq!(widened(&c)?, matrix(1, m * n, |_, at| 7.0 + once[at]));
    Ok(())
}

#[test]
fn wgmma_takes_its_first_operand_from_registers() -> Result<()> {
    fn check<T: a_in_registers::Instantiated + Into<f64>>(tolerance: f64) -> Result<()> {
        let (device, [m, n, k]) = (device_for(a_in_registers::runs_on::<T>)?, SIZE);
        let ((a, left), (b, right)) =
            (floats::<T, _>(&device, shape![m, k], 1)?, floats(&device, shape![n, k], 2)?);
        let mut c = filled(&device, shape![m, n], f32::NAN)?;
        a_in_registers(&a, &b, &mut c)?;
        assert_close(&widened(&c)?, &product(&left, &right, SIZE), tolerance);
        Ok(())
    }
    check::<bf16>(1e-4).and(check::<f32>(2e-2)).and(needing(Feature::Fp8Mma, check::<F8E4M3>(2e-2)))
}

#[test]
fn accumulators_come_in_arrays() -> Result<()> {
    let (device, [m, n, k]) = (device_for(warpgroup_quarters::runs_on)?, SIZE);
    let ((a, left), (b, right)) = (floats(&device, shape![m, k], 1)?, floats(&device, shape![n, k], 2)?);
    let exact = product(&left, &right, SIZE);
    for (first, rows) in [(0, 16), (1, 16), (0, 64), (1, 64)] {
        let mut c = filled(&device, shape![m, n], f32::NAN)?;
        if rows == 16 {
            warp_quarters(&a, &b, &mut c, first)?
        } else {
            warpgroup_quarters(&a, &b, &mut c, first)?
        }
        // Stored first, the lower half still has the 1 that it started with.
        let expected =
            matrix(m, n, |row, column| exact[row * n + column] + f64::from(first * (row / rows % 2) as i32));
        assert_close(&widened(&c)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn a_thread_level_holds_a_ragged_tile_and_sums_it_by_lanes() -> Result<()> {
    let device = device_for(row_statistics::runs_on)?;
    let (x, values) = floats(&device, shape![37, 24], 1)?;
    let (mut sums, mut y) =
        (filled(&device, shape![37], f32::NAN)?, filled(&device, shape![37, 24], f32::NAN)?);
    row_statistics(&x, &mut sums, &mut y)?;
    let row = |row: usize| -> _ { values[row * 24..][..24].iter().copied() };
    assert_close(&widened(&sums)?, &matrix(37, 1, |at, _| row(at).map(|value| value * value).sum()), 1e-5);
    let expected = matrix(37, 24, |at, column| values[at * 24 + column] * 2.0 - row(at).fold(-1.0, f64::max));
    assert_close(&widened(&y)?, &expected, 1e-5);
    Ok(())
}

/// Random positions for a dense shape, a byte for each eight elements, and the dense form of `packed`.
fn sparse(packed: &[f64], [m, k]: [usize; 2]) -> Result<(Vec<u8>, Vec<f64>)> {
    const PAIRS: [[u8; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
    let picks = Tensor::<u8, _>::random(&Device::cpu(), shape![m * k / 4], 0..6, 9)?.to_vec()?;
    let (mut bytes, mut dense) = (vec![0; m * k / 8], vec![0.0; m * k]);
    for (group, pair) in picks.into_iter().map(|pick| PAIRS[usize::from(pick)]).enumerate() {
        bytes[group / 2] |= (pair[0] | pair[1] << 2) << (group % 2 * 4);
        (0..2).for_each(|own| dense[group * 4 + usize::from(pair[own])] = packed[group * 2 + own]);
    }
    Ok((bytes, dense))
}

/// The same as words. For 16-bit elements, each 16 rows are reordered as the hardware takes them.
fn words<T: Element>(bytes: &[u8], [m, k]: [usize; 2]) -> Vec<u32> {
    let half = |row: usize, at: usize| -> u32 {
        u32::from(bytes[row * k / 8 + 2 * at]) | u32::from(bytes[row * k / 8 + 2 * at + 1]) << 8
    };
    matrix(m, k / 32, |row, word| match (size_of::<T>(), row / 16 * 16 + row % 16 / 2, 2 * word + row % 2) {
        (1, ..) => half(row, 2 * word) | half(row, 2 * word + 1) << 16,
        (_, upper, at) => half(upper, at) | half(upper + 8, at) << 16,
    })
}

croq! {
    __co__ void one_sparse_step(f16 [16, 16] a, u8 [16, 4] e, f16 [8, 32] b, f32 [16, 8]& c) {
        parallel by 1 : block, by 1 : group {
            sum = mma.fill.f32 0;
            mma.row.row.sp sum, a, b, e;
            mma.store sum, c;
        }
    }
}

#[test]
fn the_checked_device_reports_sparse_positions_that_descend() -> Result<()> {
    let device = Device::cpu_checked();
    let a = Tensor::full(&device, shape![16, 16], f16::ONE)?;
    let b = Tensor::full(&device, shape![8, 32], f16::ONE)?;
    let sums = |positions: u8| -> Result<Vec<f32>> {
        let mut c = filled(&device, shape![16, 8], f32::NAN)?;
        one_sparse_step(&a, &Tensor::full(&device, shape![16, 4], positions)?, &b, &mut c)?;
        c.to_vec()
    };
    assert_eq!(sums(0b10_00_11_01)?, [16.0; 128]);
    assert!(sums(0b10_00_01_11).unwrap_err().to_string().contains("the lower position of each pair first"));
    Ok(())
}

macro_rules! sparse_kernel {
    ($name:ident, $ty:ident, $sum:ident, $word:ident, $per_word:literal, [$($load:tt)*], $($level:tt)+) => {
        croq! {
            __co__ void $name($ty [M, K / 2] a, $word [M, K / $per_word] e, $ty [N, K] b, f32 [M, N] c) {
                parallel {i, j} by [cdiv(M, 64), cdiv(N, 32)] : block, by 1 : $($level)+ {
                    sum = mma.fill.$sum 0;
                    foreach k in cdiv(K, 128) {
                        x = dma.copy a.subspan(64, 64).at(i, k) => shared;
                        y = dma.copy b.chunkat(j, k) => shared;
                        first = mma.load $($load)* x;
                        positions = mma.load e.subspan(64, 128 / $per_word).at(i, k);
                        mma.row.row.sp sum, first, y, positions;
                    }
                    mma.store sum, c.chunkat(i, j);
                }
            }
        }
    };
}

/// `$load` is any modifier for the load of the first operand.
macro_rules! sparse_test {
    ($module:ident, $ty:ident as $rust:ident, $sum:ident, $tolerance:literal, $load:tt, $($level:tt)+) => {
        mod $module {
            use super::*;

            sparse_kernel!(by_bytes, $ty, $sum, u8, 8, $load, $($level)+);
            sparse_kernel!(by_words, $ty, $sum, u32, 32, $load, $($level)+);

            #[test]
            fn two_of_four() -> Result<()> {
                needing(if stringify!($ty) == "f8_e4m3" { Feature::Fp8Mma } else { Feature::MmaSync }, check())
            }

            fn check() -> Result<()> {
                let (device, [m, n, k]) = (device_for(by_bytes::runs_on)?, [80, 44, 160]);
                let a = Tensor::<$rust, _>::random(&device, shape![m, k / 2], -4..4, 1)?;
                let b = Tensor::<$rust, _>::random(&device, shape![n, k], -4..4, 2)?;
                let (bytes, dense) = sparse(&widened(&a)?, [m, k])?;
                let expected = product(&dense, &widened(&b)?, [m, n, k]);
                let (mut c, mut d) = (filled(&device, shape![m, n], f32::NAN)?, filled(&device, shape![m, n], f32::NAN)?);
                by_bytes(&a, &Tensor::from_slice(&device, shape![m, k / 8], &bytes)?, &b, &mut c)?;
                assert_close(&widened(&c)?, &expected, $tolerance);
                by_words(&a, &Tensor::from_slice(&device, shape![m, k / 32], &words::<$rust>(&bytes, [m, k]))?, &b, &mut d)?;
                assert_close(&widened(&d)?, &expected, $tolerance);
                Ok(())
            }
        }
    };
}
sparse_test!(sparse_warp_f16, f16 as f16, f32, 1e-3, [], group);
sparse_test!(sparse_warp_s8, s8 as i8, s32, 0.0, [], group);
sparse_test!(sparse_warpgroup_bf16, bf16 as bf16, f32, 1e-3, [], group - 4);
sparse_test!(sparse_warpgroup_held, f16 as f16, f32, 1e-3, [.frag], group-4);
sparse_test!(sparse_warpgroup_e4m3, f8_e4m3 as F8E4M3, f32, 0.2, [], group - 4);
