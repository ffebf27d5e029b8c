croqtile::croq! {
    #include "missing.h"
    __co__ void kernel() {
        v = FROM_THE_HEADER;
    }
}

fn main() {}
