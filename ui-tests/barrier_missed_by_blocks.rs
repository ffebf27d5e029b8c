croqtile::croq! {
    __co__ void first() {
        parallel b by 4 : block<cooperative> {
            if (b == 3) yield;
            sync.barrier : block;
        }
    }

    __co__ void second() {
        parallel by 2 : cluster, by 2 : block, t by 64 if (t < 32) sync.barrier : cluster;
    }
}

fn main() {}
