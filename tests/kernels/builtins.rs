//! Maths, atomics and assertions.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_close, assert_fails, filled, floats, integers, widened};

macro_rules! maths_test {
    ($test:ident, $kernel:ident, $ty:ident, $tolerance:expr) => {
        croq! {
            __co__ void $kernel($ty [N] input, $ty [N, 29] out) {
                parallel i by N : block {
                    x = input.at(i);
                    o = out.chunkat(i, _).sqz();
                    o.at(0) = __acos(x); o.at(1) = __asin(x); o.at(2) = __atan(x); o.at(3) = __ceil(x);
                    o.at(4) = __cos(x); o.at(5) = __cosh(x); o.at(6) = __exp(x); o.at(7) = __exp2f(x);
                    o.at(8) = __expm1(x); o.at(9) = __fabs(x); o.at(10) = __floor(x); o.at(11) = __frcp_rn(x + 2);
                    o.at(12) = __gelu(x); o.at(13) = __isfinite(x) + 2 * __isfinite(x * inf); o.at(14) = __log(x + 2);
                    o.at(15) = __log1p(x * x); o.at(16) = __round(x); o.at(17) = __rsqrt(x + 2); o.at(18) = __sigmoid(x);
                    o.at(19) = __sign(x); o.at(20) = __sin(x); o.at(21) = __sinh(x); o.at(22) = __softplus(x * 200);
                    o.at(23) = __sqrt(x + 2); o.at(24) = __tan(x); o.at(25) = __tanh(x); o.at(26) = __atan2(x, 0.5);
                    o.at(27) = __pow(3, x); o.at(28) = __fmaf(x, x, 1);
                }
            }
        }

        #[test]
        fn $test() -> Result<()> {
            let device = Device::auto()?;
            let ((input, values), mut out) = (floats::<$ty, _>(&device, shape![33], 1)?, filled(&device, shape![33, 29], $ty::NAN)?);
            $kernel(&input, &mut out)?;
            assert_close(&widened(&out)?, &values.into_iter().flat_map(all_maths).collect::<Vec<f64>>(), $tolerance);
            Ok(())
        }
    };
}
maths_test!(maths_in_f64, maths_f64, f64, 1e-13);
maths_test!(maths_in_f32, maths_f32, f32, 1e-6);
maths_test!(maths_in_f16, maths_f16, f16, 2e-3);

#[rustfmt::skip]
fn all_maths(x: f64) -> [f64; 29] {
    let gelu = x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    [
        x.acos(), x.asin(), x.atan(), x.ceil(), x.cos(), x.cosh(), x.exp(), x.exp2(), x.exp_m1(), x.abs(), x.floor(),
        1.0 / (x + 2.0), gelu, 1.0, (x + 2.0).ln(), (x * x).ln_1p(), x.round(), 1.0 / (x + 2.0).sqrt(),
        1.0 / (1.0 + (-x).exp()), x.signum(), x.sin(), x.sinh(), (x * 200.0).exp().ln_1p(), (x + 2.0).sqrt(), x.tan(),
        x.tanh(), x.atan2(0.5), 3_f64.powf(x), x * x + 1.0,
    ]
}

#[test]
fn atomics_combine_across_threads_and_blocks_and_return_the_old_value() -> Result<()> {
    croq! {
        __co__ void combine(s32 [4, 96] x, s32 [9] out, s64 [1] wide, f32 [1] real, s32 [96] tickets) {
            [[launch_bounds(128, 1)]]
            parallel b by 4 : block {
                shared s32 [2] counters{0};
                shared s32 [96] seen{0};
                parallel t by 96 : thread {
                    v = x.at(b, t);
                    __atomic_add(out.at(0), v);
                    __atomic_sub(out.at(1), v);
                    __atomic_min(out.at(2), v);
                    __atomic_max(out.at(3), v);
                    __atomic_and(out.at(4), v | 21);
                    __atomic_or(out.at(5), v & 21);
                    __atomic_xor(out.at(6), v);
                    if (__atomic_cas(counters.at(1), 0, 1) == 0) __atomic_add(out.at(7), 1);
                    __atomic_add(wide.at(0), v * 1000000000l);
                    __atomic_add(real.at(0), v);
                    __atomic_exch(seen.at(__atomic_add(counters.at(0), 1)), 1);
                    __atomic_add(tickets.at(t), seen.at(t));
                }
                __atomic_add(out.at(8), counters.at(0));
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut out) = (
        integers(&device, shape![4, 96], 2)?,
        Tensor::from_slice(&device, shape![9], &[0, 0, 0, 0, -1, 0, 0, 0, 0])?,
    );
    let (mut wide, mut real, mut tickets) =
        (filled(&device, shape![1], 0)?, filled(&device, shape![1], 0.0)?, filled(&device, shape![96], 0)?);
    combine(&x, &mut out, &mut wide, &mut real, &mut tickets)?;
    let (sum, fold) = (xs.iter().sum::<i32>(), |start: i32, op: fn(i32, i32) -> i32| -> i32 {
        xs.iter().copied().fold(start, op)
    });
    let bits = [fold(-1, |a, v| a & (v | 21)), fold(0, |a, v| a | (v & 21)), fold(0, |a, v| a ^ v)];
    assert_eq!(
        out.to_vec()?,
        [sum, -sum, fold(0, i32::min), fold(0, i32::max), bits[0], bits[1], bits[2], 4, 384]
    );
    assert_eq!((wide.to_vec()?, real.to_vec()?), (vec![i64::from(sum) * 1_000_000_000], vec![sum as f32]));
    assert_eq!(tickets.to_vec()?, [4; 96]);
    Ok(())
}

#[test]
fn an_assertion_is_checked_on_entry_or_on_the_device() -> Result<()> {
    croq! {
        __co__ void fussy(s32 [N] x, float limit) {
            assert(N % 4 == 0 && N > 4, "N is in {0} + 8, 12, ..");
            assert(limit > 0, "a \"positive\" limit");
            [[maxnreg(64)]]
            parallel i by N : block {
                assert(x.at(i) < limit, r"small values");
                x.at(i) = 0;
            }
        }
        __co__ void tensorless(int n) { parallel i by 4 assert(i != n, "no index is n"); }
    }
    let device = Device::auto()?;
    let run = |n: usize, limit: f32| -> Result<Vec<i32>> {
        let mut x = filled(&device, shape![n], -POISON)?;
        fussy(&mut x, limit).and_then(|()| x.to_vec())
    };
    assert_fails(run(6, 1e10), ErrorKind::Argument, &["assertion failed: N is in {0} + 8, 12, ..", "N = 6"]);
    assert_fails(run(8, -1.0), ErrorKind::Fault, &["assertion failed: a \"positive\" limit"]);
    assert_fails(run(8, 1.0), ErrorKind::Fault, &["builtins.rs:", "small values"]);
    assert_eq!(run(8, 1e10)?, [0; 8]);
    assert_fails(tensorless(2), ErrorKind::Fault, &["no index is n"]);
    tensorless(4)
}
