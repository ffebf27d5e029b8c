croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared f32 [128, 128] a{0};
            shared f32 [128, 128] stages[3]{0};
            dma.copy a => stages[0];
        }
    }
}

fn main() {}
