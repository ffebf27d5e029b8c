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
