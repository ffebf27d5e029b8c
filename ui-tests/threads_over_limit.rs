croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel t by [64, 32] : thread {}
        }
    }
}

fn main() {}
