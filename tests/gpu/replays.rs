//! `Device::capture`, where only a GPU can go wrong. `tests/kernels` has the rest.

use croqtile::prelude::*;
use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;

use crate::{Result, Test, add_to, callers_stream, gather, on_another_thread, pool_bytes, tests};

pub const TESTS: &[Test] = tests![
    a_graph_replays_on_new_values_after_its_inputs_are_dropped,
    a_second_thread_uses_the_same_stream_during_a_capture,
    a_graph_is_ordered_with_the_tensors_of_other_streams,
    the_last_of_a_tensor_and_its_graph_frees_the_memory,
];

include_croq!("examples/kernels/tile_gemm.co");

/// The kernel is cold, and takes a strided view through TMA.
fn a_graph_replays_on_new_values_after_its_inputs_are_dropped() -> Result {
    let (device, [m, n, k]) = (Device::cuda(0)?, [150, 264, 200]);
    let fused = Tensor::<bf16, _>::random(&device, shape![n, 3 * k], -1.0..1.0, 1)?;
    let b = fused.narrow(1, k, k)?.to_vec()?;
    let mut feed = Tensor::zeros(&device, shape![m, k])?;
    let mut a = Tensor::zeros(&device, shape![m, k])?;
    let graph = device.capture(|| {
        let mut c = Tensor::full(&device, shape![m, n], bf16::NAN)?;
        a.copy_from(&feed)?;
        gemm(&a, &fused.narrow(1, k, k)?, &mut c).map(|()| c)
    })?;
    drop((a, fused));
    // These would take the places of any that had been freed.
    let others = [shape![m, k], shape![n, 3 * k]].map(|shape| Tensor::full(&device, shape, bf16::MAX));
    for seed in 2..5 {
        let values = Tensor::<bf16, _>::random(&Device::cpu(), shape![m, k], -1.0..1.0, seed)?.into_vec()?;
        feed.copy_from_slice(&values)?;
        graph.launch()?;
        let sum = |at: usize| -> f64 {
            (0..k).map(|i| values[at / n * k + i].to_f64() * b[at % n * k + i].to_f64()).sum()
        };
        croqtile::assert_close(graph.output(), &(0..m * n).map(sum).collect::<Vec<f64>>(), 1.0 / 256.0, 1e-3);
    }
    for other in others {
        assert!(other?.to_vec()?.iter().all(|value| *value == bf16::MAX));
    }
    Ok(())
}

fn a_second_thread_uses_the_same_stream_during_a_capture() -> Result {
    let device = Device::cuda(0)?;
    let ones = Tensor::full(&device, shape![4], 1)?;
    let mut sum = Tensor::zeros(&device, shape![4])?;
    let allocate_launch_free_and_read = || -> Result {
        let table = Tensor::from_slice(&Device::cuda(0)?, shape![3], &[2, 0, 1])?;
        let picked = gather(&table, &table)?;
        drop(table);
        assert_eq!(picked.to_vec()?, [1, 2, 0]);
        Ok(())
    };
    std::thread::scope(|scope| -> Result {
        // This one also meets the building of the graphs, and their replays.
        let busy = scope.spawn(|| (0..2000).try_for_each(|_| allocate_launch_free_and_read()));
        for _ in 0..50 {
            let graph = device.capture(|| {
                add_to(&ones, &mut sum)?;
                let other = on_another_thread(allocate_launch_free_and_read);
                add_to(&ones, &mut sum).map(|()| other)
            })?;
            graph.launch()?;
            graph.into_parts().1?;
        }
        busy.join().map_err(|_| "the other thread has panicked")?
    })?;
    assert_eq!(sum.to_vec()?, [100; 4]);
    Ok(())
}

fn a_graph_is_ordered_with_the_tensors_of_other_streams() -> Result {
    let on_a_new_stream = || -> Result<Device> { Ok(Device::from_stream(&callers_stream()?)?) };
    let length = 1 << 24;
    let mut x = Tensor::zeros(&on_a_new_stream()?, shape![length])?;
    let mut sum = Tensor::zeros(&on_a_new_stream()?, shape![length])?;
    let graph = on_a_new_stream()?.capture(|| add_to(&x, &mut sum))?;
    for value in 1..=20 {
        x.fill(value)?;
        graph.launch()?;
    }
    drop((graph, x));
    assert!(sum.to_vec()?.iter().all(|&total| total == 210));
    Ok(())
}

fn the_last_of_a_tensor_and_its_graph_frees_the_memory() -> Result {
    let device = Device::cuda(0)?;
    let used = || -> Result<u64> { pool_bytes(&device, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) };
    let mut x = Tensor::<u8, _>::zeros(&device, shape![1 << 26])?;
    let graph = device.capture(|| x.fill(1))?;
    let with_both = used()?;
    drop(x);
    graph.launch()?;
    assert!(used()? + (1 << 25) > with_both);
    drop(graph);
    assert!(used()? + (1 << 25) < with_both);
    Ok(())
}
