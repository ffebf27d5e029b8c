croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel w by 2 : group, t by 64 : thread {}
        }
    }
}

fn main() {}
