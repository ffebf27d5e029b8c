//! Calls as a server makes them, each beside the plainest call that does the same work.

use std::time::Instant;

use croqtile::prelude::*;
use cudarc::driver::PushKernelArg;

use crate::report::{Figure, Rate};
use crate::timing::Round;
use crate::{Bench, Matrix, Result, check, overheads, timing};

type View<'a> = croqtile::TensorView<'a, bf16, (usize, usize)>;

mod explicit {
    croqtile::include_croq!("../examples/kernels/gemm.co", TILE_M = 128, TILE_N = 256, CLUSTER = 2);
}
mod tiled {
    croqtile::include_croq!("../examples/kernels/tile_gemm.co");
}

croq! {
    __co__ void negate_into(bf16 [N] x, bf16 [N]& y) {
        parallel i by cdiv(N, 8192) : block y.chunkat(i).store(-x.chunkat(i).load());
    }

    __co__ bf16 [N] negated(bf16 [N] x) {
        bf16 [N] y;
        parallel i by cdiv(N, 8192) : block y.chunkat(i).store(-x.chunkat(i).load());
        return y;
    }

    __co__ void append(bf16 [1, N] row, bf16 [M, N]& cache, int position) {
        assert(position >= 0 && position < M, "the cache is full");
        parallel j by cdiv(N, 256) : block dma.copy row.subspan(1, 256).at(0, j) => cache.subspan(1, 256).at(position, j);
    }

    __co__ void sized(s32 [N] x) { parallel by 1 : block { staged = dma.copy x => shared; x.at(0) = staged.data.at(N - 1); } }
}

/// The calls of one round that are timed on the host, between waits. The driver's queue never fills with so few.
const BURST: u32 = 200;

pub fn run(bench: &mut Bench) -> Result<()> {
    strided_gemm(bench, "GEMM on strided q and k", false)?;
    strided_gemm(bench, "Tile-style GEMM on strided q and k", true)?;
    returned_result(bench)?;
    changing_position(bench)?;
    many_sizes(bench)
}

/// Adds the figure of `ours` beside that of a `peer`, which comes after its label.
fn compare(
    bench: &mut Bench,
    work: &str,
    rate: Rate,
    ours: Round<'_>,
    peer: (&str, Round<'_>),
) -> Result<()> {
    let (ours, times) = timing::in_turns(ours, Some(peer.1))?;
    let peer = times.map(|times| (peer.0.to_string(), rate, times));
    bench.record(Figure { work: work.to_string(), ours: (rate, ours), peer });
    Ok(())
}

/// Multiplies two thirds of one tensor, and then dense copies of them.
fn strided_gemm(bench: &mut Bench, work: &str, is_tiled: bool) -> Result<()> {
    if !bench.wants(work) {
        return Ok(());
    }
    let (tokens, depth) = if bench.is_small { (72, 88) } else { (4096, 4096) };
    let blocks = bench.device.multiprocessors() as i32;
    let (fused, values) = bench.input::<bf16, _>(shape![tokens, 3 * depth], 1)?;
    let q = fused.narrow(1, 0, depth)?;
    let k = fused.narrow(1, depth, depth)?;
    let mut scores = bench.poisoned(shape![tokens, tokens])?;
    let gemm = |q: &View<'_>, k: &View<'_>, scores: &mut Matrix| -> Result<()> {
        Ok(if is_tiled { tiled::gemm(q, k, scores) } else { explicit::gemm(q, k, scores, blocks) }?)
    };
    gemm(&q, &k, &mut scores)?;
    check(&scores, depth as f64 * 2e-6, |index| {
        let of_q = &values[index / tokens * 3 * depth..][..depth];
        let of_k = &values[index % tokens * 3 * depth + depth..][..depth];
        of_q.iter().zip(of_k).map(|(a, b)| a.to_f64() * b.to_f64()).sum()
    })?;

    let Some(stream) = bench.device.cuda_stream().filter(|_| !bench.is_small).cloned() else { return Ok(()) };
    let dense = |view: &View<'_>| -> Result<Matrix> {
        let mut copy = Tensor::zeros(view.device(), view.shape())?;
        Ok(copy.copy_from(view).map(|()| copy)?)
    };
    let dense_q = dense(&q)?;
    let dense_k = dense(&k)?;
    let mut dense_scores = bench.poisoned(shape![tokens, tokens])?;
    let mut ours = || -> Result<()> { gemm(&q, &k, &mut scores) };
    let mut peer = || -> Result<()> { gemm(&dense_q.view(), &dense_k.view(), &mut dense_scores) };
    let calls = timing::calls_per_round(&stream, &mut ours)?;
    compare(
        bench,
        work,
        Rate::Operations(2 * tokens * tokens * depth),
        &mut || timing::on_device(&stream, calls, &mut ours),
        ("dense operands", &mut || timing::on_device(&stream, calls, &mut peer)),
    )
}

