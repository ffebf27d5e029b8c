//! The library's functions on rows. Most are timed beside PyTorch's add, which shows the bandwidth that the card can reach.

use std::cell::RefCell;

use croq_kernels::Sampling;
use croqtile::prelude::*;

use crate::report::Rate;
use crate::sweep::Peer;
use crate::{Bench, Matrix, Result, check};

const EPSILON: f32 = 1e-5;
/// The elements of an input of 256 MB.
const ELEMENTS: usize = 1 << 27;
const LENGTHS: [usize; 12] = [64, 128, 1000, 2880, 3584, 4096, 5120, 8192, 9216, 11008, 13824, 16384];
const ODD_LENGTHS: [usize; 3] = [1001, 4097, 16383];
const VOCABULARIES: [usize; 3] = [32000, 128256, 151936];
const SMALL: [usize; 2] = [13, 200];
const ADD: Peer<'static> =
    Peer { label: "PyTorch's add", name: "add", sizes: &[32768, 4096], rate: Rate::Bytes(3 * 2 * ELEMENTS) };

/// Checks and times one function on an input of this shape.
type Work = fn(&mut Bench, &str, [usize; 2]) -> Result<()>;

pub fn run(bench: &mut Bench) -> Result<()> {
    let rows_of = |length: usize| -> [usize; 2] { [ELEMENTS / length, length] };
    let rows = LENGTHS.map(rows_of);
    let odd_rows = ODD_LENGTHS.map(rows_of);
    let beside_add: Work = |bench, work, size| softmax(bench, work, size, ADD);
    let works: [(&str, Work, &[[usize; 2]]); 17] = [
        ("RMSNorm", rms_norm, &rows),
        ("RMSNorm with a residual", add_rms_norm, &[4096, 16384].map(rows_of)),
        ("LayerNorm", layer_norm, &rows),
        ("softmax", beside_add, &rows),
        ("RMSNorm of odd rows", rms_norm, &odd_rows),
        ("LayerNorm of odd rows", layer_norm, &odd_rows),
        ("softmax of odd rows", beside_add, &odd_rows),
        ("softmax of long rows", beside_add, &[[2048, 50257]]),
        ("softmax of long rows", beside_add, &VOCABULARIES.map(rows_of)),
        ("softmax of few rows", softmax_of_few_rows, &[[64, 131072]]),
        ("SwiGLU", swiglu, &[[4096, 28672]]),
        ("transpose", transpose, &[rows_of(8192)]),
        ("sum", sum, &[128, 4096, ELEMENTS].map(rows_of)),
        ("argmax", argmax, &[[1024, 128256]]),
        ("prefix sum", prefix_sum, &[[1, 1 << 28]]),
        ("RoPE", rope, &[[21845, 48 * 128]]),
        ("sampling", sample, &[[1, 128256], [64, 128256]]),
    ];
    for (name, work, sizes) in works {
        for &[m, n] in if bench.is_small { &[SMALL] } else { sizes } {
            let name = format!("Library {name}: {m}×{n}");
            if bench.wants(&name) {
                work(bench, &name, [m, n])?;
            }
        }
    }
    Ok(())
}

fn widened(values: &[bf16]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}

/// Requires that `y` holds the rows that `exact` gives from their numbers.
fn check_rows(y: &Matrix, tolerance: f64, exact: impl Fn(usize) -> Vec<f64>) -> Result<()> {
    let length = y.shape().1;
    let last = RefCell::new((usize::MAX, Vec::new()));
    check(y, tolerance, |index| {
        let (row, results) = &mut *last.borrow_mut();
        if std::mem::replace(row, index / length) != index / length {
            *results = exact(*row);
        }
        results[index % length]
    })
}

