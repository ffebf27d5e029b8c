//! What the tests share: devices, inputs and references.

use croqtile::__private::Function;
use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result, Shape};

// Every tensor of these tests has canary bytes on both sides, which each call checks.
ctor::declarative::ctor! {
    // SAFETY: it only sets an atomic flag, which needs nothing that `main` sets up.
    #[ctor(unsafe)]
    fn surround_tensors_with_canaries() {
        croq_runtime::__testing::surround_tensors_with_canaries();
    }
}

/// No kernel under test computes this.
pub const POISON: i32 = -559_038_737;

/// The usual device, or the CPU if that is a GPU that cannot run the kernel and nobody asked for it.
pub fn device_for(runs_on: impl Fn(&Device) -> bool) -> Result<Device> {
    let device = Device::auto()?;
    Ok(if runs_on(&device) || std::env::var_os("CROQ_DEVICE").is_some() { device } else { Device::cpu() })
}

/// The GPU that tests run on, if it can run the kernel. Otherwise the checked device, since a missing barrier or fence may change
/// no value on the CPU.
pub fn gpu_or_checker_for(runs_on: impl Fn(&Device) -> bool) -> Result<Device> {
    let device = device_for(runs_on)?;
    Ok(if device.arch().is_some() { device } else { Device::cpu_checked() })
}

/// The same for a function that the test has compiled.
pub fn gpu_or_checker(function: &'static Function) -> Result<Device> {
    gpu_or_checker_for(|device| function.runs_on(device))
}

pub fn filled<T: Element, S: Shape>(device: &Device, shape: S, value: T) -> Result<Tensor<T, S>> {
    Tensor::full(device, shape, value)
}

/// Random integers, with a copy on the host.
pub fn integers<S: Shape>(device: &Device, shape: S, seed: u64) -> Result<(Tensor<i32, S>, Vec<i32>)> {
    let tensor = Tensor::random(device, shape, -1000..1000, seed)?;
    tensor.to_vec().map(|values| (tensor, values))
}

/// Random floats below 1 in size, with an exact copy on the host.
pub fn floats<T: Element + Into<f64>, S: Shape>(
    device: &Device,
    shape: S,
    seed: u64,
) -> Result<(Tensor<T, S>, Vec<f64>)> {
    let tensor = Tensor::random(device, shape, -1.0..1.0, seed)?;
    widened(&tensor).map(|values| (tensor, values))
}

pub fn widened<T: Element + Into<f64>, S: Shape>(tensor: &Tensor<T, S>) -> Result<Vec<f64>> {
    Ok(tensor.to_vec()?.into_iter().map(Into::into).collect())
}

/// A row-major matrix of `value(row, column)`.
pub fn matrix<T>(rows: usize, columns: usize, value: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..rows * columns).map(|index| value(index / columns, index % columns)).collect()
}

pub fn transposed(values: &[f64], rows: usize, columns: usize) -> Vec<f64> {
    matrix(columns, rows, |column, row| values[row * columns + column])
}

/// `a[m, k] * b[n, k]ᵀ`.
pub fn product(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    matrix(m, n, |row, column| a[row * k..][..k].iter().zip(&b[column * k..][..k]).map(|(a, b)| a * b).sum())
}

/// Each element is within `tolerance` of the expected one, relative to that or to 1.
#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
            "element {index} is {actual}, not {expected}"
        );
    }
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "`{part}` is not in: {error}");
    }
}

/// The kernels of a function, without the prelude.
pub fn kernels(cuda_source: &str) -> &str {
    cuda_source.split_once(croq_core::KERNELS_MARKER).map_or("", |(_, kernels)| kernels)
}
