croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel t by 2 : thraed {}
            parallel w by 2 : warp {}
        }
    }
}

fn main() {}
