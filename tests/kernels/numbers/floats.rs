//! Each conversion rounds once, maths on integers keeps its digits, and 16-bit floats have atomic sums.

use croqtile::Result;
use croqtile::prelude::*;

use super::{assert_values, evaluate};
use crate::support::{assert_close, filled, widened};

const AS_F64: (&str, f64) = ("f64", f64::NAN);

#[test]
fn a_conversion_to_a_narrow_float_rounds_once() -> Result<()> {
    // Each lies just past a tie of the narrow type, by less than an `f32` can hold.
    let past_a_tie = |bits: i32| 1.0 + 0.5_f64.powi(bits + 1) + 0.5_f64.powi(40);
    let next = |bits: i32| 1.0 + 0.5_f64.powi(bits);
    let doubles = [past_a_tie(10), past_a_tie(7), past_a_tie(3), -past_a_tie(2)];
    let cases = [
        ("__to<f16>(x.at(0))", next(10)),
        ("__to<bf16>(x.at(1))", next(7)),
        ("__to<f8_e4m3>(x.at(2))", next(3)),
        ("__to<f8_e5m2>(x.at(3))", -next(2)),
        ("__to<f16>(1.0004882812509095)", next(10)),
        ("__to<bf16>(a)", f64::from((1 << 30) + (1 << 23))),
        ("__to<bf16>(b)", -f64::from((1 << 30) + (1 << 23))),
        ("1.00000005960464477540f", next(23)),
    ];
    let integer = (1 << 30) + (1 << 22) + 1;
    assert_values(("f64", &doubles), [integer, -integer], AS_F64, &cases)?;
    let wide = [("__to<bf16>(x.at(0))", ((1_u64 << 63) + (1 << 56)) as f64)];
    assert_values(("u64", &[(1_u64 << 63) + (1 << 55) + 1]), [0, 0], AS_F64, &wide)
}

#[test]
fn maths_on_integers_keeps_every_digit() -> Result<()> {
    let wide = -(1 << 60) - 1;
    let cases = [
        ("__fabs(a)", 123_456_789),
        ("__floor(a)", -123_456_789),
        ("__fabs(x.at(0))", -wide),
        ("__round(x.at(0)) + 2", wide + 2),
        ("__pow(3, b)", 3_i64.pow(39)),
        ("__sqrt(a * a)", 123_456_789),
    ];
    assert_values(("s64", &[wide]), [-123_456_789, 39], ("s64", 0), &cases)?;
    let actual = evaluate(("f64", &[1.0]), [17, 0], AS_F64, &["x.at(0) / __sqrt(a)", "__log(a)"])?;
    assert_close(&actual, &[1.0 / 17.0_f64.sqrt(), 17.0_f64.ln()], 1e-15);
    Ok(())
}

#[test]
fn sixteen_bit_floats_have_atomic_sums() -> Result<()> {
    croq! {
        // Neighbours share a 32-bit word, and the last element has no neighbour.
        __co__ void split(bf16 [3]& totals, f16 [3]& halves, f32 [64] before) {
            parallel b by 2 : block {
                shared f16 [3] own{0};
                parallel t by 32 : thread {
                    __atomic_add(totals.at(0), 1.0f);
                    __atomic_sub(totals.at(1), 2);
                    before.at(b # t) = __atomic_add(totals.at(2), 3);
                    foreach i in 3 __atomic_add(own.at(i), 0.25f * (i + 1));
                }
                parallel t by 3 : thread __atomic_add(halves.at(t), own.at(t));
            }
        }
    }
    let device = Device::auto()?;
    let mut totals = filled(&device, shape![3], bf16::ZERO)?;
    let mut halves = filled(&device, shape![3], f16::ONE)?;
    let mut before = filled(&device, shape![64], f32::NAN)?;
    split(&mut totals, &mut halves, &mut before)?;
    assert_eq!(widened(&totals)?, [64.0, -128.0, 192.0]);
    assert_eq!(widened(&halves)?, [17.0, 33.0, 49.0]);
    let mut before = widened(&before)?;
    before.sort_by(f64::total_cmp);
    assert_eq!(before, (0..64).map(|turn| f64::from(3 * turn)).collect::<Vec<f64>>());
    Ok(())
}
