use croqtile::prelude::*;

croq! {
    #[instantiate(T = [f16, f32])]
    __co__ void clear(T [4] x) {
        parallel i by 4 x.at(i) = 0;
    }

    __co__ void poke(s32 [4]& x) {
        parallel by 1 __cpp__("x[4] = 1;");
    }
}

fn other_type(x: &mut Tensor<i32, (Const<4>,)>) -> croqtile::Result<()> {
    clear(x)
}

fn raw_code(x: &mut Tensor<i32, (Const<4>,)>) -> croqtile::Result<()> {
    poke(x)
}

fn main() {}
