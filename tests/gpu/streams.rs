//! The caller's streams, slices, libraries and threads.

use std::sync::Arc;

use croqtile::prelude::*;
use croqtile::{ErrorKind, LaunchConfig, TensorMut, TensorRef, raw_cpp, raw_cuda};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as RESERVED;
use cudarc::driver::{CudaContext, CudaStream, DevicePtr};

use crate::{Result, Test, add_to, callers_stream, gather, pool_bytes, tests};

pub const TESTS: &[Test] = tests![
    a_kernel_runs_between_two_cublas_calls_with_no_copy,
    views_of_slices_honour_their_offsets_on_any_stream,
    a_borrow_that_is_forgotten_still_orders_its_slice,
    a_slice_of_bools_holds_only_0_and_1_after_a_call,
    a_slice_becomes_a_tensor_and_comes_back,
    work_on_two_streams_keeps_the_order_of_the_program,
    sixteen_threads_launch_at_once,
    a_fault_outlasts_the_device_of_its_call,
    tensors_that_cannot_meet_are_refused,
    memory_stays_flat_over_many_launches,
    freed_memory_is_kept_until_it_is_released,
    the_device_works_after_it_has_run_out_of_memory,
];

croq! {
    __co__ void relu(f32 [N] x) {
        parallel b by cdiv(N, 256) : block, t by 256 : thread if (b # t < N) x.at(b # t) = __max(x.at(b # t), 0.0f);
    }

    __co__ void add_on(stream s, s32 [4] x, s32 [4] sum) { parallel t by 4 sum.at(t) += x.at(t); }
}

raw_cuda! {
    // Keeps a stream busy, so that whatever does not wait for it comes first.
    __global__ void copy_late(const int* from, int* to) {
        for (long long start = clock64(); clock64() - start < 40000000;) {}
        to[threadIdx.x] = from[threadIdx.x];
    }

    __global__ void count_up(bool* flags) { ((unsigned char*)flags)[threadIdx.x] = 85 * threadIdx.x; }
}

raw_cpp! { void on_the_host(croq::Tensor x) {} }

const FOUR: LaunchConfig = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (4, 1, 1), shared_mem_bytes: 0 };

fn a_kernel_runs_between_two_cublas_calls_with_no_copy() -> Result {
    let (stream, side) = (callers_stream()?, 203);
    let (device, blas) = (Device::from_stream(&stream)?, CudaBlas::new(stream.clone())?);
    let weights = Tensor::<f32, _>::random(&device, shape![side, side], -1.0..1.0, 1)?;
    let (input, mut hidden) =
        (stream.clone_htod(&weights.to_vec()?)?, stream.alloc_zeros::<f32>(side * side)?);
    let (mut output, n) = (Tensor::full(&device, shape![side, side], f32::NAN)?, side as i32);
    let square = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: n,
        n,
        k: n,
        alpha: 1.0,
        lda: n,
        ldb: n,
        beta: 0.0,
        ldc: n,
    };
    // SAFETY: all are square matrices of this side.
    unsafe { blas.gemm(square, &weights.as_cuda()?, &input, &mut hidden)? };
    let address = hidden.device_ptr(&stream).0;
    let mut borrowed = TensorMut::from_cuda(&device, shape![side * side], &mut hidden)?;
    assert_eq!(borrowed.address(), address);
    relu(&mut borrowed)?;
    drop(borrowed);
    // SAFETY: as above.
    unsafe { blas.gemm(square, &weights.as_cuda()?, &hidden, &mut output.as_cuda_mut()?)? };

    let all: Vec<f64> = weights.to_vec()?.into_iter().map(f64::from).collect();
    let times_all = |left: &[f64]| -> Vec<f64> {
        (0..side * side)
            .map(|at| (0..side).map(|k| left[at / side * side + k] * all[k * side + at % side]).sum())
            .collect()
    };
    let expected = times_all(&times_all(&all).iter().map(|sum| sum.max(0.0)).collect::<Vec<f64>>());
    croqtile::assert_close(&output, &expected, 1e-4, 1e-3);
    Ok(())
}

fn views_of_slices_honour_their_offsets_on_any_stream() -> Result {
    let context = CudaContext::new(0)?;
    let home = context.default_stream();
    for device in
        [Device::cuda(0)?, Device::from_stream(&home)?, Device::from_stream(&context.new_stream()?)?]
    {
        let (x, mut y) = (home.clone_htod(&[1, 2, 3, 4, 5, 6, 7])?, home.clone_htod(&[0; 8])?);
        let (from, mut to) = (x.slice(3..), y.slice_mut(1..5));
        // SAFETY: each has four elements.
        unsafe {
            copy_late(
                FOUR,
                &TensorRef::from_cuda(&device, shape![4], &from)?,
                &mut TensorMut::from_cuda(&device, shape![4], &mut to)?,
            )?
        };
        let copied = home.clone_dtoh(&y)?;
        home.synchronize()?;
        assert_eq!(copied, [0, 4, 5, 6, 7, 0, 0, 0]);
    }
    Ok(())
}

