//! The library's attention: prefill at many lengths, and paged decoding.

use croq_kernels::{AttentionMask, AttentionOptions, PagedAttentionOptions, attention, paged_attention};
use croqtile::prelude::*;

use crate::report::Rate;
use crate::sweep::Peer;
use crate::{Bench, Result};

type Tokens = Tensor<bf16, (usize, usize, usize)>;

const PAGE_SIZE: usize = 16;
/// This many rows of a result are compared with sums in f64.
const CHECKED_ROWS: usize = 24;
/// The scores are this many times the usual ones, so that a few keys stand out, as they do in a model.
const SHARPNESS: f32 = 8.0;

pub fn run(bench: &mut Bench) -> Result<()> {
    if bench.is_small {
        prefill(bench, [140, 1, 128], &[70])?;
        return decode(bench, [2, 48, 2, 1, 128]);
    }
    for size in [64, 128] {
        prefill(bench, [16384, 2048 / size, size], &[512, 1024, 2048, 4096, 8192, 16384])?;
    }
    decode(bench, [32, 4096, 32, 8, 128])?;
    decode(bench, [1, 32768, 32, 8, 128])
}

/// Cuts the same tokens into sequences of each of the `lengths`.
fn prefill(bench: &mut Bench, [tokens, heads, size]: [usize; 3], lengths: &[usize]) -> Result<()> {
    let shape = shape![tokens, heads, size];
    let mut inputs = None;
    for (length, is_causal) in lengths.iter().flat_map(|&length| [(length, true), (length, false)]) {
        let batch = tokens / length;
        let (name, mask) =
            if is_causal { ("causal", AttentionMask::Causal) } else { ("full", AttentionMask::Full) };
        let work = format!("Library prefill: {name} {batch}×{heads}×{length}×{size}");
        if !bench.wants(&work) {
            continue;
        }
        let [(q, queries), (k, keys), (v, values)] = match &mut inputs {
            Some(known) => &*known,
            None => inputs.insert([bench.input(shape, 1)?, bench.input(shape, 2)?, bench.input(shape, 3)?]),
        };
        let starts: Vec<i32> = (0..=batch).map(|sequence| (sequence * length) as i32).collect();
        let starts = Tensor::from_slice(&bench.device, shape![batch + 1], &starts)?;
        let options = AttentionOptions { mask, scale: Some(scale(size)) };
        let mut out = bench.poisoned(shape)?;
        attention(q, k, v, &starts, &starts, &mut out, &options)?;
        check(&out, [queries, keys, values], |token, head| {
            let first = token - token % length;
            let end = if is_causal { token + 1 } else { first + length };
            (first..end).map(|key| key * heads + head).collect()
        })?;

        let rate = Rate::Operations((4 * tokens * heads * length * size) >> u32::from(is_causal));
        let (label, name) = if bench.has_wgmma {
            ("cuDNN", "cudnn_attention")
        } else {
            ("FlashAttention-2", "flash_attention")
        };
        let peer = Peer { label, name, sizes: &[batch, heads, length, size, is_causal.into()], rate };
        // One set of operands is already larger than L2.
        bench.in_graphs(&work, rate, peer, 1, &mut |_| {
            attention(q, k, v, &starts, &starts, &mut out, &options)
        })?;
    }
    Ok(())
}

fn decode(bench: &mut Bench, sizes: [usize; 5]) -> Result<()> {
    let [sequences, length, heads, kv_heads, size] = sizes;
    let work =
        format!("Library paged decoding: {sequences}×{length}, {heads} and {kv_heads} heads of {size}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let pages = sequences * length / PAGE_SIZE;
    let (q, queries) = bench.input(shape![sequences, heads, size], 1)?;
    let (k, keys) = bench.input(shape![pages, PAGE_SIZE, kv_heads, size], 2)?;
    let (v, values) = bench.input(k.shape(), 3)?;
    // A step of a prime scatters the pages.
    let table: Vec<i32> = (0..pages).map(|entry| (entry * 7919 % pages) as i32).collect();
    let page_table = Tensor::from_slice(&bench.device, shape![sequences, length / PAGE_SIZE], &table)?;
    let lengths = Tensor::full(&bench.device, shape![sequences], length as i32)?;
    let options = PagedAttentionOptions { window: None, scale: Some(scale(size)) };
    let mut out = bench.poisoned(q.shape())?;
    paged_attention(&q, &k, &v, &page_table, &lengths, &mut out, &options)?;
    check(&out, [&queries, &keys, &values], |sequence, head| {
        let slot =
            |token: usize| -> usize { table[token / PAGE_SIZE] as usize * PAGE_SIZE + token % PAGE_SIZE };
        (sequence * length..)
            .take(length)
            .map(|token| slot(token) * kv_heads + head * kv_heads / heads)
            .collect()
    })?;

    let bytes = 2 * size_of_val(&keys[..]);
    let mut caches = vec![(k, v)];
    for _ in 1..bench.copies(bytes / 2) {
        let shape = caches[0].0.shape();
        caches.push((bench.input(shape, 4)?.0, bench.input(shape, 5)?.0));
    }
    let rate = Rate::Bytes(bytes);
    let peer = Peer { label: "cuDNN, not paged", name: "cudnn_decoding", sizes: &sizes, rate };
    bench.in_graphs(&work, rate, peer, caches.len(), &mut |copy| {
        paged_attention(&q, &caches[copy].0, &caches[copy].1, &page_table, &lengths, &mut out, &options)
    })
}

fn scale(size: usize) -> f32 {
    SHARPNESS / (size as f32).sqrt()
}

/// Requires that every element was written, and that some rows are right. `seen` gives the rows of the keys for a token and a head.
fn check(
    out: &Tokens,
    [queries, keys, values]: [&[bf16]; 3],
    seen: impl Fn(usize, usize) -> Vec<usize>,
) -> Result<()> {
    let (tokens, heads, size) = out.shape();
    let actual = out.to_vec()?;
    if let Some(index) = actual.iter().position(|value| value.is_nan() || value.to_f32().abs() > 2.0) {
        return Err(format!("element {index} of {out:?} is {}", actual[index]).into());
    }
    for row in (0..CHECKED_ROWS).map(|sample| sample * (tokens * heads - 1) / (CHECKED_ROWS - 1)) {
        let mut sums = vec![0.0; size];
        let mut total = 0.0;
        for key in seen(row / heads, row % heads) {
            let pairs = queries[row * size..][..size].iter().zip(&keys[key * size..]);
            let score: f64 = pairs.map(|(query, key)| f64::from(query.to_f32() * key.to_f32())).sum();
            let weight = (score * f64::from(scale(size))).exp();
            total += weight;
            for (sum, value) in sums.iter_mut().zip(&values[key * size..]) {
                *sum += weight * f64::from(value.to_f32());
            }
        }
        for (actual, expected) in actual[row * size..].iter().zip(sums.iter().map(|sum| sum / total)) {
            // The weights are rounded to bf16 on their way to the tensor cores.
            if (actual.to_f64() - expected).abs() > expected.abs() / 256.0 + 3e-3 {
                return Err(format!("row {row} of {out:?} has {actual}, not {expected}").into());
            }
        }
    }
    Ok(())
}
