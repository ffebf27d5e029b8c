croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = dma.copy.async x => shared;
            v = f.data.at(0, 0);
            wait f;
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f32 [8, 12] s;
            f = dma.copy.async x => s;
            v = s.at(0, 0);
            wait f;
        }
    }

    __co__ void third(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = dma.copy.async x => shared;
            g = dma.any;
            foreach k in 4 {
                g = dma.copy.async x => shared;
                wait f;
                v = g.at(0, 0);
                swap(f, g);
            }
        }
    }
}

fn main() {}
