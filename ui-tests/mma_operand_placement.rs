croqtile::croq! {
    __co__ void first(f16 [M, 64] h) {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                t = h.subspan(64, 64);
                mma.row.row c, t, t;
            }
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                local f16 [16, 16] r;
                mma.row.row c, r, s;
            }
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                a = mma.load s;
                mma.row.col c, a, a;
            }
        }
    }

    __co__ void fourth() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                frag f16 [64, 64] f;
                mma.row.row c, s, f;
            }
        }
    }
}

fn main() {}
