croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared event e;
            f = dma.copy x => shared;
            trigger e after f;
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared event e, d;
            f = tma.load.async x => shared;
            trigger e after f;
            wait f;
            trigger e, d after f;
        }
    }
}

fn main() {}
