//! Calls inside the capture of a CUDA graph.

use croqtile::prelude::*;
use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use crate::{Result, Test, callers_stream, gather, tests};

pub const TESTS: &[Test] = tests![
    a_graph_with_tma_replays_on_new_values,
    results_and_guards_work_in_a_graph,
    a_capture_survives_tuning_and_a_wait,
    a_write_that_cannot_wait_for_a_reader_is_refused
];

include_croq!("examples/matmul/hopper.co");
croq! {
    #[tune(THREADS = [32, 64])]
    __co__ void triple(s32 [N] x) { parallel b by cdiv(N, THREADS) : block, t by THREADS : thread if (b # t < N) x.at(b # t) *= 3; }
}

/// Records `work`, in the mode that forbids the most.
fn captured<T>(device: &Device, work: impl FnOnce() -> croqtile::Result<T>) -> Result<(CudaGraph, T)> {
    let stream = device.cuda_stream().ok_or("not a GPU")?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let outcome = work();
    let graph = stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    let value = outcome?;
    Ok((graph?.ok_or("the graph is empty")?, value))
}

/// The kernel is cold, and one operand lives on another stream.
fn a_graph_with_tma_replays_on_new_values() -> Result {
    let (device, [m, n, k]) = (Device::from_stream(&callers_stream()?)?, [150, 264, 200]);
    let weights = Tensor::<bf16, _>::random(&Device::cuda(0)?, shape![n, k], -1.0..1.0, 1)?;
    let (mut a, mut c) =
        (Tensor::zeros(&device, shape![m, k])?, Tensor::full(&device, shape![m, n], bf16::NAN)?);
    let (graph, ()) = captured(&device, || matmul_hopper(&a, &weights, &mut c, 3))?;
    assert!(c.to_vec()?.iter().all(|sum| sum.is_nan()), "a capture runs nothing");
    let b = weights.to_vec()?;
    for seed in 2..5 {
        let values = Tensor::<bf16, _>::random(&Device::cpu(), shape![m, k], -1.0..1.0, seed)?.into_vec()?;
        a.copy_from_slice(&values)?;
        graph.launch()?;
        let sum = |at: usize| -> f64 {
            (0..k).map(|i| values[at / n * k + i].to_f64() * b[at % n * k + i].to_f64()).sum()
        };
        croqtile::assert_close(&c, &(0..m * n).map(sum).collect::<Vec<f64>>(), 1.0 / 256.0, 1e-3);
    }
    Ok(())
}

fn results_and_guards_work_in_a_graph() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let (table, mut picks) =
        (Tensor::from_slice(&device, shape![3], &[10, 20, 30])?, Tensor::zeros(&device, shape![2])?);
    let (graph, picked) = captured(&device, || gather(&table, &picks))?;
    for (values, expected) in
        [([2, 0], Some([30, 10])), ([1, 3], None), ([1, 1], Some([20, 20])), ([-1, 0], None)]
    {
        picks.copy_from_slice(&values)?;
        graph.launch()?;
        match expected {
            Some(expected) => assert_eq!(picked.to_vec()?, expected),
            None => assert!(picked.to_vec().is_err_and(|error| error.to_string().starts_with("`gather`")
                && error.to_string().contains("out of bounds"))),
        }
    }
    Ok(())
}

fn a_capture_survives_tuning_and_a_wait() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let mut x = Tensor::full(&device, shape![77], 1)?;
    let (graph, early) = captured(&device, || triple(&mut x).map(|()| x.to_vec()))?;
    assert!(early.is_err_and(|error| error.to_string().contains("capturing a graph")));
    graph.launch().and_then(|()| graph.launch())?;
    assert_eq!(x.to_vec()?, [9; 77]);
    Ok(())
}

fn a_write_that_cannot_wait_for_a_reader_is_refused() -> Result {
    let (home, device) = (Device::from_stream(&callers_stream()?)?, Device::from_stream(&callers_stream()?)?);
    let (mut weights, mut sum) = (Tensor::full(&home, shape![4], 2)?, Tensor::zeros(&device, shape![4])?);
    crate::add_to(&weights, &mut sum)?;
    let (graph, early) = captured(&device, || crate::add_to(&weights, &mut sum).map(|()| weights.fill(5)))?;
    assert!(early.is_err_and(|error| error.to_string().contains("another stream that is capturing")));
    weights.fill(7).and_then(|()| home.sync())?;
    graph.launch()?;
    assert_eq!(sum.to_vec()?, [9; 4]);
    Ok(())
}
