croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            parallel t by 64 __bar_sync(1, 48);
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            parallel t by 64 __bar_sync(1, 96);
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            parallel t by 64 __bar_arrive(t % 2, 64);
        }
    }
}

fn main() {}