/// Checks and times a function of which `exact` gives one row from that of the input.
fn on_rows(
    bench: &mut Bench,
    work: &str,
    [m, n]: [usize; 2],
    peer: Peer<'_>,
    function: &dyn Fn(&Matrix, &mut Matrix) -> croqtile::Result<()>,
    exact: &dyn Fn(&[f64]) -> Vec<f64>,
) -> Result<()> {
    let bytes = 2 * 2 * m * n;
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![m, n])?;
    function(&x, &mut y)?;
    check_rows(&y, 1e-3 / n as f64, |row| exact(&widened(&values[row * n..][..n])))?;
    let mut copies = vec![(x, y)];
    for _ in 1..bench.copies(bytes) {
        copies
            .push((Tensor::from_slice(&bench.device, shape![m, n], &values)?, bench.poisoned(shape![m, n])?));
    }
    bench.in_graphs(work, Rate::Bytes(bytes), peer, copies.len(), &mut |copy| {
        let (x, y) = &mut copies[copy];
        function(x, y)
    })
}

/// The row, less `mean`, divided by its root mean square and scaled by `weights`.
fn normalised(row: &[f64], mean: f64, weights: &[bf16]) -> Vec<f64> {
    let squares: f64 = row.iter().map(|value| (value - mean).powi(2)).sum();
    let size = (squares / row.len() as f64 + f64::from(EPSILON)).sqrt();
    row.iter().zip(weights).map(|(value, weight)| (value - mean) / size * weight.to_f64()).collect()
}

fn rms_norm(bench: &mut Bench, work: &str, size @ [_, n]: [usize; 2]) -> Result<()> {
    let (weight, weights) = bench.input::<bf16, _>(shape![n], 2)?;
    on_rows(bench, work, size, ADD, &|x, y| croq_kernels::rms_norm(x, &weight, y, EPSILON), &|row| {
        normalised(row, 0.0, &weights)
    })
}

fn add_rms_norm(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (weight, weights) = bench.input::<bf16, _>(shape![n], 2)?;
    let (mut residual, before) = bench.input::<bf16, _>(shape![m, n], 3)?;
    let mut y = bench.poisoned(shape![m, n])?;
    croq_kernels::add_rms_norm(&x, &weight, &mut residual, &mut y, EPSILON)?;
    check_rows(&y, 1e-6, |row| {
        let sums: Vec<f64> = (row * n..(row + 1) * n).map(|at| (values[at] + before[at]).to_f64()).collect();
        normalised(&sums, 0.0, &weights)
    })?;
    bench.in_graphs(work, Rate::Bytes(4 * 2 * m * n), ADD, 1, &mut |_| {
        croq_kernels::add_rms_norm(&x, &weight, &mut residual, &mut y, EPSILON)
    })
}

fn layer_norm(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (weight, weights) = bench.input::<bf16, _>(shape![n], 2)?;
    let (bias, biases) = bench.input::<bf16, _>(shape![n], 3)?;
    let mut y = bench.poisoned(shape![m, n])?;
    croq_kernels::layer_norm(&x, &weight, &bias, &mut y, EPSILON)?;
    check_rows(&y, 1e-5, |row| {
        let row = widened(&values[row * n..][..n]);
        let scaled = normalised(&row, row.iter().sum::<f64>() / n as f64, &weights);
        scaled.iter().zip(&biases).map(|(value, bias)| value + bias.to_f64()).collect()
    })?;
    bench.in_graphs(work, Rate::Bytes(2 * 2 * m * n), ADD, 1, &mut |_| {
        croq_kernels::layer_norm(&x, &weight, &bias, &mut y, EPSILON)
    })
}

fn softmax(bench: &mut Bench, work: &str, size: [usize; 2], peer: Peer<'_>) -> Result<()> {
    on_rows(bench, work, size, peer, &|x, y| croq_kernels::softmax(x, y), &|row| {
        let powers: Vec<f64> = row.iter().map(|value| value.exp()).collect();
        let total: f64 = powers.iter().sum();
        powers.iter().map(|power| power / total).collect()
    })
}

fn softmax_of_few_rows(bench: &mut Bench, work: &str, size @ [m, n]: [usize; 2]) -> Result<()> {
    let rate = Rate::Bytes(2 * 2 * m * n);
    softmax(bench, work, size, Peer { label: "torch.compile", name: "rows_softmax", sizes: &size, rate })
}

