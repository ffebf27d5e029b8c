//! Calls as a server makes them, each beside the plainest call that does the same work.

use croqtile::prelude::*;

use crate::report::{Figure, Rate};
use crate::timing::Round;
use crate::{Bench, Matrix, Result, check, timing};

type View<'a> = croqtile::TensorView<'a, bf16, (usize, usize)>;

mod explicit {
    croqtile::include_croq!("examples/bench/kernels/gemm.co", TILE_M = 128, TILE_N = 256, CLUSTER = 2);
}
mod tiled {
    croqtile::include_croq!("examples/bench/kernels/tile_gemm.co");
}

pub fn run(bench: &mut Bench) -> Result<()> {
    strided_gemm(bench, "GEMM on strided q and k", false)?;
    strided_gemm(bench, "Tile-style GEMM on strided q and k", true)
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
    bench.figures.push(Figure { work: work.to_string(), ours: (rate, ours), peer });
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
