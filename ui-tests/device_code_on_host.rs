croqtile::croq! {
    __co__ void first() {
        c = mma.fill 0;
        yield;
    }

    __co__ void second() {
        parallel b by 2 : block {
            sync.global;
        }
    }
}

fn main() {}
