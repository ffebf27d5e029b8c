//! The functions on rows.

use croq_kernels::*;
use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result};

use crate::support::{POISON, assert_close, assert_fails, floats, matrix, transposed, widened};

type Matrix<T> = Tensor<T, (usize, usize)>;

const EPSILON: f32 = 1e-3;

/// A GPU, or else the checked device.
fn device() -> Result<Device> {
    let device = Device::auto()?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

/// No function here computes such values.
fn poisoned<T: Element>(device: &Device, shape: (usize, usize)) -> Result<Matrix<T>> {
    Tensor::random(device, shape, 50000.0..60000.0, 0)
}

fn by_rows<T>(values: &[f64], length: usize, row: impl Fn(&[f64]) -> Vec<T>) -> Vec<T> {
    values.chunks(length).flat_map(row).collect()
}

/// The row, less `mean`, divided by its root mean square and scaled by `weight`.
fn normalised(row: &[f64], mean: f64, weight: &[f64]) -> Vec<f64> {
    let squares: f64 = row.iter().map(|value| (value - mean).powi(2)).sum();
    let size = (squares / row.len() as f64 + f64::from(EPSILON)).sqrt();
    row.iter().zip(weight).map(|(value, weight)| (value - mean) / size * weight).collect()
}

#[test]
fn rms_norm_takes_strided_rows() -> Result<()> {
    let device = device()?;
    let (wide, _) = floats::<bf16, _>(&device, (45, 120), 1)?;
    let x = wide.narrow(1, 8, 100)?;
    let (weight, weights) = floats::<bf16, _>(&device, shape![100], 2)?;
    let mut y = poisoned(&device, (45, 100))?;
    rms_norm(&x, &weight, &mut y, EPSILON)?;
    let values: Vec<f64> = x.to_vec()?.into_iter().map(f64::from).collect();
    assert_close(&widened(&y)?, &by_rows(&values, 100, |row| normalised(row, 0.0, &weights)), 4e-3);
    assert_fails(rms_norm(&wide, &weight, &mut y, EPSILON), ErrorKind::Argument, &["`x`", "`weight`"]);
    Ok(())
}

#[test]
fn norms_take_rows_that_are_longer_than_a_tile() -> Result<()> {
    check_norms::<{ 2 * 16384 + 72 }>()
}

#[test]
fn norms_take_rows_that_their_threads_do_not_divide() -> Result<()> {
    check_norms::<11008>()?;
    // A block takes three of these, so its tile sticks out below the two rows as well.
    check_norms::<1400>()
}

fn check_norms<const LENGTH: usize>() -> Result<()> {
    let device = device()?;
    let (x, values) = floats::<f16, _>(&device, (2, LENGTH), 1)?;
    let (mut residual, before) = floats::<f16, _>(&device, (2, LENGTH), 2)?;
    let (weight, weights) = floats::<f16, _>(&device, (LENGTH,), 3)?;
    let mut y = poisoned(&device, (2, LENGTH))?;
    add_rms_norm(&x, &weight, &mut residual, &mut y, EPSILON)?;
    let sums: Vec<f64> = values.iter().zip(before).map(|(a, b)| f16::from_f64(a + b).into()).collect();
    assert_eq!(widened(&residual)?, sums);
    assert_close(&widened(&y)?, &by_rows(&sums, LENGTH, |row| normalised(row, 0.0, &weights)), 1e-3);

    // The mean is far from 0, so the padding of the last tile must not count.
    let x = Tensor::<f16, _>::random(&device, (2, LENGTH), 100.0..102.0, 4)?;
    let (bias, biases) = floats::<f16, _>(&device, (LENGTH,), 5)?;
    let mut y = poisoned(&device, (2, LENGTH))?;
    layer_norm(&x, &weight, &bias, &mut y, EPSILON)?;
    let expected = by_rows(&widened(&x)?, LENGTH, |row| {
        let scaled = normalised(row, row.iter().sum::<f64>() / LENGTH as f64, &weights);
        scaled.iter().zip(&biases).map(|(value, bias)| value + bias).collect()
    });
    assert_close(&widened(&y)?, &expected, 2e-3);
    Ok(())
}

#[test]
fn softmax_takes_rows_of_any_length() -> Result<()> {
    let many = device()?.multiprocessors().max(3);
    // The columns that a view leaves out make it strided, which takes the kernel for few rows.
    for (rows, length, gap) in [(37, 101, 0), (2, 70001, 2), (40, 16385, 2)] {
        check_softmax((rows, length), gap, f32::from, 1e-5)?;
    }
    // Of the last two, a cluster holds the first and reads some of the second twice.
    for length in [102, 515, 16387, 33333, 240_001] {
        check_softmax((many, length), 0, f32::from, 1e-5)?;
    }
    for length in [100, 1001, 20000, 65537] {
        check_softmax((many + 8, length), 0, bf16::from_f32, 4e-3)?;
    }
    Ok(())
}

fn check_softmax<T: RowElement + Into<f64>>(
    (rows, length): (usize, usize),
    gap: usize,
    rounded: fn(f32) -> T,
    tolerance: f64,
) -> Result<()> {
    let device = device()?;
    let mut values = Tensor::<f32, _>::random(&device, (rows, length + gap), 90.0..100.0, 1)?.to_vec()?;
    values[..length / 2].fill(f32::NEG_INFINITY);
    values[2 * (length + gap) - gap - 1] = 105.0;
    let values: Vec<T> = values.into_iter().map(rounded).collect();
    let wide = Tensor::from_slice(&device, (rows, length + gap), &values)?;
    let x = wide.narrow(1, 0, length)?;
    let mut y = poisoned(&device, (rows, length))?;
    softmax(&x, &mut y)?;
    let values: Vec<f64> = x.to_vec()?.into_iter().map(Into::into).collect();
    let expected = by_rows(&values, length, |row| {
        let total: f64 = row.iter().map(|value| value.exp()).sum();
        row.iter().map(|value| value.exp() / total).collect()
    });
    for (index, (actual, expected)) in widened(&y)?.into_iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * expected,
            "{length}: {index} is {actual}, not {expected}"
        );
    }
    Ok(())
}

