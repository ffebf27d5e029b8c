croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            x.at(0) = 1;
        }
    }
}

fn main() {}
