croqtile::croq! {
    __co__ void kernel() {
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
