croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag f32 [16, 24] f;
                foreach i in 2 mma.store f.chunkat(_, i), x;
            }
        }
    }
}

fn main() {}
