croqtile::croq! {
    #if 1 / 0
    #endif
    #if 1.5
    #endif
    #if defined
    #endif
    #if 1 2
    #endif
}

fn main() {}
