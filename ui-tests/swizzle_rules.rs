croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = dma.copy.swiz<128> x => shared;
            g = dma.copy.swiz<48> x => shared;
            t = dma.copy.swiz<32> x => local;
        }
    }

    __co__ void second(f16 [M, 64] h) {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            tma.copy.swiz<64> h.subspan(64, 64) => s;
            tma.copy.swiz<128> h.subspan(64, 64) => s;
        }
    }
}

fn main() {}
