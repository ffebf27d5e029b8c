croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            v = x.view(8, 12 : 13, 1);
            w = x.subspan(8, 12).at(1, 0).span_as(96);
        }
    }
}

fn main() {}
