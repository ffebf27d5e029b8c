//! The products with 4-bit weights, with block scales and in groups.

use croq_kernels::{HalfFloat, Int4Weights, block_scaled_gemm, grouped_gemm, int4_gemm, quantise_e4m3};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{assert_fails, floats, matrix, widened};

type Matrix<T> = Tensor<T, (usize, usize)>;

/// At most about this many elements of a product are compared with their sums.
const SAMPLES: usize = 3000;

fn device() -> Result<Device> {
    let device = Device::auto()?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

fn poisoned<T: HalfFloat>(device: &Device, rows: usize, columns: usize) -> Result<Matrix<T>> {
    Tensor::random(device, shape![rows, columns], 30_000.0..40_000.0, 0)
}

fn dot(a: &[f64], b: &[f64], [row, column]: [usize; 2], k: usize) -> f64 {
    a[row * k..][..k].iter().zip(&b[column * k..][..k]).map(|(a, b)| a * b).sum()
}

/// All the elements are written, and a sample is within `tolerance` of `exact(row, column)`, beyond the rounding to bf16.
#[track_caller]
fn check(values: &[f64], columns: usize, tolerance: f64, exact: impl Fn(usize, usize) -> f64) {
    assert_eq!(values.iter().position(|value| value.is_nan() || value.abs() > 20_000.0), None);
    let step = (values.len() / SAMPLES + 1..).find(|step| *step == 1 || !(2 * columns).is_multiple_of(*step));
    for (index, value) in values.iter().enumerate().rev().step_by(step.unwrap()) {
        let expected = exact(index / columns, index % columns);
        assert!(
            (value - expected).abs() <= expected.abs() / 256.0 + tolerance,
            "element {index}, with {columns} columns, is {value}, not {expected}"
        );
    }
}

/// Random packed weights, with their exact values.
fn int4_weights<T: HalfFloat + Into<f64>>(
    device: &Device,
    [n, k]: [usize; 2],
    group_size: usize,
) -> Result<(Int4Weights<T>, Vec<f64>)> {
    let codes = Tensor::<i8, _>::random(device, shape![n, k], -8..8, 1)?;
    let (scales, factors) = floats::<T, _>(device, shape![n, k / group_size], 2)?;
    let values =
        widened(&codes)?.iter().enumerate().map(|(i, code)| code * factors[i / group_size]).collect();
    Ok((Int4Weights::pack(&codes, &scales, group_size)?, values))
}

fn check_int4<T: HalfFloat + Into<f64>>([m, n, k]: [usize; 3], group_size: usize) -> Result<()> {
    let device = device()?;
    let (weights, right) = int4_weights::<T>(&device, [n, k], group_size)?;
    let (x, left) = floats::<T, _>(&device, shape![m, k], 3)?;
    let mut y = poisoned::<T>(&device, m, n)?;
    int4_gemm(&x, &weights, &mut y)?;
    check(&widened(&y)?, n, 0.02, |row, column| dot(&left, &right, [row, column], k));
    Ok(())
}

#[test]
fn int4_products_are_right_for_each_blocking() -> Result<()> {
    let blocks = device()?.multiprocessors();
    // The first two go round their rings of stages.
    check_int4::<bf16>([11, 224 * blocks - 5, 1664], 128)?;
    check_int4::<bf16>([61, 192 * blocks - 3, 1152], 128)?;
    check_int4::<f16>([13, 64 * blocks - 29, 672], 32)?;
    // Two of its four sets of warps have no turn.
    check_int4::<bf16>([7, 96 * blocks - 1, 384], 128)?;
    check_int4::<f16>([27, 128 * blocks - 7, 608], 32)?;
    check_int4::<f16>([250, 64 * (blocks / 2) - 3, 320], 64)?;
    check_int4::<f16>([515, 24, 96], 32)?;
    for size in [[1, 27, 1216], [0, 27, 64], [3, 0, 64], [3, 27, 0], [32, 64 * blocks, 0]] {
        check_int4::<bf16>(size, 64)?;
    }
    Ok(())
}

#[test]
fn int4_products_take_misaligned_rows_inside_a_graph() -> Result<()> {
    let device = device()?;
    let (weights, right) = int4_weights::<bf16>(&device, [27, 192], 64)?;
    let (wide, _) = floats::<bf16, _>(&device, shape![5, 197], 3)?;
    let x = wide.narrow(1, 3, 192)?;
    let left: Vec<f64> = x.to_vec()?.into_iter().map(Into::into).collect();
    let mut y = poisoned::<bf16>(&device, 5, 27)?;
    device.capture(|| int4_gemm(&x, &weights, &mut y))?.launch()?;
    check(&widened(&y)?, 27, 0.02, |row, column| dot(&left, &right, [row, column], 192));
    Ok(())
}

#[test]
fn quantised_weights_are_within_half_a_step() -> Result<()> {
    let device = device()?;
    let (_, mut values) = floats::<bf16, _>(&device, shape![35, 192], 1)?;
    values[64..128].fill(0.0);
    let narrow: Vec<bf16> = values.iter().copied().map(bf16::from_f64).collect();
    let weights = Int4Weights::quantise(&Tensor::from_slice(&device, shape![35, 192], &narrow)?, 64)?;
    assert_eq!((weights.dims(), weights.group_size()), ([35, 192], 64));
    let mut out = poisoned::<bf16>(&device, 35, 192)?;
    weights.dequantise(&mut out)?;
    for (found, group) in widened(&out)?.chunks(64).zip(values.chunks(64)) {
        let step = group.iter().map(|value| (value / 7.0).max(value / -8.0)).fold(0.0, f64::max);
        assert!(found.iter().zip(group).all(|(found, value)| (found - value).abs() <= step * 0.54));
    }
    Ok(())
}

#[test]
fn block_scaled_products_are_right_for_each_tile() -> Result<()> {
    let device = device()?;
    let blocks = device.multiprocessors();
    let wide = [250, 256 * (blocks / 2) - 8, 656];
    let square = [120, 128 * blocks - 8, 272];
    let narrow = [3, 64 * blocks + 8, 144];
    let tall = [120, 64 * blocks - 8, 272];
    let small = [3, 64 * blocks - 8, 144];
    for [m, n, k] in [wide, square, narrow, tall, small, [70, 131, 133], [0, 8, 16], [3, 0, 16], [3, 8, 0]] {
        let steps = k.div_ceil(128);
        let (a, left) = floats::<F8E4M3, _>(&device, shape![m, k], 1)?;
        let (b, right) = floats::<F8E4M3, _>(&device, shape![n, k], 2)?;
        let (a_scales, by_row) = floats::<f32, _>(&device, shape![m, steps], 3)?;
        let (b_scales, by_block) = floats::<f32, _>(&device, shape![n.div_ceil(128), steps], 4)?;
        let left = matrix(m, k, |i, j| left[i * k + j] * by_row[i * steps + j / 128]);
        let right = matrix(n, k, |i, j| right[i * k + j] * by_block[i / 128 * steps + j / 128]);
        let mut c = poisoned::<bf16>(&device, m, n)?;
        block_scaled_gemm(&a, &a_scales, &b, &b_scales, &mut c)?;
        check(&widened(&c)?, n, 0.02, |row, column| dot(&left, &right, [row, column], k));
    }
    Ok(())
}

#[test]
fn e4m3_codes_times_their_scales_are_near_the_input() -> Result<()> {
    let device = device()?;
    let [m, k] = [130, 144];
    let (_, noise) = floats::<f16, _>(&device, shape![m, k], 1)?;
    let values = matrix(m, k, |i, j| f16::from_f64(noise[i * k + j] * i as f64));
    let x = Tensor::from_slice(&device, shape![m, k], &values)?;
    for block_rows in [1, 128] {
        let mut codes = Tensor::full(&device, shape![m, k], F8E4M3::NAN)?;
        let mut scales = Tensor::full(&device, shape![m.div_ceil(block_rows), 2], f32::NAN)?;
        quantise_e4m3(&x, &mut codes, &mut scales, block_rows)?;
        let scales = widened(&scales)?;
        let mut largest = vec![0.0_f64; scales.len()];
        for (index, (code, value)) in widened(&codes)?.into_iter().zip(&values).enumerate() {
            let block = index / k / block_rows * 2 + index % k / 128;
            let value = value.to_f64();
            assert!((code * scales[block] - value).abs() <= value.abs() / 15.9 + scales[block] / 1000.0);
            largest[block] = largest[block].max(value.abs());
        }
        assert!(scales.iter().zip(largest).all(|(scale, size)| (scale * 448.0 - size).abs() < 1e-4));
    }
    Ok(())
}

#[test]
fn empty_matrices_are_quantised() -> Result<()> {
    let device = device()?;
    for [rows, columns] in [[0, 128], [3, 0], [0, 0]] {
        let (x, _) = floats::<bf16, _>(&device, shape![rows, columns], 1)?;
        let weights = Int4Weights::quantise(&x, 64)?;
        assert_eq!(weights.dims(), [rows, columns]);
        weights.dequantise(&mut poisoned::<bf16>(&device, rows, columns)?)?;
        for block_rows in [1, 128] {
            let mut codes = Tensor::zeros(&device, shape![rows, columns])?;
            let mut scales = Tensor::zeros(&device, shape![rows.div_ceil(block_rows), columns / 128])?;
            quantise_e4m3(&x, &mut codes, &mut scales, block_rows)?;
        }
    }
    device.sync()
}

#[test]
fn grouped_products_write_the_rows_of_their_groups() -> Result<()> {
    let device = device()?;
    let blocks = device.multiprocessors();
    let cases: [(&[i32], [usize; 3]); 8] = [
        (&[130, 250], [384, 256 * (blocks / 2) - 8, 136]),
        (&[0, 3, 0, 70, 1, 0], [77, 136, 200]),
        // A group of more than one band of tiles.
        (&[1090, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], [1093, 131, 9]),
        (&[0, 0], [5, 8, 8]),
        (&[], [5, 8, 8]),
        (&[0], [0, 8, 8]),
        (&[2], [2, 0, 8]),
        (&[2], [2, 8, 0]),
    ];
    for (sizes, [m, n, k]) in cases {
        let (a, left) = floats::<bf16, _>(&device, shape![m, k], 1)?;
        let (b, right) = floats::<bf16, _>(&device, shape![sizes.len(), n, k], 2)?;
        let mut c = poisoned::<bf16>(&device, m, n)?;
        let before = widened(&c)?;
        let on_device = Tensor::from_slice(&device, shape![sizes.len()], sizes)?;
        device.capture(|| grouped_gemm(&a, &b, &on_device, &mut c))?.launch()?;
        let groups: Vec<usize> =
            sizes.iter().enumerate().flat_map(|(g, &size)| vec![g; size as usize]).collect();
        let values = widened(&c)?;
        let (written, rest) = values.split_at(groups.len() * n);
        check(written, n, 1e-3, |row, column| dot(&left, &right, [row, groups[row] * n + column], k));
        assert_eq!(rest, &before[written.len()..]);
    }
    Ok(())
}

#[test]
fn bad_sizes_of_groups_and_bad_codes_are_faults() -> Result<()> {
    let device = device()?;
    let a = poisoned::<bf16>(&device, 9, 8)?;
    let b = Tensor::<bf16, _>::zeros(&device, shape![3, 8, 8])?;
    for (sizes, cause) in [([4, -1, 2], "negative"), ([4, 4, 2], "at most"), ([i32::MAX; 3], "at most")] {
        let mut c = poisoned::<bf16>(&device, 9, 8)?;
        grouped_gemm(&a, &b, &Tensor::from_slice(&device, shape![3], &sizes)?, &mut c)?;
        assert_fails(c.to_vec(), ErrorKind::Fault, &["`sizes`", cause]);
    }
    let codes = Tensor::full(&device, shape![2, 64], 8)?;
    let weights = Int4Weights::pack(&codes, &poisoned::<bf16>(&device, 2, 1)?, 64)?;
    let mut out = poisoned::<bf16>(&device, 2, 64)?;
    weights.dequantise(&mut out)?;
    assert_fails(out.to_vec(), ErrorKind::Fault, &["`codes`", "from -8 to 7"]);
    Ok(())
}

#[test]
fn a_wrong_shape_names_its_argument() -> Result<()> {
    let device = device()?;
    let half = |rows, columns| poisoned::<bf16>(&device, rows, columns).unwrap();
    let e4m3 =
        |rows: usize, columns: usize| Tensor::<F8E4M3, _>::zeros(&device, shape![rows, columns]).unwrap();
    let scales =
        |rows: usize, columns: usize| Tensor::<f32, _>::zeros(&device, shape![rows, columns]).unwrap();
    let (weights, _) = int4_weights::<bf16>(&device, [8, 64], 64)?;
    let codes = Tensor::<i8, _>::zeros(&device, shape![8, 64])?;
    let b = Tensor::<bf16, _>::zeros(&device, shape![2, 8, 16])?;
    let sizes = |groups: usize| Tensor::<i32, _>::zeros(&device, shape![groups]).unwrap();
    let scaled = |a_scales, b_scales| {
        block_scaled_gemm(&e4m3(2, 16), &a_scales, &e4m3(8, 16), &b_scales, &mut half(2, 8))
    };
    let cases = [
        (int4_gemm(&half(2, 128), &weights, &mut half(2, 8)), "`x`"),
        (int4_gemm(&half(2, 63), &weights, &mut half(2, 8)), "`x`"),
        (int4_gemm(&half(2, 64), &weights, &mut half(2, 9)), "`y`"),
        (int4_gemm(&half(2, 64), &weights, &mut half(3, 8)), "`y`"),
        (weights.dequantise(&mut half(8, 128)), "`out`"),
        (Int4Weights::quantise(&half(8, 96), 64).map(drop), "`weights`"),
        (Int4Weights::quantise(&half(8, 96), 48).map(drop), "`group_size`"),
        (Int4Weights::quantise(&half(8, 96), 0).map(drop), "`group_size`"),
        (Int4Weights::pack(&codes, &half(8, 1), 32).map(drop), "`scales`"),
        (scaled(scales(2, 2), scales(1, 1)), "`a_scales`"),
        (scaled(scales(2, 1), scales(8, 1)), "`b_scales`"),
        (quantise_e4m3(&half(2, 16), &mut e4m3(2, 16), &mut scales(2, 1), 128), "`scales`"),
        (quantise_e4m3(&half(2, 16), &mut e4m3(2, 16), &mut scales(2, 1), 0), "`block_rows`"),
        (grouped_gemm(&half(4, 16), &b, &sizes(3), &mut half(4, 8)), "`sizes`"),
        (grouped_gemm(&half(4, 16), &b, &sizes(2), &mut half(4, 16)), "`c`"),
    ];
    for (result, name) in cases {
        assert_fails(result, ErrorKind::Argument, &[name]);
    }
    Ok(())
}
