croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            shared f32 [b + 1] s;
        }
    }

    __co__ void second() {
        foreach i in 4 {
            f32 [i] y;
            parallel by 1 {}
        }
    }

    __co__ void third(s32 [4] picks) {
        f32 [picks.at(0)] y;
    }
}

fn main() {}
