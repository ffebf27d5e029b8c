croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f32 [0] s;
        }
    }

    __co__ void second(f32 [4 - 5] x) {}

    __co__ void third(int n) {
        parallel b by 2 : block {
            shared f32 [n - n] s;
            shared f32 [n] t;
        }
    }
}

fn main() {}
