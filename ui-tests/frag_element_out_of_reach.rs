croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag f32 [16, 8] f;
                apply {i, j} in f.span f.at(j, i) = 1;
                apply {i, j} in x.span {}
            }
        }
    }
}

fn main() {}
