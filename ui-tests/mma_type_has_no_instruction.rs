croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                shared s32 [16, 8] t;
                mma.row.row c, t, t;
            }
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                d = mma.fill.s32 0;
                mma.row.row d, s, s;
            }
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                shared f32 [64, 64] s;
                mma.row.col c, s, s;
            }
        }
    }
}

fn main() {}
