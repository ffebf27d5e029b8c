//! Checks a product against sums in f64, and against a peer's.

use croqtile::bf16;

use crate::Result;

/// The multiplications that each core may spend on the reference: a second or two, unoptimised.
const BUDGET_PER_CORE: usize = 1 << 26;

/// Rounding to bf16 is off by up to 2⁻⁸ of the value. Summing `k` terms below 1 in f32 adds the rest.
fn is_close(actual: f64, expected: f64, k: usize, roundings: f64) -> bool {
    (actual - expected).abs() <= roundings * (expected.abs() / 256.0 + k as f64 * 2e-6)
}

fn mismatch(index: usize, n: usize, actual: bf16, expected: f64, source: &str) -> String {
    format!("mismatch at ({}, {}): the kernel gives {actual}, and {source} {expected}", index / n, index % n)
}

/// Compares every element if that is affordable, and otherwise a sample spread over all rows and
/// columns. Returns how many it compared.
pub fn check(a: &[bf16], b: &[bf16], c: &[bf16], [_, n, k]: [usize; 3]) -> Result<usize> {
    if let Some(index) = c.iter().position(|value| value.is_nan() || value.to_f32().abs() > 2.0 * k as f32) {
        return Err(
            format!("element ({}, {}) is {}, which no sum can be", index / n, index % n, c[index]).into()
        );
    }
    let widen = |values: &[bf16]| -> Vec<f32> { values.iter().map(|value| value.to_f32()).collect() };
    let a = widen(a);
    let b = widen(b);
    let cores = std::thread::available_parallelism()?.get();
    let count = c.len().min(cores * BUDGET_PER_CORE / k.max(1) + 1);
    let check_one = |sample: usize| -> std::result::Result<(), String> {
        // One element from each of `count` equal stretches, at an offset that keeps moving.
        let start = sample * c.len() / count;
        let end = (sample + 1) * c.len() / count;
        let index = start + sample * 7919 % (end - start);
        let row = &a[index / n * k..][..k];
        let column = &b[index % n * k..][..k];
        let mut sum = 0.0;
        let mut i = 0;
        // Unoptimised, this is several times faster than an iterator.
        while i < k {
            sum += row[i] as f64 * column[i] as f64;
            i += 1;
        }
        if is_close(c[index].to_f64(), sum, k, 1.0) {
            Ok(())
        } else {
            Err(mismatch(index, n, c[index], sum, "the reference"))
        }
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores)
            .map(|core| scope.spawn(move || (core..count).step_by(cores).try_for_each(check_one)))
            .collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "the reference panicked")?)
    })?;
    Ok(count)
}

pub fn compare(ours: &[bf16], theirs: &[bf16], [_, n, k]: [usize; 3]) -> Result<()> {
    let differs = |(a, b): (&bf16, &bf16)| -> bool {
        a.to_bits() != b.to_bits() && !is_close(a.to_f64(), b.to_f64(), k, 2.0)
    };
    match ours.iter().zip(theirs).position(differs) {
        Some(index) => Err(mismatch(index, n, ours[index], theirs[index].to_f64(), "cuBLAS").into()),
        None => Ok(()),
    }
}
