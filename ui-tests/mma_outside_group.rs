croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            c = mma.fill 0;
            mma.row.row c, x, x;
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                parallel t by 32 if (t < 5) mma.row.row c, s, s;
            }
        }
    }
}

fn main() {}
