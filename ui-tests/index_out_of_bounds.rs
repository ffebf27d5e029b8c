croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, f16 [M, 64] h) {
        parallel b by 2 : block {
            x.at(b + 8, 0) = 1;
            h.at(h.span(0), 0) = 1;
            shared f32 [4] s[2];
            s[2].at(0) = 1;
        }
    }
}

fn main() {}
