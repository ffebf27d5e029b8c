croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.store c, s;
            }
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.scale c, x, 1;
            }
        }
    }
}

fn main() {}
