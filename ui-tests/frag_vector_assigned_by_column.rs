croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag f32 [16, 8] f;
                frag f32 [16] v;
                apply {i, j} in f.span {
                    two = 2;
                    v.at(i) += two;
                }
                apply {i, j} in f.span if (i > 0) v.at(i) = 1;
            }
        }
    }
}

fn main() {}
