croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            assert(#b > 2, "this needs three blocks");
        }
    }
}

fn main() {}
