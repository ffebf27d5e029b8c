croqtile::croq! {
    __co__ void kernel(f32 [4] x) {
        f = dma.copy x => shared;
        g = dma.copy x => global;
        g = dma.copy x => global;
    }
}

fn main() {}