/// The slices are on a default stream or on one that cudarc tracks, and the call is on that stream, on another of the
/// same context object, or on one of another object.
fn a_borrow_that_is_forgotten_still_orders_its_slice() -> Result {
    for home in [CudaContext::new(0)?.default_stream(), callers_stream()?] {
        for choice in 0..3 {
            let device = match choice {
                0 => Device::cuda(0)?,
                1 => Device::from_stream(&home)?,
                _ => Device::from_stream(&home.context().new_stream()?)?,
            };
            copy_late::kernel().warm_up(&device)?;
            let mut x = home.clone_htod(&[1, 2, 3, 4])?;
            let mut y = home.clone_htod(&[0; 4])?;
            let from = TensorRef::from_cuda(&device, shape![4], &x)?;
            let mut to = TensorMut::from_cuda(&device, shape![4], &mut y)?;
            // SAFETY: each has four elements.
            unsafe { copy_late(FOUR, &from, &mut to)? };
            std::mem::forget((from, to));
            home.memset_zeros(&mut x)?;
            let copied = home.clone_dtoh(&y)?;
            home.synchronize()?;
            assert_eq!(copied, [1, 2, 3, 4], "choice {choice}");
        }
    }
    Ok(())
}

fn a_slice_of_bools_holds_only_0_and_1_after_a_call() -> Result {
    let stream = callers_stream()?;
    let mut flags = stream.clone_htod(&[false; 6])?;
    let mut inner = flags.slice_mut(1..5);
    // SAFETY: each thread writes its own byte.
    unsafe { count_up(FOUR, &mut TensorMut::from_cuda(&Device::cuda(0)?, shape![4], &mut inner)?)? };
    // SAFETY: the slice has six bytes.
    let bytes = stream.clone_dtoh(&unsafe { flags.transmute::<u8>(6) }.ok_or("the slice is too short")?)?;
    stream.synchronize()?;
    assert_eq!(bytes, [0, 0, 1, 1, 1, 0]);
    Ok(())
}

fn a_slice_becomes_a_tensor_and_comes_back() -> Result {
    let stream = callers_stream()?;
    let slice = stream.clone_htod(&[5, 6, 7])?;
    let address = slice.device_ptr(&stream).0;
    let mut sum = Tensor::from_cuda_slice(shape![3], slice)?;
    add_to(&Tensor::full(sum.device(), shape![3], 10)?, &mut sum)?;
    let slice = sum.into_cuda_slice()?;
    assert_eq!((slice.device_ptr(&stream).0, stream.clone_dtoh(&slice)?), (address, vec![15, 16, 17]));
    assert!(Tensor::<i32, _>::zeros(&Device::cuda(0)?, shape![0])?.into_cuda_slice()?.is_empty());
    Ok(())
}

fn work_on_two_streams_keeps_the_order_of_the_program() -> Result {
    let [one, other] = [Device::from_stream(&callers_stream()?)?, Device::from_stream(&callers_stream()?)?];
    [add_to::kernel(), add_on::kernel(), copy_late::kernel()]
        .iter()
        .try_for_each(|kernel| kernel.warm_up(&one))?;
    let (seed, mut x) = (Tensor::full(&one, shape![4], 5)?, Tensor::zeros(&one, shape![4])?);
    let (mut sum, mut copy) = (Tensor::full(&other, shape![4], 1)?, Tensor::zeros(&other, shape![4])?);
    // SAFETY: all have four elements.
    unsafe {
        copy_late(FOUR, &seed, &mut x)?;
        add_to(&x, &mut sum)?;
        copy_late(FOUR, &x, &mut copy)?;
        x.fill(9)?;
        assert_eq!(
            (sum.to_vec()?, copy.to_vec()?),
            (vec![6; 4], vec![5; 4]),
            "a read follows a write, and a write a read"
        );
        copy_late(FOUR, &x, &mut copy)?;
        drop(x);
        let mut reused = Tensor::full(&one, shape![4], 2)?;
        add_on(&other, &seed, &mut reused)?;
        assert_eq!(
            (reused.to_vec()?, copy.to_vec()?),
            (vec![7; 4], vec![9; 4]),
            "memory is freed after its readers"
        );
    }
    Ok(())
}

