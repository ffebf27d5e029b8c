croqtile::croq! {
    #define TILE 64
    #[tune(TILE = [64, 128])]
    __co__ void first() {}

    #[tune(STAGES = [2, 3])]
    __co__ void second() {
        #if STAGES > 2
        #endif
    }
}

fn main() {}
