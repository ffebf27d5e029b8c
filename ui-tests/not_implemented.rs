croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            with i in 2, j in 2 where i <-> j {}
            v = b #+ 1;
            w = x.modspan(3, 5);
            u = |f16|;
            foreach i in 4 : vectorize(4) {}
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy.promote<128> x => shared;
            g = dma.copy x => shared;
            v = g.mdata;
            call __lib_gemm(x, x, x);
            dma.pad<{0, 0}, {0, 0}, {1, 1}, 0> x => shared;
        }
    }

    __co__ void third(global f32 [??, 4] x) {}

    __co__ void fourth(f6_e2m3 [4] x) {}

    __co__ void fifth() {
        parallel by 1 : device {}
    }
}

fn main() {}