fn sixteen_threads_launch_at_once() -> Result {
    let (shared, count) = (Device::cuda(0)?, 10_001);
    let (steps, start) =
        (Tensor::<i32, _>::random(&shared, shape![count], -99..99, 1)?, std::sync::Barrier::new(16));
    let values = steps.to_vec()?;
    let work = |thread: i32| -> Result {
        let device = if thread % 4 == 0 { shared.clone() } else { Device::from_stream(&callers_stream()?)? };
        let (mut sum, picks) = (
            Tensor::full(&device, shape![count], thread)?,
            Tensor::from_slice(&device, shape![2], &[thread, 10_000])?,
        );
        start.wait();
        for turn in 1..=500 {
            add_to(&steps, &mut sum)?;
            if turn % 100 == 0 {
                assert_eq!(
                    gather(&sum, &picks)?.to_vec()?,
                    [thread as usize, 10_000].map(|at| thread + turn * values[at])
                );
            }
        }
        assert_eq!(sum.to_vec()?, values.iter().map(|step| thread + 500 * step).collect::<Vec<i32>>());
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread has a wrong result")?)
    })
}

fn a_fault_outlasts_the_device_of_its_call() -> Result {
    let created = callers_stream()?;
    let streams: [&dyn Fn() -> Arc<CudaStream>; 3] =
        [&|| created.clone(), &|| created.context().default_stream(), &|| {
            created.context().per_thread_stream()
        }];
    for stream in streams {
        let picks = Tensor::full(&Device::from_stream(&stream())?, shape![1], 7)?;
        drop((gather(&picks, &picks)?, picks));
        Device::from_stream(&callers_stream()?)?.sync()?;
        let elsewhere = created.context().per_thread_stream();
        std::thread::spawn(move || Device::from_stream(&elsewhere)?.sync())
            .join()
            .map_err(|_| "a panic")??;
        assert!(
            Device::from_stream(&stream())?
                .sync()
                .is_err_and(|error| error.to_string().contains("index 7 is out of bounds"))
        );
        Device::from_stream(&stream())?.sync()?;
    }
    Ok(())
}

fn tensors_that_cannot_meet_are_refused() -> Result {
    let (gpu, mut values) = (Device::cuda(0)?, [1]);
    assert!(
        TensorMut::from_host(&gpu, shape![1], &mut values)
            .is_err_and(|error| error.to_string().contains("`Tensor::from_slice`"))
    );
    // SAFETY: it does nothing.
    let outcome = unsafe { on_the_host(&mut Tensor::<i32, _>::zeros(&gpu, shape![1])?) };
    assert!(outcome.is_err_and(
        |error| error.kind() == ErrorKind::Unsupported && error.to_string().contains("only on the CPU")
    ));
    Ok(())
}

fn resident_kilobytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))
        .ok_or("no VmRSS")?
        .parse()?)
}

fn memory_stays_flat_over_many_launches() -> Result {
    let stream = callers_stream()?;
    let table = stream.clone_htod(&[3, 0, 1, 2])?;
    // Each turn has a new device, view, result and size.
    let run = |launches: usize| -> Result<(u64, usize)> {
        for turn in 0..launches {
            let device = Device::from_stream(&stream)?;
            let picks = Tensor::zeros(&device, shape![1 + turn % 50])?;
            gather(&TensorRef::from_cuda(&device, shape![4], &table)?, &picks)?;
            if turn % 1000 == 999 {
                device.sync()?;
            }
        }
        Ok((resident_kilobytes()?, stream.context().mem_get_info()?.0))
    };
    let ((host, free), (later_host, later_free)) = (run(5_000)?, run(100_000)?);
    println!("resident: {host} kB, then {later_host} kB; free on the GPU: {free} bytes, then {later_free}");
    assert!(later_host < host + 512 && later_free >= free);
    Ok(())
}

fn freed_memory_is_kept_until_it_is_released() -> Result {
    const BYTES: usize = 1 << 30;
    let device = Device::cuda(0)?;
    drop(Tensor::<u8, _>::zeros(&device, (BYTES,))?);
    assert!(pool_bytes(&device, RESERVED)? >= BYTES as u64);
    device.release_memory()?;
    assert!(pool_bytes(&device, RESERVED)? < BYTES as u64);
    Ok(())
}

fn the_device_works_after_it_has_run_out_of_memory() -> Result {
    let (device, mut held) = (Device::cuda(0)?, Vec::new());
    let error = loop {
        match Tensor::<i32, _>::zeros(&device, (1 << 30,)) {
            Ok(tensor) => held.push(tensor),
            Err(error) => break error,
        }
    };
    assert!(error.kind() == ErrorKind::OutOfMemory && !error.is_context_lost(), "{error}");
    assert_eq!(
        gather(&held[0], &held[0]).map(drop).map_err(|error| error.kind()),
        Err(ErrorKind::OutOfMemory)
    );
    held.truncate(1);
    let mut sum = Tensor::full(&device, shape![3], 4)?;
    add_to(&gather(&held[0], &sum)?, &mut sum)?;
    assert_eq!(sum.to_vec()?, [4; 3]);
    drop(held);
    Ok(device.release_memory()?)
}
