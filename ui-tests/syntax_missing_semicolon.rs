croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            v = 1
            w = v + 1;
        }
    }
}

fn main() {}
