//! The macros, in a crate that has `croqtile` only under another name, and calls them through a re-export.

extern crate croqtile as renamed;
// This hides the real one from any path that starts with `::croqtile`.
extern crate core as croqtile;

mod engine {
    pub use renamed::{croq as kernels, include_croq, raw_cpp};
}

use renamed::{Device, Tensor, bf16, shape};

engine::kernels! {
    #define FACTOR 2
    #[instantiate(T = [bf16, f32])]
    __co__ T [2] scaled(stream s, T [2] x) {
        T [2] y;
        parallel t by 2 y.at(t) = FACTOR * x.at(t);
        return y;
    }
}

engine::raw_cpp! {
    void bump(croq::TensorOf<int> x) { x[0] += 1; }
}

engine::include_croq!("tests/kernels/files/offset.co");

#[test]
fn the_macros_need_no_crate_named_croqtile() -> renamed::Result<()> {
    let device = Device::cpu();
    assert_eq!(
        scaled(&device, &Tensor::full(&device, shape![2], bf16::ONE)?)?.to_vec()?,
        [bf16::from_f32(2.0); 2]
    );
    let mut x = offset(&Tensor::zeros(&device, shape![1])?)?;
    // SAFETY: the tensor has an element.
    unsafe { bump(&mut x)? };
    assert_eq!(x.to_vec()?, [1001]);
    Ok(())
}
