//! `mma` on both families of instructions.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{assert_close, device_for, filled, floats, kernels, product, transposed, widened};

/// Ragged on every axis, with rows that TMA can address whichever way they lie.
const SIZE: [usize; 3] = [136, 72, 88];

/// A test of one `$kernel(a, b, c)`. `$transposed` says which operands have K as their first axis.
macro_rules! product_test {
    ($test:ident, $kernel:ident, $input:ident => $output:ident, $transposed:expr, $tolerance:expr) => {
        #[test]
        fn $test() -> Result<()> {
            let (device, [m, n, k]) = (device_for($kernel::runs_on)?, SIZE);
            let operand =
                |rows: usize, is_transposed: bool| -> Result<(Tensor<$input, (usize, usize)>, Vec<f64>)> {
                    let (tensor, values) =
                        floats(&device, if is_transposed { (k, rows) } else { (rows, k) }, rows as u64)?;
                    Ok((tensor, if is_transposed { transposed(&values, k, rows) } else { values }))
                };
            let ((a, left), (b, right)) = (operand(m, $transposed[0])?, operand(n, $transposed[1])?);
            let mut c = filled(&device, shape![m, n], $output::NAN)?;
            $kernel(&a, &b, &mut c)?;
            assert_close(&widened(&c)?, &product(&left, &right, SIZE), $tolerance);
            Ok(())
        }
    };
}

/// One kernel for each layout, in tiles of `$tile_k` along K. That sets the swizzle.
macro_rules! layouts {
    ($module:ident, $ty:ident, $engine:ident, $tile_n:literal, $tile_k:literal, $($level:tt)+) => {
        mod $module {
            use super::*;

            croq! {
                #define START parallel {i, j} by [cdiv(M, 64), cdiv(N, $tile_n)] : block, by 1 : $($level)+
                #define FETCH(name, tile) name = $engine.copy tile => shared
                #define STEPS sum = mma.fill.f32 0; foreach k in cdiv(K, $tile_k)
                #define FINISH mma.store sum, c.chunkat(i, j)
                __co__ void row_row($ty [M, K] a, $ty [N, K] b, f32 [M, N] c) {
                    START { STEPS { FETCH(x, a.chunkat(i, k)); FETCH(y, b.chunkat(j, k)); mma.row.row sum, x, y; } FINISH; }
                }
                __co__ void row_col($ty [M, K] a, $ty [K, N] b, f32 [M, N] c) {
                    START { STEPS { FETCH(x, a.chunkat(i, k)); FETCH(y, b.chunkat(k, j)); mma.row.col sum, x, y; } FINISH; }
                }
                __co__ void col_row($ty [K, M] a, $ty [N, K] b, f32 [M, N] c) {
                    START { STEPS { FETCH(x, a.chunkat(k, i)); FETCH(y, b.chunkat(j, k)); mma.col.row sum, x, y; } FINISH; }
                }
                __co__ void col_col($ty [K, M] a, $ty [K, N] b, f32 [M, N] c) {
                    START { STEPS { FETCH(x, a.chunkat(k, i)); FETCH(y, b.chunkat(k, j)); mma.col.col sum, x, y; } FINISH; }
                }
            }
            product_test!(k_last_in_both, row_row, $ty => f32, [false, false], 1e-4);
            product_test!(k_first_in_b, row_col, $ty => f32, [false, true], 1e-4);
            product_test!(k_first_in_a, col_row, $ty => f32, [true, false], 1e-4);
            product_test!(k_first_in_both, col_col, $ty => f32, [true, true], 1e-4);
        }
    };
}
layouts!(warp_bf16, bf16, dma, 32, 32, group);
layouts!(warp_f16_in_narrow_tiles, f16, dma, 24, 16, group);
layouts!(warpgroup_bf16_with_128_byte_swizzle, bf16, tma, 128, 128, group - 4);
layouts!(warpgroup_f16_with_64_byte_swizzle, f16, dma, 96, 32, group - 4);
layouts!(warpgroup_bf16_with_32_byte_swizzle, bf16, tma, 48, 16, group - 4);

