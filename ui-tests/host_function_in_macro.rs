croqtile::croq! {
    int twice(int n) {
        return 2 * n;
    }
}

fn main() {}
