croqtile::croq! {
    __co__ void first(i32 [4] x) {}

    __co__ void second() {
        parallel b by 2 : block {
            shared flaot [4] s;
        }
    }
}

fn main() {}
