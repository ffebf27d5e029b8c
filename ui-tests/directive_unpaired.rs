croqtile::croq! {
    #endif
    #if 1
    #else
    #else
    #endif now
    #ifdef N
}

fn main() {}
