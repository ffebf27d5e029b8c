croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                shared f16 [128, 64] s;
                t = s.view(64, 64).from(4, 0);
                mma.row.row c, t, t;
            }
        }
    }

    __co__ void second(f16 [M, 64] h) {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                shared f16 [64, 64] s;
                dma.copy.swiz<0> h.subspan(64, 64) => s;
                mma.row.row c, s, s;
            }
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                shared f16 [128, 32] s;
                t = s.span_as(64, 64);
                mma.row.row c, t, t;
            }
        }
    }

    __co__ void fourth() {
        parallel b by 2 : block {
            parallel by 1 : group-4 {
                c = mma.fill 0;
                shared f16 [64, 64] s;
                [[schedule(k_tiles(0, 0))]] mma.row.row c, s, s;
            }
        }
    }
}

fn main() {}
