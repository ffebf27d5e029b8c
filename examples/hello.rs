//! Adds two small matrices, on a GPU if there is one and on the CPU otherwise.

use croqtile::prelude::*;

croq! {
    __co__ s32 [4, 8] add(s32 [4, 8] a, s32 [4, 8] b) {
        s32 [a.span] sum;
        parallel {row, col} by [4, 8]
            sum.at(row, col) = a.at(row, col) + b.at(row, col);
        return sum;
    }
}

fn main() -> croqtile::Result<()> {
    let device = Device::auto()?;
    let a = Tensor::random(&device, shape![4, 8], -10..10, 1)?;
    let b = Tensor::random(&device, shape![4, 8], -10..10, 2)?;

    let sum = add(&a, &b)?.to_vec()?;

    let expected: Vec<i32> = a.to_vec()?.iter().zip(b.to_vec()?).map(|(a, b)| a + b).collect();
    assert_eq!(sum, expected);
    println!("Test Passed on {device}");
    Ok(())
}
