croqtile::croq! {
    #include "files/itself.h"
}

fn main() {}
