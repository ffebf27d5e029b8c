//! The methods of views, apart from their elements' places.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorView};

use crate::support::{assert_fails, integers, matrix};

croq! {
    __co__ void poke(s32 [N] x, int at) { parallel by 1 x.at(at) = 1; }
}

#[test]
fn a_view_that_does_not_exist_is_an_error() -> Result<()> {
    let mut x = Tensor::<u8, _>::zeros(&Device::auto()?, shape![4, 6])?;
    let refused = ErrorKind::Argument;
    assert_fails(x.narrow(2, 0, 1), refused, &["[4, 6] has no axis 2"]);
    assert_fails(x.narrow(1, 4, 3), refused, &["a length of 3 from 4", "axis 1"]);
    assert_fails(x.narrow(0, 1, usize::MAX), refused, &["out of range"]);
    assert_fails(x.index(4), refused, &["index 4 is out of range"]);
    assert_fails(x.split_at_mut(1, 7), refused, &["a split at 7"]);
    assert_fails(x.reshape(shape![5, 5]), refused, &["24 elements", "[5, 5]"]);
    assert_fails(x.reshape((usize::MAX, 2, 0)), refused, &["too large"]);
    let other = Tensor::zeros(x.device(), shape![6, 4])?;
    assert_fails(x.copy_from(&other), refused, &["[6, 4] cannot be copied to one of shape [4, 6]"]);

    let row: TensorView<'_, u8, (Const<6>,)> = x.index(3)?;
    assert_eq!(row.address(), x.address() + 18);
    assert_eq!(x.narrow(1, 2, 4)?.reshape(shape![4, 2, 2])?.strides(), [6, 2, 1]);
    Ok(())
}

#[test]
fn bytes_of_any_alignment_become_a_tensor() -> Result<()> {
    let device = Device::auto()?;
    let file = [&[0][..], &1.5_f32.to_le_bytes(), &(-2.0_f32).to_le_bytes()].concat();
    assert_eq!(Tensor::<f32, _>::from_bytes(&device, shape![2], &file[1..])?.to_vec()?, [1.5, -2.0]);
    let refused = ErrorKind::Argument;
    assert_fails(Tensor::<f32, _>::from_bytes(&device, shape![2], &file), refused, &["8 bytes", "has 9"]);
    assert_fails(Tensor::<bool, _>::from_bytes(&device, shape![2], &[1, 2]), refused, &["byte 1", "0 or 1"]);
    Ok(())
}

#[test]
fn strided_copies_take_elements_of_any_size() -> Result<()> {
    let device = Device::auto()?;
    let bytes: Vec<u8> = (0..=255).collect();
    let x = Tensor::from_slice(&device, shape![4, 64], &bytes)?;
    // A GPU moves as many bytes at once as the start and the length allow.
    for unit in [1, 2, 4, 8, 16] {
        let expected = matrix(4, 3 * unit, |row, column| bytes[64 * row + unit + column]);
        assert_eq!(x.narrow(1, unit, 3 * unit)?.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn two_threads_write_the_halves_of_one_tensor() -> Result<()> {
    let device = Device::auto()?;
    let (source, values) = integers(&device, shape![5, 3], 1)?;
    let mut x = Tensor::zeros(&device, shape![5, 7])?;
    let (mut left, mut right) = x.split_at_mut(1, 3)?;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| left.copy_from(&source));
        right.fill(9).and(other.join().unwrap())
    })?;
    assert_eq!(
        x.to_vec()?,
        matrix(5, 7, |row, column| if column < 3 { values[3 * row + column] } else { 9 })
    );
    Ok(())
}

#[test]
fn a_fault_spoils_the_whole_tensor_of_a_view_and_follows_a_copy() -> Result<()> {
    let device = Device::auto()?;
    let mut x = Tensor::zeros(&device, shape![2, 4])?;
    let mut y = Tensor::zeros(&device, shape![4])?;
    poke(&mut x.index_mut(0)?, 5)?;
    y.copy_from(&x.index(1)?)?;
    assert_fails(y.to_vec(), ErrorKind::Fault, &["index 5"]);

    x.index_mut(0)?.fill(3)?;
    assert_fails(x.index(0)?.to_vec(), ErrorKind::Fault, &["index 5"]);
    assert_fails(x.index_mut(0)?.clear_fault(), ErrorKind::Argument, &["through a part"]);
    x.reshape_mut(shape![8])?.fill(2)?;
    y.copy_from(&x.index(1)?)?;
    assert_eq!(y.to_vec()?, [2; 4]);
    Ok(())
}
