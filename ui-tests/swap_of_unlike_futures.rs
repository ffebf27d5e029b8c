croqtile::croq! {
    __co__ void first(f32 [8, 12] x, s32 [4] picks) {
        parallel b by 2 : block {
            f = dma.copy x => shared;
            g = dma.copy picks => shared;
            swap(f, g);
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = dma.copy x => shared;
            g = dma.copy x => local;
            swap(f, g);
            swap(f, f);
        }
    }
}

fn main() {}