fn swiglu(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let half = n / 2;
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (gate, up) = (x.narrow(1, 0, half)?, x.narrow(1, half, half)?);
    let mut y = bench.poisoned(shape![m, half])?;
    croq_kernels::swiglu(&gate, &up, &mut y)?;
    check(&y, 1e-6, |index| {
        let [gate, up] = [0, half].map(|first| values[index / half * n + first + index % half].to_f64());
        gate / (1.0 + (-gate).exp()) * up
    })?;
    bench.in_graphs(work, Rate::Bytes(3 * 2 * m * half), ADD, 1, &mut |_| {
        croq_kernels::swiglu(&gate, &up, &mut y)
    })
}

fn transpose(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![n, m])?;
    croq_kernels::transpose(&x, &mut y)?;
    check(&y, 0.0, |index| values[index % m * n + index / m].to_f64())?;
    bench.in_graphs(work, Rate::Bytes(2 * 2 * m * n), ADD, 1, &mut |_| croq_kernels::transpose(&x, &mut y))
}

/// Some rows from all over a matrix, with the last among them.
fn some_rows(rows: usize) -> impl Iterator<Item = usize> {
    (0..rows).rev().step_by(rows.div_ceil(50))
}

fn sum(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut sums = Tensor::full(&bench.device, shape![m], f32::NAN)?;
    croq_kernels::sum(&x, &mut sums)?;
    let actual = sums.to_vec()?;
    for row in some_rows(m) {
        let exact: f64 = values[row * n..][..n].iter().map(|value| value.to_f64()).sum();
        let is_close = (f64::from(actual[row]) - exact).abs() <= 1e-4 * (exact.abs() + (n as f64).sqrt());
        if !is_close {
            return Err(format!("the sum of row {row} is {}, not {exact}", actual[row]).into());
        }
    }
    bench.in_graphs(work, Rate::Bytes(2 * m * n + 4 * m), ADD, 1, &mut |_| croq_kernels::sum(&x, &mut sums))
}

fn argmax(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut indices = Tensor::full(&bench.device, shape![m], -1)?;
    croq_kernels::argmax(&x, &mut indices)?;
    let actual = indices.to_vec()?;
    for row in some_rows(m) {
        let values = &values[row * n..][..n];
        let exact = (0..n).fold(0, |best, index| if values[index] > values[best] { index } else { best });
        if actual[row] != exact as i32 {
            return Err(format!("the argmax of row {row} is {}, not {exact}", actual[row]).into());
        }
    }
    bench.in_graphs(work, Rate::Bytes(2 * m * n), ADD, 1, &mut |_| croq_kernels::argmax(&x, &mut indices))
}

fn prefix_sum(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let count = m * n;
    let (x, values) = bench.input::<f32, _>(shape![1, count], 1)?;
    let mut y = Tensor::full(&bench.device, shape![1, count], f32::NAN)?;
    croq_kernels::prefix_sum(&x, &mut y)?;
    let first = y.to_vec()?;
    let mut exact = 0.0;
    for (index, (&actual, &value)) in first.iter().zip(&values).enumerate() {
        exact += f64::from(value);
        let is_close = (f64::from(actual) - exact).abs() <= 1e-5 * (exact.abs() + (count as f64).sqrt());
        if !is_close {
            return Err(format!("prefix sum {index} is {actual}, not {exact}").into());
        }
    }
    let rate = Rate::Bytes(2 * 4 * count);
    let peer = Peer { label: "PyTorch", name: "rows_cumsum", sizes: &[count], rate };
    bench.in_graphs(work, rate, peer, 1, &mut |_| croq_kernels::prefix_sum(&x, &mut y))?;
    if y.to_vec()? == first { Ok(()) } else { Err("two runs of the prefix sum differ".into()) }
}

