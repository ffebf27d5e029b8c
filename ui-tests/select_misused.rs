croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, s32 [4] picks, int n) {
        parallel b by 2 : block {
            shared f32 [8, 12] s;
            v = select(n, x, s);
            w = select(n, x, picks);
            u = select(n, x);
        }
    }
}

fn main() {}
