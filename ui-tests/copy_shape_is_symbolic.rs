croqtile::croq! {
    __co__ void kernel(f32 [N + 1] x, f32 [N] y) {
        dma.copy x => y;
    }
}

fn main() {}
