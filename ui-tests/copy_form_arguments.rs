croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            dma.transp<1, 1> x => shared;
            dma.pad<{1, 1}, 0> x => shared;
        }
    }
}

fn main() {}
