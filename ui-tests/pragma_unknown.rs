croqtile::croq! {
    #pragma croq faster
    __co__ void kernel() {
        #pragma unroll
        foreach i in 4 {}
    }
}

fn main() {}
