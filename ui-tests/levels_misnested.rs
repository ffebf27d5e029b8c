croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel t by 2 : thread, w by 2 : group {}
            parallel.async t by 2 {}
        }
    }
}

fn main() {}
