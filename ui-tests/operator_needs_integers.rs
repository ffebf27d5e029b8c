croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            v = x.at(0, 0) % 2;
            w = ~1.5;
        }
    }
}

fn main() {}
