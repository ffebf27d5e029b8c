croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            rows = x.subspan(4, 12);
            shared f32 [4, 16] s;
            dma.copy rows => s;
        }
    }
}

fn main() {}
