use croqtile::prelude::*;

croq! {
    __co__ void negate(f32 [M, N] x, f32 [M, N]& y) {
        parallel {i, j} by [M, N] : block y.at(i, j) = -x.at(i, j);
    }
}

type Matrix = Tensor<f32, (usize, usize)>;

fn two_exclusive_views(x: &mut Matrix) -> croqtile::Result<()> {
    let mut top = x.narrow_mut(0, 0, 2)?;
    let mut left = x.narrow_mut(1, 0, 2)?;
    top.fill(1.0).and(left.fill(2.0))
}

fn one_tensor_in_and_out(x: &mut Matrix) -> croqtile::Result<()> {
    negate(&x.narrow(0, 0, 2)?, &mut x.narrow_mut(0, 1, 2)?)
}

fn a_view_beside_its_halves(x: &mut Matrix) -> croqtile::Result<()> {
    let whole = x.view_mut();
    let (_, mut right) = whole.split_at_mut(1, 2)?;
    negate(&whole, &mut right)
}

fn a_view_that_outlives_its_tensor(x: Matrix) -> croqtile::Result<Vec<f32>> {
    let row = x.index(0)?;
    drop(x);
    row.to_vec()
}

fn main() {}
