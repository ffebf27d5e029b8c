croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row.sp c, s.subspan(16, 32), s, x;
            }
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row.sp c, s, s, x;
            }
        }
    }

    __co__ void third(f32 [16, 16] x, u8 [16, 2] positions) {
        parallel b by 2 : block {
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row.sp c, x.subspan(16, 8), x, positions;
            }
        }
    }
}

fn main() {}
