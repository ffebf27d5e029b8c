croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared event e;
            wait e;
        }
    }
}

fn main() {}
