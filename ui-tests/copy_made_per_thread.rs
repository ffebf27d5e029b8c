croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            parallel {r, c} by [2, 4] {
                f = dma.copy x.chunkat(r, _) => shared;
                f.at(0, c) = 1;
            }
        }
    }
}

fn main() {}
