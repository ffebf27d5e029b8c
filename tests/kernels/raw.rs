//! Plain CUDA and plain C++, inline and from files.

use croqtile::prelude::*;
use croqtile::{ErrorKind, LaunchConfig, Result, include_raw_cpp, include_raw_cuda, raw_cpp, raw_cuda};

use crate::support::{POISON, assert_close, assert_fails, floats, integers, transposed, widened};

raw_cuda! {
    __global__ void axpy(const float* x, float* y, float a, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = a * x[i] + y[i];
    }
}

raw_cuda!(
    r#"
    __global__ void reverse(const void* from, int to[]) {
        extern __shared__ int staged[];
        staged[20000 + threadIdx.x] = ((const int*)from)[threadIdx.x];
        __syncthreads();
        to[threadIdx.x] = staged[20000 + blockDim.x - 1 - threadIdx.x];
    }
    "#
);

raw_cpp! {
    #include <cmath>

    void scale_by(const croq::Tensor x, croq::Tensor out, float factor) {
        const float* from = static_cast<const float*>(x.data_ptr());
        float* to = static_cast<float*>(out.data_ptr());
        for (int i = 0; i < x.numel(); ++i) to[i] = x.dtype() == croq::DType::F32 ? from[i] * factor : NAN;
    }
}

raw_cpp!("void misspelt(croq::Tensor out) {\n  out.no_such_method();\n}");

// Only the compiler knows this macro.
raw_cpp!(
    "#ifdef __SIZEOF_INT__\ntypedef long index;\n#else\ntypedef int index;\n#endif\nvoid misread(croq::TensorOf<index> out) { out[1] = -1; }"
);

include_raw_cuda!("tests/kernels/files/plain.cu", TILE = 8);
include_raw_cpp!("tests/kernels/files/plain.cpp", RANK = 2);

fn config(grid: (u32, u32), block: (u32, u32), shared_mem_bytes: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (grid.0, grid.1, 1), block_dim: (block.0, block.1, 1), shared_mem_bytes }
}

#[test]
fn inline_cuda_takes_tensors_and_numbers() -> Result<()> {
    let (device, n) = (Device::auto()?, 1300);
    let ((x, xs), (mut y, ys)) =
        (floats::<f32, _>(&device, shape![n], 1)?, floats::<f32, _>(&device, shape![2, 650], 2)?);
    // SAFETY: both have `n` elements.
    unsafe { axpy(LaunchConfig::for_num_elems(n as u32), &x, &mut y, -2.5, n as i32)? };
    assert_close(&widened(&y)?, &xs.iter().zip(ys).map(|(x, y)| -2.5 * x + y).collect::<Vec<f64>>(), 1e-6);
    Ok(())
}

