//! Matrix products: in bf16, in e4m3, and with a bias and a GELU.

use croqtile::Element;
use croqtile::prelude::*;

use crate::cublas::Cublas;
use crate::report::{Figure, Rate};
use crate::{Bench, Matrix, Result, check, timing};

mod plain {
    croqtile::include_croq!("../examples/kernels/gemm.co");
}
mod tiled {
    croqtile::include_croq!("../examples/kernels/tile_gemm.co");
}
mod narrow {
    croqtile::include_croq!("../examples/kernels/gemm.co", OPERAND = f8_e4m3, TILE_K = 128, CLUSTER = 2);
}
mod fused {
    croqtile::include_croq!("../examples/kernels/gemm.co", FUSED, CLUSTER = 2);
}

const SIZES: [[usize; 3]; 7] = [
    [4096; 3],
    [8192; 3],
    [4096, 14336, 4096],
    [4096, 4096, 14336],
    [2048; 3],
    [5000, 3000, 4104],
    [128, 14336, 4096],
];
const SMALL: [usize; 3] = [300, 520, 336];

#[cfg(test)]
pub fn runs_on(device: &Device) -> bool {
    plain::gemm::runs_on(device)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let or_small = |size: [usize; 3]| -> [usize; 3] { if bench.is_small { SMALL } else { size } };
    let sizes = if bench.is_small { &[SMALL, [1, 8, 8], [70, 16, 0]][..] } else { &SIZES };
    let narrow = or_small([8192; 3]);
    let fused = or_small(SIZES[2]);
    let blocks = bench.device.multiprocessors() as i32;
    for size in sizes {
        in_bf16(bench, "bf16 GEMM", *size, &|a, b, c| plain::gemm(a, b, c, blocks))?;
    }
    for size in &sizes[..2] {
        in_bf16(bench, "Tile-style GEMM", *size, &|a, b, c| tiled::gemm(a, b, c))?;
    }
    in_e4m3(bench, narrow)?;
    with_bias_and_gelu(bench, fused)
}

/// Element `index` of `a * bᵀ`.
fn product<T: Element + Into<f64>>([a, b]: [&[T]; 2], [_, n, k]: [usize; 3], index: usize) -> f64 {
    a[index / n * k..][..k].iter().zip(&b[index % n * k..][..k]).map(|(&a, &b)| a.into() * b.into()).sum()
}

fn in_bf16(
    bench: &mut Bench,
    name: &str,
    size @ [m, n, k]: [usize; 3],
    gemm: &dyn Fn(&Matrix, &Matrix, &mut Matrix) -> croqtile::Result<()>,
) -> Result<()> {
    let work = format!("{name} {m}×{n}×{k}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let (a, left) = bench.input(shape![m, k], 1)?;
    let (b, right) = bench.input(shape![n, k], 2)?;
    let mut c = bench.poisoned(shape![m, n])?;
    gemm(&a, &b, &mut c)?;
    check(&c, k as f64 * 2e-6, |index| product([&left, &right], size, index))?;

    let rate = Rate::Operations(2 * m * n * k);
    let mut ours = || -> Result<()> { Ok(gemm(&a, &b, &mut c)?) };
    if !bench.has_wgmma && SIZES[..2].contains(&size) {
        bench.beside_python(&work, rate, &size, &[("Triton on mma.sync", "triton_gemm")], &mut ours)?;
    }
    let Some(stream) = bench.device.cuda_stream().filter(|_| !bench.is_small) else { return Ok(()) };
    let calls = timing::calls_per_round(stream, &mut ours)?;
    let mut theirs = bench.poisoned(shape![m, n])?;
    let mut peer = Cublas::find(stream)?.map(|cublas| {
        let a = &a;
        let b = &b;
        move || -> Result<f64> {
            timing::on_device(stream, calls, &mut || cublas.multiply(a, b, &mut theirs))
        }
    });
    let (ours, peer) = timing::in_turns(
        &mut || timing::on_device(stream, calls, &mut ours),
        peer.as_mut().map(|peer| peer as _),
    )?;
    bench.record(Figure {
        work,
        ours: (rate, ours),
        peer: peer.map(|times| ("cuBLAS".to_string(), rate, times)),
    });
    Ok(())
}

fn in_e4m3(bench: &mut Bench, size @ [m, n, k]: [usize; 3]) -> Result<()> {
    let work = format!("e4m3 GEMM {m}×{n}×{k}");
    // Ampere does not multiply 8-bit floats.
    if !bench.wants(&work) || !narrow::gemm::runs_on(&bench.device) {
        return Ok(());
    }
    let (a, left) = bench.input::<F8E4M3, _>(shape![m, k], 1)?;
    let (b, right) = bench.input::<F8E4M3, _>(shape![n, k], 2)?;
    let mut c = bench.poisoned(shape![m, n])?;
    let blocks = bench.device.multiprocessors() as i32;
    narrow::gemm(&a, &b, &mut c, blocks)?;
    // The hardware keeps only about 14 bits of these sums.
    check(&c, k as f64 * 2e-4, |index| product([&left, &right], size, index))?;
    bench.beside_python(
        &work,
        Rate::Operations(2 * m * n * k),
        &size,
        &[("cuBLASLt", "e4m3_gemm")],
        &mut || Ok(narrow::gemm(&a, &b, &mut c, blocks)?),
    )
}

fn with_bias_and_gelu(bench: &mut Bench, size @ [m, n, k]: [usize; 3]) -> Result<()> {
    let work = format!("GEMM, bias and GELU {m}×{n}×{k}");
    if !bench.wants(&work) {
        return Ok(());
    }
    let (a, left) = bench.input(shape![m, k], 1)?;
    let (b, right) = bench.input(shape![n, k], 2)?;
    let (bias, biases) = bench.input::<bf16, _>(shape![n], 3)?;
    let mut c = bench.poisoned(shape![m, n])?;
    let blocks = bench.device.multiprocessors() as i32;
    fused::gemm(&a, &b, &bias, &mut c, blocks)?;
    let gelu = |x: f64| -> f64 {
        x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    };
    check(&c, k as f64 * 3e-6, |index| {
        gelu(product([&left, &right], size, index) + biases[index % n].to_f64())
    })?;
    bench.beside_python(
        &work,
        Rate::Operations(2 * m * n * k),
        &size,
        &[("torch.compile", "fused_gemm")],
        &mut || Ok(fused::gemm(&a, &b, &bias, &mut c, blocks)?),
    )
}
