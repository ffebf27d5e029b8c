//! The fast examples, each from its one source, for the architectures without WGMMA.

use std::collections::BTreeSet;

use croqtile::__private::{Argument, Function};
use croqtile::Result;
use croqtile::prelude::*;

use super::{compiled_with, options_for};
use crate::architectures::{acted_target, under_each};
use crate::sources::compiled;
use crate::support::{assert_close, filled, floats, gpu_or_checker, matrix, product, widened};

const HOPPER: &str = include_str!("../../../examples/matmul/hopper.co");
const GEMM: &str = include_str!("../../../examples/kernels/gemm.co");
const TILE_GEMM: &str = include_str!("../../../examples/kernels/tile_gemm.co");
const ATTENTION: &str = include_str!("../../../examples/kernels/attention.co");
const TILE_ATTENTION: &str = include_str!("../../../examples/kernels/tile_attention.co");

/// `text` as it is compiled for Ampere, Ada and the small Blackwells. Targets that get the same kernels share an entry.
fn versions(text: &str, defines: &[(&str, &str)]) -> Vec<&'static Function> {
    let mut seen = BTreeSet::new();
    let mut distinct = Vec::new();
    for capability in [80, 86, 89, 120] {
        let (function, kernels) = compiled_with(text, &options_for(capability, defines));
        assert!(kernels.contains("mma_m16n8k16") && !kernels.contains("wgmma"), "{kernels}");
        assert!(capability == 120 || !kernels.contains("tma_"), "{kernels}");
        if seen.insert(kernels) {
            distinct.push(function);
        }
    }
    distinct
}

/// A Hopper card would compile these again for itself, unless it acts as another.
fn device_of(function: &'static Function) -> Result<Device> {
    if acted_target().is_some() { gpu_or_checker(function) } else { Ok(Device::cpu_checked()) }
}

/// Checks a product of this size. A persistent kernel is given a number of `blocks`.
fn check_product(function: &'static Function, [m, n, k]: [usize; 3], blocks: Option<i32>) -> Result<()> {
    let device = device_of(function)?;
    let (a, left) = floats::<bf16, _>(&device, shape![m, k], 1)?;
    let (b, right) = floats::<bf16, _>(&device, shape![n, k], 2)?;
    let mut c = filled(&device, shape![m, n], bf16::NAN)?;
    let mut arguments = vec![Argument::tensor(&a), Argument::tensor(&b), Argument::tensor_mut(&mut c)];
    arguments.extend(blocks.map(Argument::scalar));
    function.call(&arguments)?;
    drop(arguments);
    assert_close(&widened(&c)?, &product(&left, &right, [m, n, k]), 1.0 / 250.0);
    Ok(())
}

fn check_attention(function: &'static Function, is_causal: bool) -> Result<()> {
    const DIM: usize = 128;
    let length = 150;
    let device = device_of(function)?;
    let shape = shape![1, length, DIM];
    let q = Tensor::<bf16, _>::random(&device, shape, -8.0..8.0, 1)?;
    let (k, keys) = floats::<bf16, _>(&device, shape, 2)?;
    let (v, values) = floats::<bf16, _>(&device, shape, 3)?;
    let mut out = filled(&device, shape, bf16::NAN)?;
    function.call(&[
        Argument::tensor(&q),
        Argument::tensor(&k),
        Argument::tensor(&v),
        Argument::tensor_mut(&mut out),
    ])?;

    let scores = product(&widened(&q)?, &keys, [length, length, DIM]);
    let weights = matrix(length, length, |query, key| {
        if is_causal && key > query {
            0.0
        } else {
            (scores[query * length + key] / (DIM as f64).sqrt()).exp()
        }
    });
    let expected = matrix(length, DIM, |query, column| {
        let row = &weights[query * length..][..length];
        let weighted: f64 = row.iter().zip(values[column..].iter().step_by(DIM)).map(|(a, b)| a * b).sum();
        weighted / row.iter().sum::<f64>()
    });
    assert_close(&widened(&out)?, &expected, 6e-3);

    // A query with one key gives its value, however large the score is.
    let shape = shape![1, 1, DIM];
    let huge = filled(&device, shape, bf16::from_f32(1.1e6))?;
    let (v, values) = floats::<bf16, _>(&device, shape, 4)?;
    let mut out = filled(&device, shape, bf16::NAN)?;
    let [q, k, v] = [&huge, &huge, &v].map(Argument::tensor);
    function.call(&[q, k, v, Argument::tensor_mut(&mut out)])?;
    assert_eq!(widened(&out)?, values);
    Ok(())
}

#[test]
fn the_hopper_matmul() -> Result<()> {
    versions(HOPPER, &[])
        .into_iter()
        .try_for_each(|function| check_product(function, [70, 264, 136], Some(1)))
}

#[test]
fn the_hopper_matmul_takes_any_length_of_row_where_the_threads_copy() -> Result<()> {
    if under_each(["sm_86"], &Device::auto()?).is_some() {
        return Ok(());
    }
    let function = compiled(HOPPER);
    [[67, 131, 77], [1, 1, 1], [5, 3, 0]]
        .into_iter()
        .try_for_each(|size| check_product(function, size, Some(2)))
}

#[test]
fn the_gemm_with_a_cluster() -> Result<()> {
    let all = versions(GEMM, &[("TILE_M", "128"), ("TILE_N", "112"), ("CLUSTER", "2")]);
    all.into_iter().try_for_each(|function| check_product(function, [140, 120, 200], Some(2)))
}

#[test]
fn the_gemm_with_the_largest_tile_of_an_a100() -> Result<()> {
    if under_each(["sm_80"], &Device::auto()?).is_some() {
        return Ok(());
    }
    let defines = [("TILE_M", "256"), ("TILE_N", "128"), ("CLUSTER", "1")];
    let (function, kernels) = compiled_with(GEMM, &options_for(80, &defines));
    assert!(
        kernels.contains("init_mbarriers<3>(full") && kernels.contains("cp_async_aligned<8>"),
        "{kernels}"
    );
    check_product(function, [270, 72, 264], Some(1))
}

#[test]
fn the_tile_gemm() -> Result<()> {
    versions(TILE_GEMM, &[]).into_iter().try_for_each(|function| check_product(function, [70, 72, 200], None))
}

#[test]
fn causal_attention() -> Result<()> {
    versions(ATTENTION, &[("CAUSAL", "1")])
        .into_iter()
        .try_for_each(|function| check_attention(function, true))
}

#[test]
fn full_attention() -> Result<()> {
    versions(ATTENTION, &[]).into_iter().try_for_each(|function| check_attention(function, false))
}

#[test]
fn tile_attention() -> Result<()> {
    versions(TILE_ATTENTION, &[]).into_iter().try_for_each(|function| check_attention(function, true))
}
