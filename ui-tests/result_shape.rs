croqtile::croq! {
    __co__ f32 [4, 8] first() {
        f32 [8, 4] y;
        return y;
    }

    __co__ f32 [N + 1] second(f32 [N] x) {
        return x;
    }
}

fn main() {}
