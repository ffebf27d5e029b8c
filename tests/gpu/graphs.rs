//! Calls inside the capture of a CUDA graph.

use croqtile::prelude::*;
use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use crate::{Result, Test, add_to, callers_stream, gather, on_another_thread, tests};

pub const TESTS: &[Test] = tests![
    a_graph_with_tma_replays_on_new_values,
    results_and_guards_work_in_a_graph,
    a_capture_survives_tuning_and_a_wait,
    a_write_that_cannot_wait_for_a_reader_is_refused,
    other_streams_allocate_free_and_wait_during_a_capture,
    tensors_may_be_dropped_during_a_capture_and_before_a_replay,
    a_result_belongs_to_the_capture_of_the_stream_argument,
];

include_croq!("examples/matmul/hopper.co");
croq! {
    #[tune(THREADS = [32, 64])]
    __co__ void triple(s32 [N] x) { parallel b by cdiv(N, THREADS) : block, t by THREADS : thread if (b # t < N) x.at(b # t) *= 3; }

    __co__ s32 [4] doubled_on(stream s, s32 [4] x) {
        s32 [4] doubled;
        parallel t by 4 doubled.at(t) = 2 * x.at(t);
        return doubled;
    }
}

/// Records `work`, in the mode that forbids the most.
pub fn captured<T>(device: &Device, work: impl FnOnce() -> croqtile::Result<T>) -> Result<(CudaGraph, T)> {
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
    add_to(&weights, &mut sum)?;
    let (graph, early) = captured(&device, || add_to(&weights, &mut sum).map(|()| weights.fill(5)))?;
    assert!(early.is_err_and(|error| error.to_string().contains("another stream that is capturing")));
    weights.fill(7).and_then(|()| home.sync())?;
    graph.launch()?;
    assert_eq!(sum.to_vec()?, [9; 4]);
    Ok(())
}

fn other_streams_allocate_free_and_wait_during_a_capture() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let other = Device::from_stream(&callers_stream()?)?;
    let ones = Tensor::full(&device, shape![4], 1)?;
    let mut sum = Tensor::zeros(&device, shape![4])?;
    let bystander = || -> Result<Vec<i32>> {
        let table = Tensor::from_slice(&other, shape![3], &[2, 0, 1])?;
        let picked = gather(&table, &table)?.to_vec()?;
        other.sync()?;
        Ok(picked)
    };
    let (graph, seen) = captured(&device, || {
        add_to(&ones, &mut sum)?;
        let seen = [bystander(), on_another_thread(bystander)];
        add_to(&ones, &mut sum)?;
        Ok(seen)
    })?;
    for picked in seen {
        assert_eq!(picked?, [1, 2, 0]);
    }
    graph.launch()?;
    assert_eq!(sum.to_vec()?, [2; 4]);
    Ok(())
}

fn tensors_may_be_dropped_during_a_capture_and_before_a_replay() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let unused = Tensor::full(&device, shape![4], 1)?;
    let dropped_inside = Tensor::full(&device, shape![4], 20)?;
    let dropped_later = Tensor::full(&device, shape![4], 300)?;
    let mut sum = Tensor::zeros(&device, shape![4])?;
    let (graph, ()) = captured(&device, || {
        add_to(&dropped_inside, &mut sum)?;
        drop((unused, dropped_inside));
        add_to(&Tensor::full(&device, shape![4], 4000)?, &mut sum)?;
        add_to(&dropped_later, &mut sum)
    })?;
    drop(dropped_later);
    // These would take the places of any that had been freed.
    let others: Vec<_> =
        (0..8).map(|_| Tensor::full(&device, shape![4], -1)).collect::<croqtile::Result<_>>()?;
    graph.launch()?;
    graph.launch()?;
    assert_eq!(sum.to_vec()?, [2 * 4320; 4]);
    for other in others {
        assert_eq!(other.to_vec()?, [-1; 4]);
    }
    Ok(())
}

fn a_result_belongs_to_the_capture_of_the_stream_argument() -> Result {
    let home = Device::from_stream(&callers_stream()?)?;
    let device = Device::from_stream(&callers_stream()?)?;
    let mut x = Tensor::full(&home, shape![4], 3)?;
    let (graph, doubled) = captured(&device, || doubled_on(&device, &x))?;
    assert_eq!(doubled.device().cuda_stream(), device.cuda_stream());
    for value in [5, 6] {
        x.copy_from_slice(&[value; 4])?;
        graph.launch()?;
        assert_eq!(doubled.to_vec()?, [2 * value; 4]);
    }
    Ok(())
}
