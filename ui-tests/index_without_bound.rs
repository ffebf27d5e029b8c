croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            v = x.chunkat(n, _);
        }
    }
}

fn main() {}
