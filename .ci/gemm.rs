//! A user's crate that runs the library's GEMM, with an epilogue of its own.

use croq_kernels::{GemmOptions, gemm, gemm_epilogue};
use croqtile::prelude::*;

gemm_epilogue! {
    const SQUARED: bf16 => f32;
    __co__ inline f32 epilogue(f32 v, f32 residual) { return v * v; }
}

fn main() -> croqtile::Result<()> {
    let device = Device::auto()?;
    let [m, n, k] = [70, 72, 200];
    let a = Tensor::<bf16, _>::random(&device, shape![m, k], -1.0..1.0, 1)?;
    let b = Tensor::<bf16, _>::random(&device, shape![n, k], -1.0..1.0, 2)?;
    let mut c = Tensor::full(&device, shape![m, n], bf16::NAN)?;
    let mut squares = Tensor::full(&device, shape![m, n], f32::NAN)?;
    gemm(&a, &b, &mut c, &GemmOptions::default())?;
    gemm(&a, &b, &mut squares, &GemmOptions::with_epilogue(SQUARED))?;

    let (a, b) = (a.to_host()?, b.to_host()?);
    let sum = |at: usize| -> f64 { (0..k).map(|i| a[[at / n, i]].to_f64() * b[[at % n, i]].to_f64()).sum() };
    let sums: Vec<f64> = (0..m * n).map(sum).collect();
    croqtile::assert_close(&c, &sums, 1.0 / 256.0, 1e-3);
    croqtile::assert_close(&squares, &sums.iter().map(|sum| sum * sum).collect::<Vec<f64>>(), 1e-4, 1e-3);
    println!("the library's GEMM is right on {device}");
    Ok(())
}
