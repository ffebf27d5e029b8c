//! A bf16 matrix product, `C[M, N] = A[M, K] * B[N, K]ᵀ`: checked everywhere, and timed on a GPU.
//!
//! Usage: `cargo run --example matmul [SIZE | M N K]`

mod cublas;
mod reference;
mod timing;

use std::process::ExitCode;

use croqtile::prelude::*;
use cublas::Cublas;

include_croq!("examples/matmul/hopper.co");

type Matrix = Tensor<bf16, (usize, usize)>;
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn sizes(is_gpu: bool) -> Result<[usize; 3]> {
    let given: Option<Vec<usize>> =
        std::env::args_os().skip(1).map(|arg| arg.to_str()?.parse().ok()).collect();
    match given.as_deref() {
        Some([]) => Ok(if is_gpu { [4096; 3] } else { [300, 520, 328] }),
        Some(&[size]) => Ok([size; 3]),
        Some(&[m, n, k]) => Ok([m, n, k]),
        _ => Err("expected one size or three, as whole numbers: matmul [SIZE | M N K]".into()),
    }
}

fn run() -> Result<()> {
    let device = Device::auto()?;
    let [m, n, k] = sizes(device.cuda_stream().is_some())?;
    println!("device: {device}");
    println!("size:   M = {m}, N = {n}, K = {k}");

    let a: Matrix = Tensor::random(&device, shape![m, k], -1.0..1.0, 1)?;
    let b: Matrix = Tensor::random(&device, shape![n, k], -1.0..1.0, 2)?;
    // No sum comes near these, so an element that the kernel misses cannot pass.
    let mut c: Matrix = Tensor::random(&device, shape![m, n], 1e30..1e31, 3)?;
    let multiply =
        |c: &mut Matrix| -> Result<()> { Ok(matmul_hopper(&a, &b, c, device.multiprocessors() as i32)?) };

    multiply(&mut c)?;
    let product = c.to_vec()?;
    let checked = reference::check(&a.to_vec()?, &b.to_vec()?, &product, [m, n, k])?;
    println!("check:  {checked} of {} elements match sums in f64", product.len());

    let Some(stream) = device.cuda_stream().filter(|_| m * n * k > 0) else { return Ok(()) };
    let teraflops = |seconds: f64| -> f64 { 2.0 * (m * n * k) as f64 / seconds / 1e12 };
    let Some(cublas) = Cublas::find(stream)? else {
        let [ours] = timing::median_seconds(stream, [&mut || multiply(&mut c)])?;
        println!("speed:  {:.1} TFLOP/s (cuBLAS is not installed)", teraflops(ours));
        return Ok(());
    };
    let mut peer: Matrix = Tensor::zeros(&device, shape![m, n])?;
    let [ours, theirs] = timing::median_seconds(
        stream,
        [&mut || multiply(&mut c), &mut || cublas.multiply(&a, &b, &mut peer)],
    )?;
    reference::compare(&c.to_vec()?, &peer.to_vec()?, [m, n, k])?;
    println!("check:  all elements match cuBLAS");
    println!(
        "speed:  {:.1} TFLOP/s, cuBLAS {:.1} TFLOP/s, ratio {:.3}",
        teraflops(ours),
        teraflops(theirs),
        theirs / ours
    );
    Ok(())
}
