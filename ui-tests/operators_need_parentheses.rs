croqtile::croq! {
    __co__ void kernel(int n) {
        parallel b by 2 : block {
            v = n + 1 & 3;
        }
    }
}

fn main() {}
