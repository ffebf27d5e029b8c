croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, f16 [M, 64] h) {
        parallel b by 2 : block {
            v = x.span_as(5, 5);
            w = h.span_as(h.span(0) * 64 + 1);
        }
    }
}

fn main() {}