/// Small integers, whose sums are exact in any order, and many of which are equal.
fn whole_numbers(device: &Device, shape: (usize, usize)) -> Result<(Matrix<f32>, Vec<f64>)> {
    let integers = Tensor::<i32, _>::random(device, shape, -500..500, 1)?.to_vec()?;
    let values: Vec<f32> = integers.into_iter().map(|value| value as f32).collect();
    Ok((Tensor::from_slice(device, shape, &values)?, values.into_iter().map(f64::from).collect()))
}

#[test]
fn sums_and_argmax_combine_the_parts_of_a_row() -> Result<()> {
    let device = device()?;
    for (rows, length) in [(3, 9001), (3, 70001), (1, 300_001)] {
        let (x, mut values) = whole_numbers(&device, (rows, length))?;
        let mut sums = Tensor::full(&device, (rows,), f32::NAN)?;
        sum(&x, &mut sums)?;
        assert_eq!(widened(&sums)?, by_rows(&values, length, |row| vec![row.iter().sum::<f64>()]));

        // The last row is all negative, and its best is its last. The one before has no number at all.
        values[(rows - 1) * length..].iter_mut().for_each(|value| *value -= 2000.0);
        values[rows * length - 1] = -1.0;
        values[0] = f64::NAN;
        if rows > 1 {
            values[length..2 * length].fill(f64::NAN);
        }
        let narrowed: Vec<f32> = values.iter().map(|&value| value as f32).collect();
        let mut indices = Tensor::full(&device, (rows,), POISON)?;
        argmax(&Tensor::from_slice(&device, (rows, length), &narrowed)?, &mut indices)?;
        let expected = by_rows(&values, length, |row| {
            let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            vec![row.iter().position(|&value| value == most).unwrap_or(0) as i32]
        });
        assert_eq!(indices.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn prefix_sums_are_right_in_each_replay() -> Result<()> {
    let device = device()?;
    // The last has a tree of two levels, and ends in part of a run.
    for shape @ (_, length) in [(3, 9001), (2, 20001), (1, 20002), (1, 33 * 8192 + 3)] {
        let (input, values) = whole_numbers(&device, shape)?;
        let mut x = Tensor::full(&device, shape, 1.0)?;
        let mut y = poisoned(&device, shape)?;
        let graph = device.capture(|| prefix_sum(&x, &mut y))?;
        graph.launch()?;
        x.copy_from(&input)?;
        graph.launch()?;
        let expected = by_rows(&values, length, |row| {
            let add = |total: &mut f64, value: &f64| {
                *total += value;
                Some(*total)
            };
            row.iter().scan(0.0, add).collect()
        });
        assert_close(&widened(&y)?, &expected, 0.0);
    }
    Ok(())
}

#[test]
fn swiglu_takes_the_halves_of_one_tensor() -> Result<()> {
    let device = device()?;
    let both = Tensor::<bf16, _>::random(&device, (5, 2200), -120.0..20.0, 1)?;
    let mut y = poisoned(&device, (5, 1100))?;
    swiglu(&both.narrow(1, 0, 1100)?, &both.narrow(1, 1100, 1100)?, &mut y)?;
    let expected = by_rows(&widened(&both)?, 2200, |row| {
        row.iter().zip(&row[1100..]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
    });
    assert_close(&widened(&y)?, &expected, 4e-3);
    Ok(())
}

#[test]
fn embedding_and_transpose_move_elements() -> Result<()> {
    let device = device()?;
    let (table, values) = floats::<f16, _>(&device, (131, 2051), 1)?;
    let ids = [130, 0, 7, 7];
    let mut y = poisoned(&device, (4, 2051))?;
    embedding(&table, &Tensor::from_slice(&device, shape![4], &ids)?, &mut y)?;
    assert_eq!(widened(&y)?, matrix(4, 2051, |row, column| values[ids[row] as usize * 2051 + column]));
    for id in [-1, 131] {
        embedding(&table, &Tensor::full(&device, shape![4], id)?, &mut y)?;
        assert_fails(y.to_vec(), ErrorKind::Fault, &[&format!("index {id} is out of bounds")]);
    }

    let mut y = poisoned(&device, (2051, 131))?;
    transpose(&table, &mut y)?;
    assert_eq!(widened(&y)?, transposed(&values, 131, 2051));
    Ok(())
}

#[test]
fn rope_rotates_in_place_and_writes_only_the_slots_of_its_tokens() -> Result<()> {
    const HEADS: usize = 19;
    const KV_HEADS: usize = 17;
    const SIZE: usize = 48;
    const ALL: usize = HEADS + 2 * KV_HEADS;
    let device = device()?;
    let (mut qkv, before) = floats::<bf16, _>(&device, (4, ALL, SIZE), 1)?;
    let rates: Vec<f32> = (0..SIZE / 2).map(|i| 500_000_f32.powf(-2.0 * i as f32 / SIZE as f32)).collect();
    let places = [(1, 0), (0, 4), (-1, 100_000), (1, 5)];
    let pages = [[4, 2], [3, 0]];
    let frequencies = Tensor::from_slice(&device, (SIZE / 2,), &rates)?;
    let sequences = Tensor::from_slice(&device, shape![4], &places.map(|place| place.0))?;
    let mut positions = Tensor::from_slice(&device, shape![4], &places.map(|place| place.1))?;
    let page_table = Tensor::from_slice(&device, shape![2, 2], pages.as_flattened())?;
    let (mut keys, mut expected_keys) = floats::<bf16, _>(&device, (5, 3, KV_HEADS, SIZE), 2)?;
    let (mut values, mut expected_values) = floats::<bf16, _>(&device, (5, 3, KV_HEADS, SIZE), 3)?;
    let graph = device.capture(|| {
        let (mut q, rest) = qkv.split_at_mut(1, HEADS)?;
        let (mut k, v) = rest.split_at_mut(1, KV_HEADS)?;
        rope_and_cache(
            &mut q,
            &mut k,
            &v,
            &frequencies,
            &positions,
            &sequences,
            &page_table,
            &mut keys,
            &mut values,
        )
    })?;
    graph.launch()?;

    let expected = matrix(4 * ALL, SIZE, |head, i| {
        let (sine, cosine) = f64::from(places[head / ALL].1 as f32 * rates[i % (SIZE / 2)]).sin_cos();
        let own = before[head * SIZE + i];
        let other = before[head * SIZE + (i + SIZE / 2) % SIZE];
        let sign = if i < SIZE / 2 { -1.0 } else { 1.0 };
        if head % ALL < HEADS + KV_HEADS { own * cosine + sign * other * sine } else { own }
    });
    let after = widened(&qkv)?;
    assert_close(&after, &expected, 4e-3);
    for (token, &(sequence, position)) in places.iter().enumerate().filter(|(_, place)| place.0 >= 0) {
        let slot = (pages[sequence as usize][position as usize / 3] * 3 + position % 3) as usize;
        for (cache, first) in [(&mut expected_keys, HEADS), (&mut expected_values, HEADS + KV_HEADS)] {
            let count = KV_HEADS * SIZE;
            cache[slot * count..][..count].copy_from_slice(&after[(token * ALL + first) * SIZE..][..count]);
        }
    }
    assert_eq!(widened(&keys)?, expected_keys);
    assert_eq!(widened(&values)?, expected_values);

    positions.copy_from_slice(&[0, 6, 0, 1])?;
    assert_fails(graph.launch().and_then(|()| keys.to_vec()), ErrorKind::Fault, &["page_table"]);
    Ok(())
}

#[test]
fn rope_of_no_tokens_or_no_heads_leaves_the_cache_alone() -> Result<()> {
    let device = device()?;
    let frequencies = Tensor::full(&device, (4,), 0.5)?;
    let page_table = Tensor::zeros(&device, (1, 1))?;
    for [tokens, heads, kv_heads, pages] in [[0, 2, 1, 1], [0, 2, 1, 0], [3, 0, 0, 1]] {
        let (mut q, _) = floats::<bf16, _>(&device, (tokens, heads, 8), 1)?;
        let (mut k, _) = floats::<bf16, _>(&device, (tokens, kv_heads, 8), 2)?;
        let (v, _) = floats::<bf16, _>(&device, k.shape(), 3)?;
        let (mut keys, old_keys) = floats::<bf16, _>(&device, (pages, 4, kv_heads, 8), 4)?;
        let (mut values, old_values) = floats::<bf16, _>(&device, keys.shape(), 5)?;
        let zeros = Tensor::zeros(&device, (tokens,))?;
        rope_and_cache(
            &mut q,
            &mut k,
            &v,
            &frequencies,
            &zeros,
            &zeros,
            &page_table,
            &mut keys,
            &mut values,
        )?;
        assert_eq!((widened(&keys)?, widened(&values)?), (old_keys, old_values));
    }
    device.sync()
}

/// The probability of each token, by sorting.
fn probabilities(logits: &[f32], options: Sampling) -> Vec<f64> {
    let mut sorted: Vec<f32> = logits.iter().copied().filter(|logit| !logit.is_nan()).collect();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let most = sorted[0];
    let weight = |logit: f32| (f64::from(logit - most) / f64::from(options.temperature)).exp();
    if let Some(&least) = sorted.get(options.top_k.wrapping_sub(1)) {
        sorted.retain(|&logit| logit >= least);
    }
    let mut missing = f64::from(options.top_p) * sorted.iter().map(|&logit| weight(logit)).sum::<f64>();
    let is_enough = |logit: &f32| {
        missing -= weight(*logit);
        missing <= 0.0
    };
    let least = sorted.iter().copied().find(is_enough).unwrap_or(sorted[sorted.len() - 1]);
    let weights = logits.iter().map(|&logit| if logit >= least { weight(logit) } else { 0.0 });
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}

#[test]
fn tokens_are_drawn_with_their_probabilities() -> Result<()> {
    const ROWS: usize = 50;
    const REPLAYS: usize = 2;
    const VOCABULARY: usize = 301;
    let device = Device::auto()?;
    let mut row = Tensor::<f32, _>::random(&device, (VOCABULARY,), -9.0..-3.0, 1)?.to_vec()?;
    let chosen = [(300, 2.0), (0, 1.5), (1, 1.0), (77, 1.0), (150, 0.5), (151, 0.2), (5, f32::NAN)];
    chosen.into_iter().for_each(|(token, logit)| row[token] = logit);
    row[200..260].fill(f32::NEG_INFINITY);
    let logits = Tensor::from_slice(&device, (ROWS, VOCABULARY), &row.repeat(ROWS))?;
    let seeds: Vec<u64> = (1000..).take(ROWS).collect();
    let mut state = Tensor::from_slice(&device, (ROWS,), &seeds)?;
    let mut tokens = Tensor::full(&device, (ROWS,), POISON)?;
    for (temperature, top_k, top_p) in
        [(1.0, 0, 1.0), (50.0, 3, 1.0), (50.0, 9, 1.0), (1.0, 0, 0.8), (2.0, 5, 0.5), (0.5, 1000, 0.0)]
    {
        let options = Sampling { temperature, top_k, top_p };
        let graph = device.capture(|| sample(&logits, &mut state, &mut tokens, options))?;
        let mut counts = [0.0; VOCABULARY];
        let mut last = Vec::new();
        for _ in 0..REPLAYS {
            graph.launch()?;
            let drawn = tokens.to_vec()?;
            drawn.iter().for_each(|&token| counts[token as usize] += 1.0);
            assert!(drawn != last || top_p == 0.0, "{options:?} drew the same again");
            last = drawn;
        }
        for (token, (count, probability)) in counts.into_iter().zip(probabilities(&row, options)).enumerate()
        {
            let mean = probability * (ROWS * REPLAYS) as f64;
            let slack = if mean > 0.0 { 4.0 * mean.sqrt() + 1.0 } else { 0.0 };
            assert!((count - mean).abs() <= slack, "{options:?} drew {token} {count} times, not {mean}");
        }
    }

    state.copy_from_slice(&seeds)?;
    sample(&logits, &mut state, &mut tokens, Sampling { temperature: 0.0, ..Sampling::default() })?;
    assert_eq!(tokens.to_vec()?, [300; ROWS]);
    assert_eq!(state.to_vec()?, seeds);
    for (temperature, top_p, name) in [(-1.0, 1.0, "`temperature`"), (1.0, f32::NAN, "`top_p`")] {
        let options = Sampling { temperature, top_k: 0, top_p };
        assert_fails(sample(&logits, &mut state, &mut tokens, options), ErrorKind::Argument, &[name]);
    }
    let result = sample(&logits, &mut state.narrow_mut(0, 0, 1)?, &mut tokens, Sampling::default());
    assert_fails(result, ErrorKind::Argument, &["`state`"]);
    Ok(())
}

#[test]
fn draws_from_a_large_vocabulary_keep_to_their_limits() -> Result<()> {
    const VOCABULARY: usize = 4500;
    let device = device()?;
    let mut values = Tensor::<f32, _>::random(&device, (4, VOCABULARY), -8.0..8.0, 1)?.to_vec()?;
    values[2 * VOCABULARY + 4321] = f32::INFINITY;
    values[3 * VOCABULARY..].fill(f32::NEG_INFINITY);
    let logits = Tensor::from_slice(&device, (4, VOCABULARY), &values)?;
    for (top_k, top_p) in [(3, 1.0), (2000, 0.01)] {
        let options = Sampling { temperature: 0.7, top_k, top_p };
        let mut state = Tensor::from_slice(&device, shape![4], &[1, 2, 3, 4])?;
        let mut tokens = Tensor::full(&device, shape![4], POISON)?;
        sample(&logits, &mut state, &mut tokens, options)?;
        let tokens = tokens.to_vec()?;
        for (row, &token) in values.chunks(VOCABULARY).zip(&tokens[..2]) {
            assert!(probabilities(row, options)[token as usize] > 0.0, "{options:?} drew {token}");
        }
        assert_eq!(tokens[2..], [4321, 0]);
    }
    Ok(())
}

#[test]
fn empty_sizes_work() -> Result<()> {
    let device = device()?;
    for shape @ (rows, length) in [(0, 20001), (0, 0), (3, 0)] {
        let x = Tensor::<f32, _>::zeros(&device, shape)?;
        let weight = Tensor::zeros(&device, (length,))?;
        let mut y = Tensor::zeros(&device, shape)?;
        let mut indices = Tensor::zeros(&device, (rows,))?;
        rms_norm(&x, &weight, &mut y, EPSILON)?;
        add_rms_norm(&x, &weight, &mut Tensor::zeros(&device, shape)?, &mut y, EPSILON)?;
        layer_norm(&x, &weight, &weight, &mut y, EPSILON)?;
        softmax(&x, &mut y)?;
        prefix_sum(&x, &mut y)?;
        swiglu(&x, &x, &mut y)?;
        embedding(&x, &indices, &mut y)?;
        transpose(&x, &mut Tensor::zeros(&device, (length, rows))?)?;
        let mut sums = Tensor::full(&device, (rows,), f32::NAN)?;
        sum(&x, &mut sums)?;
        assert_eq!(sums.to_vec()?, vec![0.0; rows]);
        let drawn = sample(&x, &mut Tensor::zeros(&device, (rows,))?, &mut indices, Sampling::default());
        for result in [drawn, argmax(&x, &mut indices)] {
            if rows == 0 {
                result?
            } else {
                assert_fails(result, ErrorKind::Argument, &["must not be empty"])
            }
        }
    }
    device.sync()
}
