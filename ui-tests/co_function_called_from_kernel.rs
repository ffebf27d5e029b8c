croqtile::croq! {
    __co__ void inner(f32 [8, 12] x) {}

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            call inner(x);
            v = inner(x);
        }
    }

    __co__ void third(f32 [8, 12] x) {
        call inner(x);
    }
}

fn main() {}
