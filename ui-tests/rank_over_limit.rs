croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            local f32 [1, 1, 1, 1, 1, 1, 1, 1, 1] r;
            parallel t by [2, 2, 2, 2] {}
        }
    }
}

fn main() {}
