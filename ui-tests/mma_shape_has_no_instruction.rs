croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row c, s.subspan(4, 64), s;
            }
        }
    }

    __co__ void second(f16 [M, 64] h) {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                mma.row.row c, h.subspan(512, 64), h.subspan(512, 64);
            }
        }
    }
}

fn main() {}