/// Each token has four heads of queries for each one of keys, and all the tokens are of one sequence.
fn rope(bench: &mut Bench, work: &str, [tokens, width]: [usize; 2]) -> Result<()> {
    const PAGE_SIZE: usize = 16;
    let size = if bench.is_small { 16 } else { 128 };
    let kv_heads = width / size / 6;
    let pages = tokens.div_ceil(PAGE_SIZE);
    let device = bench.device.clone();
    let (mut qkv, before) = bench.input::<bf16, _>(shape![tokens, 6 * kv_heads, size], 1)?;
    let (frequencies, rates) = bench.input::<f32, _>(shape![size / 2], 2)?;
    let counting: Vec<i32> = (0..tokens as i32).collect();
    let positions = Tensor::from_slice(&device, shape![tokens], &counting)?;
    let sequences = Tensor::zeros(&device, shape![tokens])?;
    let page_table = Tensor::from_slice(&device, shape![1, pages], &counting[..pages])?;
    let mut keys = Tensor::zeros(&device, shape![pages, PAGE_SIZE, kv_heads, size])?;
    let mut values = Tensor::zeros(&device, keys.shape())?;
    let mut call = |keys: &mut Tensor<bf16, (usize, usize, usize, usize)>| -> croqtile::Result<()> {
        let (mut q, rest) = qkv.split_at_mut(1, 4 * kv_heads)?;
        let (mut k, v) = rest.split_at_mut(1, kv_heads)?;
        croq_kernels::rope_and_cache(
            &mut q,
            &mut k,
            &v,
            &frequencies,
            &positions,
            &sequences,
            &page_table,
            keys,
            &mut values,
        )
    };
    call(&mut keys)?;
    let row = kv_heads * size;
    check(&keys, 1e-6, |index| {
        let (token, place) = (index / row, index % row);
        let Some(head) = before.get((6 * token + 4) * row + place / size * size..) else { return 0.0 };
        let pair = place % (size / 2);
        let (sine, cosine) = f64::from(token as f32 * rates[pair]).sin_cos();
        let [low, high] = [pair, pair + size / 2].map(|at| head[at].to_f64());
        if place % size == pair { low * cosine - high * sine } else { high * cosine + low * sine }
    })?;
    // It reads six parts of each token, writes five of them back, and caches two.
    bench.in_graphs(work, Rate::Bytes(13 * 2 * tokens * row), ADD, 1, &mut |_| call(&mut keys))
}

/// The logits have just been written in an engine, so they stay in L2 here.
fn sample(bench: &mut Bench, work: &str, size @ [m, n]: [usize; 2]) -> Result<()> {
    const OPTIONS: Sampling = Sampling { temperature: 0.8, top_k: 50, top_p: 0.9 };
    let (_, uniform) = bench.input::<f32, _>(shape![m, n], 1)?;
    // These have a thin tail of high values, as a model's logits do.
    let values: Vec<bf16> = uniform.iter().map(|value| bf16::from_f32(-(value.abs() + 1e-7).ln())).collect();
    let logits = Tensor::from_slice(&bench.device, shape![m, n], &values)?;
    let mut state = Tensor::from_slice(&bench.device, shape![m], &(0..m as u64).collect::<Vec<u64>>())?;
    let mut tokens = Tensor::full(&bench.device, shape![m], -1)?;
    croq_kernels::sample(&logits, &mut state, &mut tokens, OPTIONS)?;
    for (row, token) in values.chunks(n).zip(tokens.to_vec()?) {
        let rank = row.get(token as usize).map(|drawn| row.iter().filter(|logit| *logit > drawn).count());
        if rank.is_none_or(|rank| rank >= OPTIONS.top_k) {
            return Err(format!("token {token} is not among the top {}", OPTIONS.top_k).into());
        }
    }
    let rate = Rate::Bytes(2 * m * n);
    let peer = Peer { label: "PyTorch", name: "rows_sample", sizes: &size, rate };
    bench.in_graphs(work, rate, peer, 1, &mut |_| {
        croq_kernels::sample(&logits, &mut state, &mut tokens, OPTIONS)
    })
}
