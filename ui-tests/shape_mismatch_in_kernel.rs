croqtile::croq! {
    __co__ void stage(f32 [64, 32] x) {
        parallel i by 4 : block {
            shared f32 [16, 64] tile;
            dma.copy x.chunkat(i, _) => tile;
        }
    }
}

fn main() {}
