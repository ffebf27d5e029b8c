//! Functions that take and return register tiles, and functions that run for each element of one.

use croqtile::prelude::*;
use croqtile::{Result, f16};

use crate::support::{assert_close, filled, floats, product, widened};

#[test]
fn functions_multiply_into_copy_and_map_tiles() -> Result<()> {
    croq! {
        __co__ inline f32 relu(f32 v) {
            if (v < 0) return 0;
            return v;
        }
        __co__ inline f32 larger(f32 a, f32 b) { return __max(a, b); }
        __co__ inline auto slice(auto [R, K] x, int k) { return x.subspan(R, 16).at(0, k); }
        __co__ inline void accumulate(auto& c, f16 [M, K] a, f16 [N, K] b) {
            foreach k in K / 16 mma.row.row c, slice(a, k), slice(b, k);
        }
        __co__ inline frag f32 [M, N] doubled(frag f32 [M, N] t) {
            frag f32 [M, N] twice;
            apply {i, j} in twice.span twice.at(i, j) = 2 * t.at(i, j);
            return twice;
        }
        __co__ inline void shift_and_add(frag f32 [M, N]& to, frag f32 [M, N] from) {
            to += 1;
            to += from;
        }
        __co__ inline f32 counted(s32 [1] calls) { calls.at(0) += 1; return 3; }
        __co__ inline auto same(auto t) { return t; }
        __co__ void run(f16 [16, 32] a, f16 [8, 32] b, f32 [4, 16, 8] y, f32 [16] most, s32 [1] calls) {
            parallel by 1 : block, by 1 : group {
                c = mma.fill.f32 0;
                c += 0.5f;
                accumulate(c, a, b);
                before = same(c);
                frag f32 [16] m{-inf};
                apply {i, j} in c.span m.at(i) = larger(m.at(i), relu(c.at(i, j)));
                apply i in m.span most.at(i) = m.at(i);
                c = relu(c) * counted(calls);
                mma.store c, y.subspan(1, 16, 8).at(0, 0, 0);
                c = doubled(c);
                mma.store c, y.subspan(1, 16, 8).at(1, 0, 0);
                shift_and_add(c, c);
                mma.store c, y.subspan(1, 16, 8).at(2, 0, 0);
                mma.store before, y.subspan(1, 16, 8).at(3, 0, 0);
            }
        }
    }
    let device = Device::auto()?;
    let (a, left) = floats::<f16, _>(&device, shape![16, 32], 1)?;
    let (b, right) = floats::<f16, _>(&device, shape![8, 32], 2)?;
    let mut y = filled(&device, shape![4, 16, 8], f32::NAN)?;
    let mut most = filled(&device, shape![16], f32::NAN)?;
    let mut calls = filled(&device, shape![1], 0)?;
    run(&a, &b, &mut y, &mut most, &mut calls)?;
    let sums: Vec<f64> = product(&left, &right, [16, 8, 32]).iter().map(|sum| sum + 0.5).collect();
    let stages: [fn(f64) -> f64; 4] =
        [|v| 3.0 * v.max(0.0), |v| 6.0 * v.max(0.0), |v| 12.0 * v.max(0.0) + 1.0, |v| v];
    let expected: Vec<f64> = stages.iter().flat_map(|stage| sums.iter().map(|&sum| stage(sum))).collect();
    assert_close(&widened(&y)?, &expected, 1e-3);
    let row_maxima: Vec<f64> = sums.chunks(8).map(|row| row.iter().copied().fold(0.0, f64::max)).collect();
    assert_close(&widened(&most)?, &row_maxima, 1e-3);
    assert_eq!(calls.to_vec()?, [1]);
    Ok(())
}

#[test]
fn functions_take_and_return_tile_values_under_any_condition() -> Result<()> {
    croq! {
        __co__ inline auto normalised(auto v) {
            e = __exp(v - v.max(1));
            return e / e.sum(1);
        }
        __co__ inline f32 clipped(f32 v, f32 most) {
            if (v > most) return most;
            f32 result = v;
            if (v < -most) result = -most;
            return result;
        }
        __co__ inline auto halved_until(frag f32 [M, N] t, f32 most, int limit) {
            if (limit == 0) return t;
            frag f32 [M, N] rest;
            rest = t;
            foreach round in limit {
                if (rest.max() < most) return rest;
                rest /= 2;
            }
            return rest + 100;
        }
        __co__ inline auto added(frag f32 [M, N]& sum, auto [M, N] term) {
            sum += term;
            sum += term;
            return sum;
        }
        __co__ void run(f32 [3, 50] x, f32 [6, 3, 50] y, int limit) {
            parallel by 1 : block {
                t = x.load();
                frag f32 [3, 50] sum{1};
                foreach k in 6 {
                    out = y.subspan(1, 3, 50).at(k, 0, 0).sqz();
                    if (k == 0) out.store(normalised(t));
                    if (k == 1) out.store(clipped(t, 0.5f));
                    if (k == 2) out.store(halved_until(t, 0.2f, limit));
                    if (k == 3) out.store(limit > 2 ? added(sum, t) : -t);
                    if (k == 4) out.store(added(sum, sum) - added(sum, t));
                    if (k == 5) out.store(sum);
                }
            }
        }
    }
    let device = Device::auto()?;
    let (x, values) = floats::<f32, _>(&device, shape![3, 50], 1)?;
    let softmax = values.chunks(50).flat_map(|row| {
        let total: f64 = row.iter().map(|v| v.exp()).sum();
        row.iter().map(move |v| v.exp() / total)
    });
    let softmax: Vec<f64> = softmax.collect();
    for (limit, factor, offset) in [(0, 1.0, 0.0), (2, 0.25, 100.0), (9, 0.125, 0.0)] {
        let mut y = filled(&device, shape![6, 3, 50], f32::NAN)?;
        run(&x, &mut y, limit)?;
        let sum = |v: f64| -> f64 { if limit > 2 { 1.0 + 2.0 * v } else { 1.0 } };
        let stages: [&dyn Fn(f64) -> f64; 5] = [
            &|v| v.clamp(-0.5, 0.5),
            &|v| v * factor + offset,
            &|v| if limit > 2 { sum(v) } else { -v },
            &|v| -2.0 * v,
            &|v| 3.0 * sum(v) + 2.0 * v,
        ];
        let rest = stages.iter().flat_map(|stage| values.iter().map(|&v| stage(v)));
        assert_close(&widened(&y)?, &softmax.iter().copied().chain(rest).collect::<Vec<f64>>(), 1e-4);
    }
    Ok(())
}
