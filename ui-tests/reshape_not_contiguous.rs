croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            v = x.subspan(4, 4).span_as(16);
        }
    }
}

fn main() {}
