croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            v = 09;
            println("\r");
        }
    }
}

fn main() {}
