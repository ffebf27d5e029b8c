croqtile::croq! {
    __co__ void through_tma(f32 [8, 16] x, f32 [8, 16] y) {
        parallel by 1 : block {
            tile = tma.load x => shared;
            tma.load tile => y;
        }
    }
}

fn main() {}
