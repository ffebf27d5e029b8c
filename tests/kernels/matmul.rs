//! The kernel of the matmul example.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{assert_close, device_for, filled, floats, product, widened};

include_croq!("examples/matmul/hopper.co");

type Matrix = Tensor<bf16, (usize, usize)>;

fn check(
    device: &Device,
    [m, n, k]: [usize; 3],
    multiply: impl Fn(&Matrix, &Matrix, &mut Matrix) -> Result<()>,
) -> Result<()> {
    let ((a, left), (b, right)) = (floats(device, shape![m, k], 1)?, floats(device, shape![n, k], 2)?);
    let mut c = filled(device, shape![m, n], bf16::NAN)?;
    multiply(&a, &b, &mut c)?;
    assert_close(&widened(&c)?, &product(&left, &right, [m, n, k]), 1.0 / 250.0);
    Ok(())
}

fn check_hopper(size: [usize; 3], blocks: i32) -> Result<()> {
    check(&device_for(matmul_hopper::runs_on)?, size, |a, b, c| matmul_hopper(a, b, c, blocks))
}

#[test]
fn hopper_over_several_waves_with_an_odd_number_of_steps() -> Result<()> {
    check_hopper([300, 520, 264], 2)
}

#[test]
fn hopper_over_more_than_one_band_of_tiles() -> Result<()> {
    check_hopper([128 * 17 + 1, 264, 8], 5)
}

#[test]
fn hopper_with_one_row_and_fewer_steps_than_stages() -> Result<()> {
    check_hopper([1, 264, 72], 132)
}

#[test]
fn hopper_with_an_empty_extent() -> Result<()> {
    [[70, 16, 0], [0, 16, 8], [8, 0, 8]].into_iter().try_for_each(|size| check_hopper(size, 3))
}

#[test]
fn it_has_no_guard() {
    let text = matmul_hopper::cuda_source();
    assert!(!text.contains("Faults"), "{text}");
}
