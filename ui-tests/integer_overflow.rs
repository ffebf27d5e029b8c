croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            v = 4000000000 * 4000000000;
        }
    }
}

fn main() {}
