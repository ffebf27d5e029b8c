croqtile::croq! {
    __co__ void kernel(int n) {
        parallel b by 2 : block {
            parallel t by 64 if (t < n) sync.shared;
        }
    }
}

fn main() {}
