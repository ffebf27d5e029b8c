croqtile::croq! {
    __co__ void first(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            n += 1;
            x = x + 1;
        }
    }

    __co__ void second() {
        s32 total = 0;
        parallel by 1 total = 5;
    }
}

fn main() {}
