croqtile::croq! {
    __co__ void first() {
        shared event e;
    }

    __co__ void second() {
        parallel b by 2 : block {
            local event e;
        }
    }
}

fn main() {}
