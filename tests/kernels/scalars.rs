//! Parallel levels, control flow and arithmetic.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, filled, integers, matrix};

#[test]
fn every_level_numbers_its_instances() -> Result<()> {
    croq! {
        __co__ void levels(s32 [2, 3, 2, 128] by_warpgroup, s32 [2, 3, 6, 32] by_warp, s32 [2, 3, 30] by_thread) {
            parallel block = {x, y} by [2, 3] : block {
                parallel g by 2 : group-4, t by 128 : thread
                    by_warpgroup.at(block, g, t) = x # y # g # t;
                parallel {u, v} by [2, 3] : group, {a, b} by [4, 8] : thread
                    by_warp.at(x, y, u # v, a # b) = x # y # u # v # a # b;
                parallel {a, b, c} by [2, 3, 5]
                    by_thread.at(block, a # b # c) = (x # y) * |[#a, #b, #c]| + a # b # c;
            }
        }
        __co__ void implied(s32 [192] x) {
            parallel b by 2, w by 3, t by 32 x.at(b # w # t) = b # w # t;
        }
    }
    let device = Device::auto()?;
    let (mut a, mut b) =
        (filled(&device, shape![2, 3, 2, 128], POISON)?, filled(&device, shape![2, 3, 6, 32], POISON)?);
    let (mut c, mut d) = (filled(&device, shape![2, 3, 30], POISON)?, filled(&device, shape![192], POISON)?);
    levels(&mut a, &mut b, &mut c)?;
    implied(&mut d)?;
    for values in [a.to_vec()?, b.to_vec()?, c.to_vec()?, d.to_vec()?] {
        assert_eq!(values, (0..values.len() as i32).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn a_statement_between_levels_happens_once_for_each_outer_instance() -> Result<()> {
    croq! {
        __co__ void tally(s32 [2, 5] counts) {
            parallel b by 2 : block {
                counts.at(b, 0) += 1;
                parallel w by 3 : group {
                    counts.at(b, 1 + w) += 10;
                    parallel t by 32 : thread
                        inthreads (w == 2 && t == 7) counts.at(b, 4) += 100;
                }
            }
        }
    }
    let (mut counts, before) = integers(&Device::auto()?, shape![2, 5], 1)?;
    tally(&mut counts)?;
    assert_eq!(counts.to_vec()?, matrix(2, 5, |b, j| before[b * 5 + j] + [1, 10, 10, 10, 100][j]));
    Ok(())
}

#[test]
fn loops_branches_and_mutable_scalars() -> Result<()> {
    croq! {
        __co__ void survey(s32 [R, M, N] x, s32 [R, 4] out) {
            parallel r by R : block {
                mutable int positives = 0, order = 0;
                s32 weighted = 0;
                s32 least = 1000;
                foreach at = {i, j} in [x.span(1), x.span(2)] {
                    value = x.at(r, at);
                    if (value > 0) ++positives;
                    else if (value % 2) weighted -= order;
                    else weighted += 2;
                    least = __min(least, value + order++);
                }
                foreach one in 1, k in 4
                    out.at(r, one + k) = k == 0 ? positives : k == 1 ? weighted : k == 2 ? least : order;
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![3, 5, 7], 2)?, filled(&device, shape![3, 4], POISON)?);
    survey(&x, &mut out)?;
    let expected = xs.chunks(35).flat_map(|row| {
        let weight = |(&value, order): (&i32, i32)| -> i32 {
            [[2, -order][(value % 2).unsigned_abs() as usize], 0][usize::from(value > 0)]
        };
        let least = row.iter().zip(0..).map(|(value, order)| value + order).fold(1000, i32::min);
        [
            row.iter().filter(|value| **value > 0).count() as i32,
            row.iter().zip(0..).map(weight).sum(),
            least,
            35,
        ]
    });
    assert_eq!(out.to_vec()?, expected.collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn integer_operators_agree_with_rust_on_data_and_on_indices() -> Result<()> {
    croq!(
        r"
        #define ALL(v) \
            out.at(i, row, 0) = v / 7; \
            out.at(i, row, 1) = v % 7; \
            out.at(i, row, 2) = v >> 2; \
            out.at(i, row, 3) = v << 3; \
            out.at(i, row, 4) = v & 15; \
            out.at(i, row, 5) = (v | 5) ^ 3; \
            out.at(i, row, 6) = -v * ~v; \
            out.at(i, row, 7) = 1 + (v & 3); \
            out.at(i, row, 8) = !(v > 3) || v == 9; \
            out.at(i, row, 9) = __max(v, 2) / (i - 50); \
            out.at(i, row, 10) = __to<u32>(v) * 2654435761u >> 28;
        __co__ void operators(s32 [40] x, s32 [40, 2, 11] out) {
            parallel i by 40 {
                { row = 0; ALL(x.at(i)) }
                { row = 1; v = i * 4 - 81; ALL(v) }
            }
        }
        "
    );
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![40], 3)?, filled(&device, shape![40, 2, 11], POISON)?);
    operators(&x, &mut out)?;
    let all = |v: i32, i: i32| -> [i32; 11] {
        let hash = ((v as u32).wrapping_mul(2_654_435_761) >> 28) as i32;
        [
            v / 7,
            v % 7,
            v >> 2,
            v << 3,
            v & 15,
            (v | 5) ^ 3,
            -v * !v,
            1 + (v & 3),
            i32::from(v <= 3 || v == 9),
            v.max(2) / (i - 50),
            hash,
        ]
    };
    assert_eq!(
        out.to_vec()?,
        (0..40).flat_map(|i| [all(xs[i as usize], i), all(i * 4 - 81, i)].concat()).collect::<Vec<i32>>()
    );
    Ok(())
}

#[test]
fn narrow_floats_round_as_their_rust_types_do() -> Result<()> {
    croq! {
        __co__ void narrow(f32 [N] x, f16 [N] h, bf16 [N] b, f8_e4m3 [N] e4, f8_e5m2 [N] e5, f32 [N, 4] back) {
            parallel block by cdiv(N, 128), t by 128 {
                i = block # t;
                if (i < N) {
                    h.at(i) = x.at(i);
                    b.at(i) = x.at(i);
                    e4.at(i) = x.at(i);
                    e5.at(i) = x.at(i);
                    back.at(i, 0) = h.at(i);
                    back.at(i, 1) = b.at(i);
                    back.at(i, 2) = e4.at(i);
                    back.at(i, 3) = e5.at(i);
                }
            }
        }
    }
    // Every f16 and bf16 but the NaNs, each with the floats just around the next tie.
    let centres = (0..=u16::MAX).flat_map(|bits| {
        [(f16::from_bits(bits).to_f32(), 1 << 12), (bf16::from_bits(bits).to_f32(), 1 << 15)]
    });
    let around = |(centre, tie): (f32, u32)| -> [f32; 4] {
        [0, tie - 1, tie, tie + 1].map(|step| f32::from_bits(centre.to_bits().wrapping_add(step)))
    };
    let values: Vec<f32> = centres.flat_map(around).filter(|value| !value.is_nan()).collect();
    let (device, n) = (Device::auto()?, values.len());
    let (mut h, mut b) = (filled(&device, shape![n], f16::NAN)?, filled(&device, shape![n], bf16::NAN)?);
    let (mut e4, mut e5) =
        (filled(&device, shape![n], F8E4M3::NAN)?, filled(&device, shape![n], F8E5M2::NAN)?);
    let mut back = filled(&device, shape![n, 4], f32::NAN)?;
    narrow(&Tensor::from_slice(&device, shape![n], &values)?, &mut h, &mut b, &mut e4, &mut e5, &mut back)?;
    let (h, b, e4, e5, back) = (h.to_vec()?, b.to_vec()?, e4.to_vec()?, e5.to_vec()?, back.to_vec()?);
    for (i, &x) in values.iter().enumerate() {
        let expected = [
            f16::from_f32(x).to_f32(),
            bf16::from_f32(x).to_f32(),
            F8E4M3::from_f32(x).to_f32(),
            F8E5M2::from_f32(x).to_f32(),
        ];
        assert_eq!(
            [h[i].to_f32(), b[i].to_f32(), e4[i].to_f32(), e5[i].to_f32()].map(f32::to_bits),
            expected.map(f32::to_bits),
            "{x}"
        );
        assert_eq!(back[4 * i..][..4], expected, "{x}");
    }
    Ok(())
}

#[test]
fn scalar_arguments_and_mixed_arithmetic() -> Result<()> {
    croq! {
        __co__ void mixed(f64 [9] out, bf16 b, half h, double d, u8 byte, s64 big, bool flag, float f) {
            float inverse = 1.0 / f;
            parallel by 1 {
                out.at(0) = b * b;
                out.at(1) = h + b;
                out.at(2) = d * 0.1;
                out.at(3) = byte + byte;
                out.at(4) = big / byte;
                out.at(5) = flag && f > 0 ? inverse : -1e99f;
                out.at(6) = __to<s32>(f * 1e20);
                out.at(7) = __to<u8>(-f);
                out.at(8) = __to<s16>(-d) + __max(h, __to<f16>(0.25));
            }
        }
    }
    let (b, h) = (bf16::from_f32(1.1), f16::from_f32(0.3));
    let mut out = filled(&Device::auto()?, shape![9], f64::NAN)?;
    mixed(&mut out, b, h, 7.9, 200, 1 << 40, true, 3.0)?;
    let sums = [h.to_f32() + b.to_f32(), 1.0 / 3.0, -7.0 + h.to_f32()].map(f64::from);
    assert_eq!(
        out.to_vec()?,
        [
            (b * b).to_f64(),
            sums[0],
            7.9 * 0.1,
            400.0,
            ((1_i64 << 40) / 200) as f64,
            sums[1],
            i32::MAX.into(),
            0.0,
            sums[2]
        ]
    );
    Ok(())
}

#[test]
fn data_wraps_at_its_own_width_and_an_effect_leaves_its_test_alone() -> Result<()> {
    croq! {
        __co__ void corners(s32 [1] x, s32 [7] y, int n) {
            parallel t by 1 {
                y.at(0) = (x.at(0) + n) / 2;
                y.at(1) = __to<s32>(n * n) < 0;
                y.at(2) = (x.at(0) << n) + (-x.at(0) >> n);
                mutable int m = 1, k = 0;
                y.at(3) = m > 0 ? m-- : 7;
                y.at(4) = k == 0 && k++ == 0;
                y.at(5) = m > 0 ? 8 / (n - n / 2 * 2) : m++;
                y.at(6) = 10 * m + k;
            }
        }
    }
    let device = Device::auto()?;
    let (x, mut y) = (filled(&device, shape![1], i32::MAX)?, filled(&device, shape![7], POISON)?);
    for (n, wraps) in [(40, 0), (50_000, 1)] {
        corners(&x, &mut y, n)?;
        assert_eq!(y.to_vec()?, [i32::MAX.wrapping_add(n) / 2, wraps, -1, 1, 1, 0, 11]);
    }
    Ok(())
}

#[test]
fn every_16_bit_pattern_converts_to_the_same_bits_as_on_the_cpu() -> Result<()> {
    croq! {
        #[instantiate(T = [f16, bf16])]
        __co__ void widened(T [65536] x, f32 [65536] s, f16 [65536] h, bf16 [65536] b, f8_e4m3 [65536] e4, f8_e5m2 [65536] e5) {
            parallel p by 256, t by 256 {
                v = x.at(p # t);
                s.at(p # t) = v; h.at(p # t) = v; b.at(p # t) = v; e4.at(p # t) = v; e5.at(p # t) = v;
            }
        }
    }
    fn bits<T: widened::Instantiated>(device: &Device, from_bits: fn(u16) -> T) -> Result<Vec<[u32; 5]>> {
        let (shape, all) = (shape![65536], (0..=u16::MAX).map(from_bits).collect::<Vec<T>>());
        let (mut s, mut h, mut b) = (
            filled(device, shape, 7.0)?,
            filled(device, shape, f16::ONE)?,
            filled(device, shape, bf16::ONE)?,
        );
        let (mut e4, mut e5) = (filled(device, shape, F8E4M3::ONE)?, filled(device, shape, F8E5M2::ONE)?);
        widened(&Tensor::from_slice(device, shape, &all)?, &mut s, &mut h, &mut b, &mut e4, &mut e5)?;
        let (s, h, b, e4, e5) = (s.to_vec()?, h.to_vec()?, b.to_vec()?, e4.to_vec()?, e5.to_vec()?);
        Ok((0..65536)
            .map(|i| {
                [
                    f32::to_bits(s[i]),
                    h[i].to_bits().into(),
                    b[i].to_bits().into(),
                    e4[i].to_bits().into(),
                    e5[i].to_bits().into(),
                ]
            })
            .collect())
    }
    let (device, cpu) = (Device::auto()?, Device::cpu());
    let pairs = [
        (bits(&device, f16::from_bits)?, bits(&cpu, f16::from_bits)?),
        (bits(&device, bf16::from_bits)?, bits(&cpu, bf16::from_bits)?),
    ];
    for (own, on_cpu) in pairs {
        assert_eq!((0..65536).find(|&i| own[i] != on_cpu[i]).map(|i| (i, own[i], on_cpu[i])), None);
        assert_eq!(own[0x7fff][1..], [0x7fff, 0x7fff, 0x7f, 0x7f], "a NaN stays one");
    }
    Ok(())
}
