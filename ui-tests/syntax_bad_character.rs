croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            é = 1;
        }
    }
}

fn main() {}
