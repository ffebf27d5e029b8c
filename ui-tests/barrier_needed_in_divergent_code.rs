croqtile::croq! {
    __co__ void kernel(s32 [64] y) {
        parallel b by 1 : block {
            shared s32 [64] s{0};
            parallel w by 2 : group, t by 32 : thread foreach round in w + 1 {
                __bar_sync(w + 1, 32);
                s.at(w # t) = round;
                y.at(w # t) = s.at(63 - w # t);
            }
        }
    }
}

fn main() {}
