//! What the Hopper matmul costs on the CPU, plain and checked, and how that grows with the blocks.
//!
//! Usage: `cargo run --example checker_cost`

use std::time::Instant;

use croqtile::prelude::*;

include_croq!("examples/matmul/hopper.co");

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The most memory that the process has held, in MB, where the system says.
fn peak_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    kilobytes.parse().ok().map(|kilobytes: f64| kilobytes / 1e3)
}

/// Prints and returns the best seconds of three runs, with a block for each tile.
fn measure(device: &Device, [m, n, k]: [usize; 3]) -> Result<f64> {
    let matrix = |rows: usize, columns: usize| -> croqtile::Result<Tensor<bf16, (usize, usize)>> {
        Tensor::random(device, (rows, columns), -1.0..1.0, 1)
    };
    let a = matrix(m, k)?;
    let b = matrix(n, k)?;
    let mut c = matrix(m, n)?;
    let blocks = m / 128 * n / 256;
    let mut best = f64::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        matmul_hopper(&a, &b, &mut c, blocks as i32)?;
        device.sync()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    let peak = peak_megabytes().map(|peak| format!(", {peak:.0} MB at the peak so far")).unwrap_or_default();
    println!("{m}×{n}×{k} in {blocks} blocks on {device}: {best:.2} s{peak}");
    Ok(best)
}

fn main() -> Result<()> {
    for device in [Device::cpu(), Device::cpu_checked()] {
        let growth = 1.0 / measure(&device, [512, 512, 512])? * measure(&device, [5120, 512, 512])?;
        println!("ten times the blocks take {growth:.1} times as long");
        if growth > 25.0 {
            return Err("that is far from linear".into());
        }
    }
    Ok(())
}
