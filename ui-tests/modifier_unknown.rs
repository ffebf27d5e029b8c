croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = dma.copy.zfil x => shared;
            g = dma.copy.zfill.async x => shared;
            t = dma.copy.swiz<32>.swiz<64> x => shared;
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            shared f16 [64, 64] s;
            parallel by 1 : group {
                c = mma.fill 0;
                mma.row.row.async c, s, s;
                mma.row.row.scale.sp c, s, s;
                mma.wait<9>;
            }
        }
    }
}

fn main() {}
