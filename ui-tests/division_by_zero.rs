croqtile::croq! {
    __co__ void kernel(s32 [4] picks, int n) {
        parallel b by 2 : block {
            v = n / 0;
            w = picks.at(0) % 0;
        }
    }
}

fn main() {}
