croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            dma.copy x.view(4, 12) => x.view(4, 12).from(1, 0);
        }
    }
}

fn main() {}
