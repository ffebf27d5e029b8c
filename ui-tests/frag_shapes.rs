croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag f32 [16, 8] f;
                frag f32 [32] v;
                reduce_sum(v, f, 1);
                f += v;
                mma.load x, f;
            }
        }
    }
}

fn main() {}
