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
    assert!(Tensor::<f32, _>::zeros(&device, shape![0, 5])?.to_vec()?.is_empty());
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

#[test]
fn a_tensor_is_filled_whatever_its_size_and_the_bytes_of_the_value() -> Result<()> {
    let device = Device::auto()?;
    for count in [0, 1, 2, 1001] {
        assert_eq!(Tensor::full(&device, shape![count], -1_i8)?.to_vec()?, vec![-1; count]);
        let mut wide = Tensor::full(&device, shape![count], 0.1_f64)?;
        assert_eq!(wide.to_vec()?, vec![0.1; count]);
        wide.view_mut().fill(0.0)?;
        assert_eq!(wide.into_vec()?, vec![0.0; count]);
    }
    Ok(())
}

#[test]
fn a_copy_on_the_host_is_indexed_and_printed() -> Result<()> {
    let device = Device::auto()?;
    let mut x = Tensor::<f32, _>::zeros(&device, shape![2, 3])?;
    x.copy_from_slice(&[1.0, 2.5, 3.0, 4.0, 5.0, -6.0])?;
    assert_fails(x.copy_from_slice(&[1.0]), ErrorKind::Argument, &["6 elements, but the data has 1"]);
    let host = x.to_host()?;
    assert_eq!(
        (host[[1, 2]], host.get(&[0, 1]), host.get(&[0, 3]), host.get(&[0])),
        (-6.0, Some(2.5), None, None)
    );
    assert_eq!(format!("{x:5.2}"), "[[ 1.00,  2.50,  3.00],\n [ 4.00,  5.00, -6.00]]");
    let long = Tensor::from_slice(&device, shape![2, 600], &(0..1200).collect::<Vec<i32>>())?;
    assert_eq!(long.to_string(), "[[0, 1, 2, ..., 597, 598, 599],\n [600, 601, 602, ..., 1197, 1198, 1199]]");
    assert_eq!(Tensor::full(&device, shape![1], F8E4M3::from_f32(1.5))?.to_string(), "[1.5]");
    Ok(())
}

#[test]
fn a_shape_changes_type_only_if_its_extents_suit() -> Result<()> {
    let x = Tensor::<u8, _>::zeros(&Device::auto()?, (4, 8))?;
    assert_fails(x.view_as::<(usize, Const<9>)>(), ErrorKind::Argument, &["has shape [4, 8]", "[_, 9]"]);
    assert_fails(x.view_as::<(usize,)>(), ErrorKind::Argument, &["has shape [4, 8]", "[_]"]);
    let fixed: Tensor<u8, (Const<4>, Const<8>)> = x.into_shape()?;
    assert_eq!(fixed.into_shape::<(usize, Const<8>)>()?.shape(), (4, Const));
    Ok(())
}

#[test]
fn closeness_reports_the_worst_element() -> Result<()> {
    let x = Tensor::from_slice(&Device::auto()?, shape![2, 2], &[1.0, 100.5, 3.5, f32::INFINITY])?;
    let complaint = |expected: [f64; 4]| -> Option<String> {
        let check = std::panic::AssertUnwindSafe(|| croqtile::assert_close(&x, &expected, 0.01, 0.0));
        std::panic::catch_unwind(check).err().and_then(|panic| panic.downcast_ref::<String>().cloned())
    };
    assert_eq!(complaint([1.0, 100.0, 3.5, f64::INFINITY]), None);
    let two = complaint([1.0, 98.0, 3.0, f64::INFINITY]).unwrap_or_default();
    assert!(two.starts_with("2 of 4 elements are off. The worst is [1, 0]: 3.5 instead of 3.0"), "{two}");
    assert!(
        complaint([f64::NAN, 50.0, 3.5, 1.0])
            .is_some_and(|text| text.contains("3 of 4") && text.contains("[0, 0]"))
    );
    Ok(())
}
