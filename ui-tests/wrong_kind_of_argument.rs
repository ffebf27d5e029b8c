use croqtile::prelude::*;

croq! {
    __co__ void negate(f32 [N] x, f32 [N] y) {
        parallel i by N : block y.at(i) = -x.at(i);
    }
}

fn main() -> croqtile::Result<()> {
    let device = Device::cpu();
    let integers = Tensor::<i32, _>::zeros(&device, shape![4])?;
    let mut y = Tensor::<f32, _>::zeros(&device, shape![4])?;
    negate(&integers, &mut y)?;
    negate(&y, &y)
}