croq! {
    __co__ void from_global(f16 [M, K] a, f16 [K, N] b, f16 [M, N] c) {
        parallel {i, j} by [cdiv(M, 32), cdiv(N, 16)] : block {
            shared f16 [32, 16] staged;
            parallel w by 2 : group {
                sum = mma.fill 0.0;
                foreach k in cdiv(K, 16) {
                    x = mma.load a.chunkat(i, k).chunkat(w, _);
                    y = mma.load b.chunkat(k, j);
                    mma.row.col sum, x, y;
                }
                mma.store sum, staged.chunkat(w, _);
            }
            dma.copy staged => c.chunkat(i, j);
        }
    }

    __co__ void between_levels(f16 [M, K] a, f16 [N, K] b, f16 [M, N] c) {
        parallel {i, j} by [cdiv(M, 128), cdiv(N, 32)] : block {
            shared f16 [128, 64] x;
            shared f16 [32, 64] y;
            shared f16 [128, 32] staged;
            sum = mma.fill.f16 1;
            mma.fill sum, 0;
            foreach k in cdiv(K, 64) {
                dma.copy a.chunkat(i, k) => x;
                dma.copy b.chunkat(j, k) => y;
                foreach slice in 2
                    parallel by 1 : group-4
                        [[schedule(k_tiles(1, 0))]] mma.row.row sum, x.chunkat(_, slice), y.chunkat(_, slice);
            }
            mma.store sum, staged;
            tma.copy staged => c.chunkat(i, j);
        }
    }

    __co__ void old_dialect(bf16 [M, K] a, bf16 [N, K] b, bf16 [M, N] c) {
        parallel {i, j} by [cdiv(M, 128), cdiv(N, 40)] : block {
            shared event full[2], empty[2];
            shared bf16 [128, 32] x[2];
            shared bf16 [40, 32] y[2];
            parallel g by 3 : group-4, t by 128 : thread {
                inthreads.async (g == 0) foreach k in cdiv(K, 32) {
                    stage = k % 2;
                    wait empty[stage];
                    tma.copy.async<full[stage]>.swiz<64> a.chunkat(i, k) => x[stage];
                    dma.copy.swiz<128> b.chunkat(j, k) => y[stage];
                    trigger full[stage];
                }
                inthreads.async (g > 0) {
                    sum = mma.fill.f32 0.0f;
                    foreach s in 2 trigger empty[s];
                    foreach k in cdiv(K, 32) {
                        stage = k % 2;
                        wait full[stage];
                        foreach slice in 2 {
                            left = mma.load.swiz<2> x[stage].subspan(64, 32).at(g - 1, 0).chunkat(_, slice);
                            right = mma.load y[stage].chunkat(_, slice);
                            mma.row.row sum, left, right;
                        }
                        mma.commit;
                        trigger empty[stage];
                    }
                    mma.store sum, c.subspan(64, 40).at(2 * i + g - 1, j);
                }
            }
        }
    }
}
product_test!(a_warp_loads_ragged_operands_from_global_and_sums_in_f16, from_global, f16 => f16, [false, true], 2e-2);
product_test!(an_accumulator_outlives_the_level_that_multiplies, between_levels, f16 => f16, [false, false], 2e-2);
product_test!(the_old_dialect_mixes_tma_and_dma_in_one_producer, old_dialect, bf16 => bf16, [false, false], 5e-3);

#[test]
fn a_store_may_start_before_the_edge_and_on_an_odd_column() -> Result<()> {
    croq! {
        __co__ void shifted(f16 [16, 16] a, f32 [16, 16] c, int shift) {
            parallel by 1 : group {
                sum = mma.fill.f32 0.5;
                x = mma.load a;
                mma.row.row sum, x, x;
                mma.store sum, c.view(16, 16).from(0, shift);
            }
        }
    }
    let device = device_for(shifted::runs_on)?;
    let (a, values) = floats::<f16, _>(&device, shape![16, 16], 1)?;
    let square = product(&values, &values, [16; 3]);
    for shift in [-3, 5] {
        let mut c = filled(&device, shape![16, 16], 99.0_f32)?;
        shifted(&a, &mut c, shift)?;
        let source = |column: usize| -> Option<usize> {
            column.checked_add_signed(-shift as isize).filter(|&source| source < 16)
        };
        let expected = crate::support::matrix(16, 16, |row, column| {
            source(column).map_or(99.0, |source| square[row * 16 + source] + 0.5)
        });
        assert_close(&widened(&c)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn sums_go_to_shared_memory_either_way_round_in_any_multiple_of_eight_columns() -> Result<()> {
    croq! {
        __co__ void both(bf16 [64, 16] a, bf16 [40, 16] b, bf16 [64, 40]& c, bf16 [40, 64]& flipped) {
            parallel by 1 : block, by 1 : group-4 {
                left = dma.copy a => shared;
                right = dma.copy b => shared;
                shared bf16 [64, 40] plain;
                shared bf16 [40, 64] turned;
                sum = mma.fill.f32 0;
                mma.row.row sum, left.data, right.data;
                mma.store sum, plain;
                mma.store.transp sum, turned;
                dma.copy plain => c;
                tma.copy turned => flipped;
            }
        }
    }
    let cuda = kernels(both::cuda_source());
    assert!(cuda.contains("store_matrices<false>") && cuda.contains("store_matrices<true>"), "{cuda}");
    let device = device_for(both::runs_on)?;
    let ((a, left), (b, right)) = (floats(&device, shape![64, 16], 1)?, floats(&device, shape![40, 16], 2)?);
    let mut c = filled(&device, shape![64, 40], bf16::NAN)?;
    let mut flipped = filled(&device, shape![40, 64], bf16::NAN)?;
    both(&a, &b, &mut c, &mut flipped)?;
    assert_close(&widened(&c)?, &product(&left, &right, [64, 40, 16]), 0.005);
    assert_close(&widened(&flipped)?, &product(&right, &left, [40, 64, 16]), 0.005);
    Ok(())
}
