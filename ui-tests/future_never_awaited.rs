croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy.async x => shared;
        }
    }
}

fn main() {}
