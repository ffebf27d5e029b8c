croqtile::croq! {
    __co__ void first(int n) {
        parallel b by 2 : block {
            shared f32 [n] s;
            shared f32 [n + 1] t;
            dma.copy t => s;
            s.at(n) = 1;
        }
    }

    __co__ void second(int n) {
        parallel b by 2 : block {
            shared f32 [n, 65536] s{0};
        }
    }
}

fn main() {}
