croqtile::croq! {
    #define TILE 3
    #if TILE % 2
    #error TILE must be even
    #endif
}

fn main() {}