/// The mean time on the host of `calls` calls, in each of `bursts` bursts. The waits between those are not timed.
fn on_host(device: &Device, bursts: u32, calls: u32, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let mut seconds = 0.0;
    for _ in 0..bursts {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        seconds += start.elapsed().as_secs_f64();
        device.sync()?;
    }
    Ok(seconds / f64::from(bursts * calls))
}

fn returned_result(bench: &mut Bench) -> Result<()> {
    let work = "A result of 256 MB, with a wait after each call";
    if !bench.wants(work) {
        return Ok(());
    }
    let length = if bench.is_small { 10_000 } else { 1 << 27 };
    let (x, values) = bench.input::<bf16, _>(shape![length], 1)?;
    let mut y = bench.poisoned(shape![length])?;
    negate_into(&x, &mut y)?;
    for result in [&y, &negated(&x)?] {
        check(result, 0.0, |index| -values[index].to_f64())?;
    }
    if bench.is_small {
        return Ok(());
    }
    let device = bench.device.clone();
    let mut ours = || -> Result<()> { Ok(negated(&x).and_then(|_result| device.sync())?) };
    let mut peer = || -> Result<()> { Ok(negate_into(&x, &mut y).and_then(|()| device.sync())?) };
    compare(
        bench,
        work,
        Rate::Bytes(2 * 2 * length),
        &mut || on_host(&device, 1, 50, &mut ours),
        ("its `&mut` form", &mut || on_host(&device, 1, 50, &mut peer)),
    )
}

/// The rounds make over 100,000 calls between them, each at a position of its own.
fn changing_position(bench: &mut Bench) -> Result<()> {
    let work = "Host time with a position that changes";
    if !bench.wants(work) {
        return Ok(());
    }
    let (rows, width) = if bench.is_small { (5, 300) } else { (1 << 17, 512) };
    let (row, values) = bench.input::<bf16, _>(shape![1, width], 1)?;
    let mut cache = Tensor::zeros(&bench.device, shape![rows, width])?;
    append(&row, &mut cache, 3)?;
    check(&cache, 0.0, |index| if index / width == 3 { values[index % width].to_f64() } else { 0.0 })?;

    let Some(stream) = bench.device.cuda_stream().filter(|_| !bench.is_small).cloned() else { return Ok(()) };
    let device = bench.device.clone();
    let (bare, config) = overheads::bare_kernel(&stream)?;
    let address = row.address();
    let mut peer = || -> Result<()> {
        let mut launch = stream.launch_builder(&bare);
        // SAFETY: it takes three addresses, and touches none unless the first is null.
        Ok(unsafe { launch.arg(&address).arg(&address).arg(&address).launch(config) }.map(drop)?)
    };
    let mut position = 0;
    let mut ours = || -> Result<()> {
        position = (position + 1) % rows as i32;
        Ok(append(&row, &mut cache, position)?)
    };
    compare(
        bench,
        work,
        Rate::Time,
        &mut || on_host(&device, 17, BURST, &mut ours),
        ("bare cudarc", &mut || on_host(&device, 17, BURST, &mut peer)),
    )
}

/// Prints the memory of the process as the sizes go by, which is to stop growing. Its figure is the time of a call with a new size.
fn many_sizes(bench: &mut Bench) -> Result<()> {
    const SIZES: usize = 2000;
    let work = "A call with each of 2,000 specialised sizes";
    // It compiles for minutes, so it runs only if it is asked for.
    if bench.is_small || bench.words.is_empty() || !bench.wants(work) {
        return Ok(());
    }
    let mut x = Tensor::zeros(&bench.device, shape![SIZES])?;
    let mut times = Vec::new();
    for size in 1..=SIZES {
        let start = Instant::now();
        sized(&mut x.narrow_mut(0, 0, size)?)?;
        times.push(start.elapsed().as_secs_f64());
        if size % 500 == 0 {
            bench.device.sync()?;
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let resident =
                status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown").trim();
            let (free, total) = cudarc::driver::result::mem_get_info()?;
            eprintln!(
                "after {size} sizes: {resident} on the host, and {} kB on the GPU",
                (total - free) / 1024
            );
        }
    }
    bench.record(Figure {
        work: work.to_string(),
        ours: (Rate::Time, timing::Times::new(times)),
        peer: None,
    });
    Ok(())
}
