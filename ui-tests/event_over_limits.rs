croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared event ring[33];
            shared event<0> e;
        }
    }
}

fn main() {}
