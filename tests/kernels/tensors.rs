//! Tensors and devices, apart from kernels.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::assert_fails;

#[test]
fn data_comes_back_as_it_went_in() -> Result<()> {
    const COLUMNS: usize = 3;
    let (device, rows) = (Device::auto()?, 2);
    let data = [1.5, -2.0, 3.0, 4.0, 5.0, 6.0].map(bf16::from_f32);
    let x: Tensor<bf16, (usize, Const<3>)> = Tensor::from_slice(&device, shape![rows, { COLUMNS }], &data)?;
    assert_eq!((x.dims(), x.view().to_vec()?), (&[2, 3][..], data.to_vec()));
    assert_eq!(Tensor::<i64, _>::zeros(&device, shape![2, 1 + 1])?.to_vec()?, [0; 4]);
    assert_eq!(Tensor::<f32, _>::zeros(&device, shape![0, 5])?.to_vec()?, []);
    Ok(())
}

#[test]
fn random_data_is_seeded_and_stays_in_its_range() -> Result<()> {
    let draw = |device: &Device, seed: u64| -> Result<Vec<bf16>> {
        Tensor::random(device, shape![200_000], -1.0..1.0, seed)?.to_vec()
    };
    let values = draw(&Device::auto()?, 1)?;
    assert!(values == draw(&Device::cpu(), 1)? && values != draw(&Device::cpu(), 2)?);
    assert!(values.iter().all(|value| (-1.0..1.0).contains(&value.to_f32())));
    assert!((values.iter().map(|value| value.to_f64()).sum::<f64>() / 200_000.0).abs() < 0.01);
    let mut dice = Tensor::<i32, _>::random(&Device::auto()?, shape![200], -2..3, 3)?.to_vec()?;
    dice.sort();
    dice.dedup();
    assert_eq!(dice, [-2, -1, 0, 1, 2]);
    Ok(())
}

#[test]
fn impossible_tensors_are_errors() -> Result<()> {
    let (device, huge) = (Device::auto()?, 1 << 50);
    assert_fails(
        Tensor::from_slice(&device, shape![2, 3], &[1; 5]),
        ErrorKind::Argument,
        &["[2, 3] has 6 elements", "has 5"],
    );
    assert_fails(
        Tensor::<u8, _>::random(&device, shape![4], -5..0, 1),
        ErrorKind::Argument,
        &["`u8`", "-5.0..0.0"],
    );
    assert_fails(
        Tensor::<f32, _>::random(&device, shape![4], 0.0..f64::NAN, 1),
        ErrorKind::Argument,
        &["finite range"],
    );
    assert_fails(
        Tensor::<f32, _>::zeros(&device, shape![huge, huge, 0]),
        ErrorKind::Argument,
        &["too large"],
    );
    assert_fails(Tensor::<f32, _>::zeros(&device, shape![huge]), ErrorKind::OutOfMemory, &["out of memory"]);
    assert_eq!(Tensor::from_slice(&device, shape![1], &[true])?.to_vec()?, [true]);
    Ok(())
}
