//! Kernels that are as fast as memory: add, RMSNorm, softmax and transpose.

use std::cell::RefCell;

use croqtile::prelude::*;

use crate::report::Rate;
use crate::{Bench, Result, check};

include_croq!("examples/bench/kernels/add.co");
include_croq!("examples/bench/kernels/rms_norm.co");
include_croq!("examples/bench/kernels/softmax.co");
include_croq!("examples/bench/kernels/transpose.co");

const EPSILON: f32 = 1e-5;

pub fn run(bench: &mut Bench) -> Result<()> {
    let sizes = if bench.is_small { &[[13, 2600], [131, 77]][..] } else { &[[32768, 8192]] };
    for &size @ [m, n] in sizes {
        for (name, peer) in [
            ("Add", "compiled_add"),
            ("RMSNorm", "rms_norm"),
            ("Softmax", "softmax"),
            ("Transpose", "transpose"),
        ] {
            let work = format!("{name} {m}×{n}");
            if bench.wants(&work) {
                one(bench, &work, peer, size)?;
            }
        }
    }
    Ok(())
}

fn one(bench: &mut Bench, work: &str, operation: &str, [m, n]: [usize; 2]) -> Result<()> {
    let is_add = operation == "compiled_add";
    let (x, xs) = bench.input::<bf16, _>(shape![m, n], 1)?;
    let (other, others) = bench.input::<bf16, _>(shape![if is_add { m } else { 1 }, n], 2)?;
    let weights = Tensor::from_slice(&bench.device, shape![n], &others[..n])?;
    let mut y = bench.poisoned(if operation == "transpose" { shape![n, m] } else { shape![m, n] })?;
    let kernel = |y: &mut crate::Matrix| -> Result<()> {
        Ok(match operation {
            "rms_norm" => rms_norm(&x, &weights, y, EPSILON),
            "softmax" => softmax(&x, y),
            "transpose" => transpose(&x, y),
            _ => add(&x, &other, y),
        }?)
    };
    kernel(&mut y)?;

    let last = RefCell::new((usize::MAX, 0.0));
    let row_sum = |index: usize, term: fn(f64) -> f64| -> f64 {
        let (row, sum) = &mut *last.borrow_mut();
        if std::mem::replace(row, index / n) != index / n {
            *sum = xs[*row * n..][..n].iter().map(|value| term(value.to_f64())).sum();
        }
        *sum
    };
    check(&y, 1e-8, |index| match operation {
        "rms_norm" => {
            xs[index].to_f64() * others[index % n].to_f64()
                / (row_sum(index, |x| x * x) / n as f64 + f64::from(EPSILON)).sqrt()
        }
        "softmax" => xs[index].to_f64().exp() / row_sum(index, f64::exp),
        "transpose" => xs[index % m * n + index / m].to_f64(),
        _ => xs[index].to_f64() + others[index].to_f64(),
    })?;
    let peers = [("PyTorch's add", "add"), ("torch.compile", operation)];
    bench.beside_python(
        work,
        Rate::Bytes(2 * m * n * if is_add { 3 } else { 2 }),
        &[m, n],
        &peers,
        &mut || kernel(&mut y),
    )
}
