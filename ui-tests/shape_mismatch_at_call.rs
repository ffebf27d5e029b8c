use croqtile::prelude::*;

croq! {
    __co__ void row_dots(f32 [M, K] a, f32 [N, K] b, f32 [M, 8] c) {
        parallel i by M : block, j by 8 : thread
            foreach k in K c.at(i, j) += a.at(i, k) * b.at(j, k);
    }
}

fn main() -> croqtile::Result<()> {
    let device = Device::cpu();
    let a = Tensor::<f32, _>::zeros(&device, shape![4, 16])?;
    let b = Tensor::<f32, _>::zeros(&device, shape![8, 32])?;
    let mut c = Tensor::<f32, _>::zeros(&device, shape![4, 8])?;
    row_dots(&a, &b, &mut c)?;

    let mut wide = Tensor::<f32, _>::zeros(&device, shape![4, 9])?;
    row_dots(&a, &a, &mut wide)
}
