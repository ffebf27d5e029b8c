croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, f32 [4 - 5] y) {
        parallel b by rows : block {
            shared f32 [4, 12] tile;
            half = x.subspan(4 12);
            dma.copy half => tile;
            dma.copy x => tile;
            if (y.at(b) > limit) x.at(b) = 0;
        }
    }
}

fn main() {}
