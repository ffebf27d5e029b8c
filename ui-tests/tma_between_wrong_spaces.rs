croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy x => local;
            g = dma.copy.multicast x => shared;
            t = dma.copy.evict_last x => shared;
            shared event e;
            u = dma.copy.async<e> x => shared;
        }
    }
}

fn main() {}
