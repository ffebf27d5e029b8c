croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            s : x.span + {1, 2, 3};
            v = x.span(2);
            mdspan<3> t : [4, 8];
            foreach {i, j} in [4] {}
        }
    }
}

fn main() {}
