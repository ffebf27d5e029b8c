use std::ops::Range;

use croq_kernels::{
    AttentionElement, AttentionMask, AttentionOptions, PagedAttentionOptions, attention, paged_attention,
};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{assert_close, assert_fails, floats, widened};

const POISON: f64 = 4096.0;

trait Half: AttentionElement + prefill::attention::Instantiated + Into<f64> {
    const TOLERANCE: f64;
    fn of(value: f64) -> Self;
}

impl Half for f16 {
    const TOLERANCE: f64 = 1e-3;
    fn of(value: f64) -> f16 {
        f16::from_f64(value)
    }
}

impl Half for bf16 {
    const TOLERANCE: f64 = 6e-3;
    fn of(value: f64) -> bf16 {
        bf16::from_f64(value)
    }
}

fn device() -> Result<Device> {
    let device = Device::auto()?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

fn random<T: Half>(count: usize, seed: u64) -> Result<Vec<f64>> {
    Ok(floats::<T, _>(&Device::cpu(), shape![count], seed)?.1)
}

fn upload<T: Half, S: croqtile::Shape>(device: &Device, shape: S, values: &[f64]) -> Result<Tensor<T, S>> {
    Tensor::from_slice(device, shape, &values.iter().map(|&value| T::of(value)).collect::<Vec<T>>())
}

fn indices(device: &Device, values: &[usize]) -> Result<Tensor<i32, (usize,)>> {
    let values: Vec<i32> = values.iter().map(|&value| value as i32).collect();
    Tensor::from_slice(device, shape![values.len()], &values)
}

/// The attention of one query over the keys and the values that start at `places`.
fn attend(query: &[f64], keys: &[f64], values: &[f64], places: &[usize], scale: f64) -> Vec<f64> {
    let size = query.len();
    let (mut sums, mut total) = (vec![0.0; size], 0.0);
    for &place in places {
        let (key, value) = (&keys[place..][..size], &values[place..][..size]);
        let (mut score, mut i) = (0.0, 0);
        // An iterator would take several times as long in a debug build.
        while i < size {
            score += query[i] * key[i];
            i += 1;
        }
        let weight = (score * scale).exp();
        total += weight;
        while i > 0 {
            i -= 1;
            sums[i] += weight * value[i];
        }
    }
    sums.iter().map(|sum| if places.is_empty() { 0.0 } else { sum / total }).collect()
}

fn seen_keys(mask: AttentionMask, position: isize, keys: usize) -> Range<usize> {
    let (first, last) = match mask {
        AttentionMask::Causal => (0, position),
        AttentionMask::Full => (0, keys as isize),
        AttentionMask::Window { before, after } => (position - before as isize, position + after as isize),
    };
    first.max(0) as usize..(last + 1).clamp(0, keys as isize) as usize
}

mod plan {
    croqtile::include_croq!("src/attention/plan.co");
}
mod prefill {
    croqtile::include_croq!("src/attention/prefill.co");
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Dense,
    /// `q`, `k` and `v` are views of one tensor.
    Strided,
    /// The kernels alone, with tiles of so many parts, and with two blocks, so that each takes several jobs.
    InParts(i32),
}

/// `lengths` has the queries and the keys of each sequence. The tokens around them are NaN, and so are those of a sequence
/// with no queries.
fn check_prefill<T: Half>(
    lengths: &[[usize; 2]],
    [heads, kv_heads, size]: [usize; 3],
    masks: &[AttentionMask],
    call: Call,
) -> Result<()> {
    let device = device()?;
    let [query_starts, key_starts] = [0, 1].map(|side| {
        (0..=lengths.len())
            .map(|end| 2 + lengths[..end].iter().map(|pair| pair[side]).sum::<usize>())
            .collect::<Vec<usize>>()
    });
    let tokens = query_starts[lengths.len()].max(key_starts[lengths.len()]) + 3;
    let width = (heads + 2 * kv_heads) * size;
    let (mut all, fresh) = (vec![f64::NAN; tokens * width], random::<T>(tokens * width, 1)?);
    for (s, &[queries, keys]) in lengths.iter().enumerate().filter(|(_, pair)| pair[0] > 0) {
        let of_queries = (query_starts[s]..).take(queries).map(|t| t * width..t * width + heads * size);
        let of_keys = (key_starts[s]..).take(keys).map(|t| t * width + heads * size..(t + 1) * width);
        of_queries.chain(of_keys).for_each(|range| all[range.clone()].copy_from_slice(&fresh[range]));
    }
    let qkv = upload::<T, _>(&device, shape![tokens, width / size, size], &all)?;
    let views = [
        qkv.narrow(1, 0, heads)?,
        qkv.narrow(1, heads, kv_heads)?,
        qkv.narrow(1, heads + kv_heads, kv_heads)?,
    ];
    let dense = views
        .iter()
        .map(|view| Tensor::from_slice(&device, view.shape(), &view.to_vec()?))
        .collect::<Result<Vec<_>>>()?;
    let [q, k, v] = if call == Call::Strided { views } else { [0, 1, 2].map(|which| dense[which].view()) };
    let starts = [indices(&device, &query_starts)?, indices(&device, &key_starts)?];

    for &mask in masks {
        let mut expected = vec![POISON; tokens * heads * size];
        let mut out = upload::<T, _>(&device, q.shape(), &expected)?;
        // A few keys then stand out.
        let options = AttentionOptions { mask, scale: Some(0.75) };
        let graph = device.capture(|| {
            let Call::InParts(parts) = call else {
                return attention(&q, &k, &v, &starts[0], &starts[1], &mut out, &options);
            };
            let [before, after] = match mask {
                AttentionMask::Causal => [tokens, 0],
                AttentionMask::Full => [tokens, tokens],
                AttentionMask::Window { before, after } => [before, after],
            };
            let [n, h, kv, d, before, after] =
                [tokens, heads, kv_heads, size, before, after].map(|x| x as i32);
            let (jobs, mut counters) =
                plan::attention(&starts[0], &starts[1], n, n, h, kv, d, before, after, 64 * parts)?;
            let jobs = jobs.reshape((jobs.shape().0 * heads, 8))?;
            prefill::attention(&q, &k, &v, &mut out, &jobs, &mut counters, 0.75, before, after, parts, 2)
        })?;
        graph.launch()?;
        for (s, &[queries, keys]) in lengths.iter().enumerate() {
            for (i, head) in (0..queries).flat_map(|i| (0..heads).map(move |head| (i, head))) {
                let token = query_starts[s] + i;
                let places: Vec<usize> = seen_keys(mask, (i + keys) as isize - queries as isize, keys)
                    .map(|key| (key_starts[s] + key) * width + (heads + head / (heads / kv_heads)) * size)
                    .collect();
                let query = &all[token * width + head * size..][..size];
                let result = attend(query, &all, &all[kv_heads * size..], &places, 0.75);
                expected[(token * heads + head) * size..][..size].copy_from_slice(&result);
            }
        }
        assert_close(&widened(&out)?, &expected, T::TOLERANCE);
    }
    Ok(())
}

#[test]
fn prefill_masks_ragged_sequences() -> Result<()> {
    let lengths = [[131, 131], [0, 5], [3, 390], [0, 1], [9, 2], [2, 0], [1, 128]];
    let masks = [AttentionMask::Causal, AttentionMask::Full, AttentionMask::Window { before: 140, after: 3 }];
    check_prefill::<bf16>(&lengths, [1, 1, 128], &masks, Call::Dense)?;
    check_prefill::<bf16>(&[[0, 0]; 0], [2, 1, 128], &masks[..1], Call::Dense)?;
    let many = [&[[0, 1]; 127][..], &[[2, 2], [1, 3]]].concat();
    check_prefill::<bf16>(&many, [2, 1, 128], &masks[..1], Call::Dense)
}

#[test]
fn prefill_takes_grouped_heads_out_of_one_tensor() -> Result<()> {
    let window = AttentionMask::Window { before: 7, after: 0 };
    check_prefill::<f16>(&[[5, 5], [0, 2], [130, 130]], [4, 2, 64], &[window], Call::Strided)
}

#[test]
fn prefill_of_a_long_sequence_with_small_heads() -> Result<()> {
    check_prefill::<bf16>(
        &[[1030, 1030]],
        [1, 1, 64],
        &[AttentionMask::Window { before: 4, after: 1 }],
        Call::Dense,
    )
}

/// The parts of a tall tile pass over later keys, over older ones, and over all but one tile where they have no queries.
#[test]
fn prefill_in_tiles_of_each_height() -> Result<()> {
    let lengths = [[330, 330], [70, 300], [200, 3], [2, 0]];
    let masks = [AttentionMask::Causal, AttentionMask::Window { before: 30, after: 70 }];
    (2..=4).try_for_each(|parts| check_prefill::<bf16>(&lengths, [1, 1, 64], &masks, Call::InParts(parts)))
}

#[test]
fn prefill_with_large_heads() -> Result<()> {
    check_prefill::<bf16>(&[[4, 200], [0, 2], [129, 20]], [1, 1, 256], &[AttentionMask::Causal], Call::Dense)
}

/// Heads form bands only when their keys outgrow L2, which is too much to attend to here.
#[test]
fn prefill_of_many_keys_goes_through_its_heads_in_bands() -> Result<()> {
    let device = device()?;
    let starts = [indices(&device, &[0, 130])?, indices(&device, &[0, 30_000])?];
    let (jobs, _) = plan::attention(&starts[0], &starts[1], 130, 30_000, 6, 3, 128, 30_000, 0, 128)?;
    let jobs = jobs.to_vec()?;
    let listed: Vec<&[i32]> = jobs.chunks(8).take_while(|job| job[2] > 0).map(|job| &job[..3]).collect();
    let expected: Vec<[i32; 3]> = [0..4, 4..6]
        .into_iter()
        .flat_map(|band| [[128, 2], [0, 128]].map(|tile| (band.clone(), tile)))
        .flat_map(|(band, [first, count])| band.map(move |head| [head, first, count]))
        .collect();
    assert_eq!(listed, expected);
    Ok(())
}

/// The slots that no query sees are NaN or infinite, and the entries of the table that it does not need name no page. Large heads
/// get a strided `q`.
fn check_decode<T: Half>(
    lengths: &[usize],
    [heads, kv_heads, size]: [usize; 3],
    page_size: usize,
    window: Option<usize>,
) -> Result<()> {
    let device = device()?;
    let sequences = lengths.len();
    let most_pages = lengths.iter().max().map_or(0, |longest| longest.div_ceil(page_size));
    let pages = lengths.iter().map(|length| length.div_ceil(page_size)).sum::<usize>();
    let mut free = (0..pages).filter(|page| page % 2 == 1).chain((0..pages).step_by(2).rev());
    let mut table = vec![-1; sequences * most_pages];
    let width = kv_heads * size;
    let fresh = [random::<T>(pages * page_size * width, 1)?, random::<T>(pages * page_size * width, 2)?];
    let mut caches = [f64::NAN, f64::INFINITY].map(|value| vec![value; fresh[0].len()]);
    let queries: Vec<f64> =
        random::<T>(sequences * heads * size, 3)?.iter().map(|value| 8.0 * value).collect();
    let mut expected = Vec::new();
    for (s, &length) in lengths.iter().enumerate() {
        let mut slots = Vec::new();
        for token in window.map_or(0, |window| length.saturating_sub(window))..length {
            let entry = &mut table[s * most_pages + token / page_size];
            if *entry < 0 {
                *entry = free.next().unwrap() as i32;
            }
            let slot = (*entry as usize * page_size + token % page_size) * width;
            (0..2).for_each(|side| {
                caches[side][slot..][..width].copy_from_slice(&fresh[side][slot..][..width])
            });
            slots.push(slot);
        }
        for head in 0..heads {
            let places: Vec<usize> =
                slots.iter().map(|slot| slot + head / (heads / kv_heads) * size).collect();
            let query = &queries[(s * heads + head) * size..][..size];
            expected.extend(attend(query, &caches[0], &caches[1], &places, (size as f64).powf(-0.5)));
        }
    }
    let doubled: Vec<f64> = queries.chunks(heads * size).flat_map(|token| token.repeat(2)).collect();
    let wide = upload::<T, _>(&device, shape![sequences, 2 * heads, size], &doubled)?;
    let dense = upload::<T, _>(&device, shape![sequences, heads, size], &queries)?;
    let q = if size == 256 { wide.narrow(1, heads, heads)? } else { dense.view() };
    let k = upload::<T, _>(&device, shape![pages, page_size, kv_heads, size], &caches[0])?;
    let v = upload::<T, _>(&device, k.shape(), &caches[1])?;
    let table = Tensor::from_slice(&device, shape![sequences, most_pages], &table)?;
    let mut out = Tensor::full(&device, q.shape(), T::of(POISON))?;
    // The lengths come after the capture, as they do in a model.
    let mut known = Tensor::zeros(&device, shape![sequences])?;
    let options = PagedAttentionOptions { window, ..Default::default() };
    let graph = device.capture(|| paged_attention(&q, &k, &v, &table, &known, &mut out, &options))?;
    known.copy_from(&indices(&device, lengths)?)?;
    graph.launch()?;
    assert_close(&widened(&out)?, &expected, T::TOLERANCE);
    Ok(())
}

#[test]
fn decoding_splits_ragged_sequences() -> Result<()> {
    check_decode::<bf16>(&[37, 0, 500, 16, 1], [4, 2, 128], 16, None)?;
    check_decode::<bf16>(&[150, 41, 3], [18, 1, 128], 40, Some(50))?;
    check_decode::<bf16>(&[23, 5], [1, 1, 128], 3, Some(11))?;
    check_decode::<bf16>(&(0..70).map(|s| s % 3 * s / 4).collect::<Vec<usize>>(), [1, 1, 128], 32, None)?;
    check_decode::<bf16>(&[420], [1, 1, 128], 16, None)?;
    check_decode::<bf16>(&[0, 0], [2, 1, 128], 16, None)?;
    check_decode::<bf16>(&[], [2, 1, 128], 16, None)
}

#[test]
fn decoding_merges_many_pieces() -> Result<()> {
    for length in [1201, 300, 2500] {
        check_decode::<f16>(&[length], [2, 1, 64], 16, None)?;
    }
    Ok(())
}

/// The page tables are large enough that a Hopper card, too, takes all its pieces and two stages.
#[test]
fn decoding_of_large_caches_takes_fewer_stages() -> Result<()> {
    let batch = |longest: usize| [longest, 45, 0, 130, 17, 1, 64, 33, 0, 2, 16, 7, 0, 0, 5, 90];
    check_decode::<bf16>(&batch(810), [8, 8, 128], 16, None)?;
    check_decode::<f16>(&batch(410), [8, 8, 256], 16, None)
}

#[test]
fn decoding_with_large_heads_out_of_a_wider_tensor() -> Result<()> {
    check_decode::<bf16>(&[100, 7], [2, 1, 256], 16, None)
}

/// Three keys, far apart, share the greatest score. The others have a few sizes, the least of which is an ordinary one.
#[test]
fn huge_scores_give_all_the_weight_to_the_greatest() -> Result<()> {
    const KEYS: usize = 288;
    const GREATEST: [usize; 3] = [5, 150, 280];
    let device = device()?;
    let values = random::<f16>(KEYS * 64, 1)?;
    let v = upload::<f16, _>(&device, shape![KEYS, 1, 64], &values)?;
    let mean = |column: usize| GREATEST.iter().map(|key| values[key * 64 + column]).sum::<f64>() / 3.0;
    let expected: Vec<f64> = (0..4 * 64).map(|index| mean(index % 64)).collect();
    let queries = [1000.0, 4000.0, 10_008.0, 60_000.0].map(|value| [value; 64]).concat();
    let q = upload::<f16, _>(&device, shape![1, 4, 64], &queries)?;
    let table =
        Tensor::from_slice(&device, shape![1, KEYS / 16], &(0..KEYS as i32 / 16).collect::<Vec<i32>>())?;
    let starts = [indices(&device, &[0, 1])?, indices(&device, &[0, KEYS])?];

    for (greatest, others) in [(10_008.0, [0.001, 9000.0, -3e4]), (-10_008.0, [-10_016.0, -2e4, -6e4])] {
        let key = |key: usize| if GREATEST.contains(&key) { greatest } else { others[key / 96] };
        let keys: Vec<f64> = (0..KEYS * 64).map(|index| key(index / 64)).collect();
        let k = upload::<f16, _>(&device, v.shape(), &keys)?;
        let [k_cache, v_cache] = [k.reshape((KEYS / 16, 16, 1, 64))?, v.reshape((KEYS / 16, 16, 1, 64))?];
        for scale in [None, Some(1e25)] {
            let mut out = Tensor::full(&device, q.shape(), f16::NAN)?;
            attention(
                &q,
                &k,
                &v,
                &starts[0],
                &starts[1],
                &mut out,
                &AttentionOptions { scale, ..Default::default() },
            )?;
            assert_close(&widened(&out)?, &expected, f16::TOLERANCE);

            let mut out = Tensor::full(&device, q.shape(), f16::NAN)?;
            let options = PagedAttentionOptions { scale, ..Default::default() };
            paged_attention(&q, &k_cache, &v_cache, &table, &indices(&device, &[KEYS])?, &mut out, &options)?;
            assert_close(&widened(&out)?, &expected, f16::TOLERANCE);
        }
    }
    Ok(())
}

#[test]
fn wrong_arguments_are_named() -> Result<()> {
    let device = device()?;
    let zeros = |tokens: usize, heads: usize, size: usize| {
        Tensor::<bf16, _>::zeros(&device, shape![tokens, heads, size])
    };
    let (q, starts) = (zeros(2, 2, 128)?, indices(&device, &[0, 2])?);
    let prefill = |q: &Tensor<bf16, _>, k: &Tensor<bf16, _>, key_starts: &[usize], scale: f32| {
        let mut out = Tensor::zeros(&device, shape![2, 2, q.dims()[2]])?;
        let options = AttentionOptions { scale: Some(scale), ..Default::default() };
        attention(q, k, k, &starts, &indices(&device, key_starts)?, &mut out, &options)?;
        widened(&out)
    };
    let (none, nowhere) = (zeros(0, 2, 128)?, indices(&device, &[0, 0])?);
    attention(&none, &none, &none, &nowhere, &nowhere, &mut zeros(0, 2, 128)?, &AttentionOptions::default())?;
    assert_eq!(prefill(&q, &zeros(0, 1, 128)?, &[0, 0], 1.0)?, [0.0; 512]);
    assert_fails(
        prefill(&q, &zeros(2, 3, 128)?, &[0, 2], 1.0),
        ErrorKind::Argument,
        &["`attention`", "heads of `q`"],
    );
    assert_fails(prefill(&q, &zeros(2, 2, 64)?, &[0, 2], 1.0), ErrorKind::Argument, &["`head_size`", "`k`"]);
    assert_fails(prefill(&zeros(3, 2, 128)?, &q, &[0, 2], 1.0), ErrorKind::Argument, &["`out`"]);
    let odd = zeros(2, 2, 72)?;
    assert_fails(prefill(&odd, &odd, &[0, 2], 1.0), ErrorKind::Argument, &["64, 128 or 256"]);
    assert_fails(prefill(&q, &q, &[0, 1, 2], 1.0), ErrorKind::Argument, &["`key_starts`"]);
    for scale in [-1.0, 1e-45, f32::MAX] {
        assert_fails(prefill(&q, &q, &[0, 2], scale), ErrorKind::Argument, &["`scale`", "1e37"]);
    }
    assert_fails(prefill(&q, &q, &[0, 3], 1.0), ErrorKind::Fault, &["`key_starts` must ascend"]);

    let cache = Tensor::zeros(&device, shape![2, 16, 1, 128])?;
    let decode = |table: [i32; 2], lengths: &[usize], window: Option<usize>| {
        let table = Tensor::from_slice(&device, shape![2, 1], &table)?;
        let mut out = zeros(2, 2, 128)?;
        let options = PagedAttentionOptions { window, ..Default::default() };
        paged_attention(&q, &cache, &cache, &table, &indices(&device, lengths)?, &mut out, &options)?;
        out.to_vec()
    };
    assert_fails(decode([0, 1], &[1], None), ErrorKind::Argument, &["`paged_attention`", "`lengths`"]);
    assert_fails(decode([0, 1], &[1, 1], Some(0)), ErrorKind::Argument, &["`window`"]);
    assert_fails(decode([0, 1], &[1, 17], None), ErrorKind::Fault, &["`lengths` must be"]);
    assert_fails(decode([0, 2], &[1, 1], None), ErrorKind::Fault, &["`page_table` names a page"]);
    Ok(())
}