#[test]
fn raw_cuda_can_have_over_48_kib_of_shared_memory() -> Result<()> {
    let device = Device::auto()?;
    let ((x, xs), mut y) = (integers(&device, shape![45], 1)?, Tensor::full(&device, shape![45], POISON)?);
    // SAFETY: each thread has an element, and the shared memory reaches past them all.
    unsafe { reverse(config((1, 1), (45, 1), 81_000), &x, &mut y)? };
    assert_eq!(y.to_vec()?, xs.into_iter().rev().collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_cuda_file_runs_with_blocks_of_two_axes() -> Result<()> {
    let device = Device::auto()?;
    let ((x, xs), mut y) =
        (floats::<f32, _>(&device, shape![13, 21], 1)?, Tensor::full(&device, shape![21, 13], f32::NAN)?);
    // SAFETY: the sizes are those of the tensors, and the blocks and their memory those of a tile.
    unsafe { flip(config((3, 2), (8, 8), 256), &x, &mut y, 13, 21, 2.0)? };
    assert_close(&widened(&y)?, &transposed(&xs, 13, 21).iter().map(|x| 2.0 * x).collect::<Vec<f64>>(), 0.0);
    Ok(())
}

#[test]
fn the_kernels_of_one_file_share_its_variables() -> Result<()> {
    let (device, once) = (Device::auto()?, config((1, 1), (1, 1), 0));
    let (pair, mut out) = (
        Tensor::from_slice(&device, shape![2], &[4.0, 8.0].map(f16::from_f32))?,
        Tensor::full(&device, shape![2], 99)?,
    );
    // SAFETY: one thread touches two elements of each.
    unsafe { count(once, 3).and_then(|()| count(once, 4)).and_then(|()| report(once, &mut out, &pair))? };
    assert_eq!(out.to_vec()?, [7, 8 * 7]);
    Ok(())
}

#[test]
fn a_launch_that_cuda_would_refuse_says_why() -> Result<()> {
    let device = Device::auto()?;
    let (x, mut y) = (Tensor::zeros(&device, shape![1])?, Tensor::zeros(&device, shape![1])?);
    // SAFETY: with no elements it touches nothing.
    let mut run = |config: LaunchConfig| -> Result<()> { unsafe { axpy(config, &x, &mut y, 1.0, 0) } };
    assert_fails(run(config((1, 1), (64, 32), 0)), ErrorKind::Argument, &["`axpy`", "1 to 1024 threads"]);
    assert_fails(run(config((1, 70_000), (1, 1), 0)), ErrorKind::Argument, &["its grid is (1, 70000, 1)"]);
    assert_fails(
        run(config((1, 1), (1, 1), 1 << 20)),
        ErrorKind::Argument,
        &["1048576 bytes of shared memory"],
    );
    run(config((0, 1), (1, 1), 0))
}

#[test]
fn inline_cpp_runs_on_the_cpu() -> Result<()> {
    let ((x, xs), mut y) = (
        floats::<f32, _>(&Device::cpu(), shape![3, 7], 1)?,
        Tensor::full(&Device::cpu(), shape![21], f32::NAN)?,
    );
    // SAFETY: both hold as many `f32`s.
    unsafe { scale_by(&x, &mut y, 8.0)? };
    assert_close(&widened(&y)?, &xs.iter().map(|x| 8.0 * x).collect::<Vec<f64>>(), 0.0);
    Ok(())
}

#[test]
fn a_cpp_file_runs_and_what_it_throws_is_a_fault() -> Result<()> {
    let device = Device::cpu();
    let ((x, mut xs), mut y) =
        (integers(&device, shape![5, 9], 1)?, Tensor::full(&device, shape![5], i64::from(POISON))?);
    // SAFETY: there is an element for each row.
    unsafe { ranked(&x, &mut y, -3)? };
    let third = |row: &mut [i32]| -> i64 { (*row.select_nth_unstable(2).1 - 3).into() };
    assert_eq!(y.to_vec()?, xs.chunks_mut(9).map(third).collect::<Vec<i64>>());
    // SAFETY: it checks the rank before it reads.
    unsafe { ranked(&Tensor::zeros(&device, shape![4])?, &mut y, 0)? };
    assert_fails(device.sync(), ErrorKind::Fault, &["`ranked`: it threw an exception: x.ndim() == 2"]);
    Ok(())
}

#[test]
fn cpp_that_does_not_compile_names_its_line() -> Result<()> {
    // SAFETY: it never runs.
    let outcome = unsafe { misspelt(&mut Tensor::<u8, _>::zeros(&Device::cpu(), shape![1])?) };
    assert_fails(outcome, ErrorKind::Compile, &["`misspelt`", "raw.rs:", "no_such_method"]);
    Ok(())
}

#[test]
fn cuda_means_what_it_does_for_nvcc() -> Result<()> {
    let (device, once) = (Device::auto()?, config((1, 1), (1, 1), 0));
    let (mut out, mut one) =
        (Tensor::full(&device, shape![5], POISON)?, Tensor::full(&device, shape![1], POISON)?);
    // SAFETY: they write five elements and one.
    unsafe { either(once, &mut one).and_then(|()| sizes(once, &one, &mut out, 0))? };
    assert_eq!((out.to_vec()?, one.to_vec()?), (vec![9, 4, 16, 5, 1], vec![1]));
    Ok(())
}

#[test]
fn a_signature_that_the_compiler_reads_otherwise_is_an_error() -> Result<()> {
    // SAFETY: it never runs.
    let outcome = unsafe { misread(&mut Tensor::<i32, _>::zeros(&Device::cpu(), shape![4])?) };
    assert_fails(outcome, ErrorKind::Compile, &["other types than its wrapper has"]);
    Ok(())
}

#[test]
fn a_kernel_that_its_source_leaves_out_is_an_error_only_when_it_is_called() -> Result<()> {
    let mut out = Tensor::zeros(&Device::auto()?, shape![1])?;
    // SAFETY: it would write one element.
    let outcome = unsafe { futuristic(config((1, 1), (1, 1), 0), &mut out) }.and_then(|()| out.to_vec());
    assert!(
        outcome.is_err_and(|error| error.to_string().starts_with("`futuristic`")
            && error.to_string().contains("leaves it out"))
    );
    Ok(())
}
