//! The builtins on bits, and `__erf`.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, assert_close, filled, widened};

#[test]
fn counts_and_high_products_go_by_the_width_of_their_operands() -> Result<()> {
    croq! {
        __co__ void counted(u64 [N] x, s64 [N, 12]& out) {
            parallel b by cdiv(N, 32) : block, t by 32 : thread if (b # t < N) {
                i = b # t;
                wide = x.at(i);
                word = __to<u32>(wide);
                o = out.subspan(1, 12).at(i, 0).sqz();
                o.at(0) = __popc(wide); o.at(1) = __clz(wide); o.at(2) = __umulhi(wide, wide >> 7);
                o.at(3) = __popc(word); o.at(4) = __clz(word); o.at(5) = __umulhi(word, 0xd2511f53);
                o.at(6) = __popc(__to<s8>(wide)); o.at(7) = __clz(__to<u8>(wide)); o.at(8) = __clz(i);
                o.at(9) = __popc(-1) + 100 * __clz(0) + 10000 * __clz(1 << 40);
                o.at(10) = __umulhi(0xffffffff, 0xffffffff); o.at(11) = __umulhi(word, 1 << 40);
            }
        }
    }
    let device = Device::auto()?;
    let values: Vec<u64> = (0..70_u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64)).collect();
    let x = Tensor::from_slice(&device, shape![values.len()], &values)?;
    let mut out = filled(&device, shape![values.len(), 12], i64::from(POISON))?;
    counted(&x, &mut out)?;
    let expected = |(i, &wide): (usize, &u64)| -> [i64; 12] {
        let word = wide as u32;
        [
            wide.count_ones().into(),
            wide.leading_zeros().into(),
            ((u128::from(wide) * u128::from(wide >> 7)) >> 64) as i64,
            word.count_ones().into(),
            word.leading_zeros().into(),
            ((u64::from(word) * 0xd251_1f53) >> 32) as i64,
            i32::from(wide as i8).count_ones().into(),
            u32::from(wide as u8).leading_zeros().into(),
            (i as u32).leading_zeros().into(),
            32 + 100 * 32 + 10_000 * 23,
            0xffff_fffe,
            (word >> 24).into(),
        ]
    };
    assert_eq!(out.to_vec()?, values.iter().enumerate().flat_map(expected).collect::<Vec<i64>>());
    Ok(())
}

#[test]
fn a_bit_cast_keeps_the_bits_of_each_width() -> Result<()> {
    croq! {
        __co__ void cast(f32 [N] x, f64 [N, 10]& out) {
            parallel i by N : block {
                v = x.at(i);
                o = out.chunkat(i, _).sqz();
                o.at(0) = __bitcast<s32>(v);
                o.at(1) = __bitcast<f32>(__bitcast<u32>(v) ^ 0x80000000);
                o.at(2) = __bitcast<u16>(__to<f16>(v));
                o.at(3) = __bitcast<bf16>(__to<u16>(__bitcast<u32>(v) >> 16));
                o.at(4) = __bitcast<u8>(__to<f8_e4m3>(v));
                // The result is a true double, so it widens the `f32` that it meets.
                o.at(5) = __bitcast<f64>(__bitcast<s64>(__to<f64>(v)) + 1) - v;
                o.at(6) = __bitcast<f16>(0x3c00 + i);
                o.at(7) = __bitcast<u32>(0.5);
                o.at(8) = __bitcast<f64>(0x4008000000000000);
                o.at(9) = __bitcast<s8>(__to<u8>(200 + i));
            }
        }
    }
    let device = Device::auto()?;
    let x: Tensor<f32, _> = Tensor::random(&device, shape![19], -9.0..9.0, 1)?;
    let mut out = filled(&device, shape![19, 10], f64::NAN)?;
    cast(&x, &mut out)?;
    let expected = |(i, v): (usize, f32)| -> [f64; 10] {
        [
            (v.to_bits() as i32).into(),
            (-v).into(),
            f16::from_f32(v).to_bits().into(),
            f32::from_bits(v.to_bits() & 0xffff_0000).into(),
            F8E4M3::from_f32(v).to_bits().into(),
            f64::from_bits(f64::from(v).to_bits() + 1) - f64::from(v),
            f16::from_bits(0x3c00 + i as u16).into(),
            0.5_f32.to_bits().into(),
            3.0,
            i as f64 - 56.0,
        ]
    };
    assert_eq!(out.to_vec()?, x.to_vec()?.into_iter().enumerate().flat_map(expected).collect::<Vec<f64>>());
    Ok(())
}

#[test]
fn a_bit_cast_into_a_frag_is_not_rounded_again() -> Result<()> {
    croq! {
        __co__ void through_a_frag(u16 [16, 8] bits, f16 [16, 8]& y) {
            parallel by 1 : group {
                frag f16 [16, 8] t;
                apply {i, j} in t.span t.at(i, j) = __bitcast<f16>(bits.at(i, j));
                mma.store t, y;
            }
        }
    }
    let device = Device::auto()?;
    // These have both signs, and none is a NaN.
    let bits: Vec<u16> = (0..128).map(|i| i / 2 * 499 + i % 2 * 0x8000).collect();
    let mut y = filled(&device, shape![16, 8], f16::ONE)?;
    through_a_frag(&Tensor::from_slice(&device, shape![16, 8], &bits)?, &mut y)?;
    assert_eq!(y.to_vec()?.into_iter().map(f16::to_bits).collect::<Vec<u16>>(), bits);
    assert!(through_a_frag::cuda_source().contains("croq::set_bits("));
    Ok(())
}

#[test]
fn erf_has_its_tabulated_values() -> Result<()> {
    croq! {
        __co__ void error_function(f32 [4]& y) { parallel t by 4 y.at(t) = __erf(0.5f * (t - 1)); }
    }
    let mut y = filled(&Device::auto()?, shape![4], f32::NAN)?;
    error_function(&mut y)?;
    assert_close(&widened(&y)?, &[-0.520_499_877_8, 0.0, 0.520_499_877_8, 0.842_700_792_9], 1e-6);
    Ok(())
}
