croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s, s;
                local f16 [64, 64] r;
                mma.store c, r;
                mma.store.mask c, s, 1, 2, 3;
                frag f32 [16] v;
                mma.store v, s;
            }
        }
    }
}

fn main() {}
