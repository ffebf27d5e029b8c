//! Register tiles, the other operand types of `mma`, block scaling and the forms of `mma.store`.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{Element, Result};

use crate::architectures::needing;
use crate::support::{
    POISON, assert_close, device_for, filled, floats, matrix, product, transposed, widened,
};

/// Runs the same kernels on `mma.sync` and on WGMMA.
macro_rules! both_families {
    ($module:ident, $($level:tt)+) => {
        mod $module {
            use super::*;

            croq! {
                __co__ void chained(f16 [128, 32] a, f16 [48, 32] b, f16 [48, 16] c, f32 [128, 16] out, f32 [128, 2] stats) {
                    parallel by 1 : $($level)+ {
                        x = dma.copy a => shared;
                        y = dma.copy b => shared;
                        z = dma.copy c => shared;
                        frag f32 [128] most, sum{5};
                        frag f16 [128, 48] centred;
                        first = mma.fill.f32 0;
                        second = mma.fill.f32 0;
                        apply {i, j} in second.span second.at(i, j) = i - 2 * j;
                        frag f16 [128, 32] left;
                        mma.load x, left;
                        pending = mma.row.row.async first, left, y;
                        wait pending;
                        reduce_max(most, first, 1);
                        apply {i, j} in first.span centred.at(i, j) = first.at(i, j) - most.at(i);
                        mma.row.col second, centred, z;
                        mma.wait<0>;
                        mma.store.async second, out;
                        all_reduce_sum(sum);
                        apply i in most.span {
                            stats.at(i, 0) = most.at(i);
                            stats.at(i, 1) += sum.at(i);
                        }
                    }
                }

                #[instantiate(T = [tf32, f8_e4m3, f8_e5m2, s8, u8])]
                __co__ void typed(T [M, K] a, T [N, K] b, f64 [M, N] c) {
                    parallel {i, j} by [cdiv(M, 64), cdiv(N, 48)] : block, by 1 : $($level)+ {
                        sum = mma.fill 0;
                        foreach k in cdiv(K, 64) {
                            x = dma.copy a.chunkat(i, k) => shared;
                            y = dma.copy b.chunkat(j, k) => shared;
                            mma.row.row sum, x, y;
                        }
                        mma.store sum, c.chunkat(i, j);
                    }
                }

                __co__ void scaled(bf16 [M, 64] a, bf16 [8, 64] b, f32 [M, 2] by_row, f32 [2] by_block, f32 [8, M] flipped, f32 [M, 8] masked) {
                    parallel i by cdiv(M, 64) : block, by 1 : $($level)+ {
                        x = dma.copy a.chunkat(i, _) => shared;
                        y = dma.copy b => shared;
                        whole = mma.fill.f32 0;
                        sliced = mma.fill.f32 0;
                        foreach k in 2 {
                            mma.row.row.scale whole, x.chunkat(_, k), y.chunkat(_, k), by_row.chunkat(i, k), by_block.at(k);
                            foreach slice in 2 mma.row.row sliced, x.chunkat(_, k # slice), y.chunkat(_, k # slice);
                            mma.scale sliced, by_row.chunkat(i, k), by_block.at(k);
                        }
                        mma.store.transp whole, flipped.chunkat(_, i);
                        mma.store.mask sliced, masked.chunkat(i, _), 50, 5;
                    }
                }
            }

            #[test]
            fn a_product_is_reduced_changed_and_multiplied_again_in_registers() -> Result<()> {
                let device = device_for(chained::runs_on)?;
                let ((a, x), (b, y)) = (floats(&device, shape![128, 32], 1)?, floats(&device, shape![48, 32], 2)?);
                let (c, z) = floats(&device, shape![48, 16], 3)?;
                let (mut out, mut stats) = (filled(&device, shape![128, 16], f32::NAN)?, filled(&device, shape![128, 2], 1.0)?);
                chained(&a, &b, &c, &mut out, &mut stats)?;
                let first = product(&x, &y, [128, 48, 32]);
                let most: Vec<f64> = first.chunks(48).map(|row| row.iter().copied().fold(f64::MIN, f64::max)).collect();
                let second = product(&matrix(128, 48, |i, j| first[i * 48 + j] - most[i]), &transposed(&z, 48, 16), [128, 16, 48]);
                assert_close(&widened(&out)?, &matrix(128, 16, |i, j| second[i * 16 + j] + i as f64 - 2.0 * j as f64), 2e-2);
                assert_close(&widened(&stats)?, &matrix(128, 2, |i, j| [most[i], 6.0][j]), 1e-5);
                Ok(())
            }

            #[test]
            fn every_operand_type_multiplies() -> Result<()> {
                fn check<T: typed::Instantiated>(range: std::ops::Range<f64>, widen: fn(T) -> f64, tolerance: f64) -> Result<()> {
                    check_product(&device_for(typed::runs_on::<T>)?, range, widen, tolerance, typed)
                }
                check::<f32>(-1.0..1.0, f64::from, 1e-2)?;
                needing(Feature::Fp8Mma, check::<F8E4M3>(-1.0..1.0, |value| value.to_f64(), 1e-2))?;
                needing(Feature::Fp8Mma, check::<F8E5M2>(-1.0..1.0, |value| value.to_f64(), 1e-2))?;
                check::<i8>(-128.0..128.0, f64::from, 0.0)?;
                check::<u8>(0.0..256.0, f64::from, 0.0)
            }

            #[test]
            fn products_are_scaled_by_block_and_stored_transposed_or_masked() -> Result<()> {
                let device = device_for(scaled::runs_on)?;
                let ((a, x), (b, y)) = (floats(&device, shape![100, 64], 4)?, floats(&device, shape![8, 64], 5)?);
                let ((by_row, rows), (by_block, blocks)) = (floats(&device, shape![100, 2], 6)?, floats(&device, shape![2], 7)?);
                let (mut flipped, mut masked) = (filled(&device, shape![8, 100], f32::NAN)?, filled(&device, shape![100, 8], 99.0)?);
                scaled(&a, &b, &by_row, &by_block, &mut flipped, &mut masked)?;
                let expected = product(&matrix(100, 64, |i, k| x[i * 64 + k] * rows[i * 2 + k / 32] * blocks[k / 32]), &y, [100, 8, 64]);
                assert_close(&widened(&flipped)?, &transposed(&expected, 100, 8), 1e-5);
                assert_close(&widened(&masked)?, &matrix(100, 8, |i, j| if i % 64 < 50 && j < 5 { expected[i * 8 + j] } else { 99.0 }), 1e-5);
                Ok(())
            }
        }
    };
}
both_families!(warp, group);
both_families!(warpgroup, group - 4);

type Matrix<T> = Tensor<T, (usize, usize)>;

fn check_product<T: Element>(
    device: &Device,
    range: std::ops::Range<f64>,
    widen: fn(T) -> f64,
    tolerance: f64,
    multiply: impl Fn(&Matrix<T>, &Matrix<T>, &mut Matrix<f64>) -> Result<()>,
) -> Result<()> {
    let [m, n, k] = [70, 50, 90];
    let (a, b) = (
        Tensor::random(device, shape![m, k], range.clone(), 1)?,
        Tensor::random(device, shape![n, k], range, 2)?,
    );
    let mut c = filled(device, shape![m, n], f64::NAN)?;
    multiply(&a, &b, &mut c)?;
    let [left, right] =
        [a.to_vec()?, b.to_vec()?].map(|values| values.into_iter().map(widen).collect::<Vec<f64>>());
    assert_close(&c.to_vec()?, &product(&left, &right, [m, n, k]), tolerance);
    Ok(())
}

#[test]
fn a_warp_gathers_transposed_bytes() -> Result<()> {
    croq! {
        __co__ void gathered(s8 [M, K] a, s8 [N, K] b, f64 [M, N] c) {
            parallel {i, j} by [cdiv(M, 16), cdiv(N, 8)] : block, by 1 : group {
                sum = mma.fill.s32 0;
                foreach k in cdiv(K, 32) {
                    y = dma.transp<1, 0> b.chunkat(j, k) => shared;
                    mma.row.col sum, a.chunkat(i, k), y;
                }
                mma.store sum, c.chunkat(i, j);
            }
        }
    }
    check_product(&device_for(gathered::runs_on)?, -128.0..128.0, f64::from, 0.0, gathered)
}

#[test]
fn statements_on_vectors_happen_once_a_row_and_in_every_lane_that_holds_it() -> Result<()> {
    croq! {
        __co__ void by_row(f32 [16, 8] out, f32 [16] counts) {
            parallel by 1 : group {
                frag f32 [16] v;
                frag f32 [16, 8] tile;
                apply i in v.span { local f32 [1] own; own.at(0) = i; v.at(i) = own.at(0); }
                apply {i, j} in tile.span { out.at(i, j) = v.at(i); counts.at(i) += v.at(i); }
            }
        }
    }
    let device = device_for(by_row::runs_on)?;
    let (mut out, mut counts) =
        (filled(&device, shape![16, 8], f32::NAN)?, filled(&device, shape![16], 1.0)?);
    by_row(&mut out, &mut counts)?;
    assert_eq!(
        (out.to_vec()?, counts.to_vec()?),
        (matrix(16, 8, |i, _| i as f32), matrix(16, 1, |i, _| i as f32 + 1.0))
    );
    Ok(())
}

#[test]
fn a_tile_is_assigned_as_a_whole_and_only_in_the_rows_that_it_has() -> Result<()> {
    croq! {
        __co__ void whole(s32 [10, 8] x, s32 [10, 8] y) {
            parallel by 1 : group {
                frag s32 [10, 8] divisors, c{1}, d{5};
                mma.load x, divisors;
                foreach turn in 2 { c = 0; c = d; c += 1000; }
                c = c / divisors + d;
                mma.store c, y;
            }
        }
    }
    let device = device_for(whole::runs_on)?;
    let (x, mut y) =
        (Tensor::random(&device, shape![10, 8], 1..50, 1)?, filled(&device, shape![10, 8], POISON)?);
    whole(&x, &mut y)?;
    assert_eq!(y.to_vec()?, x.to_vec()?.iter().map(|divisor: &i32| 1005 / divisor + 5).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn sums_and_products_of_16_bit_tiles_round_as_those_of_numbers() -> Result<()> {
    croq! {
        #[instantiate(T = [f16, bf16])]
        __co__ void combined(T [R, 64] a, T [R, 64] b, T [5, R, 64]& y) {
            parallel n by R / 16 : block, w by 1 : group {
                frag T [16, 64] left, right, results[5];
                mma.load a.subspan(16, 64).at(n, 0), left;
                mma.load b.subspan(16, 64).at(n, 0), right;
                T first = b.at(0, 0);
                foreach i in 5 copy(results[i], left);
                results[0] += right;
                results[1] -= right;
                results[2] *= right;
                results[3] -= __to<T>(136);
                results[4] *= first;
                foreach i in 5 mma.store results[i], y.subspan(1, 16, 64).at(i, n, 0).sqz();
            }
        }
    }
    fn check<T: combined::Instantiated + Into<f64>>(
        from_bits: fn(u16) -> T,
        rounded: fn(f32) -> T,
    ) -> Result<()> {
        let device = device_for(combined::runs_on::<T>)?;
        // Each bit pattern meets a random one, or else itself or its negative, which makes zeros of either sign.
        let random = Tensor::<u16, _>::random(&Device::cpu(), shape![1 << 16], 0..u16::MAX, 1)?.into_vec()?;
        let partner = |(bits, other): (u16, u16)| {
            if other % 4 == 0 || bits == 0x8000 { bits ^ (other & 0x8000) } else { other }
        };
        let left: Vec<T> = (0..=u16::MAX).map(from_bits).collect();
        let mut right: Vec<T> = (0..=u16::MAX).zip(random).map(partner).map(from_bits).collect();
        right[0] = rounded(-0.3);
        let [a, b] = [&left, &right].map(|values| Tensor::from_slice(&device, (1024, Const::<64>), values));
        let mut y = filled(&device, (Const::<5>, 1024, Const::<64>), rounded(7.0))?;
        combined(&a?, &b?, &mut y)?;
        let wide = |value: T| value.into() as f32;
        for (index, found) in y.to_vec()?.into_iter().map(wide).enumerate() {
            let [a, b] = [&left, &right].map(|values| wide(values[index % (1 << 16)]));
            let expected = wide(rounded([a + b, a - b, a * b, a - 136.0, a * wide(right[0])][index >> 16]));
            let agree = found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
            assert!(agree, "result {} of {a:e} and {b:e} is {found:e}, not {expected:e}", index >> 16);
        }
        Ok(())
    }
    check(f16::from_bits, f16::from_f32)?;
    check(bf16::from_bits, bf16::from_f32)
}

#[test]
fn copy_fills_a_chunk_of_a_tile() -> Result<()> {
    croq! {
        __co__ void mirrored(f32 [32, 48] x, bf16 [32, 48] y) {
            parallel by 1 : group {
                frag f32 [32, 48] whole;
                frag bf16 [32, 48] narrow, turned;
                mma.load x, whole;
                foreach i in 3 copy(narrow.chunkat(_, i), whole.chunkat(_, i));
                foreach i in 3, j in 3 if (i + j == 2) copy(turned.chunkat(_, i), narrow.chunkat(_, j));
                mma.store turned, y;
            }
        }
    }
    let device = device_for(mirrored::runs_on)?;
    let (x, values) = floats::<f32, _>(&device, shape![32, 48], 1)?;
    let mut y = filled(&device, shape![32, 48], bf16::NAN)?;
    mirrored(&x, &mut y)?;
    let source = |row: usize, column: usize| values[row * 48 + (2 - column / 16) * 16 + column % 16];
    assert_eq!(y.to_vec()?, matrix(32, 48, |row, column| bf16::from_f32(source(row, column) as f32)));
    Ok(())
}
