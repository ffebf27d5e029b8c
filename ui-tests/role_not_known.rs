croqtile::croq! {
    __co__ void kernel(int n) {
        parallel b by 2 : block {
            parallel t by 64 inthreads.async (t < n) {}
        }
    }
}

fn main() {}
