croqtile::croq! {
    __co__ void kernel(int n) {
        parallel b by 2 : block {
            shared s32 [64] s;
            parallel t by 64 if (t < n) {
                s.at(t) = 1;
                v = s.at(63 - t);
            }
        }
    }
}

fn main() {}
