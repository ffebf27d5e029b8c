croqtile::croq! {
    __co__ void first() {
        parallel b by 2 : block {
            f = dma.any;
            v = f.data;
        }
    }

    __co__ void second(s32 [4] picks) {
        parallel b by 2 : block {
            f = dma.any;
            foreach k in 2 {
                local s32 [4] s;
                f = dma.copy picks => s;
            }
            v = f.data;
        }
    }

    __co__ void third(s32 [4] x, s32 [N] y) {
        parallel by 1 {
            f = dma.any;
            if (N > 900) f = dma.copy x => y.view(4 : 300);
            f.at(3) = 7;
        }
    }

    __co__ void fourth(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            f = dma.copy x => shared;
            g = dma.any;
            v = select(n, f, g).data;
        }
    }
}

fn main() {}
