//! Copies between different element types.

use croqtile::Result;
use croqtile::prelude::*;

use super::checked_device;
use crate::support::{filled, kernels, matrix};

#[test]
fn a_copy_converts_between_any_two_spaces() -> Result<()> {
    croq! {
        __co__ void converting(
            f32 [M, N] x, bf16 [M, N]& direct, s8 [M, N]& bytes, f64 [M, N]& staged, f16 [M, N]& own, bool [M, N]& truths
        ) {
            dma.copy x => direct;
            dma.copy x => truths;
            parallel {i, j} by [cdiv(M, 4), cdiv(N, 64)] : block, t by 32 : thread {
                shared f8_e4m3 [4, 64] narrow;
                loaded = dma.copy.async x.chunkat(i, j) => narrow;
                dma.copy x.chunkat(i, j) => bytes.chunkat(i, j);
                wait loaded;
                dma.copy narrow => staged.chunkat(i, j);
                local s16 [1, 8] whole;
                dma.copy x.subspan(1, 8).at(i * 4 + t / 8, j * 8 + t % 8) => whole;
                dma.copy whole => own.subspan(1, 8).at(i * 4 + t / 8, j * 8 + t % 8);
            }
        }
    }
    let device = checked_device(converting::runs_on)?;
    for (m, n) in [(5, 80), (3, 67), (70, 72)] {
        let shape = shape![m, n];
        let mut xs: Vec<f32> = Tensor::random(&device, shape, -500.0..500.0, 1)?.to_vec()?;
        xs[7] = 0.0;
        let mut direct = filled(&device, shape, bf16::NAN)?;
        let mut bytes = filled(&device, shape, 77_i8)?;
        let mut staged = filled(&device, shape, f64::NAN)?;
        let mut own = filled(&device, shape, f16::NAN)?;
        let mut truths = filled(&device, shape, false)?;
        let x = Tensor::from_slice(&device, shape, &xs)?;
        converting(&x, &mut direct, &mut bytes, &mut staged, &mut own, &mut truths)?;
        assert_eq!(direct.to_vec()?, mapped(&xs, bf16::from_f32));
        assert_eq!(bytes.to_vec()?, mapped(&xs, |v| v as i8));
        assert_eq!(staged.to_vec()?, mapped(&xs, |v| F8E4M3::from_f32(v.clamp(-448.0, 448.0)).to_f64()));
        assert_eq!(own.to_vec()?, mapped(&xs, |v| f16::from_f32(v.trunc())));
        assert_eq!(truths.to_vec()?, mapped(&xs, |v| v != 0.0));
    }
    Ok(())
}

fn mapped<T>(values: &[f32], convert: impl Fn(f32) -> T) -> Vec<T> {
    values.iter().copied().map(convert).collect()
}

#[test]
fn padding_takes_the_type_of_the_destination_and_wide_types_move_in_vectors() -> Result<()> {
    croq! {
        __co__ void widen(u8 [4, 64] x, f32 [4, 66]& padded, f64 [4, 64]& wide, s32 [64, 4]& turned) {
            parallel by 32 {
                dma.pad<{0, 1}, {0, 1}, {0, 0}, -1.5> x => padded;
                dma.copy x => wide;
                dma.transp<1, 0> x => turned;
            }
        }
    }
    let device = checked_device(widen::runs_on)?;
    let x: Tensor<u8, _> = Tensor::random(&device, shape![4, 64], 0..255, 2)?;
    let xs = x.to_vec()?;
    let mut padded = filled(&device, shape![4, 66], f32::NAN)?;
    let mut wide = filled(&device, shape![4, 64], f64::NAN)?;
    let mut turned = filled(&device, shape![64, 4], -1)?;
    widen(&x, &mut padded, &mut wide, &mut turned)?;
    let framed =
        |r: usize, c: usize| -> f32 { if c.is_multiple_of(65) { -1.5 } else { xs[r * 64 + c - 1].into() } };
    assert_eq!(padded.to_vec()?, matrix(4, 66, framed));
    assert_eq!(wide.to_vec()?, matrix(4, 64, |r, c| f64::from(xs[r * 64 + c])));
    assert_eq!(turned.to_vec()?, matrix(64, 4, |c, r| i32::from(xs[r * 64 + c])));
    assert!(kernels(widen::cuda_source()).contains("croq::converted_words<f64, u8>"));
    Ok(())
}
