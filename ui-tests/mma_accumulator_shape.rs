croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s, s;
                mma.store c, x;
                mma.row.row c, s.subspan(16, 64), s;
            }
        }
    }
}

fn main() {}
