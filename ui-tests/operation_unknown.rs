croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            dma.cpy x => shared;
            dma.any;
            v = sync.shared;
        }
    }
}

fn main() {}
