//! The optional features: tensors of candle, and arrays of ndarray.

#[path = "../examples/candle_op.rs"]
mod candle_op;

use croqtile::candle_core::{self as candle, CpuStorage, CudaStorage, DType, InplaceOp1, Layout};
use croqtile::ndarray::{Array2, s};
use croqtile::prelude::*;
use croqtile::{CandleStorage, TensorMut, TensorRef};

croq! {
    __co__ void negate(f32 [M, 3] x) { parallel row by M : block, column by 3 : thread x.at(row, column) = -x.at(row, column); }
    __co__ void stray(f32 [M, 3] x) { parallel by 1 x.at(__to<s32>(x.at(0, 0)), 0) = 1; }
    __co__ f32 [3, M] transposed(f32 [M, 3] x) { f32 [3, M] y; dma.transp<1, 0> x => y; return y; }
}

type Rows = (usize, Const<3>);

struct Negate;

impl InplaceOp1 for Negate {
    fn name(&self) -> &'static str {
        "negate"
    }

    fn cpu_fwd(&self, x: &mut CpuStorage, layout: &Layout) -> candle::Result<()> {
        Ok(negate(&mut x.tensor_mut::<f32, Rows>(layout)?)?)
    }

    fn cuda_fwd(&self, x: &mut CudaStorage, layout: &Layout) -> candle::Result<()> {
        Ok(negate(&mut x.tensor_mut::<f32, Rows>(layout)?)?)
    }
}

fn counting() -> candle::Result<candle::Tensor> {
    candle::Tensor::arange(1.0_f32, 10.0, &candle::Device::cuda_if_available(0)?)?.reshape((3, 3))
}

#[test]
fn the_example_op_matches_candle() -> candle::Result<()> {
    candle_op::main()
}

#[test]
fn an_op_in_place_touches_only_its_part_of_a_tensor() -> candle::Result<()> {
    let x = counting()?;
    x.narrow(0, 1, 1)?.inplace_op1(&Negate)?;
    assert_eq!(x.to_vec2::<f32>()?, [[1.0, 2.0, 3.0], [-4.0, -5.0, -6.0], [7.0, 8.0, 9.0]]);
    let wide = candle::Tensor::arange(0.0_f32, 10.0, x.device())?.reshape((2, 5))?;
    wide.narrow(1, 1, 3)?.inplace_op1(&Negate)?;
    assert_eq!(wide.to_vec2::<f32>()?, [[0.0, -1.0, -2.0, -3.0, 4.0], [5.0, -6.0, -7.0, -8.0, 9.0]]);
    Ok(())
}

#[test]
fn a_candle_tensor_that_does_not_suit_is_refused_by_name() -> candle::Result<()> {
    let x = counting()?;
    let cases = [
        (x.t()?, "strides [1, 3] is strided along its last axis"),
        (x.to_dtype(DType::F64)?, "holds `f64`, but the kernel takes `f32`"),
        (x.reshape((1, 9))?, "has shape [1, 9], but its type is to say [_, 3]"),
    ];
    for (tensor, cause) in cases {
        let error = tensor.inplace_op1(&Negate).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let overlapping = Layout::new((2, 3).into(), vec![2, 1], 0);
    let error = CpuStorage::F32(vec![0.0; 5]).tensor_mut::<f32, Rows>(&overlapping).unwrap_err().to_string();
    assert!(error.contains("two elements in one place"), "{error}");
    Ok(())
}

#[test]
fn arrays_are_used_in_place_if_their_last_axis_is_contiguous() -> croqtile::Result<()> {
    let mut x = Array2::from_shape_fn((5, 3), |(row, column)| (3 * row + column) as f32);
    let expected = -&x.slice(s![1..4, ..]).t();
    negate(&mut TensorMut::<f32, Rows>::from_ndarray(&mut x.slice_mut(s![1..4, ..]))?)?;
    let result = transposed(&TensorRef::<f32, Rows>::from_ndarray(&x.slice(s![1..4, ..]))?)?;
    let (address, result) = (result.address(), result.into_ndarray()?);
    assert_eq!((result.as_ptr() as u64, result), (address, expected.into_dyn()));
    assert_eq!(x[[4, 0]], 12.0);

    let mut expected = x.clone();
    expected.slice_mut(s![..;2, ..]).mapv_inplace(|value| -value);
    negate(&mut TensorMut::<f32, Rows>::from_ndarray(&mut x.slice_mut(s![..;2, ..]))?)?;
    assert_eq!(x, expected);
    let row = x.row(4);
    let repeated = row.broadcast((2, 3)).unwrap();
    assert_eq!(
        transposed(&TensorRef::<f32, Rows>::from_ndarray(&repeated)?)?.into_ndarray()?,
        repeated.t().into_dyn()
    );
    let error = TensorRef::<f32, Rows>::from_ndarray(&x.slice(s![..;-1, ..])).unwrap_err().to_string();
    assert!(error.contains("runs backwards") && error.contains("as_standard_layout"), "{error}");
    Ok(())
}

#[test]
fn a_call_on_an_array_returns_its_own_fault() -> croqtile::Result<()> {
    let error =
        stray(&mut TensorMut::<f32, Rows>::from_ndarray(&mut Array2::from_elem((2, 3), 9.0))?).unwrap_err();
    assert!(error.to_string().contains("index 9 is out of bounds"), "{error}");
    Ok(())
}
