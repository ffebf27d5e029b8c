//! The library's products with 4-bit weights, with block scales and in groups.

use croq_kernels::{Int4Weights, block_scaled_gemm, grouped_gemm, int4_gemm};
use croqtile::prelude::*;

use crate::report::Rate;
use crate::sweep::Peer;
use crate::{Bench, Result, check};

const GROUP_SIZE: usize = 128;

pub fn run(bench: &mut Bench) -> Result<()> {
    if bench.is_small {
        with_int4_weights(bench, &[3], [40, 256])?;
        with_block_scales(bench, [5, 24, 256])?;
        return in_groups(bench, &[5, 0, 9], [24, 40]);
    }
    with_int4_weights(bench, &[1, 8, 16, 64, 256], [28672, 8192])?;
    with_int4_weights(bench, &[1, 16, 64, 256], [4096, 14336])?;
    with_block_scales(bench, [4096, 7168, 8192])?;
    // Uneven groups, as a router makes them. Each pair has twice the mean.
    for mean in [512, 16] {
        let sizes = (0..32).map(|pair: usize| pair * 389 % mean).flat_map(|gap| [mean + gap, mean - gap]);
        in_groups(bench, &sizes.collect::<Vec<usize>>(), [1536, 2048])?;
    }
    Ok(())
}

fn with_int4_weights(bench: &mut Bench, rows: &[usize], [n, k]: [usize; 2]) -> Result<()> {
    let name = |m: usize| -> String { format!("Library 4-bit weights: {m}×{n}×{k}") };
    let rows: Vec<usize> = rows.iter().copied().filter(|&m| bench.wants(&name(m))).collect();
    if rows.is_empty() {
        return Ok(());
    }
    // The rows of codes repeat after this many, which is a prime.
    const PERIOD: usize = 251;
    let period = Tensor::<i8, _>::random(&Device::cpu(), shape![PERIOD, k], -8..8, 1)?.into_vec()?;
    let codes = Tensor::from_slice(&bench.device, shape![n, k], &period.repeat(n.div_ceil(PERIOD))[..n * k])?;
    let (scales, factors) = bench.input::<bf16, _>(shape![n, k / GROUP_SIZE], 2)?;
    let bytes = n * k / 2 + 2 * factors.len();
    let copies = bench.copies(bytes);
    let weights = (0..copies)
        .map(|_| Int4Weights::pack(&codes, &scales, GROUP_SIZE))
        .collect::<croqtile::Result<Vec<_>>>()?;
    for m in rows {
        let (x, left) = bench.input::<bf16, _>(shape![m, k], 3)?;
        let mut y = bench.poisoned(shape![m, n])?;
        int4_gemm(&x, &weights[0], &mut y)?;
        check(&y, k as f64 * 2e-5, |index| {
            let (row, column) = (index / n, index % n);
            let weight = |j: usize| -> f64 {
                f64::from(period[column % PERIOD * k + j]) * factors[(column * k + j) / GROUP_SIZE].to_f64()
            };
            (0..k).map(|j| left[row * k + j].to_f64() * weight(j)).sum()
        })?;
        let rate = Rate::Operations(2 * m * n * k);
        let peer = Peer { label: "cuBLAS in bf16", name: "bf16_linear", sizes: &[m, n, k], rate };
        bench.in_graphs(&name(m), rate, peer, copies, &mut |copy| int4_gemm(&x, &weights[copy], &mut y))?;
    }
    Ok(())
}

fn with_block_scales(bench: &mut Bench, sizes @ [m, n, k]: [usize; 3]) -> Result<()> {
    let work = format!("Library block-scaled e4m3: {m}×{n}×{k}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let steps = k / 128;
    let (a, left) = bench.input::<F8E4M3, _>(shape![m, k], 1)?;
    let (b, right) = bench.input::<F8E4M3, _>(shape![n, k], 2)?;
    let (a_scales, by_row) = bench.input::<f32, _>(shape![m, steps], 3)?;
    let (b_scales, by_block) = bench.input::<f32, _>(shape![n.div_ceil(128), steps], 4)?;
    let mut c = bench.poisoned(shape![m, n])?;
    block_scaled_gemm(&a, &a_scales, &b, &b_scales, &mut c)?;
    check(&c, k as f64 * 2e-5, |index| {
        let (row, column) = (index / n, index % n);
        let term = |j: usize| -> f64 {
            let scale = by_row[row * steps + j / 128] * by_block[column / 128 * steps + j / 128];
            left[row * k + j].to_f64() * right[column * k + j].to_f64() * f64::from(scale)
        };
        (0..k).map(term).sum()
    })?;
    // The operands and the result are three times the size of L2, so one copy is enough.
    let rate = Rate::Operations(2 * m * n * k);
    let peer = Peer { label: "cuBLASLt", name: "block_scaled_gemm", sizes: &sizes, rate };
    bench.in_graphs(&work, rate, peer, 1, &mut |_| block_scaled_gemm(&a, &a_scales, &b, &b_scales, &mut c))
}

fn in_groups(bench: &mut Bench, sizes: &[usize], [n, k]: [usize; 2]) -> Result<()> {
    let groups: Vec<usize> = sizes.iter().enumerate().flat_map(|(group, &size)| vec![group; size]).collect();
    let m = groups.len();
    let work = format!("Library grouped GEMM: {m}×{n}×{k} in {} groups", sizes.len());
    if !bench.wants(&work) {
        return Ok(());
    }
    let (a, left) = bench.input::<bf16, _>(shape![m, k], 1)?;
    let (b, right) = bench.input::<bf16, _>(shape![sizes.len(), n, k], 2)?;
    let counts: Vec<i32> = sizes.iter().map(|&size| size as i32).collect();
    let counts = Tensor::from_slice(&bench.device, shape![sizes.len()], &counts)?;
    let mut c = bench.poisoned(shape![m, n])?;
    grouped_gemm(&a, &b, &counts, &mut c)?;
    check(&c, k as f64 * 2e-6, |index| {
        let weights = &right[(groups[index / n] * n + index % n) * k..][..k];
        left[index / n * k..][..k].iter().zip(weights).map(|(a, b)| a.to_f64() * b.to_f64()).sum()
    })?;
    // The weights alone are many times the size of L2, so one copy is enough.
    let rate = Rate::Operations(2 * m * n * k);
    let sizes = [&[n, k], sizes].concat();
    let peer = Peer { label: "torch._grouped_mm", name: "grouped_gemm", sizes: &sizes, rate };
    bench.in_graphs(&work, rate, peer, 1, &mut |_| grouped_gemm(&a, &b, &counts, &mut c))
}
