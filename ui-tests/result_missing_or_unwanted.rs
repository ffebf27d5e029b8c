croqtile::croq! {
    __co__ f32 [4] first() {}

    __co__ void second() {
        f32 [4] y;
        return y;
    }

    __co__ int third(int n) {
        if (n > 0) return 1;
        return 2;
    }
}

fn main() {}
