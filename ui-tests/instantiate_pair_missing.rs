use croqtile::prelude::*;

croq! {
    #[instantiate(FROM = [f16, f32], TO = [bf16, f32])]
    __co__ void convert(FROM [N] x, TO [N] y) { parallel i by N : block y.at(i) = x.at(i); }
}

fn wrong(x: &Tensor<f32, (usize,)>, y: &mut Tensor<f16, (usize,)>) -> croqtile::Result<()> {
    convert(x, y)
}

fn main() {}
