//! The types in which tiles sum, and stores to fewer rows.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{assert_close, assert_fails, device_for, filled, floats, matrix, product, widened};

#[test]
fn reductions_are_wide_and_round_once() -> Result<()> {
    croq! {
        __co__ void reduced(s8 [10, 32] bytes, s32 [10, 32] words, f8_e4m3 [10, 32] eighths, f32 [10, 32] reals, f64 [10, 10] y) {
            parallel by 1 : group {
                frag s8 [10, 32] a;
                frag s32 [10, 32] b;
                frag f8_e4m3 [10, 32] c;
                frag f32 [10, 32] d;
                frag u32 [10, 32] large{4000000000u};
                frag s32 [10] whole[3];
                frag f32 [10] real[4];
                frag f16 [10] narrow;
                frag s8 [10] clamped, filled{300.0f};
                mma.load bytes, a;
                mma.load words, b;
                mma.load eighths, c;
                mma.load reals, d;
                reduce_sum(whole[0], a, 1);
                reduce_sum(narrow, a, 1);
                reduce_sum(real[0], b, 1);
                reduce_sum(real[1], c, 1);
                reduce_sum(real[2], large, 1);
                apply {i, j} in d.span { b.at(i, j) = -2147483647 - 1; if (j % 3 == 0) d.at(i, j) = inf - inf; }
                reduce_max(whole[1], b, 1);
                reduce_max(real[3], d, 1);
                d = 1000.0f;
                reduce_sum(clamped, d, 1);
                d = 0.75f;
                reduce_sum(whole[2], d, 1);
                apply i in narrow.span {
                    foreach k in 3 y.at(i, k) = whole[k].at(i);
                    foreach k in 4 y.at(i, 3 + k) = real[k].at(i);
                    y.at(i, 7) = narrow.at(i);
                    y.at(i, 8) = clamped.at(i);
                    y.at(i, 9) = filled.at(i);
                }
            }
        }
    }
    let device = device_for(reduced::runs_on)?;
    let bytes = Tensor::<i8, _>::random(&device, shape![10, 32], 50.0..128.0, 1)?;
    let words = Tensor::<i32, _>::random(&device, shape![10, 32], 1e9..2e9, 2)?;
    let eighths = Tensor::<F8E4M3, _>::random(&device, shape![10, 32], 16.0..400.0, 3)?;
    let (reals, numbers) = floats::<f32, _>(&device, shape![10, 32], 4)?;
    let mut y = filled(&device, shape![10, 10], f64::NAN)?;
    reduced(&bytes, &words, &eighths, &reals, &mut y)?;
    let eighths: Vec<f64> = eighths.to_vec()?.into_iter().map(|value| value.to_f64()).collect();
    let [bytes, words] = [widened(&bytes)?, widened(&words)?];
    for (i, actual) in y.to_vec()?.chunks(10).enumerate() {
        let sum = |values: &[f64]| -> f64 { values[i * 32..][..32].iter().sum() };
        let most = (0..32).filter(|j| j % 3 != 0).map(|j| numbers[i * 32 + j]).fold(f64::MIN, f64::max);
        let expected = [
            sum(&bytes),
            i32::MIN.into(),
            24.0,
            (sum(&words) as f32).into(),
            sum(&eighths),
            (32.0 * 4e9_f32).into(),
            most,
            f16::from_f64(sum(&bytes)).into(),
            127.0,
            127.0,
        ];
        assert_eq!(actual, expected, "row {i}");
    }
    Ok(())
}

