croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s, s.subspan(8, 32);
            }
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s, x;
            }
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s.span_as(4096), s;
            }
        }
    }
}

fn main() {}
