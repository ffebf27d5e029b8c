//! The library's dense products in bf16, over the shapes of a language model and others drawn at random.

use croq_kernels::{GemmOptions, gemm, gemm_configs};
use croqtile::prelude::*;

use crate::report::Rate;
use crate::sweep::Peer;
use crate::{Bench, Matrix, Result, check};

const ROWS: [usize; 9] = [1, 8, 16, 64, 128, 256, 777, 2048, 8192];
const WEIGHTS: [[usize; 2]; 4] = [[6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336]];
const AWKWARD: [[usize; 3]; 2] = [[256, 256, 65536], [5000, 3000, 4104]];
const LARGE: [[usize; 3]; 4] = [[4096; 3], [8192; 3], [4096, 14336, 4096], [4096, 4096, 14336]];
const RANDOM_SHAPES: usize = 20;
/// With this among its words, the benchmark also times the next few configurations of each shape that the others pick.
const ALTERNATIVES: &str = "alternatives";
const TIMED_ALTERNATIVES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Transposed,
    Residual,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    if bench.is_small {
        return time(bench, "Library GEMM", [9, 40, 72], Form::Residual);
    }
    let layers = WEIGHTS.into_iter().flat_map(|[n, k]| ROWS.map(|m| [m, n, k]));
    for size in layers.chain(AWKWARD).chain(random_shapes()?) {
        time(bench, "Library GEMM", size, Form::Plain)?;
    }
    for size in LARGE {
        time(bench, "Library large GEMM", size, Form::Plain)?;
    }
    for size in [[16, 4096, 4096], [4096; 3]] {
        time(bench, "Library GEMM with b transposed", size, Form::Transposed)?;
        time(bench, "Library GEMM with a residual", size, Form::Residual)?;
    }
    Ok(())
}

/// M is from 1 to 8,192. N and K are multiples of 8 from 256 to 16,384. Each is uniform in its logarithm.
fn random_shapes() -> Result<Vec<[usize; 3]>> {
    let draws = Tensor::<f64, _>::random(&Device::cpu(), (3 * RANDOM_SHAPES,), 0.0..1.0, 7)?.into_vec()?;
    let extent = |draw: f64| -> usize { 8 * (5.0 + 6.0 * draw).exp2() as usize };
    Ok(draws
        .chunks(3)
        .map(|draws| [(13.0 * draws[0]).exp2() as usize, extent(draws[1]), extent(draws[2])])
        .collect())
}

fn time(bench: &mut Bench, sweep: &str, size @ [m, n, k]: [usize; 3], form: Form) -> Result<()> {
    let work = format!("{sweep}: {m}×{n}×{k}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let b_is_transposed = form == Form::Transposed;
    let (a, left) = bench.input::<bf16, _>((m, k), 1)?;
    let (b, right) = bench.input::<bf16, _>(if b_is_transposed { (k, n) } else { (n, k) }, 2)?;
    let (residual, residuals) = bench.input::<bf16, _>((if form == Form::Residual { m } else { 0 }, n), 3)?;
    let exact = |index: usize| -> f64 {
        let (start, step) = if b_is_transposed { (index % n, n) } else { (index % n * k, 1) };
        let terms = left[index / n * k..][..k].iter().zip(right[start..].iter().step_by(step));
        terms.map(|(a, b)| a.to_f64() * b.to_f64()).sum::<f64>()
            + residuals.get(index).map_or(0.0, |r| r.to_f64())
    };
    let copies = bench.copies(2 * (m * k + n * k + m * n));
    let copied = |tensor: &Matrix| -> Result<Matrix> {
        let mut copy = Tensor::zeros(&bench.device, tensor.shape())?;
        copy.copy_from(tensor)?;
        Ok(copy)
    };
    let mut sets = Vec::new();
    for _ in 0..copies {
        sets.push([copied(&a)?, copied(&b)?, copied(&residual)?, bench.poisoned((m, n))?]);
    }

    let usual = GemmOptions { b_is_transposed, ..Default::default() };
    let mut configs = gemm_configs(&a, &b, &sets[0][3], &usual)?;
    configs.truncate(if bench.words.iter().any(|word| word == ALTERNATIVES) {
        1 + TIMED_ALTERNATIVES
    } else {
        1
    });
    for (rank, config) in configs.into_iter().enumerate() {
        let multiply = |[a, b, residual, c]: &mut [Matrix; 4]| -> croqtile::Result<()> {
            let residual = (form == Form::Residual).then(|| residual.view());
            gemm(a, b, c, &GemmOptions { residual, config: Some(config), ..usual })
        };
        eprintln!("with {config:?}");
        sets[0][3] = bench.poisoned((m, n))?;
        multiply(&mut sets[0])?;
        check(&sets[0][3], k as f64 * 2e-6, exact)?;
        let name = match form {
            Form::Plain => "plain_product",
            Form::Transposed => "transposed_product",
            Form::Residual => "product_with_residual",
        };
        let rate = Rate::Operations(2 * m * n * k);
        let peer = Peer { label: "cuBLAS", name, sizes: &size, rate };
        let work = if rank == 0 { work.clone() } else { format!("Alternative {rank} for {m}×{n}×{k}") };
        bench.in_graphs(&work, rate, peer, copies, &mut |copy| multiply(&mut sets[copy]))?;
    }
    Ok(())
}
