croqtile::croq! {
    __co__ void first(int x, f32 [4] x) {}

    __co__ void second() {
        parallel b by 2 : block {
            count = 1;
            count = 2;
        }
    }
}

fn main() {}
