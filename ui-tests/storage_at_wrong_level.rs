croqtile::croq! {
    __co__ void first() {
        shared f32 [4] s;
    }

    __co__ void second() {
        parallel b by 2 : block {
            f32 [4] g;
        }
    }
}

fn main() {}
