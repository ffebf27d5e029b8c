//! A user's crate that runs the Hopper matmul.

use croqtile::prelude::*;

include_croq!("src/bin/hopper.co");

fn main() -> croqtile::Result<()> {
    let (device, [m, n, k]) = (Device::auto()?, [130, 72, 200]);
    let a = Tensor::<bf16, _>::random(&device, shape![m, k], -1.0..1.0, 1)?;
    let b = Tensor::<bf16, _>::random(&device, shape![n, k], -1.0..1.0, 2)?;
    let mut c = Tensor::full(&device, shape![m, n], bf16::NAN)?;
    matmul_hopper(&a, &b, &mut c, 2)?;
    let (a, b) = (a.to_host()?, b.to_host()?);
    let sum = |at: usize| -> f64 { (0..k).map(|i| a[[at / n, i]].to_f64() * b[[at % n, i]].to_f64()).sum() };
    croqtile::assert_close(&c, &(0..m * n).map(sum).collect::<Vec<f64>>(), 1.0 / 256.0, 1e-3);
    println!("the matmul is right on {device}");
    Ok(())
}