#[test]
fn vectors_of_every_type_are_updated_column_by_column() -> Result<()> {
    croq! {
        __co__ void updated(f32 [20, 16] x, f32 [20, 5] y, f64 [20, 16] stored) {
            parallel by 1 : group {
                frag f32 [20, 16] t;
                frag f32 [20] most{-inf}, total, squares{1};
                frag bf16 [20] rounded{1};
                frag s8 [20] wrapped{100};
                frag f16 [20] least{inf};
                frag u32 [20, 16] large{4000000000u};
                mma.load x, t;
                apply {i, j} in t.span {
                    next = __max(most.at(i), t.at(i, j));
                    total.at(i) = total.at(i) * __exp(most.at(i) - next) + __exp(t.at(i, j) - next);
                    most.at(i) = next;
                    rounded.at(i) += t.at(i, j);
                    wrapped.at(i) += j;
                }
                apply {i, j} in t.span {
                    squares.at(i) = __fmaf(t.at(i, j), t.at(i, j), squares.at(i));
                    least.at(i) = __min(least.at(i), __to<f16>(t.at(i, j)));
                    y.at(i, 0) = most.at(i) + __log(total.at(i));
                    y.at(i, 1) = squares.at(i);
                    y.at(i, 2) = rounded.at(i);
                    y.at(i, 3) = wrapped.at(i);
                    y.at(i, 4) = least.at(i);
                }
                mma.store large, stored;
            }
        }
    }
    let device = device_for(updated::runs_on)?;
    let (x, values) = floats::<f32, _>(&device, shape![20, 16], 1)?;
    let mut y = filled(&device, shape![20, 5], f32::NAN)?;
    let mut stored = filled(&device, shape![20, 16], f64::NAN)?;
    updated(&x, &mut y, &mut stored)?;
    let of_row = |row: &[f64]| -> [f64; 5] {
        [
            row.iter().map(|x| x.exp()).sum::<f64>().ln(),
            1.0 + row.iter().map(|x| x * x).sum::<f64>(),
            row.iter().fold(bf16::ONE, |sum, x| bf16::from_f32(sum.to_f32() + *x as f32)).into(),
            100.0 + 120.0 - 256.0,
            f16::from_f64(row.iter().copied().fold(f64::MAX, f64::min)).into(),
        ]
    };
    assert_close(&widened(&y)?, &values.chunks(16).flat_map(of_row).collect::<Vec<f64>>(), 1e-5);
    assert_eq!(stored.to_vec()?, [4e9; 320]);
    Ok(())
}

#[test]
fn cpp_sees_the_value_that_a_vector_has_at_its_place() -> Result<()> {
    croq! {
        __device__ float twice(float x) { return 2 * x; }

        __co__ void through_cpp(f32 [16, 8] x, f32 [16, 8]& y) {
            parallel lane by 32 : thread {
                frag f32 [16, 8] t;
                frag f32 [16] v{1};
                mma.load x, t;
                foreach turn in 2 apply {i, j} in t.span v.at(i) += t.at(i, j);
                apply {i, j} in t.span {
                    f32 doubled = call twice(v.at(i));
                    t.at(i, j) = doubled;
                    v.at(i) = 0;
                }
                mma.store t, y;
            }
        }
    }
    let device = device_for(through_cpp::runs_on)?;
    let (x, values) = floats::<f32, _>(&device, shape![16, 8], 1)?;
    let mut y = filled(&device, shape![16, 8], f32::NAN)?;
    // SAFETY: the C++ touches no memory.
    unsafe { through_cpp(&x, &mut y) }?;
    let expected = matrix(16, 8, |i, _| 2.0 + 4.0 * values[i * 8..][..8].iter().sum::<f64>());
    assert_close(&widened(&y)?, &expected, 1e-5);
    Ok(())
}

