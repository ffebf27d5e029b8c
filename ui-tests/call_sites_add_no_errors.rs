croqtile::croq! {
    __co__ f32 [N] scaled(f32 [N] x, f32 [N] total, float factor) {
        f32 [N] y;
        parallel i by N : block {
            y.at(i) = x.at(i) * facter;
            total.at(i) += y.at(i);
        }
        return y;
    }

    __co__ auto flat(f32 [N] x) {
        return x.span_as(N + 1);
    }

    __co__ void clear(f32 [N x]) {}
}

use croqtile::prelude::*;

fn main() -> croqtile::Result<()> {
    let device = Device::auto()?;
    let x = Tensor::<f32, _>::zeros(&device, shape![4])?;
    let mut total = Tensor::<f32, _>::zeros(&device, shape![4])?;
    let y: Tensor<f32, (croqtile::Const<4>,)> = scaled(&x, &mut total, 2.0)?;
    println!("{:?} {}", flat(&y)?.to_vec()?, clear::cuda_source());
    clear(&mut total)
}
