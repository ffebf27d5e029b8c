//! Kernels that are as fast as memory. Each is timed beside PyTorch's add, which shows the bandwidth that the card can reach.

use std::cell::RefCell;

use croqtile::prelude::*;

use crate::report::Rate;
use crate::{Bench, Matrix, Result, check};

include_croq!("../examples/kernels/add.co");
include_croq!("../examples/kernels/column_sums.co");
include_croq!("../examples/kernels/gemv.co");
include_croq!("../examples/kernels/layer_norm.co");
include_croq!("../examples/kernels/rms_norm.co");
include_croq!("../examples/kernels/softmax.co");
include_croq!("../examples/kernels/swiglu.co");
include_croq!("../examples/kernels/transpose.co");

const EPSILON: f32 = 1e-5;
/// The elements of the input of a kernel on rows, which take 256 MB.
const ROW_ELEMENTS: usize = 1 << 27;
const ROW_LENGTHS: [usize; 6] = [64, 128, 1000, 4096, 8192, 16384];
const LARGE: [usize; 2] = [32768, 8192];
const SMALL: [[usize; 2]; 2] = [[13, 2600], [331, 78]];

/// Checks and times one kernel on an input of this shape.
type Work = fn(&mut Bench, &str, [usize; 2]) -> Result<()>;

pub fn run(bench: &mut Bench) -> Result<()> {
    let rows = ROW_LENGTHS.map(|length| [ROW_ELEMENTS / length, length]);
    let works: [(&str, Work, &[[usize; 2]]); 8] = [
        ("Add", added, &[LARGE]),
        ("Transpose", transposed, &[LARGE]),
        ("Softmax", softmaxed, &rows),
        ("RMSNorm", rms_normed, &rows),
        ("LayerNorm", layer_normed, &rows),
        ("Column sums", summed, &[LARGE]),
        ("SwiGLU", gated, &[[8192, 28672]]),
        ("GEMV", multiplied, &[[28672, 8192]]),
    ];
    for (name, work, sizes) in works {
        for &[m, n] in if bench.is_small { &SMALL } else { sizes } {
            let name = format!("{name} {m}×{n}");
            if bench.wants(&name) {
                work(bench, &name, [m, n])?;
            }
        }
    }
    Ok(())
}

/// Times a kernel that moves this many elements.
fn time(
    bench: &mut Bench,
    work: &str,
    elements: usize,
    kernel: &mut dyn FnMut() -> croqtile::Result<()>,
) -> Result<()> {
    bench.beside_python(work, Rate::Bytes(2 * elements), &LARGE, &[("PyTorch's add", "add")], &mut || {
        Ok(kernel()?)
    })
}

fn added(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (a, left) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (b, right) = bench.input::<bf16, _>(shape![m, n], 2)?;
    let mut c = bench.poisoned(shape![m, n])?;
    add(&a, &b, &mut c)?;
    check(&c, 1e-8, |index| left[index].to_f64() + right[index].to_f64())?;
    time(bench, work, 3 * m * n, &mut || add(&a, &b, &mut c))
}

fn transposed(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![n, m])?;
    transpose(&x, &mut y)?;
    check(&y, 0.0, |index| values[index % m * n + index / m].to_f64())?;
    time(bench, work, 2 * m * n, &mut || transpose(&x, &mut y))
}

/// Checks and times a kernel of which `exact` gives one row from that of the input.
fn on_rows(
    bench: &mut Bench,
    work: &str,
    [m, n]: [usize; 2],
    kernel: &dyn Fn(&Matrix, &mut Matrix) -> croqtile::Result<()>,
    exact: &dyn Fn(&[f64]) -> Vec<f64>,
) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![m, n])?;
    kernel(&x, &mut y)?;
    let last = RefCell::new((usize::MAX, Vec::new()));
    check(&y, 1e-6, |index| {
        let (row, results) = &mut *last.borrow_mut();
        if std::mem::replace(row, index / n) != index / n {
            *results =
                exact(&values[*row * n..][..n].iter().map(|value| value.to_f64()).collect::<Vec<f64>>());
        }
        results[index % n]
    })?;
    time(bench, work, 2 * m * n, &mut || kernel(&x, &mut y))
}

fn softmaxed(bench: &mut Bench, work: &str, size: [usize; 2]) -> Result<()> {
    on_rows(bench, work, size, &|x, y| softmax(x, y), &|row| {
        let total: f64 = row.iter().map(|value| value.exp()).sum();
        row.iter().map(|value| value.exp() / total).collect()
    })
}

/// The row, less `mean`, divided by its root mean square and scaled by `weights`.
fn normalised(row: &[f64], mean: f64, weights: &[bf16]) -> Vec<f64> {
    let squares: f64 = row.iter().map(|value| (value - mean).powi(2)).sum();
    let size = (squares / row.len() as f64 + f64::from(EPSILON)).sqrt();
    row.iter().zip(weights).map(|(value, weight)| (value - mean) / size * weight.to_f64()).collect()
}

fn rms_normed(bench: &mut Bench, work: &str, size @ [_, n]: [usize; 2]) -> Result<()> {
    let (weights, on_host) = bench.input::<bf16, _>(shape![n], 2)?;
    on_rows(bench, work, size, &|x, y| rms_norm(x, &weights, y, EPSILON), &|row| {
        normalised(row, 0.0, &on_host)
    })
}

fn layer_normed(bench: &mut Bench, work: &str, size @ [_, n]: [usize; 2]) -> Result<()> {
    let (weights, host_weights) = bench.input::<bf16, _>(shape![n], 2)?;
    let (bias, host_bias) = bench.input::<bf16, _>(shape![n], 3)?;
    on_rows(bench, work, size, &|x, y| layer_norm(x, &weights, &bias, y, EPSILON), &|row| {
        let scaled = normalised(row, row.iter().sum::<f64>() / n as f64, &host_weights);
        scaled.iter().zip(&host_bias).map(|(value, bias)| value + bias.to_f64()).collect()
    })
}

fn summed(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![n])?;
    column_sums(&x, &mut y)?;
    check(&y, 1e-3, |column| values[column..].iter().step_by(n).map(|value| value.to_f64()).sum())?;
    time(bench, work, m * n + n, &mut || column_sums(&x, &mut y))
}

fn gated(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let half = n / 2;
    let (x, values) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let mut y = bench.poisoned(shape![m, half])?;
    swiglu(&x, &mut y)?;
    check(&y, 1e-8, |index| {
        let [gate, up] = [0, half].map(|first| values[index / half * n + first + index % half].to_f64());
        gate / (1.0 + (-gate).exp()) * up
    })?;
    time(bench, work, 3 * m * half, &mut || swiglu(&x, &mut y))
}

fn multiplied(bench: &mut Bench, work: &str, [m, n]: [usize; 2]) -> Result<()> {
    let (w, weights) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (x, values) = bench.input::<bf16, _>(shape![n], 2)?;
    let mut y = bench.poisoned(shape![m])?;
    gemv(&w, &x, &mut y)?;
    check(&y, 1e-3, |row| {
        weights[row * n..].iter().zip(&values).map(|(weight, value)| weight.to_f64() * value.to_f64()).sum()
    })?;
    time(bench, work, m * n + m + n, &mut || gemv(&w, &x, &mut y))
}
