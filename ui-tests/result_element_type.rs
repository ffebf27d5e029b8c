croqtile::croq! {
    __co__ f32 [4] kernel() {
        s32 [4] y;
        return y;
    }
}

fn main() {}
