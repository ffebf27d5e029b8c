croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag c[200];
            }
        }
    }
}

fn main() {}