/// Runs the same kernels on `mma.sync` and on WGMMA.
macro_rules! both_families {
    ($module:ident, $($level:tt)+) => {
        mod $module {
            use super::*;

            croq! {
                __co__ void defaults(f16 [64, 32] a, f16 [8, 32] b, f16 [64, 8] start, s8 [64, 32] p, s8 [8, 32] q,
                                     f32 [64] scales, s32 [64] counts, f64 [7, 64, 8] y) {
                    parallel by 1 : $($level)+ {
                        left = dma.copy a => shared;
                        right = dma.copy b => shared;
                        plain = mma.fill 70000.25f;
                        frag array[2];
                        loaded = mma.load start;
                        narrow = mma.fill.f16 0;
                        mma.row.row plain, left, right;
                        foreach k in 2 mma.row.row array[k], left, right;
                        mma.row.row loaded, left, right;
                        mma.row.row narrow, left, right;
                        mma.store plain, y.chunk(7, 1, 1).at(0, 0, 0);
                        mma.store array[1], y.chunk(7, 1, 1).at(1, 0, 0);
                        mma.store loaded, y.chunk(7, 1, 1).at(2, 0, 0);
                        mma.store narrow, y.chunk(7, 1, 1).at(3, 0, 0);

                        first = dma.copy p => shared;
                        second = dma.copy q => shared;
                        scaled = mma.fill 0.5f;
                        sliced = mma.fill.f32 0;
                        exact = mma.fill.s32 1;
                        mma.row.row.scale scaled, first, second, scales, 0.01f;
                        foreach k in 2 mma.row.row sliced, first, second;
                        mma.scale sliced, scales, 0.25f;
                        mma.row.row.scale exact, first, second, counts, 3;
                        mma.store scaled, y.chunk(7, 1, 1).at(4, 0, 0);
                        mma.store sliced, y.chunk(7, 1, 1).at(5, 0, 0);
                        mma.store exact, y.chunk(7, 1, 1).at(6, 0, 0);
                    }
                }

                __co__ void corners(f16 [64, 16] a, f16 [16, 16] b, s32 [2] size, int rows, f32 [3, 64, 64] y) {
                    parallel by 1 : $($level)+ {
                        left = dma.copy a => shared;
                        right = dma.copy b => shared;
                        shared f16 [64, 16] staged{7};
                        sum = mma.fill 0;
                        mma.row.row sum, left, right;
                        mma.store sum, y.view(1, size.at(0), size.at(1)).from(0, 0, 0);
                        mma.store.transp sum, y.view(1, 16, rows).from(1, 0, 0);
                        mma.store sum, staged.view(size.at(0), 16);
                        foreach {i, j} in [64, 16] y.at(2, i, j) = staged.at(i, j);
                    }
                }
            }

            #[test]
            fn products_sum_in_32_bits_unless_asked_and_are_scaled_as_floats() -> Result<()> {
                let device = device_for(defaults::runs_on)?;
                let a = Tensor::<f16, _>::random(&device, shape![64, 32], 50.0..100.0, 1)?;
                let b = Tensor::<f16, _>::random(&device, shape![8, 32], 50.0..100.0, 2)?;
                let p = Tensor::<i8, _>::random(&device, shape![64, 32], -128.0..128.0, 3)?;
                let q = Tensor::<i8, _>::random(&device, shape![8, 32], -128.0..128.0, 4)?;
                let counts = Tensor::<i32, _>::random(&device, shape![64], 500..1000, 5)?;
                let (start, starts) = floats(&device, shape![64, 8], 6)?;
                let (scales, factors) = floats(&device, shape![64], 7)?;
                let mut y = filled(&device, shape![7, 64, 8], f64::NAN)?;
                defaults(&a, &b, &start, &p, &q, &scales, &counts, &mut y)?;
                let reals = product(&widened(&a)?, &widened(&b)?, [64, 8, 32]);
                let wholes = product(&widened(&p)?, &widened(&q)?, [64, 8, 32]);
                let counts = widened(&counts)?;
                let y = y.to_vec()?;
                let planes: Vec<&[f64]> = y.chunks(512).collect();
                let expect = |plane: usize, value: &dyn Fn(usize) -> f64| {
                    assert_close(planes[plane], &(0..512).map(value).collect::<Vec<f64>>(), 1e-5)
                };
                expect(0, &|at| reals[at] + 70000.25);
                expect(1, &|at| reals[at]);
                expect(2, &|at| reals[at] + starts[at]);
                assert_eq!(planes[3], [f64::INFINITY; 512]);
                expect(4, &|at| 0.5 + wholes[at] * factors[at / 8] * 0.01);
                expect(5, &|at| 2.0 * wholes[at] * factors[at / 8] * 0.25);
                assert_eq!(planes[6], matrix(64, 8, |i, j| 1.0 + wholes[i * 8 + j] * counts[i] * 3.0));
                Ok(())
            }

            #[test]
            fn a_store_to_a_smaller_run_time_view_fills_only_that() -> Result<()> {
                let device = device_for(corners::runs_on)?;
                let (a, left) = floats(&device, shape![64, 16], 1)?;
                let (b, right) = floats(&device, shape![16, 16], 2)?;
                let sums = product(&left, &right, [64, 16, 16]);
                let run = |size: [i32; 2], rows: i32| -> Result<Vec<f64>> {
                    let mut y = filled(&device, shape![3, 64, 64], 99.0)?;
                    corners(&a, &b, &Tensor::from_slice(&device, shape![2], &size)?, rows, &mut y)?;
                    widened(&y)
                };
                for [height, width, rows] in [[5, 16, 37], [0, 3, 64], [41, 7, 1]] {
                    let expected = matrix(3 * 64, 64, |i, j| match (i / 64, i % 64) {
                        (0, i) if i < height && j < width => sums[i * 16 + j],
                        (1, i) if i < 16 && j < rows => sums[j * 16 + i],
                        (2, i) if j < 16 => if i < height { sums[i * 16 + j] } else { 7.0 },
                        _ => 99.0,
                    });
                    assert_close(&run([height as i32, width as i32], rows as i32)?, &expected, 1e-3);
                }
                assert_fails(run([5, 17], 1), ErrorKind::Fault, &["shapes of this store differ", "17 against 16"]);
                Ok(())
            }
        }
    };
}
both_families!(warp, group);
both_families!(warpgroup, group - 4);
