//! Kernels on strided views: those that use TMA, and those that need a dense argument.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, LaunchConfig, Result, raw_cuda};

use crate::architectures::target_has;
use crate::support::{
    POISON, assert_close, assert_fails, floats, gpu_or_checker, integers, matrix, product, widened,
};

croq! {
    __co__ void scores(bf16 [M, K] q, bf16 [N, K] k, f32 [M, N]& out) {
        parallel {i, j} by [cdiv(M, 64), cdiv(N, 64)] : block {
            sum = mma.fill.f32 0;
            foreach step in cdiv(K, 64) mma.row.row sum, q.chunkat(i, step), k.chunkat(j, step);
            mma.store sum, out.chunkat(i, j);
        }
    }

    __co__ void by_tma(s32 [M, N] x, s32 [M, N]& y) {
        parallel {i, j} by [cdiv(M, 8), cdiv(N, 8)] : block {
            tile = tma.copy x.chunkat(i, j) => shared;
            tma.copy tile.data => y.chunkat(i, j);
        }
    }

    __co__ void flattened(s32 [M, N] x, s32 [M * N]& y) { dma.copy x.span_as(M * N) => y; }

    __co__ void by_rows(s32 [M, 8] x, s32 [M, 2, 4]& y) {
        parallel i by M : block dma.copy x.chunkat(i, _).span_as(1, 2, 4) => y.chunkat(i, _, _);
    }

    __co__ void diagonal(s32 [4, 4] x, s32 [4, 1]& y) { dma.copy x.view(4, 1 : 5, 1).from(0, 0) => y; }

    __device__ void bump(int* first) { *first += 1; }
    __co__ void through_cpp(s32 [M, N]& x) { parallel by 1 call bump(x); }

    __co__ void racy(s32 [M, N]& x) { parallel b by 2 : block x.at(2, x.at(b, 0)) = b; }
}

raw_cuda! {
    __global__ void touch(int* x) { x[0] = 1; }
}

#[test]
fn a_multiply_takes_q_and_k_out_of_one_tensor() -> Result<()> {
    let device = gpu_or_checker(scores::function())?;
    let (tokens, depth) = (70, 88);
    // TMA can reach the rows of the first tensor, and not those of the second.
    for width in [3 * depth, 3 * depth + 3] {
        let (fused, values) = floats::<bf16, _>(&device, shape![tokens, width], 1)?;
        let mut out = Tensor::full(&device, shape![tokens, 80], -9.0_f32)?;
        let [q, k] = [0, 1].map(|part| fused.narrow(1, part * depth, depth));
        scores(&q?, &k?, &mut out.narrow_mut(1, 4, tokens)?)?;

        let [q, k] =
            [0, 1].map(|part| matrix(tokens, depth, |row, at| values[row * width + part * depth + at]));
        let sums = product(&q, &k, [tokens, tokens, depth]);
        let expected = matrix(tokens, 80, |row, column| match (4..4 + tokens).contains(&column) {
            true => sums[row * tokens + column - 4],
            false => -9.0,
        });
        assert_close(&widened(&out)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn tma_keeps_out_of_the_gaps_of_a_view() -> Result<()> {
    let device = gpu_or_checker(by_tma::function())?;
    let (x, xs) = integers(&device, shape![13, 24], 1)?;
    // All but the last end inside a chunk of 16 bytes.
    for width in [3, 10, 12] {
        let mut y = Tensor::full(&device, shape![13, 20], POISON)?;
        by_tma(&x.narrow(1, 8, width)?, &mut y.narrow_mut(1, 4, width)?)?;
        let expected = matrix(13, 20, |row, column| match (4..4 + width).contains(&column) {
            true => xs[row * 24 + column + 4],
            false => POISON,
        });
        assert_eq!(y.to_vec()?, expected);
    }

    let mut both = Tensor::from_slice(&device, shape![13, 24], &xs)?;
    let (left, mut right) = both.split_at_mut(1, 12)?;
    by_tma(&left, &mut right)?;
    assert_eq!(both.to_vec()?, matrix(13, 24, |row, column| xs[row * 24 + column % 12]));

    if !target_has(Feature::Tma) {
        return Ok(());
    }
    let mut odd = Tensor::zeros(&device, shape![13, 10])?;
    let refused = by_tma(&x.narrow(1, 0, 8)?, &mut odd.narrow_mut(1, 0, 8)?);
    assert_fails(refused, ErrorKind::Argument, &["`y` has shape [13, 8] with strides [10, 1]", "16 bytes"]);
    Ok(())
}

#[test]
fn a_function_that_needs_a_dense_argument_names_it() -> Result<()> {
    let device = Device::auto()?;
    let (mut x, xs) = integers(&device, shape![4, 12], 1)?;
    let refusal = |outcome: Result<()>, cause: &str| {
        assert_fails(outcome, ErrorKind::Argument, &["`x` is a strided view", cause]);
    };
    refusal(flattened(&x.narrow(1, 0, 8)?, &mut Tensor::zeros(&device, shape![32])?), "cannot be reshaped");
    refusal(diagonal(&x.narrow(1, 0, 4)?, &mut Tensor::zeros(&device, shape![4, 1])?), "strides of its own");
    // SAFETY: each touches only the first element.
    unsafe {
        refusal(through_cpp(&mut x.narrow_mut(1, 0, 4)?), "gives C++ a pointer");
        refusal(touch(LaunchConfig::for_num_elems(1), &mut x.narrow_mut(1, 0, 4)?), "a raw kernel");
    }

    refusal(diagonal::kernel().with_strided("x").warm_up(&device), "strides of its own");
    assert_fails(
        by_rows::kernel().with_strided("z").warm_up(&device),
        ErrorKind::Argument,
        &["`z` is not one"],
    );

    // A row has no gaps.
    let mut y = Tensor::full(&device, shape![4, 2, 4], POISON)?;
    by_rows(&x.narrow(1, 3, 8)?, &mut y)?;
    assert_eq!(y.to_vec()?, matrix(4, 8, |row, column| xs[row * 12 + 3 + column]));
    Ok(())
}

#[test]
fn guards_and_the_checked_device_go_by_the_extents_of_the_view() -> Result<()> {
    let mut x = Tensor::full(&Device::cpu_checked(), shape![3, 8], 2)?;
    racy(&mut x.narrow_mut(1, 1, 4)?)?;
    assert_fails(x.to_vec(), ErrorKind::Fault, &["element [2, 2] of `x`"]);

    x.fill(4)?;
    racy(&mut x.narrow_mut(1, 1, 4)?)?;
    assert_fails(x.index(2)?.to_vec(), ErrorKind::Fault, &["index 4 is out of bounds for extent 4"]);
    x.clear_fault()?;
    assert_eq!(x.to_vec()?, [4; 24]);
    Ok(())
}
